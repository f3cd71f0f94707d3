/*
 * What the daemon has found out about each kind of core. A machine has one kind, or several if it is hybrid.
 */
#pragma once

#include "base/events/generic_aliases.h"
#include "base/machine/machine.h"
#include "daemon/policy/ledger.h"

/* How a PMU can be told which modes to count, from the best to the worst. */
enum filter {
        FILTER_MODES_NO_GUEST, /* it leaves out virtual machines too, which lets the kernel lend them the PMU
                                */
        FILTER_MODES,
        FILTER_NONE, /* it counts the kernel whatever is asked */
};

/* Whether the kernel's NMI watchdog takes a counter when it is on. Some kernels' use a timer instead. */
enum watchdog_use {
        WATCHDOG_UNTRIED,
        WATCHDOG_TAKES_COUNTER,
        WATCHDOG_TAKES_NONE,
};

struct core {
        char name[64];
        const struct pmu *pmu; /* NULL while its driver is gone */
        struct capacity capacity;
        enum watchdog_use watchdog;
        enum filter filter;
        bool no_generic_events; /* the kernel cannot direct a generic event to this kind of core */
        uint64_t aliased[N_GENERIC_ALIASES]; /* for each of generic_aliases, its code on this PMU, or 0 */
        bool proved;                         /* it has been seen to count */
        struct pmud_error broken;            /* why it serves nothing, if the code is not 0 */

        enum pmud_method method;
        unsigned width;              /* where the kernel's page does not tell */
        struct pmud_error no_inline; /* why the method is read(2) */
};

/* A kind's number is its place here, and never changes while the daemon runs. */
struct cores {
        struct core kinds[PMUD_MAX_KINDS];
        unsigned count;
        struct cpus online;
        struct cpus no_access; /* where the operator wants no register read inline */
};

/* x86 keeps a kind's PMU in sysfs while none of its CPUs is online, and opens nothing on it. */
static inline bool core_is_online(const struct core *core)
{
        return core->pmu && !pmud_cpus_empty(&core->pmu->cpus);
}

/* These give the number of a kind, or -1: by its PMU, by its PMU's name, or by one of its CPUs. */
static inline int cores_find(const struct cores *cores, const struct pmu *pmu)
{
        for (unsigned kind = 0; pmu && kind < cores->count; kind++)
                if (cores->kinds[kind].pmu == pmu)
                        return (int)kind;
        return -1;
}

static inline int cores_find_named(const struct cores *cores, const char *pmu)
{
        for (unsigned kind = 0; kind < cores->count; kind++)
                if (strcmp(cores->kinds[kind].name, pmu) == 0)
                        return (int)kind;
        return -1;
}

static inline int cores_find_at(const struct cores *cores, int cpu)
{
        for (unsigned kind = 0; kind < cores->count; kind++)
                if (cores->kinds[kind].pmu && pmud_cpus_has(&cores->kinds[kind].pmu->cpus, cpu))
                        return (int)kind;
        return -1;
}
