/* Rows from the counters of a command or a process. Their grant names the ticks and the sockets' events too.
 */
#pragma once

#include "client/pmuctl/command_counters.h"
#include "client/pmuctl/sources/target.h"
#include "client/report/feed.h"

/* Subscribes to the grant's uncore events, if it has any. The caller closes `sockets` in any case. */
int sockets_open(struct feed_delta *sockets, const struct command_counters *granted,
                 const struct stat_run *run, struct pmud_error *error);
/* A failure is only told: the rows then show a gap. */
void sockets_advance(struct feed_delta *sockets);

/*
 * Adds a row for each event of the grant. Without `counts` the target's were not counted. Without `sockets`
 * the rows that are the same for every target, of ticks and uncore events, are left out.
 */
int add_rows(struct report *report, const struct target *target, const struct command_counters *granted,
             const struct count *counts, const struct feed_delta *sockets, const struct stat_run *run,
             struct pmud_error *error);
