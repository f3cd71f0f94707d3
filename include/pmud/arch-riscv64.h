/* SPDX-License-Identifier: MIT */
/*
 * RISC-V. Every slot has a reader in the library (see <pmud/handle.h>), which is a restartable sequence. It
 * is called in assembly, so that the caller saves fewer registers than for a C function.
 */
#ifndef PMUD_ARCH_RISCV64_H
#define PMUD_ARCH_RISCV64_H

#define PMUD_ARCH_NAME "riscv64"

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        uintptr_t self;

        __asm__ __volatile__("mv %0, tp" : "=r"(self));
        return self;
}

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        uintptr_t stack;

        __asm__ __volatile__("mv %0, sp" : "=r"(stack));
        return stack;
}

/*
 * The register's number is part of csrr, so each has its reader. A reader takes the slot in t3, may use t0
 * to t6, and leaves the value in t4 and 0 in t5 unless it failed.
 */
PMUD_HELPER bool pmud_arch_sample(const struct pmud_slot *slot, uint64_t *value)
{
        register const struct pmud_slot *t3 __asm__("t3") = slot;
        register uint64_t t4 __asm__("t4");
        register uint64_t t5 __asm__("t5");

        __asm__ __volatile__("ld t1, 16(t3)\n\t"
                             "jalr t1"
                             : "=&r"(t4), "=&r"(t5)
                             : "r"(t3)
                             : "t0", "t1", "t2", "t6", "ra", "memory");
        *value = t4;
        return t5 == 0;
}

PMUD_HELPER uint64_t pmud_arch_ticks(void)
{
        uint64_t ticks;

        __asm__ __volatile__("rdtime %0" : "=r"(ticks));
        return ticks;
}

PMUD_HELPER void pmud_arch_fence(void)
{
        __asm__ __volatile__("fence iorw, iorw" ::: "memory");
}

#endif
