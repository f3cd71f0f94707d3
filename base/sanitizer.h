/*
 * For programs that are built with MemorySanitizer, while libpmud is not. The sanitizer then sees none of the
 * library's stores. It would report whatever the library hands to the program or to the C library as
 * uninitialised. In all other programs these functions are absent.
 */
#pragma once

#include <stddef.h>

#define OF_MSAN(name) __asm__("__msan_" name) __attribute__((weak, visibility("default")))

void msan_unpoison(const volatile void *start, size_t size) OF_MSAN("unpoison");
void msan_disable_checks(void) OF_MSAN("scoped_disable_interceptor_checks");
void msan_enable_checks(void) OF_MSAN("scoped_enable_interceptor_checks");

/* For memory that the program's code will read. `start` may be NULL. */
static inline void mark_initialized(const void *start, size_t size)
{
        if (msan_unpoison && start)
                msan_unpoison(start, size);
}

static inline int msan_checks_suspend(void)
{
        if (msan_disable_checks)
                msan_disable_checks();
        return 0;
}

static inline void msan_checks_resume(const int *unused)
{
        if (msan_enable_checks)
                msan_enable_checks();
}

/* To the end of the block, the sanitizer does not check the arguments of the C library's functions. */
#define SUSPEND_MSAN_CHECKS \
        __attribute__((cleanup(msan_checks_resume), unused)) const int msan_checks = msan_checks_suspend()
