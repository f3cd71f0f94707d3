/*
 * Keeps a region's slow spans whole, and adds them up by cause. It makes no system call.
 *
 * A span is "slow" if its first counter is among the region's highest 1%, and an eighth or more above the
 * median. So an even region has none. A "review" reads the medians and that limit off the histograms, each
 * time that the count of spans has grown by an eighth.
 *
 * The first spans have nothing to be compared with. But they all fit among the worst, so until there are
 * more, each review makes the totals anew from those.
 */
#include <string.h>
#include <sys/param.h>

#include "base/arch/arch.h"
#include "base/util.h"
#include "client/libpmud/region.h"

#define SLOW_ONE_IN 100
/* A young region has more than 1%, so that a few cold spans at its start do not hide the next slow one. */
#define FEWEST_SLOW 8
/* Spans of one length are all slow or none is. So the slow ones may be this many times their share. */
#define MOST_TIES 5
#define EIGHTH(value) ((value) / 8)

static __thread struct {
        uint64_t value;
        bool is_set;
} tag __attribute__((tls_model("initial-exec")));

void pmud_tag(uint64_t value)
{
        tag.value = value;
        tag.is_set = true;
}

static struct pmud_slow_span *span_at(const struct slow_log *log, unsigned number)
{
        return pmud_slow_span_at(log->page, log->n_counters, number);
}

static uint64_t *values_of(const struct pmud_slow_span *span)
{
        return (uint64_t *)(span + 1);
}

/* Clears the totals, and so many of the spans behind them. */
static void clear_totals(const struct slow_log *log, unsigned n_spans)
{
        memset(log->page + 1, 0, (char *)span_at(log, n_spans) - (char *)(log->page + 1));
}

void pmud_slow_log_clear(struct slow_log *log)
{
        *log = (struct slow_log){ log->page, log->spans, log->roles, log->n_counters };
        log->page->slow_above = 0;
        memset(log->page->typical, 0, sizeof(log->page->typical));
        clear_totals(log, PMUD_KEPT_SPANS);
}

void pmud_slow_log_repair(struct slow_log *log)
{
        if (log->page->sequence % 2) {
                log->review_at = log->least_worst = 0;
                __atomic_store_n(&log->page->sequence, log->page->sequence + 1, __ATOMIC_RELEASE);
        }
}

uint64_t pmud_slow_log_limit(const struct slow_log *log)
{
        return MIN(log->page->slow_above, log->least_worst);
}

static uint64_t find_median(const struct pmud_region_counter *counter, uint64_t count)
{
        unsigned bucket = pmud_bucket_of(counter->min), last = pmud_bucket_of(counter->max);

        for (uint64_t seen = counter->buckets[bucket]; bucket < last && 2 * seen < count;)
                seen += counter->buckets[++bucket];
        return MIN(MAX(pmud_bucket_middle(bucket), counter->min), counter->max);
}

/* A value that about `wanted` spans exceed. */
static uint64_t find_limit(const struct pmud_region_counter *counter, uint64_t wanted)
{
        unsigned bucket = pmud_bucket_of(counter->max), first = pmud_bucket_of(counter->min);
        uint64_t above = 0;

        for (; bucket > first && above + counter->buckets[bucket] < wanted; bucket--)
                above += counter->buckets[bucket];

        uint64_t low = pmud_bucket_low(bucket), high = MIN(pmud_bucket_high(bucket), counter->max);
        if (above + counter->buckets[bucket] <= MOST_TIES * wanted)
                return low - (low > 0);
        return high -
               (uint64_t)((double)(high - low) * (double)(wanted - above) / (double)counter->buckets[bucket]);
}

/* What even the worst span must exceed to have a cause. */
static uint64_t noticeable(const struct pmud_slow_page *page)
{
        return page->typical[0] + EIGHTH(page->typical[0]);
}

static void judge(const struct slow_log *log, struct pmud_slow_span *span)
{
        struct off_cpu off = { span->preempted_ns, span->blocked_ns,
                               !(span->flags & PMUD_SPAN_ALL_SWITCHES) };
        struct verdict verdict = { PMUD_CAUSE_NONE };

        if (values_of(span)[0] > noticeable(log->page))
                verdict = pmud_cause_find(log->roles, log->page->typical, values_of(span), &off);
        span->cause = verdict.cause;
        span->second_cause = verdict.second_cause;
}

static void add_to_total(const struct slow_log *log, const struct pmud_slow_span *span)
{
        struct pmud_cause_total *total = pmud_cause_total_at(log->page, log->n_counters, span->cause);
        uint64_t *sums = (uint64_t *)(total + 1);

        for (unsigned i = 0; i < log->n_counters; i++)
                sums[i] += values_of(span)[i];
        total->excess += values_of(span)[0] - log->page->typical[0];
        total->count++;
}

