/*
 * libpmud-preload.so replaces a few of the C library's functions in a program that knows nothing of pmud.
 * Each replacement has a C name of its own and the library's symbol, since the headers rename and inline
 * those functions by a build's options, and a program may have been built with any.
 */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>

#include "base/util.h"

/*
 * Begins the definition of `function`, which the program gets when it calls `symbol`. The C library's own is
 * looked up at the start, since dlsym() locks and allocates, and the first call may come in a signal handler.
 */
#define REPLACE(symbol, type, function, parameters)                                      \
        static struct next next_of_##function = { symbol };                              \
        static __attribute__((constructor(101))) void find_next_of_##function(void)      \
        {                                                                                \
                find_next(&next_of_##function);                                          \
        }                                                                                \
        __attribute__((visibility("default"))) type function parameters __asm__(symbol); \
        type function parameters

/* What `function` replaces, or NULL. Other libraries' constructors may call it before ours have run. */
#define NEXT(function) ((__typeof__(function) *)find_next(&next_of_##function))

struct next {
        const char *symbol; /* NULL once it has been looked up */
        void *address;
};

static inline void *find_next(struct next *next)
{
        const char *symbol = __atomic_load_n(&next->symbol, __ATOMIC_ACQUIRE);

        if (symbol) {
                __atomic_store_n(&next->address, dlsym(RTLD_NEXT, symbol), __ATOMIC_RELAXED);
                __atomic_store_n(&next->symbol, NULL, __ATOMIC_RELEASE);
                dlerror();
        }
        return __atomic_load_n(&next->address, __ATOMIC_RELAXED);
}

/* How much a wait watches. A loop's own wait is seldom narrower than its handlers'. */
enum breadth {
        ONE_FD, /* or none */
        SEVERAL_FDS,
        EPOLL,
};

/* A call of epoll_wait, poll, select or their kin. */
struct wait {
        enum breadth breadth;
        int fd;          /* the epoll, or the first fd that it watches, or -1 */
        bool only_looks; /* its time-out is zero */
        const void *caller;
        uintptr_t depth; /* of the caller, in bytes of stack */
};

/* turns.c. All but the first may be called in a signal handler, and keep errno. */
void turns_start(void);
/* `stack` is the caller's stack pointer. Sets `wait->depth`. */
void turns_before_wait(struct wait *wait, const void *stack);
void turns_after_wait(const struct wait *wait);
void turns_note_new_epoll(int fd);
void turns_note_accepted(int fd);
void turns_note_watched(int epoll, int fd);
