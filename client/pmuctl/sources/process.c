/*
 * Running processes (-p) or threads (-t) as the target.
 *
 * The total of a process comes from counters that its new threads inherit, so it misses nothing, but the
 * kernel gives only their sum. So for --per-thread each thread has counters of its own too, from when it is
 * found. What the total has beyond those is the "rest": the start of new threads, those that were never
 * found, and children.
 */
#include <poll.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "base/text.h"
#include "client/pmuctl/sources/threads.h"
#include "client/pmuctl/verb.h"

#define NAMED_MAX 256
#define CHECK_NS (20 * NS_PER_MS)
#define SEARCH_NS (2 * NS_PER_MS) /* for new threads */
#define CHECKS_SHARE 20           /* they take no more of the time than one part in this many */

/* One number of -p or -t. */
struct named {
        pid_t pid, tid; /* the second is 0 for a process */
        int pidfd;      /* a process's */
        uint64_t privileges;
};

struct process {
        const struct options *options;
        struct named named[NAMED_MAX];
        size_t n_named;
        struct connection *connection;
        struct threads total, own;
        struct command_counters granted; /* only describes the events */
        struct feed_delta sockets;
        uint64_t ahead[PMUD_MAX_EVENTS]; /* what the threads' own counters have shown before the total did */
        int timer;
        struct rlimit files;
        bool has_rest, searches, is_spoiled;
};

static int fail_missing(const struct options *options, pid_t number, struct pmud_error *error)
{
        return pmud_fail(error, -ESRCH, "no-thread", "there is no %s %d, or it has ended; ps -eL lists them",
                         options->pids ? "process" : "thread", number);
}

static int add_named(struct process *process, pid_t number, struct pmud_error *error)
{
        const struct options *options = process->options;
        struct named named = { thread_process(number), options->pids ? 0 : number, -1 };

        for (size_t i = 0; i < process->n_named; i++)
                if ((process->named[i].tid ?: process->named[i].pid) == number)
                        return 0;
        if (process->n_named == NAMED_MAX)
                return fail_usage(error, "more than %d are named; name fewer", NAMED_MAX);
        if (named.pid == 0)
                return fail_missing(options, number, error);
        if (options->pids && named.pid != number)
                return fail_usage(error, "%d is a thread of process %d; use -t %d, or -p %d", number,
                                  named.pid, number, named.pid);
        if (options->pids && (named.pidfd = (int)syscall(SYS_pidfd_open, number, 0)) < 0)
                return errno == ESRCH ? fail_missing(options, number, error)
                                      : pmud_fail_system(error, -errno, "watch the process");
        process->named[process->n_named++] = named;
        return 0;
}

static int parse_named(struct process *process, struct pmud_error *error)
{
        const struct options *options = process->options;
        CLEANUP(freep) char *list = strdup(options->pids ?: options->tids);
        int r = list ? 0 : pmud_fail_memory(error);

        if (options->pids && options->tids)
                return fail_usage(error, "-p and -t are both given; count processes or threads");
        for (char *rest = list, *word; r == 0 && (word = strsep(&rest, ","));) {
                uint64_t number;

                r = parse_number(word, options->pids ? "pid" : "tid", 1, INT32_MAX, &number, error)
                            ?: add_named(process, (pid_t)number, error);
        }
        return r;
}

static bool has_ended(const struct named *named)
{
        return named->tid ? !thread_is_alive(named->pid, named->tid)
                          : poll(&(struct pollfd){ named->pidfd, POLLIN }, 1, 0) > 0;
}

