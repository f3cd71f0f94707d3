/*
 * Gives viewers their streams of stacks, and keeps their watches (see watching.h). None of it survives a
 * restart.
 *
 * A viewer is "new" until a job has given the program its ring, and then "open". When its connection ends
 * it is "closed", until a job has taken the ring from the program, and then "retired". Whoever has the ring's
 * fd or mapping keeps its memory, so the user is charged until the last of those has gone.
 */
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "base/file.h"
#include "daemon/kernel/process.h"
#include "daemon/recorder/internal.h"

#define USER_VIEWERS_MAX 8
#define RETRY_MS 2
#define AWAIT_MS 250
#define GENERATIONS_MAX 64

struct watch_link {
        LIST_ENTRY(watch_link) link;
        struct process_watches *process;
        unsigned index; /* among the process's watches */
        int proof;      /* the viewer's /proc/PID/mem */
};

struct viewer {
        enum {
                VIEWER_NEW,
                VIEWER_OPEN,
                VIEWER_FAILED,
                VIEWER_CLOSED,
                VIEWER_RETIRED
        } state;
        uint32_t slot;
        uid_t uid;
        pid_t pid;
        uint64_t awaited_since_ns; /* by a new process; 0 if it has begun a watch since */
        int ring;
        int ring_users;          /* an epoll, which lists the ring for as long as anybody has that open */
        struct pmud_error error; /* why it has failed */
        struct charge charge;
        LIST_HEAD(, watch_link) watches;
};

#define VIEWERS_FOREACH(viewer, recorder)                    \
        for (unsigned slot = 1; slot < VIEWER_SLOTS; slot++) \
                if (((viewer) = (recorder)->viewers[slot]))

static struct watching *watching_of(const struct recorder *recorder)
{
        return recorder->stacks.mapping.data;
}

/* Takes the watch out of force. The program may still be using it, so its place stays taken. */
static void stop_watch(const struct watch_link *link)
{
        struct process_watches *process = link->process;
        bool is_watched = false;

        __atomic_store_n(&process->watches[link->index].viewer, 0, __ATOMIC_RELEASE);
        for (unsigned index = 0; index < WATCHES_MAX; index++)
                is_watched |= process->watches[index].viewer != 0;
        if (!is_watched)
                __atomic_store_n(&process->tgid, 0, __ATOMIC_RELEASE);
}

/* Only once the program has stopped using the watch, or its process has ended. */
static void free_watch(struct watch_link *link)
{
        stop_watch(link);
        link->process->watches[link->index] = (struct process_watch){ 0 };
        close(link->proof);
        LIST_REMOVE(link, link);
        free(link);
}

/* With NULL, those of all processes. */
static void free_watches(struct viewer *viewer, const struct process_watches *process)
{
        for (struct watch_link *link = LIST_FIRST(&viewer->watches), *next; link; link = next) {
                next = LIST_NEXT(link, link);
                if (!process || link->process == process)
                        free_watch(link);
        }
}

static void viewer_free(struct recorder *recorder, struct viewer *viewer)
{
        free_watches(viewer, NULL);
        closep(&viewer->ring);
        closep(&viewer->ring_users);
        charge_refund(&viewer->charge);
        recorder->viewers[viewer->slot] = NULL;
        free(viewer);
}

/* True if that is unknown. */
static bool has_ring_users(const struct viewer *viewer)
{
        char path[48], text[512];

        snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", viewer->ring_users);
        return pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0 || strstr(text, "tfd:");
}

void viewers_sweep(struct recorder *recorder)
{
        struct watching *watching = recorder->samplers.count > 0 ? watching_of(recorder) : NULL;
        bool has_watches = false;
        struct viewer *viewer;

        VIEWERS_FOREACH(viewer, recorder) {
                has_watches |= recorder->stacks_are_attached && viewer->state == VIEWER_OPEN &&
                               !LIST_EMPTY(&viewer->watches);
                if (viewer->state == VIEWER_RETIRED && !has_ring_users(viewer))
                        viewer_free(recorder, viewer);
        }
        /* A thread may have been allowed on more CPUs since its watch began. */
        for (int cpu = 0; watching && cpu < MIN(stack_program_count_cpus(), WATCHING_CPUS); cpu++)
                if (watching->cpus[cpu].is_used) {
                        watching->cpus[cpu].is_used = false;
                        if (has_watches)
                                samplers_add(&recorder->samplers, &recorder->stacks, cpu);
                }
        if (!has_watches)
                samplers_clear(&recorder->samplers);
}

