/*
 * Binds a slot, for libpmud's leases and for a single read by the daemon's probe.
 *
 * The readers can be a restartable sequence: when the thread is preempted or gets a signal among them, the
 * kernel sends it to their `abort`. A reader announces the sequence by a store to the thread's rseq area.
 * Where there is no area, the store goes to the slot itself, so readers need no branch for it.
 */
#include <linux/rseq.h>
#include <sys/syscall.h>

#include "base/arch/arch.h"

#define RSEQ_FIRST_SIZE 32
#define READ_TRIES 16

/* glibc's, from 2.35 on. */
extern const ptrdiff_t __rseq_offset __attribute__((weak));  /* NOLINT(*-reserved-identifier,cert-*) */
extern const unsigned int __rseq_size __attribute__((weak)); /* NOLINT(*-reserved-identifier,cert-*) */

/* Used if glibc has registered no area. It is in static TLS, which outlives the kernel's last write. */
static __thread struct {
        struct rseq area;
        bool registered;
} own __attribute__((tls_model("initial-exec")));

static struct rseq *thread_area(void)
{
        if (&__rseq_size && __rseq_size > 0) {
                struct rseq *area = (struct rseq *)(pmud_arch_self() + __rseq_offset);

                return (int32_t)PMUD_LOAD(area->cpu_id) >= 0 ? area : NULL;
        }

        if (!own.registered)
                own.registered =
                        syscall(SYS_rseq, &own.area, RSEQ_FIRST_SIZE, 0, pmud_arch.rseq_signature) == 0;
        return own.registered ? &own.area : NULL;
}

bool pmud_slot_prepare(struct pmud_slot *slot, const uint32_t *state, bool restartable)
{
        static struct rseq_cs section;
        struct rseq *area = restartable && pmud_arch.abort ? thread_area() : NULL;

        /* Every thread stores the same values. */
        if (area) {
                PMUD_STORE(section.start_ip, (uintptr_t)pmud_arch.start);
                PMUD_STORE(section.post_commit_offset, pmud_arch.end - pmud_arch.start);
                PMUD_STORE(section.abort_ip, (uintptr_t)pmud_arch.abort);
        }

        SLOT_FIELD(slot, SLOT_STATE) = (uintptr_t)state;
        SLOT_FIELD(slot, SLOT_SECTION) = (uintptr_t)&section;
        SLOT_FIELD(slot, SLOT_RSEQ) = (uintptr_t)&SLOT_FIELD(slot, SLOT_SECTION);
#ifndef PMUD_UNPROTECTED /* so that a test can show what this prevents */
        if (area)
                SLOT_FIELD(slot, SLOT_RSEQ) = (uintptr_t)&area->rseq_cs;
#endif
        return area;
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

bool pmud_slot_from_page(struct pmud_slot *slot, const volatile struct perf_event_mmap_page *page,
                         unsigned width)
{
        static const uint32_t live = PMUD_STATE_LIVE;

        *slot = (struct pmud_slot){ 0 };
        pmud_slot_prepare(slot, &live, false);
        /* The sequence number first, so that a read fails if the page changes after it. */
        pmud_slot_watch(slot, &page->lock, page->lock);
        return pmud_slot_bind(slot, page->index, width ?: page->pmc_width, page->offset, true);
}

bool pmud_arch_read_page(const volatile struct perf_event_mmap_page *page, unsigned width, uint64_t *value)
{
        for (int i = 0; i < READ_TRIES && page->index != 0; i++) {
                struct pmud_slot slot;

                if (pmud_slot_from_page(&slot, page, width) && pmud_arch_read_one(&slot, slot.owner, value))
                        return true;
        }
        return false;
}
