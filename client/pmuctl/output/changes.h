/* A comparison of two reports, as a table, as JSON, or as Markdown for a pull request. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/comparison.h"

int changes_print(const struct comparison *comparison, const struct saved_report *before,
                  const struct saved_report *after, const struct options *options, struct pmud_error *error);