void viewers_forget_process(struct recorder *recorder, const struct marked_process *marked)
{
        struct viewer *viewer;

        VIEWERS_FOREACH(viewer, recorder) {
                if (!LIST_EMPTY(&viewer->watches))
                        free_watches(viewer,
                                     &watching_of(recorder)->processes[marked - recorder->state->processes]);
        }
}

void viewers_free(struct recorder *recorder)
{
        struct viewer *viewer;

        samplers_clear(&recorder->samplers);
        VIEWERS_FOREACH(viewer, recorder) {
                viewer_free(recorder, viewer);
        }
        stack_program_close(&recorder->stacks);
}

bool viewers_exist(const struct recorder *recorder)
{
        const struct viewer *viewer;

        VIEWERS_FOREACH(viewer, recorder) {
                return true;
        }
        return false;
}

bool viewers_plan(struct recorder *recorder, struct viewer_job *job, bool serves)
{
        struct viewer *viewer;
        bool is_needed = false;

        *job = (struct viewer_job){ .ring = -1 };
        VIEWERS_FOREACH(viewer, recorder) {
                is_needed |= serves && viewer->state <= VIEWER_OPEN;
                if (serves && viewer->state == VIEWER_NEW)
                        job->added = slot;
                else if (viewer->state == VIEWER_CLOSED)
                        job->removed = slot;
        }
        job->attaches = is_needed && !recorder->stacks_are_attached;
        job->detaches = !is_needed && recorder->stacks_are_attached;
        recorder->stacks_are_attached &= is_needed;
        if (job->detaches)
                samplers_clear(&recorder->samplers);
        return is_needed;
}

void viewers_run(struct recorder *recorder, struct viewer_job *job)
{
        if (job->detaches)
                stack_program_detach(&recorder->stacks);
        if (job->removed && watching_of(recorder))
                stack_program_remove_viewer(&recorder->stacks, job->removed);
        if (job->attaches && stack_program_attach(&recorder->stacks, recorder->fds, &job->error) < 0)
                job->attaches = false;
        else if (job->added)
                job->ring = stack_program_add_viewer(&recorder->stacks, job->added, &job->error);
}

void viewers_take_results(struct recorder *recorder, struct viewer_job *job)
{
        struct viewer *viewer = recorder->viewers[job->removed];

        recorder->stacks_are_attached |= job->attaches;
        if (viewer) {
                free_watches(viewer, NULL);
                closep(&viewer->ring);
                viewer->state = VIEWER_RETIRED;
        }
        if ((viewer = recorder->viewers[job->added])) {
                viewer->ring = job->ring;
                if (viewer->state == VIEWER_NEW && job->ring >= 0)
                        viewer->state = VIEWER_OPEN;
        }
        /* Without the hooks nobody gets stacks. */
        VIEWERS_FOREACH(viewer, recorder) {
                if (job->error.code && viewer->state <= VIEWER_OPEN &&
                    (slot == job->added || !recorder->stacks_are_attached)) {
                        viewer->state = VIEWER_FAILED;
                        viewer->error = job->error;
                }
        }
}

static int add_viewer(struct viewer **ret, struct recorder *recorder, const struct caller *caller,
                      struct pmud_error *error)
{
        struct broker *broker = recorder->broker;
        unsigned free_slot = 0, n_own = 0;

        viewers_sweep(recorder);
        for (unsigned slot = 1; slot < VIEWER_SLOTS; slot++)
                if (!recorder->viewers[slot])
                        free_slot = slot;
                else
                        n_own += recorder->viewers[slot]->uid == caller->uid;
        if (!free_slot || n_own >= USER_VIEWERS_MAX)
                return pmud_fail(error, -ENOSPC, "no-stacks",
                                 "pmud gives stacks to %d viewers of one user, and to %d in all; end another "
                                 "`pmuctl explain` or `pmuctl top`",
                                 USER_VIEWERS_MAX, VIEWER_SLOTS - 1);

