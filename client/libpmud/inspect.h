/* The one header of this folder that pmuctl may include. The shared library does not export these calls. */
#pragma once

#include <pmud.h>
#include <pmud/layout.h>

/* The kernel events behind one counter, one for each kind of core. */
struct event_fds {
        int fds[PMUD_MAX_KINDS];
        unsigned count;
        uint64_t bias; /* what libpmud adds to their sum, so that the lease counts from its open */
};

/* The fds stay the lease's own. */
struct event_fds pmud_lease_events(struct pmud_lease *lease, unsigned number);

/* All that the daemon says of one of a feed's counters, of which pmud_feed_describe() gives a part. */
const struct pmud_page_counter *pmud_feed_counter(const struct pmud_feed *feed, unsigned number);
/* What the daemon has said that the feed does to others, or NULL. */
const char *pmud_feed_warning(const struct pmud_feed *feed);
