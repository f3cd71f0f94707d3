/* The events that -d adds, which are perf's. */
#pragma once

#include "client/pmuctl/options.h"
#include "events/names/names.h"

/* Makes a list of those that this machine counts, which may be empty, and says which it left out. */
int details_choose(const struct options *options, char list[EVENT_LIST_MAX + 1], struct pmud_error *error);
