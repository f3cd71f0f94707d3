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
/* Leases with up to this many counters in registers are refreshed without a loop. */
#define UNROLLED_MAX 4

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

/*
 * Finds a counter's offset, and the sequence number for which it holds. False unless the counter has the same
 * register as before, and has missed no time.
 */
ALWAYS_INLINE bool find_offset(const struct running *running, bool may_be_hybrid, uint64_t *offset,
                               uint32_t *sequence)
{
        /* Fences keep the order here, since volatile loads take more instructions. */
        const struct perf_event_mmap_page *page = (const struct perf_event_mmap_page *)running->page;

        /* If the page changes from here on, this number is stale, and so is the slot. */
        *sequence = page->lock;
        PMUD_COMPILER_FENCE();
        if (PMUD_UNLIKELY(page->index != running->index))
                return false;

        int64_t uncounted = (int64_t)(page->time_enabled - page->time_running);
        *offset = 0;
        if (may_be_hybrid && running->hybrid)
                add_other_parts(running, offset, &uncounted);
        if (PMUD_UNLIKELY(uncounted > running->uncounted))
                return false;

        *offset += page->offset + running->bias;
        return true;
}

/* A revocation may reset the offsets, so this is asked after they were read, and before they are used. */
ALWAYS_INLINE bool is_live(const struct lease *lease)
{
        PMUD_COMPILER_FENCE();
        return PMUD_LIKELY(PMUD_GET(lease->page->state) == PMUD_STATE_LIVE);
}

/* Marks the lease as busy at the caller's CALLER_STACK. False in a signal handler that has to keep out. */
ALWAYS_INLINE bool enter(struct lease *lease, uintptr_t stack)
{
        if (PMUD_UNLIKELY(lease->busy))
                return false;
        lease->busy = stack;
        PMUD_COMPILER_FENCE();
        return true;
}

ALWAYS_INLINE void leave(struct lease *lease)
{
        PMUD_COMPILER_FENCE();
        lease->busy = 0;
}

ALWAYS_INLINE void renew_slots(struct pmud_lease_handle *handle, const struct lease *lease,
                               bool may_be_hybrid)
{
        const struct running *running = lease->running, *end = lease->running_end;
        uint64_t sum = 0;

        if (running == end)
                return;
        do {
                struct pmud_slot *slot = running->slot;
                uint64_t offset;
                uint32_t sequence;

                if (!find_offset(running, may_be_hybrid, &offset, &sequence) || !is_live(lease))
                        return;
                slot->offset = offset;
                PMUD_COMPILER_FENCE();
                slot->sequence = sequence;
                pmud_link_renew(slot, sequence);
                sum += sequence;
        } while (++running != end);

        pmud_gates_renew(handle, lease->running->slot->sequence, sum);
}

/*
 * The same for reads of all counters only, on one kind of core. The slots' own sequence numbers stay stale,
 * so no new offset is used before the gates are renewed, and one look at the lease's state is enough.
 */
ALWAYS_INLINE void renew_gates(struct pmud_lease_handle *handle, const struct lease *lease,
                               unsigned n_registers)
{
        uint32_t sequences[UNROLLED_MAX];
        uint64_t sum = 0;

#pragma GCC unroll 4
        for (unsigned i = 0; i < n_registers; i++) {
                struct pmud_slot *slot = lease->running[i].slot;
                uint64_t offset;

                if (!find_offset(&lease->running[i], false, &offset, &sequences[i]))
                        return;
                slot->offset = offset;
                PMUD_COMPILER_FENCE();
                pmud_link_renew(slot, sequences[i]);
                sum += sequences[i];
        }
        if (is_live(lease))
                pmud_gates_renew(handle, sequences[0], sum);
}

ALWAYS_INLINE void refresh(struct pmud_lease_handle *handle, uintptr_t stack)
{
        struct lease *lease = lease_unless_forked(handle);

        if (!enter(lease, stack))
                return;
        renew_slots(handle, lease, true);
        PMUD_COMPILER_FENCE();
        if (lease->clocks)
                pmud_clocks_refresh(lease);
        else
                leave(lease);
}

/* Inline code calls one of the following functions, through the handle. */

static void refresh_any(struct pmud_lease_handle *handle)
{
        refresh(handle, CALLER_STACK);
}

static void refresh_clocks(struct pmud_lease_handle *handle)
{
        struct lease *lease = lease_unless_forked(handle);

        if (enter(lease, CALLER_STACK))
                pmud_clocks_refresh(lease);
}

/* For a lease with no clock, on one kind of core. So are those below. */
static void refresh_slots(struct pmud_lease_handle *handle)
{
        struct lease *lease = lease_unless_forked(handle);

        if (!enter(lease, CALLER_STACK))
                return;
        renew_slots(handle, lease, false);
        leave(lease);
}

#define DEFINE_REFRESH_GATES(n_registers)                                         \
        static void refresh_gates_##n_registers(struct pmud_lease_handle *handle) \
        {                                                                         \
                struct lease *lease = lease_unless_forked(handle);                \
                                                                                  \
                if (!enter(lease, CALLER_STACK))                                  \
                        return;                                                   \
                renew_gates(handle, lease, n_registers);                          \
                leave(lease);                                                     \
        }

DEFINE_REFRESH_GATES(1)
DEFINE_REFRESH_GATES(2)
DEFINE_REFRESH_GATES(3)
DEFINE_REFRESH_GATES(4)

void pmud_lease_choose_refresh(struct lease *lease)
{
        static const pmud_refresher gates[UNROLLED_MAX] = { refresh_gates_1, refresh_gates_2, refresh_gates_3,
                                                            refresh_gates_4 };
        unsigned n_registers = __builtin_popcount(lease->in_registers);
        pmud_refresher chosen = refresh_slots;

        if (lease->clocks || lease->hybrid)
                chosen = lease->clocks && n_registers == 0 ? refresh_clocks : refresh_any;
        /* Without links, a read of all counters checks each slot's own sequence number. */
        else if (pmud_arch.link && n_registers > 0 && n_registers <= UNROLLED_MAX)
                chosen = gates[n_registers - 1];
        lease->handle->refresh = (uintptr_t)chosen;
}

/* The library's own way in. `owner` is that of the gate or the slot that the caller wants. */
ALWAYS_INLINE void refresh_if_owner(struct pmud_lease_handle *handle, uint64_t owner, uintptr_t stack)
{
        if (PMUD_LIKELY((uintptr_t)owner == pmud_arch_self()))
                refresh(handle, stack);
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
                refresh_if_owner(handle, PMUD_GET(handle->slots[counter].owner), CALLER_STACK);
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

        refresh_if_owner(handle, PMUD_GET(handle->spans.owner), stack);
        if (!pmud_arch_read_all(handle, true, values))
                return pmud_lease_measure_span(handle, values, epoch, stack);
        *epoch = before;
        return 0;
}
