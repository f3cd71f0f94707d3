/*
 * bench-first-scope DAEMON-PID: how much longer a short thread and a forked child take with one scope than
 * without, from their start until they have been waited for. Rounds with and without take turns, and a figure
 * is the median of the rounds, so other load on the machine meets both alike.
 */
#include <pmud.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/bench/measure.h"

#define ROUNDS 201
#define TASKS 20 /* threads or children in a round, one after the other */

enum {
        ELAPSED,
        ON_CPU,
        IN_DAEMON,
        N_CLOCKS
};

static clockid_t daemon_clock;

static void *serve(void *name)
{
        if (name) {
                PMUD_SCOPE(name);
        }
        return NULL;
}

static void run_thread(const char *name)
{
        pthread_t thread;

        MUST(pthread_create(&thread, NULL, serve, (void *)name) == 0 && pthread_join(thread, NULL) == 0);
}

static void run_child(const char *name)
{
        pid_t child = fork();
        int status;

        if (child == 0) {
                serve((void *)name);
                _exit(0);
        }
        MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/* In microseconds. */
static void read_clocks(double now[N_CLOCKS])
{
        struct rusage children;

        MUST(getrusage(RUSAGE_CHILDREN, &children) == 0);
        now[ELAPSED] = (double)clock_ns(CLOCK_MONOTONIC) / 1e3;
        now[ON_CPU] = (double)clock_ns(CLOCK_PROCESS_CPUTIME_ID) / 1e3 +
                      (double)(children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1e6 +
                      (double)(children.ru_utime.tv_usec + children.ru_stime.tv_usec);
        now[IN_DAEMON] = (double)clock_ns(daemon_clock) / 1e3;
}

static int compare(const void *a, const void *b)
{
        return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS])
{
        qsort(values, ROUNDS, sizeof(*values), compare);
        return values[ROUNDS / 2];
}

static void print_comparison(double without[ROUNDS], double with[ROUNDS])
{
        double ratios[ROUNDS];

        for (unsigned round = 0; round < ROUNDS; round++)
                ratios[round] = with[round] / without[round];
        printf(" %8.1f %8.1f %6.2f", median(without), median(with), median(ratios));
}

/* A span that is lost costs less, so the row ends with how many pmuctl shows. */
static void print_recorded(const char *name)
{
        char command[256], *arguments[] = { "sh", "-c", command, NULL };
        pid_t shell;

        snprintf(command, sizeof(command),
                 "printf '  %%s of %d\\n' $(pmuctl explain --pid %d --json %s | jq 'map(.count) | add + 0')",
                 ROUNDS * TASKS, getpid(), name);
        fflush(stdout);
        MUST(posix_spawnp(&shell, "sh", NULL, NULL, arguments, environ) == 0 && waitpid(shell, NULL, 0) > 0);
}

static void measure(const char *title, void (*run)(const char *name), const char *name)
{
        double taken[2][N_CLOCKS][ROUNDS], first[N_CLOCKS], before[N_CLOCKS], after[N_CLOCKS];

        read_clocks(first);
        for (unsigned round = 0; round < ROUNDS; round++)
                for (unsigned half = 0; half < 2; half++) {
                        bool with_scope = (round + half) % 2;

                        read_clocks(before);
                        for (unsigned i = 0; i < TASKS; i++)
                                run(with_scope ? name : NULL);
                        read_clocks(after);
                        for (unsigned clock = 0; clock < N_CLOCKS; clock++)
                                taken[with_scope][clock][round] = (after[clock] - before[clock]) / TASKS;
                        /* What the daemon still has to do must not slow the next round. */
                        usleep(2000);
                }
        read_clocks(after);

        printf("%-32s", title);
        print_comparison(taken[false][ELAPSED], taken[true][ELAPSED]);
        print_comparison(taken[false][ON_CPU], taken[true][ON_CPU]);
        printf(" %8.1f", (after[IN_DAEMON] - first[IN_DAEMON]) / (ROUNDS * TASKS));
        print_recorded(name);
}

int main(int argc, char **argv)
{
        if (argc != 2 || clock_getcpuclockid((pid_t)strtol(argv[1], NULL, 10), &daemon_clock) != 0)
                errx(2, "usage: bench-first-scope DAEMON-PID");

        printf("%-32s %24s %24s %8s\n", "", "elapsed", "on a CPU", "pmud's");
        printf("%-32s %8s %8s %6s %8s %8s %6s %8s  %s\n", "us, and a first scope", "without", "with", "ratio",
               "without", "with", "ratio", "CPU", "recorded");
        measure("a forked child", run_child, "child");
        measure("a short thread", run_thread, "thread");
        measure("a child of a parent with scopes", run_child, "later-child");
        return 0;
}
