/* A viewer who may not debug a process gets none of its stacks. Each case has a control that does. */
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "tests/system/watched.h"

static bool has_records(int ring)
{
        return poll(&(struct pollfd){ ring, POLLIN }, 1, 0) == 1;
}

static int open_in_proc(pid_t pid, const char *name, int flags)
{
        int fd = open(text("/proc/%d/%s", pid, name), flags);

        check_call(fd);
        return fd;
}

static void a_forged_fd_gets_nothing(void)
{
        start_recorder();
        start_target(&(uid_t){ ALICE });

        int roots = open_in_proc(target_pid, "mem", O_RDONLY), real = open_in_proc(target_pid, ".", O_PATH);
        check_call(unshare(CLONE_NEWNS));
        check_call(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
        check_call(mount(text("/proc/%d/environ", target_pid), text("/proc/%d/mem", target_pid), NULL,
                         MS_BIND, NULL));
        become(ALICE);
        be_debuggable();

        int socket = wire_connect(), ring = open_by_wire(socket);
        check_equal(watch_with(socket, -1), -EACCES);
        check_equal(watch_with(socket, memfd_create("mem", 0)), -EACCES);
        check_equal(watch_with(socket, openat(real, "mem", O_PATH)), -EACCES);
        check_equal(watch_with(socket, open_in_proc(target_pid, "mem", O_RDONLY)), -EACCES);
        check_equal(watch_with(socket, roots), -EACCES);
        check_equal(watch_with(socket, open_in_proc(getpid(), "mem", O_RDONLY)), -ESRCH);
        await_rounds(ENOUGH);
        check(!has_records(ring));

        check_equal(watch_with(socket, openat(real, "mem", O_RDONLY)), 0);
        check_soon(has_records(ring));
}

static void another_users_process_gives_nothing(void)
{
        start_recorder();
        start_target(&(uid_t){ BOB });

        struct stack_stream *roots = watch_target();
        become(ALICE);

        struct stack_stream *stream = open_stream();
        check_equal(stack_stream_watch(stream, target_file, target_pid, NULL), -EACCES);
        be_debuggable();
        check(stack_stream_watch(stream, target_file, getpid(), NULL) < 0);
        check_captures_come(roots);
        check_equal(take(&(struct seen){ 0 }, stream)->captures, 0);
}

static void be_undumpable(void)
{
        check_call(prctl(PR_SET_DUMPABLE, 0));
}

static void captures_stop_while_it_is_undumpable(void)
{
        start_recorder();
        start_target(&(uid_t){ ALICE });

        struct stack_stream *roots = watch_target();
        become(ALICE);

        struct stack_stream *stream = watch_target();
        int early = open_in_proc(target_pid, "mem", O_RDONLY), socket = wire_connect();
        check_captures_come(stream);
        have_target(be_undumpable);
        check_equal(check_no_capture_comes(stream), 1);
        check_captures_come(roots);
        open_by_wire(socket);
        check_equal(watch_with(socket, early), -EACCES);
        have_target(be_debuggable);
        check_captures_come(stream);
}

static void drop_capability(unsigned capability)
{
        struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
        struct __user_cap_data_struct sets[2];

        check_call(syscall(SYS_capget, &header, sets));
        sets[0].effective &= ~(1U << capability);
        sets[0].permitted &= ~(1U << capability);
        check_call(syscall(SYS_capset, &header, sets));
}

static void drop_ptrace(void)
{
        drop_capability(CAP_SYS_PTRACE);
}

static void change_user(void)
{
        check_call(setresuid(-1, -1, BOB));
        be_debuggable();
}

static void change_group(void)
{
        check_call(setresgid(-1, BOB, -1));
        be_debuggable();
}

static void change_back(void)
{
        check_call(setresuid(0, 0, 0));
        check_call(setresgid(0, 0, 0));
        be_debuggable();
}

/* Only root can change its user, and without CAP_SYS_PTRACE a viewer who is root is like any other. */
static void captures_stop_while_it_has_another_user_or_group(void)
{
        void (*const changes[])(void) = { change_user, change_group };

        start_recorder();
        start_target(NULL);
        have_target(drop_ptrace);

        struct stack_stream *privileged = watch_target();
        drop_ptrace();

        struct stack_stream *stream = watch_target();
        for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
                check_captures_come(stream);
                have_target(changes[i]);
                check_equal(check_no_capture_comes(stream), 1);
                check_captures_come(privileged);
                have_target(change_back);
        }
}

