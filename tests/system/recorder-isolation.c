/* A client's table harms no other, and tells nothing of another user, a later program or the kernel. */
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "tests/system/tables.h"

#define OTHER_USER 65533

static struct recorder_wait newest_wait(volatile struct recorder_entry *entry)
{
        return entry->waits[(entry->n_waits - 1) % RECORDER_WAITS];
}

static void scribbling_harms_no_other(void)
{
        start_recorder();
        become(NOBODY);
        get_recorded();
        for (unsigned round = 0; round < 20; round++) {
                for (size_t i = 0; i < TABLE_SIZE(0); i++)
                        ((uint8_t *)tables[0])[i] = random();
                tables[0][gettid() % RECORDER_ENTRIES(0)].tid = gettid();
                in_child(count_rightly, NULL);
        }
}

static int wake_pipe[2];

static void wake_often(void *user)
{
        if (user)
                become(*(uid_t *)user);
        prctl(PR_SET_NAME, "secret-name");
        for (;;) {
                sleep_ms(2);
                check_call(write(wake_pipe[1], "", 1));
        }
}

static struct recorder_wait wait_for_waker(volatile struct recorder_entry *entry)
{
        for (unsigned tries = 0; tries < 10000; tries++) {
                check_call(read(wake_pipe[0], &(char){ 0 }, 1));

                struct recorder_wait wait = newest_wait(entry);
                if (wait.call == SYS_read && wait.waker.token && wait.inode) {
                        check_equal(wait.argument, wake_pipe[0]);
                        return wait;
                }
        }
        fail("no wait has a waker");
}

/* NULL if the daemon does not tell. Valid until the next call. */
static const Pmud__Wire__Stranger *resolve_token(uint64_t token)
{
        static struct frame frame;
        Pmud__Wire__Request request = *wire_status_request();
        Pmud__Wire__Resolve resolve = PMUD__WIRE__RESOLVE__INIT;
        CLEANUP(closep) int socket = wire_connect();

        resolve.tokens = &token;
        resolve.n_tokens = 1;
        request.body_case = PMUD__WIRE__REQUEST__BODY_RESOLVE;
        request.resolve = &resolve;
        wire_send(socket, &request, -1);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check(reply && !reply->error);
        return reply->n_strangers > 0 ? reply->strangers[0] : NULL;
}

static void check_only_a_token(struct recorder_thread thread, pid_t pid)
{
        check_equal(thread.pid | thread.tid, 0);
        check(!memmem(tables[0], TABLE_SIZE(0), "secret", 6));
        check(!resolve_token(thread.token + 2));

        const Pmud__Wire__Stranger *stranger = resolve_token(thread.token);
        check(stranger);
        check_equal(stranger->pid, pid);
        check_text(stranger->name, "secret-name");
}

static void another_users_waker_is_a_token(void)
{
        start_recorder();
        check_call(pipe(wake_pipe));
        pid_t waker = start_child(wake_often, &(uid_t){ OTHER_USER });
        become(NOBODY);
        check_only_a_token(wait_for_waker(get_recorded()).waker, waker);
}

static void spin_as_other_user(void *unused)
{
        become(OTHER_USER);
        prctl(PR_SET_NAME, "secret-name");
        for (;;)
                getppid();
}

/* It shares one CPU with the caller. */
static pid_t start_rival(void)
{
        move_to(0, nth_cpu(0));
        return start_child(spin_as_other_user, NULL);
}

/* On a busy machine there are other rivals too. */
static struct recorder_thread wait_for_rival(volatile struct recorder_entry *entry, pid_t pid)
{
        for (unsigned tries = 0; tries < 10000; tries++) {
                for (uint64_t n_waits = entry->n_waits; entry->n_waits == n_waits;)
                        sched_yield();

                struct recorder_thread rival = newest_wait(entry).rival;
                const Pmud__Wire__Stranger *stranger = resolve_token(rival.token);
                if (rival.pid == (uint32_t)pid ||
                    (stranger && stranger->pid == (uint32_t)pid && strstr(stranger->name, "secret")))
                        return rival;
        }
        fail("no wait has that rival");
}

static void another_users_rival_is_a_token(void)
{
        start_recorder();
        pid_t rival = start_rival();
        become(NOBODY);
        check_only_a_token(wait_for_rival(get_recorded(), rival), rival);
}

