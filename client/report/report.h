/*
 * A report is results as data: a list of rows, with the machine and what was lost. A row says what one
 * counter counted for one target: a count, or for a region the distribution of its spans.
 *
 *   makers         feed.c and regions.c here, and the targets in client/pmuctl/stat/, add rows
 *   ratio.c        adds the usual ratios to the rows of their dividends, unasked
 *   metric.c       adds a metric row for each metric that the user asked for
 *   explanation.c  adds up a region's slow spans, and says what they amount to
 *   runs.c         makes one report of repeated runs
 *   saved.c        writes one to a file, and reads it back
 *   comparison.c   compares two that were saved
 *   readers        client/pmuctl/output/ prints reports
 *
 * A new kind of target is a value of enum target_kind and a maker; a new field also needs its line in
 * saved_format.c. Nothing here prints.
 */
#pragma once

#include <sys/utsname.h>

#include "base/cgroup.h"
#include "base/util.h"
#include "client/report/counter.h"
#include "proto/summary.h"

enum target_kind {
        TARGET_COMMAND, /* with its children */
        TARGET_PROCESS, /* one that was running already, or several */
        TARGET_THREADS, /* one or several that were named */
        TARGET_THREAD,  /* each by itself; with no tid, the rest that the process counted beside those */
        TARGET_CLOCK,   /* the time base, which runs whatever else does */
        TARGET_SOCKET,
        TARGET_CPU,
        TARGET_REGION,
        TARGET_CGROUP,       /* with its descendants */
        TARGET_UNATTRIBUTED, /* what was counted beside cgroups' rows, for no known cgroup */
        N_TARGET_KINDS,
};

#define ALL_DOMAINS (-1)

/* What was counted. Fields that its kind lacks are 0. */
struct target {
        enum target_kind kind;
        int domain;             /* the number of the socket or CPU, or ALL_DOMAINS for their sum */
        uint64_t region_id;     /* 0 for regions that are merged by name */
        uint32_t uid, pid, tid; /* the last two are 0 where a merge covers several */
        char label[PMUD_MAX_NAME + 1], region[PMUD_MAX_NAME + 1];
        struct cgroup_names runs_in; /* empty where a merge does not keep them apart */
        char cgroup[CGROUP_PATH_SIZE];
};

#define N_RUN_QUANTILES 3
#define RUN_QUANTILES ((const double[N_RUN_QUANTILES]){ 0.5, 0.99, 0.999 })

/* A region's spans in one run of a repeated command. */
struct span_run {
        uint64_t count, sum, quantiles[N_RUN_QUANTILES];
};

struct distribution {
        struct span_run *runs; /* its own; none unless the command was repeated */
        size_t n_runs;
        unsigned threads;
        uint64_t overhead; /* what an empty span measures: the least of the merged regions' */
        struct pmud_summary summary;
};

/* What each of several runs came to: NAN where that was not whole. runs.h has the functions. */
struct run_values {
        double *values;
        size_t count;
};

struct row {
        struct target target;
        struct named_counter counter;
        unsigned place; /* of the counter in the user's list of events */

        unsigned pass; /* in which run of a command it was counted, from 1; 0 if there was only one */

        uint64_t count, elapsed_ns;
        double share;           /* of elapsed_ns that `count` covers: 1 for all of it, 0 for none */
        struct run_values runs; /* if there are any, `count` and `elapsed_ns` are means */
        uint64_t running_ns; /* for how long it had a counter, summed over threads or CPUs; 0 if not known */
        bool is_late;        /* a new thread's, which lacks what came before the thread was found */
        uint64_t feed_total; /* a feed's count since its start */
        const char *lost;    /* as `feed` in struct losses, for this row's socket or CPU alone */

        const struct ratio *ratio; /* set if the user asked for its divisor too; see ratio.h */
        double dividend, divisor;

        struct explanation *explanation; /* its own; of a region's first counter, if they were asked for */

        struct distribution spans[]; /* a region's row has one, in place of a count */
};

/* What one metric came to for one target. metric.h has the functions. */
struct metric_row {
        struct target target;
        const struct metric *metric;
        unsigned place;  /* of the metric in the user's list */
        unsigned passes; /* from how many runs of a command its inputs come */
        unsigned
                plain_modes; /* EVENT_USER and EVENT_KERNEL, of the inputs without a modifier; 0 before any */
        unsigned saved_modes; /* of all inputs, for a loaded row, which has none */
        uint64_t spans;       /* a region's: how many its inputs are the sums of */
        enum {
                METRIC_HAS_INPUTS,
                METRIC_LACKS_INPUT,
                METRIC_HAS_PARTIAL_INPUT,
        } state;
        size_t faulty;          /* the input that the state is about */
        struct run_values runs; /* if there are any, the inputs are means */
        double inputs[];
};

/* What is missing from a report. A count that is incomplete says so itself, in its share. */
struct losses {
        const char *feed;     /* NULL, "gap" if the feed missed counts, or "lost" if it still does */
        uint64_t regions;     /* whose pages could not be mapped */
        uint64_t missed;      /* regions that came and went while the daemon's backlog for us was full */
        uint64_t connections; /* to the daemon; regions may have come and gone meanwhile */
};

static inline bool losses_of_regions(const struct losses *lost)
{
        return lost->regions > 0 || lost->missed > 0 || lost->connections > 0;
}

/* It starts as zeros. */
struct report {
        struct utsname machine;
        uint64_t elapsed_ns;
        uint64_t time_ns; /* regions: when it was completed, in CLOCK_REALTIME */
        struct losses lost;
        struct row **rows;
        size_t n_rows;
        struct metric_row **metrics;
        size_t n_metrics;
        unsigned passes;        /* how often a command was run, if that was more than once */
        struct run_values runs; /* the elapsed_ns of each, where -r repeats the whole */
};

/* Adds a copy of `row`, with an empty distribution if it is a region's. NULL without memory. */
struct row *report_add(struct report *report, const struct row *row);
void report_clear(struct report *report);
void report_clear_metrics(struct report *report);

static inline void add_saturating(uint64_t *total, uint64_t more)
{
        if (__builtin_add_overflow(*total, more, total))
                *total = UINT64_MAX;
}

/* How many of the rows after that one are the sockets or CPUs that it is the sum of. */
size_t report_count_parts(const struct report *report, size_t row);

bool targets_are_same(const struct target *a, const struct target *b);

/* The JSON value of `scope` and `domain_kind`. */
const char *target_kind_name(enum target_kind kind);

static inline bool row_is_whole(const struct row *row)
{
        return row->share >= 1;
}

/* In the counter's unit, per second. NAN for a level, and for a count that is not whole. */
double row_rate(const struct row *row);
