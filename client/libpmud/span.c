/*
 * A task's span. It is made of "pieces", each from a begin or a resume to the next pause or the end, on one
 * thread. It adds them up, and is recorded by the thread on which it ends. It points to nothing, so the
 * program may move it, and any thread may end meanwhile. If the counters change during it, it is recorded
 * with its ticks alone.
 */
#include <sys/param.h>

#include "client/libpmud/scope_quick.h"

enum state {
        IDLE,
        RUNNING,
        PAUSED,
};

/* What a span will be recorded with. It only ever moves down this list. */
enum outcome {
        ALL_COUNTERS,
        ONLY_TICKS,
        DROPPED_UNMEASURED,
        DROPPED_OTHER_THREAD,
};

struct __attribute__((may_alias)) span {
        uint8_t state, outcome;
        bool partial, sees_wakeups; /* these and the three times are as in struct off_cpu */
        uint32_t number;            /* of its name */
        bool is_watched;            /* whether stacks are taken of this piece */
        uint8_t n_places;
        uint16_t n_earlier;     /* as in struct span_note; it saturates */
        uint32_t first_capture; /* of this piece */
        uint64_t layout;        /* of the first piece's table */
        uint64_t epoch;         /* of the latest piece */
        uint64_t preempted_ns, throttled_ns, blocked_ns;
        uint64_t begun_ticks, paused_ticks; /* when it was begun, and last paused */
        uint64_t ticks_in_pauses;
        uint64_t collected; /* as in struct off_cpu */
        struct late_start late;
        uint64_t sums[PMUD_MAX_EVENTS], start[PMUD_MAX_EVENTS];
        struct pmud_place places[PMUD_SPAN_PLACES]; /* the largest of the earlier pieces, in nanoseconds */
};

_Static_assert(sizeof(struct span) <= sizeof(struct pmud_span), "programs have room for no more");

static void lower(struct span *span, enum outcome outcome)
{
        if (outcome > span->outcome)
                span->outcome = outcome;
}

static uint64_t ticks_of(const struct table *table, const uint64_t *values)
{
        unsigned counter = table->set.roles.counters[ROLE_ELAPSED];

        return counter ? values[counter - 1] : pmud_ticks();
}

static void add_pause(struct span *span, uint64_t until_ticks)
{
        int64_t ticks = (int64_t)(until_ticks - span->paused_ticks);

        span->ticks_in_pauses += ticks > 0 ? ticks : 0;
}

static void begin_piece(struct span *span, struct table *table)
{
        pmud_collections_note_begin();
        span->is_watched =
                pmud_watch_begin(table, span->number, span->start,
                                 ticks_of(table, span->start) - span->begun_ticks, &span->first_capture);
}

/* A note for the piece that ends now, with its captures if it has any. */
static struct span_note unwatch_piece(struct span *span)
{
        struct span_note note = { .span = span->begun_ticks << 12 | span->number,
                                  .n_earlier = span->n_earlier,
                                  .kind = SPAN_NOTE_PIECE };

        if (span->is_watched && pmud_scope_origin(span->epoch) == IN_THIS_LEASE) {
                note.first = span->first_capture;
                note.end = pmud_watch_end(note.first);
        }
        span->is_watched = false;
        return note;
}

/* `off` starts with no times, and gets the piece's off the CPU. `now` gets the counters, if all are known. */
static void end_piece(struct span *span, uint64_t *now, struct off_cpu *off, struct recorder_wait *waits,
                      uintptr_t stack)
{
        enum origin origin = pmud_scope_origin(span->epoch);
        const struct table *table = pmud_scope_table();
        uint64_t epoch;

        span->state = PAUSED;
        if (!span->paused_ticks)
                memset(span->sums, 0, sizeof(span->sums));
        if (origin != IN_THIS_LEASE)
                lower(span, origin == IN_EARLIER_LEASE ? ONLY_TICKS : DROPPED_OTHER_THREAD);
        else if (read_for_span(table->set.lease, now, &epoch, stack) < 0 || epoch != span->epoch)
                lower(span, DROPPED_UNMEASURED);
        if (span->outcome != ALL_COUNTERS) {
                span->paused_ticks = pmud_ticks();
                return;
        }

        for (unsigned i = 0; i < table->set.n_counters; i++)
                span->sums[i] += now[i] - span->start[i];
        lease_add_off_cpu(lease_unless_forked(table->set.lease), span->start, now, off, waits);
        span->preempted_ns += off->preempted_ns;
        span->throttled_ns += off->throttled_ns;
        span->blocked_ns += off->blocked_ns;
        span->partial |= off->partial;
        span->sees_wakeups = off->sees_wakeups;
        span->paused_ticks = ticks_of(table, now);
        span->collected += pmud_collections_since(lease_unless_forked(table->set.lease), span->start);
}

