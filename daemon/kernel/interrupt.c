#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/time.h>

#include "daemon/kernel/process.h"

#define PERIOD_US 20000

static volatile sig_atomic_t is_open, serving, ticking;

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
        static const struct itimerval period = { { 0, PERIOD_US }, { 0, PERIOD_US } };

        serving = true;
        if (is_open && !ticking)
                ticking = setitimer(ITIMER_REAL, &period, NULL) == 0;
}

void interrupt_end(void)
{
        serving = false;
}
