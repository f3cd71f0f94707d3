/*
 * Opens a feed's inputs on the CPUs where its parts are counted now, and keeps them so. feed.h has the terms.
 */
#pragma once

#include "daemon/cpuwide/feed.h"

#define INPUTS_MAX 16384

/* Fixes a new feed's domains. `counters` has the names for messages. */
int inputs_find_domains(struct feed *feed, const struct pmud_page_counter *counters,
                        struct pmud_error *error);
/* Opens a new feed's inputs: all of them, or an error. Its values start at 0. */
int inputs_open(struct feed *feed, const struct caller *caller, const struct pmud_page_counter *counters,
                struct pmud_error *error);
/* Replaces dead events and follows hotplug. A change is a gap in its domain; a missing input loses it. */
void inputs_reopen(struct feed *feed);
/*
 * Passes the shared events' gaps on to all feeds. It is due after events were read, opened or closed, and
 * before any feed is published.
 */
void inputs_note_gaps(struct feeds *feeds);
