/* SPDX-License-Identifier: MIT */
/*
 * x86-64. rdpmc takes the register's number as data, so inline code reads one slot (<pmud/handle.h>) itself.
 * A gate's entry is a function of the library's that reads them all.
 */
#ifndef PMUD_ARCH_X86_64_H
#define PMUD_ARCH_X86_64_H

#define PMUD_ARCH_NAME "x86-64"
#define PMUD_ARCH_FUSED 1
#define PMUD_ARCH_REFRESHES 1
#define PMUD_ARCH_MEMORY_OPERANDS 1 /* an instruction can add to memory, and bsr counts from the low end */

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        uintptr_t self;

        __asm__ __volatile__("{movq %%fs:0, %0|mov %0, qword ptr fs:0}" : "=r"(self));
        return self;
}

/* One instruction can add the thread pointer and load. */
#define PMUD_THREAD_FIELD(to, offset, field)                                           \
        __asm__ __volatile__("{movq %%fs:%c2(%1), %0|mov %0, qword ptr fs:[%1 + %c2]}" \
                             : "=r"(to)                                                \
                             : "r"(offset), "n"(PMUD_TO(int, offsetof(struct pmud_thread, field)) - 1))

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        uintptr_t stack;

        __asm__ __volatile__("{movq %%rsp, %0|mov %0, rsp}" : "=r"(stack));
        return stack;
}

/*
 * rdpmc stays legal as long as the page is mapped, and sequence numbers only rise, so one check after the
 * read is enough. A slot with no reader has a register of 48 bits.
 */
PMUD_HELPER bool pmud_arch_read_one(const struct pmud_slot *slot, uintptr_t self, uint64_t *value)
{
        uint64_t stranger = PMUD_GET(slot->owner) ^ self, low, high;

        if (PMUD_UNLIKELY(stranger | PMUD_GET(slot->reader))) {
                /* Load both anew, or the compiler would keep copies at the usual path's cost. */
                PMUD_COMPILER_FENCE();
                *value = 0;
                return PMUD_GET(slot->owner) == self && slot->reader && pmud_slot_call(slot, value);
        }

        PMUD_COMPILER_FENCE();
        uint32_t sequence = slot->sequence;
        PMUD_COMPILER_FENCE();
        __asm__ __volatile__("rdpmc" : "=a"(low), "=d"(high) : "c"(slot->selector) : "memory");
        uint64_t sum = slot->offset + ((PMUD_TO(uint64_t, PMUD_TO(int16_t, high)) << 32) | low);
        __asm__ __volatile__("" : "+r"(sum) : : "memory");
        *value = sum;
        return *PMUD_AS(const uint32_t *, PMUD_AS(uintptr_t, slot) + PMUD_TO(uintptr_t, slot->lock)) ==
               sequence;
}

PMUD_HELPER bool pmud_gate_enter(const struct pmud_lease_handle *lease, const struct pmud_gate *gate,
                                 uint64_t *values)
{
        typedef struct pmud_reading (*pmud_entry)(const struct pmud_lease_handle *, uint64_t *);

        return !PMUD_AS(pmud_entry, gate->entry)(lease, values).failed;
}

PMUD_HELPER bool pmud_arch_read_all(const struct pmud_lease_handle *lease, bool for_span, uint64_t *values)
{
        const struct pmud_gate *gate = for_span ? &lease->spans : &lease->reads;

        return PMUD_LIKELY(PMUD_GET(gate->owner) == pmud_arch_self()) && pmud_gate_enter(lease, gate, values);
}

/* The same, with one more try after a context switch. One check of the owner serves both. */
PMUD_HELPER bool pmud_arch_read_or_refresh(const struct pmud_lease_handle *lease, bool for_span,
                                           uint64_t *values)
{
        const struct pmud_gate *gate = for_span ? &lease->spans : &lease->reads;

        if (PMUD_UNLIKELY(PMUD_GET(gate->owner) != pmud_arch_self()))
                return false;
        if (PMUD_LIKELY(pmud_gate_enter(lease, gate, values)))
                return true;
        pmud_refresh(lease);
        return PMUD_LIKELY(pmud_gate_enter(lease, gate, values));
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
