/* bench-reads [KEY...]: what pmud's calls cost, and the other ways to a counter or a clock. */
#include <sys/ioctl.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/bench/counters.h"
#include "tests/bench/woken.h"

#define SIX "ticks," TWO ",context-switches,page-faults,task-clock"
#define NO_PMU "ticks," OS_EVENTS
#define SOFTWARE "task-clock,page-faults"
#define OPENS 40
#define SSCOFPMF_INDEX 11 /* where the riscv64 board's firmware puts cycles */

static volatile uint64_t result;
static uint64_t results[PMUD_MAX_EVENTS];

/* The loops have functions of their own, so that the handle is an argument as it is in a user's code. */
static __attribute__((noinline)) double loop_read_one(struct pmud_lease *lease)
{
        return MEASURE(CALLS, uint64_t value; MUST(pmud_read_one(lease, 0, &value) == 0); result = value);
}

static __attribute__((noinline)) double loop_read(struct pmud_lease *lease, uint64_t *values)
{
        return MEASURE(CALLS, MUST(pmud_read(lease, values) == 0));
}

static __attribute__((noinline)) double loop_region(struct pmud_region *region, unsigned calls)
{
        return MEASURE(calls, pmud_region_begin(region); pmud_region_end(region));
}

static __attribute__((noinline)) double loop_scope(void)
{
        return MEASURE(CALLS, PMUD_SCOPE("empty"));
}

static __attribute__((noinline)) double loop_woken_scope(void)
{
        return MEASURE_WOKEN({ PMUD_SCOPE("empty"); });
}

static __attribute__((noinline)) double loop_span(void)
{
        struct pmud_span span;

        return MEASURE(CALLS, pmud_span_begin(&span, "empty"); pmud_span_end(&span));
}

static __attribute__((noinline)) double loop_woken_read(struct pmud_lease *lease, uint64_t *values)
{
        return MEASURE_WOKEN(MUST(pmud_read(lease, values) == 0));
}

static __attribute__((noinline)) double loop_woken_region(struct pmud_region *region)
{
        return MEASURE_WOKEN(pmud_region_begin(region); pmud_region_end(region));
}

static __attribute__((noinline)) double loop_feed(const struct pmud_feed *feed, uint64_t *values)
{
        return MEASURE(CALLS, int r = pmud_feed_read(feed, values, values + 1); MUST(r == 0 || r == -EAGAIN));
}

static double read_one(const char *events)
{
        CLEANUP(close_lease) struct pmud_lease *lease = open_inline(events);

        return lease ? loop_read_one(lease) : UNAVAILABLE;
}

static double read_all(const char *events)
{
        CLEANUP(close_lease) struct pmud_lease *lease = open_inline(events);

        return lease ? loop_read(lease, results) : UNAVAILABLE;
}

static double woken_read(const char *events)
{
        CLEANUP(close_lease) struct pmud_lease *lease = open_inline(events);

        return lease ? loop_woken_read(lease, results) : UNAVAILABLE;
}

static double measure_region(const char *events, unsigned flags, bool woken)
{
        CLEANUP(close_lease) struct pmud_lease *lease = open_lease(events, flags);
        struct pmud_region *empty;
        unsigned calls;
        double figure;

        if (!lease)
                return UNAVAILABLE;
        calls = woken ? WAKES : pmud_lease_is_inline(lease) ? CALLS : FEW_CALLS;
        MUST(pmud_region_open(&empty, lease, "empty", NULL) == 0);
        figure = woken ? loop_woken_region(empty) : loop_region(empty, calls);
        MUST(count_spans(empty) == (uint64_t)RUNS * calls);
        return figure;
}

static double region(const char *events)
{
        return measure_region(events, PMUD_REQUIRE_INLINE, false);
}

static double woken_region(const char *events)
{
        return measure_region(events, PMUD_REQUIRE_INLINE, true);
}

static double any_region(const char *events)
{
        return measure_region(events, 0, false);
}

static double any_woken_region(const char *events)
{
        return measure_region(events, 0, true);
}

static double region_by_read(const char *events)
{
        return measure_region(events, PMUD_NO_INLINE, false);
}

static double woken_region_by_read(const char *events)
{
        return measure_region(events, PMUD_NO_INLINE, true);
}

/* A lease of scopes and the recorder's table keep no fd, so they show only in their mappings. */
static bool has_kernel_mapping(void)
{
        FILE *maps = fopen("/proc/self/maps", "re");
        bool found = false;

        MUST(maps);
        for (char line[512]; !found && fgets(line, sizeof(line), maps);)
                found = strstr(line, "[perf_event]") || strstr(line, "bpf-map");
        fclose(maps);
        return found;
}

