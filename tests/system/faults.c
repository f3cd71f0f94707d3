/*
 * Fails each system call of a grant in turn, in the daemon and in the library. A seccomp filter hands every
 * call of its thread, and of what that starts, to a supervising thread, which lets all but one go on.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/system/instance.h"

#define UNARMED (-1)
#define TIMEOUT_MS 1000 /* for a reply that the fault has swallowed */

static atomic_int listener = -1;
static atomic_int countdown = UNARMED; /* calls that are still to pass */
static atomic_int fault_errno, failed_call;

/*
 * Calls that release or wait, or that belong to the allocator, cannot fail in a way that anyone could
 * undo.
 */
static bool can_fail(const struct seccomp_data *call)
{
        switch (call->nr) {
#ifdef SYS_epoll_wait
        case SYS_epoll_wait:
#endif
        case SYS_epoll_pwait:
        case SYS_timerfd_settime:
        case SYS_close:
        case SYS_munmap:
        case SYS_brk:
        case SYS_futex:
        case SYS_getpid:
        case SYS_gettid:
        case SYS_geteuid:
        case SYS_getegid:
        case SYS_clock_gettime:
        case SYS_sigaltstack:
        case SYS_rt_sigprocmask:
        case SYS_rt_sigreturn:
                return false;
        case SYS_read:
                return call->args[2] != sizeof(uint64_t); /* a timer's, by the event loop */
        case SYS_epoll_ctl:
                return call->args[1] != EPOLL_CTL_DEL;
#ifdef SYS_mmap
        case SYS_mmap:
                return !(call->args[3] & MAP_ANONYMOUS);
#endif
        default:
                return true;
        }
}

static void *supervise(void *unused)
{
        while (listener < 0)
                sleep_ms(1);
        for (;;) {
                struct seccomp_notif call = { 0 };

                if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
                        sleep_ms(1);
                        continue;
                }

                struct seccomp_notif_resp answer = { .id = call.id,
                                                     .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
                int left = countdown;
                if (left != UNARMED && can_fail(&call.data) &&
                    atomic_compare_exchange_strong(&countdown, &left, left - 1) && left == 0) {
                        failed_call = call.data.nr;
                        answer = (struct seccomp_notif_resp){ .id = call.id, .error = -fault_errno };
                }
                ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
        }
        return NULL;
}

static void come_under_supervision(void)
{
        struct sock_filter notify = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
        struct sock_fprog program = { .len = 1, .filter = &notify };
        pthread_t supervisor;

        check_equal(pthread_create(&supervisor, NULL, supervise, NULL), 0);
        check_call(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));

        int fd = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                              &program);
        check_call(fd);
        listener = fd;
}

struct grant {
        struct pmud_lease *lease;
        struct pmud_feed *feed;
};

typedef int asker(struct grant *grant, struct pmud_error *error);

static struct pmud_options options;

static int ask_lease(struct grant *grant, struct pmud_error *error)
{
        struct pmud_region *region;
        int r = pmud_lease_open(&grant->lease, "cpu-clock,task-clock,page-faults", &options, error);

        return r < 0 ? r : pmud_region_open(&region, grant->lease, "span", error);
}

static int ask_feed(struct grant *grant, struct pmud_error *error)
{
        return pmud_feed_open(&grant->feed, TSC, &options, error);
}

/* They are kept on purpose while their process lives. */
static void forget_ended_regions(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__ResetRegions reset = PMUD__WIRE__RESET_REGIONS__INIT;
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        CLEANUP(closep) int socket = wire_connect();

        request.body_case = PMUD__WIRE__REQUEST__BODY_RESET_REGIONS;
        request.reset_regions = &reset;
        wire_send(socket, &request, -1);
        check(wire_receive(socket, &frame));
}

/* What was granted in spite of the fault must count, or say that it does not. */
static void use_and_close(struct grant *grant)
{
        uint64_t first[3], second[3];

        if (grant->lease && pmud_read(grant->lease, first) >= 0 && pmud_read(grant->lease, second) == 0)
                check(second[0] > first[0]);
        if (grant->feed && pmud_feed_refresh(grant->feed, NULL) == 0 &&
            pmud_feed_read(grant->feed, first, NULL) == 0)
                check(first[0] > 0);
        pmud_lease_close(grant->lease);
        pmud_feed_close(grant->feed);
        forget_ended_regions();
}

static const char *footprint(void)
{
        return text("%u fds, %u pages", count_fds(getpid(), NULL), count_pages(getpid()));
}

static void fail_each_call(asker *ask, int cause)
{
        struct balance before = daemon_balance(), own;
        unsigned refusals = 0;

        snprintf(own.text, sizeof(own.text), "%s", footprint());
        fault_errno = cause;
        for (int turn = 0;; turn++) {
                struct grant grant = { 0 };
                struct pmud_error error = { 0 };

                countdown = turn;
                int r = ask(&grant, &error);
                bool struck = atomic_exchange(&countdown, UNARMED) == UNARMED;

                if (r < 0 && (error.code != r || !error.reason[0] || !error.message[0]))
                        fail("call %d (number %d) gave %d with no cause", turn, failed_call, r);
                use_and_close(&grant);
                check_balance_at(text("call %d, number", turn), failed_call, before.text);
                check_text_at(text("call %d, number", turn), failed_call, footprint(), own.text, true);
                refusals += r < 0;
                if (!struck && r == 0) {
                        note("%s: %d calls failed in turn, %u of them refused", strerrorname_np(cause), turn,
                             refusals);
                        break;
                }
        }
        check(refusals >= 5);
}

static void try_all_faults(asker *ask)
{
        /* Once unharmed, for what either side sets up at its first grant and keeps. */
        struct grant grant = { 0 };

        options = patient_options(0);
        check_equal(ask(&grant, NULL), 0);
        use_and_close(&grant);
        options.timeout_ms = TIMEOUT_MS;
        check_soon(daemon_status()->connections == 1);

        fail_each_call(ask, ENOMEM);
        fail_each_call(ask, EMFILE);
        fail_each_call(ask, EACCES);
        stop_instance();
}

static void spawn_supervised(void *unused)
{
        come_under_supervision();
        spawn_instance("", NULL);
}

static void in_the_daemon(asker *ask)
{
        in_thread(spawn_supervised, NULL);
        await_instance();
        try_all_faults(ask);
}

static void in_the_library(asker *ask)
{
        start_instance();
        come_under_supervision();
        try_all_faults(ask);
}

static void a_lease_in_the_daemon(void)
{
        need_own_counts();
        in_the_daemon(ask_lease);
}

static void a_feed_in_the_daemon(void)
{
        need_tsc_feed();
        in_the_daemon(ask_feed);
}

static void a_lease_in_the_library(void)
{
        need_own_counts();
        in_the_library(ask_lease);
}

static void a_feed_in_the_library(void)
{
        need_tsc_feed();
        in_the_library(ask_feed);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_lease_in_the_daemon),
                SYSTEM_CASE(a_feed_in_the_daemon),
                SYSTEM_CASE(a_lease_in_the_library),
                SYSTEM_CASE(a_feed_in_the_library),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
