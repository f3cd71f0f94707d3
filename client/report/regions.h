/* Makes a report of regions: a row for each region and counter, or for each name and counter if merged. */
#pragma once

#include "client/report/explanation.h"
#include "client/report/metric.h"
#include "client/report/watcher.h"

/* Zero it and set the choices. */
struct region_report {
        bool merge;
        bool by_service;   /* a merge keeps services and containers apart */
        bool explain;      /* the rows of first counters get explanations */
        const char *name;  /* only the regions of this name; NULL for all */
        bool only_new;     /* each reading of a region adds only the spans since the one before */
        uint64_t after_id; /* regions up to this id are left out, as those of an earlier run */
        const struct metric_list *metrics; /* each region gets a row for each; may be NULL */
        size_t max_metrics;                /* rows of those; 0 is no limit */

        struct report report;
        void *index, *metric_index; /* of the rows, for tsearch(3) */
};

/* What one reading of a region gave for each counter. It starts as zeros. */
struct span_sums {
        bool is_read[PMUD_MAX_EVENTS];
        uint64_t counts[PMUD_MAX_EVENTS];
        double means[PMUD_MAX_EVENTS];
};

static inline void span_sums_set(struct span_sums *sums, unsigned counter, const struct pmud_summary *spans)
{
        sums->is_read[counter] = true;
        sums->counts[counter] = spans->count;
        sums->means[counter] = pmud_summary_mean(spans);
}

/* Adds only to the metrics' rows, for a caller that reads the regions itself. 0, -ENOSPC or -ENOMEM. */
int region_report_add_metrics(struct region_report *regions, const struct region *region,
                              const struct span_sums *read);

/* Adds the regions that have ended, and has the watcher free them. 0 or -ENOMEM. */
int region_report_add_ended(struct region_report *regions, struct watcher *watcher);
/* Adds all regions, takes over the watcher's losses and sorts the rows, which completes the report. */
int region_report_add_all(struct region_report *regions, struct watcher *watcher);
/*
 * Adds the rows of a complete report, and leaves this one complete. They are run number `run`, from 1, of a
 * repeated command; with 0 they keep the runs that they have. Metrics are worked out anew. 0 or -ENOMEM.
 */
int region_report_add_report(struct region_report *regions, const struct report *other, unsigned run);
/* Hands the report over, and starts an empty one with the same choices. */
struct report region_report_take(struct region_report *regions);
/* Frees the rows and keeps the choices. */
void region_report_clear(struct region_report *regions);

/* The order of a report's regions. 0 for the rows of one region, or of one merge. */
int region_targets_compare(const struct target *a, const struct target *b);
/* Puts rows that came from elsewhere in that order. Returns one that is there twice, or NULL. */
const struct row *region_rows_sort(struct report *report);
