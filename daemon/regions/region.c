#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>

#include "daemon/kernel/process.h"
#include "daemon/regions/region.h"
#include "daemon/regions/region_copy.h"
#include "daemon/store/save.h"

#define ENDED_MAX 1024 /* of one process; the oldest goes first */

/* The ended regions of one process. */
struct ended_regions {
        LIST_ENTRY(ended_regions) link;
        pid_t pid;
        sd_event_source *end;
        TAILQ_HEAD(, region) regions; /* oldest first */
        unsigned n_regions;
};

static int compare_ids(const void *a, const void *b)
{
        return COMPARE(((const struct region *)a)->origin.id, ((const struct region *)b)->origin.id);
}

static void announce(struct region *region)
{
        if (region->broker->on_region)
                region->broker->on_region(region->broker->context, region);
}

static void region_free(struct region *region)
{
        struct broker *broker = region->broker;
        struct ended_regions *ended = region->ended;
        struct region_file *file = region->file;

        region_copies_end(region);
        if (region->lease) {
                LIST_REMOVE(region, sibling);
                region->lease->n_regions--;
        }
        if (ended)
                TAILQ_REMOVE(&ended->regions, region, in_ended);
        if (ended && --ended->n_regions == 0) {
                LIST_REMOVE(ended, link);
                sd_event_source_disable_unref(ended->end);
                free(ended);
        }
        TAILQ_REMOVE(&broker->regions, region, link);
        tdelete(region, &broker->regions_by_id, compare_ids);
        TAILQ_REMOVE(&file->regions, region, in_file);
        if (TAILQ_EMPTY(&file->regions)) {
                record_free(&broker->store, &file->record);
                charge_refund(&file->charge);
        }
        region->forgotten = true;
        region_unref(region);
}

void region_unref(struct region *region)
{
        if (!region || --region->references > 0)
                return;
        region_file_put(region->file);
        description_put(region->description);
        free(region);
}

