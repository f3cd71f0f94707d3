/*
 * The slow spans behind a region's page: where each part lies, the rule for which spans are slow, and a copy
 * that is safe to take from a page that nobody trusts. <pmud/layout.h> has the parts.
 *
 * A region's "first spans" have too few others beside them to be judged by their thread, which keeps them
 * whole. They are in none of the page's totals. Whoever merges regions judges them against the merged
 * distribution.
 */
#pragma once

#include "base/util.h"
#include "proto/place.h"
#include "proto/summary.h"

#define FIRST_SPANS 16

static inline size_t pmud_cause_total_size(size_t n_counters)
{
        return sizeof(struct pmud_cause_total) + n_counters * sizeof(uint64_t);
}

static inline size_t pmud_slow_span_size(size_t n_counters)
{
        return sizeof(struct pmud_slow_span) + n_counters * sizeof(uint64_t);
}

/* The bytes of a region's page, with the slow spans that follow its counters. */
static inline size_t pmud_region_size(size_t n_counters)
{
        size_t slow_size = sizeof(struct pmud_slow_page) + PMUD_CAUSES * pmud_cause_total_size(n_counters) +
                           PMUD_PLACES * sizeof(struct pmud_place_total) +
                           (FIRST_SPANS + PMUD_KEPT_SPANS) * pmud_slow_span_size(n_counters);

        return pmud_region_page_size(n_counters) + slow_size;
}

static inline struct pmud_slow_page *pmud_slow_page_of(const struct pmud_region_page *page, size_t n_counters)
{
        return (struct pmud_slow_page *)((char *)page + pmud_region_page_size(n_counters));
}

/* They lie right behind the head, so that a process with a few spans touches little memory. */
static inline struct pmud_slow_span *pmud_first_span_at(const struct pmud_slow_page *page, size_t n_counters,
                                                        size_t number)
{
        return (struct pmud_slow_span *)((char *)(page + 1) + number * pmud_slow_span_size(n_counters));
}

static inline struct pmud_cause_total *pmud_cause_total_at(const struct pmud_slow_page *page,
                                                           size_t n_counters, size_t cause)
{
        return (struct pmud_cause_total *)((char *)pmud_first_span_at(page, n_counters, FIRST_SPANS) +
                                           cause * pmud_cause_total_size(n_counters));
}

static inline struct pmud_place_total *pmud_place_totals_of(const struct pmud_slow_page *page,
                                                            size_t n_counters)
{
        return (struct pmud_place_total *)pmud_cause_total_at(page, n_counters, PMUD_CAUSES);
}

/* The worst of all time come first. */
static inline struct pmud_slow_span *pmud_slow_span_at(const struct pmud_slow_page *page, size_t n_counters,
                                                       size_t number)
{
        return (struct pmud_slow_span *)((char *)(pmud_place_totals_of(page, n_counters) + PMUD_PLACES) +
                                         number * pmud_slow_span_size(n_counters));
}

static inline uint64_t *pmud_span_values(const struct pmud_slow_span *span)
{
        return (uint64_t *)(span + 1);
}

/* What spans are compared by: the first counter's value, and a late start that counts. */
static inline uint64_t pmud_span_weight(const struct pmud_slow_span *span, uint64_t first_value)
{
        if (span->flags & PMUD_SPAN_LATE)
                add_saturating(&first_value, span->late);
        return first_value;
}

/* The same, for a span that its values follow. */
static inline uint64_t pmud_slow_weight(const struct pmud_slow_span *span)
{
        return pmud_span_weight(span, pmud_span_values(span)[0]);
}

/* The same parts with room for any number of counters. */
struct cause_total {
        struct pmud_cause_total head;
        uint64_t sums[PMUD_MAX_EVENTS];
};

struct slow_span {
        struct pmud_slow_span head;
        uint64_t values[PMUD_MAX_EVENTS];
};

struct slow_spans {
        struct pmud_slow_page head;
        struct cause_total totals[PMUD_CAUSES]; /* that of PMUD_CAUSE_NONE stays empty */
        struct pmud_place_total places[PMUD_PLACES];
        /* Only spans that were slow, each once. Their causes are members of enum pmud_cause. */
        struct slow_span spans[PMUD_KEPT_SPANS];
        unsigned n_spans;
        struct slow_span first[FIRST_SPANS]; /* not judged yet */
        uint32_t first_used;                 /* a bit for each of `first` that holds a span */
};

/*
 * Copies them in a bounded time, whatever the page holds; the caller vouches only for its size. Returns the
 * page's `clears`, as pmud_summary_take() does. If that is odd, the writer never held still and `*ret` is
 * empty.
 */
uint32_t pmud_slow_take(struct slow_spans *ret, const struct pmud_region_page *page, size_t n_counters);

/* Adds `spans` to a counter's distribution, which has `count` spans so far. */
void pmud_counter_merge(struct pmud_region_counter *counter, uint64_t count,
                        const struct pmud_summary *spans);
/* The median of a distribution of `count` spans. */
uint64_t pmud_counter_median(const struct pmud_region_counter *counter, uint64_t count);
/* Sets `typical` and `slow_above` from the distributions of `count` spans. */
void pmud_slow_review(struct pmud_slow_page *page, const struct pmud_region_counter *counters,
                      size_t n_counters, uint64_t count);
/*
 * Divides what a span has above `base` among the causes, and lowers its places to their shares. `base` is
 * usually typical[0]. The span gets no cause unless it is noticeably above the typical one.
 */
void pmud_slow_judge(struct pmud_slow_span *span, const struct roles *roles, const uint64_t *typical,
                     uint64_t base, struct shares *ret);
/* Adds a slow span's shares to the totals, of which `totals` is that of PMUD_CAUSE_NONE. */
void pmud_slow_count(struct pmud_cause_total *totals, size_t n_counters, const struct pmud_slow_span *span,
                     const struct shares *shares);
/* Adds `n` places of a span that ended at `time_ns` to a page's. */
void pmud_slow_count_places(struct pmud_slow_page *page, size_t n_counters, const struct pmud_place *places,
                            unsigned n, uint64_t time_ns);

/* Of `count` slots from `first` on, the one with the least span. An unused slot holds 0. */
struct pmud_slow_span *pmud_slow_find_least(struct pmud_slow_span *first, size_t count, size_t n_counters);
/* Stores a span in a slot, unless that holds one as long. */
void pmud_slow_put(struct pmud_slow_span *slot, const struct slow_span *span, size_t n_counters);

/*
 * Adds a region that nobody trusts to `sum`, a region with the same counters that only the caller writes and
 * that starts as zeros. The longest first spans stay unjudged in it; the others are judged now. `resets` is
 * not looked at. Returns false if the slow spans could not be read; the distributions are added even then.
 */
bool pmud_region_merge(struct pmud_region_page *sum, const struct pmud_region_page *from, size_t n_counters,
                       const struct roles *roles);

/* The word for a cause, as in JSON; "none" for PMUD_CAUSE_NONE. */
const char *pmud_cause_name(enum pmud_cause cause);
