/* The options of perf stat that pmuctl stat lacks, each with the nearest thing that pmuctl has. */
#pragma once

#include "base/error.h"

/* Fails if the verb is stat, and perf has an option with that letter or name. A "=VALUE" may follow the name.
 */
int perf_option_refuse(const char *verb, int letter, const char *name, struct pmud_error *error);
