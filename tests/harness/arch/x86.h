#pragma once

#define INLINE_METHOD "rdpmc"
#define CYCLES_INDEX ((1U << 30) + 2) /* on Intel */
#define BOARD_EVENTS GENERIC(CPU_CYCLES), GENERIC(INSTRUCTIONS)
#define TRAP_SIGNAL SIGSEGV
#define TRAP() __asm__ volatile("hlt")

static inline void spin(unsigned long turns)
{
        __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc", "memory");
}

static inline uint64_t read_register(uint32_t index)
{
        uint32_t low, high;

        __asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(index - 1));
        return (uint64_t)high << 32 | low;
}
