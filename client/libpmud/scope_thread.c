/* A thread's part in the process's scopes: its writer and its regions. scope.h defines the terms. */
#include "base/arch/arch.h"
#include "base/lock.h"
#include "client/libpmud/scope.h"

/* The stack of free writers is a pointer and a count of changes in one word, so that it needs no lock. */
#define POINTER_SHIFT 6
#define POINTER_BITS 42
#define POINTER_MASK ((UINT64_C(1) << POINTER_BITS) - 1)

#define self pmud_this_thread

static pthread_key_t thread_end;
static bool has_thread_end;

/* False in a signal handler that has interrupted a call of this file. */
static bool enter(void)
{
        if (self.busy)
                return false;
        self.busy = true;
        PMUD_COMPILER_FENCE();
        return true;
}

static void leave(void)
{
        PMUD_COMPILER_FENCE();
        self.busy = false;
}

static bool has_writer(void)
{
        return self.writer && self.process->exists;
}

struct table *pmud_scope_table(void)
{
        return has_writer() ? self.table : NULL;
}

struct table *pmud_scope_table_of_ticks(void)
{
        return has_writer() ? &self.writer->ticks : NULL;
}

enum origin pmud_scope_origin(uint64_t epoch)
{
        const struct process *process = pmud_process_find();
        uint32_t serial = epoch >> 32;

        if (has_writer() && serial == (uint32_t)self.serial)
                return (epoch & EPOCH_COUNT) >= self.first_epoch &&
                                       !entry_is_stale(&lease_unless_forked(self.table->set.lease)->entry)
                               ? IN_THIS_LEASE
                               : IN_EARLIER_LEASE;

        uint64_t newest = PMUD_LOAD(pmud_scope_newest_thread);
        return process && (uint32_t)(newest - serial) < newest - process->threads_before ? IN_OTHER_THREAD
                                                                                         : IN_PARENT_PROCESS;
}

static void push_writer(struct process *process, struct writer *writer)
{
        uint64_t top = PMUD_LOAD(process->free_writers), next;

        do {
                PMUD_STORE(writer->next_free,
                           (struct writer *)(uintptr_t)((top & POINTER_MASK) << POINTER_SHIFT));
                next = ((top | POINTER_MASK) + 1) | (uintptr_t)writer >> POINTER_SHIFT;
        } while (!__atomic_compare_exchange_n(&process->free_writers, &top, next, true, __ATOMIC_RELEASE,
                                              __ATOMIC_RELAXED));
}

static struct writer *pop_writer(struct process *process)
{
        for (uint64_t top = __atomic_load_n(&process->free_writers, __ATOMIC_ACQUIRE);;) {
                struct writer *writer = (struct writer *)(uintptr_t)((top & POINTER_MASK) << POINTER_SHIFT);

                if (!writer ||
                    __atomic_compare_exchange_n(
                            &process->free_writers, &top,
                            (top & ~POINTER_MASK) | (uintptr_t)PMUD_LOAD(writer->next_free) >> POINTER_SHIFT,
                            true, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE))
                        return writer;
        }
}

void pmud_scope_drop_abandoned(struct region *region, unsigned count)
{
        /* A scope that has ended on another thread leaves its mark behind too, and was counted there. */
        for (; count > 0 && !PMUD_LOAD(self.process->has_moving_scopes); count--)
                pmud_region_drop_own(region, PMUD_DROP_UNPAIRED, CALLER_STACK);
}

static void forget_open_scopes(struct region *region)
{
        region->work.open_scope = region->nested_scope = region->n_nested = 0;
}

void pmud_scope_gather_open(struct region *region)
{
        TABLES_FOREACH(table, self.writer) {
                struct region *other = region_of(table->regions[region->number]);

                if (!other || other == region || (!other->work.open_scope && other->n_nested == 0))
                        continue;
                region->work.open_scope = other->work.open_scope;
                region->nested_scope = other->nested_scope;
                region->n_nested = other->n_nested;
                forget_open_scopes(other);
        }
}

/* For a thread that ends, or calls exit(): its scopes that are still open will never end. */
static __attribute__((destructor)) void drop_open_scopes(void)
{
        struct region *region;

        if (!has_writer())
                return;
        TABLES_FOREACH(table, self.writer)
                SLIST_FOREACH(region, &table->set.regions, link) {
                        pmud_scope_drop_abandoned(region, (region->work.open_scope != 0) + region->n_nested);
                        forget_open_scopes(region);
                }
}

/*
 * Frees the thread's writer in the second round of key destructors, since the program's own may have scopes.
 * The lease stays mapped until the writer's next thread releases it, since unmapping is a system call.
 */
static void on_thread_end(void *value)
{
        if (!has_writer() || (value != &thread_end && pthread_setspecific(thread_end, &thread_end) == 0))
                return;

        drop_open_scopes();
        enter();
        pmud_counters_stop();
        push_writer(self.process, take_pointer(&self.writer));
        leave();
}

/* Early, because glibc keeps the values of only the first 32 keys without calling malloc. */
static __attribute__((constructor(101))) void make_key(void)
{
        has_thread_end = pthread_key_create(&thread_end, on_thread_end) == 0;
}

/* gettid() with no system call: the id of a thread's CPU clock is the complement of its tid, and 3 more bits.
 */
static uint32_t own_tid(void)
{
        clockid_t clock = 0;

        pthread_getcpuclockid(pthread_self(), &clock);
        return (uint32_t)~clock >> 3;
}

static struct writer *new_writer(struct process *process, bool is_first_scope)
{
        uint32_t number = __atomic_fetch_add(&process->n_writers, 1, __ATOMIC_RELAXED);

