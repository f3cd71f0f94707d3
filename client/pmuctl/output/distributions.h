/* A report of regions, as pmuctl regions prints it. */
#pragma once

#include "client/pmuctl/output/table.h"

/* A `periodic` report is one of many, and its rows carry the time. What was lost is said on stderr. */
int distributions_print(const struct report *report, bool periodic, const struct options *options,
                        struct pmud_error *error);
