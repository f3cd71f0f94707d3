/* An architecture whose registers libpmud does not read. */
#include "base/arch/arch.h"

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        return false;
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
}

bool pmud_arch_bind_ring(struct pmud_slot *slot)
{
        return false;
}

void pmud_arch_bind_clock(struct pmud_slot *slot)
{
}

const struct arch pmud_arch = {
        .method = PMUD_METHOD_READ,
};
