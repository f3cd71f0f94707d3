/*
 * libpmud-preload.so replaces a few of the C library's functions in a program that knows nothing of pmud.
 * Each replacement has a C name of its own and the library's symbol, since the headers rename and inline
 * those functions by a build's options, and a program may have been built with any.
 */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>

#include "base/util.h"

/* Begins the definition of `function`, which the program gets when it calls `symbol`. */
#define REPLACE(symbol, type, function, parameters)                                      \
        __attribute__((visibility("default"))) type function parameters __asm__(symbol); \
        type function parameters

/* The `symbol` that `function` replaces. Other libraries' constructors may call it before ours have run. */
#define NEXT(symbol, function)                                     \
        ({                                                         \
                static void *next_;                                \
                (__typeof__(function) *)find_next(&next_, symbol); \
        })

static inline void *find_next(void **cache, const char *symbol)
{
        void *next = __atomic_load_n(cache, __ATOMIC_RELAXED);

        if (!next)
                __atomic_store_n(cache, next = dlsym(RTLD_NEXT, symbol), __ATOMIC_RELAXED);
        return next;
}
