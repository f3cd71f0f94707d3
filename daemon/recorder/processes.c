/*
 * Marks processes and gives them tables. No table ever goes to a second process.
 *
 * A process is "live" until the program unmarks it, then "ended" until a job has taken its tables from the
 * program, and then "retired". Whoever has a table's fd or mapping keeps its memory, so the user is charged
 * until the last of those has gone.
 */
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>

#include "daemon/kernel/process.h"
#include "daemon/recorder/internal.h"

#define USER_PROCESSES_MAX (PROCESS_SLOTS / 4)
#define RETRY_MS 2

static uint64_t table_size(unsigned number)
{
        return RECORDER_ENTRIES(number) * sizeof(struct recorder_entry);
}

static bool is_marked(const struct recorded *process)
{
        return __atomic_load_n(&process->marked->tgid, __ATOMIC_ACQUIRE) != 0;
}

static void mark(struct recorder_state *state, const struct recorded *process)
{
        __atomic_store_n(&process->marked->tgid, process->pid, __ATOMIC_RELEASE);
        __atomic_fetch_or(&state->marks[process->pid / 32], 1U << process->pid % 32, __ATOMIC_SEQ_CST);
}

static void unmark(struct recorder_state *state, const struct recorded *process)
{
        if (__atomic_exchange_n(&process->marked->tgid, 0, __ATOMIC_SEQ_CST))
                __atomic_fetch_and(&state->marks[process->pid / 32], ~(1U << process->pid % 32),
                                   __ATOMIC_SEQ_CST);
}

static struct recorded *process_new(struct marked_process *marked, pid_t pid, uid_t uid)
{
        struct recorded *process = malloc(sizeof(*process));

        if (process) {
                *process = (struct recorded){ .marked = marked, .pid = pid, .uid = uid };
                memset(process->fds, -1, sizeof(process->fds));
        }
        return process;
}

static void process_free(struct recorded *process)
{
        for (unsigned number = 0; number < RECORDER_TABLES; number++)
                closep(&process->fds[number]);
        charge_refund(&process->charge);
        free(process);
}

struct recorded *process_find_live(const struct recorder *recorder, pid_t pid)
{
        struct recorded *process;

        TAILQ_FOREACH(process, &recorder->live, link)
                if (process->pid == pid && is_marked(process))
                        break;
        return process;
}

static size_t count_of_user(const struct recorded_list *list, uid_t uid)
{
        const struct recorded *process;
        size_t count = 0;

        TAILQ_FOREACH(process, list, link)
                count += process->uid == uid;
        return count;
}

/* NULL if there is none, or if the user has its share. */
static struct marked_process *find_free_slot(const struct recorder *recorder, const struct caller *caller)
{
        if (count_of_user(&recorder->live, caller->uid) + count_of_user(&recorder->ended, caller->uid) >=
            USER_PROCESSES_MAX)
                return NULL;
        for (unsigned probe = 0; probe < PROCESS_PROBES; probe++) {
                struct marked_process *slot = &recorder->state->processes[process_slot(caller->pid, probe)];

                if (slot->n_tables == 0)
                        return slot;
        }
        return NULL;
}

/* -EAGAIN while there is no spare. */
static int add_table(struct recorder *recorder, struct recorded *process, struct pmud_error *error)
{
        struct broker *broker = recorder->broker;
        struct marked_process *marked = process->marked;
        unsigned number = marked->n_tables;

        if (recorder->n_spares[number] == 0) {
                recorder->n_wanted[number] = recorder->n_wanted[number] ?: 1;
                return -EAGAIN;
        }

        int r = charge_add(&process->charge, &broker->accounts, &broker->policy, process->uid,
                           RESOURCE_MEMORY, table_size(number), error);
        if (r < 0)
                return r;

        const struct table *table = &recorder->spares[number][--recorder->n_spares[number]];
        process->fds[number] = table->fd;
        marked->tables[number] = table->slot;
        __atomic_store_n(&marked->n_tables, number + 1, __ATOMIC_RELEASE);
        marked->is_full = false;

        /* Of the larger tables, only the first is worth a spare. */
        if (number > 0)
                recorder->n_wanted[number] = number == 1;
        return 0;
}