/* A span has no room for the waits of a piece that ends, so it keeps the largest places of all so far. */
static __attribute__((noinline)) void keep_places(struct span *span, const struct off_cpu *off)
{
        struct pmud_place places[MAX_SPAN_PLACES];
        unsigned n = pmud_places_find(places, off, 1);

        span->n_places = MIN(n, PMUD_SPAN_PLACES);
        memcpy(span->places, places, span->n_places * sizeof(*places));
}

static __attribute__((noinline)) void begin_span(struct span *span, const char *name, unsigned number)
{
        number = pmud_scope_prepare_for(name, number);
        if (!number || !pmud_scope_region_to_begin(number, &span->late, CALLER_STACK))
                return;

        span->state = RUNNING;
        span->number = number;

        struct table *table = pmud_scope_read_start(span->start, &span->epoch, &span->late, CALLER_STACK);
        span->layout = table->layout;
        span->begun_ticks = ticks_of(table, span->start);
        begin_piece(span, table);
}

QUICK bool read_start(const struct region *region, const struct table *table, struct span *span)
{
        span->epoch = region->handle.lease->epoch;
        if (table->has_added && read_entry_lease(region, N_ADDED, span->start))
                return true;
        span->start[ENTRY_SEQUENCE_AT] = UINT64_MAX;
        return begin_quickly(region, has_entry_lease(span->number), span->start, &span->epoch);
}

void pmud_span_begin(struct pmud_span *public, const char *name)
{
        struct span *span = (struct span *)public;
        unsigned number = pmud_scope_recall(name);
        struct region *region = find_quickly(number);

        memset(span, 0, offsetof(struct span, sums)); /* which makes it IDLE */
        if (!region || PMUD_LOAD(*pmud_this_thread.inline_part.needs_library)) {
                begin_span(span, name, number);
                return;
        }

        const struct table *table = pmud_this_thread.table;
        pmud_collections_note_begin();
        span->number = number;
        span->layout = table->layout;
        if (!read_start(region, table, span)) {
                begin_span(span, name, number);
                return;
        }
        span->state = RUNNING;
        span->begun_ticks = ticks_of(table, span->start);
}

void pmud_span_pause(struct pmud_span *public)
{
        struct span *span = (struct span *)public;
        struct recorder_wait waits[RECORDER_WAITS];
        uint64_t now[PMUD_MAX_EVENTS];

        if (span->state != RUNNING)
                return;

        struct off_cpu off = { .n_earlier_places = span->n_places, .earlier_places = span->places };
        end_piece(span, now, &off, waits, CALLER_STACK);
        if (off.n_waits > 0)
                keep_places(span, &off);
        if (span->is_watched) {
                struct span_note note = unwatch_piece(span);

                span->n_earlier = MIN((uint64_t)span->n_earlier + (note.end - note.first), UINT16_MAX);
                if (note.first != note.end)
                        pmud_watch_note(NULL, &note, NULL);
        }
}

void pmud_span_resume(struct pmud_span *public)
{
        struct span *span = (struct span *)public;

        if (span->state != PAUSED || pmud_scope_origin(span->epoch) == IN_PARENT_PROCESS)
                return;
        if (!pmud_scope_prepare()) {
                lower(span, ONLY_TICKS);
                return;
        }

        /* A wait before this piece is part of the pause. */
        struct late_start unused;
        struct table *table = pmud_scope_read_start(span->start, &span->epoch, &unused, CALLER_STACK);
        span->state = RUNNING;
        if (table->layout != span->layout)
                lower(span, ONLY_TICKS);
        add_pause(span, ticks_of(table, span->start));
        begin_piece(span, table);
}

