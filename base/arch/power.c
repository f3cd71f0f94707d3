/*
 * POWER: a reader for each PMC, in C. The PMCs are readable at all times, so a read cannot trap, and one
 * check of the slot after it is enough.
 */
#include <sys/platform/ppc.h>

#include "base/arch/arch.h"
#include "base/util.h"

typedef struct pmud_reading (*reader)(const struct pmud_slot *slot);

#define READER(name, spr, type)                                                         \
        static struct pmud_reading name(const struct pmud_slot *slot)                   \
        {                                                                               \
                uint32_t sequence = slot->sequence;                                     \
                uint64_t raw;                                                           \
                                                                                        \
                __asm__ volatile("mfspr %0, " #spr : "=r"(raw) : : "memory");           \
                uint64_t value = slot->offset + (type)raw;                              \
                PMUD_COMPILER_FENCE();                                                  \
                return (struct pmud_reading){ value, pmud_slot_lock(slot) ^ sequence }; \
        }

/* A counter runs from 0 to a little past 2^31, so it is zero-extended. */
READER(pmud_power_pmc1, 771, uint32_t)
READER(pmud_power_pmc2, 772, uint32_t)
READER(pmud_power_pmc3, 773, uint32_t)
READER(pmud_power_pmc4, 774, uint32_t)
READER(pmud_power_pmc5, 775, uint32_t)
READER(pmud_power_pmc6, 776, uint32_t)
READER(pmud_power_ticks, 268, uint64_t)

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        static const reader readers[] = { pmud_power_pmc1, pmud_power_pmc2, pmud_power_pmc3,
                                          pmud_power_pmc4, pmud_power_pmc5, pmud_power_pmc6 };

        if (index > ARRAY_SIZE(readers))
                return false;
        slot->reader = (uintptr_t)readers[index - 1];
        return true;
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_power_ticks;
}

bool pmud_arch_bind_ring(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_ring_reader;
        return true;
}

void pmud_arch_bind_clock(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_clock_reader;
}

const struct arch pmud_arch = {
        .method = PMUD_METHOD_MFSPR,
        .ticks_hz = __ppc_get_timebase_freq,
};
