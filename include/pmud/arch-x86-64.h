/* SPDX-License-Identifier: MIT */
/* x86-64. rdpmc takes the register's number as data, so inline code reads a slot (<pmud/handle.h>) itself. */
#ifndef PMUD_ARCH_X86_64_H
#define PMUD_ARCH_X86_64_H

#define PMUD_ARCH_NAME "x86-64"

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        uintptr_t self;

        __asm__ __volatile__("{movq %%fs:0, %0|mov %0, qword ptr fs:0}" : "=r"(self));
        return self;
}

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        uintptr_t stack;

        __asm__ __volatile__("{movq %%rsp, %0|mov %0, rsp}" : "=r"(stack));
        return stack;
}

/*
 * rdpmc stays legal as long as the page is mapped, and sequence numbers only rise, so one check after the
 * read is enough. A slot has a reader only for ticks, on hybrid cores and under the guard.
 */
PMUD_HELPER bool pmud_arch_sample(const struct pmud_slot *slot, uint64_t *value)
{
        uint64_t low, high;

        if (PMUD_UNLIKELY(slot->reader))
                return pmud_slot_call(slot, value);

        uint32_t sequence = slot->sequence;
        PMUD_COMPILER_FENCE();
        __asm__ __volatile__("rdpmc" : "=a"(low), "=d"(high) : "c"(slot->selector) : "memory");
        uint32_t shift = slot->shift;
        uint64_t sum =
                slot->offset + PMUD_TO(uint64_t, PMUD_TO(int64_t, (high << 32 | low) << shift) >> shift);
        PMUD_COMPILER_FENCE();
        if (PMUD_UNLIKELY(pmud_slot_lock(slot) != sequence))
                return false;
        *value = sum;
        return true;
}

PMUD_HELPER uint64_t pmud_arch_ticks(void)
{
        uint64_t low, high;

        __asm__ __volatile__("rdtsc" : "=a"(low), "=d"(high));
        return high << 32 | low;
}

PMUD_HELPER void pmud_arch_fence(void)
{
        __asm__ __volatile__("lfence" ::: "memory");
}

#endif
