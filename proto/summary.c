/*
 * Summaries: copies of a region's distribution, and the statistics on them.
 *
 * The region's thread never waits for a reader, and may be preempted, dead or hostile. So a reader tries a
 * bounded number of times, and nothing that it has read is ever used as a size or a divisor.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/sanitizer.h"
#include "proto/summary.h"

#define EXACT_BUCKETS 32
#define COPY_ATTEMPTS 4

static unsigned bucket_shift(unsigned bucket)
{
        return bucket < EXACT_BUCKETS ? 0 : bucket / BUCKETS_PER_OCTAVE - 1;
}

uint64_t pmud_bucket_low(unsigned bucket)
{
        unsigned shift = bucket_shift(bucket);

        return (uint64_t)(bucket - shift * BUCKETS_PER_OCTAVE) << shift;
}

uint64_t pmud_bucket_high(unsigned bucket)
{
        return pmud_bucket_low(bucket) + ((UINT64_C(1) << bucket_shift(bucket)) - 1);
}

uint64_t pmud_bucket_middle(unsigned bucket)
{
        return pmud_bucket_low(bucket) + (pmud_bucket_high(bucket) - pmud_bucket_low(bucket)) / 2;
}

void pmud_view_of_summary(struct bucket_view *ret, const struct pmud_summary *summary)
{
        ret->min = summary->min;
        ret->max = summary->max;
        for (size_t octave = 0; octave < PMUD_BUCKETS / BUCKETS_PER_OCTAVE; octave++)
                ret->octaves[octave] = &summary->buckets[octave * BUCKETS_PER_OCTAVE];
}

void pmud_view_of_page(struct bucket_view *view, const struct pmud_region_page *page, size_t n_counters,
                       unsigned counter)
{
        static const uint64_t empty[BUCKETS_PER_OCTAVE];
        const volatile uint16_t *rows = pmud_region_counters(page)[counter].rows;
        unsigned last = pmud_bucket_of(view->max) / BUCKETS_PER_OCTAVE;

        /* The first two octaves share a row. From the second on, a value's top 5 bits are 16 or more. */
        for (unsigned octave = pmud_bucket_of(view->min) / BUCKETS_PER_OCTAVE; octave <= last; octave++) {
                size_t entry = rows[PMUD_ROWS - MAX(octave, 1)];

                if (entry && octave > 0)
                        entry += BUCKETS_PER_OCTAVE;
                view->octaves[octave] = pmud_part_find(page, n_counters, entry, sizeof(empty)) ?: empty;
        }
}

static uint64_t *require_bucket(struct pmud_region_page *page, size_t n_counters, unsigned counter,
                                uint64_t value)
{
        struct pmud_region_counter *of = &pmud_region_counters(page)[counter];
        unsigned row = pmud_row_of(value), unused = value < EXACT_BUCKETS ? 0 : BUCKETS_PER_OCTAVE;
        size_t n_buckets = of->max < FEW_BUCKETS ? FEW_BUCKETS : EXACT_BUCKETS - unused;
        uint16_t *entry = &of->rows[row];

        if (!*entry)
                PMUD_STORE(*entry, pmud_part_take(page, n_counters, n_buckets * sizeof(uint64_t)) - unused);
        return (uint64_t *)page +
               MIN(*entry + (value << row >> 59), pmud_region_size(n_counters) / sizeof(uint64_t) - 1);
}

/* A row of FEW_BUCKETS is replaced by a whole one first, so that no reader looks beyond its end. */
static void raise_max(struct pmud_region_page *page, size_t n_counters, unsigned counter, uint64_t max)
{
        struct pmud_region_counter *of = &pmud_region_counters(page)[counter];
        uint16_t *entry = &of->rows[PMUD_ROWS - 1];
        size_t size = FEW_BUCKETS * sizeof(uint64_t);
        const void *few = of->max < FEW_BUCKETS && max >= FEW_BUCKETS
                                  ? pmud_part_find(page, n_counters, *entry, size)
                                  : NULL;

        if (few) {
                uint16_t whole = pmud_part_take(page, n_counters, EXACT_BUCKETS * sizeof(uint64_t));

                memmove((uint64_t *)page + whole, few, size);
                __atomic_store_n(entry, whole, __ATOMIC_RELEASE);
                pmud_barrier_before_writing();
        }
        of->max = max;
}

