#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/counters.h"

#define EXEC_TRIES 10
#define COVER_TRIES 200
#define COVER_REQUESTS (THREADS_MAX + 4096)
#define CLONE_CPU_NS NS_PER_MS /* far more than starting a thread takes */
#define CLONE_WAIT_NS NS_PER_S
#define CLONE_POLL_US 200

struct status {
        pid_t process;
        bool has_memory;
        uint64_t privileges;
};

/* The status file's owner is part of `privileges`, since it shows whether the thread is dumpable. */
static struct status read_status(pid_t pid, pid_t tid)
{
        struct status status = { 0 };
        CLEANUP(freep) char *line = NULL;
        struct stat about;
        size_t size = 0;
        char path[64];

        snprintf(path, sizeof(path), "/proc/%d/task/%d/status", pid, tid);
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        if (!file || fstat(fileno(file), &about) < 0)
                return status;

        status.privileges = TEXT_HASH_START + about.st_uid;
        while (!status.has_memory && getline(&line, &size, file) > 0)
                if (strncmp(line, "Tgid:", 5) == 0)
                        status.process = (pid_t)strtol(line + 5, NULL, 10);
                else if (strncmp(line, "Uid:", 4) == 0 || strncmp(line, "Gid:", 4) == 0)
                        status.privileges = text_hash(status.privileges, line);
                else if (strncmp(line, "VmSize:", 7) == 0)
                        status.has_memory = true;
        return status;
}

pid_t thread_process(pid_t tid)
{
        return read_status(tid, tid).process;
}

uint64_t thread_privileges(pid_t pid, pid_t tid)
{
        struct status status = read_status(pid, tid);

        return status.has_memory ? status.privileges : 0;
}

/* The letter that ps(1) shows. X for a thread that has gone, and ? if it is not known. */
static char thread_state(pid_t pid, pid_t tid)
{
        char path[64], text[256];

        snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, tid);

        int r = pmud_file_read(AT_FDCWD, path, text, sizeof(text));
        const char *state = r < 0 ? NULL : strrchr(text, ')');
        if (state && state[1])
                return state[2];
        return state || r == -ENOENT || r == -ESRCH ? 'X' : '?';
}

bool thread_is_alive(pid_t pid, pid_t tid)
{
        return !strchr("ZX", thread_state(pid, tid));
}

/*
 * A clone copies its caller's counters early, and shows the new thread only at its end. No file says that one
 * is under way, but it is over once the caller has slept interruptibly, stopped, ended or run for long.
 */
static bool may_be_cloning(const struct thread *thread)
{
        return strchr("RD", thread_state(thread->pid, thread->tid)) && thread->counters->frame.n_fds > 1 &&
               command_counters_ran_ns(thread->counters) < CLONE_CPU_NS;
}

static void close_counters(struct thread *thread)
{
        if (thread->counters)
                pmud_frame_clear(&thread->counters->frame);
        free(take_pointer(&thread->counters));
}

static void take_name(struct thread *thread)
{
        struct formatted name = format_thread((uint32_t)thread->pid, (uint32_t)thread->tid);

        if (name.text[0])
                snprintf(thread->name, sizeof(thread->name), "%s", name.text);
}

static int ask_for_thread(const struct threads *threads, struct thread *thread, struct pmud_error *error)
{
        Pmud__Wire__Running running = PMUD__WIRE__RUNNING__INIT;
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        /* Any fd answers the challenge. The daemon closes a socket at once, but needs a thread for a file. */
        CLEANUP(closep) int any = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        int r = -EAGAIN;

        if (any < 0)
                return pmud_fail_system(error, -errno, "ask for a thread's counters");
        running.pid = (uint32_t)thread->pid;
        running.tid = (uint32_t)thread->tid;
        running.has_inherit = true;
        running.inherit = threads->inherit;
        open.events = (char *)threads->events;
        open.label = (char *)"pmuctl stat";
        open.has_command = open.command = true;
        open.running = &running;

        /* A process that a shell has just started may well be caught in its exec. */
        for (unsigned i = 0; r == -EAGAIN && i < EXEC_TRIES; i++) {
                pmud_frame_clear(&thread->counters->frame);
                r = pmud_connection_open(threads->connection, &open, any, 0, &thread->counters->frame, error);
        }
        return r < 0 ? r : command_counters_take_grant(thread->counters, error);
}

