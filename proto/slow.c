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

static uint64_t find_median(const struct bucket_view *spans, uint64_t count)
{
        unsigned bucket = pmud_bucket_of(spans->min), last = pmud_bucket_of(spans->max);

        for (uint64_t seen = *view_bucket(spans, bucket); bucket < last && 2 * seen < count;)
                seen += *view_bucket(spans, ++bucket);
        return MIN(MAX(pmud_bucket_middle(bucket), spans->min), spans->max);
}

/* A value that about `wanted` spans exceed. */
static uint64_t find_limit(const struct bucket_view *spans, uint64_t wanted)
{
        unsigned bucket = pmud_bucket_of(spans->max), first = pmud_bucket_of(spans->min);
        uint64_t above = 0;

        for (; bucket > first && above + *view_bucket(spans, bucket) < wanted; bucket--)
                above += *view_bucket(spans, bucket);

        uint64_t low = pmud_bucket_low(bucket), high = MIN(pmud_bucket_high(bucket), spans->max);
        uint64_t within = *view_bucket(spans, bucket);
        if (above + within <= MOST_TIES * wanted)
                return low - (low > 0);
        return high - (uint64_t)((double)(high - low) * (double)(wanted - above) / (double)within);
}

/* What even the worst span must exceed to have a cause. */
static uint64_t noticeable(uint64_t typical)
{
        return typical + MIN(EIGHTH(typical), UINT64_MAX - typical);
}

static uint64_t find_slow_limit(const struct bucket_view *spans, uint64_t count, uint64_t median)
{
        uint64_t wanted = MAX(count / SLOW_ONE_IN, MIN(count / 4 + 1, FEWEST_SLOW));

        return MAX(find_limit(spans, wanted), noticeable(median));
}

uint64_t pmud_summary_median(const struct pmud_summary *spans)
{
        struct bucket_view view;

        pmud_view_of_summary(&view, spans);
        return find_median(&view, spans->count);
}

uint64_t pmud_slow_limit(const struct pmud_summary *spans, uint64_t median)
{
        struct bucket_view view;

        pmud_view_of_summary(&view, spans);
        return find_slow_limit(&view, spans->count, median);
}

void pmud_slow_review(struct pmud_region_page *page, size_t n_counters)
{
        struct pmud_slow_page *slow = pmud_slow_page_of(page, n_counters);
        struct bucket_view view;

        for (size_t i = 0; i < n_counters; i++) {
                view.max = pmud_region_counters(page)[i].max;
                view.min = MIN(pmud_region_counters(page)[i].min, view.max);
                pmud_view_of_page(&view, page, n_counters, i);
                slow->typical[i] = find_median(&view, page->count);
                if (i == 0)
                        slow->slow_above = find_slow_limit(&view, page->count, slow->typical[0]);
        }
}

void pmud_slow_judge(struct pmud_slow_span *span, const struct roles *roles, const uint64_t *typical,
                     uint64_t base, struct shares *ret)
{
        uint64_t weight = pmud_slow_weight(span), excess = weight - MIN(base, weight);

        if (weight > noticeable(typical[0])) {
                pmud_cause_divide(span, pmud_span_values(span), roles, typical, excess, ret);
                if (span->places[0].cause != PMUD_CAUSE_NONE)
                        pmud_places_limit(span->places, PMUD_SPAN_PLACES, ret);
        } else {
                span->cause = span->second_cause = PMUD_CAUSE_NONE;
                *ret = (struct shares){ .within[PMUD_CAUSE_UNKNOWN] = excess };
        }
}

void pmud_cause_count(struct pmud_cause_total *total, enum pmud_cause cause, size_t n_counters,
                      const struct pmud_slow_span *span, const struct shares *shares)
{
        uint64_t share = shares->within[cause] + shares->late[cause];

        total->excess += share;
        total->late += shares->late[cause];
        total->with_wakeups += span->flags & PMUD_SPAN_SEES_WAKEUPS ? share : 0;
        if (cause != span->cause)
                return;
        for (size_t i = 0; i < n_counters; i++)
                ((uint64_t *)(total + 1))[i] += pmud_span_values(span)[i];
        total->count++;
}

