/* The loop of known length that the checks count, for each architecture. */
#include "client/pmuctl/selftest/selftest.h"

void loop_run(unsigned long turns)
{
#if defined(__x86_64__)
        __asm__ volatile("1: sub $1, %0; jnz 1b" : "+r"(turns) : : "cc");
#elif defined(__aarch64__)
        __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#elif defined(__arm__)
        __asm__ volatile("1: subs %0, %0, #1; bne 1b" : "+r"(turns) : : "cc");
#elif defined(__riscv)
        __asm__ volatile("1: addi %0, %0, -1; bnez %0, 1b" : "+r"(turns));
#elif defined(__powerpc64__)
        __asm__ volatile("1: addic. %0, %0, -1; bne 1b" : "+r"(turns) : : "cr0", "xer");
#else
#define UNKNOWN_LENGTH
        while (--turns)
                __asm__ volatile("" : "+r"(turns));
#endif
}

#ifdef UNKNOWN_LENGTH
const unsigned loop_turn_length = 0;
#else
const unsigned loop_turn_length = 2;
#endif
