/* Who may count a running process: before a request, and when the process changes in the middle of one. */
#include <fcntl.h>
#include <grp.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/system/instance.h"

#define GRANTED "granted"
#define PRIVILEGED "privileged-process"
#define PAGES 4000
#define WORKERS 60

static pid_t target;
static int orders[2], replies[2];
static const char *program;

static void signal_to(int fd)
{
        check_equal(write(fd, "", 1), 1);
}

static void wait_on(int fd)
{
        check_equal(read(fd, &(char){ 0 }, 1), 1);
}

static void be_dumpable(void)
{
        check_call(prctl(PR_SET_DUMPABLE, 1));
}

static void be_alice(void)
{
        become(ALICE);
        be_dumpable();
}

static void be_bob(void)
{
        become(BOB);
        be_dumpable();
}

static void be_undumpable(void)
{
        check_call(prctl(PR_SET_DUMPABLE, 0));
}

static void be_undumpable_alice(void)
{
        become(ALICE);
        be_undumpable();
}

/* From here on each is dumpable, so that only the one difference can refuse it. */
static void keep_a_saved_user(void)
{
        check(setgroups(0, NULL) == 0 && setgid(ALICE) == 0 && setresuid(ALICE, ALICE, BOB) == 0);
        be_dumpable();
}

static void keep_a_saved_group(void)
{
        check(setgroups(0, NULL) == 0 && setresgid(ALICE, ALICE, BOB) == 0 && setuid(ALICE) == 0);
        be_dumpable();
}

static void keep_a_group(void)
{
        check(setgroups(1, &(gid_t){ BOB }) == 0 && setgid(ALICE) == 0 && setuid(ALICE) == 0);
        be_dumpable();
}

static void keep_capabilities(void)
{
        check_call(prctl(PR_SET_KEEPCAPS, 1));
        be_alice();
}

static void exec_program(void)
{
        check(dup2(orders[0], STDIN_FILENO) >= 0 && dup2(replies[1], STDOUT_FILENO) >= 0);
        execl(program, "cat", NULL);
        fail("cannot run %s: %m", program);
}

/* After each step the target echoes a byte, as cat does too. */
static void start_target(pid_t number, void (*first)(void), void (*then)(void))
{
        struct clone_args with_number = { .exit_signal = SIGCHLD,
                                          .set_tid = (uintptr_t)&number,
                                          .set_tid_size = 1 };

        check(pipe(orders) == 0 && pipe(replies) == 0);
        check_call(target = number ? (pid_t)syscall(SYS_clone3, &with_number, sizeof(with_number)) : fork());
        if (target > 0) {
                wait_on(replies[0]);
                return;
        }
        first();
        signal_to(replies[1]);
        wait_on(orders[0]);
        then();
        wait_on(orders[0]);
        signal_to(replies[1]);
        pause();
        _exit(0);
}

static void end_target(void)
{
        check(kill(target, SIGKILL) == 0 && waitpid(target, NULL, 0) == target);
}

static void change_target(void)
{
        signal_to(orders[1]);
        signal_to(orders[1]);
        wait_on(replies[0]);
}

static void nothing(void)
{
}

struct asking {
        const char *outcome;
        int asked[2], changed[2];
        bool in_the_middle;
};

static void ask_as_alice(void *context)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Running running = PMUD__WIRE__RUNNING__INIT;
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        const struct asking *asking = context;
        Pmud__Wire__Answer answer;

        become(ALICE);
        running.pid = running.tid = (uint32_t)target;
        open.events = (char *)"task-clock";
        open.has_command = open.command = true;
        open.running = &running;
        request.body_case = PMUD__WIRE__REQUEST__BODY_OPEN;
        request.open = &open;

        int socket = wire_connect();
        wire_send(socket, &request, -1);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        signal_to(asking->asked[1]);
        wait_on(asking->changed[0]);
        if (asking->in_the_middle || strcmp(asking->outcome, GRANTED) == 0) {
                wire_prepare_answer(&request, &answer, reply);
                wire_send(socket, &request, STDERR_FILENO);
                reply = wire_receive(socket, &frame);
        }
        check(reply && (reply->error || reply->grant));
        check_text(reply->error ? reply->error->reason : GRANTED, asking->outcome);
        check_equal(frame.n_fds, reply->error ? 0 : 2);
}

