/*
 * Sets up the daemon's own process: its limits, its capabilities, its timers, and the signal that interrupts
 * a blocked close.
 */
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/capability.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "daemon/kernel/log.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"

#define INTERRUPT_PERIOD_US 20000

static void raise_limit(int resource)
{
        struct rlimit limit;

        if (getrlimit(resource, &limit) == 0) {
                limit.rlim_cur = limit.rlim_max;
                setrlimit(resource, &limit);
        }
}

static bool has_capability(cap_t caps, cap_value_t capability)
{
        cap_flag_value_t value = CAP_CLEAR;

        return cap_get_flag(caps, capability, CAP_EFFECTIVE, &value) == 0 && value == CAP_SET;
}

static bool set_admin(cap_t caps, cap_flag_t set, cap_flag_value_t value)
{
        return cap_set_flag(caps, set, 1, &(cap_value_t){ CAP_SYS_ADMIN }, value) == 0 &&
               cap_set_proc(caps) == 0;
}

/* Debian's and Ubuntu's highest perf_event_paranoid demand CAP_SYS_ADMIN, so a test open decides. */
static void drop_sys_admin(cap_t caps)
{
        if (!has_capability(caps, CAP_SYS_ADMIN) || !has_capability(caps, CAP_PERFMON) ||
            !set_admin(caps, CAP_EFFECTIVE, CAP_CLEAR))
                return;

        CLEANUP(closep) int fd = perf_open_leader(0);
        if (fd == -EACCES || fd == -EPERM) {
                set_admin(caps, CAP_EFFECTIVE, CAP_SET);
                log_message(
                        LOG_INFO,
                        "keeping CAP_SYS_ADMIN, since this kernel.perf_event_paranoid does not take CAP_PERFMON");
                return;
        }
        set_admin(caps, CAP_INHERITABLE, CAP_CLEAR);
        set_admin(caps, CAP_PERMITTED, CAP_CLEAR);
}

void privilege_set_up(void)
{
        raise_limit(RLIMIT_NOFILE);
        raise_limit(RLIMIT_MEMLOCK);

        /* A daemon that runs as root keeps its capabilities: it owns the files that matter anyway. */
        cap_t caps = geteuid() == 0 ? NULL : cap_get_proc();
        if (caps) {
                drop_sys_admin(caps);
                cap_free(caps);
        }
}

static volatile sig_atomic_t is_open, serving, ticking;

/* The signal only has to interrupt a wait. The timer is stopped once it finds the daemon idle. */
static void on_tick(int number)
{
        int saved = errno;

        if (!serving && setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL) == 0)
                ticking = false;
        errno = saved;
}

void interrupt_open(void)
{
        struct sigaction action = { .sa_handler = on_tick, .sa_flags = SA_RESTART };
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGALRM);
        is_open = sigaction(SIGALRM, &action, NULL) == 0 && sigprocmask(SIG_UNBLOCK, &set, NULL) == 0;
}

void interrupt_begin(void)
{
        static const struct itimerval period = { { 0, INTERRUPT_PERIOD_US }, { 0, INTERRUPT_PERIOD_US } };

        serving = true;
        if (is_open && !ticking)
                ticking = setitimer(ITIMER_REAL, &period, NULL) == 0;
}

void interrupt_end(void)
{
        serving = false;
}

int timer_add(sd_event *loop, sd_event_source **ret, sd_event_time_handler_t handler, void *context)
{
        int r = sd_event_add_time(loop, ret, CLOCK_MONOTONIC, UINT64_MAX, 1, handler, context);

        return r < 0 ? r : sd_event_source_set_enabled(*ret, SD_EVENT_OFF);
}

void timer_start(sd_event_source *timer, uint64_t delay_ns)
{
        if (sd_event_source_get_enabled(timer, NULL) > 0)
                return;
        sd_event_source_set_time(timer, (clock_ns(CLOCK_MONOTONIC) + delay_ns) / 1000 + 1);
        sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}
