#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>

#include "daemon/regions/internal.h"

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
        region->all->on_change(region->all->context, region);
}

static void region_free(struct region *region)
{
        struct regions *all = region->all;
        struct ended_regions *ended = region->ended;
        struct region_file *file = region->file;

        if (region->set) {
                LIST_REMOVE(region, sibling);
                region->set->count--;
        }
        if (ended)
                TAILQ_REMOVE(&ended->regions, region, in_ended);
        if (ended && --ended->n_regions == 0) {
                LIST_REMOVE(ended, link);
                sd_event_source_disable_unref(ended->end);
                free(ended);
        }
        TAILQ_REMOVE(&all->list, region, link);
        tdelete(region, &all->by_id, compare_ids);
        TAILQ_REMOVE(&file->regions, region, in_file);
        if (TAILQ_EMPTY(&file->regions)) {
                record_free(&all->broker->store, &file->record);
                charge_refund(&file->charge);
        }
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

static struct ended_regions *ended_regions_of(struct regions *all, pid_t pid)
{
        struct ended_regions *ended;

        LIST_FOREACH(ended, &all->ended_by_process, link)
                if (ended->pid == pid)
                        return ended;

        if (!(ended = calloc(1, sizeof(*ended))) ||
            process_watch(all->broker->loop, &ended->end, pid, on_process_end, ended) < 0) {
                free(ended);
                return NULL;
        }
        ended->pid = pid;
        TAILQ_INIT(&ended->regions);
        LIST_INSERT_HEAD(&all->ended_by_process, ended, link);
        return ended;
}

/* Frees the ended regions of a file, because their user needs the quota for something else. */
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
        struct ended_regions *ended = ended_regions_of(region->all, region->origin.pid);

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
        announce(region);
        keep_ended(region);
}

static void append_in_order(const void *node, VISIT visit, void *context)
{
        struct region *region = *(struct region *const *)node;
        struct regions *all = context;

        if (visit == postorder || visit == leaf)
                TAILQ_INSERT_TAIL(&all->list, region, link);
}

void regions_sort(struct regions *all)
{
        TAILQ_INIT(&all->list);
        twalk_r(all->by_id, append_in_order, all);
}

struct region *regions_after(const struct regions *all, uint64_t id)
{
        struct region **found = tfind(&(struct region){ .origin.id = id }, &all->by_id, compare_ids);
        struct region *region = found ? *found : TAILQ_FIRST(&all->list);

        while (region && region->origin.id <= id)
                region = TAILQ_NEXT(region, link);
        return region;
}

static int charge_region(const struct region *region, struct pmud_error *error)
{
        const struct policy *policy = broker_quotas(region->all->broker);
        struct accounts *accounts = &region->all->broker->accounts;
        struct charge *charge = &region->file->charge;
        uid_t uid = region->origin.uid;
        int r = charge->account ? 0
                                : charge_add(charge, accounts, policy, uid, RESOURCE_REGION_FILES, 1, error);

        return r < 0 ? r
                     : charge_add(charge, accounts, policy, uid, RESOURCE_MEMORY,
                                  page_round(region->file->page_size), error);
}

int region_new(struct region **ret, struct regions *all, const struct region_origin *origin,
               struct description *description, const char *name, struct region_file *file, uint64_t offset,
               struct pmud_error *error)
{
        struct region *region, **indexed = NULL;
        int r;

        if (offset % page_round(file->page_size) != 0 || offset > file->size - file->page_size)
                return region_file_refuse(error);
        if ((region = malloc(sizeof(*region) + strlen(name) + 1))) {
                *region = (struct region){ .all = all, .origin = *origin, description, file, offset };
                memcpy(region->name, name, strlen(name) + 1);
                indexed = tsearch(region, &all->by_id, compare_ids);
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
        TAILQ_INSERT_TAIL(&all->list, region, link);

        if ((r = charge_region(region, error)) < 0) {
                region_free(region);
                return r;
        }
        *ret = region;
        return 0;
}

void region_place(struct region *region, struct region_set *set)
{
        if (!set) {
                keep_ended(region);
                return;
        }
        region->set = set;
        LIST_INSERT_HEAD(&set->list, region, sibling);
        set->count++;
}

/* The file that a request names, if the lease has it: by its fd, or without one by its number. */
static struct region_file *find_file(const struct region_set *set, uint32_t number, int fd)
{
        const struct region *region;
        struct stat status;

