#include <sys/auxv.h>

#include "base/arch/asm.h"
#include "base/util.h"

#define CYCLES_INDEX 32

HIDDEN_CODE pmud_armv7_cycles[], pmud_armv7_counter[], pmud_armv7_ticks[];

const struct arch pmud_arch = {
        .method = PMUD_METHOD_MRC,
        .always_restartable = true,
        READERS_RANGE,
        .rseq_signature = 0xe7f5def3,
        .trap_signal = SIGILL,
};

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        slot->selector = index - 1;
        slot->reader = (uintptr_t)(index == CYCLES_INDEX ? pmud_armv7_cycles : pmud_armv7_counter);
        return index <= CYCLES_INDEX && width == 32;
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_armv7_ticks;
}

void pmud_arch_link(struct pmud_lease_handle *lease, unsigned check, bool protect)
{
}

/* The kernel advertises the event stream only with a generic timer, whose count it lets everyone read. */
bool pmud_arch_has_ticks(void)
{
        static int known;

        if (!PMUD_LOAD(known))
                PMUD_STORE(known, getauxval(AT_HWCAP) & HWCAP_ARM_EVTSTRM ? 1 : -1);
        return PMUD_LOAD(known) > 0;
}

uint64_t pmud_ticks_slow(void)
{
        uint64_t ticks;

        if (!pmud_arch_has_ticks())
                return clock_ns(CLOCK_MONOTONIC);
        __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(ticks));
        return ticks;
}

/* Firmware often leaves CNTFRQ wrong on these boards. */
uint64_t pmud_arch_ticks_hz(void)
{
        return 0;
}

uintptr_t *pmud_arch_pc(ucontext_t *context)
{
        return (uintptr_t *)&context->uc_mcontext.arm_pc;
}
