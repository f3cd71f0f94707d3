/* Prometheus's text format, and the daemon's own figures in it. */
#pragma once

#include "client/pmuctl/options.h"

/* Leases, feeds, refusals and free counters. After a failure it may have written a part of them. */
int prometheus_write_daemon(FILE *out, const struct options *options, struct pmud_error *error);