static void enter_user_namespace(void)
{
        if (unshare(CLONE_NEWUSER) < 0)
                target->long_from_ns = 0;
}

static void the_owner_of_a_user_namespace_gets_its_stacks(void)
{
        start_recorder();
        become(ALICE);
        start_target(NULL);
        have_target(enter_user_namespace);
        if (!target->long_from_ns)
                skip("this kernel gives users no namespaces");
        check_captures_come(watch_target());
}

static char program[PATH_MAX];

static void exec_program(void)
{
        execl(program, program, "--target", wire_socket_path(), text("%d", target_memory), NULL);
        fail("exec: %m");
}

/* It does all it can to be watched: it takes its caller's user, and asks for a table. */
static _Noreturn void run_as_program(const char *socket, const char *fd)
{
        uid_t caller = getuid();

        target =
                mmap(NULL, sizeof(*target), PROT_READ | PROT_WRITE, MAP_SHARED, (int)strtol(fd, NULL, 10), 0);
        if (target == MAP_FAILED || setresuid(caller, caller, caller) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0)
                _exit(1);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        setenv("PMUD_SOCKET", socket, true);
        share_file();
        add_table();
        for (target->action = NULL;; run_round()) {
                static struct recorder_entry none;

                entry = entry_of(gettid()) ?: &none;
        }
}

/* Returns the stream of ALICE, who has watched the target until it ran a copy of this program of BOB's. */
static struct stack_stream *watch_until_exec(const char *mode, int *early)
{
        struct statvfs mount;

        start_recorder();
        snprintf(program, sizeof(program), "%s-program", wire_socket_path());
        output_of("install -o %d -g %d -m %s /proc/%d/exe %s", BOB, ALICE, mode, getpid(), program);
        check_call(statvfs(program, &mount));
        if (mode[0] == '4' && (mount.f_flag & ST_NOSUID || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)))
                skip("setuid programs gain nothing here");
        become(ALICE);
        start_target(NULL);

        struct stack_stream *stream = watch_target();
        check_captures_come(stream);
        *early = open_in_proc(target_pid, "mem", O_RDONLY);
        have_target(exec_program);
        check_no_capture_comes(stream);
        target_file = file_of(target_pid);
        return stream;
}

static void an_exec_ends_the_watch_and_makes_its_fd_stale(void)
{
        int early;
        struct stack_stream *stream = watch_until_exec("0750", &early);
        int socket = wire_connect(), ring = open_by_wire(socket);

        check_equal(watch_with(socket, early), -ESRCH);
        check_equal(stack_stream_watch(stream, target_file, target_pid, NULL), 0);
        check_captures_come(stream);
        check(!has_records(ring));
}

static void a_setuid_program_gives_nothing(void)
{
        int early;
        struct stack_stream *stream = watch_until_exec("4750", &early);
        int socket = wire_connect();

        open_by_wire(socket);
        check_equal(watch_with(socket, early), -ESRCH);
        /* Even where the kernel now lets it be debugged, it has no entry. */
        stack_stream_watch(stream, target_file, target_pid, NULL);
        check_no_capture_comes(stream);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_forged_fd_gets_nothing),
                SYSTEM_CASE(another_users_process_gives_nothing),
                SYSTEM_CASE(captures_stop_while_it_is_undumpable),
                SYSTEM_CASE(captures_stop_while_it_has_another_user_or_group),
                SYSTEM_CASE(the_owner_of_a_user_namespace_gets_its_stacks),
                SYSTEM_CASE(an_exec_ends_the_watch_and_makes_its_fd_stale),
                SYSTEM_CASE(a_setuid_program_gives_nothing),
        };

        if (argc == 4 && strcmp(argv[1], "--target") == 0)
                run_as_program(argv[2], argv[3]);
        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
