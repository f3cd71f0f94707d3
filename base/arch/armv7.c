/* ARMv7: chooses among the readers of armv7.S, and finds out whether the chip has a time base. */
#include <sys/auxv.h>

#include "base/arch/asm.h"
#include "base/util.h"

#define CYCLES_INDEX 32

HIDDEN_CODE pmud_armv7_cycles[], pmud_armv7_counter[], pmud_armv7_ticks[], pmud_armv7_ring[],
        pmud_armv7_clock[];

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

bool pmud_arch_bind_ring(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_armv7_ring;
        return !SLOT_FIELD(slot, SLOT_MORE_PAGES);
}

void pmud_arch_bind_clock(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_armv7_clock;
}

/* The kernel advertises the event stream only with a generic timer, whose count it lets everyone read. */
static bool has_ticks(void)
{
        static int known;

        if (!PMUD_LOAD(known))
                PMUD_STORE(known, getauxval(AT_HWCAP) & HWCAP_ARM_EVTSTRM ? 1 : -1);
        return PMUD_LOAD(known) > 0;
}

uint64_t pmud_ticks_slow(void)
{
        uint64_t ticks;

        if (!has_ticks())
                return clock_ns(CLOCK_MONOTONIC);
        __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(ticks));
        return ticks;
}

/* The time base's rate is measured, because firmware often leaves CNTFRQ wrong on these boards. */
const struct arch pmud_arch = {
        .method = PMUD_METHOD_MRC,
        .always_restartable = true,
        READERS_RANGE,
        .rseq_signature = 0xe7f5def3,
        .trap_signal = SIGILL,
        .pc_offset = offsetof(ucontext_t, uc_mcontext.arm_pc),
        .has_ticks = has_ticks,
};
