/*
 * A program's own calls of perf_event_open, which must run under `pmuctl run`. `test-forward spin TURNS` is a
 * command of known length.
 */
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define PAGES 50
#define USER_MODE .size = sizeof(struct perf_event_attr), .exclude_kernel = 1, .exclude_hv = 1
#define TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)
#define FAULTS(...)                                                       \
        ((struct perf_event_attr){ USER_MODE, .type = PERF_TYPE_SOFTWARE, \
                                   .config = PERF_COUNT_SW_PAGE_FAULTS, __VA_ARGS__ })

/* Returns the fd, or a negative errno. */
static int open_on(struct perf_event_attr attr, pid_t pid, int cpu, int group)
{
        long fd = syscall(SYS_perf_event_open, &attr, pid, cpu, group, 0);

        return fd < 0 ? -errno : (int)fd;
}

static int must_forward(struct perf_event_attr attr, pid_t pid, int group)
{
        int fd = open_on(attr, pid, -1, group);

        check_range(fd, 0, INT32_MAX);
        return fd;
}

static void check_refused(int result, int code, const char *reason)
{
        check_equal(result, code);
        check_text(pmuctl("refusals", "max_by(.time_ns) | [.pid, .reason]"),
                   text("[%d,\"%s\"]", getpid(), reason));
}

static uint64_t count_of(int fd)
{
        uint64_t words[3];

        check_range(read(fd, words, sizeof(words)), 8, 24);
        return words[0];
}

static void touch_pages(void)
{
        volatile char *pages =
                mmap(NULL, PAGES * (size_t)getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        check(pages != MAP_FAILED);
        for (size_t i = 0; i < PAGES; i++)
                pages[i * getpagesize()] = 1;
}

static void a_group_counts_and_is_listed_until_it_is_closed(void)
{
        int leader = must_forward(FAULTS(.read_format = PERF_FORMAT_GROUP, .disabled = 1), 0, -1);
        int sibling = must_forward(FAULTS(), gettid(), leader);
        uint64_t group[3];

        check_equal(fcntl(leader, F_GETFD), 0);
        check_call(ioctl(leader, PERF_EVENT_IOC_ENABLE, 0));
        touch_pages();
        check_equal(read(leader, group, sizeof(group)), sizeof(group));
        check_range(group[1], PAGES, PAGES + 10);
        check_equal(group[2], group[1]);
        check_text(pmuctl("list", "[length, (map([.kind, .tid, .label, .events]) | unique[])]"),
                   text("[2,[\"forwarded\",%d,\"test-forward\",\"page-faults\"]]", gettid()));

        const char *said;
        check_equal(status_of(&said, "pmuctl revoke %s", pmuctl("list", ".[0].id")), 6);
        check_contains(said, "would not hear");

        /* A mapping keeps a counter open too. */
        void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, leader, 0);
        check(page != MAP_FAILED);
        close(sibling);
        close(leader);
        check_soon(leases_held() == 1);
        check_call(munmap(page, getpagesize()));
        check_soon(leases_held() == 0);
}

static void prctl_switches_the_threads_counters(void)
{
        int fd = must_forward(FAULTS(.disabled = 1), 0, -1);

        touch_pages();
        check_call(prctl(PR_TASK_PERF_EVENTS_ENABLE));
        touch_pages();
        check_call(prctl(PR_TASK_PERF_EVENTS_DISABLE));
        touch_pages();
        check_range(count_of(fd), PAGES, PAGES + 10);
}

