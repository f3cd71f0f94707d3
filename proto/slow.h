/*
 * The slow spans behind a region's page: where each part lies, and a copy that is safe to take from a page
 * that nobody trusts. <pmud/layout.h> has the parts.
 */
#pragma once

#include "proto/summary.h"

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
                           PMUD_KEPT_SPANS * pmud_slow_span_size(n_counters);

        return pmud_region_page_size(n_counters) + slow_size;
}

static inline struct pmud_slow_page *pmud_slow_page_of(const struct pmud_region_page *page, size_t n_counters)
{
        return (struct pmud_slow_page *)((char *)page + pmud_region_page_size(n_counters));
}

static inline struct pmud_cause_total *pmud_cause_total_at(const struct pmud_slow_page *page,
                                                           size_t n_counters, size_t cause)
{
        return (struct pmud_cause_total *)((char *)(page + 1) + cause * pmud_cause_total_size(n_counters));
}

/* The worst of all time come first. */
static inline struct pmud_slow_span *pmud_slow_span_at(const struct pmud_slow_page *page, size_t n_counters,
                                                       size_t number)
{
        return (struct pmud_slow_span *)((char *)pmud_cause_total_at(page, n_counters, PMUD_CAUSES) +
                                         number * pmud_slow_span_size(n_counters));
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
        /* Only spans that were slow, each once. Their causes are members of enum pmud_cause. */
        struct slow_span spans[PMUD_KEPT_SPANS];
        unsigned n_spans;
};

/*
 * Copies them in a bounded time, whatever the page holds; the caller vouches only for its size. Returns the
 * page's `clears`, as pmud_summary_take() does. If that is odd, the writer never held still and `*ret` is
 * empty.
 */
uint32_t pmud_slow_take(struct slow_spans *ret, const struct pmud_region_page *page, size_t n_counters);

/* The word for a cause, as in JSON; "none" for PMUD_CAUSE_NONE. */
const char *pmud_cause_name(enum pmud_cause cause);
