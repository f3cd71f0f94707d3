/* Where a feed's events have to be counted on the machine as it is now, and keeping it so. */
#pragma once

#include "daemon/feeds/feed.h"

#define INPUTS_MAX 16384

/* Fixes a new feed's domains. `counters` has the names for messages. */
int inputs_find_domains(struct feed *feed, const struct pmud_page_counter *counters,
                        struct pmud_error *error);
/* A new feed's inputs: all of them, or an error. Its values start at 0. */
int inputs_open(struct feed *feed, const struct caller *caller, const struct pmud_page_counter *counters,
                struct pmud_error *error);
/*
 * Replaces dead shared_events and follows hotplug. Any change is a break; with a shared lacking, the feed is
 * lost.
 */
void inputs_reopen(struct feed *feed);
