/* The time base where it takes more than an instruction, and its rate. */
#include "base/arch/arch.h"
#include "base/util.h"

#define CALIBRATION_NS (10 * NS_PER_MS)

static uint64_t known_hz;

/* Weak: an architecture that decides at run time has its own. */
__attribute__((weak)) uint64_t pmud_ticks_slow(void)
{
        return pmud_arch_has_ticks() ? pmud_arch_ticks() : clock_ns(CLOCK_MONOTONIC);
}

/* The quickest of a few tries is kept, since any may be interrupted. */
struct pmud_instant pmud_ticks_instant(void)
{
        struct pmud_instant best = { .error = UINT64_MAX };

        for (int i = 0; i < 16; i++) {
                pmud_arch_fence();
                uint64_t before = pmud_ticks(), ns = clock_ns(CLOCK_MONOTONIC_RAW);
                pmud_arch_fence();
                uint64_t took = pmud_ticks() - before;

                if (took < best.error)
                        best = (struct pmud_instant){ before + took / 2, ns, took };
        }
        return best;
}

static uint64_t measure_hz(void)
{
        struct pmud_instant first = pmud_ticks_instant();
        struct timespec left = { .tv_nsec = CALIBRATION_NS };

        while (nanosleep(&left, &left) < 0 && errno == EINTR)
                ;
        struct pmud_instant last = pmud_ticks_instant();
        return (uint64_t)((double)(last.ticks - first.ticks) * 1e9 / (double)(last.ns - first.ns));
}

void pmud_ticks_measure_again(void)
{
        PMUD_STORE(known_hz, measure_hz());
}

uint64_t pmud_ticks_hz(void)
{
        uint64_t hz = PMUD_LOAD(known_hz), none = 0;

        if (hz)
                return hz;
        if (!pmud_arch_has_ticks())
                return NS_PER_S;
        hz = (pmud_arch.ticks_hz ? pmud_arch.ticks_hz() : 0) ?: measure_hz();
        /* The first result is kept, so that every thread gets the same rate. */
        return __atomic_compare_exchange_n(&known_hz, &none, hz, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
                       ? hz
                       : none;
}