int threads_add(struct threads *threads, pid_t pid, pid_t tid, struct pmud_error *error)
{
        if (threads->count == THREADS_MAX)
                return pmud_fail(error, -E2BIG, "too-many-threads",
                                 "stat counts at most %d threads; name some with -t", THREADS_MAX);

        struct thread *thread = APPEND(threads->items, threads->count);
        if (!thread)
                return pmud_fail_memory(error);
        *thread = (struct thread){ pid, tid, calloc(1, sizeof(*thread->counters)) };

        int r = thread->counters ? ask_for_thread(threads, thread, error) : pmud_fail_memory(error);
        if (r < 0) {
                close_counters(thread);
                threads->count--;
                return r;
        }
        thread->found_ns = clock_ns(CLOCK_MONOTONIC);
        thread->may_be_cloning = threads->inherit && may_be_cloning(thread);
        take_name(thread);
        return 0;
}

/* A reused tid has several entries, of which at most one has counters. */
static int compare_threads(const void *a, const void *b)
{
        const struct thread *one = a, *other = b;

        return COMPARE(one->tid, other->tid) ?: COMPARE(!!one->counters, !!other->counters);
}

struct tids {
        pid_t *items;
        size_t count;
};

static void tids_clear(struct tids *tids)
{
        free(tids->items);
}

/* Lists the live threads that have no counters, oldest first, and marks those that have. */
static int list_new(struct threads *threads, pid_t pid, struct tids *new, struct pmud_error *error)
{
        struct thread key = { .counters = &(struct command_counters){ .n_events = 0 } };
        const struct dirent *entry;
        char path[32];

        if (threads->count > 0)
                qsort(threads->items, threads->count, sizeof(key), compare_threads);
        for (size_t i = 0; i < threads->count; i++)
                threads->items[i].is_listed = false;

        snprintf(path, sizeof(path), "/proc/%d/task", pid);
        CLEANUP(closedirp) DIR *folder = opendir(path);
        if (!folder)
                return errno == ENOENT || errno == ESRCH
                               ? 0
                               : pmud_fail_system(error, -errno, "list the threads");
        while ((entry = readdir(folder))) {
                key.tid = (pid_t)strtol(entry->d_name, NULL, 10);

                struct thread *known = threads->count ? bsearch(&key, threads->items, threads->count,
                                                                sizeof(key), compare_threads)
                                                      : NULL;
                if (known)
                        known->is_listed = true;
                /* Only the first thread stays listed as a zombie. */
                if (known || key.tid == 0 || (key.tid == pid && !thread_is_alive(pid, pid)))
                        continue;

                pid_t *added = APPEND(new->items, new->count);
                if (!added)
                        return pmud_fail_memory(error);
                *added = key.tid;
        }
        return 0;
}

/* Adds the oldest threads last, since they are the likeliest to start more. Returns how many were listed. */
static int add_all(struct threads *threads, pid_t pid, const struct tids *tids, struct pmud_error *error)
{
        for (size_t i = tids->count; i-- > 0;) {
                int r = threads_add(threads, pid, tids->items[i], error);

                if (r < 0 && r != -ESRCH)
                        return r;
        }
        return (int)tids->count;
}

int threads_update(struct threads *threads, pid_t pid, struct pmud_error *error)
{
        CLEANUP(tids_clear) struct tids new = { 0 };
        int r = list_new(threads, pid, &new, error);

        for (size_t i = 0; r == 0 && i < threads->count; i++) {
                struct thread *thread = &threads->items[i];

                if (thread->pid != pid || !thread->counters)
                        continue;
                /* A thread names itself just after its start. */
                if (thread->found_ns && clock_ns(CLOCK_MONOTONIC) - thread->found_ns < NS_PER_S / 10)
                        take_name(thread);
                if (thread->is_listed || thread_is_alive(pid, thread->tid))
                        continue;
                if (command_counters_were_revoked(thread->counters))
                        continue;
                r = command_counters_read(thread->counters, thread->counts, true, error);
                close_counters(thread);
        }
        return r < 0 ? r : add_all(threads, pid, &new, error);
}

struct clones {
        bool any_open;  /* a clone from before its caller's counters may still be under way */
        bool any_moved; /* such a caller has run, so its new thread may be there by now */
};

static struct clones check_clones(struct threads *threads, pid_t pid)
{
        struct clones clones = { 0 };

        for (size_t i = 0; i < threads->count; i++) {
                struct thread *thread = &threads->items[i];

                if (thread->pid != pid || !thread->may_be_cloning)
                        continue;
                thread->may_be_cloning = may_be_cloning(thread);
                clones.any_open |= thread->may_be_cloning;
                clones.any_moved |= command_counters_ran_ns(thread->counters) > 0;
        }
        return clones;
}

