/*
 * Slow spans with a planted cause, which `pmuctl explain` must name. The cases need no PMU and change no
 * setting, so they also run natively. Those named traced_* need tracefs. Those named turned_off_* start a
 * daemon with `recorder = no`, and the one named absent_* needs an architecture that has none.
 */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/boards/served.h"
#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define SHORT_NS 10000
#define LONG_NS 10000000
/* A hypervisor may take the CPU away unseen, so outside a board a workload is tried again. */
#define NATIVE_TRIES 10
#define STORM_PERIOD_NS 10000 /* the least that the kernel allows */

/* Each has a bit in a span's tag. */
enum plant {
        SLEEP = 1 << 0,
        RIVAL = 1 << 1,
        FAULTS = 1 << 2,
        STORM = 1 << 3,
        WORK = 1 << 4,
        WOKEN = 1 << 5, /* the thread blocks, and the rival wakes it before it works */
};

static double turns_per_ns;
static int to_rival[2], storm;
static atomic_bool rival_is_done;
static sem_t woken;

static void work(uint64_t ns)
{
        spin((unsigned long)((double)ns * turns_per_ns) + 1);
}

struct order {
        uint64_t ns;
        bool wakes_first;
};

static void *be_rival(void *unused)
{
        for (struct order order; read(to_rival[0], &order, sizeof(order)) == sizeof(order);
             rival_is_done = true) {
                if (order.wakes_first) {
                        usleep(200);
                        sem_post(&woken);
                }
                work(order.ns);
        }
        return NULL;
}

/* Keeps other programs out of the spans, where that is allowed. The rival outranks this thread. */
static void set_up(void)
{
        /* Its timer interrupts this thread, and since it excludes both modes it takes no sample. */
        struct perf_event_attr timer = { .size = sizeof(timer),
                                         .type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_CPU_CLOCK,
                                         .sample_period = STORM_PERIOD_NS,
                                         .disabled = 1,
                                         .exclude_user = 1,
                                         .exclude_kernel = 1 };
        uint64_t least = UINT64_MAX;
        pthread_t rival;

        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        move_to(0, sched_getcpu());
        check_call(pipe(to_rival));
        check_call(sem_init(&woken, false, 0));
        check_call(storm = (int)syscall(SYS_perf_event_open, &timer, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
        check_equal(pthread_create(&rival, NULL, be_rival, NULL), 0);
        pthread_setschedparam(rival, SCHED_FIFO, &(struct sched_param){ 2 });
        sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 });

        for (int i = 0; i < 20; i++) {
                uint64_t start = clock_ns(CLOCK_MONOTONIC);

                spin(100000);
                start = clock_ns(CLOCK_MONOTONIC) - start;
                least = start < least ? start : least;
        }
        turns_per_ns = 100000.0 / (double)least;
}

static void lose_time(unsigned plants, uint64_t ns, volatile char *fresh)
{
        if (plants & SLEEP)
                check_call(nanosleep(&(struct timespec){ .tv_nsec = (long)ns }, NULL));
        if (plants & (RIVAL | WOKEN)) {
                struct order order = { ns, plants & WOKEN };

                rival_is_done = false;
                check_call(write(to_rival[1], &order, sizeof(order)));
                if (order.wakes_first)
                        check_call(sem_wait(&woken));
                while (!rival_is_done)
                        sched_yield();
        }
        if (plants & WORK)
                work(ns);
        for (uint64_t end = clock_ns(CLOCK_MONOTONIC) + ns;
             (plants & FAULTS) && clock_ns(CLOCK_MONOTONIC) < end;)
                for (int i = 0; i < 4; i++, fresh += getpagesize())
                        *fresh = 1;
}

