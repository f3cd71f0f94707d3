/* A feed over time, as watch and bandwidth print it: one report for each interval. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/feed.h"
#include "client/report/report.h"

/* `metrics`, unless it is NULL, get a row for each domain too. */
int stream_feed(const struct options *options, const char *events, enum feed_layout layout,
                const struct metric_list *metrics, struct pmud_error *error);
