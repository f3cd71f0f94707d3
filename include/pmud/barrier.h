/* SPDX-License-Identifier: MIT */
/*
 * Barriers for pages that another CPU reads: a region's and a feed's. The kernel's counter page needs
 * none, since it is written on the reader's own CPU.
 */
#ifndef PMUD_BARRIER_H
#define PMUD_BARRIER_H

#include <pmud/handle.h>

/* The writer, after it moves a sequence number and before it changes the data. Pairs with the one below. */
PMUD_HELPER void pmud_barrier_before_writing(void)
{
#if defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
        __asm__ __volatile__("dmb ishst" ::: "memory");
#elif defined(__x86_64__)
        PMUD_COMPILER_FENCE(); /* the same as a thread fence here, at which gcc's ThreadSanitizer warns */
#else
        __atomic_thread_fence(__ATOMIC_RELEASE);
#endif
}

/* The reader, after it copies the data and before it checks the sequence number again. */
PMUD_HELPER void pmud_barrier_after_reading(void)
{
#ifdef __x86_64__
        PMUD_COMPILER_FENCE();
#else
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
#endif
}

#endif
