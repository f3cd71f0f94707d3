#include "client/pmuctl/selftest/arch/loop.h"

const unsigned loop_turn_length = 2;

void loop_run(unsigned long turns)
{
        __asm__ volatile("1: addi %0, %0, -1; bnez %0, 1b" : "+r"(turns));
}