        struct viewer *viewer = recorder->viewers[free_slot] = malloc(sizeof(*viewer));
        if (!viewer)
                return pmud_fail_memory(error);
        *viewer = (struct viewer){ .slot = free_slot,
                                   .uid = caller->uid,
                                   .pid = caller->pid,
                                   .ring = -1,
                                   .ring_users = epoll_create1(EPOLL_CLOEXEC) };

        int r = viewer->ring_users < 0
                        ? pmud_fail_system(error, -errno, "take another viewer")
                        : charge_add(&viewer->charge, &broker->accounts, &broker->policy, caller->uid,
                                     RESOURCE_MEMORY, stack_program_viewer_size(), error);
        if (r < 0)
                viewer_free(recorder, viewer);
        else
                *ret = viewer;
        return r;
}

static int check_viewer(struct exchange *exchange, const struct viewer *viewer)
{
        const char *why_not = recorder_why_not(exchange->broker->recorder);
        const struct caller *caller = &exchange->caller;

        if (why_not)
                return pmud_fail(&exchange->error, -EOPNOTSUPP, "no-recorder", "%s", why_not);
        if (viewer && viewer->state == VIEWER_FAILED)
                return (exchange->error = viewer->error).code;
        return caller->rights & RIGHT(OBSERVE)
                       ? 0
                       : policy_require(caller->rights, RIGHT_LEASE, NULL, &exchange->error);
}

int recorder_open_stacks(struct exchange *exchange, struct viewer **own)
{
        struct recorder *recorder = exchange->broker->recorder;
        int r = check_viewer(exchange, *own);

        if (r < 0 || (!*own && (r = add_viewer(own, recorder, &exchange->caller, &exchange->error)) < 0))
                return r;

        const struct viewer *viewer = *own;
        if (viewer->state == VIEWER_NEW) {
                PUT(&exchange->reply, retry_ms, RETRY_MS);
                sd_event_source_set_enabled(recorder->after_reply, SD_EVENT_ONESHOT);
                return 0;
        }
        if (epoll_ctl(viewer->ring_users, EPOLL_CTL_ADD, viewer->ring, &(struct epoll_event){ 0 }) < 0 &&
            errno != EEXIST)
                return pmud_fail_system(&exchange->error, -errno, "take another viewer");
        exchange_add_fd(exchange, viewer->ring);
        exchange->borrowed_fds = true;
        return 0;
}

void recorder_close_stacks(struct broker *broker, struct viewer *viewer)
{
        const struct watch_link *link;

        if (!viewer)
                return;
        LIST_FOREACH(link, &viewer->watches, link)
                stop_watch(link);
        viewer->state = VIEWER_CLOSED;
        viewers_sweep(broker->recorder);
        sd_event_source_set_enabled(broker->recorder->after_reply, SD_EVENT_ONESHOT);
}

static int check_proof(struct exchange *exchange, pid_t pid)
{
        const struct frame *frame = exchange->frame;
        struct pmud_error *error = &exchange->error;
        int r = frame->n_fds == 1 ? stack_program_check_proof(&exchange->broker->recorder->stacks,
                                                              frame->fds[0], pid, exchange->caller.uid)
                                  : PROOF_FORGED;

        switch (r) {
        case PROOF_GOOD:
                return 0;
        case PROOF_FORGED:
                return pmud_fail(error, -EACCES, "bad-proof",
                                 "that is no /proc/PID/mem that you have opened; ask through pmuctl");
        case PROOF_STALE:
                return pmud_fail(
                        error, -ESRCH, "bad-proof",
                        "that /proc/PID/mem is not of process %d as it is now; if it has neither ended "
                        "nor called exec, run pmuctl in pmud's PID namespace",
                        pid);
        case PROOF_DENIED:
                return pmud_fail(error, -EACCES, "not-debuggable",
                                 "you may not debug process %d; run pmuctl as root", pid);
        case PROOF_32_BIT:
                return pmud_fail(error, -EOPNOTSUPP, "no-stacks",
                                 "process %d is a 32-bit program; stacks need a 64-bit build", pid);
        default:
                return pmud_fail_system(error, r, "check the right to debug");
        }
}

