#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/report/histogram.h"

void histogram_clear(struct histogram *histogram)
{
        free(histogram->buckets);
        *histogram = (struct histogram){ 0 };
}

int histogram_from_summary(struct histogram *ret, const struct pmud_summary *summary)
{
        struct bucket filled[PMUD_BUCKETS];
        size_t n = 0;

        for (unsigned i = pmud_bucket_of(summary->min), last = pmud_bucket_of(summary->max); i <= last; i++) {
                filled[n] = (struct bucket){ i, summary->buckets[i] };
                n += summary->buckets[i] > 0;
        }
        *ret = (struct histogram){ summary->count, summary->dropped, summary->sum, .min = summary->min,
                                   .max = summary->max };
        memcpy(ret->dropped_by, summary->dropped_by, sizeof(ret->dropped_by));
        return histogram_add_buckets(ret, filled, n);
}

void histogram_to_summary(const struct histogram *histogram, struct pmud_summary *ret)
{
        unsigned first = pmud_bucket_of(histogram->min), last = pmud_bucket_of(histogram->max);

        memset(ret, 0, offsetof(struct pmud_summary, buckets));
        memset(&ret->buckets[MIN(first, last)], 0,
               (MAX(first, last) - MIN(first, last) + 1) * sizeof(ret->buckets[0]));
        ret->count = histogram->count;
        ret->dropped = histogram->dropped;
        ret->sum = histogram->sum;
        ret->min = histogram->min;
        ret->max = histogram->max;
        memcpy(ret->dropped_by, histogram->dropped_by, sizeof(ret->dropped_by));
        for (size_t i = 0; i < histogram->n_buckets; i++)
                ret->buckets[histogram->buckets[i].number] = histogram->buckets[i].count;
}

/* The index of the first bucket, from `at` on, whose number is not below that one. */
static size_t seek(const struct histogram *histogram, size_t at, unsigned number)
{
        while (at < histogram->n_buckets && histogram->buckets[at].number < number)
                at++;
        return at;
}

static bool is_at(const struct histogram *histogram, size_t at, unsigned number)
{
        return at < histogram->n_buckets && histogram->buckets[at].number == number;
}

int histogram_add_buckets(struct histogram *histogram, const struct bucket *more, size_t n_more)
{
        struct bucket *buckets = histogram->buckets;
        size_t from = histogram->n_buckets, to = from;

        for (size_t i = 0, at = 0; i < n_more; i++) {
                at = seek(histogram, at, more[i].number);
                if (is_at(histogram, at, more[i].number))
                        buckets[at].count += more[i].count;
                else
                        to++;
        }
        if (to == from)
                return 0;
        if (!(buckets = reallocarray(buckets, to, sizeof(*buckets))))
                return -ENOMEM;
        histogram->buckets = buckets;
        histogram->n_buckets = to;

        /* Sort the new ones in, from the end, so that each bucket moves once. */
        while (to > from) {
                const struct bucket *last = &more[n_more - 1];

                if (from > 0 && buckets[from - 1].number >= last->number) {
                        n_more -= buckets[from - 1].number == last->number;
                        buckets[--to] = buckets[--from];
                } else
                        buckets[--to] = more[--n_more];
        }
        return 0;
}

int histogram_merge(struct histogram *histogram, const struct histogram *other)
{
        if (other->count > 0) {
                histogram->min = histogram->count == 0 ? other->min : MIN(histogram->min, other->min);
                histogram->max = histogram->count == 0 ? other->max : MAX(histogram->max, other->max);
        }
        histogram->count += other->count;
        histogram->dropped += other->dropped;
        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                histogram->dropped_by[i] += other->dropped_by[i];
        histogram->sum += other->sum;
        return histogram_add_buckets(histogram, other->buckets, other->n_buckets);
}

static void subtract_buckets(struct histogram *spans, const struct histogram *before)
{
        size_t n_risen = 0;

        for (size_t i = 0, at = 0; i < spans->n_buckets; i++) {
                struct bucket bucket = spans->buckets[i];

                at = seek(before, at, bucket.number);
                if (is_at(before, at, bucket.number))
                        bucket.count -= MIN(before->buckets[at].count, bucket.count);
                if (bucket.count > 0)
                        spans->buckets[n_risen++] = bucket;
        }
        spans->n_buckets = n_risen;
}

/*
 * A page has only the extremes of all time. Those of the new spans are exact if they set a record, and
 * otherwise come from their buckets.
 */
static void narrow_extremes(struct histogram *spans, uint64_t old_min, uint64_t old_max)
{
        uint64_t mean = spans->sum / spans->count, mean_rounded_up = mean + (spans->sum % spans->count > 0);
        uint64_t least = UINT64_MAX, most = 0;

        if (spans->count == 1)
                least = most = mean;
        else if (spans->n_buckets > 0) {
                least = pmud_bucket_middle(spans->buckets[0].number);
                most = pmud_bucket_middle(spans->buckets[spans->n_buckets - 1].number);
        }
        if (spans->min >= old_min)
                spans->min = MAX(MIN(least, mean), spans->min);
        if (spans->max <= old_max)
                spans->max = MAX(MIN(most, spans->max), mean_rounded_up);
}

int histogram_subtract(struct histogram *spans, struct histogram *before)
{
        uint64_t old_min = before->min, old_max = before->max;
        bool had_spans = before->count > 0;

        before->min = spans->min;
        before->max = spans->max;
        keep_rise(&spans->count, &before->count);
        keep_rise(&spans->dropped, &before->dropped);
        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                keep_rise(&spans->dropped_by[i], &before->dropped_by[i]);
        keep_rise(&spans->sum, &before->sum);
        subtract_buckets(spans, before);
        if (spans->count > 0 && had_spans)
                narrow_extremes(spans, old_min, old_max);
        return histogram_add_buckets(before, spans->buckets, spans->n_buckets);
}

double histogram_mean(const struct histogram *histogram)
{
        return histogram->count ? (double)histogram->sum / (double)histogram->count : 0;
}

uint64_t histogram_min(const struct histogram *histogram)
{
        return histogram->count ? histogram->min : 0;
}

uint64_t histogram_max(const struct histogram *histogram)
{
        return histogram->count ? histogram->max : 0;
}

uint64_t histogram_quantile(const struct histogram *histogram, double q)
{
        const struct bucket *bucket = histogram->buckets;
        uint64_t total = 0;

        if (histogram->count == 0 || !(q > 0))
                return histogram_min(histogram);
        /* Spans that ended while the page was copied are in the buckets but not in the count. */
        for (size_t i = 0; i < histogram->n_buckets; i++)
                total += bucket[i].count;

        uint64_t rank = pmud_quantile_rank(q, total);
        if (rank >= total)
                return histogram->max;
        if (rank <= 1)
                return histogram->min;
        for (; bucket + 1 < histogram->buckets + histogram->n_buckets && rank > bucket->count; bucket++)
                rank -= bucket->count;

        uint64_t middle = pmud_bucket_middle(bucket->number);
        return middle < histogram->min ? histogram->min : MIN(middle, histogram->max);
}
