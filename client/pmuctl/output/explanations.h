/* A report of regions, as pmuctl explain prints it. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/pmuctl/output/explanation_text.h"

/*
 * Prints the rows that have explanations, of all regions or of the one that the argument names. What was lost
 * is said on stderr. Returns EXIT_FAILURE if no region has that name, unless a later window may have one.
 */
int explanations_print(const struct report *report, struct explanation_style *style,
                       const struct options *options, struct pmud_error *error);
