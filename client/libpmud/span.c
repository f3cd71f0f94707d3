/*
 * Spans as values. A "piece" runs from a begin or a resume to the next pause or the end, on one thread. The
 * span adds its pieces up, and is recorded by the thread on which it ends. It points to nothing, so the
 * program may move it, and any thread may end meanwhile.
 */
#include <string.h>

#include "client/libpmud/scope.h"

enum state {
        IDLE,
        RUNNING,
        PAUSED,
};

struct __attribute__((may_alias)) span {
        uint32_t state;
        uint32_t number; /* of its name */
        bool spoiled;    /* it will be dropped, for this reason: */
        uint32_t reason;
        uint64_t layout; /* of the first piece's lease */
        uint64_t epoch;  /* of the latest piece */
        struct off_cpu off;
        uint64_t begun_ticks, paused_ticks;
        uint64_t sums[PMUD_MAX_EVENTS], start[PMUD_MAX_EVENTS];
};

_Static_assert(sizeof(struct span) <= sizeof(struct pmud_span), "programs have room for no more");

static void spoil(struct span *span, unsigned reason)
{
        if (!span->spoiled)
                span->reason = reason;
        span->spoiled = true;
}

/* The time base itself, from values in which `ticks` counts from the lease's start. */
static uint64_t ticks_of(const struct lease *lease, const uint64_t *values)
{
        unsigned counter = lease->roles.counters[ROLE_ELAPSED];

        return counter ? values[counter - 1] - lease->counters[counter - 1].bias : 0;
}

static void begin_piece(struct span *span, uintptr_t stack)
{
        const struct scopes *scopes = pmud_scopes_of_thread();

        span->state = RUNNING;
        span->epoch = scopes->lease->handle->epoch;
        if (scopes->layout != span->layout ||
            read_for_span(scopes->lease->handle, span->start, &span->epoch, stack) < 0)
                spoil(span, DROP_UNMEASURED);
}

/* The time between pieces counts as blocked. */
static void add_pause(struct span *span, const struct lease *lease, uint64_t until_ticks)
{
        int64_t ticks = (int64_t)(until_ticks - span->paused_ticks);

        span->off.blocked_ns += ticks > 0 ? (uint64_t)((double)ticks * lease->roles.ns_per_tick) : 0;
}

static void end_piece(struct span *span, uintptr_t stack)
{
        const struct lease *lease = pmud_scope_find(span->number) ? pmud_scopes_of_thread()->lease : NULL;
        uint64_t now[PMUD_MAX_EVENTS], epoch;

        span->state = PAUSED;
        if (!lease || !epochs_share_lease(span->epoch, lease->handle->epoch))
                spoil(span, PMUD_DROP_OTHER_THREAD);
        else if (read_for_span(lease->handle, now, &epoch, stack) < 0 || epoch != span->epoch)
                spoil(span, DROP_UNMEASURED);
        else if (!span->spoiled) {
                for (unsigned i = 0; i < lease->n_counters; i++)
                        span->sums[i] += now[i] - span->start[i];
                pmud_clock_add_off_cpu(lease, span->start, now, &span->off);
                span->paused_ticks = ticks_of(lease, now);
        }
}

void pmud_span_begin(struct pmud_span *public, const char *name)
{
        struct span *span = (struct span *)public;
        unsigned number = pmud_scope_number(name);

        span->state = IDLE;
        if (!number || !pmud_scope_require(number)) {
                pmud_scope_miss(number);
                return;
        }

        memset(span, 0, offsetof(struct span, start));
        span->number = number;
        span->layout = pmud_scopes_of_thread()->layout;
        begin_piece(span, CALLER_STACK);
        span->begun_ticks = ticks_of(pmud_scopes_of_thread()->lease, span->start);
}

void pmud_span_pause(struct pmud_span *public)
{
        struct span *span = (struct span *)public;

        if (span->state == RUNNING)
                end_piece(span, CALLER_STACK);
}

void pmud_span_resume(struct pmud_span *public)
{
        struct span *span = (struct span *)public;

        if (span->state != PAUSED || pmud_scope_began_before_fork(span->epoch))
                return;
        /* A thread's first use of the name falls between two pieces, but within the span. */
        span->off.attached |= !pmud_scope_find(span->number);
        if (!pmud_scope_require(span->number)) {
                spoil(span, DROP_UNMEASURED);
                return;
        }
        begin_piece(span, CALLER_STACK);
        if (!span->spoiled)
                add_pause(span, pmud_scopes_of_thread()->lease,
                          ticks_of(pmud_scopes_of_thread()->lease, span->start));
}

static void record(struct span *span, struct pmud_region *region, uint64_t end_ticks, uintptr_t stack)
{
        static const uint64_t zeros[PMUD_MAX_EVENTS];
        const struct lease *lease = pmud_scopes_of_thread()->lease;

        add_pause(span, lease, end_ticks);
        for (unsigned i = 0; i < lease->n_counters; i++)
                if (lease->counters[i].n_parts == 0 && !(lease->in_rings & BIT(i)))
                        span->sums[i] = end_ticks - span->begun_ticks;
        pmud_region_end_from(region, zeros, lease->handle->epoch, span->sums, &span->off, stack);
}

void pmud_span_end(struct pmud_span *public)
{
        struct span *span = (struct span *)public;
        enum state state = span->state;

        if (state == IDLE)
                return;
        if (state == RUNNING)
                end_piece(span, CALLER_STACK);
        span->state = IDLE;
        if (pmud_scope_began_before_fork(span->epoch))
                return;

        uint64_t end_ticks = state == RUNNING ? span->paused_ticks : pmud_ticks();
        struct pmud_region *region = pmud_scope_require(span->number);
        if (!region) {
                pmud_scope_miss(span->number);
                return;
        }

        pmud_scope_publish_missed(span->number, region);
        if (pmud_scopes_of_thread()->layout != span->layout)
                spoil(span, DROP_UNMEASURED);
        if (span->spoiled)
                pmud_region_drop(region, span->reason, 1);
        else
                record(span, region, end_ticks, CALLER_STACK);
}

void pmud_span_cancel(struct pmud_span *public)
{
        ((struct span *)public)->state = IDLE;
}