void pmud_slow_count(struct pmud_region_page *page, size_t n_counters, const struct pmud_slow_span *span,
                     const struct shares *shares)
{
        unsigned causes = 1u << span->cause;

#pragma GCC unroll 16
        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                if (shares->within[cause] | shares->late[cause])
                        causes |= 1u << cause;
        for (causes &= ~(1u << PMUD_CAUSE_NONE); causes; causes &= causes - 1) {
                unsigned cause = __builtin_ctz(causes);

                pmud_cause_count(pmud_cause_total_at(page, n_counters, cause), cause, n_counters, span,
                                 shares);
        }
}

void pmud_slow_add_place(struct pmud_region_page *page, size_t n_counters,
                         const struct pmud_place_total *more)
{
        struct pmud_place_total *totals[PMUD_PLACES];
        unsigned count = 0;

        if (more->place.excess == 0)
                return;
        /* Those in use, and an unused one if there is room. */
        do
                totals[count] = pmud_place_total_at(page, n_counters, count);
        while (totals[count++]->place.excess > 0 && count < PMUD_PLACES);
        pmud_places_add(totals, count, more);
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

void pmud_slow_count_places(struct pmud_region_page *page, size_t n_counters, const struct pmud_place *places,
                            unsigned n, uint64_t time_ns)
{
        for (unsigned i = 0; i < n; i++) {
                struct pmud_place_total more = { places[i], 1, places[i].excess, time_ns };

                more.place.flags |= is_beside_lock(places, i) ? PMUD_PLACE_BESIDE_LOCK : 0;
                pmud_slow_add_place(page, n_counters, &more);
        }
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

static void copy_part(void *to, const struct pmud_region_page *page, size_t n, size_t entry, size_t size)
{
        const void *part = pmud_part_find(page, n, entry, size);

        if (part)
                memcpy(to, part, size);
}

/* Leaves `spans` and `first` as they are. */
static void make_empty(struct slow_spans *slow)
{
        memset(slow, 0, offsetof(struct slow_spans, spans));
        slow->n_spans = slow->first_used = 0;
}

static void copy(struct slow_spans *to, const struct pmud_region_page *page, size_t n)
{
        make_empty(to);
        memcpy(&to->head, pmud_slow_page_of(page, n), pmud_slow_page_size(n));
        /* Otherwise the compiler may check an entry of the original in place of the copy's. */
        PMUD_COMPILER_FENCE();
        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                copy_part(&to->totals[cause], page, n, to->head.causes[cause], pmud_cause_total_size(n));
        for (unsigned i = 0; i < PMUD_PLACES; i++)
                copy_part(&to->places[i], page, n, to->head.places[i], sizeof(to->places[i]));
        for (unsigned i = 0; i < FIRST_SPANS; i++)
                if (pmud_kept_load(&to->first[i], page, n, FIRST_UNJUDGED_SLOT + i))
                        to->first_used |= 1U << i;

        for (unsigned slot = 0; slot < PMUD_KEPT_SPANS; slot++) {
                struct slow_span *span = &to->spans[to->n_spans];

                if (!to->head.spans[slot] || !pmud_kept_load(span, page, n, slot) ||
                    span->head.cause == PMUD_CAUSE_NONE || (slot >= FIRST_RECENT_SLOT && is_listed(to, span)))
                        continue;
                if (span->head.cause >= PMUD_CAUSES)
                        span->head.cause = PMUD_CAUSE_UNKNOWN;
                if (span->head.second_cause >= PMUD_CAUSES)
                        span->head.second_cause = PMUD_CAUSE_NONE;
                to->n_spans++;
        }
}

uint32_t pmud_slow_take(struct slow_spans *ret, const struct pmud_region_page *page, size_t n_counters)
{
        const struct pmud_slow_page *slow = pmud_slow_page_of(page, n_counters);
        uint64_t deadline_ns = 0;
        uint32_t clears = 0;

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
                copy(ret, page, n_counters);
                pmud_barrier_after_reading();
                if (PMUD_LOAD(slow->sequence) == sequence && PMUD_LOAD(page->clears) == clears)
                        return clears;
        }
        make_empty(ret);
        return clears | 1;
}

static void merge_distributions(struct pmud_region_page *sum, const struct pmud_region_page *from, size_t n)
{
        const struct pmud_region_counter *theirs = pmud_region_counters(from);
        struct pmud_region_counter *ours = pmud_region_counters(sum);
        struct pmud_summary spans = { 0 };

        for (unsigned i = 0; i < n; i++) {
                uint64_t overhead = *(const volatile uint64_t *)&theirs[i].overhead;

                pmud_summary_take(&spans, from, n, i);
                pmud_counter_merge(sum, n, i, &spans);
                ours[i].overhead = sum->count > 0 ? MIN(ours[i].overhead, overhead) : overhead;
        }
        sum->count += spans.count;
        sum->dropped += spans.dropped;
        sum->removed += spans.removed;
        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                sum->dropped_by[i] += spans.dropped_by[i];
}

/* Keeps a judged span among the worst, and among the recent ones in place of the oldest. */
static void merge_judged(struct pmud_region_page *page, const struct slow_span *span, size_t n)
{
        uint64_t oldest_ns = span->head.time_ns;
        unsigned oldest = 0;

        pmud_kept_offer(page, n, 0, PMUD_WORST_SPANS, span);
        for (unsigned slot = FIRST_RECENT_SLOT; slot < PMUD_KEPT_SPANS; slot++) {
                uint64_t time_ns = pmud_kept_order(page, n, slot).time_ns;

                if (time_ns < oldest_ns) {
                        oldest_ns = time_ns;
                        oldest = slot;
                }
        }
        if (oldest)
                pmud_kept_store(page, n, oldest, span);
}

/* Of this span and the page's first spans, the least has no slot, and is judged. */
static void merge_first(struct pmud_region_page *page, const struct slow_span *span, size_t n,
                        const struct roles *roles)
{
        const struct pmud_slow_page *slow = pmud_slow_page_of(page, n);
        unsigned slot = pmud_kept_find_least(page, n, FIRST_UNJUDGED_SLOT, FIRST_SPANS);
        struct slow_span least = *span;
        struct shares shares;

        if (pmud_kept_order(page, n, slot).weight < pmud_slow_weight(&span->head)) {
                bool was_used = pmud_kept_load(&least, page, n, slot);

                pmud_kept_store(page, n, slot, span);
                if (!was_used)
                        return;
        }
        if (pmud_slow_weight(&least.head) <= slow->slow_above)
                return;
        pmud_slow_judge(&least.head, roles, slow->typical, slow->typical[0], &shares);
        pmud_slow_count(page, n, &least.head, &shares);
        pmud_slow_count_places(page, n, least.head.places, PMUD_SPAN_PLACES, least.head.time_ns);
        merge_judged(page, &least, n);
}

static void merge_total(struct pmud_cause_total *total, const struct cause_total *more, size_t n_counters)
{
        total->count += more->head.count;
        total->excess += more->head.excess;
        total->late += more->head.late;
        total->with_wakeups += more->head.with_wakeups;
        for (size_t i = 0; i < n_counters; i++)
                ((uint64_t *)(total + 1))[i] += more->sums[i];
}

bool pmud_region_merge(struct pmud_region_page *sum, const struct pmud_region_page *from, size_t n_counters,
                       const struct roles *roles)
{
        struct slow_spans slow;
        bool is_read = pmud_slow_take(&slow, from, n_counters) % 2 == 0;

        merge_distributions(sum, from, n_counters);
        pmud_slow_review(sum, n_counters);

        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                if (slow.head.causes[cause])
                        merge_total(pmud_cause_total_at(sum, n_counters, cause), &slow.totals[cause],
                                    n_counters);
        for (unsigned i = 0; i < PMUD_PLACES; i++)
                pmud_slow_add_place(sum, n_counters, &slow.places[i]);
        for (unsigned i = 0; i < slow.n_spans; i++)
                merge_judged(sum, &slow.spans[i], n_counters);
        for (unsigned i = 0; i < FIRST_SPANS; i++)
                if (slow.first_used & 1U << i)
                        merge_first(sum, &slow.first[i], n_counters, roles);
        return is_read;
}
