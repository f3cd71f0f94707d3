/* Under any limit, the library does its work or says why not, and the program goes on. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/library/own-file.h"

#define KIB ((rlim_t)1024)
#define MIB (1024 * KIB)
#define LEAST_STACK (PTHREAD_STACK_MIN + 16 * KIB) /* text() has buffers of that size in each stack */
#define NAMES 40
#define MANY_THREADS 10000
#define USUAL_FDS 1024

struct trial {
        int resource;
        rlim_t value;
        const char *above; /* the key in /proc/PID/status of what is in use, to which `value` is added */
        enum {
                NEVER,
                BEFORE,
                AFTER
        } locks; /* mlockall(2), from the first scope's point of view */
};

static bool has_daemon, has_feed;

static void set_limit(int resource, rlim_t value)
{
        check_call(setrlimit(resource, &(struct rlimit){ value, value }));
}

static void check_outcome(int r, const struct pmud_error *error, const char *what)
{
        if (r < 0 && (error->code != r || !error->reason[0] || !error->message[0]))
                fail("%s failed with %d, and did not say why", what, r);
}

/* Returns whether all could be opened. They stay open. */
static bool use_lease_and_feed(void)
{
        struct pmud_options options = patient_options(0);
        struct pmud_lease *lease;
        struct pmud_feed *feed = NULL;
        struct pmud_region *region = NULL;
        struct pmud_error error;
        uint64_t values[PMUD_MAX_EVENTS];

        check_outcome(pmud_lease_open(&lease, "ticks,page-faults,cpu-clock", &options, &error), &error,
                      "a lease");
        for (int i = 0; lease && i < NAMES; i++) {
                check_outcome(pmud_region_open(&region, lease, text("r%d", i), &error), &error, "a region");
                empty_span(region);
        }
        if (lease)
                check_equal(pmud_read(lease, values), 0);
        if (has_feed)
                check_outcome(pmud_feed_open(&feed, TSC, &options, &error), &error, "a feed");
        if (feed)
                check_soon(pmud_feed_read(feed, values, NULL) >= 0);
        return region && (feed || !has_feed);
}

static void *run_scopes(void *unused)
{
        for (int i = 0; i < NAMES; i++)
                run_scope(text("s%d", i));
        return NULL;
}

static pthread_barrier_t barrier;

static void *run_scopes_later(void *unused)
{
        pthread_barrier_wait(&barrier);
        return run_scopes(NULL);
}

static void start_small_thread(pthread_t *thread, void *(*function)(void *), size_t stack)
{
        pthread_attr_t attributes;

        check_equal(pthread_attr_init(&attributes), 0);
        check_equal(pthread_attr_setstacksize(&attributes, stack), 0);
        check_equal(pthread_create(thread, &attributes, function, NULL), 0);
        pthread_attr_destroy(&attributes);
}

/* It stops at its end, so that the case can read its file. */
static void run_under_limit(void *argument)
{
        const struct trial *trial = argument;
        pthread_t thread;

        /* Root is exempt from some limits. */
        if (geteuid() == 0)
                become(ALICE);
        check_call(prctl(PR_SET_DUMPABLE, 1));
        check_equal(pthread_barrier_init(&barrier, NULL, 2), 0);
        start_small_thread(&thread, run_scopes_later, LEAST_STACK + 64 * KIB);

        rlim_t in_use = trial->above ? process_status(getpid(), trial->above) * KIB : 0;
        struct rlimit limit;
        check_call(getrlimit(trial->resource, &limit));
        set_limit(trial->resource, MIN(in_use + trial->value, limit.rlim_max));

        /* These may fail, as they may without libpmud. */
        if (trial->locks == BEFORE)
                mlockall(MCL_FUTURE | (trial->above ? MCL_CURRENT : 0));
        run_scope("first");
        if (trial->locks == AFTER)
                mlockall(MCL_FUTURE | (trial->above ? MCL_CURRENT : 0));
        pthread_barrier_wait(&barrier);
        check_equal(pthread_join(thread, NULL), 0);
        run_scopes(NULL);
        use_lease_and_feed();
        raise(SIGSTOP);
}