/* `change`, unless it is NULL, comes between the request, which must pass, and the answer. */
static void expect(const char *outcome, void (*change)(void))
{
        struct asking asking = { outcome, .in_the_middle = change };

        check(pipe(asking.asked) == 0 && pipe(asking.changed) == 0);

        pid_t asker = start_child(ask_as_alice, &asking);
        wait_on(asking.asked[0]);
        (change ?: nothing)();
        signal_to(asking.changed[1]);
        await_child(asker);
        end_target();
}

static void begin(const char *policy)
{
        if (geteuid() != 0)
                skip("only root can play other users");
        spawn_instance(policy, NULL);
        await_instance();
}

static void only_a_process_with_no_more_privilege_is_counted(void)
{
        static const struct {
                void (*become)(void);
                const char *outcome;
        } targets[] = {
                { be_alice, GRANTED },
                { be_bob, "not-your-process" },
                { nothing, "not-your-process" },
                { be_undumpable_alice, PRIVILEGED },
                { keep_a_saved_user, PRIVILEGED },
                { keep_a_saved_group, PRIVILEGED },
                { keep_a_group, PRIVILEGED },
                { keep_capabilities, PRIVILEGED },
        };

        begin("");
        for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
                start_target(0, targets[i].become, nothing);
                expect(targets[i].outcome, NULL);
        }
        check_soon(leases_held() == 0);
        stop_instance();
}

static void the_right_admits_any_process(void)
{
        begin("[allow]\nother-processes = all\n");
        start_target(0, be_bob, nothing);
        expect(GRANTED, NULL);
        start_target(0, be_undumpable_alice, nothing);
        expect(GRANTED, NULL);
        stop_instance();
}

static void ask_from_a_pid_namespace(void *asking)
{
        check_call(unshare(CLONE_NEWPID));
        await_child(start_child(ask_as_alice, asking));
}

/* The request does not say `nested`, as pmuctl's would. */
static void a_caller_in_a_pid_namespace_is_refused(void)
{
        struct asking asking = { "outside-namespace" };

        begin("");
        if (status_of(&(const char *){ 0 }, "unshare --pid true") != 0)
                skip("this machine allows no PID namespace");
        start_target(0, be_alice, nothing);
        check(pipe(asking.asked) == 0 && pipe(asking.changed) == 0);
        signal_to(asking.changed[1]);
        await_child(start_child(ask_from_a_pid_namespace, &asking));
        end_target();
        stop_instance();
}

static void give_the_number_to_bob(void)
{
        end_target();
        start_target(target, be_bob, nothing);
}

static void give_the_number_to_alice(void)
{
        end_target();
        start_target(target, be_alice, nothing);
}

static void a_change_in_mid_request_is_refused(void)
{
        begin("");
        start_target(0, be_alice, nothing);
        expect(GRANTED, change_target);
        start_target(0, be_alice, be_undumpable);
        expect(PRIVILEGED, change_target);
        program = "/bin/cat";
        start_target(0, be_alice, exec_program);
        expect("changed", change_target);
        start_target(0, be_alice, nothing);
        expect("no-thread", give_the_number_to_bob);
        start_target(0, be_alice, nothing);
        expect("no-thread", give_the_number_to_alice);
        stop_instance();
}

static void a_setuid_program_is_refused_before_and_in_mid_request(void)
{
        struct statvfs mount;

        begin("");
        check(program = strdup(text("%s-cat", wire_socket_path())));
        output_of("install -o %d -g %d -m 4750 /bin/cat %s", BOB, ALICE, program);
        if (statvfs(program, &mount) == 0 && (mount.f_flag & ST_NOSUID))
                skip("the scratch folder is mounted nosuid");
        start_target(0, be_alice, exec_program);
        expect(PRIVILEGED, change_target);
        start_target(0, be_alice, exec_program);
        change_target();
        expect(PRIVILEGED, NULL);
        stop_instance();
}

static pthread_barrier_t released;

