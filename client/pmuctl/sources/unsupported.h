/*
 * Events that this machine cannot count. As perf does, stat counts the rest of its list, and gives each of
 * these a row that says so.
 */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/report.h"
#include "events/names/names.h"

struct unsupported {
        unsigned items; /* a bit for each such item of the typed list */
        char names[PMUD_MAX_EVENTS][EVENT_NAME_MAX + 1];
        char rest[EVENT_PICKED_MAX]; /* the list without them; it may be empty */
};

/* Asks the daemon about each of the options' events. Any other fault of the list is left for the open. */
int unsupported_find(struct unsupported *unsupported, const struct options *options,
                     struct pmud_error *error);

/*
 * Adds their rows to each target of a sample, in the order of the typed list. `kind` is that
 * of the source's targets. Returns 0 or -ENOMEM.
 */
int unsupported_add_rows(const struct unsupported *unsupported, enum report_target_kind kind,
                         struct report *report);
