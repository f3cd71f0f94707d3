/*
 * A span is "slow" if its first counter is among the highest 1% of a distribution, and an eighth or more
 * above the median. So an even region has none. A late start can lift any span above that limit.
 */
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "base/util.h"
#include "proto/slow.h"

#define SLOW_ONE_IN 100
/* A young region has more than 1%, so that a few cold spans at its start do not hide the next slow one. */
#define FEWEST_SLOW 8
/* Spans of one length are all slow or none is. So the slow ones may be this many times their share. */
#define MOST_TIES 5
#define EIGHTH(value) ((value) / 8)
#define LOCK_BYTES 256 /* within which the futexes of Python's global lock lie */

#define COPY_ATTEMPTS 64
/* On a busy CPU each yield lasts a time slice, and a page may stay in mid-write for ever. */
#define PATIENCE_NS (5 * NS_PER_MS)

const char *pmud_cause_name(enum pmud_cause cause)
{
        static const char *const names[PMUD_CAUSES] = {
                [PMUD_CAUSE_NONE] = "none",
                [PMUD_CAUSE_PREEMPTED] = "preempted",
                [PMUD_CAUSE_THROTTLED] = "throttled",
                [PMUD_CAUSE_BLOCKED] = "blocked",
                [PMUD_CAUSE_PAUSED] = "paused",
                [PMUD_CAUSE_OFF_CPU] = "off-cpu",
                [PMUD_CAUSE_PAGE_FAULTS] = "page-faults",
                [PMUD_CAUSE_INTERRUPTS] = "interrupts",
                [PMUD_CAUSE_MORE_INSTRUCTIONS] = "more-instructions",
                [PMUD_CAUSE_STALLS] = "stalls",
                [PMUD_CAUSE_ON_CPU] = "on-cpu",
                [PMUD_CAUSE_UNKNOWN] = "unknown",
        };

        return names[(unsigned)cause < PMUD_CAUSES ? cause : PMUD_CAUSE_UNKNOWN];
}

uint64_t pmud_counter_median(const struct pmud_region_counter *counter, uint64_t count)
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
static uint64_t noticeable(uint64_t typical)
{
        return typical + MIN(EIGHTH(typical), UINT64_MAX - typical);
}

void pmud_slow_review(struct pmud_slow_page *page, const struct pmud_region_counter *counters,
                      size_t n_counters, uint64_t count)
{
        uint64_t wanted = MAX(count / SLOW_ONE_IN, MIN(count / 4 + 1, FEWEST_SLOW));

        for (size_t i = 0; i < n_counters; i++)
                page->typical[i] = pmud_counter_median(&counters[i], count);
        page->slow_above = MAX(find_limit(counters, wanted), noticeable(page->typical[0]));
}

void pmud_slow_judge(struct pmud_slow_span *span, const struct roles *roles, const uint64_t *typical,
                     uint64_t base, struct shares *ret)
{
        uint64_t weight = pmud_slow_weight(span), excess = weight - MIN(base, weight);

        if (weight > noticeable(typical[0])) {
                pmud_cause_divide(span, pmud_span_values(span), roles, typical, excess, ret);
                pmud_places_limit(span->places, PMUD_SPAN_PLACES, ret);
        } else {
                span->cause = span->second_cause = PMUD_CAUSE_NONE;
                *ret = (struct shares){ .within[PMUD_CAUSE_UNKNOWN] = excess };
        }
}

void pmud_slow_count(struct pmud_cause_total *totals, size_t n_counters, const struct pmud_slow_span *span,
                     const struct shares *shares)
{
        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++) {
                struct pmud_cause_total *total =
                        (void *)((char *)totals + cause * pmud_cause_total_size(n_counters));
                uint64_t share = shares->within[cause] + shares->late[cause];

                total->excess += share;
                total->late += shares->late[cause];
                total->with_wakeups += span->flags & PMUD_SPAN_SEES_WAKEUPS ? share : 0;
                if (cause != span->cause)
                        continue;
                for (size_t i = 0; i < n_counters; i++)
                        ((uint64_t *)(total + 1))[i] += pmud_span_values(span)[i];
                total->count++;
        }
}

/* One lock may be several futexes. A viewer that knows this must count each span once. */
static bool is_beside_lock(const struct pmud_place *places, unsigned number)
{
        const struct pmud_place *place = &places[number];

        for (const struct pmud_place *larger = places; larger < place; larger++)
                if ((larger->flags & place->flags & PMUD_PLACE_LOCK) &&
                    MAX(larger->object, place->object) - MIN(larger->object, place->object) < LOCK_BYTES)
                        return true;
        return false;
}

