/*
 * The slow path: what losses, gaps, stops and writes mean to the caller. lease.h defines the terms.
 *
 * Every call here has the same steps. It shuts the gates and slots, so that a signal handler cannot read
 * them half written; it measures, which binds the slots anew; and it opens again those that the lease's
 * state allows. To recover is to disable and enable lost groups, so that the kernel tries them on the PMU
 * again.
 *
 * A stop never reaches the kernel. It holds the values, and a start moves the baselines, so both are exact,
 * need no system call, and leave the counters reserved.
 */

#include "base/arch/arch.h"
#include "client/libpmud/lease.h"

/* The least time between recoveries: 100 ms, plus a step of the coarse clock, which every vDSO has. */
#define RECOVER_PAUSE_NS (110 * NS_PER_MS)

static void raise_epoch(struct lease *lease)
{
        PMUD_SET(lease->handle->epoch, lease->handle->epoch + 1);
}

static void shut_gates(struct lease *lease)
{
        struct pmud_lease_handle *handle = lease->handle;

        PMUD_SET(handle->reads.owner, 0);
        PMUD_SET(handle->spans.owner, 0);
        for (unsigned i = 0; i < lease->n_counters; i++)
                PMUD_SET(handle->slots[i].owner, 0);
}

void pmud_lease_update_gates(struct lease *lease)
{
        struct pmud_lease_handle *handle = lease->handle;
        unsigned usable = lease->inline_ticks | lease->in_rings | (lease->lost ? 0 : lease->in_registers);

        shut_gates(lease);
        if (lease->stopped || lease->ended || lease->ending)
                return;

        if (usable == lease->all) {
                if (pmud_arch.link)
                        pmud_arch.link(handle, lease->in_registers ? __builtin_ctz(lease->in_registers) : 0,
                                       lease->protect);
                PMUD_COMPILER_FENCE();
                PMUD_SET(handle->spans.owner, lease->owner);
                PMUD_SET(handle->reads.owner, lease->gaps ? 0 : lease->owner);
        }
        for (unsigned i = 0; i < lease->n_counters; i++)
                if (usable & ~lease->gaps & BIT(i))
                        PMUD_SET(handle->slots[i].owner, lease->owner);
}

/* Begins a call of the slow path, and sets `*ret` if the caller may go on. Else -EPERM or -EBUSY. */
static int enter(struct lease **ret, const struct pmud_lease_handle *handle, uintptr_t stack)
{
        struct lease *lease = lease_if_owner(handle);

        if (!lease)
                return -EPERM;

        uintptr_t earlier = lease->busy;
        if (earlier && !pmud_call_is_abandoned(lease, earlier, stack))
                return -EBUSY;

        lease->busy = stack;
        PMUD_COMPILER_FENCE();
        lease->saved_errno = errno;
        shut_gates(lease);
        /* The abandoned call may have found a gap that it never noted, or have been in mid-write. */
        if (earlier) {
                lease->gaps |= lease->hardware;
                raise_epoch(lease);
        }
        *ret = lease;
        return 0;
}

/* Ends the call that enter() began, if it did. */
static void leave(struct lease **entered)
{
        struct lease *lease = *entered;

        if (!lease)
                return;

        lease->status->flags = (lease->status->flags & ~(PMUD_NOTE_STOPPED | PMUD_NOTE_LOST)) |
                               (lease->stopped ? PMUD_NOTE_STOPPED : 0) | (lease->lost ? PMUD_NOTE_LOST : 0);
        pmud_lease_update_gates(lease);
        errno = lease->saved_errno;
        PMUD_COMPILER_FENCE();
        lease->busy = 0;
}

/* Whether the lease has ended permanently. If so, lease->ended says why. */
static bool has_ended(struct lease *lease)
{
        if (lease->ended)
                return true;

        bool revoked = __atomic_load_n(&lease->page->state, __ATOMIC_ACQUIRE) != PMUD_STATE_LIVE;
        if (revoked || lease->fds_closed || entry_has_stopped(&lease->entry) ||
            entry_is_stale(&lease->entry)) {
                raise_epoch(lease);
                lease->ended = revoked ? -ECANCELED : lease->fds_closed ? -EBADF : -ESTALE;
        }
        return lease->ended;
}

static void begin_gap(struct lease *lease)
{
        if (lease->lost)
                return;
        lease->lost = true;
        lease->gaps |= lease->hardware;
        raise_epoch(lease);
        lease->status->gaps++;
}

/* Disabling first makes the kernel write the pages anew, and open the registers again after a trap. */
static void recover(struct lease *lease)
{
        lease->recover_after = clock_ns(CLOCK_MONOTONIC_COARSE) + RECOVER_PAUSE_NS;
        lease->trapped = false;
        pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_DISABLE);
        pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_ENABLE);
        pmud_measure_rebase(lease);
}

static bool may_recover(const struct lease *lease)
{
        return !(lease->flags & PMUD_NO_RECOVER) && clock_ns(CLOCK_MONOTONIC_COARSE) >= lease->recover_after;
}

