/*
 * Distributions, and how they are read off a region's page. pmuctl uses this on pages that it does not
 * trust.
 */
#pragma once

#include <float.h>

#include "proto/parts.h"

/* How often a reader tries to copy a page's count, sum, min and max while no span is being added. */
#define SUMMARY_ATTEMPTS 1000

struct pmud_summary {
        uint64_t count, dropped, sum;
        uint64_t dropped_by[PMUD_DROP_REASONS]; /* parts of `dropped` */
        uint64_t min, max;                      /* mean nothing while count is 0 */
        uint64_t removed;               /* the spans, recorded or dropped, that resets have taken out */
        uint64_t buckets[PMUD_BUCKETS]; /* 0 below that of `min` and above that of `max` */
};

#define BUCKETS_PER_OCTAVE 16

/* A look at the buckets of a summary or of a region's counter, from that of `min` to that of `max`. */
struct bucket_view {
        uint64_t min, max;
        const uint64_t *octaves[PMUD_BUCKETS / BUCKETS_PER_OCTAVE];
};

void pmud_view_of_summary(struct bucket_view *ret, const struct pmud_summary *summary);
/* The caller has set `min` and `max`. It vouches only for the page's size. */
void pmud_view_of_page(struct bucket_view *view, const struct pmud_region_page *page, size_t n_counters,
                       unsigned counter);

static inline const uint64_t *view_bucket(const struct bucket_view *view, unsigned bucket)
{
        return &view->octaves[bucket / BUCKETS_PER_OCTAVE][bucket % BUCKETS_PER_OCTAVE];
}

/*
 * For a region's writer: makes a counter's min and max cover a value, and returns the value's bucket. After
 * this, pmud_region_add() takes the value. If it raises max, the counter's other buckets may move.
 */
uint64_t *pmud_counter_admit(struct pmud_region_page *page, size_t n_counters, unsigned counter,
                             uint64_t value);
/* For a region's writer: adds `spans` to a counter, but not to the page's count. */
void pmud_counter_merge(struct pmud_region_page *page, size_t n_counters, unsigned counter,
                        const struct pmud_summary *spans);

/* The ceiling of q * total for q > 0, at most total. 0.07 * 100 gives 7, though the product is a bit more. */
static inline uint64_t pmud_quantile_rank(double q, uint64_t total)
{
        if (q >= 1)
                return total;

        double place = q * (double)total * (1 - 2 * DBL_EPSILON);
        uint64_t rank = (uint64_t)place;

        return (double)rank < place ? rank + 1 : rank;
}

/* The least and the greatest value that a bucket holds. */
uint64_t pmud_bucket_low(unsigned bucket);
uint64_t pmud_bucket_high(unsigned bucket);
/* The middle of a bucket, which stands for all the values in it. */
uint64_t pmud_bucket_middle(unsigned bucket);

/*
 * Copies one counter's distribution in a bounded time, whatever the page holds; the caller vouches only
 * for its size. Returns the page's `clears`, which tells whether two copies may be subtracted.
 * `resets` is not looked at. Only the buckets from min to max are set, so nothing may be merged into the
 * copy.
 */
uint32_t pmud_summary_take(struct pmud_summary *summary, const struct pmud_region_page *page,
                           size_t n_counters, unsigned counter);
