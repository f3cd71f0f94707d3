/*
 * Clients that ask wrongly, ask too much or stop listening, and a daemon that is absent or short of
 * things.
 */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "proto/connection.h"
#include "tests/system/instance.h"

#define MANY_LEASES 4096

static void no_daemon(void)
{
        check_call(setenv("PMUD_SOCKET", "/nonexistent/pmud.sock", true));

        const struct pmud_error *error = must_refuse("task-clock", 0, -ECONNREFUSED);
        check_text(error->reason, "no-daemon");
        check_contains(error->message, "systemctl start");
}

static void a_stopped_daemon_times_out_and_grants_nothing_late(void)
{
        struct pmud_options hasty = { .size = sizeof(hasty), .timeout_ms = 50 };
        struct pmud_lease *held, *lease;
        struct pmud_error error;

        need_own_counts();
        start_instance();
        held = must_open("task-clock", 0);

        struct balance before = daemon_balance();
        check_call(kill(daemon_pid, SIGSTOP));
        check_call(waitpid(daemon_pid, NULL, WUNTRACED));
        check_equal(pmud_lease_open(&lease, "task-clock", &hasty, &error), -ETIMEDOUT);
        check(!lease);
        check_contains(error.message, "50 ms");
        check(must_read(held, 0) > 0);

        check_call(kill(daemon_pid, SIGCONT));
        check_served();
        check_balance(before);
        stop_instance();
}

static void bad_events_are_explained(void)
{
        char many[256] = "ticks", *huge = malloc(100000);

        start_instance();

        struct balance before = daemon_balance();
        check_contains(must_refuse("task-clokc", 0, -ENOENT)->message, "task-clock");
        must_refuse("", 0, -EINVAL);
        must_refuse(",", 0, -EINVAL);
        must_refuse("task-clock,,ticks", 0, -EINVAL);
        must_refuse("task-clock:z", 0, -EINVAL);
        must_refuse("context-switches:u", 0, -EINVAL);
        must_refuse("ticks", 1U << 31, -EINVAL);
        for (size_t i = 0, used = strlen(many); i < PMUD_MAX_EVENTS; i++)
                used += (size_t)snprintf(many + used, sizeof(many) - used, ",ticks");
        must_refuse(many, 0, -E2BIG);
        check(huge);
        memset(huge, 'x', 99999);
        huge[99999] = '\0';
        must_refuse(huge, 0, -E2BIG);
        free(huge);
        if (daemon_status()->n_cores == 0)
                check_text(must_refuse("ticks,cycles", 0, -EOPNOTSUPP)->reason, "no-pmu");
        check_balance(before);
        stop_instance();
}

/* The daemon must say why before it hangs up, or answer with an error. */
static void check_turned_away(int socket)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);

        check(reply && reply->error);
        check(reply->error->code < 0 && reply->error->message[0]);
        close(socket);
}

static void junk_and_oversized_messages_are_turned_away(void)
{
        static char bytes[2 * FRAME_MAX];
        static const size_t sizes[] = { 1, 7, 1000, FRAME_REQUEST_MAX, FRAME_REQUEST_MAX + 1, sizeof(bytes) };
        Pmud__Wire__Request empty = PMUD__WIRE__REQUEST__INIT;

        need_own_counts();
        start_instance();

        struct balance before = daemon_balance();
        memset(bytes, 0xff, sizeof(bytes));
        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                int socket = wire_connect();

                check_equal(send(socket, bytes, sizes[i], 0), (int64_t)sizes[i]);
                check_turned_away(socket);
        }

        int socket = wire_connect();
        wire_send(socket, &empty, -1);
        check_turned_away(socket);

        check_served();
        check_balance(before);
        stop_instance();
}

