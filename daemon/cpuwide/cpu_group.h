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
        bool hurried;
};

/*
 * Opens and starts a group whose fields up to `events` are set. -EBUSY if the kernel has no room. After a
 * failure `n_fds` is the place of the event that was refused. It is to be freed in any case.
 */
int cpu_group_open(struct cpu_group *group, sd_event *loop);
void cpu_group_free(struct cpu_group *group);

void cpu_group_drain(struct cpu_group *group);
/* Has the timer tick soon and often, or at its usual pace again. */
void cpu_group_hurry(struct cpu_group *group, bool on);
/* False once its CPU has been offline, or the kernel has pushed it out. It interrupts the CPU. */
bool cpu_group_is_running(const struct cpu_group *group);
