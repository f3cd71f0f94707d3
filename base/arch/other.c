/* An architecture whose registers libpmud does not read. */
#include "base/arch/arch.h"

const struct arch pmud_arch = {
        .method = PMUD_METHOD_READ,
        .needs_no_protection = true,
};

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        return false;
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
}

void pmud_arch_link(struct pmud_lease_handle *lease, unsigned check, bool protect)
{
}

bool pmud_arch_has_ticks(void)
{
        return false;
}

uint64_t pmud_arch_ticks_hz(void)
{
        return 0;
}

uintptr_t *pmud_arch_pc(ucontext_t *context)
{
        return NULL;
}
