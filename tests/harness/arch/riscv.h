#pragma once

#define INLINE_METHOD "csrr"
#define CYCLES_INDEX 1
#define LAST_INDEX 32
#define INDEX_IS_COUNTER(index) ((index) != 2) /* time */
#define BOARD_EVENTS GENERIC(CPU_CYCLES), GENERIC(INSTRUCTIONS)

static inline void spin(unsigned long turns)
{
        __asm__ volatile("1: addi %0, %0, -1; bnez %0, 1b" : "+r"(turns) : : "memory");
}

static inline uint64_t read_register(uint32_t index)
{
        unsigned long value = 0;

#define READ(n)                                                                   \
        case n:                                                                   \
                __asm__ volatile("csrr %0, %1" : "=r"(value) : "i"(0xbff + (n))); \
                break
        switch (index) {
                READ(1);
                READ(3);
                READ(4);
                READ(5);
                READ(6);
                READ(7);
                READ(8);
                READ(9);
                READ(10);
                READ(11);
        default:
                break;
        }
#undef READ
        return value;
}

static inline bool answer_with_index(mcontext_t *state)
{
        const uint16_t *halves = (const uint16_t *)state->__gregs[0];
        uint32_t instruction = (uint32_t)halves[1] << 16 | halves[0];

        if ((instruction & 0xfe0ff07f) != 0xc0002073) /* csrr, from 0xc00 to 0xc1f */
                return false;
        state->__gregs[instruction >> 7 & 31] = (instruction >> 20 & 31) + 1;
        state->__gregs[0] += 4;
        return true;
}
