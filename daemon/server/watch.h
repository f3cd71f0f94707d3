/* News of regions, for connections that have asked for it. */
#pragma once

#include "daemon/broker/region.h"
#include "daemon/server/connection.h"

#define GENERATIONS_MAX 64

/* The ancestors of the process that was looked at last, since each costs a read of /proc. */
struct lineage {
        pid_t pid, ancestors[GENERATIONS_MAX];
        unsigned count, walks;
};

bool watch_matches(const struct region_filter *filter, const struct caller *caller,
                   const struct region *region, struct lineage *lineage);
void watch_begin(struct connection *connection, const struct region_filter *filter);
/* The broker's `on_region`. */
void watch_tell(void *server, const struct region *region);
