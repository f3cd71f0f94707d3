/* What sysfs does not say about a PMU, by its name. */
#pragma once

#include <stdint.h>

enum {
        TRAIT_CORE = 1 << 0,
        TRAIT_SOFTWARE = 1 << 1,
        TRAIT_TRACES = 1 << 2,
        TRAIT_GLOBAL = 1 << 3,   /* every CPU reads the same counter, even where no cpumask says so */
        TRAIT_PER_CORE = 1 << 4, /* its cpumask has a CPU of every core */
        /* An open zeroes all the box's counters, which the driver takes for wraps. A close stops them all. */
        TRAIT_RESETS_BOX = 1 << 5,
};

struct pmu_traits {
        const char *names; /* shell patterns, separated by '|' */
        unsigned flags;
        const char *family; /* where it is not simply the name without "_N" */
        uint64_t ceiling;   /* the count at which a counter stops instead of wrapping, or 0 */
};

/* The first row that matches holds. The last has no names. */
extern const struct pmu_traits pmu_traits[];

/* A kernel module that nothing loads by itself, so that a machine lacks its PMUs until somebody does. */
struct pmu_module {
        const char *name;
        const char *pmus, *cpu_ids; /* patterns, as above; the latter for machine_cpu_id() */
};

/* The last row has no name. */
extern const struct pmu_module pmu_modules[];