/* Current values of the wanted counters: 0, -EBUSY or lease->ended. Any gap is left in lease->gaps. */
static int get_values(struct lease *lease, unsigned wanted, uint64_t *values)
{
        bool hardware = wanted & lease->hardware;

        if (has_ended(lease))
                return lease->ended;

        int r = pmud_measure(lease, hardware && lease->lost ? wanted | lease->hardware : wanted, values);
        if (r != 0 && hardware && !has_ended(lease)) {
                begin_gap(lease);
                /* On hybrid cores, a gap means that another kind's group may have been switched off
                 * permanently. */
                bool recovering = (r < 0 || lease->hybrid) && may_recover(lease);
                if (recovering)
                        recover(lease);
                /* Measure all hardware counters, so that none finds the same gap again. */
                if (recovering || r > 0)
                        r = pmud_measure(lease, wanted | lease->hardware, values);
        }

        /* Check again now that the slots are bound: any later revocation will make them out of date. */
        if (has_ended(lease))
                return lease->ended;
        if (r >= 0 && hardware)
                lease->lost = false;
        return r < 0 ? r : 0;
}

/* The values of all counters, where lost ones give the counts at which they stand. */
static int get_values_even_if_lost(struct lease *lease, uint64_t *values)
{
        int r = get_values(lease, lease->all, values);

        return r == -EBUSY ? pmud_measure_lost(lease, values) : r;
}

int pmud_lease_read(struct pmud_lease *public, unsigned first, unsigned count, uint64_t *out, uintptr_t stack)
{
        CLEANUP(leave) struct lease *lease = NULL;
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&lease, lease_handle(public), stack);

        if (r < 0)
                return r;
        if (first >= lease->n_counters)
                return -EINVAL;

        count = count ?: lease->n_counters;
        unsigned wanted = (BIT(count) - 1) << first;
        if (lease->stopped)
                r = has_ended(lease) ? lease->ended : 0;
        else
                r = get_values(lease, wanted, values);
        if (r < 0)
                return r;

        for (unsigned i = 0; i < count; i++)
                out[i] = lease->stopped ? lease->counters[first + i].held : values[first + i];
        mark_initialized(out, count * sizeof(*out));
        r = lease->gaps & wanted ? PMUD_GAP : 0;
        lease->gaps &= ~wanted;
        return r;
}

int pmud_lease_measure_span(const struct pmud_lease_handle *handle, uint64_t *values, uint64_t *epoch,
                            uintptr_t stack)
{
        CLEANUP(leave) struct lease *lease = NULL;
        int r = enter(&lease, handle, stack);

        if (r < 0)
                return r;
        r = lease->stopped ? -EAGAIN : get_values(lease, lease->all, values);
        if (r == 0)
                *epoch = handle->epoch;
        return r;
}

int pmud_write(struct pmud_lease *public, unsigned counter, uint64_t value)
{
        CLEANUP(leave) struct lease *lease = NULL;
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&lease, lease_handle(public), CALLER_STACK);

        if (r < 0)
                return r;
        if (counter >= lease->n_counters)
                return -EINVAL;
        if (has_ended(lease))
                return lease->ended;

        if (lease->stopped)
                lease->counters[counter].held = value;
        else if ((r = get_values_even_if_lost(lease, values)) < 0)
                return r;
        else
                pmud_measure_shift(lease, counter, value - values[counter]);
        raise_epoch(lease);
        return 0;
}

int pmud_stop(struct pmud_lease *public)
{
        CLEANUP(leave) struct lease *lease = NULL;
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&lease, lease_handle(public), CALLER_STACK);

        if (r < 0)
                return r;
        if (lease->stopped)
                return has_ended(lease) ? lease->ended : 0;
        if ((r = get_values_even_if_lost(lease, values)) < 0)
                return r;

        for (unsigned i = 0; i < lease->n_counters; i++)
                lease->counters[i].held = values[i];
        lease->stopped = true;
        raise_epoch(lease);
        return 0;
}

int pmud_start(struct pmud_lease *public)
{
        CLEANUP(leave) struct lease *lease = NULL;
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&lease, lease_handle(public), CALLER_STACK);

        if (r < 0)
                return r;
        if (!lease->stopped)
                return has_ended(lease) ? lease->ended : 0;

        unsigned gaps = lease->gaps;
        if ((r = get_values_even_if_lost(lease, values)) < 0)
                return r;

        for (unsigned i = 0; i < lease->n_counters; i++)
                pmud_measure_shift(lease, i, lease->counters[i].held - values[i]);
        /* A loss that began and ended while nothing was to be counted is no gap. */
        lease->gaps = lease->lost ? gaps | lease->hardware : gaps;
        lease->stopped = false;
        return 0;
}

int pmud_lease_recover(struct pmud_lease *public)
{
        CLEANUP(leave) struct lease *lease = NULL;
        uint64_t values[PMUD_MAX_EVENTS];
        int r = enter(&lease, lease_handle(public), CALLER_STACK);

        if (r < 0)
                return r;

        r = get_values(lease, lease->all, values);
        if (r == 0 && lease->hybrid) {
                /* Another kind's group may be off without any sign of it. Enabling a healthy one changes
                 * nothing. */
                pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_ENABLE);
                pmud_measure_rebase(lease);
        } else if (r == -EBUSY)
                recover(lease);
        else
                return r;
        return get_values(lease, lease->all, values);
}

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

__attribute__((noinline)) bool pmud_call_is_abandoned(const struct lease *lease, uintptr_t earlier,
                                                      uintptr_t now)
{
        int saved_errno = errno;
        bool abandoned = stack_is_unwound(earlier, now) || !handler_may_be_running(lease);

        errno = saved_errno;
        return abandoned;
}
