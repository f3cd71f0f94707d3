#include "daemon/regions/parking.h"
#include "daemon/kernel/process.h"
#include "daemon/store/save.h"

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

static struct parked_regions *find(const struct broker *broker, pid_t pid, uint64_t token)
{
        struct parked_regions *parked;

        LIST_FOREACH(parked, &broker->parked, link)
                if (parked->token == token && parked->pid == pid)
                        break;
        return parked;
}

static struct parked_regions *parked_new(struct broker *broker, pid_t pid, uint64_t token)
{
        struct parked_regions *parked = calloc(1, sizeof(*parked));

        if (!parked || process_watch(broker->loop, &parked->end, pid, on_process_end, parked) < 0) {
                free(parked);
                return NULL;
        }
        parked->pid = pid;
        parked->token = token;
        LIST_INSERT_HEAD(&broker->parked, parked, link);
        return parked;
}

void region_park(struct region *region)
{
        const struct region_origin *origin = &region->origin;
        struct parked_regions *parked = find(region->broker, origin->pid, origin->token)
                                                ?: parked_new(region->broker, origin->pid, origin->token);

        if (!parked) {
                region_end(region);
                return;
        }
        region->parked = true;
        LIST_INSERT_HEAD(&parked->regions, region, sibling);
}

void regions_park(struct lease *lease)
{
        for (struct region *region; lease->for_scopes && (region = LIST_FIRST(&lease->regions));) {
                LIST_REMOVE(region, sibling);
                region->lease = NULL;
                region_park(region);
        }
}

static bool count_the_same(const struct description *a, const struct description *b)
{
        bool same = a->n_events == b->n_events;

        for (size_t i = 0; same && i < a->n_events; i++)
                same = strcmp(a->events[i].name, b->events[i].name) == 0;
        return same;
}

static void inherit(struct lease *lease, struct parked_regions *parked)
{
        const struct holding *holding = &lease->holding;
        struct region *region;

        lease->inherited_token = parked->token;
        lease->resets = LIST_FIRST(&parked->regions)->origin.resets;
        PMUD_STORE(((struct pmud_lease_page *)lease->page.data)->resets, lease->resets);
        while ((region = LIST_FIRST(&parked->regions))) {
                unpark(region);
                region->origin.lease = holding->id;
                region->origin.token = holding->token;
                region->origin.tid = holding->target.tid;
                region_place(region, lease);
        }
        parked_free(parked);
}

bool regions_inherit(struct lease *lease, const Pmud__Wire__Ref *earlier)
{
        struct holding *holding = &lease->holding, *previous = NULL;
        struct caller holder = { holding->uid, holding->pid };
        struct parked_regions *parked = NULL;
        const struct region *region;

        /* A thread gives its regions up just before it ends, so its lease may still be here. */
        if (earlier && holding_find_own(&previous, holding->broker, &holder, earlier, NULL) == 0 &&
            previous != holding && lease_of(previous) && lease_of(previous)->for_scopes)
                holding_end(previous);
        if (earlier && lease->n_regions == 0)
                parked = find(holding->broker, holding->pid, earlier->token);

        region = parked ? LIST_FIRST(&parked->regions) : NULL;
        bool fits = region && region->origin.uid == holding->uid &&
                    count_the_same(region->description, holding->description);
        if (fits)
                inherit(lease, parked);
        if (fits || (!lease->for_scopes && lease->n_regions == 0)) {
                lease->for_scopes = true;
                save_lease(lease, -1, -1);
                LIST_FOREACH(region, &lease->regions, sibling)
                        if (!TAILQ_NEXT(region, in_file))
                                save_region_file(region->file, -1);
        }
        /* A client asks again if the answer has not reached it. */
        return earlier && earlier->token && lease->inherited_token == earlier->token;
}

void parking_clear(struct broker *broker)
{
        for (struct parked_regions *parked = LIST_FIRST(&broker->parked), *next; parked; parked = next) {
                next = LIST_NEXT(parked, link);
                parked_free(parked);
        }
}
