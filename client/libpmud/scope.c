/*
 * The library's part of scopes. A scope keeps its start values itself, so scopes nest and recurse freely. If
 * the thread's counters change during one, it is recorded with its ticks alone.
 *
 * A PMUD_SCOPE that is left by longjmp never ends. So a region notes where its open one lies, and that one is
 * counted as dropped when another begins in the same memory, or else when the thread ends.
 */
#include <sys/param.h>

#include "client/libpmud/scope_quick.h"
#include "client/libpmud/scope_watch.h"

#define self pmud_this_thread

/* So much of the stack below a caller's frame is surely not another coroutine's. */
#define OWN_STACK_BYTES 1024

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

/* The empty scopes that calibrate a new region would take the late start, so it is looked for first. */
struct region *pmud_scope_region_to_begin(unsigned number, struct late_start *late, uintptr_t stack)
{
        const struct table *table = pmud_scope_table();
        uint64_t values[PMUD_MAX_EVENTS], epoch;

        if (!table->regions[number] && lease_unless_forked(table->set.lease)->entry.shared)
                pmud_scope_read_start(values, &epoch, late, stack);
        return find_region(pmud_scope_table(), number);
}

/* The numbers of recent names, by the names' addresses. */
static uint16_t recent_numbers[61];

static uint16_t *recent_number(const char *name)
{
        return &recent_numbers[(uint32_t)(uintptr_t)name % ARRAY_SIZE(recent_numbers)];
}

unsigned pmud_scope_recall(const char *name)
{
        unsigned number = __atomic_load_n(recent_number(name), __ATOMIC_ACQUIRE);
        enum unplaced why;

        if (number && name && strcmp(pmud_scope_name(number), name) == 0)
                return number;
        number = pmud_scope_number(name, &why);
        __atomic_store_n(recent_number(name), number, __ATOMIC_RELEASE);
        return number;
}

unsigned pmud_scope_prepare_for(const char *name, unsigned number)
{
        const struct table *table = pmud_scope_prepare();
        enum unplaced why = UNPLACED_NO_ROOM;

        number = number ?: pmud_scope_number(name, &why);
        if (number && table)
                return number;
        pmud_scope_count_unplaced(number ? UNPLACED_NO_ROOM : why, name);
        return 0;
}

struct table *pmud_scope_table_for_end(void)
{
        return pmud_scope_table() ?: pmud_scope_prepare();
}

void pmud_scope_drop(unsigned number, unsigned reason)
{
        struct region *region = find_region(pmud_scope_table_for_end(), number);

        if (region)
                pmud_region_drop_own(region, reason, CALLER_STACK);
}

uint64_t pmud_scope_to_ns(struct table *table, uint64_t ticks)
{
        if (ticks == 0)
                return 0;
        pmud_region_set_learn(&table->set);
        return (uint64_t)((double)ticks * table->set.roles.ns_per_tick);
}

void pmud_scope_record(struct table *table, unsigned number, const uint64_t *start, const uint64_t *end,
                       const struct off_cpu *off, uintptr_t stack)
{
        struct region *region = find_region(table, number);

        if (region)
                pmud_region_end_from(region, start, region->handle.lease->epoch, end, off, stack);
}

void pmud_scope_record_ticks(unsigned number, uint64_t start, uint64_t end, uint64_t paused_ticks,
                             uintptr_t stack)
{
        struct table *table = pmud_scope_table_of_ticks();
        struct off_cpu off = { .paused_ns = table ? pmud_scope_to_ns(table, paused_ticks) : 0,
                               .partial = true };

        pmud_scope_record(table, number, &start, &end, &off, stack);
}

/* A scope keeps its late start in the end of its array of values, which only a long list of events fills. */
#define LATE_START_AT (PMUD_MAX_EVENTS - sizeof(struct late_start) / sizeof(uint64_t))

/* Where it keeps the number of its first capture. */
static unsigned first_capture_at(uint64_t epoch)
{
        return (epoch & EPOCH_LATE ? LATE_START_AT : PMUD_MAX_EVENTS) - 1;
}

/* Whether a scope that was left open at `earlier` is gone, seen from the begin of `scope`. */
static bool is_abandoned(uintptr_t earlier, const struct pmud_scope *scope, uintptr_t stack)
{
        return earlier && (earlier == (uintptr_t)scope || stack - earlier - 1 < OWN_STACK_BYTES);
}

