/* It is built into stacks-spans, and as a library for that to load. */
#include <unistd.h>

#include "tests/stacks/culprits.h"

#define ON_ONE_LINE(turns)                          \
        for (unsigned long i = 0; i < (turns); i++) \
        sink += i

static volatile unsigned long sink;

static void take_lock(pthread_mutex_t *lock)
{
#line 1001
        pthread_mutex_lock(lock);
        pthread_mutex_unlock(lock);
}

static inline __attribute__((always_inline)) void nap(unsigned us)
{
#line 1101
        sink += (unsigned long)usleep(us);
}

static void take_nap(unsigned us)
{
#line 1201
        nap(us);
}

static void compute(unsigned long turns)
{
#line 1301
        ON_ONE_LINE(turns);
}

const struct culprits culprits = { take_lock, take_nap, compute };