/* A span of `ns`, and for each planted cause three times as much; at least 200 us, to outweigh a switch. */
static void run_span(const char *name, uint64_t ns, unsigned plants)
{
        uint64_t lost_ns = 3 * ns < 200000 ? 200000 : 3 * ns;
        size_t size = plants & FAULTS ? (lost_ns / 50 + 4) * getpagesize() : 0; /* no fault is that quick */
        char *fresh = size ? mmap(NULL, size, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                           : NULL;

        check(fresh != MAP_FAILED);
        if (fresh)
                madvise(fresh, size, MADV_NOHUGEPAGE);
        pmud_tag(plants);
        if (plants & STORM)
                check_call(ioctl(storm, PERF_EVENT_IOC_ENABLE, 0));
        {
                PMUD_SCOPE(name);
                work(ns);
                if (plants & ~STORM)
                        lose_time(plants, lost_ns, fresh);
        }
        if (plants & STORM)
                check_call(ioctl(storm, PERF_EVENT_IOC_DISABLE, 0));
        if (fresh)
                munmap(fresh, size);
}

/* The daemon also keeps the spans of earlier cases, as those of ended workers. */
static const char *explain_own(const char *region)
{
        return text("explain --pid %d %s", getpid(), region);
}

/* Returns "TAG:CAUSE[+SECOND]" for each planted span, by tag. The two causes are in alphabetical order. */
static const char *run_workload(const char *name, uint64_t ns, const unsigned *plants)
{
        unsigned between = ns == SHORT_NS ? 300 : 5;

        for (unsigned i = 0; i < 3 * between; i++)
                run_span(name, ns, 0);
        for (; *plants; plants++) {
                run_span(name, ns, *plants);
                for (unsigned i = 0; i < between; i++)
                        run_span(name, ns, 0);
        }
        return pmuctl(
                explain_own(name),
                ".[0].worst | map(select(.tag | tonumber > 0)) | sort_by(.tag | tonumber) | "
                "map(\"\\(.tag):\\([.cause, .second_cause // empty] | sort | join(\"+\"))\") | join(\" \")");
}

static void check_workload(uint64_t ns, const unsigned *plants, const char *wanted)
{
        char expected[256];
        const char *found = "";

        snprintf(expected, sizeof(expected), "%s", wanted);
        for (int tries = 0; tries < (board_is_exact ? 1 : NATIVE_TRIES) && strcmp(found, expected) != 0;
             tries++) {
                char name[32];

                snprintf(name, sizeof(name), "try-%d-%ju", tries, (uintmax_t)ns);
                found = run_workload(name, ns, plants);
        }
        check_text(found, expected);
}

/* Without a PMU, the counters tell only that the thread was running. */
static const char *cause_of_more_work(void)
{
        struct pmud_lease *lease = must_open("auto", 0);
        bool has_pmu = strcmp(must_describe(lease, pmud_lease_counters(lease) - 1).name, "instructions") == 0;

        pmud_lease_close(lease);
        check(has_pmu || !board_is_exact);
        return has_pmu ? "more-instructions" : "on-cpu";
}

static void check_each_cause(uint64_t ns)
{
        set_up();
        check_workload(
                ns, (const unsigned[]){ SLEEP, RIVAL, FAULTS, SLEEP | RIVAL, RIVAL | FAULTS, WORK, 0 },
                text("1:blocked 2:preempted 3:blocked+preempted 4:page-faults 6:page-faults+preempted 16:%s",
                     cause_of_more_work()));
}

static void spans_of_10_us_get_their_tags_and_causes(void)
{
        check_each_cause(SHORT_NS);
}

static void spans_of_10_ms_get_their_tags_and_causes(void)
{
        check_each_cause(LONG_NS);
}

static void traced_storms_of_interrupts_are_named(void)
{
        set_up();
        /* A short span meets only one or two, and on a busy machine other spans meet more by chance. */
        if (board_is_exact)
                check_workload(SHORT_NS, (const unsigned[]){ STORM, 0 }, "8:interrupts");
        check_workload(LONG_NS, (const unsigned[]){ STORM, 0 }, "8:interrupts");
}

static void more_work_and_a_sleep_in_one_span_are_both_named(void)
{
        set_up();
        check_workload(SHORT_NS, (const unsigned[]){ SLEEP | WORK, 0 }, "17:blocked+more-instructions");
}

static void an_even_workload_gets_no_confident_cause(void)
{
        set_up();
        for (unsigned i = 0; i < 5000; i++)
                run_span("short", SHORT_NS, 0);
        for (unsigned i = 0; i < 20; i++)
                run_span("long", LONG_NS, 0);
        check_text(pmuctl(explain_own(""), "map([.region, .leading_cause])"),
                   "[[\"long\",null],[\"short\",null]]");
}

static void a_wait_for_a_cpu_after_a_wake_up_is_preempted(void)
{
        need_recorder();
        set_up();
        check_workload(LONG_NS, (const unsigned[]){ WOKEN, 0 }, "32:preempted");
        check_text(pmuctl(explain_own(""), "any(.blocked_may_be_preempted)"), "false");
}

/* A command's output as one line, since pmuctl folds its text. */
static const char *unfolded(const char *command)
{
        return output_of("%s | tr -s '\\n ' ' '", command);
}

static void rings_say_that_blocked_may_be_a_wait_for_a_cpu(void)
{
        const char *const warning = "cannot be told from a wait for a CPU";
        const char *const shown = "blocked or preempted";

        set_up();
        check_workload(LONG_NS, (const unsigned[]){ WOKEN, 0 }, "32:blocked");
        check(has_mapping(PERF_MAPPING) && !has_mapping(TABLE_MAPPING));
        check_text(pmuctl("status", ".scopes_method"), "ring");

        check_text(pmuctl(explain_own(""), "all(.blocked_may_be_preempted)"), "true");
        check_contains(unfolded(text("pmuctl %s", explain_own(""))), warning);
        check_contains(unfolded("pmuctl metrics | grep '^# HELP pmud_region_slow'"), warning);

        /* It shows only a region's leading cause, which may be the time that a hypervisor took. */
        for (int tries = 1; tries < NATIVE_TRIES && !strstr(unfolded("pmuctl top"), shown); tries++)
                run_workload(text("top-%d", tries), LONG_NS, (const unsigned[]){ WOKEN, 0 });
        check_contains(unfolded("pmuctl top"), shown);
}

/* Even while a span has more switches than the ring holds, its time off the CPU is known. */
static void rings_call_a_span_of_many_switches_off_cpu(void)
{
        set_up();
        for (unsigned i = 0; i < 100; i++)
                run_span("many", SHORT_NS, 0);
        pmud_tag(4711);
        {
                PMUD_SCOPE("many");
                for (int i = 0; i < getpagesize() / 16; i++)
                        sleep_ms(1);
        }
        check_text(pmuctl(explain_own(""), ".[0].worst[0] | \"\\(.tag) \\(.cause)\""), "4711 off-cpu");
}

static void absent_recorder_leaves_the_rings(void)
{
        check_contains(pmuctl("status", ".scopes_note"), "no recorder");
        rings_say_that_blocked_may_be_a_wait_for_a_cpu();
}

static void turn_the_recorder_off(void)
{
        start_daemon(ADMIT_ALL "[counters]\nrecorder = no\n");
}

#define CASE_WITH_RINGS(function)                                                     \
        {                                                                             \
                .name = "turned_off_" #function, .run = (function), .flags = AS_ROOT, \
                .set_up = turn_the_recorder_off                                       \
        }

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(spans_of_10_us_get_their_tags_and_causes, AS_ROOT),
                CASE(spans_of_10_ms_get_their_tags_and_causes, AS_ROOT),
                CASE(traced_storms_of_interrupts_are_named, AS_ROOT | BY_NAME),
                CASE(more_work_and_a_sleep_in_one_span_are_both_named, AS_ROOT | EXACT),
                CASE(an_even_workload_gets_no_confident_cause, AS_ROOT | EXACT),
                CASE(a_wait_for_a_cpu_after_a_wake_up_is_preempted, AS_ROOT),
                CASE_WITH_RINGS(spans_of_10_us_get_their_tags_and_causes),
                CASE_WITH_RINGS(rings_say_that_blocked_may_be_a_wait_for_a_cpu),
                CASE_WITH_RINGS(rings_call_a_span_of_many_switches_off_cpu),
                CASE(absent_recorder_leaves_the_rings, AS_ROOT | BY_NAME),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
