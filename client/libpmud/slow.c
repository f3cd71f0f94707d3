/*
 * Keeps a region's slow spans whole, and adds them up by cause and by place. It makes no system call.
 *
 * The first spans have nothing to be compared with, and are kept unjudged; see proto/slow.h. After them, a
 * "review" reads the medians and the limit for slow spans off the histograms, each time that the count of
 * spans has grown by an eighth.
 */
#include <string.h>
#include <sys/param.h>

#include "base/arch/arch.h"
#include "base/util.h"
#include "client/libpmud/region.h"

static __thread struct {
        uint64_t value;
        bool is_set;
} tag __attribute__((tls_model("initial-exec")));

void pmud_tag(uint64_t value)
{
        tag.value = value;
        tag.is_set = true;
}

void pmud_slow_log_clear(struct slow_log *log)
{
        memset(&log->page->slow_above, 0,
               pmud_slow_page_size(log->n_counters) - offsetof(struct pmud_slow_page, slow_above));
        PMUD_COMPILER_FENCE();
        *log = (struct slow_log){ log->page, log->spans, log->roles, log->n_counters };
}

void pmud_slow_log_repair(struct slow_log *log)
{
        if (log->page->sequence % 2) {
                log->review_at = MIN(log->review_at, 1);
                log->least_worst = log->least_recent = 0;
                __atomic_store_n(&log->page->sequence, log->page->sequence + 1, __ATOMIC_RELEASE);
        }
}

/* What a span must exceed to be kept among the worst. */
static uint64_t least_to_keep(const struct slow_log *log)
{
        return MAX(log->least_worst, log->page->typical[0]);
}

uint64_t pmud_slow_log_limit(const struct slow_log *log)
{
        return MIN(log->page->slow_above, least_to_keep(log));
}

/* Not memcmp(), which a program's MemorySanitizer would check, without having seen the library's stores. */
static bool differ(const void *left, const void *right, size_t size)
{
        typedef uint64_t __attribute__((may_alias)) word;
        uint64_t difference = 0;

        for (size_t i = 0; i < size / sizeof(word); i++)
                difference |= ((const word *)left)[i] ^ ((const word *)right)[i];
        return difference != 0;
}

static void review(struct slow_log *log)
{
        const uint64_t *typical = log->page->typical;
        uint64_t count = log->spans->count, before[PMUD_MAX_EVENTS];
        struct slow_span span;
        struct shares unused;

        log->review_at = count + count / 8;
        memcpy(before, typical, log->n_counters * sizeof(*before));
        pmud_slow_review(log->spans, log->n_counters);
        if (!differ(before, typical, log->n_counters * sizeof(*before)))
                return;
        for (unsigned slot = 0; slot < PMUD_WORST_SPANS; slot++)
                if (pmud_kept_load(&span, log->spans, log->n_counters, slot)) {
                        struct pmud_slow_span was = span.head;

                        pmud_slow_judge(&span.head, log->roles, typical, typical[0], &unused);
                        if (differ(&was, &span.head, sizeof(was)))
                                pmud_kept_store(log->spans, log->n_counters, slot, &span);
                }
}

/* Offers the span to those slots, and returns what the next must exceed to get one of them. */
static uint64_t offer(struct slow_log *log, unsigned first, unsigned count, const struct slow_span *span)
{
        pmud_kept_offer(log->spans, log->n_counters, first, count, span);

        unsigned least = pmud_kept_find_least(log->spans, log->n_counters, first, count);
        return pmud_kept_order(log->spans, log->n_counters, least).weight;
}

static void put_among_recent(struct slow_log *log, const struct slow_span *span)
{
        /* A shift is near enough to a second, and a 32-bit machine has no quick division. */
        uint64_t second = span->head.time_ns >> 30;
        bool is_new = second != log->second;

        if (!is_new && pmud_slow_weight(&span->head) <= log->least_recent)
                return;
        log->second = second;
        log->recent = (log->recent + is_new) % PMUD_RECENT_SECONDS;

        unsigned first = FIRST_RECENT_SLOT + log->recent * PMUD_RECENT_PER_SECOND;
        for (unsigned i = 0; is_new && i < PMUD_RECENT_PER_SECOND; i++)
                pmud_kept_clear(log->spans, log->n_counters, first + i);
        log->least_recent = offer(log, first, PMUD_RECENT_PER_SECOND, span);
}

/* The coarse clock needs no system call wherever there is a time base. */
static uint64_t time_now(bool exact)
{
        return pmud_arch_has_ticks() ? clock_ns(exact ? CLOCK_REALTIME : CLOCK_REALTIME_COARSE) : 0;
}

