/*
 * The slow paths of scopes, and spans as values. Both keep their start values themselves, so they nest and
 * recurse freely. If the thread's counters change during one, it is recorded with its ticks alone.
 *
 * A span is made of "pieces", each from a begin or a resume to the next pause or the end, on one thread. It
 * adds them up, and is recorded by the thread on which it ends. It points to nothing, so the program may move
 * it, and any thread may end meanwhile.
 */
#include <string.h>
#include <sys/param.h>

#include "client/libpmud/scope.h"

/* An empty scope, compiled as it would be in a program's busy code. */
static __attribute__((hot, noinline)) void empty_scope_at(struct pmud_site *site)
{
        struct pmud_scope scope;

        pmud_scope_end_at(&scope, pmud_scope_begin_at(&scope, site, NULL));
}

static void empty_scope(struct region *region)
{
        empty_scope_at(&(struct pmud_site){ pmud_scope_thread_offset(), CALIBRATION_NUMBER });
}

static struct region *find_region(struct table *table, unsigned number)
{
        return pmud_scope_region(table, number, empty_scope);
}

/* The empty scopes that calibrate a new region would take the span's late start, so it is looked for first.
 */
static struct region *find_region_to_begin(struct table *table, unsigned number, struct late_start *late,
                                           uintptr_t stack)
{
        uint64_t values[PMUD_MAX_EVENTS], epoch;

        if (!table->regions[number] && lease_unless_forked(table->set.lease)->entry.shared)
                pmud_scope_read_start(values, &epoch, late, stack);
        return find_region(pmud_scope_table(), number);
}

/* The name's number, once the thread is prepared. It is 0 if the span has been counted as unplaced. */
static unsigned prepare(const char *name, unsigned number)
{
        const struct table *table = pmud_scope_prepare();
        enum unplaced why = UNPLACED_NO_ROOM;

        number = number ?: pmud_scope_number(name, &why);
        if (number && table)
                return number;
        pmud_scope_count_unplaced(number ? UNPLACED_NO_ROOM : why, name);
        return 0;
}

/* The table of a thread on which a span ends. That may be the thread's first use of scopes. */
static struct table *table_for_end(void)
{
        return pmud_scope_table() ?: pmud_scope_prepare();
}

static void drop(unsigned number, unsigned reason)
{
        struct region *region = find_region(table_for_end(), number);

        if (region)
                pmud_region_drop_own(region, reason, CALLER_STACK);
}

/* 0 until a daemon has said how long a tick is. */
static uint64_t to_ns(struct table *table, uint64_t ticks)
{
        if (ticks == 0)
                return 0;
        pmud_region_set_learn(&table->set);
        return (uint64_t)((double)ticks * table->set.roles.ns_per_tick);
}

static void record(struct table *table, unsigned number, const uint64_t *start, const uint64_t *end,
                   const struct off_cpu *off, uintptr_t stack)
{
        struct region *region = find_region(table, number);

        if (region)
                pmud_region_end_from(region, start, region->handle.lease->epoch, end, off, stack);
}

static void record_ticks(unsigned number, uint64_t start, uint64_t end, uint64_t paused_ticks,
                         uintptr_t stack)
{
        struct table *table = pmud_scope_table_of_ticks();
        struct off_cpu off = { .paused_ns = table ? to_ns(table, paused_ticks) : 0, .partial = true };

        record(table, number, &start, &end, &off, stack);
}

/* A scope keeps its late start in the end of its array of values, which only a long list of events fills. */
#define LATE_START_AT (PMUD_MAX_EVENTS - sizeof(struct late_start) / sizeof(uint64_t))

/* Where it keeps the number of its first capture. */
static unsigned first_capture_at(uint64_t epoch)
{
        return (epoch & EPOCH_LATE ? LATE_START_AT : PMUD_MAX_EVENTS) - 1;
}

