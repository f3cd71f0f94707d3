#pragma once

#define INLINE_METHOD "mrc"
#define CYCLES_INDEX 32
#define PAGE_WIDTH(page) 32
#define PAGE_IS_READABLE(page) true
#define LAST_INDEX 32
#define BOARD_EVENTS GENERIC(CPU_CYCLES), RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11)

static inline void spin(unsigned long turns)
{
        __asm__ volatile("1: subs %0, %0, #1; bne 1b" : "+r"(turns) : : "cc", "memory");
}

static inline uint64_t read_register(uint32_t index)
{
        uint32_t value;

        if (index == CYCLES_INDEX)
                __asm__ volatile("mrc p15, 0, %0, c9, c13, 0" : "=r"(value));
        else
                __asm__ volatile("mcr p15, 0, %1, c9, c12, 5; isb; mrc p15, 0, %0, c9, c13, 2"
                                 : "=r"(value)
                                 : "r"(index - 1));
        return value;
}

static inline bool answer_with_index(mcontext_t *state)
{
        static unsigned long selected;
        uint32_t instruction = *(const uint32_t *)state->arm_pc;
        unsigned long *operand = (unsigned long *)&state->arm_r0 + (instruction >> 12 & 15);

        switch (instruction & ~0xf000U) {
        case 0xee090fbc: /* mcr PMSELR */
                selected = *operand;
                break;
        case 0xee190fbc: /* mrc PMSELR */
                *operand = selected;
                break;
        case 0xee190f5d: /* mrc PMXEVCNTR; 31 selects no counter */
                *operand = selected < 31 ? selected + 1 : 0;
                break;
        case 0xee190f1d: /* mrc PMCCNTR */
                *operand = CYCLES_INDEX;
                break;
        default:
                return false;
        }
        state->arm_pc += 4;
        return true;
}
