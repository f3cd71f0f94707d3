/*
 * Where regions' pages lie. A "region file" is a memfd that the daemon gets once, and in which later regions
 * are named by their offsets. So a lease costs the program one mapping and the daemon one fd, and the library
 * keeps no fd.
 *
 * A file is sealed against new writable mappings, so all of it is mapped from the start. That takes address
 * space, and after mlockall(2) memory too. So the first file is small, and a lease that outgrows it gets a
 * larger one.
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
        uint32_t number; /* its name for the daemon */
};

static size_t stride_of(const struct region_file *file)
{
        return roundup(file->page_size, (size_t)getpagesize());
}

/* Returns its fd. */
static int add_file(struct lease *lease, struct pmud_error *error)
{
        CLEANUP(freep) struct region_file *file = calloc(1, sizeof(*file));
        struct region_files *files = &lease->region_files;
        struct rlimit limit = { 0 };

        if (!file) {
                pmud_fail_memory(error);
                return -ENOMEM;
        }

        size_t pages = MIN(MAX(GROWTH * files->n_pages, FIRST_PAGES), MOST_PAGES);
        file->page_size = pmud_region_size(lease->n_counters, true);
        file->number = ++files->last_number;
        /* Sizing a file beyond this limit would raise SIGXFSZ. */
        getrlimit(RLIMIT_FSIZE, &limit);
        file->size = MIN(pages, MAX(limit.rlim_cur / stride_of(file), 1)) * stride_of(file);

        int fd = pmud_page_create((void **)&file->start, "pmud-region", file->size, error);
        if (fd >= 0) {
                file->older = files->newest;
                files->newest = take_pointer(&file);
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
        (*ret)->version = PROTOCOL_VERSION;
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
        add.has_file = add.has_offset = true;
        add.file = file->number;
        add.offset = file->used;

        int r = pmud_connection_call(lease->connection, &REQUEST(ADD_REGION, .add_region = &add), fd,
                                     lease->timeout_ms, &reply, error);
        const Pmud__Wire__Error *refusal = r < 0 && reply.message ? frame_reply(&reply)->error : NULL;
        /* The daemon is a later one that did not inherit this file. */
        bool again = fd < 0 && refusal && strcmp(refusal->reason, "bad-page") == 0;

        files->n_pages += r == 0;
        if (r < 0 && fd >= 0)
                drop_newest(files);
        else if (again)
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
