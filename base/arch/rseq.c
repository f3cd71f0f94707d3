/*
 * Makes the readers a restartable sequence: when the thread is preempted or gets a signal among them, the
 * kernel sends it to their `abort`. A reader announces the sequence by a store to the thread's rseq area.
 * Where there is no area, the store goes to the slot itself, so readers need no branch for it.
 */
#include <linux/rseq.h>
#include <sys/syscall.h>

#include "base/arch/arch.h"
#include "base/arch/protect.h"

#define RSEQ_FIRST_SIZE 32

/* glibc's, from 2.35 on. */
extern const ptrdiff_t __rseq_offset __attribute__((weak));  /* NOLINT(*-reserved-identifier,cert-*) */
extern const unsigned int __rseq_size __attribute__((weak)); /* NOLINT(*-reserved-identifier,cert-*) */

/* In static TLS, which outlives the kernel's last write to it. */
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

bool pmud_rseq_attach(struct pmud_slot *slot, bool wanted)
{
        static struct rseq_cs section;
        struct rseq *area = wanted && pmud_arch.abort ? thread_area() : NULL;

        /* Every thread stores the same values. */
        PMUD_STORE(section.start_ip, (uintptr_t)pmud_arch.start);
        PMUD_STORE(section.post_commit_offset, pmud_arch.end - pmud_arch.start);
        PMUD_STORE(section.abort_ip, (uintptr_t)pmud_arch.abort);

        SLOT_FIELD(slot, SLOT_SECTION) = (uintptr_t)&section;
        SLOT_FIELD(slot, SLOT_RSEQ) = (uintptr_t)&SLOT_FIELD(slot, SLOT_SECTION);
#ifndef PMUD_UNPROTECTED /* so that a test can show what this prevents */
        if (area)
                SLOT_FIELD(slot, SLOT_RSEQ) = (uintptr_t)&area->rseq_cs;
#endif
        return area;
}
