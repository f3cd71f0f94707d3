/*
 * bench-overhead [KEY...]: what open counters add to a context switch and to a page fault, read or not. And
 * all that a default scope adds to a request that begins by blocking, and to the work of other processes.
 */
#include <math.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "proto/costs.h"
#include "tests/bench/counters.h"
#include "tests/bench/woken.h"

#define PAGES 256
/* So few that on a board some runs have no timer tick. */
#define LATE_REQUESTS 50
#define TABLE_TRIES 50
#define LASTING_US 200000
/* A thread has got all that `auto` will give it when it has been judged a few times. */
#define SETTLE_NS (3 * AUTO_PERIOD_NS)

/* The first write to a page of anonymous memory. */
static double time_fault(void)
{
        size_t page = (size_t)sysconf(_SC_PAGESIZE), size = PAGES * page;
        char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uint64_t least = UINT64_MAX;

        MUST(memory != MAP_FAILED);
        madvise(memory, size, MADV_NOHUGEPAGE); /* fails where there are no huge pages */
        for (int run = 0; run < RUNS; run++) {
                uint64_t span = clock_ns(CLOCK_MONOTONIC);

                for (size_t at = 0; at < size; at += page)
                        ((volatile char *)memory)[at] = 1;
                span = clock_ns(CLOCK_MONOTONIC) - span;
                least = span < least ? span : least;
                MUST(madvise(memory, size, MADV_DONTNEED) == 0);
        }
        munmap(memory, size);
        return (double)least / PAGES;
}

static double plain_fault(const char *unused)
{
        return time_fault();
}

/* For its first moments a lease costs more, while the daemon has its leader mapped. */
static struct pmud_lease *open_lasting_lease(const char *events, unsigned flags)
{
        struct pmud_lease *lease = open_lease(events, flags);

        usleep(LASTING_US);
        return lease;
}

static double added_by_lease(const char *events, unsigned flags)
{
        double plain = plain_switch(NULL);
        CLEANUP(close_lease) struct pmud_lease *lease = open_lasting_lease(events, flags);

        return lease ? time_switch() - plain : UNAVAILABLE;
}

static double added_to_switch(const char *events)
{
        return added_by_lease(events, 0);
}

/* Such a lease has plain counting events, which write no records. */
static double added_to_switch_by_read(const char *events)
{
        return added_by_lease(events, PMUD_NO_INLINE);
}

/* The events of a lease of TWO, which leave out the kernel, a hypervisor and guests, each with its page
 * mapped. */
static struct direct open_same_event(uint64_t config, int group)
{
        struct perf_event_attr attr = {
                .type = PERF_TYPE_HARDWARE,
                .config = config,
                .config1 = CONFIG1_INLINE,
                .pinned = group < 0,
                .exclude_kernel = 1,
                .exclude_hv = 1,
                .exclude_guest = 1,
        };
        int fd = open_perf_event(&attr, 0, -1, group);

        /* Some PMUs have no such filters. */
        return fd < 0 ? open_direct(config, group) : (struct direct){ fd, map_kernel_page(fd) };
}

static double added_to_switch_directly(const char *unused)
{
        double plain = plain_switch(NULL);
        CLEANUP(close_direct) struct direct leader = open_same_event(PERF_COUNT_HW_CPU_CYCLES, -1);
        CLEANUP(close_direct) struct direct sibling = open_same_event(PERF_COUNT_HW_INSTRUCTIONS, leader.fd);

        return leader.page && sibling.page ? time_switch() - plain : UNAVAILABLE;
}

static __attribute__((noinline)) double loop_whole_region(struct pmud_region *region)
{
        return MEASURE_WHOLE(pmud_region_begin(region); pmud_region_end(region));
}

static double whole_region(const char *events)
{
        plain_switch(NULL);

        CLEANUP(close_lease) struct pmud_lease *lease = open_lasting_lease(events, PMUD_REQUIRE_INLINE);
        struct pmud_region *empty;

        if (!lease)
                return UNAVAILABLE;
        MUST(pmud_region_open(&empty, lease, "empty", NULL) == 0);

        double figure = loop_whole_region(empty);
        MUST(count_spans(empty) == (uint64_t)RUNS * SWITCHES);
        return figure;
}

static double added_to_fault(const char *events)
{
        double plain = time_fault();
        CLEANUP(close_lease) struct pmud_lease *lease = open_lease(events, 0);

        return lease ? time_fault() - plain : UNAVAILABLE;
}

/* Nanoseconds for a request of each kind, and for a fault. */
struct work {
        double request, late_request, fault;
};

/* A partner in SCHED_BATCH never preempts, so each late request blocks until the partner wakes it. */
#define TIME_REQUESTS(...)                                                                          \
        ({                                                                                          \
                struct work work_ = { .request = TIME_SWITCHES(__VA_ARGS__) };                      \
                MUST(sched_setscheduler(partner, SCHED_BATCH, &(struct sched_param){ 0 }) == 0);    \
                work_.late_request = MEASURE(LATE_REQUESTS, ask_partner(ANSWER_LATE); __VA_ARGS__); \
                MUST(sched_setscheduler(partner, SCHED_OTHER, &(struct sched_param){ 0 }) == 0);    \
                work_;                                                                              \
        })