/* In a process of its own, since a process keeps the settings of its first scope. */
static double measure_scopes(const char *events, double (*loop)(void), bool with_daemon)
{
        double figure;
        int answer[2];
        pid_t child;

        MUST(pipe(answer) == 0 && (child = fork()) >= 0);
        if (child == 0) {
                MUST(setenv("PMUD_EVENTS", events, true) == 0);
                MUST((with_daemon ? setenv("PMUD_TIMEOUT_MS", "60000", true)
                                  : setenv("PMUD_SOCKET", "/nonexistent", true)) == 0);
                {
                        PMUD_SCOPE("empty");
                }
                figure = has_kernel_mapping() == with_daemon ? loop() : UNAVAILABLE;
                _exit(write(answer[1], &figure, sizeof(figure)) != sizeof(figure));
        }
        close(answer[1]);
        MUST(read(answer[0], &figure, sizeof(figure)) == sizeof(figure) && waitpid(child, NULL, 0) == child);
        close(answer[0]);
        return figure;
}

static double measure_inline_scopes(const char *events, double (*loop)(void))
{
        struct pmud_lease *lease = open_inline(events);

        pmud_lease_close(lease);
        return lease ? measure_scopes(events, loop, true) : UNAVAILABLE;
}

static double scope(const char *events)
{
        return measure_inline_scopes(events, loop_scope);
}

static double woken_scope(const char *events)
{
        return measure_inline_scopes(events, loop_woken_scope);
}

static double span(const char *events)
{
        return measure_inline_scopes(events, loop_span);
}

static double scope_over_region(const char *events)
{
        double figure = scope(events);

        return figure == UNAVAILABLE ? figure : figure - region(events);
}

/* It records ticks. */
static double scope_without_daemon(const char *events)
{
        return measure_scopes(events, loop_scope, false);
}

/* How a program gets the values of NO_PMU with no counter. A region takes them twice. */
static inline void read_usage(void)
{
        struct timespec on_cpu;
        struct rusage usage;

        result = pmud_ticks();
        MUST(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &on_cpu) == 0 && getrusage(RUSAGE_THREAD, &usage) == 0);
}

static double usage_twice(const char *unused)
{
        return MEASURE(FEW_CALLS, read_usage(); read_usage());
}

static double woken_usage_twice(const char *unused)
{
        return MEASURE_WOKEN(read_usage(); read_usage());
}

static double feed(const char *events)
{
        struct pmud_feed *subscription;
        double figure;

        if (pmud_feed_open(&subscription, events, NULL, NULL) < 0)
                return UNAVAILABLE;
        figure = loop_feed(subscription, results);
        pmud_feed_close(subscription);
        return figure;
}

static double open_and_close(const char *events)
{
        unsigned flags = strcmp(events, SOFTWARE) == 0 ? 0 : PMUD_REQUIRE_INLINE;
        struct pmud_lease *lease = open_lease(events, flags);

        if (!lease)
                return UNAVAILABLE;
        pmud_lease_close(lease);
        return MEASURE(OPENS, MUST(lease = open_lease(events, flags)); pmud_lease_close(lease));
}

/* Handles share their process's connection, so this leaves connecting out. */
static double open_and_close_another(const char *events)
{
        CLEANUP(close_lease) struct pmud_lease *first = open_inline("ticks");

        return first ? open_and_close(events) : UNAVAILABLE;
}

static bool open_two_directly(void)
{
        CLEANUP(close_direct) struct direct leader = open_direct(PERF_COUNT_HW_CPU_CYCLES, -1);
        CLEANUP(close_direct) struct direct sibling = open_direct(PERF_COUNT_HW_INSTRUCTIONS, leader.fd);

        return leader.page && sibling.page && leader.page->version == sibling.page->version;
}

static double open_and_close_directly(const char *unused)
{
        return open_two_directly() ? MEASURE(OPENS, MUST(open_two_directly())) : UNAVAILABLE;
}

static struct direct open_leader(void)
{
        struct perf_event_attr dummy = {
                .type = PERF_TYPE_SOFTWARE,
                .config = PERF_COUNT_SW_DUMMY,
                .pinned = 1,
                .disabled = 1,
                .exclude_kernel = 1,
        };
        int fd = open_perf_event(&dummy, 0, -1, -1);

        return (struct direct){ fd, fd < 0 ? NULL : map_kernel_page(fd) };
}

/* What a lease asks of the kernel: a pinned leader and two siblings, each mapped, and the group started. */
static bool open_group_directly(void)
{
        CLEANUP(close_direct) struct direct leader = open_leader();
        CLEANUP(close_direct) struct direct first = open_direct(PERF_COUNT_HW_CPU_CYCLES, leader.fd);
        CLEANUP(close_direct) struct direct second = open_direct(PERF_COUNT_HW_INSTRUCTIONS, leader.fd);

        return leader.page && first.page && second.page && ioctl(leader.fd, PERF_EVENT_IOC_ENABLE, 0) == 0 &&
               first.page->index && second.page->index;
}

