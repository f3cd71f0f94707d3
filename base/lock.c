#include <pthread.h>

#include "base/lock.h"
#include "base/util.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void acquire(void)
{
        pthread_mutex_lock(&lock);
}

void pmud_process_unlock(void)
{
        pthread_mutex_unlock(&lock);
}

static void hold_across_fork(void)
{
        pthread_atfork(acquire, pmud_process_unlock, pmud_process_unlock);
}

void pmud_process_lock(void)
{
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        pthread_once(&once, hold_across_fork);
        acquire();
}

/*
 * pthread_mutex_timedlock() waits by the wall clock. If that jumps forward, the loop waits again. If it jumps
 * back, the wait may be longer, but still ends when the mutex is released.
 */
int pmud_mutex_lock_until(pthread_mutex_t *mutex, const struct timespec *until)
{
        uint64_t deadline = (uint64_t)until->tv_sec * NS_PER_S + (uint64_t)until->tv_nsec;

        if (pthread_mutex_trylock(mutex) == 0)
                return 0;
        for (uint64_t now; (now = clock_ns(CLOCK_MONOTONIC)) < deadline;) {
                uint64_t wall = clock_ns(CLOCK_REALTIME) + (deadline - now);
                int r = pthread_mutex_timedlock(
                        mutex, &(struct timespec){ (time_t)(wall / NS_PER_S), (long)(wall % NS_PER_S) });

                if (r != ETIMEDOUT)
                        return r;
        }
        return ETIMEDOUT;
}