static void try_limit(struct trial trial)
{
        pid_t child = start_child(run_under_limit, &trial);
        int status;

        check_call(waitpid(child, &status, WUNTRACED));
        if (!WIFSTOPPED(status))
                fail("limit %d at %ju: %s", trial.resource, (uintmax_t)trial.value,
                     strsignal(WTERMSIG(status)));

        struct recorded all = recorded_by(child, NULL);
        if (all.header.version)
                check_equal(all.spans + all.dropped + all.unplaced, 1 + 2 * NAMES);
        else if (has_daemon && trial.resource != RLIMIT_NOFILE)
                check_soon(strstr(ask(text("check --pid %d", (int)child), ".[].message"), "ulimit -"));
        end_process(child, SIGKILL);
}

static void try_all_limits(void)
{
        static const rlim_t sizes[] = { 0, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, 2 * MIB };

        has_feed = has_tsc_feed();
        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                try_limit((struct trial){ RLIMIT_FSIZE, sizes[i] });
                try_limit((struct trial){ RLIMIT_AS, sizes[i], "VmSize" });
                try_limit((struct trial){ RLIMIT_DATA, sizes[i], "VmData" });
                try_limit((struct trial){ RLIMIT_MEMLOCK, sizes[i], .locks = BEFORE });
                try_limit((struct trial){ RLIMIT_MEMLOCK, sizes[i], .locks = AFTER });
        }
        try_limit((struct trial){ RLIMIT_MEMLOCK, 2 * MIB, "VmSize", BEFORE });
        try_limit((struct trial){ RLIMIT_MEMLOCK, 2 * MIB, "VmSize", AFTER });
        for (rlim_t fds = 0; fds <= count_fds(getpid(), NULL) + 5; fds++)
                try_limit((struct trial){ RLIMIT_NOFILE, fds });
        try_limit((struct trial){ RLIMIT_NPROC, 0 });
        try_limit((struct trial){ RLIMIT_SIGPENDING, 0 });
        try_limit((struct trial){ RLIMIT_STACK, 0 });
}

static void every_limit_at_its_lowest_with_no_daemon(void)
{
        try_all_limits();
}

static void every_limit_at_its_lowest_with_a_daemon(void)
{
        start_chosen_instance();
        has_daemon = true;
        try_all_limits();
}

static void every_limit_at_its_lowest_with_named_events(void)
{
        check_call(setenv("PMUD_EVENTS", "ticks,task-clock,page-faults", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        every_limit_at_its_lowest_with_a_daemon();
}

static void *run_one_scope(void *unused)
{
        PMUD_SCOPE("request");
        return NULL;
}

static void a_first_scope_fits_the_least_stack(void)
{
        pthread_t thread;

        start_chosen_instance();
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        start_small_thread(&thread, run_one_scope, LEAST_STACK);
        check_equal(pthread_join(thread, NULL), 0);
        needs_every_return();
        check_equal(recorded_by(getpid(), "request").with_lease, 1);
}

static void a_process_that_had_no_fd_to_spare_records_from_its_next_thread_on(void)
{
        struct rlimit before;
        pthread_t thread;

        check_call(getrlimit(RLIMIT_NOFILE, &before));
        check_call(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, before.rlim_max }));
        run_scope("request");
        check_call(setrlimit(RLIMIT_NOFILE, &before));
        run_scope("request");
        start_small_thread(&thread, run_one_scope, LEAST_STACK);
        check_equal(pthread_join(thread, NULL), 0);
        run_scope("request");
        check_equal(recorded_by(getpid(), NULL).spans, 2);
        check_equal(recorded_by(getpid(), NULL).unplaced, 2);
}

static void one_that_had_none_for_the_socket_is_shown_from_its_next_thread_on(void)
{
        struct rlimit before;
        pthread_t thread;

        start_chosen_instance();

        int first_free = dup(STDERR_FILENO);
        check_call(close(first_free));
        check_call(getrlimit(RLIMIT_NOFILE, &before));
        check_call(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ first_free + 1, before.rlim_max }));
        run_scope("request");
        check_call(setrlimit(RLIMIT_NOFILE, &before));
        check_text(recorded_by(getpid(), NULL).header.problem.reason, "no-fds");
        start_small_thread(&thread, run_one_scope, LEAST_STACK);
        check_equal(pthread_join(thread, NULL), 0);
        check_text(ask("regions --merge", "map(.count)"), "[2]");
}

