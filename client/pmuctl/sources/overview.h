/*
 * The sources that top and export show together: regions, a feed and cgroups. They keep running while the
 * daemon restarts. The feed counts the events of -e, or else memory bandwidth.
 */
#pragma once

#include "client/pmuctl/sources/cgroups.h"
#include "client/pmuctl/sources/feed.h"
#include "client/pmuctl/sources/metrics.h"
#include "client/pmuctl/sources/watcher.h"

enum {
        OVERVIEW_REGIONS,
        OVERVIEW_FEED,
        OVERVIEW_CGROUPS,
        N_OVERVIEW_SOURCES,
};

struct overview {
        struct loop loop;
        struct source sources[N_OVERVIEW_SOURCES];
        struct region_source regions;
        struct feed_source feed;
        struct cgroup_counts cgroups;
        struct report region_report, feed_report;

        /* A metric that a thread can count is shown for each region. The others, or with -C all, for the
         * feed. */
        struct metric_list region_metrics;
        struct metric_choice feed_metrics;
        char feed_events[EVENT_LIST_MAX + 1];
};

/* Sets up the loop and its sources without opening them. Fails if no metric of -M is available. */
int overview_init(struct overview *overview, const struct options *options, struct pmud_error *error);
/* Call it after a failure too. */
void overview_clear(struct overview *overview);
