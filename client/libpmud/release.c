/*
 * Gives back all that a lease holds: its kernel events, its mappings, its regions and its entry in the
 * daemon. A forked child gives back only its own copies, and the parent's lease lives on.
 */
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
                range_add(&range, lease->parts[i].kernel_page, 1);
}

void pmud_lease_free(struct lease *lease, bool forked)
{
        pmud_lease_unregister(lease);

        /*
         * Disable the events first. On RISC-V, unmapping a running event closes its register on other harts
         * too, under other readers. And anywhere, a forked child's copies of the fds would keep the events
         * counting.
         */
        if (!forked)
                pmud_measure_switch(lease, lease->one_per_group, PERF_EVENT_IOC_DISABLE);
        if (lease->status && !forked)
                lease->status->flags |= PMUD_NOTE_CLOSED;
        unmap_pages(lease, forked);
        for (unsigned i = 0; i < lease->n_parts; i++)
                close(lease->parts[i].fd);
        pmud_regions_free(lease);

        if (lease->ref.id && !forked)
                pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_CLOSE, &lease->ref,
                                     lease->timeout_ms, NULL);
        pmud_connection_put(lease->connection);

        free(lease->parts);
        free(lease);
}
