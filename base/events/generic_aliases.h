/*
 * The aliases under which core PMUs list the kernel's generic events in sysfs. They tell that `r11` on Arm,
 * or `rc0` on x86, is cycles or instructions. And before Linux 6.6, Arm's driver cannot be told which kind of
 * core a generic event is for, so on big.LITTLE pmud opens the alias in its place.
 */
#pragma once

#include "base/counter.h"

#define GENERIC_HARDWARE(event) GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event)
#define GENERIC_READS(cache, result)   \
        GENERIC_ID(PERF_TYPE_HW_CACHE, \
                   PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_RESULT_##result << 16)

/* In either direction, the first row holds. */
static const struct generic_alias {
        uint32_t generic;
        const char *names[3]; /* x86's and POWER's, then Arm's; the first that the PMU has */
} generic_aliases[] = {
        { GENERIC_HARDWARE(CPU_CYCLES), { "cpu-cycles", "cpu_cycles" } },
        { GENERIC_HARDWARE(INSTRUCTIONS), { "instructions", "inst_retired" } },
        { GENERIC_HARDWARE(CACHE_REFERENCES), { "cache-references", "l1d_cache" } },
        { GENERIC_HARDWARE(CACHE_MISSES), { "cache-misses", "l1d_cache_refill" } },
        { GENERIC_HARDWARE(BRANCH_INSTRUCTIONS),
          { "branch-instructions", "br_retired", "pc_write_retired" } },
        { GENERIC_HARDWARE(BRANCH_MISSES), { "branch-misses", "br_mis_pred" } },
        { GENERIC_HARDWARE(BUS_CYCLES), { "bus-cycles", "bus_cycles" } },
        { GENERIC_HARDWARE(STALLED_CYCLES_FRONTEND), { "stalled-cycles-frontend", "stall_frontend" } },
        { GENERIC_HARDWARE(STALLED_CYCLES_BACKEND), { "stalled-cycles-backend", "stall_backend" } },
        { GENERIC_READS(L1D, ACCESS), { "l1d_cache" } },
        { GENERIC_READS(L1D, MISS), { "l1d_cache_refill" } },
        { GENERIC_READS(L1I, ACCESS), { "l1i_cache" } },
        { GENERIC_READS(L1I, MISS), { "l1i_cache_refill" } },
        { GENERIC_READS(DTLB, ACCESS), { "l1d_tlb" } },
        { GENERIC_READS(DTLB, MISS), { "l1d_tlb_refill" } },
        { GENERIC_READS(ITLB, ACCESS), { "l1i_tlb" } },
        { GENERIC_READS(ITLB, MISS), { "l1i_tlb_refill" } },
        { GENERIC_READS(LL, ACCESS), { "ll_cache_rd" } },
        { GENERIC_READS(LL, MISS), { "ll_cache_miss_rd" } },
        { GENERIC_READS(BPU, ACCESS), { "br_pred" } },
        { GENERIC_READS(BPU, MISS), { "br_mis_pred" } },
};

#define N_GENERIC_ALIASES (sizeof(generic_aliases) / sizeof(generic_aliases[0]))
