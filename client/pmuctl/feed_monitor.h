/* The feed that top and export keep while daemons come and go: that of -e, or else memory bandwidth. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/feed.h"

/* Zero it before its first use. */
struct feed_monitor {
        struct feed_delta delta; /* its `feed` is NULL while there is none */
        struct pmud_error error; /* why there is no feed */
        uint64_t retry_ns;
        uint64_t daemon_started_ns;
};

/* Takes a sample, subscribing first if need be, and returns whether there is a feed. */
bool feed_monitor_advance(struct feed_monitor *monitor, const struct options *options);
/* Takes the first sample. Fails only for events that the user named and can never have. */
int feed_monitor_start(struct feed_monitor *monitor, const struct options *options, struct pmud_error *error);