void pmud_slow_count_places(struct pmud_slow_page *page, size_t n_counters, const struct pmud_place *places,
                            unsigned n, uint64_t time_ns)
{
        for (unsigned i = 0; i < n; i++) {
                struct pmud_place_total more = { places[i], 1, places[i].excess, time_ns };

                more.place.flags |= is_beside_lock(places, i) ? PMUD_PLACE_BESIDE_LOCK : 0;
                pmud_places_add(pmud_place_totals_of(page, n_counters), &more);
        }
}

struct pmud_slow_span *pmud_slow_find_least(struct pmud_slow_span *first, size_t count, size_t n_counters)
{
        struct pmud_slow_span *least = first;

        for (size_t i = 1; i < count; i++) {
                struct pmud_slow_span *span = (void *)((char *)first + i * pmud_slow_span_size(n_counters));

                if (pmud_slow_weight(span) < pmud_slow_weight(least))
                        least = span;
        }
        return least;
}

/* The slot is marked as used last, so that a jump out of here leaves no span half written. */
void pmud_slow_put(struct pmud_slow_span *slot, const struct slow_span *span, size_t n_counters)
{
        struct pmud_slow_span head = span->head;

        if (pmud_slow_weight(&span->head) <= pmud_slow_weight(slot))
                return;
        head.flags = slot->flags = 0;
        PMUD_COMPILER_FENCE();
        *slot = head;
        for (size_t i = 0; i < n_counters; i++)
                pmud_span_values(slot)[i] = span->values[i];
        PMUD_COMPILER_FENCE();
        slot->flags = span->head.flags;
}

static void copy(struct slow_spans *to, const struct pmud_slow_page *from, size_t n)
{
        memcpy(&to->head, from, sizeof(*from));
        to->first_used = 0;
        for (unsigned i = 0; i < FIRST_SPANS; i++) {
                memcpy(&to->first[i], pmud_first_span_at(from, n, i), pmud_slow_span_size(n));
                if (to->first[i].head.flags & PMUD_SPAN_USED)
                        to->first_used |= 1U << i;
        }
        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                memcpy(&to->totals[cause], pmud_cause_total_at(from, n, cause), pmud_cause_total_size(n));
        memcpy(to->places, pmud_place_totals_of(from, n), sizeof(to->places));
        for (unsigned i = 0; i < PMUD_KEPT_SPANS; i++)
                memcpy(&to->spans[i], pmud_slow_span_at(from, n, i), pmud_slow_span_size(n));
}

/* A span may be among both the worst and the recent ones, and be judged anew only among the worst. */
static bool is_listed(const struct slow_spans *slow, const struct slow_span *span)
{
        for (unsigned i = 0; i < slow->n_spans; i++)
                if (slow->spans[i].head.time_ns == span->head.time_ns &&
                    memcmp(slow->spans[i].values, span->values, sizeof(span->values)) == 0)
                        return true;
        return false;
}

static void keep_slow_ones(struct slow_spans *slow)
{
        for (unsigned i = 0; i < PMUD_KEPT_SPANS; i++) {
                struct slow_span span = slow->spans[i];

                if (!(span.head.flags & PMUD_SPAN_USED) || span.head.cause == PMUD_CAUSE_NONE ||
                    (i >= PMUD_WORST_SPANS && is_listed(slow, &span)))
                        continue;
                if (span.head.cause >= PMUD_CAUSES)
                        span.head.cause = PMUD_CAUSE_UNKNOWN;
                if (span.head.second_cause >= PMUD_CAUSES)
                        span.head.second_cause = PMUD_CAUSE_NONE;
                slow->spans[slow->n_spans++] = span;
        }
}

uint32_t pmud_slow_take(struct slow_spans *ret, const struct pmud_region_page *page, size_t n_counters)
{
        const struct pmud_slow_page *slow = pmud_slow_page_of(page, n_counters);
        uint64_t deadline_ns = 0;
        uint32_t clears = 0;

        memset(ret, 0, sizeof(*ret));
        for (unsigned attempt = 0; attempt < COPY_ATTEMPTS; attempt++) {
                clears = __atomic_load_n(&page->clears, __ATOMIC_ACQUIRE);
                uint32_t sequence = __atomic_load_n(&slow->sequence, __ATOMIC_ACQUIRE);

                /* The writer may have been preempted by this very reader. */
                if ((clears | sequence) % 2) {
                        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

                        deadline_ns = deadline_ns ?: now_ns + PATIENCE_NS;
                        if (now_ns > deadline_ns)
                                break;
                        sched_yield();
                        continue;
                }
                copy(ret, slow, n_counters);
                pmud_barrier_after_reading();
                if (PMUD_LOAD(slow->sequence) == sequence && PMUD_LOAD(page->clears) == clears) {
                        keep_slow_ones(ret);
                        return clears;
                }
        }
        memset(ret, 0, sizeof(*ret));
        return clears | 1;
}