static int add_threads(struct process *process, struct threads *threads, struct pmud_error *error)
{
        for (const struct named *named = process->named; named < process->named + process->n_named; named++) {
                size_t before = threads->count;
                int r = named->tid         ? threads_add(threads, named->pid, named->tid, error)
                        : threads->inherit ? threads_cover(threads, named->pid, error)
                                           : threads_update(threads, named->pid, error);

                /* A process that is still there has not given its number to another meanwhile. */
                if (r == -ESRCH || (r >= 0 && (threads->count == before || has_ended(named))))
                        return fail_missing(process->options, named->tid ?: named->pid, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

/* The grant has to outlast its thread. */
static int keep_description(struct process *process, const struct thread *thread, struct pmud_error *error)
{
        if (!thread)
                return pmud_fail_protocol(error);

        const ProtobufCMessage *reply = thread->counters->frame.message;
        CLEANUP(freep) uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(reply));
        struct command_counters *granted = &process->granted;

        if (!bytes || pmud_frame_decode(reply->descriptor, bytes, protobuf_c_message_pack(reply, bytes),
                                        &granted->frame) < 0)
                return pmud_fail_memory(error);
        granted->events = pmud_counters_of(frame_reply(&granted->frame)->grant->counters, &granted->n_events);
        return 0;
}

/* A total that had the threads' own counters multiplexed would cost more than it tells. */
static int find_room_for_total(struct process *process, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(process->options, &reply, error);
        unsigned taken = 0;

        if (r < 0)
                return r;
        for (size_t i = 0; i < process->granted.n_events; i++)
                taken += process->granted.events[i].parts > 0 &&
                         !type_is_software(process->granted.events[i].id.encoding.type);

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        for (size_t i = 0; i < status->n_cores; i++)
                if (2 * taken > status->cores[i]->counters) {
                        say("what new threads count before they are found is unavailable: that takes a second "
                            "counter for each event; name at most %u of the PMU's",
                            status->cores[i]->counters / 2);
                        return 0;
                }
        return add_threads(process, &process->total, error);
}

static int open_process(void *self, struct stat_run *run, struct pmud_error *error)
{
        struct process *process = self;
        const struct options *options = process->options = run->options;
        struct threads *first = options->pids && !options->per_thread ? &process->total : &process->own;

        process->has_rest = process->searches = options->pids && options->per_thread;
        getrlimit(RLIMIT_NOFILE, &process->files);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ process->files.rlim_max, process->files.rlim_max });
        process->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
        if (process->timer < 0)
                return pmud_fail_system(error, -errno, "make a timer");

        int r = parse_named(process, error)
                        ?: pmud_connection_get(&process->connection, options->socket, error);
        if (r < 0)
                return r;
        process->total = (struct threads){ process->connection, run->events, true };
        process->own = (struct threads){ process->connection, run->events, false };
        if ((r = add_threads(process, first, error)) < 0 ||
            (r = keep_description(process, first->items, error)) < 0 ||
            (process->has_rest && (r = find_room_for_total(process, error)) < 0))
                return r;
        for (struct named *named = process->named; named < process->named + process->n_named; named++)
                named->privileges = thread_privileges(named->pid, named->tid ?: named->pid);
        return sockets_open(&process->sockets, &process->granted, run, error);
}

/* The counters have run since they were opened. The total is read first here and last later, so it spans the
 * others. */
static int start_process(void *self, struct pmud_error *error)
{
        struct process *process = self;
        int r = threads_read(&process->total, false, error) ?: threads_read(&process->own, false, error);

        threads_reset(&process->total);
        threads_reset(&process->own);
        return r;
}

/* The kernel detaches the counters from a thread that execs a privileged program, and no count shows it. */
static void check_counters(struct process *process)
{
        if (!process->is_spoiled &&
            (threads_were_revoked(&process->total) || threads_were_revoked(&process->own))) {
                say("the counters were revoked; pmud's log says by whom");
                process->is_spoiled = true;
        }
        for (size_t i = 0; !process->is_spoiled && i < process->n_named; i++) {
                const struct named *named = &process->named[i];
                uint64_t now = thread_privileges(named->pid, named->tid ?: named->pid);

                process->is_spoiled =
                        now && named->privileges && now != named->privileges && !has_ended(named);
                if (process->is_spoiled)
                        say("process %d has changed its privileges, and at a setuid program the kernel detaches "
                            "counters; count it again",
                            named->pid);
        }
}

static int watch_process(void *self)
{
        struct process *process = self;
        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        struct pmud_error error;
        size_t alive = 0;

        check_counters(process);
        if (process->is_spoiled)
                return -1;
        for (const struct named *named = process->named; named < process->named + process->n_named; named++) {
                if (has_ended(named))
                        continue;
                alive++;
                if (process->searches && threads_update(&process->own, named->pid, &error) < 0) {
                        say("further threads are not shown by themselves: %s", error.message);
                        process->searches = false;
                }
        }

        uint64_t wait_ns = MAX(process->searches ? SEARCH_NS : CHECK_NS,
                               MIN(CHECKS_SHARE * (clock_ns(CLOCK_MONOTONIC) - start_ns), NS_PER_S / 2));
        timerfd_settime(process->timer, 0, &(struct itimerspec){ .it_value.tv_nsec = (long)wait_ns }, NULL);
        return alive > 0 ? process->timer : -1;
}

