/* The report of pmuctl selftest: the machine, its core PMUs, and a row for each check. */
#pragma once

#include "client/pmuctl/selftest/result.h"
#include "client/pmuctl/selftest/target.h"

struct report {
        struct table *cores, *checks;
        unsigned outcomes[OUTCOME_SKIPPED + 1]; /* how many checks had each */
};

void report_init(struct report *report);
void report_clear(struct report *report);

void report_add_core(struct report *report, const struct target *target);
/* `pmu` may be NULL, and `cpus` empty. */
void report_add_check(struct report *report, const char *name, const char *pmu, const struct cpus *cpus,
                      const struct result *result);

/* `ok` is the verdict on the whole. */
int report_print(struct report *report, const struct options *options, const struct host *host,
                 const char *daemon_version, bool ok, struct pmud_error *error);