/* A sanitizer's shadow pages would fault too, as they do at a thread's end. */
__attribute__((no_sanitize("address"))) static void *touch_pages(void *unused)
{
        size_t size = (size_t)PAGES * getpagesize();
        char *pages = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        check(pages != MAP_FAILED);
        madvise(pages, size, MADV_NOHUGEPAGE);
        pthread_barrier_wait(&released);
        for (size_t at = 0; at < size; at += getpagesize())
                (void)*(volatile char *)(pages + at);
        pthread_barrier_wait(&released);
        pause();
        return NULL;
}

/* Starts its threads slowly, so that some appear while pmuctl attaches. They work after the order. */
static void start_workers(void *unused)
{
        pthread_t threads[WORKERS];

        pthread_barrier_init(&released, NULL, WORKERS + 1);
        for (size_t i = 0; i < WORKERS; i++, sleep_ms(1))
                check_equal(pthread_create(&threads[i], NULL, touch_pages, NULL), 0);
        wait_on(orders[0]);
        pthread_barrier_wait(&released);
        pthread_barrier_wait(&released);
        check_equal(write(replies[1], "\n", 1), 1);
        pause();
}

static void threads_that_appear_during_the_attach_are_counted_once(void)
{
        need_own_counts();
        start_instance();
        for (unsigned round = 0, counted = 0; counted < 3; round++) {
                check_range(round, 0, 9);
                check(pipe(orders) == 0 && pipe(replies) == 0);
                target = start_child(start_workers, NULL);

                const char *faults = output_of(
                        "\"$PMUCTL\" stat -x, -o - -e page-faults -p %d bash -c 'echo >&%d; read <&%d'",
                        target, orders[1], replies[0]);
                end_target();
                /* That is the answer if a thread got no CPU for the whole of the attach. */
                if (strstr(faults, "<not counted>"))
                        continue;
                /* Stacks fault too, but less than one more worker would. */
                check_range(strtol(faults, NULL, 10), WORKERS * PAGES, WORKERS * PAGES + PAGES - 1);
                counted++;
        }
        stop_instance();
}

static int wait_for_order(void *unused)
{
        signal_to(replies[1]);
        wait_on(orders[0]);
        return 0;
}

static void *rest(void *unused)
{
        pause();
        return NULL;
}

/*
 * No test can hold a thread in the middle of a clone. A vfork looks the same from outside: its caller neither
 * runs nor sleeps until the order, and then a thread appears, or not.
 */
static void wait_in_clone(void *starts_thread)
{
        static _Alignas(16) char stack[256 << 10];
        pthread_t thread;

        check_call(clone(wait_for_order, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, NULL));
        if (starts_thread)
                check_equal(pthread_create(&thread, NULL, rest, NULL), 0);
        check_equal(write(replies[1], "\n", 1), 1);
        pause();
}

static const char *state_after_clone(bool starts_thread)
{
        check(pipe(orders) == 0 && pipe(replies) == 0);
        target = start_child(wait_in_clone, starts_thread ? &target : NULL);
        wait_on(replies[0]);

        const char *state = output_of("\"$PMUCTL\" stat --json -e page-faults -p %d "
                                      "bash -c 'echo >&%d; read <&%d' 2>/dev/null | jq -r '.[0].state'",
                                      target, orders[1], replies[0]);
        end_target();
        return state;
}

static void a_clone_that_outlasts_the_attach_leaves_no_whole_count(void)
{
        need_own_counts();
        start_instance();
        check_text(state_after_clone(false), "whole");
        check_text(state_after_clone(true), "not-counted");
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(only_a_process_with_no_more_privilege_is_counted),
                SYSTEM_CASE(the_right_admits_any_process),
                SYSTEM_CASE(a_caller_in_a_pid_namespace_is_refused),
                SYSTEM_CASE(a_change_in_mid_request_is_refused),
                SYSTEM_CASE(a_setuid_program_is_refused_before_and_in_mid_request),
                SYSTEM_CASE(threads_that_appear_during_the_attach_are_counted_once),
                SYSTEM_CASE(a_clone_that_outlasts_the_attach_leaves_no_whole_count),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