        /* Only a memfd has seals, and any other file might block the stat. */
        if (fd >= 0 && (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) < 0))
                return NULL;
        LIST_FOREACH(region, &set->list, sibling)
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

int region_set_add(struct region_set *set, const Pmud__Wire__AddRegion *add, struct frame *request,
                   struct pmud_error *error)
{
        struct holding *holding = set->lease;
        struct region_origin origin = { broker_stamp(holding->broker),
                                        holding->id,
                                        holding->uid,
                                        holding->pid,
                                        holding->target.tid,
                                        set->resets,
                                        set->for_scopes ? holding->token : 0 };
        int r = description_check_name(add->name, error), none = -1;
        int *fd = request->n_fds == 1 ? request->fds : &none;
        struct region *region;

        if (r < 0)
                return r;
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the region's page");

        /* The region may be known: a client asks again if the last daemon died before it answered. */
        CLEANUP(region_file_putp) struct region_file *file = find_file(set, add->file, *fd);
        const struct region *known = file ? find_page(file, add->offset) : NULL;
        if (file)
                closep(fd);
        if (known)
                return strcmp(known->name, add->name) == 0 ? 0 : region_file_refuse(error);

        if (set->count >= REGIONS_MAX)
                return pmud_fail(error, -E2BIG, "too-many-regions",
                                 "a lease has at most %d regions; use fewer names", REGIONS_MAX);
        if (!file && (r = region_file_new(&file, fd, add->file, holding->description->n_events, error)) < 0)
                return r;
        if (TAILQ_EMPTY(&file->regions))
                pmud_cgroup_names_of(&file->runs_in, holding->pid);
        r = region_new(&region, holding->broker->regions, &origin, holding->description, add->name, file,
                       add->offset, error);
        if (r < 0)
                return r;
        region_place(region, set);
        region_file_save(file, region == TAILQ_FIRST(&file->regions) ? file->fd : -1);
        announce(region);
        return 0;
}

static void region_reset(struct region *region)
{
        if (!region_is_live(region)) {
                region_free(region);
                return;
        }
        region->origin.resets = region->set ? region->set->resets : region->origin.resets + 1;
        /* A file's regions are all reset together, and its record has the count of the last. */
        if (!TAILQ_NEXT(region, in_file))
                region_file_save(region->file, -1);
        announce(region);
}

void regions_reset(struct regions *all, const struct caller *caller, pid_t wanted)
{
        for (struct region *region = TAILQ_FIRST(&all->list), *next; region; region = next) {
                next = TAILQ_NEXT(region, link);
                if (regions_may_reset(caller, wanted, region->origin.uid, region->origin.pid))
                        region_reset(region);
        }
}

void region_set_end(struct region_set *set)
{
        for (struct region *region = LIST_FIRST(&set->list), *next; region; region = next) {
                next = LIST_NEXT(region, sibling);
                LIST_REMOVE(region, sibling);
                region->set = NULL;
                (set->for_scopes ? region_park : region_end)(region);
        }
}

int regions_open(struct broker *broker, void (*on_change)(void *context, struct region *region),
                 void *context)
{
        struct regions *all = broker->regions = malloc(sizeof(*all));

        if (!all)
                return -ENOMEM;
        *all = (struct regions){ .broker = broker, .on_change = on_change, .context = context };
        TAILQ_INIT(&all->list);
        return 0;
}

void regions_close(struct broker *broker)
{
        CLEANUP(freep) struct regions *all = take_pointer(&broker->regions);

        if (!all)
                return;
        parking_clear(all);
        for (struct region *region = TAILQ_FIRST(&all->list), *next; region; region = next) {
                next = TAILQ_NEXT(region, link);
                region_free(region);
        }
}

int region_fd(const struct region *region)
{
        return region->file->fd;
}

size_t region_memory(const struct region *region)
{
        return page_round(region->file->page_size);
}

Pmud__Wire__Region *region_describe(const struct region *region, struct frame *arena)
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
        PUT(row, offset, region->offset);
        PUT(row, file, region->file->id);
        return row;
}
