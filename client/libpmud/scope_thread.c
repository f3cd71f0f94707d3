/*
 * A thread's part in the process's scopes. scope.h defines the terms.
 *
 * A thread always has a lease of `ticks` that it has made by itself. It gets one from the daemon at its first
 * scope if the settings let it wait, and otherwise by invitation. While it wants an invitation, inline code
 * leaves its begins to the library.
 */
#include <sys/param.h>

#include "base/arch/arch.h"
#include "base/lock.h"
#include "base/text.h"
#include "client/libpmud/scope.h"

/*
 * A thread asks only after so long and so many spans. A shorter one would spend more on a lease than on its
 * work. And a program that installs a seccomp filter mostly does so before it runs steadily.
 */
#define ASK_AFTER_MS 100
#define ASK_AFTER_SPANS 16
#define RETRY_AFTER_MS 10000
/* For how long an asker that runs no span may keep others from asking. It adapts between these. */
#define LEAST_PATIENCE_MS 50
#define MOST_PATIENCE_MS 60000

/* The stack of free writers is a pointer and a count of changes in one word, so that it needs no lock. */
#define POINTER_SHIFT 6
#define POINTER_BITS 42
#define POINTER_MASK ((UINT64_C(1) << POINTER_BITS) - 1)

struct writer {
        struct writer *next_free;
        uint32_t number;
        struct held_lease *held;    /* NULL until a thread first asks for a lease */
        SLIST_HEAD(, table) tables; /* of that lease and of earlier ones */
        struct pmud_lease_handle ticks_handle;
        struct pmud_note_page ticks_status;
        struct lease ticks_lease;
        struct table ticks;
};

struct thread {
        struct pmud_thread inline_part;
        struct process *process; /* in a forked child it is the parent's, and reads as zeros */
        struct writer *writer;
        struct table *table;
        struct region *spare_region; /* zeroed, since the file had no room for its page */
        uint64_t serial;
        uint32_t tid;
        uint32_t first_epoch; /* the low bits of the first epoch of its lease */
        bool busy;            /* between enter() and leave() */
        bool has_no_memory;   /* its first scope could not even make a struct process */
        bool wants_lease;
        bool wants_upkeep;    /* to map more room, or to unmap a lease that has ended */
        unsigned n_spans;     /* up to ASK_AFTER_SPANS */
        uint64_t wants_since; /* ticks */
        unsigned ask_after_ms;
};

static struct pmud_region *const no_regions[N_NUMBERS];
static const uint32_t zero;
/* At one offset from every thread's pointer, which inline code relies on. */
static __thread struct thread self __attribute__((tls_model("initial-exec"))) = { { no_regions, &zero } };

static pthread_key_t thread_end;
static bool has_thread_end;

intptr_t pmud_scope_thread_offset(void)
{
        return (intptr_t)((uintptr_t)&self.inline_part - pmud_arch_self() + 1);
}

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
                return (epoch & (EPOCH_WITHOUT_TICKS - 1)) >= self.first_epoch ? IN_THIS_LEASE
                                                                               : IN_EARLIER_LEASE;

        uint64_t newest = PMUD_LOAD(pmud_scope_newest_thread);
        return process && (uint32_t)(newest - serial) < newest - process->threads_before ? IN_OTHER_THREAD
                                                                                         : IN_PARENT_PROCESS;
}

/* Inline code copies only the first few counters, so with more it must find no region. */
static void update_inline_part(void)
{
        bool is_narrow = self.table && self.table->set.n_counters <= PMUD_SCOPE_INLINE_COUNTERS;
        bool wants = self.table && (self.wants_lease || self.wants_upkeep);

        self.inline_part.regions = is_narrow ? self.table->regions : no_regions;
        self.inline_part.needs_library = wants ? &self.process->header->invitations.offered : &zero;
}