/* The request may have waited while its process called exec, or ended and left its id to another user's. */
static bool is_still_caller(const struct caller *caller, gid_t gid)
{
        struct identity now = { 0 };
        int r = thread_identity(caller->pid, &now);

        free(now.groups);
        return r == 0 && now.credentials.pid == caller->pid && now.credentials.uid == caller->uid &&
               now.credentials.gid == gid;
}

static int add_process(struct recorded **ret, struct recorder *recorder, const struct caller *caller,
                       struct pmud_error *error)
{
        struct marked_process *marked = find_free_slot(recorder, caller);

        if (!marked)
                return pmud_fail(error, -ENOSPC, "no-recorder",
                                 "the recorder has no room for another process; it takes %d of each user",
                                 USER_PROCESSES_MAX);
        *marked = (struct marked_process){ .uid = caller->uid,
                                           .counts_interrupts = !!(caller->rights & RIGHT(INTERRUPTS)) };

        struct recorded *process = process_new(marked, caller->pid, caller->uid);
        if (!process)
                return pmud_fail_memory(error);

        int r = add_table(recorder, process, error);
        if (r < 0) {
                process_free(process);
                return r;
        }
        TAILQ_INSERT_HEAD(&recorder->live, process, link);
        mark(recorder->state, process);
        *ret = process;
        return 0;
}

/* Returns the table's fd, which stays the process's. */
static int get_table(struct recorder *recorder, const struct caller *caller, gid_t gid, unsigned *number,
                     struct recorded **process, struct pmud_error *error)
{
        int r = policy_require(caller->rights, RIGHT_LEASE, NULL, error);

        if (r < 0)
                return r;
        recorder_note_need(recorder);
        if (recorder->socket < 0 || program_misses_faults(recorder->state))
                return -EAGAIN;

        bool is_new = !(*process = process_find_live(recorder, caller->pid));
        if (is_new) {
                *number = 0;
                if ((r = add_process(process, recorder, caller, error)) < 0)
                        return r;
        }
        /* The check comes after the mark, since from then on the program notices any exec or end. */
        if (!is_still_caller(caller, gid) || !is_marked(*process)) {
                if (is_new)
                        unmark(recorder->state, *process);
                return pmud_fail(
                        error, -ESRCH, "no-recorder",
                        "the process has ended or changed its user since it connected, or hidepid= hides "
                        "it from pmud; connect again, or add pmud to the group that /proc's gid= names");
        }

        const struct marked_process *marked = (*process)->marked;
        if (*number == marked->n_tables && *number < RECORDER_TABLES && marked->is_full &&
            (r = add_table(recorder, *process, error)) < 0)
                return r;
        if (*number >= marked->n_tables || (*process)->fds[*number] < 0)
                return pmud_fail(
                        error, -ENOSPC, "no-recorder",
                        "the recorder has no further table for this process; its other threads get rings");
        return (*process)->fds[*number];
}

void recorder_give_table(struct exchange *exchange, gid_t gid, unsigned number)
{
        struct recorder *recorder = exchange->broker->recorder;
        Pmud__Wire__Reply *reply = &exchange->reply;
        struct recorded *process = NULL;
        struct pmud_error error;

        if ((reply->note = (char *)recorder_why_not(recorder)))
                return;

        int fd = get_table(recorder, &exchange->caller, gid, &number, &process, &error);
        if (fd == -EAGAIN)
                PUT(reply, retry_ms, RETRY_MS);
        else if (fd < 0)
                reply->note = message_text(&exchange->arena, error.message);
        else if ((reply->table = message_new(&exchange->arena, &pmud__wire__table_grant__descriptor))) {
                reply->table->number = number;
                PUT(reply->table, interrupts, process->marked->counts_interrupts);
                if (number == 0)
                        PUT(reply->table, viewer_ms, viewers_await(recorder, process->pid));
                exchange_add_fd(exchange, fd);
                exchange->borrowed_fds = true;
        }
        sd_event_source_set_enabled(recorder->after_reply, SD_EVENT_ONESHOT);
}

