/* A verb is a struct verb, and a line in the table of main.c. */
#pragma once

#include "client/pmuctl/options.h"

struct verb {
        const char *name;
        const char *synopsis; /* what follows the verb, but for options; or NULL */
        const char *summary;  /* one line, for pmuctl --help */
        const char *help;     /* whole lines, for pmuctl VERB --help */
        uint64_t options;
        size_t min_arguments, max_arguments;
        starts_command_t *starts_command; /* for a verb that takes both arguments and a command */
        /* Returns the exit code, or a negative errno with `error` filled, which main prints. */
        int (*run)(const struct options *options, struct pmud_error *error);
};

extern const struct verb verb_access, verb_bandwidth, verb_bench, verb_check, verb_counters, verb_cpus,
        verb_diff, verb_encode, verb_events, verb_explain, verb_export, verb_list, verb_metrics, verb_pmus,
        verb_refusals, verb_regions, verb_revoke, verb_run, verb_selftest, verb_show, verb_stat, verb_status,
        verb_top, verb_watch;

/* metrics.c: leases, feeds, refusals and free counters. After a failure it may have written a part of them.
 */
int prometheus_write_daemon(FILE *out, const struct options *options, struct pmud_error *error);
