/* Makes reports of regions as the options ask: so far, for each interval, at the end of a command, or from a
 * file. */
#pragma once

#include "client/pmuctl/metric_choice.h"
#include "client/report/watcher.h"

/* Set the first block, and of `regions` the choices other than only_new. Zero the rest. */
struct region_monitor {
        const struct options *options;
        /* Returns an exit code or a negative errno. */
        int (*print)(const struct report *report, const struct options *options, void *context,
                     struct pmud_error *error);
        void *context;
        struct region_report regions;

        struct watcher watcher;
        struct metric_choice metrics;
};

static inline bool region_monitor_is_periodic(const struct options *options)
{
        return options->interval_ms != 0 || options->count != 0;
}

int region_monitor_check_usage(const struct options *options, struct pmud_error *error);
/* Fails if --pid names no process. */
int region_monitor_check_pid(const struct options *options, struct pmud_error *error);

/* Returns the verb's result: the command's exit code, or EXIT_FAILURE if regions were missing from a report.
 */
int region_monitor_run(struct region_monitor *monitor, struct pmud_error *error);
void region_monitor_clear(struct region_monitor *monitor);
