/*
 * Running processes (-p) or threads (-t) as a source.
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

#include "base/text.h"
#include "client/pmuctl/options.h"
#include "client/pmuctl/sources/counters.h"

#define NAMED_MAX 256
#define CHECK_NS (20 * NS_PER_MS)
#define SEARCH_NS (2 * NS_PER_MS) /* for new threads */
#define CHECKS_SHARE 20           /* checks take at most one part in this many of the time */

/* A process that -p names, or a thread that -t names. */
struct named {
        pid_t pid, tid; /* tid is 0 for a process */
        int pidfd;      /* -1 for a thread */
        uint64_t privileges;
        bool had_children; /* at the open. Those are not counted, so its children's time says nothing */
        uint64_t user_ns;  /* at the open */
};

struct process {
        const struct options *options;
        struct named named[NAMED_MAX];
        size_t n_named;
        struct connection *connection;
        struct threads total, own;
        struct pmud_page_counter events[PMUD_MAX_EVENTS];
        size_t n_events;
        struct feed_delta uncore;
        struct coverage coverage;        /* of the total */
        uint64_t user_ns;                /* of all processes, from the open to the latest sample */
        uint64_t ahead[PMUD_MAX_EVENTS]; /* what the threads' own counters have shown before the total did */
        uint64_t check_ns;               /* when to look at the processes again */
        struct rlimit files;
        bool has_rest, finds_threads, is_invalid;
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

                /* Check afterwards that it is alive, since otherwise its pid may have been reused meanwhile.
                 */
                if (r == -ESRCH || (r >= 0 && (threads->count == before || has_ended(named))))
                        return fail_missing(process->options, named->tid ?: named->pid, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

/* Copies the description of the events from a thread's grant, which is freed when that thread ends. */
static int keep_description(struct process *process, const struct thread *thread, struct pmud_error *error)
{
        if (!thread)
                return pmud_fail_protocol(error);
        process->n_events = thread->counters->n_events;
        memcpy(process->events, thread->counters->events, process->n_events * sizeof(process->events[0]));
        return 0;
}

/* Opens the total beside the threads' own counters, unless the kernel would then multiplex them. */
static int find_room_for_total(struct process *process, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(process->options, &reply, error);
        unsigned taken = 0;

        if (r < 0)
                return r;
        for (size_t i = 0; i < process->n_events; i++)
                taken += process->events[i].parts > 0 &&
                         !type_is_software(process->events[i].id.encoding.type);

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

static int open_process(struct source *source, struct pmud_error *error)
{
        struct process *process = source->state;
        const struct options *options = process->options = source->options;
        struct threads *first =
                options->pids && !options->output.per_thread ? &process->total : &process->own;

        process->has_rest = process->finds_threads = options->pids && options->output.per_thread;
        getrlimit(RLIMIT_NOFILE, &process->files);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ process->files.rlim_max, process->files.rlim_max });

        int r = parse_named(process, error)
                        ?: pmud_connection_get(&process->connection, options->socket, error);
        if (r < 0)
                return r;
        process->total = (struct threads){ process->connection, source->events, true };
        process->own = (struct threads){ process->connection, source->events, false };
        if ((r = add_threads(process, first, error)) < 0 ||
            (r = keep_description(process, first->items, error)) < 0 ||
            (process->has_rest && (r = find_room_for_total(process, error)) < 0))
                return r;
        for (struct named *named = process->named; named < process->named + process->n_named; named++)
                named->privileges = thread_privileges(named->pid, named->tid ?: named->pid);

        /* Drop what was counted during the open. The total is read first now and last later, so that it
         * covers the threads' own counts. */
        r = uncore_feed_open(&process->uncore, process->events, process->n_events, source, error)
                    ?: threads_read(&process->total, false, error) ?: threads_read(&process->own, false, error);
        threads_reset(&process->total);
        threads_reset(&process->own);
        for (struct named *named = process->named; named < process->named + process->n_named; named++) {
                named->had_children = threads_have_children(&process->total, named->pid);
                named->user_ns = process_user_ns(named->pid, !named->had_children);
        }
        return r;
}

/* The kernel detaches the counters from a thread that execs a privileged program, and no count shows it. */
static void check_counters(struct process *process)
{
        if (!process->is_invalid &&
            (threads_were_revoked(&process->total) || threads_were_revoked(&process->own))) {
                say("the counters were revoked; pmud's log says by whom");
                process->is_invalid = true;
        }
        for (size_t i = 0; !process->is_invalid && i < process->n_named; i++) {
                const struct named *named = &process->named[i];
                uint64_t now = thread_privileges(named->pid, named->tid ?: named->pid);

                process->is_invalid =
                        now && named->privileges && now != named->privileges && !has_ended(named);
                if (process->is_invalid)
                        say("process %d has changed its privileges, and at a setuid program the kernel detaches "
                            "counters; count it again",
                            named->pid);
                else if ((process->is_invalid = threads_may_lack_one(&process->total, named->pid)))
                        say("process %d may have been starting a thread while pmuctl attached, and that thread "
                            "would lack counters; count it again",
                            named->pid);
        }
}

static void set_process_wait(const struct source *source, struct source_wait *wait)
{
        wait->wake_ns = ((const struct process *)source->state)->check_ns;
}

/* Looks for processes that have ended, and with --per-thread for new threads. */
static int update_process(struct source *source, struct pmud_error *error)
{
        struct process *process = source->state;
        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        struct pmud_error why;

        check_counters(process);
        source->has_ended = true;
        for (size_t i = 0; !process->is_invalid && i < process->n_named; i++) {
                if (has_ended(&process->named[i]))
                        continue;
                source->has_ended = false;
                if (process->finds_threads &&
                    threads_update(&process->own, process->named[i].pid, &why) < 0) {
                        say("further threads are not shown by themselves: %s", why.message);
                        process->finds_threads = false;
                }
        }

        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        process->check_ns = now + MAX(process->finds_threads ? SEARCH_NS : CHECK_NS,
                                      MIN(CHECKS_SHARE * (now - start_ns), NS_PER_S / 2));
        return 0;
}

/* A thread that has not run has truly counted nothing. */
static void add_counts(struct count *sums, const struct thread *threads, size_t n_threads)
{
        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++) {
                sums[i].has_run = true;
                for (size_t at = 0; at < n_threads; at++) {
                        sums[i].value += threads[at].counts[i].value;
                        sums[i].enabled += threads[at].counts[i].enabled;
                        sums[i].running += threads[at].counts[i].running;
                }
        }
}

