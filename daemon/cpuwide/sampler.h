/* The sampler reads the shared events and writes each feed's page. It is one timer, which runs only while
 * there are feeds. */
#pragma once

#include "daemon/cpuwide/feed.h"

/* `feeds` must be zeroed. */
int sampler_open(struct feeds *feeds, struct broker *broker);
/* Starts on the feeds that a restart has found. */
void sampler_resume(struct feeds *feeds);
/* After the broker has ended the feeds. */
void sampler_close(struct feeds *feeds);

/* Brings the machine and every feed's inputs up to date, and begins a round. */
void sampler_catch_up(struct feeds *feeds);
/* Publishes a new feed's first sample, and sees to the next. */
void sampler_start(struct feed *feed);
/* Has the next sample taken as soon as the policy allows. Returns the milliseconds until then. */
unsigned sampler_hurry(struct feed *feed);
