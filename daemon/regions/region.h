/*
 * Regions, as the daemon keeps them: a name and the place of a page in a region file, which it passes on to
 * viewers and never maps. A region has "ended" once its lease has. It is then kept for as long as its process
 * lives, so that totals do not fall when a thread ends.
 */
#pragma once

#include "daemon/regions/region_file.h"
#include "daemon/threads/lease.h"

struct region_origin {
        uint64_t id, lease;
        uid_t uid;
        pid_t pid, tid;
        uint32_t resets; /* that have been asked for */
        uint64_t token;  /* its lease's, if that is one of scopes */
};

struct region {
        TAILQ_ENTRY(region) link;
        LIST_ENTRY(region) sibling; /* among its lease's, or those parked with it */
        TAILQ_ENTRY(region) in_file, in_ended;
        struct broker *broker;
        struct lease *lease;         /* NULL once it has ended, and while it is parked */
        struct ended_regions *ended; /* of its process, from then on */
        struct region_origin origin;
        struct description *description; /* its lease's */
        struct region_file *file;
        uint64_t offset;
        LIST_HEAD(, region_copy) copies;
        unsigned references; /* the broker's, and those of region_ref() */
        bool forgotten;      /* the broker has let go of it, and it is in no list */
        bool parked;         /* see parking.h */
        char name[];
};

static inline bool region_is_live(const struct region *region)
{
        return region->lease || region->parked;
}

/* Adds a region to a lease whose pages are mapped. It takes the fd out of `request`. */
int region_add(struct lease *lease, const Pmud__Wire__AddRegion *add, struct frame *request,
               struct pmud_error *error);
/* The two halves of that, for a restart. With no policy there is no quota; with no lease, the region has
 * ended. */
int region_new(struct region **ret, struct broker *broker, const struct policy *policy,
               const struct region_origin *origin, struct description *description, const char *name,
               struct region_file *file, uint64_t offset, struct pmud_error *error);
void region_place(struct region *region, struct lease *lease);
/* Puts the broker's list in order, after a restart has added regions file by file. */
void regions_sort(struct broker *broker);
/* The first region with a greater id, or NULL. It is quick if `id` is a region's. */
struct region *regions_after(const struct broker *broker, uint64_t id);

/* Passes its lease's new count of resets on. An ended region has nobody to empty it, and is freed. */
void region_reset(struct region *region);
/* For a region that is in no lease, and not parked. It may be freed. */
void region_end(struct region *region);
/* For a lease that is going. */
void regions_end(struct lease *lease);
/* For a broker whose leases have all gone. */
void regions_clear(struct broker *broker);

/* A reference keeps the region's description and page, but neither its charge nor its record. */
static inline struct region *region_ref(struct region *region)
{
        region->references++;
        return region;
}

/* Takes NULL too. */
void region_unref(struct region *region);

/* The fd that a viewer gets, if it heeds offsets. It stays the region's. */
static inline int region_fd(const struct region *region)
{
        return region->file->fd;
}

/* NULL when the arena is spent. */
static inline Pmud__Wire__Region *region_describe(const struct region *region, struct frame *arena)
{
        Pmud__Wire__Region *row = message_new(arena, &pmud__wire__region__descriptor);

        if (!row || !(row->has_counters = description_copy(region->description, &row->counters, arena)))
                return NULL;
        row->id = region->origin.id;
        row->name = (char *)region->name;
        row->label = region->description->label;
        row->service = region->file->runs_in.service[0] ? region->file->runs_in.service : NULL;
        row->container = region->file->runs_in.container[0] ? region->file->runs_in.container : NULL;
        PUT(row, lease, region->origin.lease);
        PUT(row, uid, region->origin.uid);
        PUT(row, pid, region->origin.pid);
        PUT(row, tid, region->origin.tid);
        PUT(row, resets, region->origin.resets);
        PUT(row, ended, !region_is_live(region));
        if (region->file->number) {
                PUT(row, offset, region->offset);
                PUT(row, file, region->file->id);
                PUT(row, slow_spans, region->file->slow_spans);
        }
        return row;
}
