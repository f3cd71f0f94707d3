/*
 * Intel's events that step only while PEBS samples them: load latency, and the stores that are picked for a
 * sample. The kernel opens them for counting too, and they then read 0.
 */
#pragma once

#include <stdint.h>

/* The same code is a plain event on other cores: 0x01cd is the divider's cycles on Atom. */
struct sampled_event {
        uint64_t code; /* the event select and the unit mask */
        /* Shell patterns, separated by '|', for a hybrid chip's PMU or else machine_cpu_id() and a '-'. */
        const char *cores;
        const char *alias;   /* the driver's name for it, which shows it on a core that is not listed */
        const char *instead; /* what a user can count */
};

/* The last row has no cores. */
extern const struct sampled_event sampled_events[];

/* The field for a load's least latency, which no event heeds unless it is sampled. */
#define SAMPLED_FIELD "ldlat"
#define SAMPLED_FIELD_INSTEAD "L1-dcache-loads"
