#include <sched.h>
#include <string.h>

#include "base/util.h"
#include "proto/slow.h"

#define COPY_ATTEMPTS 64
/* On a busy CPU each yield lasts a time slice, and a page may stay in mid-write for ever. */
#define PATIENCE_NS (5 * NS_PER_MS)

const char *pmud_cause_name(enum pmud_cause cause)
{
        static const char *const names[PMUD_CAUSES] = {
                [PMUD_CAUSE_NONE] = "none",
                [PMUD_CAUSE_PREEMPTED] = "preempted",
                [PMUD_CAUSE_BLOCKED] = "blocked",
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

static void copy(struct slow_spans *to, const struct pmud_slow_page *from, size_t n)
{
        memcpy(&to->head, from, sizeof(*from));
        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                memcpy(&to->totals[cause], pmud_cause_total_at(from, n, cause), pmud_cause_total_size(n));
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
