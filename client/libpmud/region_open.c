/* Opening regions on a lease, which keeps them in a region file of its own. */
#include <string.h>

#include "base/lock.h"
#include "client/libpmud/region.h"

#define MAX_REGIONS 1024 /* of one lease */
#define FIRST_REGIONS 64 /* that the first mapping of a lease's file has room for */
/* So much of a region is touched when it is opened, so that recording usual spans takes no page fault. */
#define PREPARED_BYTES 8192

struct lease_regions {
        struct region_file file;
        struct region_set set;
};

/*
 * An empty span, compiled as it would be in a program's busy code. In a function that also calls the slow
 * paths, the compiler would take it for cold and make it short instead of fast.
 */
static __attribute__((hot, noinline)) void empty_span(struct region *region)
{
        pmud_region_begin((struct pmud_region *)region);
        pmud_region_end((struct pmud_region *)region);
}

static void free_regions(struct lease_regions *regions)
{
        for (struct region *region; (region = SLIST_FIRST(&regions->set.regions));) {
                SLIST_REMOVE_HEAD(&regions->set.regions, link);
                free(region);
        }
        pmud_region_file_unmap(&regions->file);
        free(regions);
}

/* Gives a lease its region file, and hands that to the daemon so that pmuctl can read it. */
static int share_file(struct lease *lease, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;
        struct lease_regions *regions = calloc(1, sizeof(*regions));

        if (!regions)
                return pmud_fail_memory(error);
        share.lease = &lease->ref;

        /* The header comes on top, since a viewer counts the gap at a mapping's end against the quota. */
        size_t size = REGION_FILE_HEADER_SIZE + lease->n_counters * sizeof(struct pmud_page_counter) +
                      FIRST_REGIONS * region_record_size(lease->n_counters) + getpagesize();

        CLEANUP(closep)
        int fd = pmud_region_file_create(&regions->file, REGION_FILE_OF_LEASE, size, error);
        int r = fd < 0 ? fd
                : !pmud_region_set_init(&regions->set, &regions->file, lease)
                        ? pmud_region_file_fail_room(error)
                        : pmud_connection_call(lease->connection, &REQUEST(SHARE, .share = &share), fd,
                                               lease->timeout_ms, &reply, error);
        if (r < 0) {
                free_regions(regions);
                return r;
        }
        lease->regions = regions;
        lease->free_regions = free_regions;
        return 0;
}

static int add_region(struct region **ret, struct lease_regions *regions, const char *name,
                      struct pmud_error *error)
{
        CLEANUP(freep) struct region *region = calloc(1, sizeof(*region) + strlen(name) + 1);

        if (!region)
                return pmud_fail_memory(error);
        name = memcpy(region + 1, name, strlen(name) + 1);
        while (!pmud_region_init(region, &regions->set, name))
                if (!pmud_region_file_grow(&regions->file, regions->file.arena.size))
                        return pmud_region_file_fail_room(error);

        /* So that the region's spans cause no page fault. */
        memset(region->handle.page, 0, PREPARED_BYTES - sizeof(struct region_record));
        pmud_region_publish(region, &regions->set, empty_span);
        *ret = take_pointer(&region);
        return 0;
}

static int find_region(struct region **ret, struct lease *lease, const char *name, struct pmud_error *error)
{
        int r = lease->regions ? 0 : share_file(lease, error);
        unsigned count = 0;

        if (r < 0)
                return r;
        SLIST_FOREACH((*ret), &lease->regions->set.regions, link)
                if (strcmp((*ret)->name, name) == 0)
                        return 0;
                else
                        count++;
        if (count == MAX_REGIONS)
                return pmud_fail(error, -E2BIG, "too-many-regions",
                                 "a lease has at most %d regions; use fewer names", MAX_REGIONS);
        return add_region(ret, lease->regions, name, error);
}

int pmud_region_open(struct pmud_region **ret, struct pmud_lease *public, const char *name,
                     struct pmud_error *error)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;

        if (!ret)
                return fail_no_place(error, "region");
        *ret = NULL;
        mark_initialized(ret, sizeof(void *));
        if (!public)
                return 0;

        struct lease *lease = lease_if_owner(lease_handle(public));
        if (!lease)
                return pmud_fail(error, -EPERM, "not-owner",
                                 "the lease belongs to another thread; open the region from that thread");
        if (!name || !name[0])
                return pmud_fail(error, -EINVAL, "bad-name", "the region has no name; give it one");
        if (strlen(name) > PMUD_MAX_NAME)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "the region's name has more than %d bytes; shorten it", PMUD_MAX_NAME);

        struct region *region = NULL;
        int r = find_region(&region, lease, name, error);
        *ret = (struct pmud_region *)region;
        return r ?: pmud_error_clear(error);
}
