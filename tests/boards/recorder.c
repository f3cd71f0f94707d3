/*
 * The recorder's counts beside the kernel's own, under a default scope. Most cases need no PMU and change no
 * setting, so they also run natively. Those named guest_* need a board on which nothing else uses BPF, and
 * the one named last_* leaves that board's ftrace off.
 */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cpus.h"
#include "proto/recorder.h"
#include "tests/boards/served.h"
#include "tests/harness/root.h"

#define ROUNDS 1000
#define ROUNDS_IN_CHILD 10
#define SPANS_IN_ROUND 1000
#define FAULTING_SPANS 300
/* The sum of the spans' CPU times is within a hundredth of the thread's clock, and this much. It may
 * also have what a hypervisor took, which that clock leaves out. */
#define CLOCK_SLACK_NS 1000000

enum {
        SWITCHES,
        FAULTS,
        CLOCK,
        N_COUNTS
};
static const char *const events[N_COUNTS] = { "context-switches", "page-faults", "task-clock" };

/* What the kernel has counted from just inside the two ends of a region's spans, and from just outside. */
struct truth {
        int64_t inside[N_COUNTS], outside[N_COUNTS];
};

static struct truth of_all, of_rounds, of_spans;
static bool has_two_cpus;
static char *fresh; /* two pages */
static atomic_bool is_done;

static int64_t stolen_at_start;

/* Of all CPUs. */
static int64_t stolen_ticks(void)
{
        return strtoll(output_of("awk '{ print $9; exit }' /proc/stat"), NULL, 10);
}

/* At most, since the rounds began. The kernel rounds it down to its ticks. */
static int64_t stolen_ns(void)
{
        int64_t ticks = stolen_ticks();

        return ticks == 0 ? 0 : (ticks - stolen_at_start + 1) * (int64_t)NS_PER_S / sysconf(_SC_CLK_TCK);
}

static void add_usage(int64_t *counts, int sign)
{
        struct rusage usage;

        check_call(getrusage(RUSAGE_THREAD, &usage));
        counts[SWITCHES] += sign * (usage.ru_nvcsw + usage.ru_nivcsw);
        counts[FAULTS] += sign * (usage.ru_minflt + usage.ru_majflt);
        counts[CLOCK] += sign * (int64_t)clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

#define SPAN_WITH_TRUTH(name, truth, ...)               \
        do {                                            \
                add_usage((truth)->outside, -1);        \
                {                                       \
                        PMUD_SCOPE(name);               \
                        add_usage((truth)->inside, -1); \
                        __VA_ARGS__;                    \
                        add_usage((truth)->inside, 1);  \
                }                                       \
                add_usage((truth)->outside, 1);         \
        } while (0)

#define ALLOW(call) \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define ALLOW_WITH(call, argument, value)                                                          \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),                                           \
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[argument])), \
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),                                  \
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),                                      \
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

/* Any system call of this thread kills the process, but for those with which the case disturbs its spans. */
static void forbid_the_librarys_calls(void)
{
        struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                ALLOW(SYS_getrusage),
                ALLOW(SYS_clock_nanosleep),
                ALLOW(SYS_restart_syscall), /* by which the kernel goes on with an interrupted sleep */
                ALLOW(SYS_sched_setaffinity),
                ALLOW(SYS_clone),
                ALLOW(SYS_wait4),
                ALLOW(SYS_exit_group),
                ALLOW_WITH(SYS_clock_gettime, 0, CLOCK_THREAD_CPUTIME_ID),
                ALLOW_WITH(SYS_madvise, 2, MADV_DONTNEED),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        };

        install_filter(filter, ARRAY_SIZE(filter));
        /* The thread may have been invited just before, and an invitation lasts up to 100 ms. */
        sleep_ms(200);
}

