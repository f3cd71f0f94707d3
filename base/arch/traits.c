/* The traits of each method of reading a counter. */
#include <string.h>

#include "base/arch/traits.h"
#include "base/util.h"

#define SYSCTL "/proc/sys/kernel/perf_user_access"
#define RDPMC(pmu) "/sys/bus/event_source/devices/" pmu "/rdpmc"

static const struct arch_traits rows[] = {
        { PMUD_METHOD_READ, "read", { "branch-misses", "cache-misses" } },
        { PMUD_METHOD_TICKS, "ticks" },
        { PMUD_METHOD_FEED, "feed" },
        { PMUD_METHOD_RING, "ring" },
        { PMUD_METHOD_RECORDER, "recorder" },
        { PMUD_METHOD_RDPMC, "rdpmc", { "branch-misses" }, { RDPMC("cpu"), RDPMC("cpu_core") } },
        /* r00 is the software increment, which every Arm PMU has. */
        { PMUD_METHOD_MRS, "mrs", { "r00", "branch-misses" }, { SYSCTL }, .closes_with_event = true },
        /* A 32-bit kernel has the switch only with the driver for ARMv8 cores. */
        { PMUD_METHOD_MRC, "mrc", { "r00" }, { SYSCTL }, .needs_module = true, .closes_with_event = true },
        /* r200 is SiFive's retired loads. */
        { PMUD_METHOD_CSRR,
          "csrr",
          { "branch-misses", "cache-misses", "dTLB-load-misses", "r200" },
          { SYSCTL },
          .closes_with_event = true,
          .closes_with_mapping = true,
          .interrupt_with_filter = true,
          .placed_by_firmware = true },
        /* Most POWER events name their counter. Instruction fetches from L1 do not. */
        { PMUD_METHOD_MFSPR,
          "mfspr",
          { "r4080", "L1-icache-loads" },
          .width = 32,
          .zero_extended = true,
          .first_register = 1 },
};

const struct arch_traits *pmud_arch_traits(unsigned method)
{
        const struct arch_traits *row = &rows[ARRAY_SIZE(rows) - 1];

        while (row > rows && row->method != method)
                row--;
        return row;
}

const struct arch_traits *pmud_arch_traits_named(const char *name)
{
        const struct arch_traits *row = &rows[ARRAY_SIZE(rows) - 1];

        while (row > rows && strcmp(row->name, name) != 0)
                row--;
        return row;
}
