/*
 * Which lease a thread records with. scope.h defines the terms. It is one of three:
 *
 *   of ticks       which the thread makes by itself, and can always go back to
 *   of its entry   which it also makes by itself, under `auto`, as soon as the recorder has an entry for it
 *   the daemon's   for a named list; for `auto` without an entry, which no rule judges; and beside an entry
 *                  for the hardware counters of `auto`, while the rule in proto/costs.h finds them cheap
 *
 * It asks the daemon at its first scope if the settings let it wait, and otherwise by invitation. While it
 * wants an invitation, inline code leaves its begins to the library.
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

static struct pmud_region *const no_regions[N_NUMBERS];
static const uint32_t zero;
__thread struct thread pmud_this_thread
        __attribute__((tls_model("initial-exec"))) = { { no_regions, &zero }, no_regions };
#define self pmud_this_thread

static struct lease *current_lease(void)
{
        return lease_unless_forked(self.table->set.lease);
}

static bool uses(const struct held_lease *held)
{
        return held && self.table->set.lease == &held->handle;
}

void pmud_counters_update_inline_part(bool may_need_library)
{
        /* Inline code copies only the first few counters, so with more it must find no region. */
        bool is_narrow = self.table && self.table->set.n_counters <= PMUD_SCOPE_INLINE_COUNTERS;
        bool is_of_entry = self.table && self.table->has_only_entry;
        const uint32_t *word = &zero;

        if (self.table && may_need_library) {
                if (self.wants_lease || self.wants_upkeep)
                        word = &self.process->header->invitations.offered;
                else if (current_lease()->entry.shared)
                        word = (const uint32_t *)&entry_watch(&current_lease()->entry)->needs_library;
        }
        self.inline_part.regions = is_narrow && !is_of_entry ? self.table->regions : no_regions;
        self.entry_regions = is_of_entry ? self.table->regions : no_regions;
        self.inline_part.needs_library = word;
}

/* The thread's totals so far, with the time in ticks. Its lease has an entry. */
static struct thread_activity activity_so_far(void)
{
        const struct lease *lease = current_lease();
        const struct region *region;
        uint32_t sequences = 0;

        /* A sequence number rises by 2 with each span, and no reset clears it. */
        SLIST_FOREACH(region, &self.table->set.regions, link)
                sequences += region->handle.page->sequence;
        return (struct thread_activity){
                .elapsed_ns = pmud_ticks(),
                .running_ns = SLOT_FIELD(&lease->handle->slots[__builtin_ctz(lease->clocks)], SLOT_LAST),
                .switches = lease->entry.shared->switches,
                .spans = sequences,
        };
}

/* Has a begin come to the library when the next verdict can be given. */
static void judge_later(uint64_t now)
{
        struct lease *lease = current_lease();

        lease->due_at = now + lease->entry.ticks_hz / (NS_PER_S / AUTO_PERIOD_NS);
        entry_watch(&lease->entry)->is_due = false;
}

/* Each lease of a thread has later epochs than the one before, so an open span can see the change. */
static void use_table(struct table *table)
{
        uint64_t before = self.table ? self.table->set.lease->epoch & EPOCH_COUNT : 0;
        bool has_ticks = table->set.roles.counters[ROLE_ELAPSED] == 1;
        struct region *region;

        self.first_epoch = before + 1;
        table->set.lease->epoch =
                self.serial << 32 | (has_ticks ? 0 : EPOCH_WITHOUT_TICKS) | self.first_epoch;
        pmud_region_set_take_over(&table->set, self.tid);
        SLIST_FOREACH(region, &table->set.regions, link)
                pmud_scope_gather_open(region);
        self.table = table;
        self.follows_rule = !pmud_scope_settings.events_are_named && current_lease()->entry.shared;
        /* The entry may have been another thread's, and spans from an earlier lease get no note. */
        self.n_watched = 0;
        self.accepted_sequence = 1; /* no entry has it, so the next quick read looks at the entry anew */
        if (current_lease()->entry.shared) {
                entry_watch(&current_lease()->entry)->capture_from_ns = 0;
                entry_watch(&current_lease()->entry)->is_due = false;
        }
        if (self.follows_rule) {
                self.judged = activity_so_far();
                judge_later(self.judged.elapsed_ns);
        }
        pmud_counters_update_inline_part(true);
}