/* A pipe's reader sees its end only when every copy of the other end is closed. */
static void stray_fds_are_closed(void)
{
        static const size_t counts[] = { 1, 2, FRAME_MAX_FDS };

        start_instance();

        struct balance before = daemon_balance();
        for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
                int ends[2], copies[FRAME_MAX_FDS], socket = wire_connect();

                check_call(pipe2(ends, O_CLOEXEC));
                for (size_t j = 0; j < counts[i]; j++)
                        copies[j] = ends[1];
                check_equal(pmud_frame_send(socket, &wire_status_request()->base, copies, counts[i]), 0);
                close(ends[1]);
                check_equal(poll(&(struct pollfd){ .fd = ends[0] }, 1, PATIENCE_MS), 1);
                close(ends[0]);
                close(socket);
        }
        check_balance(before);
        stop_instance();
}

static void a_client_that_never_reads_holds_nobody_up(void)
{
        unsigned sent = 0;

        need_own_counts();
        start_instance();

        struct balance before = daemon_balance();
        int socket = wire_connect();

        /* Until the daemon hangs up or stops taking requests. It may not queue replies without end. */
        for (int r = 0; r == 0 || r == -EAGAIN; sent += r == 0) {
                r = pmud_frame_send(socket, &wire_status_request()->base, NULL, 0);
                if (r == -EAGAIN && poll(&(struct pollfd){ .fd = socket, .events = POLLOUT }, 1, 500) == 0)
                        break;
                check_range(sent, 0, 100000);
        }
        note("it took %u requests", sent);
        check_served();
        close(socket);
        check_balance(before);
        stop_instance();
}

static void an_unanswered_challenge_leaves_nothing(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        need_own_counts();
        start_instance();

        struct balance before = daemon_balance();
        int socket = wire_connect();
        for (int i = 0; i < 100; i++) {
                wire_send_open(socket, "task-clock,page-faults", gettid());
                check(wire_receive(socket, &frame));
                check_equal(frame.n_fds, 0);
        }
        check_range(count_fds(daemon_pid, "perf_event"), 0, 3);
        close(socket);
        check_balance(before);
        stop_instance();
}

static void a_revoked_command_is_told_and_stopped(void)
{
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        CLEANUP(closep) int any = wire_note_page();
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;

        need_own_counts();
        start_instance();
        open.events = "task-clock";
        open.has_command = open.command = true;
        check_equal(pmud_connection_get(&connection, NULL, NULL), 0);
        check_equal(pmud_connection_open(connection, &open, any, PATIENCE_MS, &grant, NULL), 0);
        check_equal(grant.n_fds, 2);

        int control = grant.fds[0], *counter = &grant.fds[1];
        check(send(control, "", 1, MSG_NOSIGNAL) < 0);
        check_call(ioctl(*counter, PERF_EVENT_IOC_ENABLE, 0)); /* in place of an exec */
        check_soon(kernel_count(counter, 1) > 0);

        Pmud__Wire__Ref ref = grant_ref(frame_reply(&grant)->grant);
        check_equal(
                pmud_connection_tell(connection, PMUD__WIRE__REQUEST__BODY_REVOKE, &ref, PATIENCE_MS, NULL),
                0);
        check_equal(recv(control, &(char){ 0 }, 1, MSG_DONTWAIT), 1);

        uint64_t count = kernel_count(counter, 1);
        check_equal(count_fds(daemon_pid, "perf_event"), 0);
        check_equal(kernel_count(counter, 1), count);
        stop_instance();
}

/* Opens leases until one is refused, closes them all, and returns that refusal. */
static struct pmud_error exhaust(void)
{
        static struct pmud_lease *leases[MANY_LEASES];
        const struct pmud_options options = patient_options(PMUD_NO_INLINE); /* a ring keeps no fd */
        struct balance before = daemon_balance();
        struct pmud_error error;
        size_t n = 0;