static void keep_least(struct work *least, struct work work)
{
        least->request = MIN(least->request, work.request);
        least->late_request = MIN(least->late_request, work.late_request);
        least->fault = MIN(least->fault, work.fault);
}

static struct work time_plain_work(void)
{
        struct work work = TIME_REQUESTS((void)0);

        work.fault = time_fault();
        return work;
}

static inline void read_usage(void)
{
        struct timespec on_cpu;
        struct rusage usage;

        MUST(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &on_cpu) == 0 && getrusage(RUSAGE_THREAD, &usage) == 0);
}

static struct work time_usage(void)
{
        return TIME_REQUESTS(read_usage(); read_usage());
}

static __attribute__((noinline)) void serve(void)
{
        PMUD_SCOPE("request");
}

/* The daemon attaches the recorder for the first scope. Where the rings serve, no table ever comes. */
static void await_table(void)
{
        char command[64];

        snprintf(command, sizeof(command), "grep -q bpf-map /proc/%d/maps", getpid());
        /* NOLINTNEXTLINE(cert-env33-c): the command is a constant */
        for (int tries = 0; tries < TABLE_TRIES && system(command) != 0; tries++)
                for (int i = 0; i < 10; i++, usleep(10000))
                        serve();
}

/* A scope that had only ticks, or dropped its spans, would cost less. */
static void check_recorded(pid_t pid)
{
        char command[256];

        snprintf(command, sizeof(command),
                 "pmuctl regions --merge --pid %d --json | jq -e 'any(.event == \"context-switches\" and "
                 ".count >= %d and .dropped == 0)' >/dev/null",
                 pid, RUNS * (SWITCHES + LATE_REQUESTS));
        MUST(system(command) == 0); /* NOLINT(cert-env33-c): the command is a constant */
}

/* Times a child with a default scope in each request; and then this process, while the child still lives. */
static void time_scopes(struct work *scoped, struct work *beside)
{
        struct work work;
        int answer[2];
        pid_t child;

        MUST(pipe(answer) == 0 && (child = fork()) >= 0);
        if (child == 0) {
                await_table();
                for (uint64_t end = clock_ns(CLOCK_MONOTONIC) + SETTLE_NS; clock_ns(CLOCK_MONOTONIC) < end;
                     serve())
                        switch_out_and_in();
                work = TIME_REQUESTS(serve());
                work.fault = time_fault();
                MUST(write(answer[1], &work, sizeof(work)) == sizeof(work));
                pause();
        }
        close(answer[1]);
        MUST(read(answer[0], &work, sizeof(work)) == sizeof(work));
        close(answer[0]);
        keep_least(scoped, work);
        keep_least(beside, time_plain_work());
        check_recorded(child);
        MUST(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

/* `which` is "WHO WHAT". All are measured together, in $ROUNDS turns (1), since a machine's speed drifts. */
static double added_to_work(const char *which)
{
        static struct work plain, usage, scoped, beside;

        if (plain.request == 0) {
                plain = usage = scoped = beside = (struct work){ INFINITY, INFINITY, INFINITY };
                for (long round = strtol(getenv("ROUNDS") ?: "1", NULL, 10); round > 0; round--) {
                        await_unhooking();
                        keep_least(&plain, time_plain_work());
                        keep_least(&usage, time_usage());
                        time_scopes(&scoped, &beside);
                }
        }

        const struct work *work = strstr(which, "scoped")  ? &scoped
                                  : strstr(which, "usage") ? &usage
                                                           : &beside;
        if (strstr(which, "fault"))
                return work->fault - plain.fault;
        return strstr(which, "late") ? work->late_request - plain.late_request
                                     : work->request - plain.request;
}

static const struct row rows[] = {
        { "request-scope", added_to_work, "scoped request" },
        { "request-rusage", added_to_work, "usage request" },
        { "request-other", added_to_work, "beside request" },
        { "late-scope", added_to_work, "scoped late" },
        { "late-other", added_to_work, "beside late" },
        { "fault-scope", added_to_work, "scoped fault" },
        { "fault-other", added_to_work, "beside fault" },
        { "switch", plain_switch },
        { "switch-lease", added_to_switch, TWO },
        { "switch-direct", added_to_switch_directly },
        { "whole", whole_region, TWO },
        { "switch-os", added_to_switch, OS_EVENTS },
        { "switch-os-read", added_to_switch_by_read, OS_EVENTS },
        { "fault", plain_fault },
        { "fault-os", added_to_fault, OS_EVENTS },
};

int main(int argc, char **argv)
{
        start_partner();
        return print_rows(argv + 1, rows, ARRAY_SIZE(rows));
}