/* A sleep, a fault and a fault in a system call; and now and then a migration or a fork. */
static void disturb(unsigned round)
{
        usleep(50);
        check_call(madvise(fresh, 2 * getpagesize(), MADV_DONTNEED));
        *(volatile char *)fresh = 1;
        check_call(getrusage(RUSAGE_THREAD, (struct rusage *)(fresh + getpagesize())));
        if (has_two_cpus && round % 10 == 0)
                move_to(0, nth_cpu(round / 10 % 2));
        if (round % 100 == 5) {
                long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

                if (child == 0)
                        _exit(0);
                await_child((pid_t)child);
        }
}

static void run_round(unsigned round)
{
        for (unsigned i = 1; i < SPANS_IN_ROUND; i++) {
                PMUD_SCOPE("span");
        }
        SPAN_WITH_TRUTH("disturbed", &of_spans, disturb(round));
}

static void *run_rounds(void *rounds)
{
        await_recorder();
        forbid_the_librarys_calls();
        SPAN_WITH_TRUTH("all", &of_all,
                        for (unsigned round = 0; round < *(unsigned *)rounds; round++)
                                SPAN_WITH_TRUTH("round", &of_rounds, run_round(round)));
        for (is_done = true;;)
                sleep_ms(PATIENCE_MS);
        return NULL;
}

static int64_t figure_of(const char *rows, unsigned event)
{
        return strtoll(strchr(strstr(rows, events[event]), ':') + 1, NULL, 10);
}

static void check_region(const char *region, const struct truth *truth, int64_t spans, bool with_note)
{
        const char *rows = own_rows(region, "[.count, .dropped]");

        for (unsigned i = 0; i < N_COUNTS; i++)
                check_contains(rows, text("\"%s\":[%jd,0]", events[i], (intmax_t)spans));
        if (!truth)
                return;

        rows = own_rows(region, ".sum");
        for (unsigned i = 0; i < N_COUNTS; i++) {
                int64_t sum = figure_of(rows, i);
                int64_t slack = i == CLOCK ? truth->outside[i] / 100 + CLOCK_SLACK_NS : 0;

                if (with_note)
                        note("%s, %s: %jd; the kernel has %jd inside and %jd outside", region, events[i],
                             (intmax_t)sum, (intmax_t)truth->inside[i], (intmax_t)truth->outside[i]);
                check_range(sum, truth->inside[i] - slack,
                            truth->outside[i] + slack + (i == CLOCK ? stolen_ns() : 0));
        }
}

/* Shared with the children that run the rounds. */
struct attempt {
        unsigned rounds;
        bool has_all_counts; /* false if the kernel ran no hook at one of the thread's returns to its CPU */
};

