/*
 * One region as a reader sees it: the daemon's description, which is trusted, and the page that the region's
 * thread writes, which is not.
 */
#pragma once

#include "client/report/report.h"
#include "proto/pmud.pb-c.h"
#include "proto/slow.h"

/* One counter of the page, as far as region_read_new() has returned it. */
struct region_position {
        bool is_set;
        uint32_t clears;
        struct pmud_summary summary;
};

/* The slow spans, as far as region_read_new_slow() has returned them. */
struct slow_position {
        uint32_t clears;
        struct cause_total totals[PMUD_CAUSES];
        uint64_t fingerprints[PMUD_KEPT_SPANS];
};

/* `kept` is empty in all states but the first. */
struct slow_reading {
        enum {
                SLOW_READ,
                SLOW_NOT_KEPT,
                SLOW_UNREAD,  /* the writer never held still */
                SLOW_PENDING, /* the region's first spans, whose causes may yet change */
        } state;
        uint64_t spans_so_far;
        struct slow_spans kept;
};

struct region {
        struct target target;
        uint32_t resets;  /* how many have been asked for, as of the last listing */
        bool ended;       /* the page is final */
        bool listed;      /* named by the listing that is under way */
        bool seen_before; /* an earlier connection may have accounted for its spans so far */
        bool has_slow_page;
        const struct pmud_region_page *page;
        struct slow_position *slow_position;
        struct region_mapping *mapping;         /* that the page lies in */
        struct region_position *positions;      /* one for each counter */
        struct series *series[PMUD_MAX_EVENTS]; /* for the exporter: where each counter's spans go */
        unsigned n_counters;
        struct named_counter counters[];
};

/* Maps `fd`, which stays the caller's. -EBADF for a file that could fault under a reader. */
int region_new(struct region **ret, const Pmud__Wire__Region *description, int fd);
void region_free(struct region *region);

/* A scope's page passes from thread to thread with no news of it, so between listings only the page tells. */
void region_follow_thread(struct region *region);

/* One counter's spans so far. There are none while the region's thread has yet to carry out a reset. */
void region_read_all(const struct region *region, unsigned counter, struct pmud_summary *spans);
/* The spans that no earlier call has returned. 0 or -ENOMEM. */
int region_read_new(struct region *region, unsigned counter, struct pmud_summary *spans);

/* The same two for slow spans. Read them before the distributions, which then lack none of them. */
void region_read_all_slow(const struct region *region, struct slow_reading *ret);
int region_read_new_slow(struct region *region, struct slow_reading *ret);