static void add_total(struct count *sums, struct process *process)
{
        add_counts(sums, process->total.items, process->total.count);
        if (!process->is_invalid)
                coverage_check(&process->coverage, sums, process->user_ns);
}

static int add_rest(struct process *process, const struct source *source, struct pmud_error *error)
{
        struct count total[PMUD_MAX_EVENTS] = { 0 }, own[PMUD_MAX_EVENTS] = { 0 },
                     rest[PMUD_MAX_EVENTS] = { 0 };

        add_total(total, process);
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
        return add_event_rows(&(struct target){ TARGET_THREAD }, process->events, process->n_events,
                              process->is_invalid ? NULL : rest, NULL, source, error);
}

static int add_each_thread(struct process *process, const struct source *source, struct pmud_error *error)
{
        const struct report *report = source->report;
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
                r = add_event_rows(&target, process->events, process->n_events,
                                   process->is_invalid ? NULL : counts, i == 0 ? &process->uncore : NULL,
                                   source, error);
                for (struct row **row = report->rows + first;
                     thread->found_ns && row < report->rows + report->n_rows; row++)
                        if ((*row)->target.kind == TARGET_THREAD) {
                                (*row)->is_late = true;
                                (*row)->elapsed_ns = MIN(now - thread->found_ns, source->loop->elapsed_ns);
                        }
        }
        return r < 0 || !process->has_rest ? r : add_rest(process, source, error);
}

static int add_sum(struct process *process, const struct source *source, struct pmud_error *error)
{
        struct target target = { process->options->pids ? TARGET_PROCESS : TARGET_THREADS };
        struct count counts[PMUD_MAX_EVENTS] = { 0 };

        if (process->n_named == 1) {
                target.pid = (uint32_t)process->named->pid;
                target.tid = (uint32_t)process->named->tid;
        }
        if (process->options->pids)
                add_total(counts, process);
        else
                add_counts(counts, process->own.items, process->own.count);
        return add_event_rows(&target, process->events, process->n_events,
                              process->is_invalid ? NULL : counts, &process->uncore, source, error);
}

static uint64_t user_ns_since_open(const struct process *process)
{
        uint64_t sum = 0;

        for (const struct named *named = process->named; named < process->named + process->n_named; named++) {
                uint64_t now = process_user_ns(named->pid, !named->had_children);

                /* The number of a process that has gone may be another's by now. */
                if (now > named->user_ns && named->pidfd >= 0 &&
                    (syscall(SYS_pidfd_send_signal, named->pidfd, 0, NULL, 0) == 0 || errno != ESRCH))
                        sum += now - named->user_ns;
        }
        return sum;
}

static int sample_process(struct source *source, struct pmud_error *error)
{
        struct process *process = source->state;

        process->user_ns = user_ns_since_open(process);

        int r = threads_read(&process->own, source->loop->is_last, error)
                        ?: threads_read(&process->total, source->loop->is_last, error);

        if (r < 0)
                return r;
        check_counters(process);
        feed_delta_advance_or_say(&process->uncore);
        r = process->options->output.per_thread ? add_each_thread(process, source, error)
                                                : add_sum(process, source, error);
        threads_reset(&process->own);
        threads_reset(&process->total);
        return r;
}

static void close_process(struct source *source)
{
        struct process *process = source->state;

        threads_clear(&process->own);
        threads_clear(&process->total);
        feed_delta_close(&process->uncore);
        pmud_connection_putp(&process->connection);
        while (process->n_named > 0)
                closep(&process->named[--process->n_named].pidfd);
        setrlimit(RLIMIT_NOFILE, &process->files);
}

const struct source_kind source_process = {
        .size = sizeof(struct process),
        .open = open_process,
        .sample = sample_process,
        .close = close_process,
        .set_wait = set_process_wait,
        .update = update_process,
};
