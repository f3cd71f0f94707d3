/*
 * A "region file" is a sealed memfd of a client's that holds pages of one lease's regions. A "shared" one has
 * room for many, each at a multiple of the page's rounded size, so that the daemon needs no fd for each
 * region. The other kind is exactly one page, and is all that libpmud 1.0.0 makes.
 *
 * The kernel frees a file only as a whole. So it is the file that is charged for its regions' memory, and
 * that is saved for a restart.
 */
#pragma once

#include "base/cgroup.h"
#include "daemon/store/broker.h"

#define REGIONS_MAX 1024 /* of one lease */

struct region_file {
        unsigned references; /* one for each region, and for whoever is adding one */
        int fd;
        ino_t inode;
        size_t size, page_size;
        bool slow_spans;             /* they follow each page, and are part of page_size */
        uint32_t number;             /* the client's name for a shared file; 0 for the other kind */
        uint64_t id;                 /* of its first region */
        struct cgroup_names runs_in; /* of its process, which may be gone when a viewer asks */

        TAILQ_HEAD(file_regions, region) regions; /* oldest first */
        struct charge charge;                     /* these two end with the last region */
        struct record record;
};

/* Checks `*fd`, and takes it. The file has one reference. */
int region_file_new(struct region_file **ret, int *fd, uint32_t number, size_t n_counters, bool slow_spans,
                    struct pmud_error *error);
void region_file_put(struct region_file *file);

static inline struct region_file *region_file_get(struct region_file *file)
{
        file->references++;
        return file;
}

static inline void region_file_putp(struct region_file **file)
{
        region_file_put(*file);
}

/* Fails unless a page may start there. */
int region_file_check_offset(const struct region_file *file, uint64_t offset, struct pmud_error *error);
/* libpmud takes this refusal as the sign to try another kind of file. */
int region_file_refuse(struct pmud_error *error);
