/*
 * The slow spans behind a region's page: the rule for which spans are slow, and a copy that is safe to take
 * from a page that nobody trusts. proto/parts.h says where they lie.
 *
 * A region's "first spans" have too few others beside them to be judged by their thread, which keeps them
 * whole. They are in none of the page's totals. Whoever merges regions judges them against the merged
 * distribution.
 */
#pragma once

#include "base/util.h"
#include "proto/place.h"
#include "proto/summary.h"

#define FIRST_SPANS PMUD_FIRST_SPANS

/* These two are for the region's writer. */
static inline struct pmud_cause_total *pmud_cause_total_at(struct pmud_region_page *page, size_t n_counters,
                                                           size_t cause)
{
        return pmud_part_require(page, n_counters, &pmud_slow_page_of(page, n_counters)->causes[cause],
                                 pmud_cause_total_size(n_counters));
}

static inline struct pmud_place_total *pmud_place_total_at(struct pmud_region_page *page, size_t n_counters,
                                                           size_t number)
{
        return pmud_part_require(page, n_counters, &pmud_slow_page_of(page, n_counters)->places[number],
                                 sizeof(struct pmud_place_total));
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
 * Copies them in a bounded time, whatever the page holds; the caller vouches only for its size. It leaves the
 * members of `spans` and `first` that are not in use as they are. Returns the page's `clears`, as
 * pmud_summary_take() does. If that is odd, the writer never held still and `*ret` is empty.
 */
uint32_t pmud_slow_take(struct slow_spans *ret, const struct pmud_region_page *page, size_t n_counters);

uint64_t pmud_summary_median(const struct pmud_summary *spans);
/* What a span must exceed to be slow among these. */
uint64_t pmud_slow_limit(const struct pmud_summary *spans, uint64_t median);
/* For the region's writer: sets `typical` and `slow_above` from its distributions. */
void pmud_slow_review(struct pmud_region_page *page, size_t n_counters);
/*
 * Divides what a span has above `base` among the causes, and lowers its places to their shares. `base` is
 * usually typical[0]. The span gets no cause unless it is noticeably above the typical one.
 */
void pmud_slow_judge(struct pmud_slow_span *span, const struct roles *roles, const uint64_t *typical,
                     uint64_t base, struct shares *ret);
/* Adds a slow span's share of one cause to that cause's total. */
void pmud_cause_count(struct pmud_cause_total *total, enum pmud_cause cause, size_t n_counters,
                      const struct pmud_slow_span *span, const struct shares *shares);
/* These three are for the region's writer. The first calls pmud_cause_count() for each of a span's causes. */
void pmud_slow_count(struct pmud_region_page *page, size_t n_counters, const struct pmud_slow_span *span,
                     const struct shares *shares);
/* Adds `n` places of a span that ended at `time_ns`. */
void pmud_slow_count_places(struct pmud_region_page *page, size_t n_counters, const struct pmud_place *places,
                            unsigned n, uint64_t time_ns);
void pmud_slow_add_place(struct pmud_region_page *page, size_t n_counters,
                         const struct pmud_place_total *more);

/* span_slots.c. A slot is a number in the `spans` of a struct pmud_slow_page. */

#define FIRST_RECENT_SLOT PMUD_WORST_SPANS
#define FIRST_UNJUDGED_SLOT PMUD_KEPT_SPANS

/* What spans are chosen by. Both are 0 for an unused slot. */
struct kept_order {
        uint64_t weight, time_ns;
};

/* False if the slot is unused. The caller vouches only for the page's size. */
bool pmud_kept_load(struct slow_span *ret, const struct pmud_region_page *page, size_t n_counters,
                    unsigned slot);
struct kept_order pmud_kept_order(const struct pmud_region_page *page, size_t n_counters, unsigned slot);
/* Of `count` slots from `first` on, the one with the least weight. */
unsigned pmud_kept_find_least(const struct pmud_region_page *page, size_t n_counters, unsigned first,
                              unsigned count);
/* The rest is for the region's writer. */
void pmud_kept_clear(struct pmud_region_page *page, size_t n_counters, unsigned slot);
void pmud_kept_store(struct pmud_region_page *page, size_t n_counters, unsigned slot,
                     const struct slow_span *span);
/* Stores a span in place of the least of those slots, unless that is as long. */
void pmud_kept_offer(struct pmud_region_page *page, size_t n_counters, unsigned first, unsigned count,
                     const struct slow_span *span);

/*
 * Adds a region that nobody trusts to `sum`, a region with the same counters that only the caller writes and
 * that starts as zeros. The longest first spans stay unjudged in it; the others are judged now. `resets` is
 * not looked at. Returns false if the slow spans could not be read; the distributions are added even then.
 */
bool pmud_region_merge(struct pmud_region_page *sum, const struct pmud_region_page *from, size_t n_counters,
                       const struct roles *roles);

/* The word for a cause, as in JSON; "none" for PMUD_CAUSE_NONE. */
const char *pmud_cause_name(enum pmud_cause cause);