static int on_process_end(sd_event_source *source, int fd, uint32_t events, void *context)
{
        const struct ended_regions *ended = context;

        for (struct region *region = TAILQ_FIRST(&ended->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, in_ended);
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
        TAILQ_INIT(&ended->regions);
        LIST_INSERT_HEAD(&broker->ended_by_process, ended, link);
        return ended;
}

/* The user needs the room for something else. */
static void give_up_file(struct charge *charge)
{
        const struct region_file *file = (void *)((char *)charge - offsetof(struct region_file, charge));

        for (struct region *region = TAILQ_FIRST(&file->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, in_file);
                region_free(region);
        }
}

static void keep_ended(struct region *region)
{
        struct ended_regions *ended = ended_regions_of(region->broker, region->origin.pid);

        if (!ended) {
                region_free(region);
                return;
        }
        region->ended = ended;
        TAILQ_INSERT_TAIL(&ended->regions, region, in_ended);
        charge_make_spare(&region->file->charge, give_up_file);
        if (++ended->n_regions > ENDED_MAX)
                region_free(TAILQ_FIRST(&ended->regions));
}

void region_end(struct region *region)
{
        region_copies_end(region);
        announce(region);
        keep_ended(region);
}

void regions_end(struct lease *lease)
{
        for (struct region *region = LIST_FIRST(&lease->regions), *next; region; region = next) {
                next = LIST_NEXT(region, sibling);
                LIST_REMOVE(region, sibling);
                region->lease = NULL;
                region_end(region);
        }
}

void regions_clear(struct broker *broker)
{
        for (struct region *region = TAILQ_FIRST(&broker->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, link);
                region_free(region);
        }
}

static void append_in_order(const void *node, VISIT visit, void *context)
{
        struct region *region = *(struct region *const *)node;
        struct broker *broker = context;

        if (visit == postorder || visit == leaf)
                TAILQ_INSERT_TAIL(&broker->regions, region, link);
}

void regions_sort(struct broker *broker)
{
        TAILQ_INIT(&broker->regions);
        twalk_r(broker->regions_by_id, append_in_order, broker);
}

struct region *regions_after(const struct broker *broker, uint64_t id)
{
        struct region **found =
                tfind(&(struct region){ .origin.id = id }, &broker->regions_by_id, compare_ids);
        struct region *region = found ? *found : TAILQ_FIRST(&broker->regions);

        while (region && region->origin.id <= id)
                region = TAILQ_NEXT(region, link);
        return region;
}

static int charge_region(const struct region *region, const struct policy *policy, struct pmud_error *error)
{
        struct accounts *accounts = &region->broker->accounts;
        struct charge *charge = &region->file->charge;
        uid_t uid = region->origin.uid;
        int r = charge->account ? 0
                                : charge_add(charge, accounts, policy, uid, RESOURCE_REGION_FILES, 1, error);

        return r < 0 ? r
                     : charge_add(charge, accounts, policy, uid, RESOURCE_MEMORY,
                                  page_round(region->file->page_size), error);
}

int region_new(struct region **ret, struct broker *broker, const struct policy *policy,
               const struct region_origin *origin, struct description *description, const char *name,
               struct region_file *file, uint64_t offset, struct pmud_error *error)
{
        int r = region_file_check_offset(file, offset, error);
        struct region *region, **indexed = NULL;

        if (r < 0)
                return r;
        if ((region = malloc(sizeof(*region) + strlen(name) + 1))) {
                *region = (struct region){ .broker = broker, .origin = *origin, description, file, offset };
                memcpy(region->name, name, strlen(name) + 1);
                indexed = tsearch(region, &broker->regions_by_id, compare_ids);
        }
        if (!indexed || *indexed != region) {
                free(region);
                pmud_fail_memory(error);
                return -ENOMEM;
        }

        description->references++;
        region_ref(region);
        region_file_get(file);
        file->id = file->id ?: origin->id;
        TAILQ_INSERT_TAIL(&file->regions, region, in_file);
        TAILQ_INSERT_TAIL(&broker->regions, region, link);

        if ((r = charge_region(region, policy, error)) < 0) {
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

/* The file that a request names, if the lease has it: by its fd, or without one by its number. */
static struct region_file *find_file(const struct lease *lease, uint32_t number, int fd)
{
        const struct region *region;
        struct stat status;

        /* Only a memfd has seals, and any other file might block the stat. */
        if (fd < 0 ? number == 0 : fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) < 0)
                return NULL;
        LIST_FOREACH(region, &lease->regions, sibling)
                if (region->file->number == number && (fd < 0 || region->file->inode == status.st_ino))
                        return region_file_get(region->file);
        return NULL;
}

static const struct region *find_page(const struct region_file *file, uint64_t offset)
{
        const struct region *region;

        TAILQ_FOREACH(region, &file->regions, in_file)
                if (region->offset == offset)
                        break;
        return region;
}

int region_add(struct lease *lease, const Pmud__Wire__AddRegion *add, struct frame *request,
               struct pmud_error *error)
{
        struct holding *holding = &lease->holding;
        struct region_origin origin = { broker_stamp(holding->broker),
                                        holding->id,
                                        holding->uid,
                                        holding->pid,
                                        holding->target.tid,
                                        lease->resets,
                                        lease->for_scopes ? holding->token : 0 };
        int r = description_check_name(add->name, error), none = -1;
        int *fd = request->n_fds == 1 ? request->fds : &none;
        struct region *region;

        if (r < 0)
                return r;
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the region's page");

        /* A client asks again if the last daemon died before it answered, and that may have saved the region.
         */
        CLEANUP(region_file_putp) struct region_file *file = find_file(lease, add->file, *fd);
        const struct region *known = file ? find_page(file, add->offset) : NULL;
        if (file)
                closep(fd);
        if (known)
                return strcmp(known->name, add->name) == 0 ? 0 : region_file_refuse(error);

        if (lease->n_regions >= REGIONS_MAX)
                return pmud_fail(error, -E2BIG, "too-many-regions",
                                 "a lease has at most %d regions; use fewer names", REGIONS_MAX);
        if (!file && (r = region_file_new(&file, fd, add->file, holding->description->n_events,
                                          add->file && add->slow_spans, error)) < 0)
                return r;
        if (TAILQ_EMPTY(&file->regions))
                pmud_cgroup_names_of(&file->runs_in, holding->pid);
        r = region_new(&region, holding->broker, &holding->broker->policy, &origin, holding->description,
                       add->name, file, add->offset, error);
        if (r < 0)
                return r;
        region_place(region, lease);
        save_region_file(file, region == TAILQ_FIRST(&file->regions) ? file->fd : -1);
        announce(region);
        return 0;
}

void region_reset(struct region *region)
{
        if (!region_is_live(region)) {
                region_free(region);
                return;
        }
        region->origin.resets = region->lease ? region->lease->resets : region->origin.resets + 1;
        /* A file's regions are all reset together, and its record has the count of the last. */
        if (!TAILQ_NEXT(region, in_file))
                save_region_file(region->file, -1);
        announce(region);
}