static bool run_rounds_in_thread(unsigned rounds)
{
        pthread_t thread;

        of_all = of_rounds = of_spans = (struct truth){ 0 };
        is_done = false;
        stolen_at_start = stolen_ticks();
        fresh = mmap(NULL, 2 * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        check(fresh != MAP_FAILED);
        check_equal(pthread_create(&thread, NULL, run_rounds, &rounds), 0);
        while (!is_done)
                sleep_ms(100);
        return strstr(own_rows("all", ".count"), "\"task-clock\":1");
}

static void agree_in_a_child(void *context)
{
        struct attempt *attempt = context;

        if ((attempt->has_all_counts = run_rounds_in_thread(ROUNDS_IN_CHILD)))
                check_region("disturbed", &of_spans, ROUNDS_IN_CHILD, false);
}

static void agree(void *context)
{
        struct attempt *attempt = context;
        int64_t rounds = attempt->rounds;

        if (!(attempt->has_all_counts = run_rounds_in_thread(attempt->rounds)))
                return;
        check_range(of_spans.inside[FAULTS], 2 * rounds, INT64_MAX);
        check_range(of_spans.inside[SWITCHES], rounds / 10, INT64_MAX);
        note("a hypervisor took at most %jd ns", (intmax_t)stolen_ns());
        check_region("span", NULL, rounds * (SPANS_IN_ROUND - 1), false);
        check_region("all", &of_all, 1, true);
        check_region("round", &of_rounds, rounds, false);
        check_region("disturbed", &of_spans, rounds, true);

        in_child(agree_in_a_child, attempt);
}

/* On a busy machine whose kernel skips hooks, few whole runs are without one. So it goes on in tenths. */
static void a_million_spans_agree_with_the_kernel_and_make_no_system_call(void)
{
        struct attempt *attempt =
                mmap(NULL, sizeof(*attempt), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        need_recorder();
        check(attempt != MAP_FAILED);
        attempt->rounds = ROUNDS;
        for (unsigned agreed = 0, tries = 1; agreed < ROUNDS; tries++) {
                check_range(tries, 1, 100);
                in_child(agree, attempt);
                if (attempt->has_all_counts)
                        agreed += attempt->rounds;
                else
                        attempt->rounds = ROUNDS / 10;
        }
}

static void more_waits_than_the_table_keeps_give_right_totals(void)
{
        const unsigned waits = 25 * RECORDER_WAITS;

        need_recorder();
        needs_every_return();
        await_recorder();
        for (unsigned i = 0; i < 100; i++) {
                PMUD_SCOPE("waits");
        }
        SPAN_WITH_TRUTH("waits", &of_spans, for (unsigned i = 0; i < waits; i++) sleep_ms(1));

        const char *worst =
                pmuctl(text("explain --pid %d waits", getpid()),
                       ".[0].worst[0] | [.blocked_ns, .preempted_ns, .values.ticks, "
                       ".values[\"task-clock\"], .values[\"context-switches\"]] | map(floor) | join(\" \")");
        int64_t figures[5];
        for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
                figures[i] = strtoll(worst, (char **)&worst, 10);

        int64_t blocked = figures[0], off_cpu = figures[2] - figures[3];
        check_range(figures[4], of_spans.inside[SWITCHES], of_spans.outside[SWITCHES]);
        check_range(blocked, waits * NS_PER_MS / 2, off_cpu + off_cpu / 100);
        check_range(blocked + figures[1], off_cpu - off_cpu / 100, off_cpu + off_cpu / 100);
}

static sigjmp_buf after_fault;

static void leave_fault(int number)
{
        siglongjmp(after_fault, 1);
}

static void fault_in_user_code(char *page)
{
        if (!sigsetjmp(after_fault, true))
                *(volatile char *)page = 1;
}

static void fault_in_copy(char *page)
{
        getrusage(RUSAGE_THREAD, (struct rusage *)page);
}

static void fault_in_populating(char *page)
{
        madvise(page, getpagesize(), MADV_POPULATE_WRITE);
}

static void fault_in_futex(char *page)
{
        syscall(SYS_futex, &(int){ 0 }, FUTEX_WAKE_OP_PRIVATE, 1, 1, page,
                FUTEX_OP(FUTEX_OP_SET, 1, FUTEX_OP_CMP_EQ, 0));
}

/* The pauses keep the faults of a span's begin and end out of the kernel's figure. */
static void check_faults(const char *name, void (*fault)(char *), int flags, int fd, int64_t in_each)
{
        int64_t truth[N_COUNTS] = { 0 };

        for (unsigned i = 0; i < FAULTING_SPANS; i++) {
                char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, flags, fd, 0);
                struct pmud_span span;

                check(page != MAP_FAILED);
                pmud_span_begin(&span, name);
                pmud_span_pause(&span);
                add_usage(truth, -1);
                pmud_span_resume(&span);
                fault(page);
                pmud_span_pause(&span);
                add_usage(truth, 1);
                pmud_span_end(&span);
                check_call(munmap(page, getpagesize()));
        }

        int64_t sum = figure_of(own_rows(name, ".sum"), FAULTS);
        note("%s: %jd faults; the kernel has %jd", name, (intmax_t)sum, (intmax_t)truth[FAULTS]);
        check_range(sum, 0, truth[FAULTS]);
        check_range(figure_of(own_rows(name, ".min"), FAULTS), in_each, INT64_MAX);
}

static void *preempt_often(void *unused)
{
        prctl(PR_SET_TIMERSLACK, 1);
        for (;;)
                usleep(100);
        return NULL;
}

static void guest_faults_count_by_any_way_and_only_if_they_succeed(void)
{
        static const struct {
                const char *name;
                void (*fault)(char *);
        } ways[] = { { "user", fault_in_user_code },
                     { "copy", fault_in_copy },
                     { "populate", fault_in_populating },
                     { "futex", fault_in_futex } };

        int empty_file = memfd_create("empty", MFD_CLOEXEC); /* any fault on its pages fails */

        check_call(empty_file);
        await_recorder();
        signal(SIGBUS, leave_fault);
        /* So that some faults have a switch in their middle. */
        check_equal(pthread_create(&(pthread_t){ 0 }, NULL, preempt_often, NULL), 0);
        for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
                check_faults(ways[i].name, ways[i].fault, MAP_PRIVATE | MAP_ANONYMOUS, -1, 1);
                check_faults(text("failed-%s", ways[i].name), ways[i].fault, MAP_SHARED, empty_file, 0);
        }
}

