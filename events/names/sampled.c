/* The table of sampled.h: events that count only while they are sampled. */
#include "events/names/sampled.h"

#define INTEL(model) "GenuineIntel-6-" model "-*|"

/* clang-format off */
#define NEHALEM_AND_WESTMERE INTEL("1[AEF]") INTEL("2[5CEF]")
#define SANDY_BRIDGE_ON \
        INTEL("2[AD]") INTEL("3[ACDEF]") INTEL("4[567EF]") INTEL("5[56E]") INTEL("6[6AC]") INTEL("7[DE]") \
        INTEL("8[CDEF]") INTEL("9[7ADE]") INTEL("A[567DE]") INTEL("B[7AF]") INTEL("CF") "cpu_core"
#define GRACEMONT_ON INTEL("AF") INTEL("B[6E]") INTEL("DD") "cpu_atom|cpu_lowpower"

const struct sampled_event sampled_events[] = {
        { 0x100b, NEHALEM_AND_WESTMERE, "mem-loads",  "L1-dcache-loads" },
        { 0x01cd, SANDY_BRIDGE_ON,      "mem-loads",  "L1-dcache-loads" },
        { 0x02cd, SANDY_BRIDGE_ON,      "mem-stores", "L1-dcache-stores" },
        { 0x05d0, GRACEMONT_ON,         "mem-loads",  "L1-dcache-loads" },
        { 0 },
};
/* clang-format on */
