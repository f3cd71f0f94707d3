/* Makes the PMU of an x86 board behave as a guest's does, on all CPUs. tests/lab/x86-pmu has the other half.
 */
#pragma once

#include <cpuid.h>
#include <stdbool.h>
#include <stdint.h>

#define VIRTUAL_TRAP_NS 1000 /* about what one exit to KVM takes */

enum virtual_stall {
        STALL_NOTHING = 0,
        STALL_INSTRUCTIONS = 0xc0,
        STALL_EVERYTHING = 0x100,
};

/* False on any other machine. */
static inline bool virtual_set(uint32_t leaf, uint32_t value)
{
        uint32_t eax, ebx, ecx, edx;

        __cpuid_count(leaf, value, eax, ebx, ecx, edx);
        return eax == leaf;
}

/* Each read of a counter, and each access to the core PMU's other registers, takes that long from now on. */
static inline bool virtual_trap(uint32_t ns)
{
        return virtual_set(0x4c414200, ns);
}

/* Those counters stand still from now on, but for one count at each such access. */
static inline bool virtual_stall(enum virtual_stall which)
{
        return virtual_set(0x4c414201, which);
}