static void hide_other_users_processes(void)
{
        check_call(unshare(CLONE_NEWNS));
        check_call(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
        check_call(mount("proc", "/proc", "proc", 0, "hidepid=invisible"));
}

/* A user can mount a /proc without that option in namespaces of its own. */
static void no_token_is_resolved_where_the_daemon_has_hidepid(void)
{
        if (geteuid() != 0)
                skip("only root can mount /proc");
        start_recorder_after(hide_other_users_processes);
        check_call(pipe(wake_pipe));
        start_child(wake_often, &(uid_t){ OTHER_USER });

        uint64_t token = wait_for_waker(get_recorded()).waker.token;
        check(resolve_token(token));
        become(NOBODY);
        check(!resolve_token(token));
}

/*
 * The kernel has the upper half of all addresses. An entry's last word is left out while its upper half says
 * that `running_behind_ns` is unknown.
 */
static void check_no_kernel_address(void)
{
        const volatile uint64_t *words = (const uint64_t *)tables[0];
        const size_t in_entry = sizeof(struct recorder_entry) / sizeof(*words);

        for (size_t i = 0; i < RECORDER_ENTRIES(0) * in_entry; i++) {
                uint64_t word = words[i];

                if (word >> 63 && !(i % in_entry == in_entry - 1 && word >> 32 == UINT32_MAX))
                        fail("word %zu of an entry is %#jx", i % in_entry, (uintmax_t)word);
        }
}

static void wait_for_timer(void)
{
        sleep_ms(1);
}

static void wait_for_lock(void)
{
        syscall(SYS_futex, &(uint32_t){ 0 }, FUTEX_WAIT, 0, &(struct timespec){ .tv_nsec = NS_PER_MS });
}

static void sleep_briefly(void *unused)
{
        sleep_ms(2);
}

static void wait_for_thread(void)
{
        in_thread(sleep_briefly, NULL);
}

static void wait_for_child(void)
{
        in_child(sleep_briefly, NULL);
}

static void continue_parent(void *unused)
{
        for (;; sleep_ms(2))
                kill(getppid(), SIGCONT);
}

static void wait_while_stopped(void)
{
        pid_t child = start_child(continue_parent, NULL);

        raise(SIGSTOP);
        kill(child, SIGKILL);
}

static void hold_up_a_fault(void *faults)
{
        check_call(read(*(int *)faults, &(struct uffd_msg){ 0 }, sizeof(struct uffd_msg)));
        sleep_ms(2);
}

/* The fault lasts until the child ends, and with it the last copy of the fd. */
static void wait_in_fault(void)
{
        char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct uffdio_register range = { { (uintptr_t)page, getpagesize() }, UFFDIO_REGISTER_MODE_MISSING };
        int faults = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

        if (faults < 0)
                skip("there is no userfaultfd to make a page fault block");
        check_call(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
        check_call(ioctl(faults, UFFDIO_REGISTER, &range));
        start_child(hold_up_a_fault, &faults);
        close(faults);
        *(volatile char *)page = 1;
}

/* Repeats the wait until the entry has one in that call. `flags` must match only where there is no call. */
static void check_wait(volatile struct recorder_entry *entry, void (*wait)(void), int call, unsigned flags)
{
        for (unsigned tries = 0; tries < 1000; tries++) {
                uint64_t n = entry->n_waits;

                wait();
                check_no_kernel_address();
                for (; n < entry->n_waits; n++) {
                        struct recorder_wait kept = entry->waits[n % RECORDER_WAITS];

                        if (kept.call == call && (call != RECORDER_NO_CALL || kept.flags == flags))
                                return;
                }
        }
        fail("no wait has the call %d and the flags %#x", call, flags);
}

static void wait_in_every_way(void *rival)
{
        volatile struct recorder_entry *entry = get_recorded();

        check_no_kernel_address();
        wait_for_rival(entry, *(pid_t *)rival);
        check_no_kernel_address();
        wait_for_waker(entry);
        check_no_kernel_address();
        check_wait(entry, wait_for_timer, SYS_clock_nanosleep, 0);
        check_wait(entry, wait_for_lock, SYS_futex, 0);
        check_wait(entry, wait_for_thread, SYS_futex, 0);
        check_wait(entry, wait_for_child, SYS_wait4, 0);
        check_wait(entry, wait_while_stopped, SYS_tgkill, 0);
        check_wait(entry, wait_in_fault, RECORDER_NO_CALL, RECORDER_WAIT_BLOCKED | RECORDER_WAIT_IN_FAULT);
}

static void a_table_has_no_kernel_address(void)
{
        start_recorder();
        check_call(pipe(wake_pipe));
        start_child(wake_often, &(uid_t){ OTHER_USER });
        pid_t rival = start_rival();
        become(NOBODY);
        in_child(wait_in_every_way, &rival);
}

static void be_first_in_namespace(void *unused)
{
        volatile struct recorder_entry *entry = get_recorded();

        check_equal(entry->tid, 1);
        check_counts(entry);
        check_call(pipe(wake_pipe));

        pid_t waker = start_child(wake_often, NULL);
        struct recorder_wait wait = wait_for_waker(entry);
        check_equal(wait.waker.pid, waker);
        check_text(wait.waker.name, "secret-name");
}

static void enter_namespace(void *first)
{
        check_call(unshare(CLONE_NEWPID));
        in_child(*(void (**)(void *))first, NULL);
}

/* Runs the function as the first process of a new PID namespace. */
static void in_namespace(void (*first)(void *))
{
        in_child(enter_namespace, (void *)&first);
}

static void ids_are_of_the_own_namespace(void)
{
        start_recorder();
        in_namespace(be_first_in_namespace);
}

/* Leaves its table to a child, which sees it stand still while the new program sleeps. */
static void exec_and_leave_table(void *finished)
{
        volatile struct recorder_entry *entry = get_recorded();
        int ends[2];

        check_call(pipe(ends));
        if (fork() != 0) {
                dup2(ends[1], STDOUT_FILENO);
                execlp("sh", "sh", "-c", "echo; sleep 0.05; echo; sleep 60", NULL);
                fail("exec: %m");
        }
        check_call(read(ends[0], &(char){ 0 }, 1));

        uint32_t sequence = entry->sequence;
        check_call(read(ends[0], &(char){ 0 }, 1));
        sleep_ms(1);
        check_equal(entry->sequence, sequence);
        check(!entry_of(gettid()));
        *(volatile bool *)finished = true;
        pause();
}

static void nothing_is_kept_after_exec_or_of_a_child(void)
{
        volatile bool *finished = shared_memory(sizeof(bool));

        start_recorder();
        start_child(exec_and_leave_table, (void *)finished);
        check_soon(*finished);
}

/* Like fork(), but the two go on sharing their fds until the child calls exec. */
static pid_t fork_sharing_fds(void)
{
        pid_t pid = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);

        check_call(pid);
        return pid;
}

static void stop_daemon(void)
{
        check_call(kill(daemon_pid, SIGSTOP));
        check_call(waitpid(daemon_pid, NULL, WUNTRACED));
}

/* Lets the stopped daemon answer. Returns the table's fd, or -1. */
static int receive_late_table(int socket)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        check_call(kill(daemon_pid, SIGCONT));

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check(reply && !reply->error && !reply->has_retry_ms);
        return reply->table ? take_fd(&frame.fds[0]) : -1;
}

