/* One region as pmuctl sees it: what the daemon says about it, and its page, which nobody vouches for. */
#pragma once

#include "proto/frame.h"
#include "proto/summary.h"

struct region_event {
        char *name, *unit;
        double scale;
};

struct region {
        uint64_t id;
        uint32_t uid, pid, tid;
        uint32_t resets; /* asked for, as of the last listing */
        char *label, *name;
        bool ended;       /* the page is final */
        bool listed;      /* named by the listing that is under way */
        bool seen_before; /* an earlier connection may have accounted for its spans so far */
        void *progress;   /* what its reader has taken so far; freed with it */
        const struct pmud_region_page *page;
        unsigned n_events;
        struct region_event events[];
};

/* Maps `fd`, which stays the caller's. -EBADF for a file that could fault under a reader. */
int region_new(struct region **ret, const Pmud__Wire__Region *description, int fd);
void region_free(struct region *region);

/* Whether a reset was asked for that the owner has yet to carry out. The region then reads as empty. */
bool region_reset_pending(const struct region *region);
/* Whether the lease names this event earlier too, so that a sum by name would hold its spans twice. */
bool region_event_repeats(const struct region *region, unsigned event);
