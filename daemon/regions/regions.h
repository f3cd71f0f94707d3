/*
 * Regions, as the daemon keeps them: a name and the place of a page in a "region file", which is a sealed
 * memfd of the client's. The daemon passes the files on to viewers and never maps them.
 *
 * A region has "ended" once its lease has. It is then kept for as long as its process lives, so that totals
 * do not fall when a thread ends. The regions of scopes are "parked" instead: still listed as live, and
 * written by nobody until the process's next thread inherits them. So a process has as many pages as it ever
 * had threads at once. Parked regions end with their process.
 */
#pragma once

#include "daemon/store/holding.h"

/* It has no padding, and is saved as it is. */
struct region_origin {
        uint64_t id, lease;
        uid_t uid;
        pid_t pid, tid;
        uint32_t resets; /* that have been asked for */
        uint64_t token;  /* its lease's, if that is one of scopes */
};

/* Other folders only read its `origin`, and follow `link`. */
struct region {
        TAILQ_ENTRY(region) link;
        LIST_ENTRY(region) sibling; /* among its lease's, or those parked with it */
        TAILQ_ENTRY(region) in_file, in_ended;
        struct regions *all;
        struct region_set *set;      /* NULL once it has ended, and while it is parked */
        struct ended_regions *ended; /* those of its process, once it is among them */
        struct region_origin origin;
        struct description *description; /* its lease's */
        struct region_file *file;
        uint64_t offset;
        unsigned references; /* one while it is listed, and those of region_ref() */
        bool parked;
        char name[];
};

/* The regions of one lease. The lease sets the first member, and saves the next two for a restart. */
struct region_set {
        struct holding *lease;
        uint32_t resets; /* that have been asked for, as on the lease page */
        bool for_scopes;
        uint64_t inherited_token; /* of the lease whose regions it has, or 0 */
        LIST_HEAD(, region) list;
        unsigned count;
};

/* Sets up `broker->regions`. `on_change` is told of each region that is new, reset or ended. */
int regions_open(struct broker *broker, void (*on_change)(void *context, struct region *region),
                 void *context);
/* After the holdings have ended. It also takes a broker whose regions were never opened. */
void regions_close(struct broker *broker);

/* Takes the file's fd out of `request`. */
int region_set_add(struct region_set *set, const Pmud__Wire__AddRegion *add, struct frame *request,
                   struct pmud_error *error);
/*
 * Marks the set as one of scopes, and gives it the regions that the lease with that token (or 0) has left.
 * Returns whether it has them now.
 */
bool region_set_inherit(struct region_set *set, uint64_t token);
/* Ends or parks the regions of a lease that is ending. */
void region_set_end(struct region_set *set);

/* Whether a reset of the process `wanted` (0: of all) by that caller covers what `uid` and `pid` hold. */
static inline bool regions_may_reset(const struct caller *caller, pid_t wanted, uid_t uid, pid_t pid)
{
        return (!wanted || wanted == pid) && (caller->uid == uid || (caller->rights & RIGHT(ADMINISTER)));
}

/* Passes the sets' new counts of resets on. An ended region has nobody to empty it, and is freed. */
void regions_reset(struct regions *all, const struct caller *caller, pid_t wanted);

/* `set_of` gives a holding's regions, or NULL if it is NULL or no lease. */
void regions_restore_file(struct regions *all, const Pmud__State__RegionFile *saved,
                          struct saved_entry *entry, struct region_set *(*set_of)(struct holding *holding));
/* Puts the list in order again, after the last file has been restored. */
void regions_sort(struct regions *all);

/* The first region with a greater id, or NULL. It is quick if `id` is 0 or a region's. */
struct region *regions_after(const struct regions *all, uint64_t id);

static inline bool region_is_live(const struct region *region)
{
        return region->set || region->parked;
}

/* A reference keeps the region's description and page, but neither its charge nor its record. */
static inline struct region *region_ref(struct region *region)
{
        region->references++;
        return region;
}

/* Takes NULL too. */
void region_unref(struct region *region);
/* NULL when the arena is spent. */
Pmud__Wire__Region *region_describe(const struct region *region, struct frame *arena);
/* The fd that a viewer gets. It stays the region's. */
int region_fd(const struct region *region);
/* What its page costs in a quota. */
size_t region_memory(const struct region *region);
