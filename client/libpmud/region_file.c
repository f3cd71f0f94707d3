/*
 * Where regions' pages lie. A "region file" is a memfd that the daemon gets once, and in which later regions
 * are named by their offsets. So a lease costs the program one mapping and the daemon one fd, and the library
 * keeps no fd.
 *
 * A file is sealed against new writable mappings, so all of it is mapped from the start. That takes address
 * space, and after mlockall(2) memory too. So the first file is small, and a lease that outgrows it gets a
 * larger one. A daemon of version 1.0.0 takes only a file that is exactly one page.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "client/libpmud/lease.h"
#include "proto/page.h"
#include "proto/slow.h"

/* Files of 64, 192 and 768 pages hold all the regions that a lease may have. */
#define FIRST_PAGES 64U
#define MOST_PAGES 768U
#define GROWTH 3

struct region_file {
        struct region_file *older;
        char *start;
        size_t size, used;
        size_t page_size;
        bool slow_spans;
        uint32_t number; /* its name for the daemon; 0 for a file of one page */
};

static size_t stride_of(const struct region_file *file)
{
        return roundup(file->page_size, (size_t)getpagesize());
}

/* Returns the fd of a file for many pages, or a negative number if there is to be none. */
static int create_shared(struct region_file *file, struct lease *lease)
{
        struct region_files *files = &lease->region_files;
        struct rlimit limit;

        file->slow_spans = lease->page->flags & PMUD_LEASE_SLOW_SPANS;
        file->page_size = pmud_region_size(lease->n_counters, file->slow_spans);
        file->size = MIN(MAX(GROWTH * files->n_pages, FIRST_PAGES), MOST_PAGES) * stride_of(file);
        file->number = ++files->last_number;
        /* Beyond that limit, sizing the file would raise SIGXFSZ. */
        if (!(lease->page->flags & PMUD_LEASE_SHARED_REGION_FILES) || files->sharing_refused ||
            getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur < file->size)
                return -1;
        return pmud_page_create((void **)&file->start, "pmud-region", file->size, NULL);
}

/* Returns its fd. */
static int add_file(struct lease *lease, struct pmud_error *error)
{
        CLEANUP(freep) struct region_file *file = calloc(1, sizeof(*file));

        if (!file) {
                pmud_fail_memory(error);
                return -ENOMEM;
        }

        int fd = create_shared(file, lease);
        if (fd < 0) {
                size_t size = pmud_region_page_size(lease->n_counters);

                *file = (struct region_file){ .size = size, .page_size = size };
                fd = pmud_page_create((void **)&file->start, "pmud-region", file->size, error);
        }
        if (fd >= 0) {
                file->older = lease->region_files.newest;
                lease->region_files.newest = take_pointer(&file);
        }
        return fd;
}

static void drop_newest(struct region_files *files)
{
        struct region_file *file = files->newest;

        files->newest = file->older;
        munmap(file->start, file->size);
        free(file);
}

int pmud_region_page_take(struct pmud_region_page **ret, int *fd, struct lease *lease,
                          struct pmud_error *error)
{
        const struct region_file *file = lease->region_files.newest;

        if ((!file || file->used >= file->size) && (*fd = add_file(lease, error)) < 0)
                return *fd;

        file = lease->region_files.newest;
        *ret = (struct pmud_region_page *)(file->start + file->used);
        (*ret)->version = PMUD_LAYOUT_VERSION;
        (*ret)->size = file->page_size;
        (*ret)->n_counters = lease->n_counters;
        return 0;
}

int pmud_region_page_send(struct lease *lease, const char *name, int fd, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__AddRegion add = PMUD__WIRE__ADD_REGION__INIT;
        struct region_files *files = &lease->region_files;
        struct region_file *file = files->newest;

        add.lease = &lease->ref;
        add.name = (char *)name;
        add.has_file = add.has_offset = file->number != 0;
        add.file = file->number;
        add.offset = file->used;
        add.has_slow_spans = add.slow_spans = file->slow_spans;

        int r = pmud_connection_call(lease->connection, &REQUEST(ADD_REGION, .add_region = &add), fd,
                                     lease->timeout_ms, &reply, error);
        const Pmud__Wire__Error *refusal = r < 0 && reply.message ? frame_reply(&reply)->error : NULL;
        /* The daemon is a later one that did not inherit this file, or an older version that shares none. */
        bool again = file->number && refusal && strcmp(refusal->reason, "bad-page") == 0;

        files->n_pages += r == 0;
        if (r < 0 && fd >= 0) {
                files->sharing_refused |= again;
                drop_newest(files);
        } else if (again)
                file->used = file->size;
        /* After any other failure the daemon may list the page under this name, so no other may have it. */
        else if (r != -EDQUOT && r != -E2BIG)
                file->used += stride_of(file);
        return again ? REGION_PAGE_AGAIN : r;
}

void pmud_region_files_free(struct lease *lease)
{
        while (lease->region_files.newest)
                drop_newest(&lease->region_files);
}
