/*
 * A "histogram" is what a struct pmud_summary holds, with only the buckets that have spans. A summary has 8
 * KiB of buckets, most of them empty, and a report may have 200,000 distributions.
 */
#pragma once

#include "proto/summary.h"

struct bucket {
        unsigned number; /* as pmud_bucket_of() gives it */
        uint64_t count;  /* not 0 */
};

/* It starts as zeros. */
struct histogram {
        uint64_t count, dropped, sum;
        uint64_t dropped_by[PMUD_DROP_REASONS]; /* parts of `dropped` */
        uint64_t min, max;                      /* mean nothing while count is 0 */
        struct bucket *buckets;                 /* owned; by rising number */
        size_t n_buckets;
};

/* Frees the buckets, and leaves zeros. */
void histogram_clear(struct histogram *histogram);

/* Overwrites `*ret`. Looks only at the buckets from min to max. 0 or -ENOMEM. */
int histogram_from_summary(struct histogram *ret, const struct pmud_summary *summary);
/* Sets only the buckets from min to max, which is enough for a median and the limit for slow spans. */
void histogram_to_summary(const struct histogram *histogram, struct pmud_summary *ret);

/* Both return 0 or -ENOMEM. The second changes only the buckets; `more` has rising numbers. */
int histogram_merge(struct histogram *histogram, const struct histogram *other);
int histogram_add_buckets(struct histogram *histogram, const struct bucket *more, size_t n_more);

/*
 * Of two readings of one page, takes the earlier one's spans out of `spans`, and moves `before` on to the
 * later one. 0 or -ENOMEM.
 */
int histogram_subtract(struct histogram *spans, struct histogram *before);

/* These give the same results as pmud_summary_mean() and the like. */
double histogram_mean(const struct histogram *histogram);
uint64_t histogram_min(const struct histogram *histogram);
uint64_t histogram_max(const struct histogram *histogram);
uint64_t histogram_quantile(const struct histogram *histogram, double q);

/* Replaces `figure` by how far it is above `highest`, or by 0, and raises `highest` by as much. */
static inline void keep_rise(uint64_t *figure, uint64_t *highest)
{
        *figure = *figure > *highest ? *figure - *highest : 0;
        *highest += *figure;
}
