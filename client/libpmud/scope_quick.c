/* The less usual ends of a span on the lease of an entry. */
#include "client/libpmud/scope_quick.h"

/* end_by_entry() adds to these buckets without updating `min`, so each counter's must be 0 already. */
static void find_zero_buckets(struct region *region)
{
        struct pmud_region_page *page = region->handle.page;
        const struct pmud_region_counter *counters = &pmud_region_counters(page)[OWN_SWITCHES];

        if ((counters[0].min | counters[1].min | counters[2].min) != 0)
                return;
        /* The first is set last, since it says that all are. */
        for (unsigned i = ARRAY_SIZE(region->zero_buckets); i-- > 0;) {
                region->zero_buckets[i] =
                        pmud_counter_admit(page, region->handle.n_counters, OWN_SWITCHES + i, 0);
                PMUD_COMPILER_FENCE();
        }
}

static enum progress end_eventful(struct region *region, const uint64_t *start, uint64_t epoch)
{
        if (!read_entry_lease(region, region->handle.n_counters - FIRST_ADDED, region->work.now) &&
            !pmud_read_all(region->handle.lease, true, region->work.now)) {
                region->work.recording = 0;
                return END_NOT_READ;
        }
        if (!region->zero_buckets[0])
                find_zero_buckets(region);
        return pmud_region_add_span(&region->handle, region->handle.lease, epoch, start, true) ? END_DONE
                                                                                               : END_READ;
}

enum progress pmud_quick_finish(enum progress progress, struct region *region, const uint64_t *start,
                                uint64_t epoch)
{
        uint64_t *now = region->work.now;
        unsigned hidden = region->handle.n_counters;

        if (progress >= END_REFUSED) {
                pmud_region_record_slow((struct pmud_region *)region, progress - END_REFUSED);
                return END_DONE;
        }
        if (progress != END_NEEDS_LIBRARY)
                return progress == END_EVENTFUL ? end_eventful(region, start, epoch) : progress;

        now[OWN_TICKS] += start[OWN_TICKS];
        now[OWN_CLOCK] += start[OWN_CLOCK];
        memcpy(&now[OWN_SWITCHES], &start[OWN_SWITCHES], (FIRST_ADDED - OWN_SWITCHES) * sizeof(*start));
        memcpy(&now[hidden], &start[hidden], (N_OWN - OWN_PREEMPTED) * sizeof(*start));
        PMUD_COMPILER_FENCE();
        region->work.recording = 0;
        return END_READ;
}
