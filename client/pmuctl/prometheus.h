/* Prometheus's text format, and the daemon's own figures in it. */
#pragma once

#include "client/pmuctl/options.h"

/* Prometheus counts in seconds, bytes and joules. Returns the value in those, and changes the unit. */
double prometheus_convert(double value, const char **unit);

/* Starts a metric. `type` is "counter", "gauge" or "histogram". */
void prometheus_family(FILE *out, const char *name, const char *type, const char *help);

/*
 * Makes `a="x",b="y"` from names and values in turn, up to a NULL name. Values may hold any bytes, and a
 * NULL value leaves its label out. The caller frees the result, which is NULL without memory.
 */
char *prometheus_labels(const char *name, ...) __attribute__((sentinel));

/* Leases, feeds, refusals and free counters. After a failure it may have written a part of them. */
int prometheus_write_daemon(FILE *out, const struct options *options, struct pmud_error *error);
