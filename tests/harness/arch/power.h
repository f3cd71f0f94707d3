#pragma once

#define INLINE_METHOD "mfspr"
#define CYCLES_INDEX 6
#define PAGE_WIDTH(page) 64 /* 32 bits, zero-extended */
#define PAGE_IS_READABLE(page) true
#define BOARD_EVENTS RAW(0x600f4), RAW(0x500fa), RAW(0x4001e), RAW(0x3001e), RAW(0x2001e), RAW(0x1001e)

static inline void spin(unsigned long turns)
{
        __asm__ volatile("1: addic. %0, %0, -1; bne 1b" : "+r"(turns) : : "cr0", "xer", "memory");
}

static inline uint64_t read_register(uint32_t index)
{
        unsigned long value = 0;

#define READ(n)                                                                  \
        case n:                                                                  \
                __asm__ volatile("mfspr %0, %1" : "=r"(value) : "i"(770 + (n))); \
                break
        switch (index) {
                READ(1);
                READ(2);
                READ(3);
                READ(4);
                READ(5);
                READ(6);
        default:
                break;
        }
#undef READ
        return value;
}
