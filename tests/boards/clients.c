/*
 * Clients that are not plain processes: in a container, setuid, or out of locked memory. For arm64 --exact.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define SETUID_ECHO "/tmp/setuid-echo"

static void block_perf_event_open(void)
{
        struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };

        check_call(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                         &(struct sock_fprog){ ARRAY_SIZE(filter), filter }));
}

/* The next child is process 1 of a container whose only file is the socket. */
static void enter_container(void)
{
        check_call(prctl(PR_SET_DUMPABLE, 1));
        check_call(unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET));
        check_equal(pmud_file_write(AT_FDCWD, "/proc/self/setgroups", "deny"), 0);
        check_equal(pmud_file_write(AT_FDCWD, "/proc/self/uid_map", text("0 %d 1", NOBODY)), 0);
        check_equal(pmud_file_write(AT_FDCWD, "/proc/self/gid_map", text("0 %d 1", NOBODY)), 0);
        check_call(mount("container", "/mnt", "tmpfs", 0, NULL));
        check_call(mknod("/mnt/pmud.sock", S_IFREG | 0600, 0));
        check_call(mount(wire_socket_path(), "/mnt/pmud.sock", NULL, MS_BIND, NULL));
        check_call(chroot("/mnt"));
        check_call(chdir("/"));
        setenv("PMUD_SOCKET", "/pmud.sock", 1);
        block_perf_event_open();
}

static void count_this_thread(void *unused)
{
        struct pmud_lease *lease = must_open("instructions", PMUD_REQUIRE_INLINE);

        check_counts_exactly(lease, 0);
        pmud_lease_close(lease);
}

static void live_in_container(void *outside_pid)
{
        struct pmud_lease *lease = must_open("instructions", PMUD_REQUIRE_INLINE);
        uint64_t before = must_read(lease, 0);
        struct frame frame = { 0 };

        check(getpid() == 1 && getuid() == 0);
        in_thread(count_this_thread, NULL);
        check_range(must_read(lease, 0) - before, 1, 100000); /* the other thread ran 680,000 */
        check_counts_exactly(lease, 0);
        check_text(root_output_of("pmuctl list --json | jq -c 'map([.uid, .pid > 1, .tid == .pid])'"),
                   "[[65534,true,true]]");

        check(wire_open(wire_connect(), "instructions", *(pid_t *)outside_pid, &frame)->error);
        check_equal(frame.n_fds, 0);
}

static void a_container_counts_its_own_threads_only(void)
{
        pid_t outside_pid = getpid();

        enter_container();
        in_child(live_in_container, &outside_pid);
}

static void a_process_that_dropped_root_is_served(void)
{
        struct pmud_lease *lease = must_open("instructions", 0);

        become(NOBODY);
        check_equal(prctl(PR_GET_DUMPABLE), 0);
        check_counts_exactly(lease, 0);
        lease = must_open("instructions", PMUD_REQUIRE_INLINE);
        check_counts_exactly(lease, 0);
        check_text(pmuctl("list", "map(.uid)"), "[65534]");
}

/* As the setuid program: says that it runs, then copies packets from its input to its output. */
static int echo(void)
{
        char packet[256];
        ssize_t length;

        if (geteuid() != 0 || getuid() != NOBODY || write(STDIN_FILENO, "!", 1) != 1)
                return 1;
        while ((length = read(STDIN_FILENO, packet, sizeof(packet))) > 0)
                if (write(STDOUT_FILENO, packet, (size_t)length) != length)
                        return 1;
        return 0;
}

/* Leaves its connection with a peer, asks, and is a setuid program by the time that the daemon looks. */
static void ask_and_exec(void *peer)
{
        Pmud__Wire__Reply nothing = PMUD__WIRE__REPLY__INIT;
        int socket;

        become(NOBODY);
        socket = wire_connect();
        wire_send_open(socket, "instructions", gettid());
        check_equal(pmud_frame_send(*(int *)peer, &nothing.base, &socket, 1), 0);
        check_call(dup2(*(int *)peer, STDIN_FILENO));
        check_call(dup2(socket, STDOUT_FILENO));
        check_call(execl(SETUID_ECHO, SETUID_ECHO, "--echo", NULL));
}

static void answer_for_a_setuid_program(bool through_it)
{
        struct frame handed = { 0 }, challenge = { 0 }, verdict = { 0 };
        pid_t daemon = start_daemon(ADMIT_ALL);
        const Pmud__Wire__Reply *reply;
        Pmud__Wire__Request request;
        Pmud__Wire__Answer answer;
        int pair[2];
        char running;

        output_of("rm -f " SETUID_ECHO " && install -m 4755 /proc/%d/exe " SETUID_ECHO, getpid());
        check_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
        check_call(kill(daemon, SIGSTOP));
        start_child(ask_and_exec, &pair[1]);
        close(pair[1]);
        check(wire_receive(pair[0], &handed) && handed.n_fds == 1);
        check_equal(read(pair[0], &running, 1), 1);
        check_call(kill(daemon, SIGCONT));

        become(NOBODY);
        wire_prepare_answer(&request, &answer, wire_receive(handed.fds[0], &challenge));
        if (through_it)
                wire_send(pair[0], &request, -1);
        else
                wire_send(handed.fds[0], &request, wire_note_page());
        reply = wire_receive(handed.fds[0], &verdict);
        check(reply && reply->error);
        note("%s", reply->error->message);
        check_equal(challenge.n_fds + verdict.n_fds, 0);
        check_equal(leases_held(), 0);
}