static void refusals_have_the_kernels_errno_and_are_listed(void)
{
        struct perf_event_attr attr = FAULTS();

        start_daemon(ADMIT_ALL);
        become(NOBODY);
        check_refused(open_on(FAULTS(.sample_period = 1000), 0, -1, -1), -EOPNOTSUPP, "not-a-counter");
        check_refused(open_on(FAULTS(.mmap = 1), 0, -1, -1), -EINVAL, "not-a-counter");
        check_refused(open_on(FAULTS(.exclusive = 1), 0, -1, -1), -EACCES, "exclusive");
        check_refused(open_on(FAULTS(.pinned = 1, .inherit = 1), 0, -1, -1), -EACCES, "pinned");
        check_refused(open_on(attr, -1, 0, -1), -EACCES, "needs-feed");
        check_refused(open_on(attr, getppid(), -1, -1), -EACCES, "not-your-thread");
        check_equal(open_on(attr, INT32_MAX, -1, -1), -ESRCH);
        check_equal(open_on(attr, 0, -1, 999), -EBADF);
        check_equal(open_on(attr, 0, -1, open("/dev/null", O_RDONLY)), -EBADF);
        check(syscall(SYS_perf_event_open, NULL, 0, -1, -1, 0) < 0 && errno == EFAULT);

        attr.exclude_kernel = 0;
        check_refused(open_on(attr, 0, -1, -1), -EACCES, "no-kernel-mode");
        attr = FAULTS();
        attr.type = PERF_TYPE_TRACEPOINT;
        check_refused(open_on(attr, 0, -1, -1), -EACCES, "not-a-counter");
        attr = FAULTS();
        attr.config = 1000;
        check_refused(open_on(attr, 0, -1, -1), -ENOENT, "no-such-counter");
        attr.size = 8;
        check(syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0 && errno == E2BIG);
        check_equal(attr.size, sizeof(attr));
        check_equal(leases_held(), 0);
}

static void the_policy_and_the_quota_hold(void)
{
        start_daemon("[allow]\nlease = nobody\n[quota]\nleases = 2\n");
        check_call(seteuid(61001));
        check_equal(open_on(FAULTS(), 0, -1, -1), -EACCES);
        check_call(seteuid(0));
        become(NOBODY);

        int first = must_forward(FAULTS(), 0, -1);
        must_forward(FAULTS(), 0, -1);
        check_refused(open_on(FAULTS(), 0, -1, -1), -EMFILE, "quota");
        must_refuse("page-faults", 0, -EDQUOT);
        close(first);
        must_forward(FAULTS(), 0, -1);
}

/* Does as each byte says, and answers when it has. */
static void obey(void *socket)
{
        for (char order; read(*(int *)socket, &order, 1) == 1;) {
                if (order == 't')
                        touch_pages();
                else if (order == 'u')
                        become(61001);
                else if (order == 'k')
                        check_call(prctl(PR_SET_KEEPCAPS, 1));
                else if (order == 'n')
                        become(NOBODY);
                else if (order == 'g')
                        check(setgroups(1, &(gid_t){ 61001 }) == 0 && setgid(NOBODY) == 0 &&
                              setuid(NOBODY) == 0);
                else
                        check_call(prctl(PR_SET_DUMPABLE, order == 'd'));
                check_equal(write(*(int *)socket, &order, 1), 1);
        }
}

struct child {
        pid_t pid;
        int socket;
};

static void order(struct child child, const char *orders)
{
        for (char done; *orders; orders++)
                check(write(child.socket, orders, 1) == 1 && read(child.socket, &done, 1) == 1);
}

static struct child start_obedient(const char *orders)
{
        int ends[2];

        check_call(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));

        struct child child = { start_child(obey, &ends[1]), ends[0] };
        order(child, orders);
        return child;
}

static void a_child_is_counted_only_as_the_kernel_would_allow(void)
{
        struct child own = start_obedient("ndt"), hidden = start_obedient("nh"), other = start_obedient("ud"),
                     capable = start_obedient("knd"), in_a_group = start_obedient("gd");

        become(NOBODY);
        int fd = must_forward(FAULTS(), own.pid, -1);
        order(own, "t");
        check_range(count_of(fd), PAGES, PAGES + 10);

        check_refused(open_on(FAULTS(), hidden.pid, -1, -1), -EACCES, "not-your-thread");
        check_refused(open_on(FAULTS(), other.pid, -1, -1), -EACCES, "not-your-thread");
        check_refused(open_on(FAULTS(), capable.pid, -1, -1), -EACCES, "not-your-thread");
        check_refused(open_on(FAULTS(), in_a_group.pid, -1, -1), -EACCES, "not-your-thread");
}

