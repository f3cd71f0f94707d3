/*
 * Whether `ticks` tell the time. Only x86 has a time base that may not: the TSC can differ between CPUs, stop
 * in a sleep state, and jump or change its rate when a VM moves to another host.
 */
#pragma once

#include "base/arch/arch.h"
#include "proto/region_file.h"

/* It starts as zeros. */
struct time_base {
        bool is_unstable;           /* as of the last check */
        struct pmud_instant before; /* what the next check compares with; zeros for nothing */
        uint64_t suspended_ns;      /* how long the machine had been suspended by then */
};

/*
 * What is wrong with ticks, or has been since the last check. `clocksource` is the name of the kernel's
 * current one. If the rate may be a new one, this measures pmud_ticks_hz() again, which takes 10 ms.
 */
enum ticks_fault time_base_check(struct time_base *base, const char *clocksource);
/* Whether two measurements of the rate are too far apart to be of the same. */
bool time_base_rates_differ(uint64_t a_hz, uint64_t b_hz);
