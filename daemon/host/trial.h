/*
 * Trial runs, on the daemon's own thread. An open that succeeds does not prove that a PMU counts, that its
 * registers can be read or that nobody else holds them, so the only way to know is to run a pinned group.
 */
#pragma once

#include "daemon/events/event.h"
#include "daemon/policy/core.h"

/* Keeps the daemon on one CPU for a while. */
struct trial {
        struct cpus before;
        bool moved;
        struct catalog *catalog;
        const struct core *core;
        int cpu;
};

/* False if the daemon cannot run on any of `cpus`. It prefers where it is, then where it is meant to be. */
bool trial_begin(struct trial *trial, struct catalog *catalog, const struct core *core,
                 const struct cpus *cpus);
void trial_end(struct trial *trial);

/* Finds the core's filter and whether it counts; sets `broken` and `proved`. */
void trial_prove_counting(const struct trial *trial, struct core *core);
/* Whether a register can be read, and agrees with read(2). */
bool trial_prove_inline(const struct trial *trial, unsigned width);
/* How many general counters are to be had now. */
unsigned trial_count_free(const struct trial *trial);
/* Whether every general counter and the cycle counter can be had now. */
bool trial_gets_all_counters(const struct trial *trial);
/*
 * Finds how many counters the core has. A driver that checks groups tells that whoever holds them. Any other
 * shows only the free ones, so there the figures in `capacity` can only rise.
 */
void trial_measure(const struct trial *trial, struct capacity *capacity);
/* Whether the event can be scheduled when it is alone. */
bool trial_runs_alone(const struct trial *trial, const struct event *event);