bool threads_may_lack_one(struct threads *threads, pid_t pid)
{
        CLEANUP(tids_clear) struct tids new = { 0 };

        return check_clones(threads, pid).any_moved &&
               (list_new(threads, pid, &new, NULL) < 0 || new.count > 0);
}

/*
 * A thread that appears while others get their counters may have inherited some, or not, and nothing tells
 * which. But only a thread that has run since it got its counters can have passed them on, and closing them
 * takes them from its offspring too. So those are closed and opened again, with the new threads', until no
 * new one appears. A listing can skip a thread when another ends meanwhile, so it takes two that show nothing
 * new. Both come after the clones that were under way, unless those take too long to wait for.
 */
int threads_cover(struct threads *threads, pid_t pid, struct pmud_error *error)
{
        uint64_t wait_until_ns = 0;

        for (size_t tries = 0, quiet = 0, asked = 0; tries < COVER_TRIES && asked < COVER_REQUESTS;) {
                CLEANUP(tids_clear) struct tids new = { 0 };
                CLEANUP(tids_clear) struct tids again = { 0 };
                bool waits = check_clones(threads, pid).any_open && clock_ns(CLOCK_MONOTONIC) < wait_until_ns;
                int r = list_new(threads, pid, &new, error);

                quiet = new.count == 0 && !waits ? quiet + 1 : 0;
                if (r < 0 || quiet == 2)
                        return r;
                if (new.count == 0) {
                        if (waits)
                                usleep(CLONE_POLL_US);
                        continue;
                }
                for (size_t i = 0; i < threads->count; i++) {
                        struct thread *thread = &threads->items[i];

                        if (thread->pid != pid || command_counters_ran_ns(thread->counters) == 0)
                                continue;

                        pid_t *added = APPEND(again.items, again.count);
                        if (!added)
                                return pmud_fail_memory(error);
                        *added = thread->tid;
                        /* The daemon has copies of the fds, which its reply shows to be closed. */
                        if ((r = command_counters_give_back(thread->counters, threads->connection, error)) <
                            0)
                                return r;
                        close_counters(thread);
                }
                threads_reset(threads);
                asked += new.count + again.count;
                if ((r = add_all(threads, pid, &new, error)) < 0 ||
                    (r = add_all(threads, pid, &again, error)) < 0)
                        return r;
                tries++;
                wait_until_ns = clock_ns(CLOCK_MONOTONIC) + CLONE_WAIT_NS;
        }
        return pmud_fail(error, -EBUSY, "busy",
                         "process %d starts threads too fast for each to get exactly one counter; "
                         "try again, or count its cgroup",
                         pid);
}

bool threads_have_children(const struct threads *threads, pid_t pid)
{
        char path[64], text[16];

        for (size_t i = 0; i < threads->count; i++) {
                const struct thread *thread = &threads->items[i];

                snprintf(path, sizeof(path), "/proc/%d/task/%d/children", pid, thread->tid);
                if (thread->pid == pid && pmud_file_read(AT_FDCWD, path, text, sizeof(text)) != 0)
                        return true;
        }
        return false;
}

int threads_read(struct threads *threads, bool is_last, struct pmud_error *error)
{
        int r = 0;

        for (size_t i = 0; is_last && i < threads->count; i++)
                if (threads->items[i].counters)
                        command_counters_stop(threads->items[i].counters);
        for (size_t i = 0; r == 0 && i < threads->count; i++)
                if (threads->items[i].counters)
                        r = command_counters_read(threads->items[i].counters, threads->items[i].counts,
                                                  is_last, error);
        if (threads->count > 0)
                qsort(threads->items, threads->count, sizeof(*threads->items), compare_threads);
        return r;
}

void threads_reset(struct threads *threads)
{
        size_t kept = 0;

        for (size_t i = 0; i < threads->count; i++) {
                struct thread *thread = &threads->items[i];

                memset(thread->counts, 0, sizeof(thread->counts));
                thread->found_ns = 0;
                if (thread->counters)
                        threads->items[kept++] = *thread;
        }
        threads->count = kept;
}

bool threads_were_revoked(const struct threads *threads)
{
        for (size_t i = 0; i < threads->count; i++)
                if (threads->items[i].counters && command_counters_were_revoked(threads->items[i].counters))
                        return true;
        return false;
}

void threads_clear(struct threads *threads)
{
        while (threads->count > 0)
                close_counters(&threads->items[--threads->count]);
        free(take_pointer(&threads->items));
}
