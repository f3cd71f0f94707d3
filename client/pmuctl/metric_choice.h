/* The metrics of -M, bound to this machine. pmuctl evaluates them, and asks the daemon only for their events.
 */
#pragma once

#include "client/pmuctl/inspect.h"
#include "client/report/report.h"

/* It starts as zeros, and without -M its list stays empty. */
struct metric_choice {
        struct inspection inspection;
        struct metric_request request;
        struct metric_list list;
};

int metric_choice_open(struct metric_choice *choice, const struct options *options, enum metric_target target,
                       struct pmud_error *error);
void metric_choice_close(struct metric_choice *choice);

/* Fails with the first metric's reason if none of them can be had. */
int metric_choice_require(const struct metric_choice *choice, struct pmud_error *error);

/*
 * Writes one list: `events`, which may be NULL, and then each input that those do not include. The time is
 * among them, as `ticks`, only `with_ticks`.
 */
int metric_choice_events(const struct metric_choice *choice, const char *events, bool with_ticks,
                         char list[EVENT_LIST_MAX + 1], struct pmud_error *error);

/* What the daemon says to a lease of these events, if that is a lack of counters; else 0. */
int check_room(const struct options *options, const char *events, struct pmud_error *error);