static __attribute__((noinline)) void end_span(struct span *span)
{
        static const uint64_t zeros[PMUD_MAX_EVENTS];
        enum state state = span->state;
        struct recorder_wait waits[RECORDER_WAITS], late;
        struct off_cpu off = { .n_earlier_places = span->n_places, .earlier_places = span->places };
        uint64_t now[PMUD_MAX_EVENTS];
        struct span_note note;

        if (state == RUNNING)
                end_piece(span, now, &off, waits, CALLER_STACK);
        if (state != IDLE && (span->is_watched || span->n_earlier > 0)) {
                note = unwatch_piece(span);
                off.note = span->n_earlier > 0 || note.first != note.end ? &note : NULL;
        }
        span->state = IDLE;
        if (state == IDLE || pmud_scope_origin(span->epoch) == IN_PARENT_PROCESS)
                return;

        uint64_t end_ticks = state == RUNNING ? span->paused_ticks : pmud_ticks();
        add_pause(span, end_ticks);

        struct table *table = pmud_scope_table_for_end();
        if (!table || table->layout != span->layout)
                lower(span, ONLY_TICKS);

        if (span->outcome == ONLY_TICKS)
                pmud_scope_record_ticks(span->number, span->begun_ticks, end_ticks, span->ticks_in_pauses,
                                        CALLER_STACK);
        else if (span->outcome != ALL_COUNTERS)
                pmud_scope_drop(span->number, span->outcome == DROPPED_OTHER_THREAD ? PMUD_DROP_OTHER_THREAD
                                                                                    : DROP_UNMEASURED);
        else {
                const struct lease *lease = lease_unless_forked(table->set.lease);

                off.preempted_ns = span->preempted_ns;
                off.throttled_ns = span->throttled_ns;
                off.blocked_ns = span->blocked_ns;
                off.paused_ns = pmud_scope_to_ns(table, span->ticks_in_pauses);
                off.partial = span->partial;
                off.sees_wakeups = span->sees_wakeups;
                off.collected = span->collected;
                if (span->late.ready_ns) {
                        late = late_start_as_wait(&span->late);
                        off.late = &late;
                }
                /* A counter that has no part and no reader of a ring's is `ticks`. */
                for (unsigned left = lease->all & ~(lease->hardware | lease->in_rings); left;
                     left &= left - 1)
                        if (lease->counters[__builtin_ctz(left)].n_parts == 0)
                                span->sums[__builtin_ctz(left)] = end_ticks - span->begun_ticks;
                pmud_scope_record(table, span->number, zeros, span->sums, &off, CALLER_STACK);
                if (off.note && note.kind != SPAN_NOTE_PIECE)
                        pmud_watch_note(region_of(table->regions[span->number]), &note,
                                        state == RUNNING ? now : NULL);
        }
}

/* A span that is still in its first piece, and has nothing more to tell, is recorded as a scope is. */
void pmud_span_end(struct pmud_span *public)
{
        struct span *span = (struct span *)public;
        bool is_plain = span->state == RUNNING && span->outcome == ALL_COUNTERS && !span->is_watched &&
                        !(span->paused_ticks | span->late.ready_ns);
        struct region *region = is_plain ? find_quickly(span->number) : NULL;
        enum progress progress = END_NOT_READ;

        if (region && span->epoch == region->handle.lease->epoch)
                progress = has_entry_lease(span->number) ? end_by_entry(region, 0, span->start, span->epoch)
                           : pmud_this_thread.table->has_added
                                   ? end_by_entry(region, N_ADDED, span->start, span->epoch)
                                   : end_by_slots(region, span->start, span->epoch);
        if (progress > END_DONE)
                progress = pmud_quick_finish(progress, region, span->start, span->epoch);
        if (progress == END_NOT_READ) {
                end_span(span);
                return;
        }
        span->state = IDLE;
        if (progress == END_READ)
                pmud_region_end_from(region, span->start, span->epoch, region->work.now, NULL, CALLER_STACK);
}

void pmud_span_only_ticks(struct pmud_span *span)
{
        lower((struct span *)span, ONLY_TICKS);
}

void pmud_span_cancel(struct pmud_span *public)
{
        struct span *span = (struct span *)public;

        if (span->state == RUNNING)
                unwatch_piece(span);
        span->state = IDLE;
}
