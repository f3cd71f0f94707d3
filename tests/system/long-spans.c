/* long-spans MODE: once its stacks are being taken, runs quick spans and a few slow ones in known functions.
 */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/util.h"
#include "client/libpmud/scope.h"
#include "client/preload/internal.h"

#define QUICK_SPANS 2000
#define SLOW_SPANS 6

/* By CPU time, so that a busy machine takes no samples away. The clock's system call is rare. */
#define WORK(name)                                                                 \
        static __attribute__((noinline)) void name(uint64_t us)                    \
        {                                                                          \
                for (uint64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + us * 1000; \
                     clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)                     \
                        for (volatile int i = 0; i < 20000 + __LINE__; i++)        \
                                continue;                                          \
        }

WORK(rare_work)
WORK(first_piece)
WORK(last_piece)
WORK(other_task)
WORK(outside_spans)

static __attribute__((noinline)) void rare_sleep(void)
{
        usleep(100000);
        __asm__ volatile("");
}

static void wait_until_watched(void)
{
        for (int tries = 0; tries < 6000; tries++) {
                usleep(10000);
                PMUD_SCOPE("waiting");
                if (pmud_this_thread.n_watched > 0)
                        return;
        }
        fputs("nobody took this process's stacks\n", stderr);
        exit(1);
}

static void run_quick_spans(void)
{
        for (int i = 0; i < QUICK_SPANS; i++) {
                PMUD_SCOPE("request");
                PMUD_SCOPE("inner");
        }
}

static void run_short(void)
{
        for (int i = 0; i < SLOW_SPANS; i++) {
                outside_spans(5000);
                PMUD_SCOPE("request");
                rare_work(2000);
        }
}

static void run_nested(void)
{
        PMUD_SCOPE("request");

        first_piece(30000);
        {
                PMUD_SCOPE("inner");
                rare_sleep();
        }
        last_piece(30000);
}

static void *end_task(void *span)
{
        wait_until_watched();
        pmud_span_resume(span);
        last_piece(30000);
        pmud_span_end(span);
        return NULL;
}

/* The slow task moves to another thread, and a second task runs while it is paused. */
static void run_tasks(void)
{
        struct pmud_span slow, other;
        pthread_t thread;

        pmud_span_begin(&slow, "request");
        first_piece(30000);
        pmud_span_pause(&slow);
        pmud_span_begin(&other, "inner");
        other_task(30000);
        pmud_span_end(&other);
        pthread_create(&thread, NULL, end_task, &slow);
        pthread_join(thread, NULL);
}

/* All of this region's spans are first spans, which pmuctl judges. */
static void run_few(void)
{
        for (int i = 0; i < 12; i++) {
                PMUD_SCOPE("few");

                if (i == 3)
                        rare_sleep();
                if (i == 7)
                        rare_work(30000);
        }
}

/* Each child's very first span blocks at once, and the viewer is 20 ms late. */
static void run_forks(void)
{
        for (int i = 0; i < SLOW_SPANS; i++) {
                kill(getppid(), SIGSTOP);
                if (fork() != 0) {
                        usleep(20000);
                        kill(getppid(), SIGCONT);
                        wait(NULL);
                        continue;
                }
                for (int span = 0; span < 12; span++) {
                        PMUD_SCOPE("forked");

                        if (span == 0)
                                rare_sleep();
                }
                _exit(0);
        }
}

/* While the viewer stands still, large stacks fill its buffer. */
static void run_unread(void)
{
        char large[24000];
        PMUD_SCOPE("request");

        /* Otherwise a compiler may leave out the array. */
        __asm__ volatile("" : : "r"(large) : "memory");
        kill(getppid(), SIGSTOP);
        rare_work(800000);
        kill(getppid(), SIGCONT);
        rare_work(100000);
}

static void pretend_to_wait(enum breadth breadth, int fd, const char *stack)
{
        struct wait wait = { breadth, fd };

        turns_before_wait(&wait, stack);
        turns_after_wait(&wait);
}

/* --loop drops the turns of start-up code and of handlers. While one counts as open, all time is captured. */
static void run_dropped_turns(void)
{
        char stack[3] = "";

        turns_start();
        pretend_to_wait(ONE_FD, 3, &stack[1]);
        pretend_to_wait(EPOLL, 4, &stack[2]);
        pretend_to_wait(EPOLL, 5, &stack[0]);
        pretend_to_wait(EPOLL, 4, &stack[2]);
        if (pmud_this_thread.n_watched > 1) {
                fprintf(stderr, "%u turns are open\n", pmud_this_thread.n_watched);
                exit(1);
        }
}

static void run_until_ended(void)
{
        for (int i = 0; i < 1200; i++) {
                run_quick_spans();
                PMUD_SCOPE("request");
                rare_sleep();
        }
}

/* Each thread sleeps in one span of 128, so that those are all slow. */
static void *sleep_often(void *count)
{
        wait_until_watched();
        for (uintptr_t i = 0; i < (uintptr_t)count * 128; i++) {
                PMUD_SCOPE("request");

                if (i % 128 == 127)
                        usleep(2000);
        }
        return NULL;
}

/* For the benchmark: about $SLOW_SPANS slow spans. */
static void run_many(void)
{
        pthread_t threads[20];
        uintptr_t each = strtoul(getenv("SLOW_SPANS") ?: "0", NULL, 10) / ARRAY_SIZE(threads);

        for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
                pthread_create(&threads[i], NULL, sleep_often, (void *)each);
        for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
                pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
        static const struct {
                const char *name;
                void (*run)(void);
        } modes[] = {
                { "short", run_short }, { "nested", run_nested }, { "tasks", run_tasks },
                { "few", run_few },     { "unread", run_unread }, { "lasting", run_until_ended },
                { "many", run_many },   { "forks", run_forks },   { "turns", run_dropped_turns },
        };

        for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(modes); i++)
                if (strcmp(argv[1], modes[i].name) == 0) {
                        wait_until_watched();
                        run_quick_spans();
                        modes[i].run();
                        return 0;
                }
        return 2;
}
