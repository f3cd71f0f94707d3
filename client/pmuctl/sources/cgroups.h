/*
 * What the chosen cgroups count. The daemon tells what each cgroup by itself has counted since the last
 * reading; here that is added to the "sum" of each chosen cgroup that includes it. A sum goes by its path, so
 * its totals outlast a restart of its service, and of the daemon.
 */
#pragma once

#include "base/cgroup.h"
#include "base/error.h"
#include "client/pmuctl/sources/source.h"
#include "client/report/report.h"
#include "proto/connection.h"

/* Which cgroups a report has rows for. Each includes its descendants, except with CHOOSE_SERVICES. */
struct cgroup_choice {
        enum {
                CHOOSE_SERVICES, /* each process counts for its innermost service or container alone */
                CHOOSE_PATTERNS, /* globs: of whole paths if they have a slash, else of the last name */
                CHOOSE_UNITS,    /* the system's units, by name or glob; ".service" may be left out */
        } kind;
        char **items;
        size_t n_items;
};

typedef void cgroup_visitor(void *context, const char *path);

/* `list` has commas between its items. The caller clears `choice` in any case. */
int cgroup_choice_parse(struct cgroup_choice *choice, int kind, const char *list, struct pmud_error *error);
void cgroup_choice_clear(struct cgroup_choice *choice);

bool cgroup_choice_matches(const struct cgroup_choice *choice, size_t item, const char *path);
/* Visits each chosen cgroup that what runs in `path` counts for. */
void cgroup_choice_visit_owners(const struct cgroup_choice *choice, const char *path, cgroup_visitor *visit,
                                void *context);
/* Visits the chosen cgroups that exist now; none in a container, which sees other paths than the daemon. */
void cgroup_choice_visit_existing(const struct cgroup_choice *choice, cgroup_visitor *visit, void *context);
bool cgroup_exists(const char *path);

/* A limit is needed, since users can create any number of cgroups below those delegated to them. */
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
        uint32_t stalled; /* a bit for each counter that stood still */
        struct standstill standstill;
};

/*
 * Adds the last reading: rows with their ratios for each sum, and rows for what was unattributed, if anything
 * was or with `all_rows`.
 */
int cgroup_counts_report(const struct cgroup_counts *counts, bool all_rows, struct report *report);

/*
 * The cgroups of --unit, --cgroup or --cgroups, or else all services. Its state is a struct cgroup_counts.
 * Without `events` the daemon chooses them, and without a `report` a sample only adds to the sums.
 */
extern const struct source_kind source_cgroups;
