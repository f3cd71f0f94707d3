/* The counts of a run, as stat prints them. A count that misses a part of the run never reads as a total. */
#pragma once

#include "client/pmuctl/output/table.h"

int counts_print(const struct report *report, const struct options *options, struct pmud_error *error);
/* One interval of -I, which ends at `time_ns` into the run. Its JSON has an object on each line. */
int counts_print_interval(const struct report *report, uint64_t time_ns, const struct options *options,
                          struct pmud_error *error);