/* A program that is attached to a tracepoint has a link. */
static unsigned bpf_links(void)
{
        unsigned count = 0;

        for (union bpf_attr attr = { 0 }; syscall(SYS_bpf, BPF_LINK_GET_NEXT_ID, &attr, sizeof(attr)) == 0;
             count++)
                attr = (union bpf_attr){ .start_id = attr.next_id };
        check_equal(errno, ENOENT);
        return count;
}

static void await_no_link(void)
{
        for (unsigned waited = 0; bpf_links() > 0; waited += 100, sleep_ms(100))
                check_range(waited, 0, PATIENCE_MS);
}

static void use_the_recorder(void *unused)
{
        await_recorder();
        check_range(bpf_links(), 1, INT64_MAX);
}

static void guest_is_attached_only_while_a_process_needs_it(void)
{
        need_recorder();
        await_no_link();
        output_of("pmuctl stat -e task-clock,page-faults -o /dev/null -- true");
        check_equal(bpf_links(), 0);
        for (int turn = 0; turn < 2; turn++) {
                in_child(use_the_recorder, NULL);
                await_no_link();
        }
}

/* Runs spans with a fault each until some count faults, and checks that none of those counts 0. */
static void check_each_fault_counts(const char *name)
{
        uint64_t end = clock_ns(CLOCK_MONOTONIC) + PATIENCE_MS * NS_PER_MS;
        char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        check(page != MAP_FAILED);
        do {
                check(clock_ns(CLOCK_MONOTONIC) < end);
                for (int i = 0; i < 20; i++, sleep_ms(10)) {
                        PMUD_SCOPE(name);

                        check_call(madvise(page, getpagesize(), MADV_DONTNEED));
                        *(volatile char *)page = 1;
                }
        } while (!strstr(own_rows(name, ".count"), events[FAULTS]));
        check_range(figure_of(own_rows(name, ".min"), FAULTS), 1, INT64_MAX);
}

/* Without ftrace, software events count the faults. The kernel ends those of a CPU that goes offline. */
static void last_no_fault_is_missed_without_ftrace_or_after_hotplug(void)
{
        check(getenv("LAB_BOARD"));
        await_recorder();
        output_of("sysctl -qw kernel.ftrace_enabled=0");
        /* A process that asks for a table makes the daemon look at once. */
        in_child(use_the_recorder, NULL);
        check_each_fault_counts("without-ftrace");

        set_cpu_online(1, false);
        set_cpu_online(1, true);
        move_to(0, 1);
        check_each_fault_counts("after-hotplug");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(a_million_spans_agree_with_the_kernel_and_make_no_system_call, 0),
                CASE(more_waits_than_the_table_keeps_give_right_totals, 0),
                CASE(guest_faults_count_by_any_way_and_only_if_they_succeed, BY_NAME),
                CASE(last_no_fault_is_missed_without_ftrace_or_after_hotplug, AS_ROOT | BY_NAME),
                CASE(guest_is_attached_only_while_a_process_needs_it, AS_ROOT | BY_NAME),
        };
        struct cpus cpus;

        has_two_cpus = pmud_cpus_get_affinity(&cpus, 0) == 0 && pmud_cpus_count(&cpus) > 1;
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
