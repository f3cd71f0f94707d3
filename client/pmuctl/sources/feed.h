/*
 * A feed delta is what a feed counted between its last two samples. A feed counts in domains, which are
 * sockets or CPUs. A domain with a gap in that time has no counts, only levels.
 */
#pragma once

#include "client/pmuctl/sources/source.h"

#define BANDWIDTH_EVENTS "mem-read,mem-write"

struct feed_sample {
        uint64_t *values; /* for each domain, each counter */
        uint64_t *epochs; /* for each domain */
        int *statuses;    /* for each domain: 0, or -EBUSY while it has lost its counters */
        uint64_t time_ns; /* 0 if no sample was taken yet */
};

struct feed_delta {
        struct pmud_feed *feed;
        unsigned n_counters, n_domains;
        struct named_counter counters[PMUD_MAX_EVENTS];
        struct feed_sample first, last;
        uint64_t opened_ns;
        struct standstill standstill;
        uint32_t stalled;  /* a bit for each counter that stood still in the delta */
        uint64_t n_stalls; /* deltas with such a counter */
};

/* Subscribes and takes a sample. `socket` and `cpus` may be NULL. The caller closes `delta` in any case. */
int feed_delta_open(struct feed_delta *delta, const char *socket, const char *events, const char *cpus,
                    struct pmud_error *error);
void feed_delta_close(struct feed_delta *delta);

/* Takes a sample, which ends the delta that began with the one before. Lost counters are no failure. */
int feed_delta_advance(struct feed_delta *delta, struct pmud_error *error);
/* The same for a feed that may not be open. A failure goes to stderr, and the rows then show a gap. */
void feed_delta_advance_or_say(struct feed_delta *delta);

/* How many gaps the feed has had, in any of its domains. */
uint64_t feed_delta_gaps(const struct feed_delta *delta);

/* Adds a row with one counter's sum over ALL_DOMAINS, followed by a row for each domain in that sum. */
int feed_delta_report_sum(const struct feed_delta *delta, unsigned counter, struct report *report);

struct feed_source {
        const struct metric_list *metrics; /* each gets a row for each domain; may be NULL */
        struct feed_delta delta;
};

/*
 * A row for each domain and counter. Without `events` it counts BANDWIDTH_EVENTS. The open adds rows too,
 * which have totals and levels but no counts.
 */
extern const struct source_kind source_feed;
