/*
 * Gives back a lease's kernel events and mappings. A forked child gives back only its own copies, and the
 * parent's lease lives on.
 */
#include <string.h>
#include <sys/mman.h>

#include "client/libpmud/lease.h"

/* Pages that were mapped one after another mostly lie side by side, and then one munmap does for them all. */
struct range {
        char *start;
        size_t size;
};

static void range_unmap(struct range *range)
{
        if (range->size > 0)
                munmap(range->start, range->size);
}

static void range_add(struct range *range, const volatile void *mapping, size_t size)
{
        size_t unit = getpagesize();
        char *start = (char *)mapping;

        if (!start)
                return;
        size = (size + unit - 1) & ~(unit - 1);
        if (start + size == range->start)
                *range = (struct range){ start, range->size + size };
        else {
                range_unmap(range);
                *range = (struct range){ start, size };
        }
}

static void unmap_pages(struct lease *lease, bool forked)
{
        CLEANUP(range_unmap) struct range range = { 0 };

        range_add(&range, lease->status, sizeof(*lease->status));
        range_add(&range, lease->page, lease->page_size);
        /* A forked child does not inherit the kernel's pages. */
        for (unsigned i = 0; i < lease->n_parts && !forked; i++)
                range_add(&range, lease->parts[i].kernel_page,
                          lease->parts[i].has_ring ? 2 * lease->ring_size : 1);
}

/*
 * Disables the events before they are unmapped. On RISC-V, unmapping a running event closes its register on
 * other harts too, under other readers. And anywhere, a forked child's copies of the fds would keep the
 * events counting.
 */
static void stop_counting(struct lease *lease)
{
        pmud_measure_switch(lease, lease->one_per_group, PERF_EVENT_IOC_DISABLE);
        if (lease->status)
                lease->status->flags |= PMUD_NOTE_CLOSED;
}

static void close_parts(struct lease *lease)
{
        for (unsigned i = 0; i < lease->n_parts; i++) {
                struct part *part = &lease->parts[i];

                if (part->fd >= 0 && pmud_part_is_open(part))
                        close(part->fd);
                part->fd = -1;
        }
}

void pmud_lease_release(struct lease *lease, bool forked)
{
        if (!forked)
                stop_counting(lease);
        unmap_pages(lease, forked);
        close_parts(lease);
}

/* Puts a private copy in a mapping's place, in one step. Without memory for that, the mapping stays. */
static void replace_with_copy(const volatile void *mapping, size_t size)
{
        void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (copy == MAP_FAILED)
                return;
        memcpy(copy, (const void *)mapping, size);
        if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)mapping) == MAP_FAILED)
                munmap(copy, size);
}

/*
 * Two kinds of address must stay readable until the close. Regions and the counters' names point into the
 * lease page. And on arm64, inline code loads a kernel page's lock before it learns that it is not the owner;
 * zeros do for that, and take no memory.
 */
void pmud_lease_retire(struct lease *lease)
{
        stop_counting(lease);
        munmap(lease->status, sizeof(*lease->status));
        lease->status = NULL;
        replace_with_copy(lease->page, lease->page_size);
        for (struct part *part = lease->parts; part != lease->parts + lease->n_parts; part++)
                if (part->has_ring) {
                        munmap((void *)part->kernel_page, 2 * lease->ring_size);
                        part->kernel_page = NULL;
                } else if (part->kernel_page)
                        (void)mmap((void *)part->kernel_page, getpagesize(), PROT_READ,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        close_parts(lease);
}
