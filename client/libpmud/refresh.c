/*
 * The quick way back to the inline path. A context switch moves each kernel page's sequence number and
 * offset, and mostly nothing else. To "refresh" is to copy those two into the slots, after which the inline
 * read works.
 *
 * Refreshing changes no state of the lease. Wherever the slow path would find something to report or to
 * change, the slot is left out of date, so the read fails again and the slow path runs. The gates stay open
 * meanwhile: each slot gets its sequence number last, so a signal handler finds it either stale or whole.
 */

/* A server comes here before every request, so these functions are not compiled as cold ones. */
#ifndef PMUD_COLD
#define PMUD_COLD
#endif
#include "base/arch/arch.h"
#include "client/libpmud/lease.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* For a part that is not on a PMU now, the page's offset is its whole count. */
ALWAYS_INLINE void add_other_parts(const struct running *running, uint64_t *offset, int64_t *uncounted)
{
        const struct part *part = running->hybrid->parts, *end = part + running->hybrid->n_parts;

        for (; part != end; part++)
                if (part->kernel_page != running->page) {
                        *offset += part->kernel_page->offset;
                        *uncounted -= (int64_t)part->kernel_page->time_running;
                }
}

ALWAYS_INLINE void refresh_registers(struct pmud_lease_handle *handle, const struct lease *lease, bool plain)
{
        const uint32_t *state = &lease->page->state;
        const struct running *running = lease->running, *end = lease->running_end;
        uint32_t sum = 0;

        if (running == end)
                return;
        do {
                /* Fences keep the order here, since volatile loads take more instructions. */
                const struct perf_event_mmap_page *page = (const struct perf_event_mmap_page *)running->page;
                /* If the page changes from here on, this number is stale, and so is the slot. */
                uint32_t sequence = page->lock;

                PMUD_COMPILER_FENCE();
                if (PMUD_UNLIKELY(page->index != running->index))
                        return;

                int64_t uncounted = (int64_t)(page->time_enabled - page->time_running);
                uint64_t offset = 0;
                if (!plain && running->hybrid)
                        add_other_parts(running, &offset, &uncounted);
                if (PMUD_UNLIKELY(uncounted > running->uncounted))
                        return;

                offset += page->offset + running->bias;
                /* Read the state after the offset, which a revocation may have reset. */
                PMUD_COMPILER_FENCE();
                if (PMUD_UNLIKELY(PMUD_GET(*state) != PMUD_STATE_LIVE))
                        return;

                struct pmud_slot *slot = running->slot;
                slot->offset = offset;
                PMUD_COMPILER_FENCE();
                pmud_slot_renew(slot, sequence);
                sum += sequence;
        } while (++running != end);

        pmud_gates_renew(handle, lease->running->slot, sum);
}

/*
 * Whether refreshing may help the calling thread, given the `owner` of the gate or the slot that it wants.
 * With `plain`, whether it also takes no call: the lease has no clock, and one kind of core.
 */
ALWAYS_INLINE bool may_refresh(const struct pmud_lease_handle *handle, uint64_t owner, bool plain)
{
        if (PMUD_UNLIKELY((uintptr_t)owner != pmud_arch_self()))
                return false;

        const struct lease *lease = lease_unless_forked(handle);
        return PMUD_LIKELY(!(lease->busy | (plain ? lease->not_plain : 0)));
}

/* `stack` is the caller's CALLER_STACK. */
ALWAYS_INLINE void refresh(struct pmud_lease_handle *handle, uintptr_t stack, bool plain)
{
        struct lease *lease = lease_unless_forked(handle);

        lease->busy = stack;
        PMUD_COMPILER_FENCE();
        refresh_registers(handle, lease, plain);
        PMUD_COMPILER_FENCE();
        if (!plain && lease->clocks)
                pmud_clocks_refresh(lease);
        else
                lease->busy = 0;
}

static __attribute__((noinline)) void refresh_with_registers(struct pmud_lease_handle *handle,
                                                             uintptr_t stack)
{
        refresh(handle, stack, false);
}

static __attribute__((noinline)) void refresh_any(struct pmud_lease_handle *handle, uint64_t owner,
                                                  uintptr_t stack)
{
        if (!may_refresh(handle, owner, false))
                return;

        struct lease *lease = lease_unless_forked(handle);
        if (lease->in_registers) {
                refresh_with_registers(handle, stack);
                return;
        }
        lease->busy = stack;
        PMUD_COMPILER_FENCE();
        pmud_clocks_refresh(lease);
}

/* The gate of spans is open whenever that of reads is. */
void pmud_lease_refresh_slow(const struct pmud_lease_handle *lease)
{
        struct pmud_lease_handle *handle = (struct pmud_lease_handle *)lease;
        uint64_t owner = PMUD_GET(handle->spans.owner);

        if (may_refresh(handle, owner, true))
                refresh(handle, CALLER_STACK, true);
        else
                refresh_any(handle, owner, CALLER_STACK);
}

/* Inline code has tried a refresh already. */
int pmud_read_slow(struct pmud_lease *lease, uint64_t *values)
{
        return pmud_lease_read(lease, 0, 0, values, CALLER_STACK);
}

int pmud_read_one_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value)
{
        struct pmud_lease_handle *handle = lease_handle(lease);
        uint64_t refreshed;

        if (counter < PMUD_MAX_EVENTS) {
                refresh_any(handle, PMUD_GET(handle->slots[counter].owner), CALLER_STACK);
                if (pmud_arch_read_one(&handle->slots[counter], pmud_arch_self(), &refreshed)) {
                        *value = refreshed;
                        return 0;
                }
        }
        return pmud_lease_read(lease, counter, 1, value, CALLER_STACK);
}

int pmud_lease_read_span(struct pmud_lease_handle *handle, uint64_t *values, uint64_t *epoch, uintptr_t stack)
{
        uint64_t before = PMUD_GET(handle->epoch);

        refresh_any(handle, PMUD_GET(handle->spans.owner), stack);
        if (!pmud_arch_read_all(handle, true, values))
                return pmud_lease_measure_span(handle, values, epoch, stack);
        *epoch = before;
        return 0;
}
