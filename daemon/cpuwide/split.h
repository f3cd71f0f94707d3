/*
 * Splits the counts of CPUs by cgroup, from the records in their rings.
 *
 * A "sample" has the values of one CPU's group of events, and the cgroup that was running. The kernel writes
 * one at each switch between cgroups, and at each tick of a timer, for a cgroup that is never switched out.
 * The difference between two samples belongs to the cgroup of the second. It is "unattributed" if records
 * were lost in between, or if a running task has changed its cgroup.
 *
 * The kernel throttles a timer that fires too often between two of the scheduler's ticks, of which an idle
 * CPU may have none. Before Linux 6.16 only the timer pauses, and the records name the timer. From then on
 * the whole group stops, and they name its leader.
 */
#pragma once

#include <linux/perf_event.h>
#include <pmud.h>

#include "base/cgroup.h"
#include "base/error.h"

#define CGROUPS_MAX 32768

/* Counts, in the order of the holder's events, and the CPU time that they cover. */
struct amounts {
        uint64_t ns;
        uint64_t counts[PMUD_MAX_EVENTS];
};

struct cgroup {
        unsigned long id; /* a 32-bit kernel has only the low half of an id in the inode */
        char *path;       /* or NULL */
        bool has_run;     /* since the last reading */
        struct amounts amounts;
};

/*
 * The cgroups by id, each with its path and what it has counted since the last reading. An id is the inode of
 * the cgroup's folder. Paths come from a walk of the tree, and from the kernel's record of each new cgroup,
 * so even a short-lived cgroup has one. That record may be in another CPU's ring, so an entry may lack its
 * path for a while. The table starts as zeros.
 */
struct cgroup_table {
        struct cgroup **all;
        size_t count;
        size_t count_after_sweep;
        unsigned sweeps_to_skip;
        void *by_id;
};

/* Fails unless the kernel's records tell this machine's cgroups apart, by the ids that the daemon sees. */
int cgroups_check_machine(struct pmud_error *error);

/* Adds the entry if there is none. NULL if the table is full, or without memory. */
struct cgroup *cgroup_table_get(struct cgroup_table *table, uint64_t id);
/* `path` ends with a NUL, or after `size` bytes. */
void cgroup_table_name(struct cgroup_table *table, uint64_t id, const char *path, size_t size);
/* Names the cgroups that exist now. */
void cgroup_table_walk(struct cgroup_table *table);
/* Each second: if the table has grown much, frees the entries without counts whose cgroups have gone. */
void cgroup_table_sweep(struct cgroup_table *table);
void cgroup_table_clear(struct cgroup_table *table);

static inline void amounts_add(struct amounts *sum, const struct amounts *more)
{
        sum->ns += more->ns;
        for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                sum->counts[i] += more->counts[i];
}

/* A group has the holder's counters, then the switches, then the timer, whose value is the time. */
#define GROUP_MAX (PMUD_MAX_EVENTS + 2)

/* What all CPUs have counted since the last reading. */
struct split_totals {
        struct cgroup_table table;
        struct amounts unattributed;
        uint64_t lost_records, gaps;
};

/* One CPU's state. It starts as zeros, but for the first three fields. */
struct split {
        uint64_t leader_id;
        unsigned n_counters;
        unsigned numbers[PMUD_MAX_EVENTS]; /* of each, among the holder's events */

        uint64_t values[GROUP_MAX], cgroup; /* in the last sample */
        bool was_tick;                      /* that sample came from the timer, not from a switch */
        bool missed_records;                /* since then */
        bool timer_paused;                  /* since then */
        bool group_stopped;                 /* since then */
        bool throttled;                     /* now */
        uint64_t n_samples;
};

/* `record` is whole, and aligned to 8 bytes. */
void split_take(struct split *split, const struct perf_event_header *record, struct split_totals *totals);
