/*
 * Splits one CPU's counts by cgroup, from the records in its ring. It does no I/O.
 *
 * A "sample" has the values of the CPU's group, and the cgroup that was running. One is written at each
 * "switch" between cgroups, and at each "tick" of a timer, for a cgroup that is never switched out. The
 * "stretch" between two samples belongs to the cgroup of the second, unless records were lost in it, or the
 * two do not fit together because a running task has changed its cgroup. Then it is "unattributed".
 */
#pragma once

#include <linux/perf_event.h>

#include "daemon/cpuwide/table.h"

/* A group has the holder's counters, then the switches, then the timer, whose value is the time. */
#define GROUP_MAX (PMUD_MAX_EVENTS + 2)

/* What all CPUs have counted since the last reading. */
struct split_totals {
        struct cgroup_table table;
        struct amounts unattributed;
        uint64_t lost_records, gaps;
};

/* It starts as zeros, but for the first two fields. */
struct split {
        unsigned n_counters;
        unsigned numbers[PMUD_MAX_EVENTS]; /* of each, among the holder's events */

        uint64_t values[GROUP_MAX], cgroup; /* in the last sample */
        bool was_tick, spoiled;
        bool throttled; /* the kernel has stopped the timer, and from Linux 6.16 the group, until its own tick
                         */
        uint64_t n_samples;
};

/* `record` is whole, and aligned to 8 bytes. */
void split_take(struct split *split, const struct perf_event_header *record, struct split_totals *totals);
