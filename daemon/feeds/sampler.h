/* One timer for all feeds, which runs only while there are any. */
#pragma once

#include "daemon/feeds/feed.h"

/* `feeds` must be zeroed. It takes over the feeds among the saved_entries. */
int sampler_open(struct feeds *feeds, struct broker *broker, struct saved_entries *saved_entries);
/* After the broker has ended the feeds. */
void sampler_close(struct feeds *feeds);

/* Brings the machine and every feed's inputs up to date, and begins a round. */
void sampler_catch_up(struct feeds *feeds);
/* Publishes a new feed's first sample, and sees to the next. */
void sampler_start(struct feed *feed);
/* Has the next sample taken as soon as the policy allows. Returns the milliseconds until then. */
unsigned sampler_hurry(struct feed *feed);
