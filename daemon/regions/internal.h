#pragma once

#include "base/cgroup.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"
#include "daemon/regions/regions.h"

#define REGIONS_MAX 1024 /* of one lease */

struct regions {
        struct broker *broker;
        TAILQ_HEAD(, region) list; /* by id */
        void *by_id;
        LIST_HEAD(, ended_regions) ended_by_process;
        LIST_HEAD(, parked_regions) parked;
        void (*on_change)(void *context, struct region *region);
        void *context;
};

/*
 * A file has room for many pages of one lease's regions, each at a multiple of the page's rounded size. The
 * kernel frees a file only as a whole, so it is the file that is charged, and that is saved for a restart.
 */
struct region_file {
        unsigned references; /* one for each region, and for whoever is adding one */
        int fd;
        ino_t inode;
        size_t size, page_size;      /* a page includes its slow spans */
        uint32_t number;             /* the client's name for it */
        uint64_t id;                 /* of its first region */
        struct cgroup_names runs_in; /* of its process, which may be gone when a viewer asks */

        TAILQ_HEAD(file_regions, region) regions; /* oldest first */
        struct charge charge;                     /* these two end with the last region */
        struct record record;
};

/* Checks `*fd`, and takes it. The file has one reference. */
int region_file_new(struct region_file **ret, int *fd, uint32_t number, size_t n_counters,
                    struct pmud_error *error);
void region_file_put(struct region_file *file);
/* The first call gives the file's fd. A later one, with -1, updates its record. */
void region_file_save(struct region_file *file, int fd);

/* libpmud takes this refusal as the sign to send a new file. */
static inline int region_file_refuse(struct pmud_error *error)
{
        pmud_fail(error, -EINVAL, "bad-page",
                  "the region's page is not a sealed memfd of the right size; open regions through libpmud");
        return -EINVAL;
}

static inline struct region_file *region_file_get(struct region_file *file)
{
        file->references++;
        return file;
}

static inline void region_file_putp(struct region_file **file)
{
        region_file_put(*file);
}

/* Lists and charges a region, which region_place() or region_park() must then be given. */
int region_new(struct region **ret, struct regions *all, const struct region_origin *origin,
               struct description *description, const char *name, struct region_file *file, uint64_t offset,
               struct pmud_error *error);
/* With no set, the region has ended. These three free it if its process has gone. */
void region_place(struct region *region, struct region_set *set);
void region_park(struct region *region);
void region_end(struct region *region);
/* Ends all parked regions. */
void parking_clear(struct regions *all);
