/* pmuctl stat on a running process that starts threads meanwhile, and on whole CPUs. For --exact. */
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/harness/arch.h"
#include "tests/harness/tasks.h"

#define OLD_THREADS 2
#define NEW_THREADS 4
#define THREADS (OLD_THREADS + NEW_THREADS)
#define TURNS 1000000
#define OVERHEAD 20000 /* of starting and ending the threads */

static int go[2], done[2], ready[2];
static unsigned turns;

static void *work(void *is_old)
{
        char byte = 'x';

        if (is_old)
                check(write(ready[1], &byte, 1) == 1 && read(go[0], &byte, 1) == 1);
        spin(turns);
        check(write(done[1], &byte, 1) == 1);
        return NULL;
}

static void serve(void *unused)
{
        pthread_t thread;
        char byte = 'x';

        check_call(prctl(PR_SET_DUMPABLE, 1));
        for (unsigned i = 0; i < OLD_THREADS; i++)
                check_equal(pthread_create(&thread, NULL, work, &byte), 0);
        check(write(ready[1], &byte, 1) == 1 && read(go[0], &byte, 1) == 1);
        for (unsigned i = 0; i < NEW_THREADS; i++)
                check_equal(pthread_create(&thread, NULL, work, NULL), 0);
        pause();
}

/* The command lets the process go, and ends when all its threads have looped. */
static int64_t count(unsigned n_turns, const char *options, const char *filter)
{
        turns = n_turns;
        check(pipe(go) == 0 && pipe(done) == 0 && pipe(ready) == 0);

        pid_t pid = start_child(serve, NULL);
        for (unsigned i = 0; i <= OLD_THREADS; i++)
                check(read(ready[0], &(char){ 0 }, 1) == 1);
        /* The C library's start of a thread takes a few instructions more if the new thread preempts it. */
        root_output_of(text("chrt --all-tasks --fifo --pid 1 %d", pid));
        sleep_ms(100);

        const char *sum = output_of("pmuctl stat --json -e instructions -p %d %s "
                                    "bash -c 'printf %%0%dd 0 >&%d; read -N %d <&%d; sleep 0.1' | jq %s",
                                    pid, options, OLD_THREADS + 1, go[1], THREADS, done[0], filter);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        note("%u turns, with \"%s\": %s", n_turns, options, sum);
        return strtoll(sum, NULL, 10);
}

static void is_exact_for_a_process_that_starts_threads(void)
{
        int64_t once = count(TURNS, "", "'.[0].value'"), loops = (int64_t)THREADS * SPIN_LENGTH * TURNS;

        check_range(once, loops, loops + OVERHEAD);
        check_equal(count(3 * TURNS, "", "'.[0].value'") - once, 2 * loops);
        check_equal(count(TURNS, "--per-thread", "'map(.value) | add'"), once);
        check_equal(count(TURNS, "-I 20", "-s 'map(.value) | add'"), once);
}

static void shows_the_loop_of_each_thread_that_was_there(void)
{
        check_equal(
                count(TURNS, "--per-thread",
                      text("'map(select(.tid and (.late | not) and .value >= %d and .value < %d)) | length'",
                           SPIN_LENGTH * TURNS, SPIN_LENGTH * TURNS + OVERHEAD)),
                OLD_THREADS);
}

static void metrics_go_with_each_target(void)
{
        check_equal(count(TURNS, "-M ipc", "'.[-1] | select(.scope == \"process\") | .value | round'"), 1);
        check_text(
                output_of("pmuctl stat --json -a -M ipc true | jq -c '.[-1] | [.scope, (.value | round)]'"),
                "[\"cpu\",1]");
}

/* The Arm boards have no cache events. */
static void details_are_whole_in_passes(void)
{
        check_text(output_of("pmuctl stat --json -ddd --passes true 2>/dev/null | "
                             "jq 'length > 4 and all(.state == \"whole\")'"),
                   "true");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(is_exact_for_a_process_that_starts_threads, EXACT),
                CASE(shows_the_loop_of_each_thread_that_was_there, EXACT),
                CASE(metrics_go_with_each_target, EXACT),
                CASE(details_are_whole_in_passes, BY_NAME),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
