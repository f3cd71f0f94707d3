/* x86-64: an unprotected slot has no reader, since inline code runs rdpmc itself. x86-64.S has the other. */
#include "base/arch/asm.h"

#define METRICS_REGISTER (1U << 29) /* packed fractions, not a count */

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        slot->selector = index - 1;
        slot->reader = protect ? (uintptr_t)pmud_readers_start : 0;
        return !(slot->selector & METRICS_REGISTER);
}

static struct pmud_reading read_ticks(const struct pmud_slot *slot)
{
        return (struct pmud_reading){ slot->offset + pmud_arch_ticks(),
                                      pmud_slot_lock(slot) ^ slot->sequence };
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)read_ticks;
}

/* The time base's rate is measured: CPUID's figure is nominal, and absent on AMD and in most VMs. */
const struct arch pmud_arch = {
        .method = PMUD_METHOD_RDPMC,
        READERS_RANGE,
        .rseq_signature = 0x53053053,
        .trap_signal = SIGSEGV,
        .pc_offset = offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]),
};