/* Notes where a PMUD_SCOPE lies. Returns EPOCH_NESTED, or 0 if no other of its name is open. */
static uint64_t note_open(struct region *region, const struct pmud_scope *scope, uintptr_t stack)
{
        if (is_abandoned(region->nested_scope, scope, stack) && region->n_nested > 0) {
                region->nested_scope = 0;
                region->n_nested--;
                pmud_scope_drop_abandoned(region, 1);
        }
        if (is_abandoned(region->work.open_scope, scope, stack) ||
            PMUD_LOAD(self.process->has_moving_scopes)) {
                region->work.open_scope = 0;
                pmud_scope_drop_abandoned(region, 1);
        }
        if (!region->work.open_scope) {
                region->work.open_scope = (uintptr_t)scope;
                return 0;
        }
        region->nested_scope = (uintptr_t)scope;
        __atomic_fetch_add(&region->n_nested, 1, __ATOMIC_RELAXED);
        return EPOCH_NESTED;
}

static void note_end(struct region *region, const struct pmud_scope *scope)
{
        if (region->work.open_scope == (uintptr_t)scope)
                region->work.open_scope = 0;
        if (region->nested_scope == (uintptr_t)scope)
                region->nested_scope = 0;
        if ((scope->epoch & EPOCH_NESTED) && region->n_nested > 0)
                __atomic_fetch_sub(&region->n_nested, 1, __ATOMIC_RELAXED);
}

static void mark_watched(struct pmud_scope *scope, unsigned first_at, uint32_t first)
{
        /* This may be ENTRY_SEQUENCE_AT, so the upper half keeps it from passing for a sequence. */
        scope->start[first_at] = UINT64_MAX << 32 | first;
        scope->epoch |= EPOCH_WATCHED;
}

/* Marks a scope that has just read its start values, if its stacks are taken. */
static void watch(struct pmud_scope *scope, struct table *table, unsigned number)
{
        uint32_t first;

        if (number != CALIBRATION_NUMBER && table->set.lease->n_counters <= first_capture_at(scope->epoch) &&
            pmud_watch_begin(table, number, scope->start, 0, &first))
                mark_watched(scope, first_capture_at(scope->epoch), first);
}

/* Only the scope of a PMUD_SCOPE `stays` in its place. The program may move any other while it is open. */
static void begin_scope(struct pmud_scope *scope, unsigned number, bool stays, uintptr_t stack)
{
        struct table *table;
        struct late_start late;

        /*
         * The region is made first, so that this is no part of the span. A read that finds the lease ended
         * moves the thread to another table, which may lack the region too.
         */
        late.ready_ns = 0;
        do {
                table = pmud_scope_table();
                if (number && !pmud_scope_region_to_begin(number, &late, stack))
                        number = 0;
                scope->site = (struct pmud_site){ number ? pmud_scope_thread_offset() : 0, number };
        } while (number && pmud_scope_read_start(scope->start, &scope->epoch, &late, stack) != table);

        if (number && late.ready_ns && table->set.lease->n_counters <= LATE_START_AT) {
                memcpy(&scope->start[LATE_START_AT], &late, sizeof(late));
                scope->epoch |= EPOCH_LATE;
        }
        if (number && stays && table->regions[number])
                scope->epoch |= note_open(region_of(table->regions[number]), scope, stack);
        if (number)
                watch(scope, table, number);
        mark_initialized(scope, sizeof(*scope));
}

/* Whether a begin has nothing to attend to, but perhaps for a viewer that takes stacks. */
QUICK bool is_only_watched(const struct lease *lease)
{
        const volatile struct recorder_watch *watch = entry_watch(&lease->entry);

        return watch && self.inline_part.needs_library == &watch->needs_library && !watch->is_due &&
               !self.suspended;
}

