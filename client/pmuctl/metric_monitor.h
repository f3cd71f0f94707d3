/*
 * The metrics of top and export, which show both regions and a feed. A metric that a thread can count is
 * shown for each region. Any other comes from the feed, and with -C all do.
 */
#pragma once

#include "client/pmuctl/metric_choice.h"

/* It starts as zeros. */
struct metric_monitor {
        struct metric_list of_regions;
        struct metric_choice of_feed;
        struct options options; /* the user's, with the events that the feed needs added to those of -e */
        char events[EVENT_LIST_MAX + 1];
};

/* Fails if none of the metrics can be had. */
int metric_monitor_open(struct metric_monitor *monitor, const struct options *options,
                        struct pmud_error *error);
void metric_monitor_close(struct metric_monitor *monitor);
