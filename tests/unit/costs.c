/* The rule by which `auto` gives a thread hardware counters, and the daemon's measuring of costs. */
#include "proto/costs.h"
#include "daemon/kernel/hardware.h"
#include "tests/harness/harness.h"

static const struct machine_costs metal = {
        .fault_ns = 600, .read_ns = 25, .switch_ns = 1000, .syscall_ns = 60
};
static const struct machine_costs trapping = {
        .fault_ns = 8000, .read_ns = 900, .switch_ns = 8000, .syscall_ns = 150
};
static const struct machine_costs emulated = {
        .fault_ns = 40000, .read_ns = 900, .switch_ns = 30000, .syscall_ns = 3000
};

/* For a thread that ran for all of one period. */
static enum auto_verdict judge(const struct machine_costs *costs, uint64_t switches, uint64_t spans,
                               bool has_counters)
{
        return pmud_auto_judge(costs,
                               &(struct thread_activity){ AUTO_PERIOD_NS, AUTO_PERIOD_NS, switches, spans },
                               has_counters);
}

static void test_switches_and_spans_together_must_cost_under_one_percent(void)
{
        check_equal(judge(&metal, 999, 0, false), AUTO_CHEAP);
        check_equal(judge(&metal, 1001, 0, false), AUTO_COSTLY);
        check_equal(judge(&metal, 0, 9990, false), AUTO_CHEAP);
        check_equal(judge(&metal, 0, 10010, false), AUTO_COSTLY);
        check_equal(judge(&metal, 600, 6000, false), AUTO_COSTLY);
        check_equal(judge(&trapping, 0, 200, false), AUTO_COSTLY);
        check_equal(judge(&metal, UINT64_MAX, UINT64_MAX, true), AUTO_COSTLY);
}

static void test_a_thread_near_the_limit_stays_as_it_is(void)
{
        check_equal(judge(&metal, 1500, 0, false), AUTO_COSTLY);
        check_equal(judge(&metal, 1500, 0, true), AUTO_CHEAP);
        check_equal(judge(&metal, 2001, 0, true), AUTO_COSTLY);
}

/* It serves 100 requests a second, each for 20 us, so a switch would add 5% to every one. */
static void test_the_cost_is_set_against_cpu_time(void)
{
        struct thread_activity idle = { 10 * NS_PER_S, 20 * NS_PER_MS, 1000, 1000 };

        check_equal(pmud_auto_judge(&metal, &idle, false), AUTO_COSTLY);
}

static void test_too_little_is_no_verdict(void)
{
        struct thread_activity young = { AUTO_PERIOD_NS - 1, AUTO_PERIOD_NS - 1 },
                               asleep = { NS_PER_S, 1000, 1 };

        check_equal(pmud_auto_judge(&metal, &young, false), AUTO_UNDECIDED);
        check_equal(pmud_auto_judge(&metal, &asleep, true), AUTO_UNDECIDED);
        check_equal(judge(&(struct machine_costs){ .fault_ns = 600 }, 0, 1, false), AUTO_UNDECIDED);
}

static void test_a_command_has_counters_at_once_unless_reads_trap(void)
{
        struct thread_activity command = { .is_command = true };

        check_equal(pmud_auto_judge(&metal, &command, false), AUTO_CHEAP);
        check_equal(pmud_auto_judge(&emulated, &command, false), AUTO_CHEAP);
        check_equal(pmud_auto_judge(&trapping, &command, false), AUTO_COSTLY);

        command = (struct thread_activity){ NS_PER_S, NS_PER_S, 1000000, .is_command = true };
        check_equal(pmud_auto_judge(&metal, &command, true), AUTO_CHEAP);
}

static void test_no_thread_gets_counters_whose_reads_trap(void)
{
        check(pmud_costs_reads_trap(&trapping));
        check(!pmud_costs_reads_trap(&metal) && !pmud_costs_reads_trap(&emulated));
        check(!pmud_costs_reads_trap(&(struct machine_costs){ .read_ns = 100, .syscall_ns = 60 }));
        check_equal(judge(&trapping, 0, 1, false), AUTO_COSTLY);
        check_equal(judge(&trapping, 0, 1, true), AUTO_COSTLY);
}

static void test_costs_that_need_no_pmu_are_measured(void)
{
        struct machine_costs costs = { 0 };

        costs_measure_system(&costs);
        check(costs.fault_ns > 0 && costs.interrupt_ns > 0 && costs.syscall_ns > 0);
        check(costs_measure_switch() > 0);
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(test_switches_and_spans_together_must_cost_under_one_percent),
                UNIT_CASE(test_a_thread_near_the_limit_stays_as_it_is),
                UNIT_CASE(test_the_cost_is_set_against_cpu_time),
                UNIT_CASE(test_too_little_is_no_verdict),
                UNIT_CASE(test_a_command_has_counters_at_once_unless_reads_trap),
                UNIT_CASE(test_no_thread_gets_counters_whose_reads_trap),
                UNIT_CASE(test_costs_that_need_no_pmu_are_measured),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