/* A thread that has not run has truly counted nothing. */
static void add_counts(struct count *sums, const struct thread *threads, size_t n_threads)
{
        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++) {
                sums[i].has_run = true;
                for (const struct thread *thread = threads; thread < threads + n_threads; thread++) {
                        sums[i].value += thread->counts[i].value;
                        sums[i].enabled += thread->counts[i].enabled;
                        sums[i].running += thread->counts[i].running;
                }
        }
}

static int add_rest(struct process *process, const struct stat_run *run, struct report *report,
                    struct pmud_error *error)
{
        struct count total[PMUD_MAX_EVENTS] = { 0 }, own[PMUD_MAX_EVENTS] = { 0 },
                     rest[PMUD_MAX_EVENTS] = { 0 };

        add_counts(total, process->total.items, process->total.count);
        add_counts(own, process->own.items, process->own.count);
        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++) {
                uint64_t shown = own[i].value + process->ahead[i];

                process->ahead[i] = 0;
                if (process->total.count == 0 || count_share(&total[i]) < 1 || count_share(&own[i]) < 1)
                        continue;
                rest[i].has_run = true;
                rest[i].value = total[i].value - MIN(shown, total[i].value);
                rest[i].enabled = rest[i].running = total[i].running - MIN(own[i].running, total[i].running);
                process->ahead[i] = shown - MIN(shown, total[i].value);
        }
        return add_rows(report, &(struct target){ TARGET_THREAD }, &process->granted,
                        process->is_spoiled ? NULL : rest, NULL, run, error);
}

static int add_each_thread(struct process *process, const struct stat_run *run, struct report *report,
                           struct pmud_error *error)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        int r = 0;

        for (size_t i = 0; r == 0 && i < process->own.count; i++) {
                const struct thread *thread = &process->own.items[i];
                struct target target = { TARGET_THREAD, .pid = (uint32_t)thread->pid,
                                         .tid = (uint32_t)thread->tid };
                struct count counts[PMUD_MAX_EVENTS] = { 0 };
                size_t first = report->n_rows;

                text_copy(target.label, sizeof(target.label), thread->name);
                add_counts(counts, thread, 1);
                r = add_rows(report, &target, &process->granted, process->is_spoiled ? NULL : counts,
                             i == 0 ? &process->sockets : NULL, run, error);
                for (struct row **row = report->rows + first;
                     thread->found_ns && row < report->rows + report->n_rows; row++)
                        if ((*row)->target.kind == TARGET_THREAD) {
                                (*row)->is_late = true;
                                (*row)->elapsed_ns = MIN(now - thread->found_ns, run->elapsed_ns);
                        }
        }
        return r < 0 || !process->has_rest ? r : add_rest(process, run, report, error);
}

static int add_sum(struct process *process, const struct stat_run *run, struct report *report,
                   struct pmud_error *error)
{
        const struct threads *threads = process->options->pids ? &process->total : &process->own;
        struct target target = { process->options->pids ? TARGET_PROCESS : TARGET_THREADS };
        struct count counts[PMUD_MAX_EVENTS] = { 0 };

        if (process->n_named == 1) {
                target.pid = (uint32_t)process->named->pid;
                target.tid = (uint32_t)process->named->tid;
        }
        add_counts(counts, threads->items, threads->count);
        return add_rows(report, &target, &process->granted, process->is_spoiled ? NULL : counts,
                        &process->sockets, run, error);
}

static int read_process(void *self, const struct stat_run *run, struct report *report,
                        struct pmud_error *error)
{
        struct process *process = self;
        int r = threads_read(&process->own, run->is_over, error)
                        ?: threads_read(&process->total, run->is_over, error);

        if (r < 0)
                return r;
        check_counters(process);
        sockets_advance(&process->sockets);
        r = process->options->per_thread ? add_each_thread(process, run, report, error)
                                         : add_sum(process, run, report, error);
        threads_reset(&process->own);
        threads_reset(&process->total);
        return r;
}

static void close_process(void *self)
{
        struct process *process = self;

        threads_clear(&process->own);
        threads_clear(&process->total);
        pmud_frame_clear(&process->granted.frame);
        feed_delta_close(&process->sockets);
        pmud_connection_putp(&process->connection);
        while (process->n_named > 0)
                closep(&process->named[--process->n_named].pidfd);
        closep(&process->timer);
        setrlimit(RLIMIT_NOFILE, &process->files);
}

const struct stat_target stat_process = {
        .options = OPTION_PID | OPTION_TIDS,
        .software_events = "task-clock,page-faults",
        .size = sizeof(struct process),
        .open = open_process,
        .start = start_process,
        .watch = watch_process,
        .read = read_process,
        .close = close_process,
};
