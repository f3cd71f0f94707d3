#include "client/pmuctl/selftest/arch/loop.h"

const unsigned loop_turn_length = 0;

void loop_run(unsigned long turns)
{
        while (--turns)
                __asm__ volatile("" : "+r"(turns));
}
