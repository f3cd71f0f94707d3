#include <fnmatch.h>
#include <string.h>

#include "base/cpus.h"
#include "tests/harness/board.h"
#include "tests/harness/root.h"

/* The lab's x86 PMU counts event 0xc0 with any unit mask, and has the event 0xee for overflows. */
#define X86                                                                                  \
        .outsider_type = PERF_TYPE_HARDWARE, .outsider_config = PERF_COUNT_HW_BRANCH_MISSES, \
        .keeps_registers = true
#define FAST_EVENT .fast = "ree,ree", .fast_per_instruction = 1 << 24, .overflows_at = UINT64_C(1) << 47
#define INTEL                                                                           \
        X86, .instructions = "r2c0",                                                    \
             .fixed_events = { "instructions", "INST_RETIRED.ANY", "rc0", "ref-cycles", \
                               "CPU_CLK_UNHALTED.REF_TSC" }

static const struct board boards[] = {
        { "@(arm64|biglittle)/*", 6, .instructions = "instructions",
          .fixed_events = { "cycles", "r11", "cpu_cycles" },
          .other_names = { "armv8_pmuv3/inst_retired/", "r08", "arm_ac72::INST_RETIRED" },
          .outsider_type = PERF_TYPE_HARDWARE, .outsider_config = PERF_COUNT_HW_INSTRUCTIONS,
          /* At most one `fast` event has the 64-bit cycle counter, so the other's register wraps. */
          .fast = "cycles,cycles", .fast_per_instruction = 256, .overflows_at = UINT64_C(1) << 32 },
        /* Skylake's counters take writes of 32 bits only. One of the `fast` events is on a fixed counter. */
        { "intel/skylake", 4, INTEL, .other_names = { "INST_RETIRED.ANY", "rc0", "skl::INST_RETIRED:ANY_P" },
          .fast = "ref-cycles,cycles", .fast_per_instruction = 256, .overflows_at = UINT64_C(1) << 31 },
        { "intel/*", 8, INTEL, FAST_EVENT,
          .other_names = { "INST_RETIRED.ANY", "cpu/instructions/", "spr::INST_RETIRED:ANY_P" } },
        { "hybrid/*", 8, 6, INTEL, FAST_EVENT, .other_names = { "INST_RETIRED.ANY", "rc0", "PAPI_TOT_INS" } },
        { "amd/*", 6, 0, 1, X86, FAST_EVENT, .instructions = "instructions",
          .other_names = { "cpu/event=0xc0/", "rc0", "RETIRED_INSTRUCTIONS" } },
};

const struct board *board(void)
{
        const char *name = getenv("LAB_BOARD") ?: "this machine";

        for (size_t i = 0; i < ARRAY_SIZE(boards); i++)
                if (fnmatch(boards[i].names, name, FNM_EXTMATCH) == 0)
                        return &boards[i];
        fail("the harness does not know the PMU of %s", name);
}

static int n_cpus(void)
{
        return (int)sysconf(_SC_NPROCESSORS_CONF);
}

unsigned board_counters_on(int cpu)
{
        return board()->efficient && 2 * cpu >= n_cpus() ? board()->efficient : board()->general;
}

unsigned board_free(void)
{
        unsigned least = board()->general;
        struct cpus allowed;

        check_equal(pmud_cpus_get_affinity(&allowed, 0), 0);
        CPUS_FOREACH(cpu, &allowed)
                if (board_counters_on(cpu) < least)
                        least = board_counters_on(cpu);
        return least - board()->watchdog;
}

unsigned board_lease_fds(unsigned counters)
{
        return counters <= board()->efficient ? 2 * counters : counters;
}

const char *general_events(unsigned count)
{
        char list[512] = "";

        for (size_t used = 0; count-- > 0;)
                used += snprintf(list + used, sizeof(list) - used, "%s%s", used ? "," : "",
                                 board()->instructions);
        return text("%s", list);
}

void outsider_take_all_but(unsigned left)
{
        for (int cpu = 0; cpu < n_cpus(); cpu++)
                outsider_take(cpu, board_counters_on(cpu) - board()->watchdog - left, board()->outsider_type,
                              board()->outsider_config);
}

const char *access_switch(void)
{
        static const char *const x86[] = { "/sys/bus/event_source/devices/cpu/rdpmc",
                                           "/sys/bus/event_source/devices/cpu_core/rdpmc" };

        for (size_t i = 0; i < ARRAY_SIZE(x86); i++)
                if (access(x86[i], F_OK) == 0)
                        return x86[i];
        return "/proc/sys/kernel/perf_user_access";
}
