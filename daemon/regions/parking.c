/* Keeps the regions of scopes from the end of one lease until the process's next one inherits them. */
#include "daemon/regions/internal.h"

/* What is left of one lease. */
struct parked_regions {
        LIST_ENTRY(parked_regions) link; /* newest first, which is the order in which they are inherited */
        pid_t pid;
        uint64_t token;
        sd_event_source *end;
        LIST_HEAD(, region) regions;
};

static void unpark(struct region *region)
{
        LIST_REMOVE(region, sibling);
        region->parked = false;
}

/* Ends the regions that are still there. */
static void parked_free(struct parked_regions *parked)
{
        for (struct region *region; (region = LIST_FIRST(&parked->regions));) {
                unpark(region);
                region_end(region);
        }
        LIST_REMOVE(parked, link);
        sd_event_source_disable_unref(parked->end);
        free(parked);
}

static int on_process_end(sd_event_source *source, int fd, uint32_t events, void *parked)
{
        parked_free(parked);
        return 0;
}

static struct parked_regions *find(const struct regions *all, pid_t pid, uint64_t token)
{
        struct parked_regions *parked;

        LIST_FOREACH(parked, &all->parked, link)
                if (parked->token == token && parked->pid == pid)
                        break;
        return parked;
}

static struct parked_regions *parked_new(struct regions *all, pid_t pid, uint64_t token)
{
        struct parked_regions *parked = calloc(1, sizeof(*parked));

        if (!parked || process_watch(all->broker->loop, &parked->end, pid, on_process_end, parked) < 0) {
                free(parked);
                return NULL;
        }
        parked->pid = pid;
        parked->token = token;
        LIST_INSERT_HEAD(&all->parked, parked, link);
        return parked;
}

void region_park(struct region *region)
{
        const struct region_origin *origin = &region->origin;
        struct parked_regions *parked = find(region->all, origin->pid, origin->token)
                                                ?: parked_new(region->all, origin->pid, origin->token);

        if (!parked) {
                region_end(region);
                return;
        }
        region->parked = true;
        LIST_INSERT_HEAD(&parked->regions, region, sibling);
}

static bool count_the_same(const struct description *a, const struct description *b)
{
        bool same = a->n_events == b->n_events;

        for (size_t i = 0; same && i < a->n_events; i++)
                same = strcmp(a->events[i].name, b->events[i].name) == 0;
        return same;
}

static void inherit(struct region_set *set, struct parked_regions *parked)
{
        const struct holding *holding = set->lease;
        struct region *region;

        set->inherited_token = parked->token;
        set->resets = LIST_FIRST(&parked->regions)->origin.resets;
        while ((region = LIST_FIRST(&parked->regions))) {
                unpark(region);
                region->origin.lease = holding->id;
                region->origin.token = holding->token;
                region->origin.tid = holding->target.tid;
                region_place(region, set);
        }
        parked_free(parked);
}

void parking_clear(struct regions *all)
{
        for (struct parked_regions *parked = LIST_FIRST(&all->parked), *next; parked; parked = next) {
                next = LIST_NEXT(parked, link);
                parked_free(parked);
        }
}

bool region_set_inherit(struct region_set *set, uint64_t token)
{
        struct holding *lease = set->lease;
        struct parked_regions *parked =
                token && set->count == 0 ? find(lease->broker->regions, lease->pid, token) : NULL;
        const struct region *region = parked ? LIST_FIRST(&parked->regions) : NULL;
        bool fits = region && region->origin.uid == lease->uid &&
                    count_the_same(region->description, lease->description);

        if (fits)
                inherit(set, parked);
        if (fits || (!set->for_scopes && set->count == 0)) {
                set->for_scopes = true;
                holding_save(lease, NULL, 0);
                LIST_FOREACH(region, &set->list, sibling)
                        if (!TAILQ_NEXT(region, in_file))
                                region_file_save(region->file, -1);
        }
        /* A client asks again if the answer has not reached it. */
        return token && set->inherited_token == token;
}
