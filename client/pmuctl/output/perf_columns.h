/* stat's report in the columns of `perf stat -x`. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/report.h"

/* `time_ns` is where an interval of -I ends, or 0. */
int perf_columns_print(const struct report *report, uint64_t time_ns, const struct options *options,
                       struct pmud_error *error);
