/* Under `auto`, a thread gets its lease when the daemon invites it, and never waits for the daemon. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "proto/connection.h"
#include "tests/library/own-file.h"

static pid_t child;
static struct {
        _Atomic uint64_t spans;
        atomic_bool stop, has_stopped;
} * shared;

static void check_alive(void)
{
        check_equal(waitpid(child, NULL, WNOHANG), 0);
}

#define await(condition) check_soon((check_alive(), (condition)))

/* A scope and a span stay open meanwhile. Every call must leave errno alone. */
static void run_spans(void *unused)
{
        struct pmud_scope scope;
        struct pmud_span span;

        errno = EDOM;
        pmud_scope_begin(&scope, "open");
        pmud_span_begin(&span, "open");
        for (; !shared->stop; shared->spans++) {
                PMUD_SCOPE("request");
                sched_yield();
        }
        pmud_span_end(&span);
        pmud_scope_end(&scope);
        check_equal(errno, EDOM);
        shared->has_stopped = true;
        pause();
}

static void start(void (*function)(void *))
{
        shared = shared_memory(sizeof(*shared));
        child = start_child(function, NULL);
        await(shared->spans > 0);
}

static void check_gets_its_lease(pid_t pid)
{
        await(recorded_by(pid, "request").with_lease > 0);
        shared->stop = true;
        await(shared->has_stopped);

        struct recorded requests = recorded_by(pid, "request"), open = recorded_by(pid, "open");
        check_equal(requests.spans, shared->spans);
        check(requests.with_lease < requests.spans);
        check_equal(open.spans, 2);
        check_equal(requests.dropped + open.dropped + open.unplaced + open.header.n_refusals, 0);

        check_equal(count_fds(pid, "perf_event"), 0);
        check_equal(count_fds(pid, "socket:"), count_fds(getpid(), "socket:"));
        check_equal(count_fds(pid, "memfd:"), 1);
        /* With the recorder, a thread that switches so often needs no lease of the daemon's. */
        bool holds_nothing = has_recorder();
        check_text(ask("list", "map(.pid)"), holds_nothing ? "[]" : text("[%d]", (int)pid));
        check_text(ask("regions", "map(select(.region == \"request\") | .count)[0:2]"),
                   text("[%ju,%ju]", (uintmax_t)requests.spans, (uintmax_t)requests.with_lease));
        end_process(child, SIGKILL);
}

static void a_thread_gets_its_lease_and_keeps_no_fd_for_it(void)
{
        start_chosen_instance();
        start(run_spans);
        check_gets_its_lease(child);
}

static void run_in_thread(void *unused)
{
        check_call(prctl(PR_SET_PDEATHSIG, SIGKILL));
        in_thread(run_spans, NULL);
}

static void run_in_pid_namespace(void *unused)
{
        if (unshare(CLONE_NEWPID) < 0 && unshare(CLONE_NEWUSER | CLONE_NEWPID) < 0)
                skip("this user may make no PID namespace");
        in_child(run_in_thread, NULL);
}

static void so_does_one_in_a_pid_namespace(void)
{
        start_chosen_instance();
        start(run_in_pid_namespace);
        check_gets_its_lease((pid_t)strtol(output_of("pgrep -P %d", (int)child), NULL, 10));
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_ARGUMENT(n)                   \
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, \
                 offsetof(struct seccomp_data, args[n]) + (BYTE_ORDER == BIG_ENDIAN ? 4 : 0))
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define FORBID(call) LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), KILL
#define FORBID_WITHOUT(call, n, flag)                                                \
        LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD_ARGUMENT(n), \
                BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flag, 1, 0), KILL

/* The filter kills the process for each call with which it could wait for the daemon. */
static void run_without_waiting(void *unused)
{
        struct sock_filter filter[] = {
#ifdef SYS_poll
                FORBID(SYS_poll),
#endif
                FORBID(SYS_pselect6),
                FORBID(SYS_epoll_pwait),
                FORBID(SYS_nanosleep),
                FORBID(SYS_clock_nanosleep),
                /* Where there is no pause(2), the C library calls this with no fds. */
                LOAD(nr),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ppoll, 0, 3),
                LOAD_ARGUMENT(1),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0),
                KILL,
                FORBID_WITHOUT(SYS_socket, 1, SOCK_NONBLOCK),
                FORBID_WITHOUT(SYS_sendmsg, 2, MSG_DONTWAIT),
                FORBID_WITHOUT(SYS_recvmsg, 2, MSG_DONTWAIT),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };

        install_filter(filter, ARRAY_SIZE(filter));
        run_spans(NULL);
}

/* The daemon is stopped at the first scope, and again and again while the thread asks for its lease. */
static void so_does_one_under_an_earlier_filter_and_it_never_waits(void)
{
        start_chosen_instance();
        check_call(kill(daemon_pid, SIGSTOP));
        start(run_without_waiting);
        for (int i = 0; i < 200 && recorded_by(child, NULL).with_lease == 0; i++) {
                check_call(kill(daemon_pid, SIGCONT));
                sleep_ms(1);
                check_call(kill(daemon_pid, SIGSTOP));
                for (uint64_t before = shared->spans; shared->spans < before + 2; sleep_ms(1))
                        check_alive();
        }
        check_call(kill(daemon_pid, SIGCONT));
        check_gets_its_lease(child);
}

static void a_full_backlog_stops_no_scope_and_loses_none(void)
{
        int fd;

        start_chosen_instance();
        check_call(kill(daemon_pid, SIGSTOP));
        while ((fd = pmud_connect_by(wire_socket_path(), 0, 0, NULL)) >= 0)
                close(fd);
        check_equal(fd, -ETIMEDOUT);
        start(run_without_waiting);
        check_call(kill(daemon_pid, SIGCONT));
        check_gets_its_lease(child);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                OWN_DAEMON_CASE(a_thread_gets_its_lease_and_keeps_no_fd_for_it),
                OWN_DAEMON_CASE(so_does_one_in_a_pid_namespace),
                OWN_DAEMON_CASE(so_does_one_under_an_earlier_filter_and_it_never_waits),
                OWN_DAEMON_CASE(a_full_backlog_stops_no_scope_and_loses_none),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
