#include "client/pmuctl/selftest/arch/loop.h"

const unsigned loop_turn_length = 2;

void loop_run(unsigned long turns)
{
        __asm__ volatile("1: subs %0, %0, #1; bne 1b" : "+r"(turns) : : "cc");
}