uint64_t *pmud_counter_admit(struct pmud_region_page *page, size_t n_counters, unsigned counter,
                             uint64_t value)
{
        struct pmud_region_counter *to = &pmud_region_counters(page)[counter];

        if (value < to->min)
                to->min = value;
        if (value > to->max)
                raise_max(page, n_counters, counter, value);
        return require_bucket(page, n_counters, counter, value);
}

void pmud_counter_merge(struct pmud_region_page *page, size_t n_counters, unsigned counter,
                        const struct pmud_summary *spans)
{
        struct pmud_region_counter *to = &pmud_region_counters(page)[counter];

        if (spans->count == 0)
                return;
        to->min = page->count > 0 ? MIN(to->min, spans->min) : spans->min;
        raise_max(page, n_counters, counter, MAX(to->max, spans->max));
        to->sum += spans->sum;
        for (uint64_t i = pmud_bucket_of(spans->min); i <= pmud_bucket_of(spans->max); i++)
                if (spans->buckets[i] > 0)
                        *require_bucket(page, n_counters, counter, pmud_bucket_low(i)) += spans->buckets[i];
}

/*
 * A 32-bit machine loads 64 bits in halves, which may straddle a carry. A second load shows that. The loads
 * race with the writer by design, and the page's guards tell whether they count.
 */
static __attribute__((no_sanitize("thread"))) uint64_t load(const volatile uint64_t *field)
{
        uint64_t value = *field;

        if (sizeof(long) < sizeof(value))
                for (unsigned attempt = 0; attempt < COPY_ATTEMPTS && value != *field; attempt++)
                        value = *field;
        return value;
}

/* Whether a guard was even before the loads above, and has not moved. Pairs with the writer's barriers. */
static bool held_still(const uint32_t *guard, uint32_t before)
{
        pmud_barrier_after_reading();
        return before % 2 == 0 && __atomic_load_n(guard, __ATOMIC_RELAXED) == before;
}

static uint64_t buckets_total(const struct pmud_summary *summary)
{
        uint64_t total = 0;

        for (uint64_t i = pmud_bucket_of(summary->min); i <= pmud_bucket_of(summary->max); i++)
                total += summary->buckets[i];
        return total;
}

/*
 * Copies the count, sum, min and max. They disagree by the spans that were added between their loads, which
 * may be any number if the reader is preempted. So this keeps the attempt during which the writer did least.
 * Returns whether that attempt began while a span was being added.
 */
static bool copy_totals(struct pmud_summary *summary, const struct pmud_region_page *page,
                        const struct pmud_region_counter *counter)
{
        uint64_t least = UINT64_MAX;

        for (unsigned attempt = 0; attempt < SUMMARY_ATTEMPTS && least > 0; attempt++) {
                uint32_t before = __atomic_load_n(&page->sequence, __ATOMIC_ACQUIRE);
                uint64_t count = load(&page->count), sum = load(&counter->sum);
                uint64_t min = load(&counter->min), max = load(&counter->max);

                pmud_barrier_after_reading();
                uint32_t moved = __atomic_load_n(&page->sequence, __ATOMIC_RELAXED) - before;
                /* Of two attempts in which the writer moved as far, one that began between spans is better.
                 */
                uint64_t disturbance = 2 * (uint64_t)moved + before % 2;

                if (disturbance > least)
                        continue;
                least = disturbance;
                summary->count = count;
                summary->sum = sum;
                summary->min = min;
                summary->max = max;
        }
        return least % 2;
}

