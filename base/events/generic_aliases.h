/*
 * Before Linux 6.6, Arm's driver cannot be told which kind of core a generic event is for. On big.LITTLE
 * pmud then opens the architecture's own event in its place, if the PMU lists it.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#define ARM_HARDWARE(event) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event
#define ARM_LOADS(cache, result) \
        PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_RESULT_##result << 16

/* The first row that the PMU has holds. */
static const struct arm_generic {
        uint32_t type, config;
        const char *alias; /* in the PMU's sysfs folder */
        uint64_t code;
} arm_generics[] = {
        { ARM_HARDWARE(CPU_CYCLES), "cpu_cycles", 0x11 },
        { ARM_HARDWARE(INSTRUCTIONS), "inst_retired", 0x08 },
        { ARM_HARDWARE(CACHE_REFERENCES), "l1d_cache", 0x04 },
        { ARM_HARDWARE(CACHE_MISSES), "l1d_cache_refill", 0x03 },
        { ARM_HARDWARE(BRANCH_INSTRUCTIONS), "br_retired", 0x21 },
        { ARM_HARDWARE(BRANCH_INSTRUCTIONS), "pc_write_retired", 0x0c },
        { ARM_HARDWARE(BRANCH_MISSES), "br_mis_pred", 0x10 },
        { ARM_HARDWARE(BUS_CYCLES), "bus_cycles", 0x1d },
        { ARM_HARDWARE(STALLED_CYCLES_FRONTEND), "stall_frontend", 0x23 },
        { ARM_HARDWARE(STALLED_CYCLES_BACKEND), "stall_backend", 0x24 },
        { ARM_LOADS(L1D, ACCESS), "l1d_cache", 0x04 },
        { ARM_LOADS(L1D, MISS), "l1d_cache_refill", 0x03 },
        { ARM_LOADS(L1I, ACCESS), "l1i_cache", 0x14 },
        { ARM_LOADS(L1I, MISS), "l1i_cache_refill", 0x01 },
        { ARM_LOADS(DTLB, ACCESS), "l1d_tlb", 0x25 },
        { ARM_LOADS(DTLB, MISS), "l1d_tlb_refill", 0x05 },
        { ARM_LOADS(ITLB, ACCESS), "l1i_tlb", 0x26 },
        { ARM_LOADS(ITLB, MISS), "l1i_tlb_refill", 0x02 },
        { ARM_LOADS(LL, ACCESS), "ll_cache_rd", 0x36 },
        { ARM_LOADS(LL, MISS), "ll_cache_miss_rd", 0x37 },
        { ARM_LOADS(BPU, ACCESS), "br_pred", 0x12 },
        { ARM_LOADS(BPU, MISS), "br_mis_pred", 0x10 },
};
