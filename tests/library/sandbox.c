/*
 * After its first scope, a thread installs a filter that kills the process for any system call. It runs in a
 * child, which the case watches through shared memory and the child's region file.
 */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

#include "tests/library/own-file.h"

/* The daemon looks for threads that ask for an invitation several times in this long. */
#define DAEMON_LOOKS_MS 400

static pid_t child;
static struct {
        _Atomic uint64_t spans; /* of the filtered thread */
        _Atomic pid_t tid;
        atomic_bool start_unfiltered, stop, has_ended;
} * shared;

static void check_alive(void)
{
        int status;

        if (waitpid(child, &status, WNOHANG) != 0)
                fail("the child has ended: %s", strsignal(WTERMSIG(status)));
}

#define await(condition) check_soon((check_alive(), (condition)))

static void spin_ticks(uint64_t ticks)
{
        for (uint64_t start = pmud_ticks(); pmud_ticks() - start < ticks;)
                continue;
}

/* Names keep coming, also beyond their limit, and some spans are far slower than the rest. */
static void run_round(unsigned round)
{
        struct pmud_span span;
        char name[16];

        PMUD_SCOPE("filtered");
        pmud_tag(round);
        snprintf(name, sizeof(name), "n%u", round % (PMUD_MAX_SCOPES + 10));
        pmud_span_begin(&span, name);
        pmud_span_pause(&span);
        spin_ticks(round % 100 ? 100 : 100000);
        pmud_span_resume(&span);
        pmud_span_end(&span);
        shared->spans += 2;
}

/* The C library's own end of a thread makes system calls, so this stays behind libpmud's key destructor. */
static pthread_key_t last_key;

static void stay_in_last_round(void *value)
{
        static unsigned rounds;

        if (++rounds < PTHREAD_DESTRUCTOR_ITERATIONS) {
                pthread_setspecific(last_key, value);
                return;
        }
        run_scope("filtered");
        shared->spans++;
        for (;;)
                shared->has_ended = true;
}

static void *run_filtered(void *unused)
{
        check_equal(pthread_key_create(&last_key, stay_in_last_round), 0);
        check_equal(pthread_setspecific(last_key, &last_key), 0);
        run_scope("filtered");
        run_scope("unfiltered");
        shared->spans += 2;

        pid_t tid = gettid();
        forbid_system_calls();
        shared->tid = tid;
        for (unsigned round = 0; !shared->stop; round++)
                run_round(round);
        return NULL;
}

static void run_child(void *unused)
{
        pthread_t thread;

        check_equal(pthread_create(&thread, NULL, run_filtered, NULL), 0);
        for (;; sleep_ms(1))
                if (shared->start_unfiltered)
                        run_scope("unfiltered");
}

static void start_sandbox(void)
{
        shared = shared_memory(sizeof(*shared));
        child = start_child(run_child, NULL);
        await(shared->spans > 4 * (uint64_t)PMUD_MAX_SCOPES);
}

static void check_all_spans_count(void)
{
        shared->stop = true;
        await(shared->has_ended);

        check_call(kill(child, SIGSTOP));
        check_call(waitpid(child, NULL, WUNTRACED));

        struct recorded all = recorded_by(child, NULL);
        uint64_t unfiltered = recorded_by(child, "unfiltered").spans - 1;
        check_equal(all.spans + all.dropped + all.unplaced - unfiltered, shared->spans);
        check(all.header.unplaced[UNPLACED_TOO_MANY_NAMES] > 0);
        end_process(child, SIGKILL);
}

static void await_asking(void)
{
        await(recorded_by(child, NULL).header.invitations.asking_tid == (uint32_t)shared->tid);
        sleep_ms(DAEMON_LOOKS_MS);
}

/* The daemon passes the filtered thread over, and serves the other. */
static void check_only_the_unfiltered_is_invited(void)
{
        await_asking();
        shared->start_unfiltered = true;
        await(recorded_by(child, "unfiltered").with_lease > 0);
        /* The other's table serves it too, since finding an entry takes no system call. */
        if (has_recorder()) {
                await(recorded_by(child, "filtered").with_lease > 0);
        } else
                check_equal(recorded_by(child, "filtered").with_lease, 0);
}

static void with_no_daemon(void)
{
        start_sandbox();
        check_all_spans_count();
}

static void with_a_running_daemon(void)
{
        start_chosen_instance();
        start_sandbox();
        check_only_the_unfiltered_is_invited();
        check_all_spans_count();
}

static void with_a_daemon_that_is_stopped_and_then_killed(void)
{
        start_chosen_instance();
        check_call(kill(daemon_pid, SIGSTOP));
        start_sandbox();
        check_call(kill(daemon_pid, SIGCONT));
        await_asking();
        end_process(daemon_pid, SIGKILL);

        uint64_t before = shared->spans;
        await(shared->spans > before);
        check_all_spans_count();
}

static void with_a_late_daemon(void)
{
        start_sandbox();
        start_busy_instance();
        check_only_the_unfiltered_is_invited();
        check_all_spans_count();
}

static void with_a_lease_that_is_revoked(void)
{
        /* Without a PMU, only the rings give `auto` anything to revoke. */
        spawn_instance(WITHOUT_THE_RECORDER, NULL);
        await_instance();
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        start_sandbox();
        check(recorded_by(child, "filtered").with_lease > 0);
        output_of("\"$PMUCTL\" revoke %s", ask("list", ".[0].id"));
        await_asking();
        check_text(recorded_by(child, NULL).header.problem.reason, "revoked");
        check_all_spans_count();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                OWN_DAEMON_CASE(with_no_daemon),
                OWN_DAEMON_CASE(with_a_running_daemon),
                OWN_DAEMON_CASE(with_a_daemon_that_is_stopped_and_then_killed),
                OWN_DAEMON_CASE(with_a_late_daemon),
                OWN_DAEMON_CASE(with_a_lease_that_is_revoked),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
