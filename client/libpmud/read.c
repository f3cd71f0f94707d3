/*
 * The slow path: what losses, gaps, stops and writes mean to the caller.
 *
 * A stop never reaches the kernel. It holds the values, and a start moves the baselines, so both are exact,
 * need no system call, and leave the counters reserved.
 */

#include "base/arch/arch.h"
#include "client/libpmud/lease.h"

/* 100 ms, and a step of the coarse clock, which every architecture's vDSO has. */
#define RECOVER_PAUSE_NS (110 * NS_PER_MS)

static void shut(struct lease *lease)
{
        struct pmud_lease_handle *handle = lease->handle;

        handle->reads.owner = handle->spans.owner = 0;
        for (unsigned i = 0; i < lease->n_counters; i++)
                handle->slots[i].owner = 0;
}

void pmud_lease_arm(struct lease *lease)
{
        struct pmud_lease_handle *handle = lease->handle;
        unsigned usable = lease->inline_ticks | (lease->lost ? 0 : lease->in_registers);

        shut(lease);
        if (lease->stopped || lease->revoked || !lease->owner)
                return;

        if (usable == lease->all) {
                pmud_arch_link(handle, lease->in_registers ? __builtin_ctz(lease->in_registers) : 0,
                               lease->protect);
                PMUD_COMPILER_FENCE();
                handle->spans.owner = lease->owner;
                handle->reads.owner = lease->gaps ? 0 : lease->owner;
        }
        for (unsigned i = 0; i < lease->n_counters; i++)
                if (usable & ~lease->gaps & BIT(i))
                        handle->slots[i].owner = lease->owner;
}

/* The time between enter and leave, during which the slots are in flux. */
struct visit {
        struct lease *lease;
        int saved_errno;
};

static int enter(struct visit *visit, struct lease *lease)
{
        if (!lease)
                return -EPERM;
        if (lease->busy)
                return -EBUSY;

        *visit = (struct visit){ lease, errno };
        lease->busy = true;
        PMUD_COMPILER_FENCE();
        shut(lease);
        return 0;
}

static void leave(struct visit *visit)
{
        struct lease *lease = visit->lease;

        if (!lease)
                return;

        lease->note->flags = (lease->note->flags & ~(PMUD_NOTE_STOPPED | PMUD_NOTE_LOST)) |
                             (lease->stopped ? PMUD_NOTE_STOPPED : 0) | (lease->lost ? PMUD_NOTE_LOST : 0);
        pmud_lease_arm(lease);
        PMUD_COMPILER_FENCE();
        lease->busy = false;
        errno = visit->saved_errno;
}

static bool revoked(struct lease *lease)
{
        if (!lease->revoked && __atomic_load_n(&lease->page->state, __ATOMIC_ACQUIRE) != PMUD_STATE_LIVE) {
                lease->revoked = true;
                lease->handle->epoch++;
        }
        return lease->revoked;
}

