/*
 * The short way back to the inline path. A context switch moves each kernel page's sequence number and
 * offset, and mostly nothing else. To "refresh" is to copy those two into the slots, after which the inline
 * read works.
 *
 * It decides nothing. Wherever the slow path would find something to tell or to change, the slot is left out
 * of date, so the read fails again and the slow path runs. The gates stay open meanwhile: each slot gets its
 * sequence number last, so a signal handler finds it either stale or whole.
 */
#pragma once

#include "base/arch/arch.h"
#include "client/libpmud/lease.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Off the PMU, a part's offset is its whole count. */
ALWAYS_INLINE void add_other_parts(const struct running *running, uint64_t *offset, int64_t *uncounted)
{
        const struct part *part = running->hybrid->parts, *end = part + running->hybrid->n_parts;

        for (; part != end; part++)
                if (part->kernel_page != running->page) {
                        *offset += part->kernel_page->offset;
                        *uncounted -= (int64_t)part->kernel_page->time_running;
                }
}

ALWAYS_INLINE void refresh_registers(struct pmud_lease_handle *handle, const struct lease *lease)
{
        const volatile uint32_t *state = &lease->page->state;
        const struct running *running = lease->running, *end = lease->running_end;
        uint32_t sum = 0;

        if (running == end)
                return;
        do {
                const volatile struct perf_event_mmap_page *page = running->page;
                struct pmud_slot *slot = running->slot;
                /* If the page changes from here on, this number is stale, and so is the slot. */
                uint32_t sequence = page->lock;
                uint64_t offset = page->offset + running->bias;
                int64_t uncounted = (int64_t)(page->time_enabled - page->time_running);

                if (PMUD_UNLIKELY(running->hybrid))
                        add_other_parts(running, &offset, &uncounted);
                /* The state comes after the offset, which a revocation may have reset. */
                if (PMUD_UNLIKELY(page->index != running->index) ||
                    PMUD_UNLIKELY(uncounted > running->uncounted) || PMUD_UNLIKELY(*state != PMUD_STATE_LIVE))
                        return;

                slot->offset = offset;
                PMUD_COMPILER_FENCE();
                slot->sequence = sequence;
                *pmud_slot_link_sequence(slot) = sequence;
                sum += sequence;
        } while (++running != end);

        pmud_gates_renew(handle, lease->running->slot, sum);
}

/*
 * Refreshes the slots if `owner`, of a gate or a slot, is the calling thread. Returns whether the read is
 * worth another try. `stack` is the caller's CALLER_STACK.
 */
ALWAYS_INLINE bool refresh(struct pmud_lease_handle *handle, uint64_t owner, uintptr_t stack)
{
        if (PMUD_UNLIKELY((uintptr_t)owner != pmud_arch_self()))
                return false;

        struct lease *lease = lease_unless_forked(handle);
        if (PMUD_UNLIKELY(lease->busy))
                return false;

        lease->busy = stack;
        PMUD_COMPILER_FENCE();
        refresh_registers(handle, lease);
        if (lease->clocks)
                pmud_clocks_refresh(lease);
        PMUD_COMPILER_FENCE();
        lease->busy = 0;
        return true;
}
