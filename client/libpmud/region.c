/*
 * Regions, from the writer's side. A span is one pass from a begin to an end, and the region's page holds a
 * histogram of the spans for each counter. A span is dropped if the lease's epoch changed during it.
 *
 * Only the owner writes the page, but for `resets`: a reset is pending while that differs from the lease
 * page's count, and the owner obeys it at its next end.
 */
#include <string.h>

#include "client/libpmud/lease.h"
#include "proto/page.h"
#include "proto/summary.h"

#define CALIBRATION_SPANS 32

struct region {
        struct pmud_region_handle handle;
        SLIST_ENTRY(region) link;
        unsigned n_counters;
        char name[];
};

static struct region *region_of(const struct pmud_region *public)
{
        return (struct region *)public;
}

static struct pmud_region_counter *counters_of(struct pmud_region_page *page)
{
        return (struct pmud_region_counter *)(page + 1);
}

static bool reset_pending(const struct region *region)
{
        return PMUD_LOAD(*region->handle.resets) !=
               __atomic_load_n(&region->handle.page->resets, __ATOMIC_ACQUIRE);
}

static void clear(struct region *region)
{
        struct pmud_region_page *page = region->handle.page;

        PMUD_STORE(page->clears, page->clears + 1);
        pmud_barrier_before_writing();
        /* Acknowledge the reset first, so that one that is asked for during the clearing is obeyed too. */
        PMUD_STORE(page->resets, PMUD_LOAD(*region->handle.resets));
        for (struct pmud_region_counter *counter = counters_of(page); counter != region->handle.end;
             counter++) {
                counter->min = UINT64_MAX;
                counter->max = counter->sum = 0;
                memset(counter->buckets, 0, sizeof(counter->buckets));
        }
        page->count = page->dropped = 0;
        __atomic_store_n(&page->clears, page->clears + 1, __ATOMIC_RELEASE);
}

void pmud_region_begin_slow(struct pmud_region *public)
{
        struct pmud_region_handle *region = &region_of(public)->handle;

        if (lease_if_owner(region->lease))
                region->epoch = pmud_lease_read_span(region->lease, region->start) == 0 ? region->lease->epoch
                                                                                        : PMUD_SPAN_NONE;
}

void pmud_region_end_slow(struct pmud_region *public, const uint64_t *now)
{
        struct region *region = region_of(public);
        struct lease *lease = lease_if_owner(region->handle.lease);
        uint64_t values[PMUD_MAX_EVENTS];

        if (!lease)
                return;
        if (region->handle.epoch == PMUD_SPAN_CANCELLED) {
                region->handle.epoch = PMUD_SPAN_NONE;
                return;
        }

        if (!now && pmud_lease_read_span(lease->handle, values) == 0)
                now = values;
        if (reset_pending(region))
                clear(region);

        if (now && region->handle.epoch == lease->handle->epoch)
                pmud_region_record(&region->handle, now);
        else {
                region->handle.page->dropped++;
                region->handle.epoch = PMUD_SPAN_NONE;
        }
}

void pmud_region_reset(struct pmud_region *public)
{
        struct region *region = region_of(public);

        /* Put the region's count of resets behind the lease page's, which only rises, so they differ. */
        if (region && lease_unless_forked(region->handle.lease))
                PMUD_STORE(region->handle.page->resets, PMUD_LOAD(*region->handle.resets) - 1);
}

/*
 * An empty span, compiled as it would be in a program's busy code. In a function that also calls the slow
 * paths, the compiler would take it for cold and make it short instead of fast.
 */
static __attribute__((hot, noinline)) void empty_span(struct pmud_region *region)
{
        pmud_region_begin(region);
        pmud_region_end(region);
}

/* Measures empty spans. It also brings in every page that a span touches, the slow paths' too. */
static void calibrate(struct region *region)
{
        struct pmud_region *public = (struct pmud_region *)region;

        clear(region);
        pmud_region_begin_slow(public);
        pmud_region_end_slow(public, NULL);
        for (int i = 0; i < CALIBRATION_SPANS; i++)
                empty_span(public);

        struct pmud_region_page *page = region->handle.page;
        for (struct pmud_region_counter *counter = counters_of(page); counter != region->handle.end;
             counter++)
                counter->overhead = page->count ? counter->min : 0;
        clear(region);
}

void pmud_regions_free(struct lease *lease)
{
        for (struct region *region; (region = SLIST_FIRST(&lease->regions));) {
                SLIST_REMOVE_HEAD(&lease->regions, link);
                free(region);
        }
        pmud_region_files_free(lease);
}

/* Gives the region a page, and hands that to the daemon so that pmuctl can read it. */
static int publish(struct region *region, struct lease *lease, struct pmud_error *error)
{
        struct pmud_region_handle *handle = &region->handle;
        int r;

        do {
                CLEANUP(closep) int fd = -1;

                if ((r = pmud_region_page_take(&handle->page, &fd, lease, error)) < 0)
                        return r;
                handle->lease = lease->handle;
                handle->resets = &lease->page->resets;
                handle->end = counters_of(handle->page) + region->n_counters;
                calibrate(region);
                r = pmud_region_page_send(lease, region->name, fd, error);
        } while (r == REGION_PAGE_AGAIN);
        return r;
}

int pmud_region_open(struct pmud_region **ret, struct pmud_lease *public, const char *name,
                     struct pmud_error *error)
{
        if (!ret)
                return fail_no_place(error, "region");
        *ret = NULL;
        if (!public)
                return 0;

        struct lease *lease = lease_if_owner(lease_handle(public));
        if (!lease)
                return pmud_fail(error, -EPERM, "not-owner",
                                 "the lease belongs to another thread; open the region from that thread");
        if (!name || !name[0])
                return pmud_fail(error, -EINVAL, "bad-name", "the region has no name; give it one");
        if (strlen(name) > PMUD_MAX_NAME)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "the region's name has more than %d bytes; shorten it", PMUD_MAX_NAME);

        struct region *region;
        SLIST_FOREACH(region, &lease->regions, link)
                if (strcmp(region->name, name) == 0)
                        break;

        if (!region) {
                if (!(region = calloc(1, sizeof(*region) + strlen(name) + 1)))
                        return pmud_fail_memory(error);
                memcpy(region->name, name, strlen(name));
                region->n_counters = lease->n_counters;

                int r = publish(region, lease, error);
                if (r < 0) {
                        free(region);
                        return r;
                }
                SLIST_INSERT_HEAD(&lease->regions, region, link);
        }
        *ret = (struct pmud_region *)region;
        return pmud_error_clear(error);
}

const char *pmud_region_name(const struct pmud_region *region)
{
        return region ? region_of(region)->name : "";
}

uint64_t pmud_region_overhead(const struct pmud_region *public, unsigned counter)
{
        const struct region *region = region_of(public);

        return region && counter < region->n_counters ? counters_of(region->handle.page)[counter].overhead
                                                      : 0;
}

int pmud_summary_add(struct pmud_summary *summary, const struct pmud_region *public, unsigned counter)
{
        const struct region *region = region_of(public);
        struct pmud_summary taken;

        if (region && counter >= region->n_counters)
                return -EINVAL;
        if (region && !reset_pending(region)) {
                pmud_summary_take(&taken, region->handle.page, counter);
                pmud_summary_merge(summary, &taken);
        }
        return 0;
}