void process_retire(struct recorder *recorder, struct recorded *process)
{
        struct marked_process *marked = take_pointer(&process->marked);

        for (unsigned number = 0; number < marked->n_tables; number++) {
                recorder->slot_is_taken[marked->tables[number]] = false;
                /* A table always polls as ready, and leaves an epoll when its file is closed for the last
                 * time. */
                if (process->fds[number] >= 0)
                        epoll_ctl(recorder->retired_tables, EPOLL_CTL_ADD, process->fds[number],
                                  &(struct epoll_event){ .data.ptr = process });
                closep(&process->fds[number]);
        }
        viewers_forget_process(recorder, marked);
        *marked = (struct marked_process){ 0 };
        TAILQ_REMOVE(&recorder->ended, process, link);
        TAILQ_INSERT_TAIL(&recorder->retired, process, link);
}

static void free_retired(struct recorder *recorder)
{
        struct recorded *process;
        size_t most = 0;

        TAILQ_FOREACH(process, &recorder->retired, link) {
                process->is_kept = false;
                most += RECORDER_TABLES;
        }

        CLEANUP(freep) struct epoll_event *open = most ? calloc(most, sizeof(*open)) : NULL;
        int count = open ? epoll_wait(recorder->retired_tables, open, (int)most, 0) : -1;
        if (count < 0)
                return;
        for (int i = 0; i < count; i++)
                ((struct recorded *)open[i].data.ptr)->is_kept = true;

        process = TAILQ_FIRST(&recorder->retired);
        for (struct recorded *next; process; process = next) {
                next = TAILQ_NEXT(process, link);
                if (!process->is_kept) {
                        TAILQ_REMOVE(&recorder->retired, process, link);
                        process_free(process);
                }
        }
}

void processes_sweep(struct recorder *recorder)
{
        for (struct recorded *process = TAILQ_FIRST(&recorder->live), *next; process; process = next) {
                next = TAILQ_NEXT(process, link);
                /* The program has missed the end of a process that was marked only afterwards. */
                if (!process->marked->is_checked && kill(process->pid, 0) < 0 && errno == ESRCH)
                        unmark(recorder->state, process);
                if (!is_marked(process)) {
                        TAILQ_REMOVE(&recorder->live, process, link);
                        TAILQ_INSERT_TAIL(&recorder->ended, process, link);
                        recorder_note_need(recorder);
                }
        }
        free_retired(recorder);
}

int processes_restore(struct recorder *recorder)
{
        for (unsigned slot = 0; slot < PROCESS_SLOTS; slot++) {
                struct marked_process *marked = &recorder->state->processes[slot];
                struct pmud_error error;

                if (marked->n_tables == 0)
                        continue;

                struct recorded *process = process_new(marked, (pid_t)marked->tgid, marked->uid);
                if (!process)
                        return -ENOMEM;
                TAILQ_INSERT_HEAD(&recorder->live, process, link);
                for (unsigned number = 0; number < marked->n_tables; number++) {
                        recorder->slot_is_taken[marked->tables[number]] = true;
                        charge_add(&process->charge, &recorder->broker->accounts, NULL, process->uid,
                                   RESOURCE_MEMORY, table_size(number), &error);
                }
        }
        return 0;
}

static void free_list(struct recorded_list *list)
{
        for (struct recorded *process = TAILQ_FIRST(list), *next; process; process = next) {
                next = TAILQ_NEXT(process, link);
                process_free(process);
        }
}

void processes_free(struct recorder *recorder)
{
        free_list(&recorder->live);
        free_list(&recorder->ended);
        free_list(&recorder->retired);
}
