/* Repeated runs. The report of them all holds the means, and each run's value beside them in a `struct
 * run_values`.
 */
#pragma once

#include "client/report/report.h"

#define RUNS_MAX 10000

/* 0 or -ENOMEM. */
int runs_add(struct run_values *runs, double value);
/* Both are NAN if a run has no value. The deviation is that of a sample, and needs two runs. */
double runs_mean(const struct run_values *runs);
double runs_deviation(const struct run_values *runs);
/* The standard error of the mean, as a part of the mean: perf's "+-". */
double runs_spread(const struct run_values *runs);

/*
 * Adds a report of counts to `all`, which starts as zeros, and clears it. A count that is not whole in one
 * run is not whole in `all`. 0, -ENOMEM, or -EINVAL if the two have different rows.
 */
int report_add_run(struct report *all, struct report *run);