/* Time off the CPU is part of an excess only if spans are judged on their time. */
static bool is_judged_on_time(const struct slow_log *log)
{
        return log->roles->counters[ROLE_ELAPSED] == 1 && log->roles->ns_per_tick > 0;
}

static uint64_t late_ns(const struct slow_log *log, const struct off_cpu *off)
{
        return off->late && is_judged_on_time(log)
                       ? MAX((int64_t)(off->late->back_ns - off->late->woken_ns), 0)
                       : 0;
}

static uint64_t to_ticks(const struct slow_log *log, uint64_t ns)
{
        return ns > 0 ? (uint64_t)((double)ns / log->roles->ns_per_tick) : 0;
}

static struct pmud_slow_span describe(const struct slow_log *log, const struct off_cpu *off, bool exact_time)
{
        uint64_t late = late_ns(log, off);

        return (struct pmud_slow_span){
                .time_ns = time_now(exact_time),
                .tag = tag.value,
                .tid = log->page->tid,
                .flags = PMUD_SPAN_USED | (tag.is_set ? PMUD_SPAN_TAGGED : 0) |
                         (off->partial ? 0 : PMUD_SPAN_ALL_SWITCHES) |
                         (off->sees_wakeups ? PMUD_SPAN_SEES_WAKEUPS : 0) |
                         (late >= LATE_START_NS ? PMUD_SPAN_LATE : 0),
                .preempted_ns = off->preempted_ns,
                .throttled_ns = off->throttled_ns,
                .blocked_ns = off->blocked_ns,
                .paused_ns = off->paused_ns,
                .late = to_ticks(log, late),
                .late_throttled = late > 0 ? to_ticks(log, MIN(off->late->throttled_ns, late)) : 0,
                .fault_ns = log->roles->fault_ns,
                .interrupt_ns = log->roles->interrupt_ns,
        };
}

/* `shares` is NULL for a first span. */
static void fill_note(const struct off_cpu *off, const struct slow_span *span, const struct shares *shares)
{
        struct span_note *note = off->note;

        if (!note)
                return;
        note->kind = shares ? SPAN_NOTE_SLOW : SPAN_NOTE_FIRST;
        note->time_ns = span->head.time_ns;
        note->length = span->values[0];
        if (shares)
                pmud_note_set_shares(note, shares, off->collected);
}

static void keep(struct slow_log *log, const uint64_t *values, const struct off_cpu *off, bool exact_time)
{
        struct pmud_slow_page *page = log->page;
        struct pmud_place places[MAX_SPAN_PLACES];
        unsigned n_places =
                is_judged_on_time(log) ? pmud_places_find(places, off, log->roles->ns_per_tick) : 0;
        struct slow_span span;
        struct shares shares;

        span.head = describe(log, off, exact_time);
        memcpy(span.head.places, places, MIN(n_places, PMUD_SPAN_PLACES) * sizeof(*places));
        memcpy(span.values, values, log->n_counters * sizeof(*values));
        if (log->review_at == 0) {
                pmud_kept_offer(log->spans, log->n_counters,
                                FIRST_UNJUDGED_SLOT + (log->spans->count - 1) % FIRST_SPANS, 1, &span);
                fill_note(off, &span, NULL);
                return;
        }

        uint64_t weight = pmud_slow_weight(&span.head);
        pmud_slow_judge(&span.head, log->roles, page->typical, page->typical[0], &shares);
        if (weight > least_to_keep(log))
                log->least_worst = offer(log, 0, PMUD_WORST_SPANS, &span);
        if (weight > page->slow_above) {
                pmud_slow_count(log->spans, log->n_counters, &span.head, &shares);
                if (n_places > 0) {
                        pmud_places_limit(places, n_places, &shares);
                        pmud_slow_count_places(log->spans, log->n_counters, places, n_places,
                                               span.head.time_ns);
                }
                put_among_recent(log, &span);
                fill_note(off, &span, &shares);
        }
}

void pmud_slow_log_add(struct slow_log *log, const uint64_t *values, const struct off_cpu *off,
                       bool exact_time)
{
        struct pmud_slow_page *page = log->page;
        bool review_is_due = log->spans->count > FIRST_SPANS && log->spans->count >= log->review_at;
        uint64_t late = late_ns(log, off);
        uint64_t weight = values[0] + (late >= LATE_START_NS ? to_ticks(log, late) : 0);

        if (!review_is_due && weight <= pmud_slow_log_limit(log))
                return;

        PMUD_STORE(page->sequence, page->sequence + 1);
        pmud_barrier_before_writing();
        if (review_is_due)
                review(log);
        if (weight > pmud_slow_log_limit(log))
                keep(log, values, off, exact_time);
        __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
}
