/*
 * The readers for events of the operating system, which have no register. The kernel writes a record for each
 * count, with the total so far. Only the newest is read, so the ring may overflow; before the first, it is
 * zeros.
 *
 * The number of bytes written would be cheaper to read, but is no count: from Linux 6.3 on, still in 6.12, a
 * profiler that samples the same faults with call chains makes everyone's records longer.
 *
 * A "clock" is the thread's time on a CPU. Between two context switches it keeps step with the time base, so
 * its slot holds an offset for as long as the ring of switches has the same head. client/libpmud/rings.c
 * works that offset out.
 *
 * arm64, ARMv7, RISC-V and x86's links do the same in assembly.
 */
#include "base/arch/arch.h"

static uint64_t newest_count(const struct pmud_slot *slot, uint64_t address)
{
        const volatile struct perf_event_mmap_page *page = (const void *)(uintptr_t)address;
        uint64_t count;
        uint32_t head;

        do {
                head = page->data_head;
                count = pmud_ring_word(page, -SLOT_FIELD(slot, SLOT_WRAP), head + slot->shift);
        } while ((uint32_t)page->data_head != head);
        return count;
}

struct pmud_reading pmud_ring_reader(const struct pmud_slot *slot)
{
        const uint64_t *more = (const uint64_t *)(uintptr_t)SLOT_FIELD(slot, SLOT_MORE_PAGES);
        uint64_t value = slot->offset + newest_count(slot, SLOT_FIELD(slot, SLOT_PAGE));

        for (; more && *more; more++)
                value += newest_count(slot, *more);
        return (struct pmud_reading){ value, pmud_slot_lock(slot) ^ slot->sequence };
}

struct pmud_reading pmud_clock_reader(struct pmud_slot *slot)
{
        /* The head comes first, so that the read fails if a signal handler binds the slot after a switch. */
        uint32_t head = slot->shift;
        PMUD_COMPILER_FENCE();
        uint64_t ticks = pmud_arch_ticks();
        uint64_t value = slot->offset + pmud_clock_scale(ticks, SLOT_FIELD(slot, SLOT_RATE));

        PMUD_COMPILER_FENCE();
        if (ticks >= SLOT_FIELD(slot, SLOT_DEADLINE) || (uint32_t)pmud_slot_page(slot)->data_head != head ||
            pmud_slot_lock(slot) != slot->sequence)
                return (struct pmud_reading){ .failed = 1 };
        SLOT_FIELD(slot, SLOT_LAST) = value;
        return (struct pmud_reading){ value };
}
