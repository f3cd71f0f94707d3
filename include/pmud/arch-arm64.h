/* SPDX-License-Identifier: MIT */
/*
 * arm64. <pmud/handle.h> defines slot, lock, reader and gate.
 *
 * The register's number is part of the mrs instruction, so the library has a few instructions for each
 * register, and the slot points at the right ones. They may use x9 to x17 and the flags, and no stack:
 *
 *   a slot's reader   x15 slot, x11 lock, w12 sequence, x13 offset -> x13 value; w12 odd if it failed
 *   a gate's entry    x15 handle, x17 values, w12 sequence -> flags "equal" unless it failed
 *
 * The first of a slot's `for_readers` is its own address, so that x15 is loaded together with the owner.
 * The sequence number is checked before the read too, because mrs traps while the counters are off the PMU.
 */
#ifndef PMUD_ARCH_ARM64_H
#define PMUD_ARCH_ARM64_H

#define PMUD_ARCH_NAME "arm64"
#define PMUD_ARCH_FUSED 1
#define PMUD_ARCH_LINK_SEQUENCES 1 /* each link is given its slot's sequence number */

#ifdef __GCC_ASM_FLAG_OUTPUTS__
#define PMUD_ARM64_EQUAL "=@cceq"
#define PMUD_ARM64_END "1:"
#define PMUD_ARM64_CLOBBERS "x10", "x11", "x12", "x14", "x16", "x17", "x30", "memory"
#else
#define PMUD_ARM64_EQUAL "=r"
#define PMUD_ARM64_END "1: cset %w[equal], eq"
#define PMUD_ARM64_CLOBBERS "x10", "x11", "x12", "x14", "x16", "x17", "x30", "memory", "cc"
#endif

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        uintptr_t self;

        __asm__ __volatile__("mrs %0, tpidr_el0" : "=r"(self));
        return self;
}

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        uintptr_t stack;

        __asm__ __volatile__("mov %0, sp" : "=r"(stack));
        return stack;
}

PMUD_HELPER bool pmud_arch_read_one(const struct pmud_slot *slot, uintptr_t self, uint64_t *value)
{
        register uintptr_t x9 __asm__("x9") = self;
        register uint64_t x13 __asm__("x13");
        int equal;

        __asm__ __volatile__("ldp x16, x12, [%[slot], #16]\n\t"
                             "ldp x13, x11, [%[slot]]\n\t"
                             "ldp x10, x15, [%[slot], #48]\n\t"
                             "ldr w14, [%[slot], x11]\n\t"
                             "cmp x10, x9\n\t"
                             "ccmp w14, w12, #0, eq\n\t"
                             "b.ne 1f\n\t"
                             "blr x16\n\t"
                             "ldr w14, [x15, x11]\n\t"
                             "cmp w14, w12\n" PMUD_ARM64_END
                             : [equal] PMUD_ARM64_EQUAL(equal), "=&r"(x13), "+&r"(x9)
                             : [slot] "r"(slot)
                             : "x15", PMUD_ARM64_CLOBBERS);
        *value = x13;
        return equal;
}

/*
 * Checks a gate and calls its entry. It is a macro so that the gate's place is a constant without the
 * optimiser.
 */
#define PMUD_ARM64_READ_ALL(gate)                                                 \
        __asm__ __volatile__("ldp x16, x12, [%[lease], %[at] + 16]\n\t"           \
                             "ldp x11, x10, [%[lease], %[at]]\n\t"                \
                             "mrs x9, tpidr_el0\n\t"                              \
                             "ldr w14, [%[lease], x11]\n\t"                       \
                             "cmp x14, x12, lsr #32\n\t"                          \
                             "ccmp x9, x10, #0, eq\n\t"                           \
                             "b.ne 1f\n\t"                                        \
                             "mov x15, %[lease]\n\t"                              \
                             "mov x17, %[values]\n\t"                             \
                             "blr x16\n" PMUD_ARM64_END                           \
                             : [equal] PMUD_ARM64_EQUAL(equal)                    \
                             : [lease] "r"(lease), [values] "r"(values),          \
                               [at] "n"(offsetof(struct pmud_lease_handle, gate)) \
                             : "x9", "x13", "x15", PMUD_ARM64_CLOBBERS)

PMUD_HELPER bool pmud_arch_read_all(const struct pmud_lease_handle *lease, bool for_span, uint64_t *values)
{
        int equal;

        if (for_span)
                PMUD_ARM64_READ_ALL(spans);
        else
                PMUD_ARM64_READ_ALL(reads);
        return equal;
}

PMUD_HELPER uint64_t pmud_arch_ticks(void)
{
        uint64_t ticks;

        __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
        return ticks;
}

PMUD_HELPER void pmud_arch_fence(void)
{
        __asm__ __volatile__("isb" ::: "memory");
}

#endif
