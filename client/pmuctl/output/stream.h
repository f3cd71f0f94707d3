/* A feed over time, as watch and bandwidth print it: one report for each interval. */
#pragma once

#include "client/pmuctl/output/table.h"
#include "client/report/feed.h"

enum stream_layout {
        STREAM_BY_EVENT,  /* a row for each domain and event */
        STREAM_BANDWIDTH, /* a row for each domain, with the rates of BANDWIDTH_EVENTS and their sum; only as
                             text */
};

int stream_feed(const struct options *options, const char *events, enum stream_layout layout,
                struct pmud_error *error);
