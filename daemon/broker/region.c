#include "daemon/broker/region.h"
#include "daemon/host/thread.h"
#include "daemon/state/save.h"
#include "proto/summary.h"

#define REGIONS_MAX 1024 /* of one lease */
#define ENDED_MAX 1024   /* of one process; the oldest goes first */

/* The ended regions of one process. */
struct ended_regions {
        LIST_ENTRY(ended_regions) link;
        pid_t pid;
        sd_event_source *end;
        LIST_HEAD(, region) regions; /* newest first */
        unsigned n_regions;
};

static void announce(struct region *region)
{
        if (region->broker->on_region)
                region->broker->on_region(region->broker->context, region);
}

static void region_free(struct region *region)
{
        struct broker *broker = region->broker;
        struct ended_regions *ended = region->ended;

        if (region->lease || ended)
                LIST_REMOVE(region, sibling);
        if (region->lease)
                region->lease->n_regions--;
        if (ended && --ended->n_regions == 0) {
                LIST_REMOVE(ended, link);
                sd_event_source_disable_unref(ended->end);
                free(ended);
        }
        TAILQ_REMOVE(&broker->regions, region, link);
        record_free(&broker->store, &region->record);
        charge_refund(&region->charge);
        region->forgotten = true;
        region_unref(region);
}

void region_unref(struct region *region)
{
        if (!region || --region->references > 0)
                return;
        closep(&region->fd);
        description_put(region->description);
        free(region);
}

static int on_process_end(sd_event_source *source, int fd, uint32_t events, void *context)
{
        const struct ended_regions *ended = context;

        for (struct region *region = LIST_FIRST(&ended->regions), *next; region; region = next) {
                next = LIST_NEXT(region, sibling);
                region_free(region);
        }
        return 0;
}

static struct ended_regions *ended_regions_of(struct broker *broker, pid_t pid)
{
        struct ended_regions *ended;

        LIST_FOREACH(ended, &broker->ended_by_process, link)
                if (ended->pid == pid)
                        return ended;

        if (!(ended = calloc(1, sizeof(*ended))) ||
            process_watch(broker->loop, &ended->end, pid, on_process_end, ended) < 0) {
                free(ended);
                return NULL;
        }
        ended->pid = pid;
        LIST_INSERT_HEAD(&broker->ended_by_process, ended, link);
        return ended;
}

static void keep_ended(struct region *region)
{
        struct ended_regions *ended = ended_regions_of(region->broker, region->origin.pid);

        if (!ended) {
                region_free(region);
                return;
        }
        region->ended = ended;
        LIST_INSERT_HEAD(&ended->regions, region, sibling);
        if (++ended->n_regions <= ENDED_MAX)
                return;

        while (LIST_NEXT(region, sibling))
                region = LIST_NEXT(region, sibling);
        region_free(region);
}

void regions_end(struct lease *lease)
{
        for (struct region *region = LIST_FIRST(&lease->regions), *next; region; region = next) {
                next = LIST_NEXT(region, sibling);
                LIST_REMOVE(region, sibling);
                region->lease = NULL;
                announce(region);
                keep_ended(region);
        }
}

void regions_clear(struct broker *broker)
{
        for (struct region *region = TAILQ_FIRST(&broker->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, link);
                region_free(region);
        }
}

/* A user's ended regions are given up, oldest first, to make room in the quota for a new one. */
static int charge_region(struct region *region, const struct policy *policy, size_t size,
                         struct pmud_error *error)
{
        struct region *old = TAILQ_FIRST(&region->broker->regions);

        for (;;) {
                int r = charge_add(&region->charge, &region->broker->accounts, policy, region->origin.uid,
                                   RESOURCE_MEMORY, page_round(size), error);

                while (r == -EDQUOT && old && !(old->ended && old->origin.uid == region->origin.uid))
                        old = TAILQ_NEXT(old, link);
                if (r != -EDQUOT || !old)
                        return r;

                struct region *next = TAILQ_NEXT(old, link);
                region_free(old);
                old = next;
        }
}

int region_new(struct region **ret, struct broker *broker, const struct policy *policy,
               const struct region_origin *origin, struct description *description, const char *name, int *fd,
               struct pmud_error *error)
{
        size_t size = pmud_region_page_size(description->n_events);
        struct region *region;

        if (!page_is_clients(*fd, size)) {
                pmud_fail(
                        error, -EINVAL, "bad-page",
                        "the region's page is not a sealed memfd of the right size; open regions through libpmud");
                return -EINVAL;
        }
        if (!(region = malloc(sizeof(*region) + strlen(name) + 1)))
                return pmud_fail_memory(error);

        *region = (struct region){ .broker = broker, .origin = *origin, description, take_fd(fd) };
        memcpy(region->name, name, strlen(name) + 1);
        description->references++;
        region_ref(region);
        TAILQ_INSERT_TAIL(&broker->regions, region, link);

        int r = charge_region(region, policy, size, error);
        if (r < 0) {
                region_free(region);
                return r;
        }
        *ret = region;
        return 0;
}

void region_place(struct region *region, struct lease *lease)
{
        if (!lease) {
                keep_ended(region);
                return;
        }
        region->lease = lease;
        LIST_INSERT_HEAD(&lease->regions, region, sibling);
        lease->n_regions++;
}

int region_add(struct lease *lease, const char *name, struct frame *request, struct pmud_error *error)
{
        struct holding *holding = &lease->holding;
        struct region_origin origin = {
                broker_stamp(holding->broker), holding->id,  holding->uid, holding->pid,
                holding->target.tid,           lease->resets
        };
        struct region *region;
        int r = description_check_name(name, error), none = -1;

        if (r < 0)
                return r;
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the region's page");
        if (lease->n_regions >= REGIONS_MAX)
                return pmud_fail(error, -E2BIG, "too-many-regions",
                                 "a lease has at most %d regions; use fewer names", REGIONS_MAX);

        r = region_new(&region, holding->broker, &holding->broker->policy, &origin, holding->description,
                       name, request->n_fds == 1 ? request->fds : &none, error);
        if (r < 0)
                return r;
        region_place(region, lease);
        save_region(region, region->fd);
        announce(region);
        return 0;
}

void region_reset(struct region *region)
{
        if (!region->lease) {
                region_free(region);
                return;
        }
        region->origin.resets = region->lease->resets;
        save_region(region, -1);
        announce(region);
}