static void begin_gap(struct lease *lease)
{
        if (lease->lost)
                return;
        lease->lost = true;
        lease->gaps |= lease->hardware;
        lease->handle->epoch++;
        lease->note->gaps++;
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

/* Current values of the wanted counters: 0, -EBUSY or -ECANCELED. Any gap is left in lease->gaps. */
static int take(struct lease *lease, unsigned wanted, uint64_t *values)
{
        bool hardware = wanted & lease->hardware;

        if (revoked(lease))
                return -ECANCELED;

        int r = pmud_measure(lease, hardware && lease->lost ? wanted | lease->hardware : wanted, values);
        if (r != 0 && hardware && !revoked(lease)) {
                begin_gap(lease);
                /* On hybrid cores, a gap means that another kind's group may be off for good. */
                bool recovering = (r < 0 || lease->hybrid) && may_recover(lease);
                if (recovering)
                        recover(lease);
                /* All of them, so that none finds the same gap again. */
                if (recovering || r > 0)
                        r = pmud_measure(lease, wanted | lease->hardware, values);
        }

        /* After the slots were bound: a revocation that this misses has yet to move their locks. */
        if (revoked(lease))
                return -ECANCELED;
        if (r >= 0 && hardware)
                lease->lost = false;
        return r < 0 ? r : 0;
}

/* As take, but lost counters give the values at which they stand. */
static int take_anyway(struct lease *lease, uint64_t *values)
{
        int r = take(lease, lease->all, values);

        return r == -EBUSY ? pmud_measure_lost(lease, values) : r;
}

static int read_counters(struct pmud_lease *public, unsigned first, unsigned count, uint64_t *out)
{
        CLEANUP(leave) struct visit visit = { 0 };
        struct lease *lease = lease_if_owner(lease_handle(public));
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&visit, lease);

        if (r < 0)
                return r;
        if (first >= lease->n_counters)
                return -EINVAL;

        count = count ?: lease->n_counters;
        unsigned wanted = (BIT(count) - 1) << first;
        if (lease->stopped)
                r = revoked(lease) ? -ECANCELED : 0;
        else
                r = take(lease, wanted, values);
        if (r < 0)
                return r;

        for (unsigned i = 0; i < count; i++)
                out[i] = lease->stopped ? lease->counters[first + i].held : values[first + i];
        r = lease->gaps & wanted ? PMUD_GAP : 0;
        lease->gaps &= ~wanted;
        return r;
}

int pmud_read_slow(struct pmud_lease *lease, uint64_t *values)
{
        return read_counters(lease, 0, 0, values);
}

int pmud_read_one_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value)
{
        return read_counters(lease, counter, 1, value);
}

int pmud_lease_read_span(struct lease *lease, uint64_t *values)
{
        CLEANUP(leave) struct visit visit = { 0 };
        int r = enter(&visit, lease);

        if (r < 0)
                return r;
        return lease->stopped ? -EAGAIN : take(lease, lease->all, values);
}

int pmud_write(struct pmud_lease *public, unsigned counter, uint64_t value)
{
        CLEANUP(leave) struct visit visit = { 0 };
        struct lease *lease = lease_if_owner(lease_handle(public));
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&visit, lease);

        if (r < 0)
                return r;
        if (counter >= lease->n_counters)
                return -EINVAL;
        if (revoked(lease))
                return -ECANCELED;

        if (lease->stopped)
                lease->counters[counter].held = value;
        else if ((r = take_anyway(lease, values)) < 0)
                return r;
        else
                pmud_measure_shift(lease, counter, value - values[counter]);
        lease->handle->epoch++;
        return 0;
}

int pmud_stop(struct pmud_lease *public)
{
        CLEANUP(leave) struct visit visit = { 0 };
        struct lease *lease = lease_if_owner(lease_handle(public));
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&visit, lease);

        if (r < 0)
                return r;
        if (lease->stopped)
                return revoked(lease) ? -ECANCELED : 0;
        if ((r = take_anyway(lease, values)) < 0)
                return r;

        for (unsigned i = 0; i < lease->n_counters; i++)
                lease->counters[i].held = values[i];
        lease->stopped = true;
        lease->handle->epoch++;
        return 0;
}

int pmud_start(struct pmud_lease *public)
{
        CLEANUP(leave) struct visit visit = { 0 };
        struct lease *lease = lease_if_owner(lease_handle(public));
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = enter(&visit, lease);

        if (r < 0)
                return r;
        if (!lease->stopped)
                return revoked(lease) ? -ECANCELED : 0;

        unsigned gaps = lease->gaps;
        if ((r = take_anyway(lease, values)) < 0)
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
        CLEANUP(leave) struct visit visit = { 0 };
        struct lease *lease = lease_if_owner(lease_handle(public));
        uint64_t values[PMUD_MAX_EVENTS];
        int r = enter(&visit, lease);

        if (r < 0)
                return r;

        r = take(lease, lease->all, values);
        if (r == 0 && lease->hybrid) {
                /* Another kind's group may be off unseen. Enabling a healthy one changes nothing. */
                pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_ENABLE);
                pmud_measure_rebase(lease);
        } else if (r == -EBUSY)
                recover(lease);
        else
                return r;
        return take(lease, lease->all, values);
}
