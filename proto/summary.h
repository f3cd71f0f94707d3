/*
 * Distributions, and how they are read off a region's page. pmuctl uses this on pages that it does not
 * trust.
 */
#pragma once

#include <pmud.h>
#include <pmud/layout.h>

/* How often a reader tries to copy a page's count, sum, min and max while no span is being added. */
#define SUMMARY_ATTEMPTS 1000

struct pmud_summary {
        uint64_t count, dropped, sum;
        uint64_t dropped_by[PMUD_DROP_REASONS]; /* parts of `dropped` */
        uint64_t min, max;                      /* mean nothing while count is 0 */
        uint64_t buckets[PMUD_BUCKETS];
};

static inline size_t pmud_region_page_size(size_t n_counters)
{
        return sizeof(struct pmud_region_page) + n_counters * sizeof(struct pmud_region_counter);
}

/* The least and the greatest value that a bucket holds. */
uint64_t pmud_bucket_low(unsigned bucket);
uint64_t pmud_bucket_high(unsigned bucket);
/* The middle of a bucket, which stands for all the values in it. */
uint64_t pmud_bucket_middle(unsigned bucket);

/*
 * Copies one counter's distribution in a bounded time, whatever the page holds; the caller vouches only
 * for its size. Returns the page's `clears`, which tells whether two copies may be subtracted.
 * `resets` is not looked at.
 */
uint32_t pmud_summary_take(struct pmud_summary *summary, const struct pmud_region_page *page,
                           unsigned counter);