static void copy(struct pmud_summary *summary, const struct pmud_region_page *page, size_t n_counters,
                 unsigned counter)
{
        bool in_mid_span = copy_totals(summary, page, &pmud_region_counters(page)[counter]);
        struct bucket_view view = { summary->min, summary->max };

        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                summary->dropped_by[i] = load(&page->dropped_by[i]);
        /* The total rises before a reason does, and is read after, so that it covers them. */
        pmud_barrier_after_reading();
        summary->dropped = load(&page->dropped);
        summary->removed = load(&page->removed);

        pmud_view_of_page(&view, page, n_counters, counter);
        for (uint64_t i = pmud_bucket_of(summary->min); i <= pmud_bucket_of(summary->max); i++)
                summary->buckets[i] = load(view_bucket(&view, i));

        /*
         * A span that was being added counts once it is in its bucket, since its writer may be dead. It also
         * counts if more have followed, or this copy could count fewer spans than an earlier one.
         */
        if (in_mid_span && buckets_total(summary) > summary->count)
                summary->count++;
}

uint32_t pmud_summary_take(struct pmud_summary *summary, const struct pmud_region_page *page,
                           size_t n_counters, unsigned counter)
{
        uint32_t clears = 0;

        for (unsigned attempt = 0; attempt < COPY_ATTEMPTS; attempt++) {
                clears = __atomic_load_n(&page->clears, __ATOMIC_ACQUIRE);
                if (clears % 2)
                        break;
                copy(summary, page, n_counters, counter);
                if (held_still(&page->clears, clears))
                        return clears;
        }
        pmud_summary_clear(summary);
        return clears | 1;
}

int pmud_summary_new(struct pmud_summary **ret)
{
        if (!ret)
                return -EINVAL;
        mark_initialized(ret, sizeof(void *));
        *ret = calloc(1, sizeof(**ret));
        return *ret ? 0 : -ENOMEM;
}

void pmud_summary_free(struct pmud_summary *summary)
{
        free(summary);
}

void pmud_summary_clear(struct pmud_summary *summary)
{
        memset(summary, 0, sizeof(*summary));
}

void pmud_summary_merge(struct pmud_summary *summary, const struct pmud_summary *other)
{
        if (other->count > 0) {
                if (summary->count == 0 || other->min < summary->min)
                        summary->min = other->min;
                if (summary->count == 0 || other->max > summary->max)
                        summary->max = other->max;
        }
        summary->count += other->count;
        summary->dropped += other->dropped;
        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                summary->dropped_by[i] += other->dropped_by[i];
        summary->sum += other->sum;
        summary->removed += other->removed;
        for (uint64_t i = pmud_bucket_of(other->min); i <= pmud_bucket_of(other->max); i++)
                summary->buckets[i] += other->buckets[i];
}

uint64_t pmud_summary_count(const struct pmud_summary *summary)
{
        return summary->count;
}

uint64_t pmud_summary_dropped(const struct pmud_summary *summary)
{
        return summary->dropped;
}

uint64_t pmud_summary_sum(const struct pmud_summary *summary)
{
        return summary->sum;
}

uint64_t pmud_summary_min(const struct pmud_summary *summary)
{
        return summary->count ? summary->min : 0;
}

uint64_t pmud_summary_max(const struct pmud_summary *summary)
{
        return summary->count ? summary->max : 0;
}

double pmud_summary_mean(const struct pmud_summary *summary)
{
        return summary->count ? (double)summary->sum / (double)summary->count : 0;
}

uint64_t pmud_summary_quantile(const struct pmud_summary *summary, double q)
{
        uint64_t total = buckets_total(summary), rank, middle;
        unsigned bucket = pmud_bucket_of(summary->min);

        if (summary->count == 0 || !(q > 0))
                return pmud_summary_min(summary);
        /* Spans that ended during the copy are in the buckets but not in the count. */
        rank = pmud_quantile_rank(q, total);
        if (rank >= total)
                return summary->max;
        if (rank <= 1)
                return summary->min;

        while (bucket < PMUD_BUCKETS - 1 && rank > summary->buckets[bucket])
                rank -= summary->buckets[bucket++];
        middle = pmud_bucket_middle(bucket);
        if (middle < summary->min)
                return summary->min;
        return middle > summary->max ? summary->max : middle;
}
