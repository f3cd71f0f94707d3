/* The time base where it takes more than an instruction, and its rate. */
#include "base/arch/arch.h"
#include "base/util.h"

#define CALIBRATION_NS (10 * NS_PER_MS)

struct instant {
        uint64_t ticks, ns;
};

/* Weak: an architecture that decides at run time has its own. */
__attribute__((weak)) uint64_t pmud_ticks_slow(void)
{
        return pmud_arch_has_ticks() ? pmud_arch_ticks() : clock_ns(CLOCK_MONOTONIC);
}

/* Reads both clocks at one moment. The quickest of a few tries is kept, since any may be interrupted. */
static struct instant take_instant(void)
{
        struct instant best = { 0 };
        uint64_t least = UINT64_MAX;

        for (int i = 0; i < 16; i++) {
                pmud_arch_fence();
                uint64_t before = pmud_ticks(), ns = clock_ns(CLOCK_MONOTONIC_RAW);
                pmud_arch_fence();
                uint64_t took = pmud_ticks() - before;

                if (took < least) {
                        least = took;
                        best = (struct instant){ before + took / 2, ns };
                }
        }
        return best;
}

static uint64_t measure_hz(void)
{
        struct instant first = take_instant();
        struct timespec left = { .tv_nsec = CALIBRATION_NS };

        while (nanosleep(&left, &left) < 0 && errno == EINTR)
                ;
        struct instant last = take_instant();
        return (uint64_t)((double)(last.ticks - first.ticks) * 1e9 / (double)(last.ns - first.ns));
}

uint64_t pmud_ticks_hz(void)
{
        static uint64_t known;
        uint64_t hz = PMUD_LOAD(known), none = 0;

        if (hz)
                return hz;
        if (!pmud_arch_has_ticks())
                return NS_PER_S;
        hz = (pmud_arch.ticks_hz ? pmud_arch.ticks_hz() : 0) ?: measure_hz();
        /* The first result is kept, so that every thread gets the same rate. */
        return __atomic_compare_exchange_n(&known, &none, hz, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
                       ? hz
                       : none;
}