static double open_and_close_group(const char *unused)
{
        return open_group_directly() ? MEASURE(OPENS, MUST(open_group_directly())) : UNAVAILABLE;
}

/* Software events go by read(2), so only their leader is mapped. */
static bool open_software_directly(void)
{
        CLEANUP(close_direct) struct direct leader = open_leader();
        CLEANUP(closep) int first = open_own_counter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, leader.fd);
        CLEANUP(closep)
        int second = open_own_counter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, leader.fd);

        return leader.page && first >= 0 && second >= 0 && ioctl(leader.fd, PERF_EVENT_IOC_ENABLE, 0) == 0;
}

static double open_and_close_software(const char *unused)
{
        return open_software_directly() ? MEASURE(OPENS, MUST(open_software_directly())) : UNAVAILABLE;
}

static double bare_instruction(const char *unused)
{
        CLEANUP(close_direct) struct direct counter = open_direct(PERF_COUNT_HW_CPU_CYCLES, -1);

        if (!counter.page || !counter.page->index)
                return UNAVAILABLE;

        /* Where the register's number is part of the instruction, it must be a constant. */
        uint32_t index = counter.page->index;
        if (index == CYCLES_INDEX)
                return MEASURE(CALLS, result = read_register(CYCLES_INDEX));
        if (index == SSCOFPMF_INDEX)
                return MEASURE(CALLS, result = read_register(SSCOFPMF_INDEX));
        return MEASURE(CALLS, result = read_register(index));
}

static double manual_loop(const char *unused)
{
        CLEANUP(close_direct) struct direct counter = open_direct(PERF_COUNT_HW_CPU_CYCLES, -1);
        kernel_page *page = counter.page;

        return page && page->index ? MEASURE(CALLS, result = manual_read(page)) : UNAVAILABLE;
}

static double read_call(const char *unused)
{
        CLEANUP(close_direct) struct direct counter = open_direct(PERF_COUNT_HW_CPU_CYCLES, -1);

        if (counter.fd < 0)
                return UNAVAILABLE;
        return MEASURE(FEW_CALLS, MUST(read(counter.fd, results, sizeof(*results)) == sizeof(*results)));
}

static double clock_call(const char *unused)
{
        struct timespec now;

        return MEASURE(CALLS, MUST(clock_gettime(CLOCK_MONOTONIC, &now) == 0));
}

static double gettimeofday_call(const char *unused)
{
        struct timeval now;

        return MEASURE(FEW_CALLS, MUST(syscall(SYS_gettimeofday, &now, NULL) == 0));
}

static const struct row rows[] = {
        { "one", read_one, "cycles" },
        { "one-general", read_one, "instructions" },
        { "read-1", read_all, "cycles" },
        { "read-2", read_all, TWO },
        { "read-4", read_all, TWO ",instructions,instructions" },
        { "region", region, TWO },
        { "woken-read", woken_read, TWO },
        { "woken-region", woken_region, TWO },
        { "os-region", any_region, SIX },
        { "os-region-woken", any_woken_region, SIX },
        { "vm-region", any_region, NO_PMU },
        { "vm-region-woken", any_woken_region, NO_PMU },
        { "vm-read", region_by_read, NO_PMU },
        { "vm-read-woken", woken_region_by_read, NO_PMU },
        { "scope", scope, TWO },
        { "scope-adds", scope_over_region, TWO },
        { "auto-scope", scope, "auto" },
        { "auto-scope-woken", woken_scope, "auto" },
        { "vm-scope", scope, NO_PMU },
        { "vm-scope-woken", woken_scope, NO_PMU },
        { "auto-span", span, "auto" },
        { "no-daemon", scope_without_daemon, "auto" },
        { "rusage", usage_twice },
        { "rusage-woken", woken_usage_twice },
        { "ticks", read_one, "ticks" },
        { "ticks-region", region, "ticks" },
        { "feed", feed, "cpu-clock" },
        { "bare", bare_instruction },
        { "manual", manual_loop },
        { "clock", clock_call },
        { "gettimeofday", gettimeofday_call },
        { "syscall", read_call },
        { "open", open_and_close, TWO },
        { "open-another", open_and_close_another, TWO },
        { "open-same", open_and_close_group },
        { "open-direct", open_and_close_directly },
        { "soft", open_and_close, SOFTWARE },
        { "soft-same", open_and_close_software },
};

int main(int argc, char **argv)
{
        start_partner();
        return print_rows(argv + 1, rows, ARRAY_SIZE(rows));
}
