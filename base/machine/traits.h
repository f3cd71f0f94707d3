/* What sysfs does not say about a PMU, by its name. */
#pragma once

enum {
        TRAIT_CORE = 1 << 0,
        TRAIT_SOFTWARE = 1 << 1,
        TRAIT_TRACES = 1 << 2,
        TRAIT_GLOBAL = 1 << 3,   /* every CPU reads the same counter, even where no cpumask says so */
        TRAIT_PER_CORE = 1 << 4, /* its cpumask has a CPU of every core */
};

struct pmu_traits {
        const char *names; /* shell patterns, separated by '|' */
        unsigned flags;
        const char *family; /* where it is not simply the name without "_N" */
};

/* The first row that matches holds. The last has no names. */
extern const struct pmu_traits pmu_traits[];
