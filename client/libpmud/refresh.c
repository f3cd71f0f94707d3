/* Where an inline read goes when it fails: the short way of refresh.h, and then the slow path. */

/* A server comes here before every request, so this is no cold code. */
#define PMUD_COLD
#include "client/libpmud/refresh.h"

int pmud_read_all_slow(struct pmud_lease *lease, uint64_t *values)
{
        struct pmud_lease_handle *handle = lease_handle(lease);

        if (refresh(handle, PMUD_GET(handle->reads.owner), CALLER_STACK) &&
            PMUD_LIKELY(pmud_arch_read_all(handle, false, values)))
                return 0;
        return pmud_lease_read(lease, 0, 0, values, CALLER_STACK);
}

int pmud_read_slot_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value)
{
        struct pmud_lease_handle *handle = lease_handle(lease);
        uint64_t refreshed;

        if (counter < PMUD_MAX_EVENTS &&
            refresh(handle, PMUD_GET(handle->slots[counter].owner), CALLER_STACK) &&
            PMUD_LIKELY(pmud_arch_read_one(&handle->slots[counter], pmud_arch_self(), &refreshed))) {
                *value = refreshed;
                return 0;
        }
        return pmud_lease_read(lease, counter, 1, value, CALLER_STACK);
}

void pmud_region_begin_slow(struct pmud_region *region)
{
        struct pmud_region_handle *handle = (struct pmud_region_handle *)region;
        const struct pmud_region_work *work = (struct pmud_region_work *)(handle + 1);
        struct pmud_lease_handle *lease = handle->lease;
        uint64_t epoch = PMUD_GET(lease->epoch);

        if (PMUD_LIKELY(!PMUD_GET(work->recorder)) &&
            refresh(lease, PMUD_GET(lease->spans.owner), CALLER_STACK) &&
            PMUD_LIKELY(pmud_arch_read_all(lease, true, handle->start)))
                PMUD_SET(handle->epoch, epoch);
        else
                pmud_region_begin_anyhow(region, CALLER_STACK);
}

int pmud_lease_read_span(struct pmud_lease_handle *handle, uint64_t *values, uint64_t *epoch, uintptr_t stack)
{
        uint64_t before = PMUD_GET(handle->epoch);

        if (!refresh(handle, PMUD_GET(handle->spans.owner), stack) ||
            !pmud_arch_read_all(handle, true, values))
                return pmud_lease_measure_span(handle, values, epoch, stack);
        *epoch = before;
        return 0;
}

/* The names that the inline code of versions 1.0 and 1.1 calls. */
#pragma GCC visibility push(default)
__attribute__((alias("pmud_read_all_slow"))) __typeof__(pmud_read_all_slow) pmud_read_slow;
__attribute__((alias("pmud_read_slot_slow"))) __typeof__(pmud_read_slot_slow) pmud_read_one_slow;
#pragma GCC visibility pop
