/* One run of a target: from its opening, through the intervals of -I, to its end. */
#pragma once

#include "client/pmuctl/sources/target.h"

/* Takes the rows of one interval out of the report. `time_ns` counts from the start of the run. */
typedef int interval_handler(struct report *report, uint64_t time_ns, void *context,
                             struct pmud_error *error);

/*
 * Adds the run's rows to `report`; with -I, it calls `handle` after each interval's. Returns the command's
 * exit code, or 0 without one. A command that could not be started adds no rows.
 */
int stat_run(const struct stat_target *target, const struct options *options, const char *events,
             struct report *report, interval_handler *handle, void *context, struct pmud_error *error);
