/*
 * Regions for pmuctl 1.0.0, which takes the start of each fd for a region's page. For a page that lies deeper
 * in its file, such a viewer gets a "copy": a memfd of the daemon's, which no other viewer has.
 *
 * A viewer that watches maps a region only once. So its copies are kept until their regions or its process
 * end, and are refreshed whenever it lists them, about once a second, and at the region's end.
 */
#pragma once

#include "daemon/store/broker.h"

/*
 * A new fd whose start is the region's page, or -errno. Where no copy can be had, it is an fd that cannot be
 * mapped, so that the viewer counts the region as unreadable.
 */
int region_copy_open(const struct region *region, const struct caller *viewer, bool watches);
/* Refreshes the region's copies for the last time, and lets go of them. */
void region_copies_end(struct region *region);
