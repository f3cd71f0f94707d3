/* bench-work SPANS TURNS: a program to gate, whose one region is a loop of known length. */
#include <pmud.h>
#include <stdlib.h>

#include "tests/harness/arch.h"

int main(int argc, char **argv)
{
        if (argc != 3)
                return 2;

        unsigned long spans = strtoul(argv[1], NULL, 10), turns = strtoul(argv[2], NULL, 10);
        while (spans-- > 0) {
                PMUD_SCOPE("work");

                spin(turns);
        }
        return 0;
}
