/*
 * The readers for events of the operating system, which have no register. The kernel writes a record of a
 * fixed size for each count, so the head of the ring, a number of bytes that only rises, is the count. The
 * records themselves may be overwritten unread.
 *
 * A "clock" is the thread's time on a CPU. Between two context switches it keeps step with the time base, so
 * its slot holds an offset for as long as the ring of switches has the same head. client/libpmud/clock.c
 * works that offset out.
 *
 * arm64, ARMv7, RISC-V and x86's links do the same in assembly.
 */
#include "base/arch/arch.h"

static uint64_t count_records(const volatile struct perf_event_mmap_page *page, unsigned shift)
{
        uint64_t known;
        uint32_t sequence;

        if (sizeof(long) == sizeof(uint64_t))
                return page->data_head >> shift;

        /* A 32-bit kernel's head wraps. The count at the last context switch tells how often. */
        do {
                sequence = page->lock;
                known = page->offset;
        } while (page->lock != sequence);
        return known + ((uint32_t)(page->data_head - (known << shift)) >> shift);
}

struct pmud_reading pmud_ring_reader(const struct pmud_slot *slot)
{
        const uint64_t *more = (const uint64_t *)(uintptr_t)SLOT_FIELD(slot, SLOT_MORE_PAGES);
        uint64_t value = slot->offset + count_records(pmud_slot_page(slot), slot->shift);

        for (; more && *more; more++)
                value += count_records((const void *)(uintptr_t)*more, slot->shift);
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