/* As the setuid program. It acts as its caller, so that /proc does not give it away. */
static _Noreturn void run_as_setuid_program(void)
{
        if (!getauxval(AT_SECURE) || seteuid(getuid()) < 0)
                _exit(1);
        while (write(STDOUT_FILENO, "", 1) == 1)
                sleep_ms(1);
        _exit(0);
}

/*
 * A child of ALICE's calls `get_fd`, and then runs a copy of this program that is setuid to BOB. Returns that
 * fd once the program runs. It writes to `wake_pipe` after each of its sleeps.
 */
static int exec_setuid_after(int (*get_fd)(void))
{
        const char *path = text("%s-setuid", wire_socket_path());
        int *fd = shared_memory(sizeof(*fd));
        struct statvfs mount;

        output_of("install -o %d -g %d -m 4750 /proc/%d/exe %s", BOB, ALICE, getpid(), path);
        check_call(statvfs(path, &mount));
        if (mount.f_flag & ST_NOSUID || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0))
                skip("setuid programs gain nothing here");
        check_call(pipe(wake_pipe));
        if (fork_sharing_fds() == 0) {
                become(ALICE);
                *fd = get_fd();
                check_call(unshare(CLONE_FILES));
                dup2(wake_pipe[1], STDOUT_FILENO);
                execl(path, path, "--setuid", NULL);
                fail("exec: %m");
        }
        check_call(read(wake_pipe[0], &(char){ 0 }, 1));
        return *fd;
}

static void check_table_stands_still_while_it_sleeps(void)
{
        static char before[TABLE_SIZE(0)];
        int unread;

        memcpy(before, tables[0], sizeof(before));
        check_call(ioctl(wake_pipe[0], FIONREAD, &unread));
        for (int i = 0; i < unread + 10; i++)
                check_call(read(wake_pipe[0], &(char){ 0 }, 1));
        check_bytes((const char *)tables[0], before, sizeof(before));
}

static int get_table_in_use(void)
{
        get_recorded();
        return ask_for_table(0);
}