static void a_setuid_program_that_echoes_the_challenge_is_refused(void)
{
        answer_for_a_setuid_program(true);
}

static void an_answer_from_another_process_is_refused(void)
{
        answer_for_a_setuid_program(false);
}

static void lease_and_exec(void *unused)
{
        must_open("instructions", 0);
        check_equal(leases_held(), 1);
        check_call(execlp("sleep", "sleep", "600", NULL));
}

static void an_exec_ends_the_lease(void)
{
        pid_t pid = start_child(lease_and_exec, NULL);

        check_soon(strcmp(output_of("cat /proc/%d/comm", pid), "sleep") == 0);
        check_soon(leases_held() == 0);
        check_call(kill(pid, 0));
}

static long daemon_perf_mappings(void)
{
        const char *daemon = pmuctl("status", ".pid");

        return strtol(output_of("grep perf_event /proc/%s/maps | wc -l", daemon), NULL, 10);
}

/* Returns once the daemon has unmapped the lease's leader, and watches a counter. */
static struct pmud_lease *open_lasting(void)
{
        struct pmud_lease *lease = must_open("ticks,instructions,cycles", PMUD_REQUIRE_INLINE);

        check_soon(daemon_perf_mappings() == 0);
        check_equal(leases_held(), 1);
        return lease;
}

static void last_and_get_killed(void *unused)
{
        open_lasting();
        raise(SIGKILL);
}

static void last_and_return(void *unused)
{
        open_lasting();
}

/* The library gets no chance to unmap anything. */
static void last_and_exit_by_system_call(void *unused)
{
        open_lasting();
        syscall(SYS_exit, 0);
}

static void last_and_exec(void *unused)
{
        open_lasting();
        check_call(execlp("sleep", "sleep", "600", NULL));
}

static void a_lasting_lease_ends_without_a_mapped_leader(void)
{
        struct pmud_lease *lease = open_lasting();

        check_counts_exactly(lease, 1);
        pmud_lease_close(lease);
        check_equal(leases_held(), 0);

        check_equal(signal_of(last_and_get_killed, NULL), SIGKILL);
        check_soon(leases_held() == 0);
        in_thread(last_and_return, NULL);
        check_soon(leases_held() == 0);
        in_thread(last_and_exit_by_system_call, NULL);
        check_soon(leases_held() == 0);

        pid_t pid = start_child(last_and_exec, NULL);
        check_soon(strcmp(output_of("cat /proc/%d/comm", pid), "sleep") == 0);
        check_soon(leases_held() == 0);
        check_call(kill(pid, 0));
}

#define THREE_PAGES "instructions,instructions,cycles"

static void allow_two_locked_pages(void)
{
        root_set("/proc/sys/kernel/perf_event_mlock_kb", "8"); /* on one CPU */
        check_call(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0 }));
}

static void spent_locked_memory_is_lent_by_the_daemon(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        unsigned daemon = wire_status(wire_connect(), &frame)->pid;

        allow_two_locked_pages();

        struct pmud_lease *lease = must_open(THREE_PAGES, PMUD_REQUIRE_INLINE);
        check_counts_exactly(lease, 1);
        check_equal(leases_held(), 1);
        pmud_lease_close(lease);
        check_text(
                root_output_of(text("awk '/^VmPin|perf_event/ { print $2 }' /proc/%d/status /proc/%u/status "
                                    "/proc/%u/maps",
                                    getpid(), daemon, daemon)),
                "0\n0");
}

static void spent_locked_memory_falls_back_to_read(void)
{
        int fds[4];

        /* A lease's own two pages fill this quota, so the daemon lends none. */
        start_daemon(ADMIT_ALL "[quota]\nmemory = 8192\n");
        become(NOBODY);
        allow_two_locked_pages();

        struct pmud_lease *lease = must_open(THREE_PAGES, 0);
        check(!pmud_lease_is_inline(lease));
        check_counts_exactly(lease, 1);
        check_text(pmuctl("list", "map(.method)"), "[\"read\"]");
        check_text(root_output_of(text("awk /perf_event/ /proc/%d/maps", getpid())), "");
        pmud_lease_close(lease);

        const struct pmud_error *error = must_refuse(THREE_PAGES, PMUD_REQUIRE_INLINE, -ENOMEM);
        check_contains(error->message, "perf_event_mlock_kb");
        check_contains(error->message, "ulimit -l");
        check_equal(find_perf_fds(fds, ARRAY_SIZE(fds)), 0);
        check_soon(leases_held() == 0);
        check_counts_exactly(must_open("instructions,cycles", PMUD_REQUIRE_INLINE), 1);
}

static const struct test_case cases[] = {
        CASE(a_container_counts_its_own_threads_only, EXACT),
        CASE(a_process_that_dropped_root_is_served, EXACT | AS_ROOT),
        CASE(a_setuid_program_that_echoes_the_challenge_is_refused, EXACT | AS_ROOT),
        CASE(an_answer_from_another_process_is_refused, EXACT | AS_ROOT),
        CASE(an_exec_ends_the_lease, EXACT),
        CASE(a_lasting_lease_ends_without_a_mapped_leader, EXACT | AS_ROOT),
        CASE(spent_locked_memory_is_lent_by_the_daemon, EXACT),
        CASE(spent_locked_memory_falls_back_to_read, EXACT | AS_ROOT),
};

int main(int argc, char **argv)
{
        if (argc == 2 && strcmp(argv[1], "--echo") == 0)
                return echo();
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