/* Each lease of a thread has later epochs than the one before, so an open span can see the change. */
static void use_table(struct table *table)
{
        uint64_t before = self.table ? self.table->set.lease->epoch & (EPOCH_WITHOUT_TICKS - 1) : 0;
        bool has_ticks = table->set.roles.counters[ROLE_ELAPSED] == 1;

        self.first_epoch = before + 1;
        table->set.lease->epoch =
                self.serial << 32 | (has_ticks ? 0 : EPOCH_WITHOUT_TICKS) | self.first_epoch;
        pmud_region_set_take_over(&table->set, self.tid);
        self.table = table;
        update_inline_part();
}

static void want_lease(unsigned after_ms)
{
        self.wants_lease = strcmp(pmud_scope_settings.events, "ticks") != 0;
        self.wants_since = pmud_ticks();
        self.ask_after_ms = after_ms;
}

static void note_refusal(const struct pmud_error *error)
{
        struct region_file_header *header = self.process->header;

        /* Threads that lose their leases together hold no mutex. One of them writes. */
        if (!__atomic_test_and_set(&self.process->is_writing_problem, __ATOMIC_ACQUIRE)) {
                header->problem = *error;
                __atomic_clear(&self.process->is_writing_problem, __ATOMIC_RELEASE);
        }
        __atomic_fetch_add(&header->n_refusals, 1, __ATOMIC_RELEASE);
        /* Only a daemon that runs and answers invites a thread, so its absence needs no long pause. */
        want_lease(error->code == -ETIMEDOUT || error->code == -ECONNREFUSED ? ASK_AFTER_MS : RETRY_AFTER_MS);
}

static uint64_t layout_of(const struct lease *lease)
{
        uint64_t hash = TEXT_HASH_START;

        for (unsigned i = 0; i < lease->n_counters; i++) {
                const struct pmud_page_counter *counter = lease->counters[i].published;

                hash = text_hash(hash + counter->id.encoding.excludes, counter->name);
        }
        return hash;
}

/* The writer's table for the lease that it has just been granted. NULL without room. */
static struct table *find_table(struct lease *lease)
{
        uint64_t layout = layout_of(lease);
        struct table *table;

        SLIST_FOREACH(table, &self.writer->tables, link)
                if (table->layout == layout)
                        return table;

        table = pmud_arena_take(&self.process->memory, sizeof(*table), NULL);
        if (!table || !pmud_region_set_init(&table->set, &self.process->file, lease))
                return NULL;
        table->layout = layout;
        table->set.thread = self.writer->number;
        SLIST_INSERT_HEAD(&self.writer->tables, table, link);
        return table;
}

/* Needs the mutex. Without a deadline, an answer that has not come yet is no failure. */
static void request_lease(uint64_t deadline_ns)
{
        struct writer *writer = self.writer;
        struct table *table = NULL;
        struct pmud_error error;

        writer->held = writer->held ?: pmud_arena_take(&self.process->memory, sizeof(*writer->held), NULL);

        int r = writer->held ? pmud_scope_request_lease(self.process, writer->held, self.serial, deadline_ns,
                                                        &error)
                             : pmud_region_file_fail_room(&error);
        if (r == 0 && !(table = find_table(&writer->held->lease)))
                r = pmud_region_file_fail_room(&error);
        if (r == -ETIMEDOUT && deadline_ns) {
                pmud_error_append(&error, ", or raise PMUD_TIMEOUT_MS");
                __atomic_fetch_add(&self.process->n_timeouts, 1, __ATOMIC_RELAXED);
        }
        if (r < 0 && (r != -ETIMEDOUT || deadline_ns))
                note_refusal(&error);
        if (!table || !writer->held)
                return;

        /* Ticks are the time base itself in every lease of scopes, so a span can go from one to another. */
        struct lease *lease = &writer->held->lease;
        unsigned ticks = table->set.roles.counters[ROLE_ELAPSED];
        if (ticks)
                pmud_measure_shift(lease, ticks - 1, -lease->counters[ticks - 1].bias);
        self.wants_lease = false;
        use_table(table);
}

