/* SPDX-License-Identifier: MIT */
/*
 * Picks the architecture's header, which reads the slots of <pmud/handle.h>. Each one gives:
 *
 *   pmud_arch_self()          the thread pointer, read anew each time, since a fiber may change threads
 *   pmud_arch_stack()         the stack pointer
 *   pmud_arch_sample()        one counter's value; false when the slot is out of date
 *   pmud_arch_ticks()         the time base
 *   pmud_arch_fence()         earlier instructions finish before later ones start
 *
 * or, with PMUD_ARCH_FUSED, its own pmud_arch_read_one() and pmud_arch_read_all(); and with
 * PMUD_ARCH_REFRESHES, its own pmud_arch_read_or_refresh().
 */
#ifndef PMUD_ARCH_H
#define PMUD_ARCH_H

#include <pmud/handle.h>

/* The time base where it takes more than an instruction. */
uint64_t pmud_ticks_slow(void);

typedef void (*pmud_refresher)(struct pmud_lease_handle *lease);

/* Brings slots up to date that a context switch has left behind. Only a gate's owner may call it. */
PMUD_HELPER void pmud_refresh(const struct pmud_lease_handle *lease)
{
        PMUD_AS(pmud_refresher, PMUD_TO(uintptr_t, lease->refresh))
        (PMUD_AS(struct pmud_lease_handle *, PMUD_AS(uintptr_t, lease)));
}

#if defined(__x86_64__) && defined(__LP64__)
#include <pmud/arch-x86-64.h>
#elif defined(__AARCH64EL__) && defined(__LP64__)
#include <pmud/arch-arm64.h>
#elif defined(__ARMEL__) && __ARM_ARCH >= 7
#include <pmud/arch-armv7.h>
#elif defined(__riscv) && __riscv_xlen == 64
#include <pmud/arch-riscv64.h>
#elif defined(__powerpc64__) && defined(_CALL_ELF) && _CALL_ELF == 2
#include <pmud/arch-power.h>
#else
#include <pmud/arch-other.h>
#endif

/*
 * Loads a field of the calling thread's struct pmud_thread, given a site's `thread`. The compiler would keep
 * the address of a __thread variable across a coroutine's change of threads.
 */
#ifndef PMUD_THREAD_FIELD
#define PMUD_THREAD_FIELD(to, offset, field) \
        ((to) = PMUD_AS(const struct pmud_thread *, pmud_arch_self() + PMUD_TO(uintptr_t, offset) - 1)->field)
#endif

#ifndef PMUD_ARCH_FUSED
PMUD_HELPER bool pmud_arch_read_one(const struct pmud_slot *slot, uintptr_t self, uint64_t *value)
{
        return PMUD_LIKELY(PMUD_TO(uintptr_t, PMUD_GET(slot->owner)) == self) &&
               pmud_arch_sample(slot, value);
}

PMUD_HELPER bool pmud_arch_read_all(const struct pmud_lease_handle *lease, bool for_span, uint64_t *values)
{
        const struct pmud_gate *gate = for_span ? &lease->spans : &lease->reads;

        if (PMUD_UNLIKELY(PMUD_TO(uintptr_t, PMUD_GET(gate->owner)) != pmud_arch_self()))
                return false;

        const struct pmud_slot *slot = lease->slots, *end = slot + lease->n_counters;
        /* The compiler cannot know that the caller's array is long enough, and would warn. */
        __asm__("" : "+r"(values));
        do {
                if (PMUD_UNLIKELY(!pmud_arch_sample(slot, values++)))
                        return false;
        } while (++slot != end);
        return true;
}
#endif

#ifndef PMUD_ARCH_REFRESHES
/* Reads all counters, and tries once more after a context switch. */
PMUD_HELPER bool pmud_arch_read_or_refresh(const struct pmud_lease_handle *lease, bool for_span,
                                           uint64_t *values)
{
        const struct pmud_gate *gate = for_span ? &lease->spans : &lease->reads;

        if (PMUD_LIKELY(pmud_arch_read_all(lease, for_span, values)))
                return true;
        if (PMUD_UNLIKELY(PMUD_TO(uintptr_t, PMUD_GET(gate->owner)) != pmud_arch_self()))
                return false;
        pmud_refresh(lease);
        return PMUD_LIKELY(pmud_arch_read_all(lease, for_span, values));
}
#endif

#endif
