/*
 * The group that counts cgroups, throttled by the real kernel. To do that with no change of a setting, the
 * group is opened for this thread alone, and a tracepoint that counts the thread's CPU time replaces the
 * timer. Its period can be as short as a nanosecond.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "daemon/cpuwide/cpu_group.h"
#include "daemon/kernel/perf.h"
#include "tests/harness/harness.h"

#define TRACEFS "/sys/kernel/tracing"
#define FAULTS 200
#define MOST_ROUNDS 20

static long runtime_tracepoint;

int perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader)
{
        struct perf_event_attr copy = *attr;

        if (attr->config == PERF_COUNT_SW_CPU_CLOCK) {
                copy.type = PERF_TYPE_TRACEPOINT;
                copy.config = runtime_tracepoint;
                copy.sample_period = 1;
        }

        int fd = (int)syscall(SYS_perf_event_open, &copy, 0, cpu, leader, PERF_FLAG_FD_CLOEXEC);
        return fd < 0 ? -errno : fd;
}

void ledger_leave_feed(struct cpu_claim *claim)
{
}

static void find_tracepoint(void)
{
        if (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0)
                mount("tracefs", TRACEFS, "tracefs", 0, NULL);
        if (pmud_file_read_long(AT_FDCWD, TRACEFS "/events/sched/sched_stat_runtime/id",
                                &runtime_tracepoint) < 0)
                skip("this user cannot read the kernel's tracepoints");
}

static uint64_t faults_counted(const struct cpu_group *group)
{
        uint64_t values[1 + GROUP_MAX];

        check_call(read(group->fds[0], values, sizeof(values)));
        return values[1];
}

/* Returns how many of them the group has missed. */
static int64_t make_faults(const struct cpu_group *group, char *page)
{
        uint64_t before = faults_counted(group);

        clock_ns(CLOCK_THREAD_CPUTIME_ID); /* this passes the tracepoint */
        for (unsigned i = 0; i < FAULTS; i++) {
                check_call(madvise(page, getpagesize(), MADV_DONTNEED));
                *(volatile char *)page = 1;
        }
        return FAULTS - (int64_t)(faults_counted(group) - before);
}

/* Only Linux 6.16 and later miss any. */
static void faults_that_throttling_hides_are_a_gap(void)
{
        char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct cpu_group *group = malloc(sizeof(*group));
        struct split_totals totals = { 0 };
        int64_t missed = 0;
        sd_event *loop;

        check(page != MAP_FAILED && group);
        check_equal(sd_event_new(&loop), 0);
        *group = (struct cpu_group){ .cpu = sched_getcpu(),
                                     .split.n_counters = 1,
                                     .totals = &totals,
                                     .events = { { PERF_TYPE_SOFTWARE, 0, { PERF_COUNT_SW_PAGE_FAULTS } } } };
        move_to(0, group->cpu);

        int r = cpu_group_open(group, loop);
        if (r < 0 && group->n_fds < 3)
                skip("the kernel does not let this user sample switches between cgroups");
        check_equal(r, 0);
        for (unsigned round = 0; round < MOST_ROUNDS && missed <= 0; round++) {
                missed = make_faults(group, page);
                cpu_group_drain(group);
        }

        /* As for a reading, set a new period and wait for a sample. */
        cpu_group_tick_fast(group, true);
        for (uint64_t seen = group->split.n_samples; group->split.n_samples == seen;) {
                clock_ns(CLOCK_THREAD_CPUTIME_ID);
                cpu_group_drain(group);
        }
        note("%jd faults missed, %ju gaps", (intmax_t)missed, (uintmax_t)totals.gaps);
        check(missed <= 0 || totals.gaps > 0 || totals.lost_records > 0);

        cpu_group_free(group);
        cgroup_table_clear(&totals.table);
        sd_event_unref(loop);
}

static const struct test_case cases[] = {
        UNIT_CASE_WITH(faults_that_throttling_hides_are_a_gap, find_tracepoint, NULL),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