static struct recorder_wait as_wait(const struct late_start *late)
{
        return (struct recorder_wait){ .back_ns = late->ready_ns,
                                       .throttled_ns = late->throttled_ns,
                                       .cgroup = late->cgroup,
                                       .call = RECORDER_NO_CALL,
                                       .rival = late->rival };
}

static void begin_scope(struct pmud_scope *scope, unsigned number, uintptr_t stack)
{
        struct table *table;
        struct late_start late;
        uint32_t first;

        /*
         * The region is made first, so that this is no part of the span. A read that finds the lease ended
         * moves the thread to another table, which may lack the region too.
         */
        late.ready_ns = 0;
        do {
                table = pmud_scope_table();
                if (number && !find_region_to_begin(table, number, &late, stack))
                        number = 0;
                scope->site = (struct pmud_site){ number ? pmud_scope_thread_offset() : 0, number };
        } while (number && pmud_scope_read_start(scope->start, &scope->epoch, &late, stack) != table);

        if (number && late.ready_ns && table->set.lease->n_counters <= LATE_START_AT) {
                memcpy(&scope->start[LATE_START_AT], &late, sizeof(late));
                scope->epoch |= EPOCH_LATE;
        }
        if (number && number != CALIBRATION_NUMBER &&
            table->set.lease->n_counters <= first_capture_at(scope->epoch) &&
            pmud_watch_begin(table, number, scope->start, 0, &first)) {
                scope->start[first_capture_at(scope->epoch)] = first;
                scope->epoch |= EPOCH_WATCHED;
        }
        mark_initialized(scope, sizeof(*scope));
}

void pmud_scope_begin(struct pmud_scope *scope, const char *name)
{
        pmud_collections_note_begin();
        begin_scope(scope, prepare(name, 0), CALLER_STACK);
}

void pmud_scope_begin_slow(struct pmud_scope *scope, struct pmud_site *site, const char *name)
{
        unsigned known = __atomic_load_n(&site->number, __ATOMIC_ACQUIRE);
        unsigned number = known == CALIBRATION_NUMBER ? known : prepare(name, known);

        if (number && !known) {
                __atomic_store_n(&site->number, number, __ATOMIC_RELEASE);
                __atomic_store_n(&site->thread, pmud_scope_thread_offset(), __ATOMIC_RELEASE);
        }
        begin_scope(scope, number, CALLER_STACK);
}

/* For a scope with a late start, or whose stacks are taken. */
static __attribute__((noinline)) void end_marked_scope(struct region *region, const struct pmud_scope *scope,
                                                       const uint64_t *now, uintptr_t stack)
{
        uint64_t epoch = scope->epoch & ~(EPOCH_LATE | EPOCH_WATCHED), values[PMUD_MAX_EVENTS], unused;
        uint32_t first = 0, end = 0;

        if (scope->epoch & EPOCH_WATCHED) {
                first = scope->start[first_capture_at(scope->epoch)];
                end = pmud_watch_end(first);
        }
        if (first == end && !(scope->epoch & EPOCH_LATE)) {
                pmud_region_end_from(region, scope->start, epoch, now, NULL, stack);
                return;
        }

        struct span_note note = { .first = first, .end = end, .kind = SPAN_NOTE_PIECE };
        struct off_cpu off = { .note = first != end ? &note : NULL };
        struct recorder_wait waits[RECORDER_WAITS], late;

        if (scope->epoch & EPOCH_LATE) {
                late = as_wait((const struct late_start *)&scope->start[LATE_START_AT]);
                off.late = &late;
        }
        /* `now` may be the region's own array, which a signal handler's span would overwrite. */
        if (now)
                memcpy(values, now, region->handle.lease->n_counters * sizeof(*now));
        else if (read_for_span(region->handle.lease, values, &unused, stack) < 0) {
                pmud_region_drop_own(region, DROP_UNMEASURED, stack);
                return;
        }
        lease_add_off_cpu(lease_unless_forked(region->handle.lease), scope->start, values, &off, waits);
        off.collected = pmud_collections_since(lease_unless_forked(region->handle.lease), scope->start);
        pmud_region_end_from(region, scope->start, epoch, values, &off, stack);
        if (note.kind != SPAN_NOTE_PIECE)
                pmud_watch_note(region, &note, values);
}

