/* Three ways to lose time, each at a known line of culprits.c. */
#pragma once

#include <pthread.h>

struct culprits {
        void (*take_lock)(pthread_mutex_t *lock);
        void (*take_nap)(unsigned us);
        void (*compute)(unsigned long turns);
};

extern const struct culprits culprits;