void pmud_counter_merge(struct pmud_region_counter *counter, uint64_t count, const struct pmud_summary *spans)
{
        if (spans->count == 0)
                return;
        counter->min = count > 0 ? MIN(counter->min, spans->min) : spans->min;
        counter->max = MAX(counter->max, spans->max);
        counter->sum += spans->sum;
        /* Writing only the buckets in use keeps a sparse file sparse. */
        for (unsigned i = 0; i < PMUD_BUCKETS; i++)
                if (spans->buckets[i] > 0)
                        counter->buckets[i] += spans->buckets[i];
}

static void merge_distributions(struct pmud_region_page *sum, const struct pmud_region_page *from, size_t n)
{
        const struct pmud_region_counter *theirs = (const void *)(from + 1);
        struct pmud_region_counter *ours = (void *)(sum + 1);
        struct pmud_summary spans = { 0 };

        for (unsigned i = 0; i < n; i++) {
                uint64_t overhead = *(const volatile uint64_t *)&theirs[i].overhead;

                pmud_summary_take(&spans, from, i);
                pmud_counter_merge(&ours[i], sum->count, &spans);
                ours[i].overhead = sum->count > 0 ? MIN(ours[i].overhead, overhead) : overhead;
        }
        sum->count += spans.count;
        sum->dropped += spans.dropped;
        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                sum->dropped_by[i] += spans.dropped_by[i];
}

/* Keeps a judged span among the worst, and among the recent ones in place of the oldest. */
static void merge_judged(struct pmud_slow_page *page, const struct slow_span *span, size_t n)
{
        struct pmud_slow_span *oldest = pmud_slow_span_at(page, n, PMUD_WORST_SPANS);

        pmud_slow_put(pmud_slow_find_least(pmud_slow_span_at(page, n, 0), PMUD_WORST_SPANS, n), span, n);
        for (unsigned i = PMUD_WORST_SPANS; i < PMUD_KEPT_SPANS; i++)
                if (pmud_slow_span_at(page, n, i)->time_ns < oldest->time_ns)
                        oldest = pmud_slow_span_at(page, n, i);
        if (span->head.time_ns > oldest->time_ns)
                memcpy(oldest, span, pmud_slow_span_size(n));
}

/* Of this span and the page's first spans, the least has no slot, and is judged. */
static void merge_first(struct pmud_slow_page *page, const struct slow_span *span, size_t n,
                        const struct roles *roles)
{
        struct pmud_slow_span *slot = pmud_slow_find_least(pmud_first_span_at(page, n, 0), FIRST_SPANS, n);
        struct slow_span least = *span;
        struct shares shares;

        if (pmud_slow_weight(slot) < pmud_slow_weight(&span->head))
                memcpy(&least, slot, pmud_slow_span_size(n));
        pmud_slow_put(slot, span, n);
        if (pmud_slow_weight(&least.head) <= page->slow_above)
                return;
        pmud_slow_judge(&least.head, roles, page->typical, page->typical[0], &shares);
        pmud_slow_count(pmud_cause_total_at(page, n, PMUD_CAUSE_NONE), n, &least.head, &shares);
        pmud_slow_count_places(page, n, least.head.places, PMUD_SPAN_PLACES, least.head.time_ns);
        merge_judged(page, &least, n);
}

bool pmud_region_merge(struct pmud_region_page *sum, const struct pmud_region_page *from, size_t n_counters,
                       const struct roles *roles)
{
        struct pmud_slow_page *page = pmud_slow_page_of(sum, n_counters);
        struct slow_spans slow;
        bool is_read = pmud_slow_take(&slow, from, n_counters) % 2 == 0;

        merge_distributions(sum, from, n_counters);
        pmud_slow_review(page, (const struct pmud_region_counter *)(sum + 1), n_counters, sum->count);

        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++) {
                struct pmud_cause_total *total = pmud_cause_total_at(page, n_counters, cause);

                total->count += slow.totals[cause].head.count;
                total->excess += slow.totals[cause].head.excess;
                total->late += slow.totals[cause].head.late;
                total->with_wakeups += slow.totals[cause].head.with_wakeups;
                for (size_t i = 0; i < n_counters; i++)
                        ((uint64_t *)(total + 1))[i] += slow.totals[cause].sums[i];
        }
        for (unsigned i = 0; i < PMUD_PLACES; i++)
                pmud_places_add(pmud_place_totals_of(page, n_counters), &slow.places[i]);
        for (unsigned i = 0; i < slow.n_spans; i++)
                merge_judged(page, &slow.spans[i], n_counters);
        for (unsigned i = 0; i < FIRST_SPANS; i++)
                if (slow.first_used & 1U << i)
                        merge_first(page, &slow.first[i], n_counters, roles);
        return is_read;
}
