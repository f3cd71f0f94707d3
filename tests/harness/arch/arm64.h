#pragma once

#define INLINE_METHOD "mrs"
#define CYCLES_INDEX 32
#define CONFIG1_INLINE 2
#define LAST_INDEX 32
#define BOARD_EVENTS RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11), RAW(0x11)

#define YIELD_CPU() __asm__ volatile("yield")

static inline void spin(unsigned long turns)
{
        __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc", "memory");
}

static inline uint64_t read_register(uint32_t index)
{
        uint64_t value = 0;

#define READ(n, name)                                            \
        case n:                                                  \
                __asm__ volatile("mrs %0, " name : "=r"(value)); \
                break
        switch (index) {
                READ(1, "pmevcntr0_el0");
                READ(2, "pmevcntr1_el0");
                READ(3, "pmevcntr2_el0");
                READ(4, "pmevcntr3_el0");
                READ(5, "pmevcntr4_el0");
                READ(6, "pmevcntr5_el0");
                READ(CYCLES_INDEX, "pmccntr_el0");
        default:
                break;
        }
#undef READ
        return value;
}

static inline bool answer_with_index(mcontext_t *state)
{
        uint32_t instruction = *(const uint32_t *)state->pc, name = instruction & ~31U;

        if (name == 0xd53b9d00) /* mrs PMCCNTR_EL0 */
                state->regs[instruction & 31] = CYCLES_INDEX;
        else if ((name & ~0x3e0U) == 0xd53be800) /* mrs PMEVCNTRn_EL0, with n in CRm and op2 */
                state->regs[instruction & 31] = (name >> 5 & 31) + 1;
        else
                return false;
        state->pc += 4;
        return true;
}
