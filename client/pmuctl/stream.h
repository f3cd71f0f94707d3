/* A feed over time, as watch and bandwidth print it: one report for each interval. */
#pragma once

#include "client/pmuctl/output/table.h"
#include "client/report/feed.h"
#include "client/report/metric.h"

enum stream_layout {
        STREAM_BY_EVENT,  /* a row for each domain and event */
        STREAM_BANDWIDTH, /* a row for each domain, with the rates of BANDWIDTH_EVENTS and their sum; only as
                             text */
        STREAM_METRICS,   /* no rows but those of the metrics */
};

/* `metrics`, unless it is NULL, get a row for each domain too. */
int stream_feed(const struct options *options, const char *events, enum stream_layout layout,
                const struct metric_list *metrics, struct pmud_error *error);
