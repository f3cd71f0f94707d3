/* pmud.conf(5), and --allow. */
#pragma once

#include "daemon/policy/policy.h"

/*
 * The default policy, changed as the text says. An error starts with "NAME:LINE: ", and leaves `ret`
 * alone.
 */
int config_parse(struct policy *ret, FILE *file, const char *name, struct pmud_error *error);
/* With no path, the defaults. A file that is `optional` may be missing. */
int config_load(struct policy *ret, const char *path, bool optional, struct pmud_error *error);

/* Gives "all", users and @groups every right but that of seeing others. */
int config_allow(struct policy *policy, const char *list, struct pmud_error *error);