/* Whoever makes a user namespace has every capability, but only there. */
static void a_user_namespace_gives_no_right_over_a_child_outside(void)
{
        struct child outside = start_obedient("knd");

        become(NOBODY);
        if (unshare(CLONE_NEWUSER) < 0)
                skip("this machine allows no user namespace");
        check_equal(open_on(FAULTS(), outside.pid, -1, -1), -EACCES);
        must_forward(FAULTS(), start_obedient("d").pid, -1);
}

static void a_child_that_hides_in_mid_request_is_refused(void)
{
        struct child child = start_obedient("d");
        struct perf_event_attr attr = FAULTS();
        Pmud__Wire__Forward forward = PMUD__WIRE__FORWARD__INIT;
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        struct frame challenge = { 0 }, verdict = { 0 };
        Pmud__Wire__Answer answer;
        int socket = wire_connect();

        forward.attr = (ProtobufCBinaryData){ sizeof(attr), (uint8_t *)&attr };
        forward.tid = gettid();
        forward.has_pid = true;
        forward.pid = child.pid;
        request.body_case = PMUD__WIRE__REQUEST__BODY_FORWARD;
        request.forward = &forward;
        wire_send(socket, &request, -1);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &challenge);
        check(reply && !reply->error);
        order(child, "h");
        wire_prepare_answer(&request, &answer, reply);
        wire_send(socket, &request, wire_note_page());
        check((reply = wire_receive(socket, &verdict)) && reply->error);
        check_text(reply->error->reason, "not-your-thread");
        check_equal(challenge.n_fds + verdict.n_fds, 0);
}

/* A feed and a lease leave one general counter, and the program pins two. */
static void core_counters_yield_to_a_lease_and_a_feed(void)
{
        struct perf_event_attr attr = { USER_MODE, .type = board()->outsider_type,
                                        .config = board()->outsider_config, .pinned = 1 };
        struct pmud_feed *feed = must_subscribe(general_events(1), 1);
        struct pmud_lease *lease = must_open(general_events(board_free() - 2), 0);
        int fits = must_forward(attr, 0, -1), too_many = must_forward(attr, 0, -1);
        uint64_t value;

        sleep_ms(20);
        check_counts_exactly(lease, 0);
        check_equal(pmud_feed_read(feed, &value, NULL), 0);
        check(value > 0);
        check_equal(read(fits, &value, sizeof(value)), sizeof(value));
        check_equal(read(too_many, &value, sizeof(value)), 0); /* the kernel's word for "no room" */

        /* Those two would outrank a later lease. */
        pmud_lease_close(lease);
        check_contains(must_refuse(general_events(1), 0, -EBUSY)->message, "has pinned a counter of its own");
        close(fits);
        close(too_many);
        check_counts_exactly(must_open(general_events(1), 0), 0);
}

static void core_counters_are_not_pinned_on_a_child(void)
{
        struct perf_event_attr attr = { USER_MODE,
                                        .type = board()->outsider_type,
                                        .config = board()->outsider_config,
                                        .pinned = 1,
                                        .inherit = 1,
                                        .read_format = TIMES };

        for (unsigned i = 0; i < board_free(); i++)
                must_forward(attr, 0, -1);
        check_counts_exactly(must_open(general_events(board_free()), 0), 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(a_group_counts_and_is_listed_until_it_is_closed, 0),
                CASE(prctl_switches_the_threads_counters, 0),
                CASE(refusals_have_the_kernels_errno_and_are_listed, AS_ROOT),
                CASE(the_policy_and_the_quota_hold, AS_ROOT),
                CASE(a_child_is_counted_only_as_the_kernel_would_allow, AS_ROOT),
                CASE(a_user_namespace_gives_no_right_over_a_child_outside, AS_ROOT),
                CASE(a_child_that_hides_in_mid_request_is_refused, 0),
                CASE(core_counters_yield_to_a_lease_and_a_feed, AS_ROOT | EXACT | BY_NAME),
                CASE(core_counters_are_not_pinned_on_a_child, EXACT | BY_NAME),
        };

        if (argc == 3 && strcmp(argv[1], "spin") == 0) {
                spin(strtoul(argv[2], NULL, 10));
                return 0;
        }
        /* The cases' commands need no library, and may not be able to read it. */
        unsetenv("LD_PRELOAD");
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
