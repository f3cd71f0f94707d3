/*
 * A "probe" is a short run of counters on the daemon's own thread, on a CPU of the kind in question. An open
 * that succeeds does not prove that a PMU counts, that its registers can be read or that nobody else holds
 * them, so the only way to know is to run a pinned group and see.
 */
#pragma once

#include "base/events/event.h"
#include "daemon/policy/core.h"

/* Keeps the daemon on one CPU for a while. */
struct probe {
        struct cpus before;
        bool moved;
        struct catalog *catalog;
        const struct core *core;
        int cpu;
};

/* False if the daemon cannot run on any of `cpus`. It prefers where it is, then where it is meant to be. */
bool probe_begin(struct probe *probe, struct catalog *catalog, const struct core *core,
                 const struct cpus *cpus);
void probe_end(struct probe *probe);

/* Finds how the core wants its events spelt, and whether it counts; sets `broken` and `proved`. */
void probe_prove_counting(const struct probe *probe, struct core *core);
/* Whether a register can be read, and agrees with read(2). */
bool probe_prove_inline(const struct probe *probe, unsigned width);
/* How many general counters are to be had now. */
unsigned probe_count_free(const struct probe *probe);
/* Whether every general counter and the cycle counter can be had now. */
bool probe_gets_all_counters(const struct probe *probe);
/*
 * Finds how many counters the core has. A driver that checks groups tells that whoever holds them. Any other
 * shows only the free ones, so there the figures in `capacity` can only rise.
 */
void probe_measure(const struct probe *probe, struct capacity *capacity);
/* Whether the event can be scheduled when it is alone. */
bool probe_runs_alone(const struct probe *probe, const struct event *event);
