/*
 * bench-work SPANS TURNS [empty|chain]: a program to gate, whose one region is a loop of known length.
 *
 * The empty loop takes twice as long while the core's other hardware thread is busy. In the
 * chain, each turn waits for a multiplication of the turn before, and that thread hardly matters.
 */
#include <pmud.h>
#include <stdlib.h>
#include <string.h>

#include "tests/harness/arch.h"

static void multiply(unsigned long turns)
{
        for (unsigned long product = turns; turns > 0; turns--) {
                product *= product;
                __asm__ volatile("" : "+r"(product));
        }
}

int main(int argc, char **argv)
{
        if (argc < 3)
                return 2;

        unsigned long spans = strtoul(argv[1], NULL, 10), turns = strtoul(argv[2], NULL, 10);
        bool is_chain = argc > 3 && strcmp(argv[3], "chain") == 0;

        while (spans-- > 0) {
                PMUD_SCOPE("work");

                if (is_chain)
                        multiply(turns);
                else
                        spin(turns);
        }
        return 0;
}
