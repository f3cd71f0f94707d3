/* On x86: no time is shown that was measured while the kernel did not use the TSC. */
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define CLOCKSOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define SPANS 20

static void choose_clocksource(const char *name)
{
        root_set(CLOCKSOURCE, name);
        check_text(output_of("cat " CLOCKSOURCE), name);
}

static void run_scopes(void *name)
{
        check_call(setenv("PMUD_TIMEOUT_MS", "60000", true));
        for (unsigned i = 0; i < SPANS; i++) {
                PMUD_SCOPE(name);
                sleep_ms(1);
        }
}

/* The verb must fail for its loss. Returns its JSON through a jq filter. */
static const char *lossy(const char *verb, const char *filter)
{
        return output_of("! json=$(pmuctl %s --json 2> /dev/null) && echo \"$json\" | jq -c '%s'", verb,
                         filter);
}

static void check_times_are_dropped(const char *name)
{
        check_text(
                lossy("regions --merge",
                      text("map(select(.region == \"%s\" and .event == \"ticks\") | [.count, .dropped, .max])",
                           name)),
                text("[[0,%d,null]]", SPANS));
        check_text(lossy(text("explain %s", name),
                         "map(select(.loss) | [.loss, .lost > 0, (.message | contains(\"TSC\"))])"),
                   "[[\"unstable_ticks\",true,true]]");
        check_text(lossy(text("explain %s", name), "map(.worst // [] | length) | add"), "0");
}

/* It comes first, since the exporter's total covers all processes. */
static void scopes_lose_their_times_when_the_kernel_leaves_the_tsc(void)
{
        run_scopes("live");
        check_text(
                pmuctl(text("regions --merge --pid %d", getpid()), "map(select(.event == \"ticks\").count)"),
                text("[%d]", SPANS));
        choose_clocksource("acpi_pm");
        check_times_are_dropped("live");
        check_text(output_of("pmuctl metrics 2> /dev/null | grep ^pmud_spans_untimed_total"),
                   text("pmud_spans_untimed_total %d", SPANS));

        /* The histogram still holds them. */
        choose_clocksource("tsc");
        check_times_are_dropped("live");
}

static void a_worker_that_starts_and_ends_without_the_tsc_has_no_times(void)
{
        choose_clocksource("acpi_pm");
        in_child(run_scopes, "worker");
        sleep_ms(2000); /* until it is in its master's sum */
        check_times_are_dropped("worker");
}

static void leases_of_ticks_are_revoked_and_refused_and_others_stay(void)
{
        struct pmud_lease *timed = must_open("ticks", 0), *counted = must_open("cycles", 0);
        uint64_t value;

        choose_clocksource("acpi_pm");
        check_soon(pmud_read_one(timed, 0, &value) == -ECANCELED);
        must_read(counted, 0);
        check_text(must_refuse("cycles,ticks", 0, -EOPNOTSUPP)->reason, "unstable-ticks");
        check_text(must_describe(must_open("task-clock", 0), 0).method, "read");
        output_of("pmuctl stat -e ticks -- true 2>&1");

        choose_clocksource("tsc");
        timed = must_open("ticks", PMUD_REQUIRE_INLINE);
        sleep_ms(600);
        must_read(timed, 0);
}

/* QEMU's emulator has no kvm-clock, so a daemon is shown that name over the real clocksource. */
static const char *reason_under_kvm_clock(void)
{
        return output_of(
                "echo kvm-clock > /tmp/name && unshare -m sh -c 'mount --bind /tmp/name " CLOCKSOURCE
                " && pmud -- pmuctl check ticks --json' 2> /dev/null | jq -r '[.] | flatten[0].reason'");
}

static void kvm_clock_is_trusted_only_while_it_takes_no_system_call(void)
{
        check_text(reason_under_kvm_clock(), "ok");
        choose_clocksource("acpi_pm");
        check_text(reason_under_kvm_clock(), "unstable-ticks");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(scopes_lose_their_times_when_the_kernel_leaves_the_tsc, 0),
                CASE(a_worker_that_starts_and_ends_without_the_tsc_has_no_times, 0),
                CASE(leases_of_ticks_are_revoked_and_refused_and_others_stay, 0),
                CASE(kvm_clock_is_trusted_only_while_it_takes_no_system_call, AS_ROOT),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
