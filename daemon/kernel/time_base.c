#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "daemon/kernel/time_base.h"

#define TRIES 32
#define RATE_TOLERANCE 0.005
/* A shorter time between two checks says too little about the rate. */
#define LEAST_INTERVAL_NS (10 * NS_PER_MS)
/* Two readings of the time spent in suspend may differ by so much with no suspend between them. */
#define SUSPEND_TOLERANCE_NS (100 * NS_PER_MS)

static uint64_t time_one_reading(bool by_system_call)
{
        struct timespec now;

        pmud_arch_fence();
        uint64_t before = pmud_ticks();
        if (by_system_call)
                syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
        else
                clock_gettime(CLOCK_MONOTONIC, &now);
        pmud_arch_fence();
        return pmud_ticks() - before;
}

/*
 * The vDSO reads a hypervisor's clock from the TSC, and only while the hypervisor vouches for that, as KVM
 * does with PVCLOCK_TSC_STABLE_BIT. Otherwise, and for any clock that is not the TSC, it makes the system
 * call. No file says which it does, but only the first is quicker than the system call itself.
 */
static bool vdso_reads_tsc(void)
{
        uint64_t by_vdso = UINT64_MAX, by_system_call = UINT64_MAX;

        for (unsigned i = 0; i < TRIES; i++) {
                uint64_t one = time_one_reading(false), other = time_one_reading(true);

                by_vdso = MIN(by_vdso, one);
                by_system_call = MIN(by_system_call, other);
        }
        return by_vdso < by_system_call - by_system_call / 5;
}

/* Whether the ticks since the last check disagree with the kernel's clock. */
static bool has_drifted(struct time_base *base)
{
        struct pmud_instant before = base->before, now = pmud_ticks_instant();
        uint64_t running_ns = clock_ns(CLOCK_MONOTONIC), suspended_ns = clock_ns(CLOCK_BOOTTIME) - running_ns;
        /* The clock stands still in a suspend, while the TSC may run on or start again. */
        bool was_suspended = suspended_ns > base->suspended_ns + SUSPEND_TOLERANCE_NS;

        if (before.ns && now.ns - before.ns < LEAST_INTERVAL_NS)
                return false;
        base->before = now;
        base->suspended_ns = suspended_ns;
        if (!before.ns || was_suspended)
                return false;

        double expected = (double)(now.ns - before.ns) * (double)pmud_ticks_hz() / 1e9;
        double excess = (double)(int64_t)(now.ticks - before.ticks) - expected;
        return MAX(excess, -excess) > expected * RATE_TOLERANCE + (double)(before.error + now.error);
}

enum ticks_fault time_base_check(struct time_base *base, const char *clocksource)
{
        bool is_tsc = strcmp(clocksource, "tsc") == 0 || strcmp(clocksource, "tsc-early") == 0;
        bool was_unstable = base->is_unstable;

        /* The kernel leaves the TSC as soon as it finds that unstable. */
        base->is_unstable = !is_tsc && !vdso_reads_tsc();
        if (was_unstable && !base->is_unstable)
                pmud_ticks_measure_again();
        /* A clock that is the TSC times a constant cannot disagree with it. */
        if (base->is_unstable || is_tsc) {
                base->before = (struct pmud_instant){ 0 };
                return base->is_unstable ? TICKS_UNSTABLE : TICKS_SOUND;
        }
        if (!has_drifted(base))
                return TICKS_SOUND;
        pmud_ticks_measure_again();
        return TICKS_CHANGED;
}

bool time_base_rates_differ(uint64_t a_hz, uint64_t b_hz)
{
        return (double)(MAX(a_hz, b_hz) - MIN(a_hz, b_hz)) > (double)a_hz * RATE_TOLERANCE;
}
