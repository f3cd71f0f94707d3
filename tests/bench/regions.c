/*
 * bench-regions THREADS EVENTS COMMAND...: runs COMMAND while that many threads each hold a lease of EVENTS
 * with 50 regions of 10 spans. It exits as COMMAND did, or with 1 at the first refusal.
 */
#include <err.h>
#include <pmud.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/util.h"

#define REGIONS 50
#define SPANS 10
#define STACK_SIZE (256 << 10)
#define TIMEOUT_MS 60000

static sem_t opened;

static void *hold(void *events)
{
        const struct pmud_options options = { .size = sizeof(options),
                                              .label = "bench",
                                              .timeout_ms = TIMEOUT_MS };
        struct pmud_region *region;
        struct pmud_lease *lease;
        struct pmud_error error;

        if (pmud_lease_open(&lease, events, &options, &error) < 0)
                errx(1, "%s", error.message);
        for (int i = 0; i < REGIONS; i++) {
                char name[32];

                snprintf(name, sizeof(name), "step-%d", i);
                if (pmud_region_open(&region, lease, name, &error) < 0)
                        errx(1, "%s", error.message);
                for (int span = 0; span < SPANS; span++) {
                        pmud_region_begin(region);
                        pmud_region_end(region);
                }
        }
        sem_post(&opened);
        pause();
        return NULL;
}

int main(int argc, char **argv)
{
        pthread_attr_t small;
        struct rlimit fds;
        pid_t command;
        int status;

        if (argc < 4)
                errx(2, "usage: bench-regions THREADS EVENTS COMMAND...");
        /* Each counter is an fd. */
        getrlimit(RLIMIT_NOFILE, &fds);
        fds.rlim_cur = fds.rlim_max;
        setrlimit(RLIMIT_NOFILE, &fds);

        sem_init(&opened, false, 0);
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, STACK_SIZE);
        for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
                pthread_t thread;

                if (pthread_create(&thread, &small, hold, argv[2]) != 0)
                        errx(1, "cannot start a thread");
                sem_wait(&opened);
        }
        if (posix_spawnp(&command, argv[3], NULL, NULL, argv + 3, environ) != 0 ||
            waitpid(command, &status, 0) < 0)
                errx(1, "cannot run %s", argv[3]);
        return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
