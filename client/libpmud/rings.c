/*
 * Counters that are read from rings; base/arch/ring.c says how. A mapping keeps its event alive, so the fds
 * are closed once the events run. A thread's lease then takes none of the program's fds, and a program that
 * closes them all cannot stop it.
 */
#include <sys/mman.h>

#include "base/arch/arch.h"
#include "client/libpmud/lease.h"
#include "proto/page.h"

/* A mapping that cannot be written makes the kernel overwrite old records, and so never drop a new one. */
static int map_ring(const struct lease *lease, struct part *part, struct pmud_error *error)
{
        const volatile char *pages = mmap(NULL, 2 * lease->ring_size, PROT_READ, MAP_SHARED, part->fd, 0);

        if (pages == MAP_FAILED)
                return errno == EPERM ? -EPERM : pmud_fail_system(error, -errno, "map a counter's ring");
        part->kernel_page = (const volatile struct perf_event_mmap_page *)pages;
        part->has_ring = true;
        return 0;
}

static int map_parts(const struct lease *lease, struct lease_counter *counter, struct pmud_error *error)
{
        if (counter->n_parts > 1 && !(counter->more_pages = calloc(counter->n_parts, sizeof(uint64_t))))
                return pmud_fail_memory(error);

        for (unsigned i = 0; i < counter->n_parts; i++) {
                int r = map_ring(lease, &counter->parts[i], error);

                if (r < 0)
                        return r;
                if (i > 0)
                        counter->more_pages[i - 1] = (uintptr_t)counter->parts[i].kernel_page;
        }
        return 0;
}

static int bind_ring(struct lease *lease, unsigned number, struct pmud_error *error)
{
        const struct lease_counter *counter = &lease->counters[number], *source = counter;
        struct pmud_slot *slot = &lease->handle->slots[number];
        bool by_clock = counter->published->flags & PMUD_COUNTS_BY_CLOCK;

        if (by_clock && lease->clocks)
                source = &lease->counters[__builtin_ctz(lease->clocks)];
        if (source->n_parts == 0 || ((lease->clocks & BIT(number)) && lease->page->ticks_hz == 0))
                return pmud_fail_protocol(error);

        SLOT_FIELD(slot, SLOT_PAGE) = (uintptr_t)source->parts->kernel_page;
        if (lease->clocks & BIT(number)) {
                SLOT_FIELD(slot, SLOT_RATE) = (NS_PER_S << 32) / lease->page->ticks_hz;
                pmud_arch_bind_clock(slot);
        } else {
                SLOT_FIELD(slot, SLOT_MORE_PAGES) = (uintptr_t)counter->more_pages;
                SLOT_FIELD(slot, SLOT_WRAP) = -(uint64_t)lease->ring_size;
                slot->shift = by_clock ? COUNT_IN_SWITCH : COUNT_IN_RECORD;
                if (!pmud_arch_bind_ring(slot))
                        return pmud_fail_protocol(error);
        }
        return 0;
}

int pmud_rings_map(struct lease *lease, struct pmud_error *error)
{
        int r = 0;

        lease->ring_size = getpagesize();
        for (unsigned i = 0; r == 0 && i < lease->n_counters; i++)
                if (lease->in_rings & BIT(i))
                        r = map_parts(lease, &lease->counters[i], error);
        for (unsigned i = 0; r == 0 && i < lease->n_counters; i++)
                if (lease->in_rings & BIT(i))
                        r = bind_ring(lease, i, error);
        return r;
}

int pmud_rings_start(struct lease *lease, struct pmud_error *error)
{
        for (unsigned i = 0; i < lease->n_counters; i++) {
                const struct lease_counter *counter = &lease->counters[i];
                int r = lease->clocks & BIT(i) ? pmud_clock_start(lease, i) : 0;

                if (r < 0)
                        return pmud_fail_system(error, r, "read the thread's clock");
                for (unsigned k = 0; (lease->in_rings & BIT(i)) && k < counter->n_parts; k++)
                        closep(&counter->parts[k].fd);
        }

        /* Only a software counter that goes by read(2) still has an fd that reaches its group. */
        lease->rings_started = true;
        lease->one_per_group &= lease->hardware;
        for (unsigned i = 0; i < lease->n_counters; i++)
                if ((lease->by_read & ~lease->hardware & BIT(i)) && lease->counters[i].n_parts > 0) {
                        lease->one_per_group |= BIT(i);
                        break;
                }
        return 0;
}

int pmud_ring_measure(struct lease *lease, unsigned counter, uint64_t *value)
{
        const struct pmud_slot *slot = &lease->handle->slots[counter];

        /* The reader fails only after a revocation, which the caller looks for. */
        if (!(lease->clocks & BIT(counter)))
                *value = pmud_ring_reader(slot).value;
        else if (pmud_clock_bind(lease, counter))
                *value = SLOT_FIELD(slot, SLOT_LAST);
        else
                return -EBUSY;
        return 0;
}