        while (pmud_lease_open(&leases[n], "task-clock,page-faults", &options, &error) == 0)
                if (++n == MANY_LEASES)
                        skip("this machine's allowance is too large to use up");
        note("after %zu leases: %s", n, error.message);
        check(n > 0);
        while (n-- > 0) {
                check(must_read(leases[n], 0) > 0);
                pmud_lease_close(leases[n]);
        }
        check_balance(before);
        return error;
}

static void set_limit(pid_t pid, int resource, rlim_t limit)
{
        check_call(prlimit(pid, resource, &(struct rlimit){ limit, limit }, NULL));
}

/* Each limit runs out at another step of the grant. */
static void the_daemon_runs_out_of_fds(void)
{
        need_own_counts();
        start_instance();
        for (rlim_t spare = 40; spare > 32; spare--) {
                set_limit(daemon_pid, RLIMIT_NOFILE, count_fds(daemon_pid, NULL) + spare);

                struct pmud_error error = exhaust();
                check_text(error.reason, "no-fds");
                check_contains(error.message, "pmud is out of file descriptors");
                check_served();
        }
        stop_instance();
}

static void the_daemon_has_no_fd_for_a_connection(void)
{
        int sockets[16];

        need_own_counts();
        start_instance();

        struct balance before = daemon_balance();
        set_limit(daemon_pid, RLIMIT_NOFILE, count_fds(daemon_pid, NULL) + ARRAY_SIZE(sockets) - 4);
        for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
                sockets[i] = wire_connect();
        check_text(must_refuse("task-clock", 0, -EMFILE)->reason, "no-fds");
        for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
                close(sockets[i]);
        check_balance(before);
        check_served();
        stop_instance();
}

static void the_client_runs_out_of_fds(void)
{
        need_own_counts();
        start_instance();
        for (rlim_t spare = 20; spare > 14; spare--) {
                set_limit(0, RLIMIT_NOFILE, count_fds(getpid(), NULL) + spare);

                struct pmud_error error = exhaust();
                check_text(error.reason, "no-fds");
                check_contains(error.message, text("%s is out of", program_invocation_short_name));
        }
        stop_instance();
}

static void forbid_locked_memory(void)
{
        set_limit(0, RLIMIT_MEMLOCK, 0);
        become(ALICE);
}

/* As a user of its own, since the allowance is shared by all of a user's programs. */
static void the_daemon_runs_out_of_locked_memory(void)
{
        if (geteuid() != 0)
                skip("only root can play other users");
        if (strcmp(output_of("cat /proc/sys/kernel/perf_event_paranoid"), "2") != 0)
                skip("perf_event_paranoid is not 2");
        struct rlimit files;
        check_call(getrlimit(RLIMIT_NOFILE, &files));
        if (files.rlim_max < 3 * MANY_LEASES)
                skip("this user would run out of fds first");
        set_limit(0, RLIMIT_NOFILE, files.rlim_max);
        spawn_instance("", forbid_locked_memory);
        become(ALICE);
        check_call(prctl(PR_SET_DUMPABLE, 1)); /* or only a privileged daemon could count it */
        await_instance();
        check_contains(exhaust().message, "LimitMEMLOCK");
        check_served();
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(no_daemon),
                SYSTEM_CASE(a_stopped_daemon_times_out_and_grants_nothing_late),
                SYSTEM_CASE(bad_events_are_explained),
                SYSTEM_CASE(junk_and_oversized_messages_are_turned_away),
                SYSTEM_CASE(stray_fds_are_closed),
                SYSTEM_CASE(a_client_that_never_reads_holds_nobody_up),
                SYSTEM_CASE(an_unanswered_challenge_leaves_nothing),
                SYSTEM_CASE(a_revoked_command_is_told_and_stopped),
                SYSTEM_CASE(the_daemon_runs_out_of_fds),
                SYSTEM_CASE(the_daemon_has_no_fd_for_a_connection),
                SYSTEM_CASE(the_client_runs_out_of_fds),
                SYSTEM_CASE(the_daemon_runs_out_of_locked_memory),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