static void a_table_learns_nothing_after_a_setuid_exec(void)
{
        start_recorder();
        map_table(exec_setuid_after(get_table_in_use));
        check_table_stands_still_while_it_sleeps();
}

static int leave_request(void)
{
        int socket = wire_connect();

        send_table_request(socket, 0);
        return socket;
}

static void a_table_that_comes_after_a_setuid_exec_stays_empty(void)
{
        start_recorder();
        await_spares();
        /* That keeps the hooks attached, so the late request is not told to try again. */
        check_call(ask_for_table(0));
        stop_daemon();
        map_table(receive_late_table(exec_setuid_after(leave_request)));
        check_table_stands_still_while_it_sleeps();
        check_bytes((const char *)tables[0], (char[TABLE_SIZE(0)]){ 0 }, TABLE_SIZE(0));
}

/* To the daemon this is like a request whose sender has ended, and left its id to a recorded process. */
static void a_late_request_gets_no_table_of_another_user(void)
{
        start_recorder();
        get_recorded();
        stop_daemon();
        check_call(setresuid(ALICE, ALICE, 0));
        int socket = leave_request();
        check_call(setresuid(0, 0, 0));
        check_equal(receive_late_table(socket), -1);
        check_counts(own_entry());
}

static void wait_often(void *tid)
{
        volatile struct recorder_entry *entry = own_entry();

        for (unsigned i = 0; i < 1000 && entry->n_waits < 20; i++)
                leave_cpu();
        check(entry->n_waits >= 20);
        *(pid_t *)tid = gettid();
}

static void check_fresh_entry(void *unused)
{
        volatile struct recorder_entry *entry = own_entry();
        uint64_t n_waits = entry->n_waits;

        check(n_waits <= entry->switches);
        check_counts(entry);
}

/* So many threads come and go that each entry is used again. */
static void an_entry_is_freed_and_starts_afresh(void)
{
        pid_t tid;

        start_recorder();
        get_recorded();
        in_thread(wait_often, &tid);
        check_soon(!entry_of(tid));
        for (unsigned i = 0; i < 3 * RECORDER_ENTRIES(0); i++)
                in_thread(check_fresh_entry, NULL);
        check(!add_table());
}

/* Only for the first process of a namespace, whose ids no other program has. */
static void set_next_id(pid_t id)
{
        check_equal(getpid(), 1);
        check_equal(pmud_file_write(AT_FDCWD, "/proc/sys/kernel/ns_last_pid", text("%d", id - 1)), 0);
}

static void be_fresh_with_id(void *id)
{
        check_equal(gettid(), *(pid_t *)id);
        check_fresh_entry(NULL);
}

static void reuse_ids(void *unused)
{
        int *fd = shared_memory(sizeof(*fd));
        static char before[TABLE_SIZE(0)];
        pid_t id;

        get_recorded();
        in_thread(wait_often, &id);
        /* A thread is joined a moment before its id is free. */
        check_soon(tgkill(getpid(), id, 0) < 0);
        set_next_id(id);
        in_thread(be_fresh_with_id, &id);

        if ((id = fork_sharing_fds()) == 0) {
                *fd = get_table_in_use();
                _exit(0);
        }
        await_child(id);
        n_tables = 0;
        map_table(*fd);
        memcpy(before, tables[0], sizeof(before));

        set_next_id(id);
        pid_t next = fork();
        if (next == 0) {
                sleep_ms(1);
                get_recorded();
                be_fresh_with_id(&id);
                _exit(0);
        }
        await_child(next);
        check_bytes((const char *)tables[0], before, sizeof(before));
}

static void a_reused_id_inherits_nothing(void)
{
        start_recorder();
        in_namespace(reuse_ids);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(scribbling_harms_no_other),
                SYSTEM_CASE(another_users_waker_is_a_token),
                SYSTEM_CASE(another_users_rival_is_a_token),
                SYSTEM_CASE(no_token_is_resolved_where_the_daemon_has_hidepid),
                SYSTEM_CASE(a_table_has_no_kernel_address),
                SYSTEM_CASE(ids_are_of_the_own_namespace),
                SYSTEM_CASE(nothing_is_kept_after_exec_or_of_a_child),
                SYSTEM_CASE(a_table_learns_nothing_after_a_setuid_exec),
                SYSTEM_CASE(a_table_that_comes_after_a_setuid_exec_stays_empty),
                SYSTEM_CASE(a_late_request_gets_no_table_of_another_user),
                SYSTEM_CASE(an_entry_is_freed_and_starts_afresh),
                SYSTEM_CASE(a_reused_id_inherits_nothing),
        };

        if (argc == 2 && strcmp(argv[1], "--setuid") == 0)
                run_as_setuid_program();
        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
