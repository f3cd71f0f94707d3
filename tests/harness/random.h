/* Random numbers that are the same on every run and every machine (xorshift64*). */
#pragma once

#include <stdint.h>

static inline uint64_t random_next(void)
{
        static uint64_t state = 1;

        state ^= state >> 12;
        state ^= state << 25;
        state ^= state >> 27;
        return state * UINT64_C(0x2545f4914f6cdd1d);
}

static inline uint64_t random_below(uint64_t limit)
{
        return (random_next() >> 8) % limit;
}
