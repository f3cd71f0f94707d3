/*
 * stacks-spans [LIBRARY]: once its stacks are being taken, runs regions whose slow spans are those of
 * culprits.c. With a library, it uses that one's, and stays until the file "done" exists.
 */
#include <dlfcn.h>
#include <semaphore.h>

#include "base/util.h"
#include "client/libpmud/scope.h"
#include "tests/stacks/culprits.h"

#define SPANS 12
#define SLOW_US 60000

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_held;

static bool is_watched(void)
{
        PMUD_SCOPE("waiting");

        return pmud_this_thread.n_watched > 0;
}

static bool is_done(void)
{
        return access("done", F_OK) == 0;
}

static void wait_until(bool (*condition)(void))
{
        for (int tries = 0; !condition(); tries++) {
                if (tries == 6000)
                        exit(1);
                usleep(10000);
        }
}

static bool has_waiter(void)
{
        return __atomic_load_n(&table_lock.__data.__lock, __ATOMIC_RELAXED) > 1;
}

static void *hold_lock(void *unused)
{
        pthread_mutex_lock(&table_lock);
        sem_post(&is_held);
        wait_until(has_waiter);
        usleep(SLOW_US);
        pthread_mutex_unlock(&table_lock);
        return NULL;
}

static void run_lock(const struct culprits *code, bool is_slow)
{
        pthread_t holder;

        if (is_slow && pthread_create(&holder, NULL, hold_lock, NULL) == 0) {
                pthread_detach(holder);
                sem_wait(&is_held);
        }

        PMUD_SCOPE("lock");
#line 2001
        code->take_lock(&table_lock);
}

static void run_sleep(const struct culprits *code, bool is_slow)
{
        PMUD_SCOPE("sleep");

        if (is_slow)
#line 2101
                code->take_nap(SLOW_US);
}

/* By CPU time, so that a busy machine takes no samples away. */
static void run_loop(const struct culprits *code, bool is_slow)
{
        uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + SLOW_US * UINT64_C(1000);
        PMUD_SCOPE("loop");

        while (is_slow && clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
#line 2201
                code->compute(1000000);
}

int main(int argc, char **argv)
{
        sem_init(&is_held, 0, 0);
        wait_until(is_watched);

        void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
        const struct culprits *code = argc == 1 ? &culprits : library ? dlsym(library, "culprits") : NULL;
        if (!code)
                return 1;
        for (int i = 1; i <= SPANS; i++) {
                run_lock(code, i % 6 == 0);
                run_sleep(code, i % 6 == 0);
                run_loop(code, i % 6 == 0);
        }
        if (library)
                wait_until(is_done);
        return 0;
}
