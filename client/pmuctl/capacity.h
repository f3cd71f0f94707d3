/* Counters and access per CPU, as cpus and access print them. */
#pragma once

#include "base/cpus.h"
#include "client/pmuctl/options.h"

/* `only` may be NULL. With `survey`, the daemon first looks for counters that outsiders hold. */
int capacity_print(const struct options *options, const struct cpus *only, bool survey,
                   struct pmud_error *error);

/* A list that names at least one CPU. */
int parse_cpus(const char *text, struct cpus *ret, struct pmud_error *error);
