#include "proto/costs.h"

/* A span reads two counters, at its start and at its end. */
#define READS_PER_SPAN 4

/* The gap between these keeps a thread near the limit from taking and returning a lease all the time. */
#define OVERHEAD_TO_GET 0.01
#define OVERHEAD_TO_KEEP 0.02

/* Less CPU time than this says little about a thread that mostly sleeps. */
#define LEAST_RUNNING_NS (AUTO_PERIOD_NS / 10)

/* No processor takes this long to read a register. An emulator may, but its system calls are slower still. */
#define TRAP_NS 300

bool pmud_costs_reads_trap(const struct machine_costs *costs)
{
        return costs->read_ns >= TRAP_NS && costs->read_ns > costs->syscall_ns;
}

double pmud_auto_overhead(const struct machine_costs *costs, const struct thread_activity *activity)
{
        double cost_ns = (double)activity->switches * costs->switch_ns +
                         (double)activity->spans * READS_PER_SPAN * costs->read_ns;

        return cost_ns / (double)(activity->running_ns ?: 1);
}

enum auto_verdict pmud_auto_judge(const struct machine_costs *costs, const struct thread_activity *activity,
                                  bool has_counters)
{
        if (costs->has_no_pmu)
                return AUTO_UNDECIDED;
        if (pmud_costs_reads_trap(costs))
                return AUTO_COSTLY;
        if (activity->is_command)
                return AUTO_CHEAP;
        if (activity->elapsed_ns < AUTO_PERIOD_NS || activity->running_ns < LEAST_RUNNING_NS)
                return AUTO_UNDECIDED;
        if (!costs->read_ns || !costs->switch_ns)
                return AUTO_UNDECIDED;
        return pmud_auto_overhead(costs, activity) < (has_counters ? OVERHEAD_TO_KEEP : OVERHEAD_TO_GET)
                       ? AUTO_CHEAP
                       : AUTO_COSTLY;
}