static void want_lease(unsigned after_ms)
{
        self.wants_lease = strcmp(pmud_scope_settings.events, "ticks") != 0;
        self.wants_since = pmud_ticks();
        self.ask_after_ms = after_ms;
        self.has_asked_for_entries = false;
}

static void stop_asking(void)
{
        __atomic_compare_exchange_n(&self.process->header->invitations.asking_tid, &(uint32_t){ self.tid }, 0,
                                    false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* Closing a request that is under way takes an invitation too. */
static void stop_wanting_lease(void)
{
        self.wants_lease = false;
        self.wants_upkeep |= self.has_request;
        if (!self.wants_upkeep)
                stop_asking();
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

        for (unsigned i = 0; i < lease->n_counters - lease->n_hidden; i++) {
                const struct pmud_page_counter *counter = lease->counters[i].published;

                hash = text_hash((hash + counter->id.encoding.excludes) * 16 +
                                         (counter->method == PMUD_METHOD_RECORDER),
                                 counter->name);
        }
        return hash;
}

/* Whether it has all of an entry's counters in their order, and so many in registers. */
static bool has_entry_and(const struct lease *lease, unsigned n_added)
{
        for (unsigned own = OWN_CLOCK; own < FIRST_ADDED && own < lease->n_counters; own++)
                if (lease->counters[own].method != PMUD_METHOD_RECORDER ||
                    pmud_entry_identify(lease->counters[own].published) != own)
                        return false;
        return lease->n_counters == N_OWN + n_added && lease->inline_ticks == BIT(OWN_TICKS) &&
               lease->in_registers == (BIT(n_added) - 1) << FIRST_ADDED;
}

/* The writer's table for a lease that has just started. NULL without room. */
static struct table *find_table(struct lease *lease)
{
        uint64_t layout = layout_of(lease);
        struct table *table;

        SLIST_FOREACH(table, &self.writer->tables, link)
                if (table->layout == layout && table->set.lease == lease->handle)
                        return table;

        table = pmud_arena_take(&self.process->memory, sizeof(*table), NULL);
        if (!table || !pmud_region_set_init(&table->set, &self.process->file, lease))
                return NULL;
        table->layout = layout;
        table->set.thread = self.writer->number;
        SLIST_INSERT_HEAD(&self.writer->tables, table, link);
        return table;
}

/* Threads may share a place, and `pmuctl check` may read a verdict that is half written. */
static void publish_verdict(const struct thread_verdict *verdict)
{
        struct thread_verdict *place =
                &self.process->header->verdicts[self.writer->number % REGION_FILE_VERDICTS];

        PMUD_STORE(place->activity.elapsed_ns, verdict->activity.elapsed_ns);
        PMUD_STORE(place->activity.running_ns, verdict->activity.running_ns);
        PMUD_STORE(place->activity.switches, verdict->activity.switches);
        PMUD_STORE(place->activity.spans, verdict->activity.spans);
        PMUD_STORE(place->activity.tid, verdict->activity.tid);
        PMUD_STORE(place->activity.is_command, verdict->activity.is_command);
        PMUD_STORE(place->verdict, verdict->verdict);
}

/* Acts on the rule's verdict for what the thread has done since the last one. */
static void judge(void)
{
        struct region_file_header *header = self.process->header;
        struct thread_activity now = activity_so_far();
        uint64_t rate = (NS_PER_S << 32) / current_lease()->entry.ticks_hz;
        struct thread_activity activity = {
                .elapsed_ns = pmud_clock_scale(now.elapsed_ns - self.judged.elapsed_ns, rate),
                .running_ns = now.running_ns - self.judged.running_ns,
                .switches = now.switches - self.judged.switches,
                .spans = (uint32_t)(now.spans - self.judged.spans) / 2,
                .tid = self.tid,
                .is_command = pmud_scope_settings.timeout_ms > 0,
        };
        struct machine_costs costs = header->costs;
        bool has_counters = uses(self.writer->of_daemon);
        enum auto_verdict verdict = pmud_auto_judge(&costs, &activity, has_counters);

        judge_later(now.elapsed_ns);
        if (verdict == AUTO_UNDECIDED)
                return;
        self.judged = now;
        publish_verdict(&(struct thread_verdict){ activity, verdict });
        if (verdict == AUTO_CHEAP)
                self.wants_lease = !has_counters;
        else if (!has_counters)
                stop_wanting_lease();
        else {
                /* The caller goes on from ticks to the lease of the entry. */
                self.wants_upkeep = true;
                want_lease(0);
                use_table(&self.writer->ticks);
        }
        pmud_counters_update_inline_part(true);
}

/* Moves a thread that has only ticks under `auto` to its entry, if any. `enrol` allows system calls. */
static void use_entry(bool enrol)
{
        struct writer *writer = self.writer;
        struct entry entry;

        if (self.table != &writer->ticks || pmud_scope_settings.events_are_named ||
            !pmud_entries_find(self.process, self.tid, enrol, &entry))
                return;
        writer->of_entry =
                writer->of_entry ?: pmud_arena_take(&self.process->memory, sizeof(*writer->of_entry), NULL);
        if (!writer->of_entry)
                return;
        pmud_lease_make_own(&writer->of_entry->lease, &writer->of_entry->handle, &writer->own_status, &entry);

        struct table *table = find_table(&writer->of_entry->lease);
        if (!table)
                return;
        table->has_only_entry = writer->of_entry->lease.n_counters == N_OWN;
        stop_wanting_lease();
        use_table(table);
        /* A command has the hardware counters from its first span. */
        if (enrol && pmud_scope_settings.timeout_ms)
                judge();
}

/* Finds the thread's entry, and asks for a table if it has none. False if a later call must go on. */
static bool seek_entry(struct entry *entry, uint64_t deadline_ns)
{
        struct process *process = self.process;

        if (!pmud_entries_find(process, self.tid, true, entry) && !self.has_asked_for_entries &&
            !(deadline_ns && process->entries.were_refused)) {
                int r = pmud_scope_request_entries(process, self.serial, deadline_ns);

                if (!deadline_ns && (r == -ETIMEDOUT || r == -EAGAIN))
                        return false;
                self.has_asked_for_entries = true;
                pmud_entries_find(process, self.tid, true, entry);
        }
        use_entry(true);
        return true;
}

/* Needs the mutex. Without a deadline, an answer that has not come yet is no failure. */
static void request_lease(uint64_t deadline_ns)
{
        struct writer *writer = self.writer;
        struct table *table = NULL;
        struct pmud_error error;
        struct entry entry;

        if (!seek_entry(&entry, deadline_ns) || !self.wants_lease)
                return;
        writer->of_daemon =
                writer->of_daemon ?: pmud_arena_take(&self.process->memory, sizeof(*writer->of_daemon), NULL);
        if (!writer->of_daemon) {
                pmud_region_file_fail_room(&error);
                note_refusal(&error);
                return;
        }

        int r = pmud_scope_request_lease(self.process, writer->of_daemon, &entry, self.serial, deadline_ns,
                                         &error);
        if (r == 0 && !(table = find_table(&writer->of_daemon->lease)))
                r = pmud_region_file_fail_room(&error);
        if (r == -ETIMEDOUT && deadline_ns) {
                pmud_error_append(&error, ", or raise PMUD_TIMEOUT_MS");
                __atomic_fetch_add(&self.process->n_timeouts, 1, __ATOMIC_RELAXED);
        }
        if (r < 0 && (r != -ETIMEDOUT || deadline_ns))
                note_refusal(&error);
        if (!table)
                return;

        /*
         * Ticks are the time base itself in every lease of scopes, so a span can go from one to another.
         * Likewise an entry's counts are its own, so that they can be read straight from there.
         */
        struct lease *lease = &writer->of_daemon->lease;
        for (unsigned i = 0; i < lease->n_counters; i++)
                if (i + 1 == table->set.roles.counters[ROLE_ELAPSED] ||
                    (lease->counters[i].method == PMUD_METHOD_RECORDER && !(lease->clocks & BIT(i))))
                        pmud_measure_shift(lease, i, -lease->counters[i].bias);
        table->has_added = has_entry_and(lease, N_ADDED);
        /* That is what `auto` gives where the PMU has no room. */
        table->has_only_entry = !pmud_scope_settings.events_are_named && has_entry_and(lease, 0);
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
        /* What follows may replace or release its lease. */
        self.suspended = NULL;
        pmud_process_make_room(process);
        if (for_lease)
                request_lease(0);
        if (!self.wants_lease && process->request.thread == self.serial)
                pmud_scope_abandon(process);
        self.wants_upkeep = false;
        self.has_request = process->request.thread == self.serial;
        if (!self.has_request) {
                if (writer->of_daemon && !uses(writer->of_daemon))
                        pmud_scope_give_back(process, writer->of_daemon);
                stop_asking();
        }
        pthread_mutex_unlock(&process->mutex);

        PMUD_STORE(process->asked_at, pmud_ticks());
        __atomic_fetch_add(&process->header->invitations.progress, 1, __ATOMIC_RELAXED);
        pmud_counters_update_inline_part(true);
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
        self.has_request = self.process->request.thread == self.serial;
        pthread_mutex_unlock(&self.process->mutex);
}

void pmud_counters_start(bool is_first_scope, unsigned timeouts_before)
{
        self.n_spans = 0;
        self.suspended = NULL;
        self.wants_upkeep = self.has_request = false;
        want_lease(ASK_AFTER_MS);
        use_table(&self.writer->ticks);
        use_entry(is_first_scope);
        if (is_first_scope && self.wants_lease && pmud_scope_settings.timeout_ms)
                wait_for_lease(timeouts_before);
        if (is_first_scope)
                pmud_watch_await();
}

void pmud_counters_stop(void)
{
        self.table = NULL;
        pmud_counters_update_inline_part(false);
        stop_asking();
}

/* Goes back to the lease of a named list once the recorder has seen the thread return to its CPU again. */
static void resume_lease(void)
{
        if (!self.suspended || entry_is_stale(&self.writer->of_daemon->lease.entry))
                return;
        /* If it has ended meanwhile for another reason, the next read finds that. */
        self.writer->of_daemon->lease.ended = 0;
        stop_wanting_lease();
        use_table(take_pointer(&self.suspended));
}

void pmud_counters_attend(void)
{
        resume_lease();
        if (self.follows_rule && entry_watch(&current_lease()->entry)->is_due)
                judge();
        use_entry(false);
        if (self.wants_lease || self.wants_upkeep)
                seek_invitation();
}

bool pmud_counters_fall_back(int code)
{
        bool is_daemons = uses(self.writer->of_daemon);
        struct pmud_error error;

        if (code == -ESTALE)
                want_lease(ASK_AFTER_MS);
        else if (!is_daemons)
                return false;
        else {
                if (code == -ECANCELED)
                        pmud_fail(&error, code, "revoked",
                                  "a thread's lease was revoked; it asks for another after 10 s");
                else
                        pmud_fail(&error, code, "lost",
                                  "a thread has lost its counters; it asks for them again after 10 s");
                note_refusal(&error);
        }
        if (code == -ESTALE && pmud_scope_settings.events_are_named &&
            !entry_has_stopped(&current_lease()->entry))
                self.suspended = self.table;
        else
                self.wants_upkeep |= is_daemons;
        use_table(&self.writer->ticks);
        use_entry(false);
        return true;
}
