/* SPDX-License-Identifier: MIT */
/* POWER. Every slot has a reader in the library (see <pmud/handle.h>), which is a plain C function. */
#ifndef PMUD_ARCH_POWER_H
#define PMUD_ARCH_POWER_H

#define PMUD_ARCH_NAME "power"

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        uintptr_t self;

        __asm__ __volatile__("mr %0, 13" : "=r"(self));
        return self;
}

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        uintptr_t stack;

        __asm__ __volatile__("mr %0, 1" : "=r"(stack));
        return stack;
}

/* The register's number is part of mfspr, so each has its reader. */
PMUD_HELPER bool pmud_arch_sample(const struct pmud_slot *slot, uint64_t *value)
{
        return pmud_slot_call(slot, value);
}

PMUD_HELPER uint64_t pmud_arch_ticks(void)
{
        uint64_t ticks;

        __asm__ __volatile__("mfspr %0, 268" : "=r"(ticks));
        return ticks;
}

PMUD_HELPER void pmud_arch_fence(void)
{
        __asm__ __volatile__("isync" ::: "memory");
}

#endif
