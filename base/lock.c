#include <pthread.h>

#include "base/lock.h"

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
