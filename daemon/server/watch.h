/*
 * A "watch" is a connection's standing request for "news": each region that is new, reset or ended. News goes
 * through the watch's backlog, and from there into the socket, in batches, as fast as the client reads.
 */
#pragma once

#include "daemon/regions/region.h"
#include "daemon/server/connection.h"

#define GENERATIONS_MAX 64

/* Which regions a connection asks about. */
struct region_filter {
        pid_t pid;
        bool descendants;
        bool offsets; /* it finds a page anywhere in a file, and needs no copy */
};

/* The ancestors of the process that was looked at last, since each costs a read of /proc. */
struct lineage {
        pid_t pid, ancestors[GENERATIONS_MAX];
        unsigned count, walks;
};

bool watch_matches(const struct region_filter *filter, const struct caller *caller,
                   const struct region *region, struct lineage *lineage);

/* Starts the connection's watch, or changes it. Without `tell_missed`, an overflow ends in a hang-up. */
int watch_begin(struct connection *connection, const struct caller *caller,
                const struct region_filter *filter, bool tell_missed);
void watch_free(struct watch *watch);
/* Sends as much as the socket has room for, and returns whether that was all. */
bool watch_flush(struct watch *watch);
/* The broker's `on_region`. */
void watch_tell(void *context, struct region *region);
