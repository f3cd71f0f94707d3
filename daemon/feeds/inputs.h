/*
 * Opens a feed's inputs on the CPUs where its parts are counted now, and keeps them so. feed.h has the terms.
 */
#pragma once

#include "daemon/feeds/feed.h"

#define INPUTS_MAX 16384

/* Fixes a new feed's domains. `counters` has the names for messages. */
int inputs_find_domains(struct feed *feed, const struct pmud_page_counter *counters,
                        struct pmud_error *error);
/* Opens a new feed's inputs: all of them, or an error. Its values start at 0. */
int inputs_open(struct feed *feed, const struct caller *caller, const struct pmud_page_counter *counters,
                struct pmud_error *error);
/*
 * Replaces dead events and follows hotplug. Any change is a gap; while an input is missing, the feed is lost.
 */
void inputs_reopen(struct feed *feed);