/* A begin for which the thread and its region are ready. False if it is not one. */
static bool begin_ready_scope(struct pmud_scope *scope, unsigned number, bool stays, uintptr_t stack)
{
        struct region *region = find_quickly(number);
        bool is_watched = region && PMUD_LOAD(*self.inline_part.needs_library);

        if (!region || (is_watched && !is_only_watched(lease_unless_forked(region->handle.lease))))
                return false;
        if (!begin_quickly(region, has_entry_lease(number), scope->start, &scope->epoch))
                return false;
        scope->site = (struct pmud_site){ pmud_scope_thread_offset(), number };
        if (stays)
                scope->epoch |= note_open(region, scope, stack);
        if (is_watched)
                watch(scope, self.table, number);
        mark_initialized(scope, sizeof(*scope));
        return true;
}

static __attribute__((noinline)) void begin_by_name(struct pmud_scope *scope, const char *name, bool stays)
{
        uintptr_t stack = CALLER_STACK;
        unsigned number = pmud_scope_recall(name);

        pmud_collections_note_begin();
        if (!begin_ready_scope(scope, number, stays, stack))
                begin_scope(scope, pmud_scope_prepare_for(name, number), stays, stack);
}

void pmud_scope_begin(struct pmud_scope *scope, const char *name)
{
        begin_by_name(scope, name, false);
}

static __attribute__((noinline)) void begin_unready(struct pmud_scope *scope, struct pmud_site *site,
                                                    const char *name)
{
        unsigned known = __atomic_load_n(&site->number, __ATOMIC_ACQUIRE);
        unsigned number = known == CALIBRATION_NUMBER ? known : pmud_scope_prepare_for(name, known);

        if (number && !known) {
                __atomic_store_n(&site->number, number, __ATOMIC_RELEASE);
                __atomic_store_n(&site->thread, pmud_scope_thread_offset(), __ATOMIC_RELEASE);
        }
        begin_scope(scope, number, true, CALLER_STACK);
}

static __attribute__((noinline)) void begin_at_site(struct pmud_scope *scope, struct pmud_site *site,
                                                    const char *name)
{
        if (!begin_ready_scope(scope, PMUD_GET(site->number), true, CALLER_STACK))
                begin_unready(scope, site, name);
}

/* The usual begin on the lease of an entry, for a thread that has something to attend to. */
static __attribute__((noinline)) void begin_watched_scope(struct pmud_scope *scope, struct pmud_site *site,
                                                          const char *name, struct region *region)
{
        const struct lease *lease = entry_lease_of(region);
        uint32_t first;

        if (!is_only_watched(lease) || scope->site.number == CALIBRATION_NUMBER ||
            !begin_quickly(region, true, scope->start, &scope->epoch)) {
                begin_at_site(scope, site, name);
                return;
        }
        region->work.open_scope = (uintptr_t)scope;
        if (watch_open(lease, OWN_CLOCK, region, entry_time_at(lease, OWN_CLOCK, scope->start[OWN_TICKS]), 0,
                       &first))
                mark_watched(scope, first_capture_at(0), first);
}

void pmud_scope_begin_slow(struct pmud_scope *scope, struct pmud_site *site, const char *name)
{
        if (PMUD_UNLIKELY(!site)) {
                begin_by_name(scope, name, true);
                return;
        }

        struct pmud_site found = { PMUD_GET(site->thread), PMUD_GET(site->number) };
        struct region *region = region_of(self.entry_regions[found.number]);

        scope->site = found;
        if (PMUD_UNLIKELY(!region || !found.thread || region->work.open_scope))
                begin_at_site(scope, site, name);
        else if (PMUD_UNLIKELY(PMUD_GET(*self.inline_part.needs_library)))
                begin_watched_scope(scope, site, name, region);
        else if (PMUD_LIKELY(begin_quickly(region, true, scope->start, &scope->epoch)))
                region->work.open_scope = (uintptr_t)scope;
        else
                begin_unready(scope, site, name);
}

