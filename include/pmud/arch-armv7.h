/* SPDX-License-Identifier: MIT */
/*
 * ARMv7. Every slot has a reader in the library (see <pmud/handle.h>), which is a restartable sequence. It
 * is called in assembly, so that the caller saves fewer registers than for a C function.
 */
#ifndef PMUD_ARCH_ARMV7_H
#define PMUD_ARCH_ARMV7_H

#define PMUD_ARCH_NAME "armv7"

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        uintptr_t self;

        __asm__ __volatile__("mrc p15, 0, %0, c13, c0, 3" : "=r"(self));
        return self;
}

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        uintptr_t stack;

        __asm__ __volatile__("mov %0, sp" : "=r"(stack));
        return stack;
}

/*
 * A reader takes the slot in r5, may use r0 to r4 and ip, and leaves the value in r0:r1 and 0 in r2 unless it
 * failed.
 */
PMUD_HELPER bool pmud_arch_sample(const struct pmud_slot *slot, uint64_t *value)
{
        register const struct pmud_slot *r5 __asm__("r5") = slot;
        register uint64_t r0 __asm__("r0");
        register uint32_t r2 __asm__("r2");

        __asm__ __volatile__("ldr ip, [r5, #16]\n\t"
                             "blx ip"
                             : "=&r"(r0), "=&r"(r2)
                             : "r"(r5)
                             : "r3", "r4", "ip", "lr", "cc", "memory");
        *value = r0;
        return r2 == 0;
}

/* Cortex-A8 and A9 have no generic timer, so the library decides. */
PMUD_HELPER uint64_t pmud_arch_ticks(void)
{
        return pmud_ticks_slow();
}

PMUD_HELPER void pmud_arch_fence(void)
{
        __asm__ __volatile__("isb" ::: "memory");
}

#endif
