/*
 * A call that changes a lease or a region's page marks it with its stack pointer. A second call of the same
 * thread that finds the mark is in one of two cases:
 *
 *   interrupted   it runs in a signal handler, and the first call will go on. It must keep out
 *   abandoned     a handler left the first call by siglongjmp. It must take over, or nobody ever will
 *
 * Blocking signals would prevent both, at two system calls each time. So they are told apart afterwards, and
 * only this rare path asks the kernel. In doubt the answer is "interrupted", and the next call asks again.
 */
#include "client/libpmud/lease.h"

/* How far CALLER_STACK may be off. The kernel's frame for a handler is far larger. */
#define STACK_SLACK 64

/* A handler runs with its signal blocked, unless its flags say otherwise. */
static bool handler_may_be_running(const struct lease *lease)
{
        sigset_t blocked;

        if (pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0)
                return true;
        /* This is the usual sign, and holds even if the handler has uninstalled itself. */
        for (int number = 1; number < NSIG; number++)
                if (sigismember(&blocked, number) == 1 && sigismember(&lease->blocked_at_open, number) != 1)
                        return true;

        for (int number = 1; number < NSIG; number++) {
                struct sigaction action;

                if (sigaction(number, NULL, &action) < 0)
                        continue;

                bool handled = (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) ||
                               (action.sa_flags & SA_RESETHAND);
                if (handled && ((action.sa_flags & SA_NODEFER) || sigismember(&blocked, number) == 1))
                        return true;
        }
        return false;
}

/* A handler runs below the call that it interrupts, or else on the alternate stack. */
static bool stack_is_unwound(uintptr_t earlier, uintptr_t now)
{
        stack_t alternate;

        if (sigaltstack(NULL, &alternate) < 0)
                return false;

        bool was_on_it = earlier - (uintptr_t)alternate.ss_sp < alternate.ss_size;
        bool is_on_it = alternate.ss_flags & SS_ONSTACK;
        return was_on_it == is_on_it ? now + STACK_SLACK >= earlier : was_on_it;
}

bool pmud_call_is_abandoned(const struct lease *lease, uintptr_t earlier, uintptr_t now)
{
        int saved_errno = errno;
        bool abandoned = stack_is_unwound(earlier, now) || !handler_may_be_running(lease);

        errno = saved_errno;
        return abandoned;
}