/* For a scope with a late start, or with the captures from `first` to `end`. */
static __attribute__((noinline)) void end_marked_scope(struct region *region, const struct pmud_scope *scope,
                                                       uint32_t first, uint32_t end, const uint64_t *now,
                                                       uintptr_t stack)
{
        uint64_t epoch = scope->epoch & ~EPOCH_MARKS, values[PMUD_MAX_EVENTS], unused;
        struct span_note note = { .first = first, .end = end, .kind = SPAN_NOTE_PIECE };
        struct off_cpu off = { .note = first != end ? &note : NULL };
        struct recorder_wait waits[RECORDER_WAITS], late;

        if (scope->epoch & EPOCH_LATE) {
                late = late_start_as_wait((const struct late_start *)&scope->start[LATE_START_AT]);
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

static void end_in_this_lease(uintptr_t number, const struct pmud_scope *scope, const uint64_t *now,
                              uintptr_t stack)
{
        struct region *quick = find_quickly(number),
                      *region = quick ?: find_region(pmud_scope_table(), number);
        uint64_t epoch = scope->epoch & ~EPOCH_MARKS;
        uint32_t first = 0, end = 0;

        if (!region)
                return;
        note_end(region, scope);
        if (scope->epoch & EPOCH_WATCHED) {
                first = scope->start[first_capture_at(scope->epoch)];
                end = pmud_watch_end(first);
        }
        if (first != end || (scope->epoch & EPOCH_LATE)) {
                end_marked_scope(region, scope, first, end, now, stack);
                return;
        }
        /* If the counters are read, only a mark may have kept the scope from being added. */
        if (quick && now && !region->work.recording) {
                region->work.recording = stack;
                PMUD_COMPILER_FENCE();
                if (pmud_region_add_span(&region->handle, region->handle.lease, epoch, scope->start, true))
                        return;
        }
        pmud_region_end_from(region, scope->start, epoch, now, NULL, stack);
}

/* `now` is NULL, or the `now` of the thread's region. */
static __attribute__((noinline)) void end_scope(const struct pmud_scope *scope, uintptr_t number,
                                                const uint64_t *now)
{
        uintptr_t stack = CALLER_STACK;

        switch (pmud_scope_origin(scope->epoch)) {
        case IN_THIS_LEASE:
                end_in_this_lease(number, scope, now, stack);
                break;
        case IN_EARLIER_LEASE:
                /* If the thread's table lacks the region, the note of this scope is still in another. */
                TABLES_FOREACH(table, self.writer)
                        if (table->regions[number])
                                note_end(region_of(table->regions[number]), scope);
                if (scope->epoch & EPOCH_WITHOUT_TICKS)
                        pmud_scope_drop(number, DROP_UNMEASURED);
                else
                        pmud_scope_record_ticks(number, scope->start[0], pmud_ticks(), 0, stack);
                break;
        case IN_OTHER_THREAD:
                PMUD_STORE(pmud_process_find()->has_moving_scopes, true);
                pmud_scope_drop(number, PMUD_DROP_OTHER_THREAD);
                break;
        case IN_PARENT_PROCESS:
                break;
        }
}

static __attribute__((noinline)) void finish_scope(const struct pmud_scope *scope, uintptr_t number,
                                                   struct region *region, enum progress progress)
{
        progress = pmud_quick_finish(progress, region, scope->start, scope->epoch);
        if (progress == END_DONE)
                region->work.open_scope = 0;
        else
                end_scope(scope, number, progress == END_READ ? region->work.now : NULL);
}

/* A span that the quick way records is not slow, so it needs no note. Any other keeps its mark. */
static __attribute__((noinline)) void end_watched_scope(const struct pmud_scope *scope, uintptr_t number,
                                                        struct region *region)
{
        enum progress progress = end_by_entry(region, 0, scope->start, scope->epoch & ~EPOCH_WATCHED);

        if (progress == END_DONE || progress >= END_REFUSED)
                watch_close(entry_watch(&entry_lease_of(region)->entry));
        if (progress == END_DONE)
                region->work.open_scope = 0;
        else
                finish_scope(scope, number, region, progress);
}

void pmud_scope_end_slow(const struct pmud_scope *scope, uintptr_t number, const uint64_t *now)
{
        struct region *region = region_of(self.entry_regions[number]);

        if (PMUD_UNLIKELY(!region) || PMUD_UNLIKELY(now)) {
                end_scope(scope, number, now);
                return;
        }
        if (PMUD_UNLIKELY(scope->epoch & EPOCH_WATCHED)) {
                end_watched_scope(scope, number, region);
                return;
        }

        enum progress progress = end_by_entry(region, 0, scope->start, scope->epoch);
        if (PMUD_LIKELY(progress == END_DONE))
                region->work.open_scope = 0;
        else
                finish_scope(scope, number, region, progress);
}