static sem_t has_run;

static void *run_one_and_stay(void *unused)
{
        run_one_scope(NULL);
        sem_post(&has_run);
        pause();
        return NULL;
}

static void start_staying_threads(unsigned count)
{
        pthread_t thread;

        check_call(sem_init(&has_run, 0, 0));
        for (unsigned i = 0; i < count; i++)
                start_small_thread(&thread, run_one_and_stay, LEAST_STACK);
        for (unsigned i = 0; i < count; i++)
                check_call(sem_wait(&has_run));
}

/* Room for 200 threads would be 800 MiB, if there were no limit. */
static void check_leaves_most_of(int resource, const char *key, rlim_t room)
{
        /* The threads' stacks and their guard pages are the program's own. */
        rlim_t before = process_status(getpid(), key) * KIB + 200 * (LEAST_STACK + getpagesize());

        set_limit(resource, before + room);
        start_staying_threads(200);
        check_equal(recorded_by(getpid(), NULL).spans, 200);
        check_range(process_status(getpid(), key) * KIB - before, 0, room / 2);
}

static void room_for_threads_takes_a_share_of_the_address_space(void)
{
        check_leaves_most_of(RLIMIT_AS, "VmSize", 256 * MIB);
}

static void room_for_threads_takes_a_share_of_the_data(void)
{
        check_leaves_most_of(RLIMIT_DATA, "VmData", 64 * MIB);
}

static void run_many_threads(void *unused)
{
        unsigned fds = count_fds(getpid(), NULL) - 1; /* but for that of the listing */

        set_limit(RLIMIT_NOFILE, USUAL_FDS);
        set_limit(RLIMIT_MEMLOCK, 64 * KIB);
        if (geteuid() == 0)
                become(ALICE);
        start_staying_threads(MANY_THREADS);
        while (dup(STDERR_FILENO) >= 0)
                fds++;
        check_range(fds, USUAL_FDS - 2, USUAL_FDS);
        raise(SIGSTOP);
}

static void ten_thousand_threads_leave_the_program_its_fds(void)
{
        start_chosen_instance();

        pid_t child = start_child(run_many_threads, NULL);
        check_call(waitpid(child, NULL, WUNTRACED));
        check_equal(recorded_by(child, "request").spans, MANY_THREADS);
        check_text(ask("regions --merge", "map([.count, .dropped])"), text("[[%d,0]]", MANY_THREADS));
        end_process(child, SIGKILL);
}

static void use_all_without_stdio(void *unused)
{
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
                close(fd);
        run_scope("request");
        check(use_lease_and_feed());
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
                check_equal(fcntl(fd, F_GETFD), -1);
        needs_every_return();
        check_equal(recorded_by(getpid(), "request").with_lease, 1);
}

static void no_fd_below_3_is_kept(void)
{
        start_chosen_instance();
        has_feed = has_tsc_feed();
        /* The second of these is read by read(2), and so keeps its fd. */
        check_call(setenv("PMUD_EVENTS", "ticks,cpu-clock", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        in_child(use_all_without_stdio, NULL);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                OWN_DAEMON_CASE(every_limit_at_its_lowest_with_no_daemon),
                OWN_DAEMON_CASE(every_limit_at_its_lowest_with_a_daemon),
                OWN_DAEMON_CASE(every_limit_at_its_lowest_with_named_events),
                OWN_DAEMON_CASE(a_first_scope_fits_the_least_stack),
                OWN_DAEMON_CASE(a_process_that_had_no_fd_to_spare_records_from_its_next_thread_on),
                OWN_DAEMON_CASE(one_that_had_none_for_the_socket_is_shown_from_its_next_thread_on),
                OWN_DAEMON_CASE(room_for_threads_takes_a_share_of_the_address_space),
                OWN_DAEMON_CASE(room_for_threads_takes_a_share_of_the_data),
                OWN_DAEMON_CASE(ten_thousand_threads_leave_the_program_its_fds),
                OWN_DAEMON_CASE(no_fd_below_3_is_kept),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
