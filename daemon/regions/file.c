/* Region files: checking a client's, and saving and restoring one with its regions. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"
#include "daemon/regions/internal.h"
#include "proto/slow.h"

_Static_assert(sizeof(struct region_origin) == 40, "an origin is saved as it is");

int region_file_new(struct region_file **ret, int *fd, uint32_t number, size_t n_counters,
                    struct pmud_error *error)
{
        size_t page_size = pmud_region_size(n_counters, true);
        size_t most = REGIONS_MAX * page_round(page_size);
        struct region_file *file;
        struct stat status;

        /* Only a memfd has seals, and any other file might block the stat. */
        if (fcntl(*fd, F_GET_SEALS) < 0 || fstat(*fd, &status) < 0 || status.st_size < (off_t)page_size ||
            status.st_size > (off_t)most || !page_is_clients(*fd, status.st_size))
                return region_file_refuse(error);
        if (!(file = malloc(sizeof(*file)))) {
                pmud_fail_memory(error);
                return -ENOMEM;
        }

        *file = (struct region_file){ 1, take_fd(fd), status.st_ino, status.st_size, page_size, number };
        TAILQ_INIT(&file->regions);
        *ret = file;
        return 0;
}

void region_file_put(struct region_file *file)
{
        if (!file || --file->references > 0)
                return;
        close(file->fd);
        free(file);
}

void region_file_save(struct region_file *file, int fd)
{
        const struct region *region, *newest = TAILQ_LAST(&file->regions, file_regions);
        struct store *store = &newest->all->broker->store;

        if (!store->active || (fd < 0 && !file->record.key))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Record record = PMUD__STATE__RECORD__INIT;
        Pmud__State__RegionFile saved = PMUD__STATE__REGION_FILE__INIT;
        size_t count = 0;

        saved.id = file->id;
        saved.number = file->number;
        saved.origin = BYTES(&newest->origin, 1);
        saved.label = newest->description->label;
        saved.counters = BYTES(newest->description->events, newest->description->n_events);
        saved.service = file->runs_in.service;
        saved.container = file->runs_in.container;
        TAILQ_FOREACH(region, &file->regions, in_file)
                count++;
        if ((saved.pages = message_array(&arena, &pmud__state__region_page__descriptor, count)))
                TAILQ_FOREACH(region, &file->regions, in_file) {
                        Pmud__State__RegionPage *row = saved.pages[saved.n_pages++];

                        *row = (Pmud__State__RegionPage){ row->base, region->origin.id, (char *)region->name,
                                                          region->offset };
                }
        record.region_file = &saved;
        record_save(store, &file->record, newest->origin.uid, saved.pages ? &record.base : NULL, &fd, 1);
}

/* Adds the record's regions to the file, and places none of them yet. */
static void restore_pages(struct regions *all, struct region_file *file, const Pmud__State__RegionFile *saved,
                          struct region_origin origin, struct description *description)
{
        struct region *region;

        file->id = saved->id;
        text_copy(file->runs_in.service, sizeof(file->runs_in.service), saved->service);
        text_copy(file->runs_in.container, sizeof(file->runs_in.container), saved->container);
        for (size_t i = 0; i < saved->n_pages; i++) {
                origin.id = saved->pages[i]->id;
                region_new(&region, all, &origin, description, saved->pages[i]->name, file,
                           saved->pages[i]->offset, NULL);
        }
}

void regions_restore_file(struct regions *all, const Pmud__State__RegionFile *saved,
                          struct saved_entry *entry, struct region_set *(*set_of)(struct holding *holding))
{
        CLEANUP(region_file_putp) struct region_file *file = NULL;
        struct region_origin origin;

        if (saved->origin.len != sizeof(origin) || entry->n_fds != 1)
                return;
        memcpy(&origin, saved->origin.data, sizeof(origin));

        /* A lease that is younger than the region, and has not inherited it, merely has the same id. */
        struct region_set *set = set_of(holding_find(all->broker, origin.lease));
        if (set && (origin.token ? set->lease->token != origin.token : set->lease->token >= origin.id))
                set = NULL;

        struct description *loaded = description_load(saved->label, saved->counters);
        struct description *description = set ? set->lease->description : loaded;
        if (description &&
            region_file_new(&file, entry->fds, saved->number, description->n_events, NULL) == 0)
                restore_pages(all, file, saved, origin, description);
        description_put(loaded);
        if (!file || TAILQ_EMPTY(&file->regions))
                return;

        record_adopt(&all->broker->store, &file->record, origin.uid, entry);
        /* Placing a region frees it if its process has gone. */
        for (struct region *region = TAILQ_FIRST(&file->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, in_file);
                if (!set && origin.token)
                        region_park(region);
                else
                        region_place(region, set);
        }
}
