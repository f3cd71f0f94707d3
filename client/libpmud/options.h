/* The options that a program passes when it opens a lease or a feed. */
#pragma once

#include "base/error.h"

/* Checks a caller's options, which may be NULL, and fills in the defaults. */
int pmud_options_take(struct pmud_options *ret, const struct pmud_options *given, const char *events,
                      struct pmud_error *error);
