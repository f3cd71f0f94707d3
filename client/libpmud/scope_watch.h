/* The part of scope_watch.c that every watched span runs, inline for the usual begin and end. */
#pragma once

#include <sys/param.h>

#include "client/libpmud/scope.h"

/* A span is long at twice the typical length or at the limit for slow spans, but not before this. */
#define LONG_NS 100000
/* The recorder looks at a watched thread far more often than this. */
#define UNWATCHED_AFTER_NS 1000000000

QUICK void watch_stop(volatile struct recorder_watch *watch)
{
        watch->is_watched = false;
        watch->capture_from_ns = pmud_this_thread.n_watched = 0;
}

/* In ticks. 0 for a region that has judged no spans yet, or that a resumed task has yet to make. */
QUICK uint64_t long_above(const struct region *region)
{
        return region ? MIN(region->slow.page->slow_above, 2 * region->slow.page->typical[0]) : 0;
}

/* pmud_watch_begin(), for a lease whose entry is watched. `clock` is the number of the lease's clock. */
QUICK bool watch_open(const struct lease *lease, unsigned clock, const struct region *region, uint64_t now_ns,
                      uint64_t age_ticks, uint32_t *first)
{
        volatile struct recorder_watch *watch = entry_watch(&lease->entry);

        if (PMUD_UNLIKELY((int64_t)(now_ns - watch->seen_ns) > UNWATCHED_AFTER_NS)) {
                watch_stop(watch);
                return false;
        }

        uint64_t rate = SLOT_FIELD(&lease->handle->slots[clock], SLOT_RATE);
        uint64_t long_ns = MAX(pmud_clock_scale(long_above(region), rate), LONG_NS);
        uint64_t from_ns = now_ns + long_ns - MIN(pmud_clock_scale(age_ticks, rate), long_ns);

        *first = watch->n_captures;
        if (pmud_this_thread.n_watched++ == 0 || from_ns < watch->capture_from_ns)
                watch->capture_from_ns = from_ns;
        return true;
}

/* `watch` is NULL if the thread has no entry. */
QUICK void watch_close(volatile struct recorder_watch *watch)
{
        pmud_this_thread.n_watched -= pmud_this_thread.n_watched > 0;
        if (watch && pmud_this_thread.n_watched == 0)
                watch->capture_from_ns = 0;
}