static int start_samplers(struct recorder *recorder, pid_t pid, struct pmud_error *error)
{
        struct cpus cpus;
        int r = 0;

        process_get_affinities(pid, &cpus);
        CPUS_FOREACH(cpu, &cpus)
                r = r ?: samplers_add(&recorder->samplers, &recorder->stacks, cpu);
        return r < 0 ? pmud_fail_system(error, r, "sample the CPUs") : 0;
}

int recorder_watch_stacks(struct exchange *exchange, struct viewer *viewer, uint64_t file, pid_t pid)
{
        struct recorder *recorder = exchange->broker->recorder;
        struct pmud_error *error = &exchange->error;
        int r = check_viewer(exchange, viewer);

        if (r < 0)
                return r;
        if (!viewer || viewer->state != VIEWER_OPEN)
                return pmud_fail(error, -EINVAL, "protocol",
                                 "there is no stream of stacks; ask for one first");
        if ((r = check_proof(exchange, pid)) < 0)
                return r;

        const struct recorded *recorded = process_find_live(recorder, pid);
        if (!recorded || !recorder->stacks_are_attached)
                return pmud_fail(error, -EAGAIN, "no-table",
                                 "process %d has no table of the recorder's; try again after its next scopes",
                                 pid);

        struct watching *watching = watching_of(recorder);
        struct process_watches *process = &watching->processes[recorded->marked - recorder->state->processes];
        struct process_watch *watch = NULL;
        for (struct process_watch *other = process->watches; other < process->watches + WATCHES_MAX; other++)
                if (other->viewer == viewer->slot) {
                        other->file = file;
                        return 0;
                } else if (!other->mm)
                        watch = watch ?: other;
        if (!watch)
                return pmud_fail(error, -ENOSPC, "no-stacks",
                                 "%d viewers take the stacks of process %d already; end one of them",
                                 WATCHES_MAX, pid);
        if ((r = start_samplers(recorder, pid, error)) < 0)
                return r;

        struct watch_link *link = malloc(sizeof(*link));
        if (!link)
                return pmud_fail_memory(error);
        *link = (struct watch_link){ .process = process,
                                     .index = watch - process->watches,
                                     .proof = take_fd(&exchange->frame->fds[0]) };
        LIST_INSERT_HEAD(&viewer->watches, link, link);
        viewer->awaited_since_ns = 0;

        *watch = (struct process_watch){ file, watching->proven.mm, watching->proven.opener };
        __atomic_store_n(&watch->viewer, viewer->slot, __ATOMIC_RELEASE);
        if (!process->tgid)
                process->since_ns = clock_ns(CLOCK_MONOTONIC);
        __atomic_store_n(&process->tgid, pid, __ATOMIC_RELEASE);
        return 0;
}

/* A viewer that has let a process wait in vain may be stopped, or lack the right. Nobody waits for it again.
 */
static bool may_await(struct viewer *viewer)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        viewer->awaited_since_ns = viewer->awaited_since_ns ?: now;
        return now - viewer->awaited_since_ns < AWAIT_MS * NS_PER_MS;
}

unsigned viewers_await(struct recorder *recorder, pid_t pid)
{
        struct viewer *viewer;
        long ancestor = pid;

        if (viewers_count(recorder) == 0)
                return 0;
        for (unsigned i = 0;
             i < GENERATIONS_MAX && thread_status((pid_t)ancestor, "PPid", &ancestor) == 0 && ancestor > 0;
             i++)
                VIEWERS_FOREACH(viewer, recorder)
                        if (viewer->state == VIEWER_OPEN && viewer->pid == ancestor && may_await(viewer))
                                return AWAIT_MS;
        return 0;
}

unsigned viewers_count(const struct recorder *recorder)
{
        const struct viewer *viewer;
        unsigned count = 0;

        VIEWERS_FOREACH(viewer, recorder) {
                count += viewer->state == VIEWER_OPEN;
        }
        return count;
}
