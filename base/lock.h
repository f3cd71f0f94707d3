/*
 * The one lock for the library's process-wide lists. It is held only briefly and never during a read. A fork
 * takes it too, so that the child gets whole lists and a free lock.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

void pmud_process_lock(void);
void pmud_process_unlock(void);

/* pthread_mutex_clocklock with CLOCK_MONOTONIC, in a form that ThreadSanitizer recognises as a lock. */
int pmud_mutex_lock_until(pthread_mutex_t *mutex, const struct timespec *until);

static inline int cancellation_disable(void)
{
        int state;

        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
        return state;
}

static inline void cancellation_restore(const int *state)
{
        pthread_setcancelstate(*state, NULL);
}

/* Holds off pthread_cancel to the end of the block. Even close() could end the thread and leak the rest. */
#define DEFER_CANCELLATION \
        __attribute__((cleanup(cancellation_restore), unused)) const int cancellation = cancellation_disable()
