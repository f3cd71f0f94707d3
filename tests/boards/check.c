/* `pmuctl check` tells its causes apart, each with a fix. For arm64. */
#include <sched.h>
#include <string.h>
#include <sys/mount.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define CPU_CYCLES 0x11
#define ONLINE "$(cat /sys/devices/system/cpu/online)"

/* `verdict` is the exit code, the reason and the method. */
static void check_says(const char *arguments, const char *verdict, const char *part_of_fix)
{
        char *said = (char *)output_of(
                "json=$(pmuctl check --json %s); printf '%%s ' $?; "
                "printf %%s \"$json\" | jq -r '.[0] | \"\\(.reason) \\(.method)|\\(.fix)\"'",
                arguments);

        check_text(strsep(&said, "|"), verdict);
        check_contains(said, part_of_fix);
}

static void no_daemon(void)
{
        check_call(setenv("PMUD_SOCKET", "/tmp/absent.sock", 1));
        check_says("", "3 no-daemon null", "pmud");
}

static void not_admitted(void)
{
        start_daemon("");
        check_says("", "0 ok inline", "null");
        check_says("--user nobody", "4 not-admitted null", "usermod -aG pmu");
        become(NOBODY);
        check_says("", "4 not-admitted null", "usermod -aG pmu");
}

static void a_busy_pmu(void)
{
        start_daemon(ADMIT_ALL);
        become(NOBODY);
        outsider_take(-1, 6, PERF_TYPE_RAW, CPU_CYCLES);
        check_says("cycles,cycles", "5 busy null", "end the program that pins them");
        outsider_leave();
        check_says("cycles,cycles", "0 ok inline", "null");
}

static void a_pmu_that_was_busy_at_the_start(void)
{
        outsider_take(-1, 7, PERF_TYPE_RAW, CPU_CYCLES);
        start_daemon(ADMIT_ALL);
        become(NOBODY);
        check_says("", "5 busy null", "fewer");
        outsider_leave();
        sleep_ms(1100); /* the daemon measures at most once a second */
        check_says("cycles,cycles", "0 ok inline", "null");
        check_text(pmuctl("cpus", "map(.counters) | unique"), "[6]");
}

static void access_off(void)
{
        start_daemon(ADMIT_ALL);
        output_of("pmuctl access off " ONLINE);
        check_says("", "0 access-off read", "pmuctl access on");
        output_of("pmuctl access on " ONLINE);

        root_set(access_switch(), "0");
        check_says("", "0 access-off read", "systemctl restart pmud");
        root_set(access_switch(), "1");
        check_says("", "0 ok inline", "null");
}

/* The kernel has its driver built in, so the daemon is shown the real device tree and no PMU in sysfs. */
static void a_missing_driver(void)
{
        check_call(unshare(CLONE_NEWNS));
        check_call(mount("empty", "/sys/bus/event_source/devices", "tmpfs", 0, NULL));
        start_daemon(ADMIT_ALL);
        check_says("", "6 no-driver null", "CONFIG_ARM_PMU");
}

/* These two need a processor with pmu=off. */

static void vm_without_a_pmu(void)
{
        start_daemon(ADMIT_ALL);
        become(NOBODY);
        check_says("", "6 no-pmu null", "hypervisor");
        check_says("ticks", "0 ok inline", "null");
}

static void vm_whose_pmu_counts_nothing(void)
{
        output_of("insmod /pmud-test-pmu.ko shape=mute");
        start_daemon(ADMIT_ALL);
        become(NOBODY);
        check_says("", "6 counts-nothing null", "hypervisor");
        must_refuse("cycles", 0, -EOPNOTSUPP);
}

static const struct test_case cases[] = {
        CASE(no_daemon, 0),
        CASE(not_admitted, AS_ROOT),
        CASE(a_busy_pmu, AS_ROOT),
        CASE(a_pmu_that_was_busy_at_the_start, AS_ROOT),
        CASE(access_off, AS_ROOT),
        CASE(a_missing_driver, AS_ROOT),
        CASE(vm_without_a_pmu, AS_ROOT | BY_NAME),
        CASE(vm_whose_pmu_counts_nothing, AS_ROOT | BY_NAME),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