void pmud_scope_end_slow(const struct pmud_scope *scope, uintptr_t number, const uint64_t *now)
{
        struct region *region;

        switch (pmud_scope_origin(scope->epoch)) {
        case IN_THIS_LEASE:
                region = find_region(pmud_scope_table(), number);
                if (region && (scope->epoch & (EPOCH_LATE | EPOCH_WATCHED)))
                        end_marked_scope(region, scope, now, CALLER_STACK);
                else if (region)
                        pmud_region_end_from(region, scope->start, scope->epoch, now, NULL, CALLER_STACK);
                break;
        case IN_EARLIER_LEASE:
                if (scope->epoch & EPOCH_WITHOUT_TICKS)
                        drop(number, DROP_UNMEASURED);
                else
                        record_ticks(number, scope->start[0], pmud_ticks(), 0, CALLER_STACK);
                break;
        case IN_OTHER_THREAD:
                drop(number, PMUD_DROP_OTHER_THREAD);
                break;
        case IN_PARENT_PROCESS:
                break;
        }
}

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

void pmud_span_begin(struct pmud_span *public, const char *name)
{
        struct span *span = (struct span *)public;
        unsigned number = prepare(name, 0);

        memset(span, 0, offsetof(struct span, start)); /* which makes it IDLE */
        if (!number || !find_region_to_begin(pmud_scope_table(), number, &span->late, CALLER_STACK))
                return;

        span->state = RUNNING;
        span->number = number;

        struct table *table = pmud_scope_read_start(span->start, &span->epoch, &span->late, CALLER_STACK);
        span->layout = table->layout;
        span->begun_ticks = ticks_of(table, span->start);
        begin_piece(span, table);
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

void pmud_span_end(struct pmud_span *public)
{
        static const uint64_t zeros[PMUD_MAX_EVENTS];
        struct span *span = (struct span *)public;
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

        struct table *table = table_for_end();
        if (!table || table->layout != span->layout)
                lower(span, ONLY_TICKS);

        if (span->outcome == ONLY_TICKS)
                record_ticks(span->number, span->begun_ticks, end_ticks, span->ticks_in_pauses, CALLER_STACK);
        else if (span->outcome != ALL_COUNTERS)
                drop(span->number,
                     span->outcome == DROPPED_OTHER_THREAD ? PMUD_DROP_OTHER_THREAD : DROP_UNMEASURED);
        else {
                const struct lease *lease = lease_unless_forked(table->set.lease);

                off.preempted_ns = span->preempted_ns;
                off.throttled_ns = span->throttled_ns;
                off.blocked_ns = span->blocked_ns;
                off.paused_ns = to_ns(table, span->ticks_in_pauses);
                off.partial = span->partial;
                off.sees_wakeups = span->sees_wakeups;
                off.collected = span->collected;
                if (span->late.ready_ns) {
                        late = as_wait(&span->late);
                        off.late = &late;
                }
                /* A counter that has no part and no reader of a ring's is `ticks`. */
                for (unsigned left = lease->all & ~(lease->hardware | lease->in_rings); left;
                     left &= left - 1)
                        if (lease->counters[__builtin_ctz(left)].n_parts == 0)
                                span->sums[__builtin_ctz(left)] = end_ticks - span->begun_ticks;
                record(table, span->number, zeros, span->sums, &off, CALLER_STACK);
                if (off.note && note.kind != SPAN_NOTE_PIECE)
                        pmud_watch_note(region_of(table->regions[span->number]), &note,
                                        state == RUNNING ? now : NULL);
        }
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
