/* Access per CPU, and CPUs that come and go. Each case has a daemon of its own. */
#include <signal.h>
#include <string.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

static void check_cpu_1_is_off(void *unused)
{
        struct pmud_lease *lease;

        become(NOBODY);
        check_text(pmuctl("cpus", "map(.access)"), "[true,false]");
        lease = must_open("cycles", 0);
        check(!pmud_lease_is_inline(lease));
        move_to(0, 1);
        check_against_kernel(lease);
        pmud_lease_close(lease);
        check_contains(must_refuse("cycles", PMUD_REQUIRE_INLINE, -EOPNOTSUPP)->message, "access");

        move_to(0, 0);
        check_against_kernel(must_open("cycles", PMUD_REQUIRE_INLINE));
}

static void a_cpu_that_is_off_is_served_by_read(void)
{
        start_daemon(ADMIT_ALL);
        output_of("pmuctl access off 1");
        in_child(check_cpu_1_is_off, NULL);
        output_of("pmuctl access on 1");
        check_against_kernel(must_open("cycles", PMUD_REQUIRE_INLINE));
}

static void the_configuration_names_the_cpus(void)
{
        start_daemon(ADMIT_ALL "[counters]\naccess = 0");
        in_child(check_cpu_1_is_off, NULL);
}

static void off_is_refused_under_an_inline_lease(void)
{
        struct pmud_lease *lease;
        const char *said;

        start_daemon(ADMIT_ALL);
        lease = must_open("cycles", PMUD_REQUIRE_INLINE);
        check_equal(status_of(&said, "pmuctl access off 1"), 5);
        check_contains(said, text("lease %ju", (uintmax_t)pmud_lease_id(lease)));
        move_to(0, 1);
        check_against_kernel(lease);
        pmud_lease_close(lease);
        check_soon(leases_held() == 0);
        output_of("pmuctl access off 1");
        output_of("pmuctl access on 1");

        become(NOBODY);
        check_equal(status_of(NULL, "pmuctl access off 1"), 4);
}

static void a_lease_lives_through_hotplug(void)
{
        struct pmud_lease *lease;

        start_daemon(ADMIT_ALL);
        become(NOBODY);
        lease = must_open("cycles", PMUD_REQUIRE_INLINE | PMUD_NO_GUARD);
        move_to(0, 1);
        check_against_kernel(lease);
        set_cpu_online(1, false);
        check_against_kernel(lease);
        check_text(pmuctl("cpus", "map(.cpu)"), "[0]");
        set_cpu_online(1, true);
        move_to(0, 1);
        check_against_kernel(lease);
        check_soon(strcmp(pmuctl("cpus", "map([.cpu, .access])"), "[[0,true],[1,true]]") == 0);
}

static void a_cpu_that_comes_later_is_served(void)
{
        set_cpu_online(1, false);
        start_daemon(ADMIT_ALL);
        set_cpu_online(1, true);
        become(NOBODY);
        move_to(0, 1);
        check_against_kernel(must_open("cycles", PMUD_REQUIRE_INLINE | PMUD_NO_GUARD));
}

/* ARMv7's module. */

static void read_cycle_register(void *cpu)
{
        move_to(0, *(int *)cpu);
        read_register(CYCLES_INDEX);
}

static bool is_open(int cpu)
{
        return signal_of(read_cycle_register, &cpu) != SIGILL;
}

static void module_is_picked_up_when_it_is_loaded(void)
{
        struct pmud_lease *lease;

        start_daemon(ADMIT_ALL);
        check_contains(must_refuse("cycles", PMUD_REQUIRE_INLINE, -EOPNOTSUPP)->message, "module");
        check(!is_open(0) && !is_open(1));
        output_of("insmod /pmud.ko");
        lease = must_open("cycles", PMUD_REQUIRE_INLINE);
        check_against_kernel(lease);
        check(is_open(0) && is_open(1));
}

static void module_clears_the_register_of_a_cpu_that_is_off(void)
{
        start_daemon(ADMIT_ALL);
        output_of("pmuctl access off 1");
        check(is_open(0) && !is_open(1));
        set_cpu_online(1, false);
        set_cpu_online(1, true);
        check(is_open(0) && !is_open(1));
        output_of("pmuctl access on 1");
        check(is_open(0) && is_open(1));
}

static void module_unloads_cleanly(void)
{
        struct pmud_lease *lease;

        start_daemon(ADMIT_ALL);
        lease = must_open("cycles", PMUD_REQUIRE_INLINE);
        check(status_of(NULL, "rmmod pmud") != 0); /* its reader would fault */
        check_against_kernel(lease);
        pmud_lease_close(lease);

        check_soon(status_of(NULL, "rmmod pmud") == 0);
        check(!is_open(0) && !is_open(1));
        lease = must_open("cycles", 0);
        check(!pmud_lease_is_inline(lease));
        check_against_kernel(lease);
        check_text(output_of("dmesg | grep -E 'Oops|BUG|WARNING' || true"), "");
}

static const struct test_case cases[] = {
        CASE(a_cpu_that_is_off_is_served_by_read, AS_ROOT | TWO_CPUS),
        CASE(the_configuration_names_the_cpus, AS_ROOT | TWO_CPUS),
        CASE(off_is_refused_under_an_inline_lease, AS_ROOT | TWO_CPUS),
        CASE(a_lease_lives_through_hotplug, AS_ROOT | TWO_CPUS),
        CASE(a_cpu_that_comes_later_is_served, AS_ROOT | TWO_CPUS),
        CASE(module_is_picked_up_when_it_is_loaded, AS_ROOT | BY_NAME),
        CASE(module_clears_the_register_of_a_cpu_that_is_off, AS_ROOT | BY_NAME),
        CASE(module_unloads_cleanly, AS_ROOT | BY_NAME),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
