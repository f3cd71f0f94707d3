/* An empty PMUD_SCOPE, compiled as C and as C++. See ./run beside this file. */
#include <pmud.h>
#include <stdio.h>

enum {
        BATCHES = 1000,
        CALLS = 1000,
};

int main(void)
{
        uint64_t least = UINT64_MAX;

        for (int batch = 0; batch < BATCHES; batch++) {
                uint64_t start = pmud_ticks();

                for (int i = 0; i < CALLS; i++) {
                        PMUD_SCOPE("request");
                }

                uint64_t ticks = pmud_ticks() - start;
                least = ticks < least ? ticks : least;
        }
        printf("%.1f scope\n", (double)least * 1e9 / (double)pmud_ticks_hz() / CALLS);
        return 0;
}
