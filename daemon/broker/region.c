#include "daemon/broker/region.h"
#include "daemon/host/thread.h"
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

static void announce(const struct region *region)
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
        closep(&region->fd);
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
        struct ended_regions *ended = ended_regions_of(region->broker, region->pid);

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

/* What has ended makes room for what is new. */
static int charge_region(struct region *region, const struct policy *policy, size_t size,
                         struct pmud_error *error)
{
        struct region *old = TAILQ_FIRST(&region->broker->regions);

        for (;;) {
                int r = charge_add(&region->charge, &region->broker->accounts, policy, region->uid,
                                   RESOURCE_MEMORY, page_round(size), error);

                while (r == -EDQUOT && old && !(old->ended && old->uid == region->uid))
                        old = TAILQ_NEXT(old, link);
                if (r != -EDQUOT || !old)
                        return r;

                struct region *next = TAILQ_NEXT(old, link);
                region_free(old);
                old = next;
        }
}

static int region_new(struct region **ret, struct broker *broker, const struct policy *policy,
                      const Pmud__Wire__Region *description, int *fd, struct pmud_error *error)
{
        size_t size = pmud_region_page_size(description->n_events);
        struct region *region;

        if (!page_is_clients(*fd, size)) {
                pmud_fail(
                        error, -EINVAL, "bad-page",
                        "the region's page is not a sealed memfd of the right size; open regions through libpmud");
                return -EINVAL;
        }
        if (!(region = malloc(sizeof(*region))))
                return pmud_fail_memory(error);

        *region = (struct region){
                .broker = broker,
                .id = description->id,
                .uid = description->uid,
                .pid = (pid_t)description->pid,
                .fd = take_fd(fd),
        };
        TAILQ_INSERT_TAIL(&broker->regions, region, link);

        int r = charge_region(region, policy, size, error);
        if (r < 0) {
                region_free(region);
                return r;
        }
        *ret = region;
        return 0;
}

static void attach(struct region *region, struct lease *lease)
{
        region->lease = lease;
        LIST_INSERT_HEAD(&lease->regions, region, sibling);
        lease->n_regions++;
}

int region_add(struct lease *lease, const char *name, struct frame *request, struct pmud_error *error)
{
        Pmud__Wire__Region description = PMUD__WIRE__REGION__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        const Pmud__State__Saved *of_lease = record_unpack(&arena, &lease->holding.record);
        struct broker *broker = lease->holding.broker;
        struct region *region;
        int r = holding_check_label(name, error), none = -1;

        if (r < 0 || (r = lease_map_pages(lease, error)) < 0)
                return r;
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the region's page");
        if (lease->n_regions >= REGIONS_MAX)
                return pmud_fail(error, -E2BIG, "too-many-regions",
                                 "a lease has at most %d regions; use fewer names", REGIONS_MAX);
        if (!of_lease)
                return pmud_fail_memory(error);

        description.id = broker_stamp(broker);
        description.name = (char *)name;
        description.label = of_lease->holding->label;
        description.events = of_lease->holding->events;
        description.n_events = of_lease->holding->n_events;
        PUT(&description, lease, lease->holding.id);
        PUT(&description, uid, lease->holding.uid);
        PUT(&description, pid, lease->holding.pid);
        PUT(&description, tid, lease->tid);
        PUT(&description, resets, lease->resets);
        r = region_new(&region, broker, &broker->policy, &description,
                       request->n_fds == 1 ? request->fds : &none, error);
        if (r < 0)
                return r;

        saved.region = &description;
        if (record_set(&broker->store, &region->record, &saved.base) < 0) {
                region_free(region);
                return pmud_fail_memory(error);
        }
        record_keep(&broker->store, &region->record, &region->fd, 1);
        attach(region, lease);
        announce(region);
        return 0;
}

void region_restore(struct broker *broker, const Pmud__Wire__Region *description,
                    struct saved_entry *saved_entry)
{
        struct lease *lease = lease_of(holding_find(broker, description->lease));
        struct region *region;

        if (saved_entry->n_fds != 1 ||
            region_new(&region, broker, NULL, description, saved_entry->fds, NULL) < 0)
                return;
        if (record_adopt(&broker->store, &region->record, saved_entry) < 0)
                region_free(region);
        else if (lease && lease->holding.token < region->id) /* a younger lease has only its id */
                attach(region, lease);
        else
                keep_ended(region);
}

Pmud__Wire__Region *region_describe(const struct region *region, struct frame *arena)
{
        Pmud__State__Saved *saved = record_unpack(arena, &region->record);

        if (!saved)
                return NULL;
        PUT(saved->region, ended, !region->lease);
        return saved->region;
}

static void note_reset(struct region *region)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved *saved = record_unpack(&arena, &region->record);

        if (!saved)
                return;
        PUT(saved->region, resets, region->lease->resets);
        record_set(&region->broker->store, &region->record, &saved->base);
        announce(region);
}

static bool may_reset(const struct caller *caller, pid_t wanted, uid_t uid, pid_t pid)
{
        return (!wanted || wanted == pid) && (caller->uid == uid || (caller->rights & RIGHT(ADMINISTER)));
}

void regions_reset(struct broker *broker, const struct caller *caller, pid_t pid)
{
        struct holding *holding;

        TAILQ_FOREACH(holding, &broker->holdings, link)
                if (lease_of(holding) && lease_of(holding)->n_regions > 0 &&
                    may_reset(caller, pid, holding->uid, holding->pid))
                        lease_reset_regions(lease_of(holding));

        for (struct region *region = TAILQ_FIRST(&broker->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, link);
                if (may_reset(caller, pid, region->uid, region->pid))
                        (region->lease ? note_reset : region_free)(region);
        }
}
