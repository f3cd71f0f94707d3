/* One CPU's pinned group of events, and the ring that its samples go to. split.h has the terms. */
#pragma once

#include "daemon/cpuwide/split.h"
#include "daemon/store/broker.h"

#define CGROUP_RING_BYTES ((size_t)256 * 1024)

struct cpu_group {
        int cpu;
        struct split split;
        struct split_totals *totals;
        struct pmud_encoding
                events[PMUD_MAX_EVENTS]; /* as many as the split has counters; the PMU's come first */
        struct cpu_claim claims[PMUD_MAX_EVENTS];

        int fds[GROUP_MAX];
        unsigned n_fds;
        struct perf_event_mmap_page *ring;
        sd_event_source *source;
        uint64_t n_samples_seen; /* for the owner, to tell whether more have come */
        uint64_t checked_ns;     /* the group's time at the last cpu_group_is_running() */
        bool ticks_fast;
};

/*
 * Opens and starts a group whose fields up to `events` are set. -EBUSY if the kernel has no room. After a
 * failure `n_fds` is the place of the event that was refused. The caller frees the group in any case.
 */
int cpu_group_open(struct cpu_group *group, sd_event *loop);
void cpu_group_free(struct cpu_group *group);

/* Passes the ring's new records to the split. */
void cpu_group_drain(struct cpu_group *group);
/* Shortens the period of the sampling timer, or restores it. */
void cpu_group_tick_fast(struct cpu_group *group, bool on);
/* Whether the group is whole, and has run since the last call. It interrupts the CPU. */
bool cpu_group_is_running(struct cpu_group *group);
