/* The printout of pmuctl selftest: the machine, its core PMUs, and a row for each check. */
#pragma once

#include "client/pmuctl/selftest/core.h"
#include "client/pmuctl/selftest/outcome.h"

struct printout {
        struct table *cores, *checks;
        unsigned verdicts[VERDICT_SKIPPED + 1]; /* how many checks had each */
};

void printout_init(struct printout *printout);
void printout_clear(struct printout *printout);

void printout_add_core(struct printout *printout, const struct tested_core *core);
/* `pmu` may be NULL, and `cpus` empty. */
void printout_add_check(struct printout *printout, const char *name, const char *pmu, const struct cpus *cpus,
                        const struct outcome *outcome);

/* `ok` is the verdict on the whole. */
int printout_print(struct printout *printout, const struct options *options, const struct host *host,
                   const char *daemon_version, bool ok, struct pmud_error *error);