/* Makes the calling thread the one that asks, unless another has been asking for only a short time. */
static void ask(struct invitations *invitations, uint64_t now, uint64_t ticks_per_ms)
{
        struct process *process = self.process;
        uint32_t asking = PMUD_LOAD(invitations->asking_tid);
        uint64_t patience = MAX(PMUD_LOAD(process->patience), LEAST_PATIENCE_MS * ticks_per_ms);

        if (asking == self.tid ||
            (asking && (int64_t)(now - PMUD_LOAD(process->asked_at)) < (int64_t)patience))
                return;
        PMUD_STORE(process->asked_at, now);
        if (!__atomic_compare_exchange_n(&invitations->asking_tid, &asking, self.tid, false, __ATOMIC_RELAXED,
                                         __ATOMIC_RELAXED))
                return;
        /* If all threads run spans rarely, each would otherwise be pushed aside before its next one. */
        PMUD_STORE(process->patience,
                   asking ? MIN(2 * patience, MOST_PATIENCE_MS * ticks_per_ms) : patience / 2);
        __atomic_fetch_add(&invitations->progress, 1, __ATOMIC_RELAXED);
}

static void stop_asking(void)
{
        __atomic_compare_exchange_n(&self.process->header->invitations.asking_tid, &(uint32_t){ self.tid }, 0,
                                    false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

static bool is_invited(const struct invitations *invitations, uint64_t now)
{
        uint64_t until = __atomic_load_n(&invitations->invited_until, __ATOMIC_ACQUIRE);

        return now < until && __atomic_load_n(&invitations->invited_tid, __ATOMIC_ACQUIRE) == self.tid &&
               PMUD_LOAD(invitations->invited_until) == until &&
               PMUD_LOAD(invitations->asking_tid) == self.tid;
}

static __attribute__((noinline)) void use_invitation(bool for_lease)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;
        struct process *process = self.process;
        struct writer *writer = self.writer;
        int saved_errno = errno;

        if (pthread_mutex_trylock(&process->mutex) != 0)
                return;
        pmud_process_make_room(process);
        self.wants_upkeep = false;
        if (for_lease)
                request_lease(0);
        else if (writer->held && self.table == &writer->ticks && process->request.thread != self.serial)
                pmud_lease_release(&writer->held->lease);
        if (process->request.thread != self.serial)
                stop_asking();
        pthread_mutex_unlock(&process->mutex);

        PMUD_STORE(process->asked_at, pmud_ticks());
        __atomic_fetch_add(&process->header->invitations.progress, 1, __ATOMIC_RELAXED);
        update_inline_part();
        errno = saved_errno;
}

static void seek_invitation(void)
{
        struct invitations *invitations = &self.process->header->invitations;

        if (!__atomic_load_n(&invitations->offered, __ATOMIC_ACQUIRE))
                return;
        if (self.n_spans < ASK_AFTER_SPANS) {
                self.n_spans++;
                return;
        }

        uint64_t now = pmud_ticks(), ticks_per_ms = PMUD_LOAD(invitations->ticks_hz) / 1000;
        bool for_lease = self.wants_lease && now - self.wants_since >= self.ask_after_ms * ticks_per_ms;
        if (!for_lease && !self.wants_upkeep)
                return;
        if (is_invited(invitations, now))
                use_invitation(for_lease);
        else
                ask(invitations, now, ticks_per_ms);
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

/*
 * Frees the thread's writer in the second round of key destructors, since the program's own may have scopes.
 * The lease stays mapped until the writer's next thread releases it, since unmapping is a system call.
 */
static void on_thread_end(void *value)
{
        if (!has_writer() || (value != &thread_end && pthread_setspecific(thread_end, &thread_end) == 0))
                return;

        enter();
        self.table = NULL;
        update_inline_part();
        stop_asking();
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
        if (writer->held) {
                if (is_first_scope)
                        pmud_lease_release(&writer->held->lease);
                writer->held->lease.ref.id = 0;
        }
        pmud_lease_of_ticks(&writer->ticks_lease, &writer->ticks_handle, &writer->ticks_status);
        if (writer->ticks.set.file ||
            pmud_region_set_init(&writer->ticks.set, &process->file, &writer->ticks_lease))
                return writer;
        push_writer(process, writer);
        return NULL;
}

/*
 * Threads take turns, so that they need one connection. If one has timed out since this thread began to
 * queue, this one does not wait again.
 */
static void wait_for_lease(unsigned timeouts_before)
{
        pthread_mutex_lock(&self.process->mutex);

        unsigned ms =
                PMUD_LOAD(self.process->n_timeouts) == timeouts_before ? pmud_scope_settings.timeout_ms : 0;
        request_lease(clock_ns(CLOCK_MONOTONIC) + ms * NS_PER_MS);
        pthread_mutex_unlock(&self.process->mutex);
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
                update_inline_part();
                process = pmud_process_require();
        }
        self.process = pmud_process_find();
        self.has_no_memory = !self.process;
        if (!process || !(self.writer = take_writer(process, is_first_scope)))
                return;

        self.serial = __atomic_add_fetch(&pmud_scope_newest_thread, 1, __ATOMIC_RELAXED);
        self.tid = own_tid();
        self.n_spans = 0;
        self.wants_upkeep = false;
        want_lease(ASK_AFTER_MS);
        use_table(&self.writer->ticks);
        if (has_thread_end)
                pthread_setspecific(thread_end, is_first_scope ? (void *)self.writer : &thread_end);
        if (is_first_scope && self.wants_lease && pmud_scope_settings.timeout_ms)
                wait_for_lease(timeouts_before);
}

struct table *pmud_scope_prepare(void)
{
        if (!enter())
                return NULL;
        if (has_writer()) {
                if (self.wants_lease || self.wants_upkeep)
                        seek_invitation();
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

struct table *pmud_scope_read_start(uint64_t *values, uint64_t *epoch, uintptr_t stack)
{
        int r = read_for_span(self.table->set.lease, values, epoch, stack);

        if (r < 0 && self.table != &self.writer->ticks && enter()) {
                struct pmud_error error;

                if (r == -ECANCELED)
                        pmud_fail(&error, r, "revoked",
                                  "a thread's lease was revoked; it asks for another after 10 s");
                else
                        pmud_fail(&error, r, "lost",
                                  "a thread has lost its counters; it asks for them again after 10 s");
                note_refusal(&error);
                self.wants_upkeep = true;
                use_table(&self.writer->ticks);
                leave();
                r = read_for_span(self.table->set.lease, values, epoch, stack);
        }
        /* An epoch of this lease that it never reaches, so that the span's end drops it. */
        if (r < 0)
                *epoch = self.table->set.lease->epoch | (EPOCH_WITHOUT_TICKS - 1);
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
                update_inline_part();
                self.inline_part.needs_library = &zero;
                table->regions[CALIBRATION_NUMBER] = (struct pmud_region *)region;
                pmud_region_publish(region, &table->set, empty_scope);
                table->regions[CALIBRATION_NUMBER] = NULL;
                self.table = current;
                table->regions[number] = (struct pmud_region *)region;
        }
        self.wants_upkeep |= pmud_process_lacks_room(self.process);
        update_inline_part();
        return has_room ? region : NULL;
}

struct region *pmud_scope_region(struct table *table, unsigned number, void (*empty_scope)(struct region *))
{
        struct region *region = table ? region_of(table->regions[number]) : NULL;

        if (!region && table && enter()) {
                region = new_region(table, number, empty_scope);
                leave();
        }
        if (!region)
                pmud_scope_count_unplaced(UNPLACED_NO_ROOM, pmud_scope_name(number));
        return region;
}
