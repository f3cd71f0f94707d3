/* Counters for the benchmarks: leased, and opened directly. */
#pragma once

#include <pmud.h>

#include "tests/bench/measure.h"
#include "tests/harness/manual.h"

#define TWO "cycles,instructions"
#define OS_EVENTS "task-clock,context-switches,page-faults"

static inline void close_lease(struct pmud_lease **lease)
{
        pmud_lease_close(*lease);
}

static inline struct pmud_lease *open_lease(const char *events, unsigned flags)
{
        struct pmud_options options = { .size = sizeof(options), .flags = flags };
        struct pmud_lease *lease;

        return pmud_lease_open(&lease, events, &options, NULL) < 0 ? NULL : lease;
}

static inline struct pmud_lease *open_inline(const char *events)
{
        return open_lease(events, PMUD_REQUIRE_INLINE);
}

/* A benchmark checks this, since a span that is dropped costs less. */
static inline uint64_t count_spans(struct pmud_region *region)
{
        struct pmud_summary *summary;

        MUST(pmud_summary_new(&summary) == 0 && pmud_summary_add(summary, region, 0) == 0);

        uint64_t count = pmud_summary_count(summary);
        pmud_summary_free(summary);
        return count;
}

struct direct {
        int fd;
        kernel_page *page;
};

static inline struct direct open_direct(uint64_t config, int group)
{
        int fd = open_own_counter(PERF_TYPE_HARDWARE, config, group);

        return (struct direct){ fd, fd < 0 ? NULL : map_kernel_page(fd) };
}

static inline void close_direct(struct direct *counter)
{
        if (counter->page)
                unmap_kernel_page(counter->page);
        closep(&counter->fd);
}