        if (is_first_scope && pmud_process_lacks_room(process)) {
                pthread_mutex_lock(&process->mutex);
                pmud_process_make_room(process);
                pthread_mutex_unlock(&process->mutex);
        }

        struct writer *writer = pmud_arena_take(&process->memory, sizeof(*writer), NULL);
        if (writer)
                writer->number = writer->ticks.set.thread = number;
        else
                __atomic_fetch_sub(&process->n_writers, 1, __ATOMIC_RELAXED);
        return writer;
}

/* Takes a free writer, or makes one. NULL without room. */
static struct writer *take_writer(struct process *process, bool is_first_scope)
{
        struct writer *writer = pop_writer(process) ?: new_writer(process, is_first_scope);

        if (!writer)
                return NULL;
        if (writer->of_daemon) {
                if (is_first_scope)
                        pmud_lease_release(&writer->of_daemon->lease);
                writer->of_daemon->lease.ref.id = 0;
        }
        pmud_lease_make_own(&writer->ticks_lease, &writer->ticks_handle, &writer->own_status, NULL);
        if (writer->ticks.set.file ||
            pmud_region_set_init(&writer->ticks.set, &process->file, &writer->ticks_lease))
                return writer;
        push_writer(process, writer);
        return NULL;
}

/* Gives the thread a writer, if there is room. Only a first scope makes system calls for that. */
static __attribute__((noinline)) void attach(bool is_first_scope)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;
        struct process *process = pmud_process_find();
        unsigned timeouts_before = process ? PMUD_LOAD(process->n_timeouts) : 0;

        if (is_first_scope) {
                /* In a forked child, these are the parent's. */
                self.writer = NULL;
                self.table = NULL;
                self.spare_region = NULL;
                pmud_counters_update_inline_part(true);
                process = pmud_process_require();
        }
        self.process = pmud_process_find();
        self.has_no_memory = !self.process;
        if (!process || !(self.writer = take_writer(process, is_first_scope)))
                return;

        self.serial = __atomic_add_fetch(&pmud_scope_newest_thread, 1, __ATOMIC_RELAXED);
        self.tid = own_tid();
        if (has_thread_end)
                pthread_setspecific(thread_end, is_first_scope ? (void *)self.writer : &thread_end);
        pmud_counters_start(is_first_scope, timeouts_before);
}

struct table *pmud_scope_prepare(void)
{
        if (!enter())
                return NULL;
        if (has_writer()) {
                if (PMUD_LOAD(*self.inline_part.needs_library))
                        pmud_counters_attend();
        } else {
                bool is_first_scope = self.process ? !self.process->exists : !self.has_no_memory;
                int saved_errno = errno;

                if (is_first_scope || pmud_process_header(pmud_process_find()))
                        attach(is_first_scope);
                errno = saved_errno;
        }
        leave();
        return pmud_scope_table();
}

struct table *pmud_scope_read_start(uint64_t *values, uint64_t *epoch, struct late_start *late,
                                    uintptr_t stack)
{
        const struct lease *lease = lease_unless_forked(self.table->set.lease);
        uint64_t n_waits = lease->totals.n_waits;
        int r = read_for_span(self.table->set.lease, values, epoch, stack);
        struct late_start found;

        if (r >= 0 && lease->totals.n_waits != n_waits && pmud_entry_find_late_start(lease, n_waits, &found))
                *late = found;
        if (r < 0 && enter()) {
                bool has_moved = pmud_counters_fall_back(r);

                leave();
                if (has_moved)
                        r = read_for_span(self.table->set.lease, values, epoch, stack);
        }
        if (self.table->set.lease->n_counters <= ENTRY_SEQUENCE_AT)
                values[ENTRY_SEQUENCE_AT] = UINT64_MAX;
        /* An epoch of this lease that it never reaches, so that the span's end drops it. */
        if (r < 0)
                *epoch = self.table->set.lease->epoch | EPOCH_COUNT;
        return self.table;
}

static __attribute__((noinline)) struct region *new_region(struct table *table, unsigned number,
                                                           void (*empty_scope)(struct region *))
{
        /* The shared part runs out first, so its lack must not use the private part up. */
        struct region *region =
                self.spare_region ?: pmud_arena_take(&self.process->memory, sizeof(*region), NULL);
        bool has_room = region && pmud_region_init(region, &table->set, pmud_scope_name(number));

        self.spare_region = has_room ? NULL : region;
        if (has_room) {
                struct table *current = self.table;

                /* The empty scopes must find this region, and take the inline path. */
                self.table = table;
                pmud_counters_update_inline_part(false);
                table->regions[CALIBRATION_NUMBER] = (struct pmud_region *)region;
                pmud_region_publish(region, &table->set, empty_scope);
                table->regions[CALIBRATION_NUMBER] = NULL;
                self.table = current;
                table->regions[number] = (struct pmud_region *)region;
                region->number = number;
                if (table == current)
                        pmud_scope_gather_open(region);
        }
        self.wants_upkeep |= pmud_process_lacks_room(self.process);
        pmud_counters_update_inline_part(true);
        return has_room ? region : NULL;
}

struct region *pmud_scope_region(struct table *table, unsigned number, void (*empty_scope)(struct region *))
{
        struct region *region = table ? region_of(table->regions[number]) : NULL;

        if (!region && table && enter()) {
                region = new_region(table, number, empty_scope);
                leave();
        }
        /* An empty scope that is left with only its ticks finds no region. The program has lost nothing. */
        if (!region && number != CALIBRATION_NUMBER)
                pmud_scope_count_unplaced(UNPLACED_NO_ROOM, pmud_scope_name(number));
        return region;
}
