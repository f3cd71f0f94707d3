/*
 * What the chosen cgroups count. The daemon tells what each cgroup by itself has counted since the last
 * reading; here that is added to the "sum" of each chosen cgroup that includes it. A sum goes by its path, so
 * its totals outlast a restart of its service, and of the daemon.
 */
#pragma once

#include "client/report/cgroup_choice.h"
#include "client/report/report.h"
#include "proto/connection.h"

/* Users choose the names of the cgroups that are delegated to them. */
#define CGROUP_SUMS_MAX 10000

struct cgroup_sum {
        char *path;
        uint64_t counts[PMUD_MAX_EVENTS]; /* in the last reading */
        uint64_t totals[PMUD_MAX_EVENTS];
        uint64_t active_ns; /* when it last counted something */
};

/* It starts as zeros, but for `choice`. */
struct cgroup_counts {
        struct cgroup_choice choice;
        struct connection *connection; /* NULL while the daemon counts nothing for it */
        Pmud__Wire__Ref holding;
        unsigned n_counters;
        struct named_counter counters[PMUD_MAX_EVENTS];
        char note[sizeof(((struct pmud_error *)0)->message)]; /* why the daemon chose fewer events, or "" */

        struct cgroup_sum **sums; /* in the order of their paths */
        size_t n_sums;
        struct cgroup_sum unattributed;
        uint64_t all_gaps, all_lost_records;
        uint64_t all_left_out; /* times that a cgroup's counts found no room in the sums */

        /* Of the last reading. With a gap, each count may lack something. */
        uint64_t elapsed_ns, unattributed_ns;
        bool has_gap, was_late;
};

/* Starts counting; again, after a failure. Without `events` the daemon chooses. */
int cgroup_counts_open(struct cgroup_counts *counts, const char *socket, const char *events, const char *cpus,
                       struct pmud_error *error);
/* Stops counting, and keeps the sums. */
void cgroup_counts_close(struct cgroup_counts *counts);
void cgroup_counts_clear(struct cgroup_counts *counts);

/* Takes a reading. One that fails has a gap, and closes. -ECANCELED after a revocation or a restart. */
int cgroup_counts_advance(struct cgroup_counts *counts, struct pmud_error *error);
/* Gives the chosen cgroups that have not run a sum too. An open does that by itself. */
void cgroup_counts_add_existing(struct cgroup_counts *counts);
/* Drops the sums of cgroups that have gone, and have counted nothing for that long. */
void cgroup_counts_prune(struct cgroup_counts *counts, uint64_t idle_ns);

/*
 * Adds the last reading: rows with their ratios for each sum, and rows for what was unattributed, if anything
 * was or with `all_rows`.
 */
int cgroup_counts_report(const struct cgroup_counts *counts, bool all_rows, struct report *report);
