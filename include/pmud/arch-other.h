/* SPDX-License-Identifier: MIT */
/* No register is read here: every counter goes by read(2), and ticks by the clock. */
#ifndef PMUD_ARCH_OTHER_H
#define PMUD_ARCH_OTHER_H

#include <pthread.h>

#define PMUD_ARCH_NAME "other"

PMUD_HELPER uintptr_t pmud_arch_self(void)
{
        return (uintptr_t)pthread_self();
}

PMUD_HELPER uintptr_t pmud_arch_stack(void)
{
        return (uintptr_t)__builtin_frame_address(0);
}

PMUD_HELPER bool pmud_arch_sample(const struct pmud_slot *slot, uint64_t *value)
{
        (void)slot;
        *value = 0;
        return false;
}

PMUD_HELPER uint64_t pmud_arch_ticks(void)
{
        return pmud_ticks_slow();
}

PMUD_HELPER void pmud_arch_fence(void)
{
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

#endif
