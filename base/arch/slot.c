/* Binding a slot, for libpmud's leases and for a single read by the daemon's probe. */
#include "base/arch/arch.h"
#include "base/arch/protect.h"

#define READ_TRIES 16

bool pmud_slot_prepare(struct pmud_slot *slot, const uint32_t *state, bool restartable)
{
        SLOT_FIELD(slot, SLOT_STATE) = (uintptr_t)state;
        return pmud_rseq_attach(slot, restartable);
}

void pmud_slot_watch(struct pmud_slot *slot, const volatile uint32_t *lock, uint32_t sequence)
{
        slot->lock = (intptr_t)((uintptr_t)lock - (uintptr_t)slot);
        slot->sequence = sequence;
}

bool pmud_slot_bind(struct pmud_slot *slot, uint32_t index, unsigned width, uint64_t offset, bool protect)
{
        if (index == 0 || width == 0 || width > 64)
                return false;
        slot->offset = offset;
        slot->shift = 64 - width;
        return pmud_arch_bind(slot, index, width, protect);
}

bool pmud_arch_read_page(const volatile struct perf_event_mmap_page *page, unsigned width, uint64_t *value)
{
        static const uint32_t live = PMUD_STATE_LIVE;

        for (int i = 0; i < READ_TRIES && page->index != 0; i++) {
                struct pmud_slot slot = { 0 };

                pmud_slot_prepare(&slot, &live, false);
                /* The sequence number first, so that the read fails if the page changes after it. */
                pmud_slot_watch(&slot, &page->lock, page->lock);
                if (pmud_slot_bind(&slot, page->index, width ?: page->pmc_width, page->offset, true) &&
                    pmud_arch_read_one(&slot, slot.owner, value))
                        return true;
        }
        return false;
}
