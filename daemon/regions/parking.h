/*
 * The regions of scopes outlast their thread. When its lease ends they are "parked": still listed as live,
 * and written by nobody. The process's next thread "inherits" them and writes on. So a process has as many
 * pages as it ever had threads at once, and no span leaves the totals. Parked regions end with their process.
 */
#pragma once

#include "daemon/regions/region.h"

/* Takes a region that has no lease now, and ends it if its process has gone. Its origin has a token. */
void region_park(struct region *region);
/* Takes the regions of a lease that is going, if they are those of scopes. */
void regions_park(struct lease *lease);
/*
 * Marks a lease whose pages are mapped as one of scopes. It inherits the regions of the `earlier` one, unless
 * that is NULL. Returns whether it has them now.
 */
bool regions_inherit(struct lease *lease, const Pmud__Wire__Ref *earlier);
/* For a broker whose leases have all gone. */
void parking_clear(struct broker *broker);