static void review(struct slow_log *log)
{
        const struct pmud_region_counter *counters = (const struct pmud_region_counter *)(log->spans + 1);
        struct pmud_slow_page *page = log->page;
        uint64_t count = log->spans->count;

        for (unsigned i = 0; i < log->n_counters; i++)
                page->typical[i] = find_median(&counters[i], count);
        page->slow_above =
                MAX(find_limit(counters, MAX(count / SLOW_ONE_IN, MIN(count / 4 + 1, FEWEST_SLOW))),
                    noticeable(page));
        log->review_at = count + (count < PMUD_WORST_SPANS ? 0 : EIGHTH(count));

        for (unsigned i = 0; i < PMUD_WORST_SPANS; i++)
                if (span_at(log, i)->flags & PMUD_SPAN_USED)
                        judge(log, span_at(log, i));
}

static void recount(const struct slow_log *log)
{
        clear_totals(log, 0);
        for (unsigned i = 0; i < PMUD_WORST_SPANS; i++)
                if (values_of(span_at(log, i))[0] > log->page->slow_above)
                        add_to_total(log, span_at(log, i));
}

/* Of `count` places from `first` on, the one with the least span. An unused place holds 0. */
static struct pmud_slow_span *find_least(const struct slow_log *log, unsigned first, unsigned count)
{
        struct pmud_slow_span *least = span_at(log, first);

        for (unsigned i = 1; i < count; i++)
                if (values_of(span_at(log, first + i))[0] < values_of(least)[0])
                        least = span_at(log, first + i);
        return least;
}

/* The place is marked as used last, so that a jump out of here leaves no span half written. */
static void put(const struct slow_log *log, struct pmud_slow_span *place, const struct slow_span *span)
{
        struct pmud_slow_span head = span->head;

        if (span->values[0] <= values_of(place)[0])
                return;
        head.flags = place->flags = 0;
        PMUD_COMPILER_FENCE();
        *place = head;
        for (unsigned i = 0; i < log->n_counters; i++)
                values_of(place)[i] = span->values[i];
        PMUD_COMPILER_FENCE();
        place->flags = span->head.flags;
}

static void put_among_recent(struct slow_log *log, const struct slow_span *span)
{
        /* A shift is near enough to a second, and a 32-bit machine has no quick division. */
        uint64_t second = span->head.time_ns >> 30;
        bool is_new = second != log->second;

        log->second = second;
        log->recent = (log->recent + is_new) % PMUD_RECENT_SECONDS;

        unsigned first = PMUD_WORST_SPANS + log->recent * PMUD_RECENT_PER_SECOND;
        if (is_new)
                memset(span_at(log, first), 0, PMUD_RECENT_PER_SECOND * pmud_slow_span_size(log->n_counters));
        put(log, find_least(log, first, PMUD_RECENT_PER_SECOND), span);
}

/* The coarse clock needs no system call wherever there is a time base. */
static uint64_t time_now(bool exact)
{
        return pmud_arch_has_ticks() ? clock_ns(exact ? CLOCK_REALTIME : CLOCK_REALTIME_COARSE) : 0;
}

static void keep(struct slow_log *log, const uint64_t *values, const struct off_cpu *off, bool exact_time)
{
        struct slow_span span;

        span.head = (struct pmud_slow_span){
                .time_ns = time_now(exact_time),
                .tag = tag.value,
                .preempted_ns = off->preempted_ns,
                .blocked_ns = off->blocked_ns,
                .tid = log->page->tid,
                .flags = PMUD_SPAN_USED | (tag.is_set ? PMUD_SPAN_TAGGED : 0) |
                         (off->partial ? 0 : PMUD_SPAN_ALL_SWITCHES),
        };
        memcpy(span.values, values, log->n_counters * sizeof(*values));
        judge(log, &span.head);

        if (values[0] > log->least_worst) {
                put(log, find_least(log, 0, PMUD_WORST_SPANS), &span);
                log->least_worst = values_of(find_least(log, 0, PMUD_WORST_SPANS))[0];
        }
        if (log->spans->count <= PMUD_WORST_SPANS)
                recount(log);
        else if (values[0] > log->page->slow_above) {
                add_to_total(log, &span.head);
                put_among_recent(log, &span);
        }
}

void pmud_slow_log_add(struct slow_log *log, const uint64_t *values, const struct off_cpu *off,
                       bool exact_time)
{
        struct pmud_slow_page *page = log->page;
        bool review_is_due = log->spans->count >= log->review_at;

        if (!review_is_due && values[0] <= pmud_slow_log_limit(log))
                return;

        PMUD_STORE(page->sequence, page->sequence + 1);
        pmud_barrier_before_writing();
        if (review_is_due)
                review(log);
        if (values[0] > pmud_slow_log_limit(log))
                keep(log, values, off, exact_time);
        else if (log->spans->count <= PMUD_WORST_SPANS)
                recount(log);
        __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
}
