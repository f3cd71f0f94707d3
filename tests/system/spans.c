/*
 * A client for the shell tests, with one region:
 *
 *      spans EVENTS LABEL REGION STEP...
 *
 *      COUNTxFAULTS    spans with so many page faults each
 *      +COUNTxFAULTS   the same in a new thread, which closes its lease and ends
 *      more=COUNT      opens so many more regions, r0, r1 ..., with ten empty spans each
 *      nap             a span that sleeps for 20 ms
 *      COUNT:KIND:N    spans that spin for 20 us, with the tags 1, 2 ... in the order of all such spans. They
 *                      also sleep for N us (sleep), spin for N us (spin) or take N page faults (fault)
 *      name=NAME       names the thread
 *      drop            a span with a write in it
 *      reset           pmud_region_reset
 *      wait            prints a line, and waits for SIGUSR1
 *      crash           is killed in mid-span
 *      scribble        prints a line, and fills the region's page with noise from then on
 *      shrink          offers files of its own making, cuts them to nothing, and prints how each went
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "client/libpmud/region.h"
#include "tests/system/faults.h"

#define PATIENCE_MS 60000

struct client {
        struct pmud_lease *lease;
        struct pmud_region *region;
};

static const char *events, *label, *name;

static struct client open_client(void)
{
        const struct pmud_options options = { .size = sizeof(options),
                                              .label = label,
                                              .timeout_ms = PATIENCE_MS };
        struct pmud_error error;
        struct client client;

        if (pmud_lease_open(&client.lease, events, &options, &error) < 0 ||
            pmud_region_open(&client.region, client.lease, name, &error) < 0)
                errx(1, "%s", error.message);
        return client;
}

static void spin(uint64_t us)
{
        uint64_t end = clock_ns(CLOCK_MONOTONIC) + 1000 * us;

        while (clock_ns(CLOCK_MONOTONIC) < end)
                continue;
}

static void run_tagged_spans(struct pmud_region *region, unsigned long count, const char *kind)
{
        const char *colon = strchr(kind, ':');
        unsigned long amount = colon ? strtoul(colon + 1, NULL, 10) : 0;
        static uint64_t tag;

        while (count--) {
                pmud_tag(++tag);
                PMUD_REGION_SCOPE(region);
                spin(20);
                if (strncmp(kind, "sleep:", 6) == 0)
                        usleep(amount);
                else if (strncmp(kind, "fault:", 6) == 0)
                        cause_faults(amount);
                else
                        spin(amount);
        }
}

/* Cancels the span if it has had a stray fault, or is not to be kept. Returns whether it was kept. */
static __attribute__((noinline)) bool try_span(struct pmud_region *region, size_t faults, bool keep)
{
        size_t before = faults_so_far();

        pmud_region_begin(region);
        cause_faults(faults);
        keep &= faults_so_far() - before == faults;
        if (!keep)
                pmud_region_cancel(region);
        pmud_region_end(region);
        return keep;
}

static void run_spans(struct pmud_region *region, const char *step)
{
        char *end;
        unsigned long count = strtoul(step, &end, 10);

        if (*end == ':') {
                run_tagged_spans(region, count, end + 1);
                return;
        }
        if (*end != 'x')
                errx(2, "unknown step %s", step);
        size_t faults = strtoul(end + 1, NULL, 10);

        /* This brings in the code and the stack of the end, whose faults would come too late to be seen. */
        try_span(region, 0, false);
        while (count--)
                for (unsigned tries = 1; !try_span(region, faults, true); tries++)
                        if (tries == TRIES_WITH_STRAY_FAULTS)
                                errx(1, "no span has just %zu page faults", faults);
}

static void *run_thread(void *step)
{
        struct client client = open_client();

        run_spans(client.region, step);
        pmud_lease_close(client.lease);
        return NULL;
}

static void open_more(struct pmud_lease *lease, unsigned long count)
{
        for (unsigned long i = 0; i < count; i++) {
                struct pmud_region *region;
                struct pmud_error error;
                char numbered[32];

                snprintf(numbered, sizeof(numbered), "r%lu", i);
                if (pmud_region_open(&region, lease, numbered, &error) < 0)
                        errx(1, "%s", error.message);
                for (unsigned span = 0; span < 10; span++) {
                        pmud_region_begin(region);
                        pmud_region_end(region);
                }
        }
}

/* In turns: all noise, noise that claims to be at rest, and all ones. */
static _Noreturn void scribble(struct client client)
{
        struct pmud_region_page *page = ((struct pmud_region_handle *)client.region)->page;
        size_t n_counters = pmud_lease_counters(client.lease), size = pmud_region_size(n_counters);
        uint64_t noise = 1;

        puts("scribbling");
        for (unsigned turn = 0;; turn++) {
                for (size_t i = 0; i < size / sizeof(noise); i++) {
                        noise = noise * UINT64_C(6364136223846793005) + 1;
                        ((volatile uint64_t *)page)[i] = turn % 4 == 3 ? UINT64_MAX : noise >> (noise >> 58);
                }
                if (turn % 4 > 0) {
                        page->clears = page->sequence = 2 * turn;
                        page->resets = 0;
                        pmud_slow_page_of(page, n_counters)->sequence = 0;
                }
                usleep(1000);
        }
}

static void offer_and_shrink(char *what, size_t size, int seals)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;
        CLEANUP(closep) int fd = memfd_create(what, MFD_ALLOW_SEALING);
        struct connection *connection;

        if (fd < 0 || write(fd, &(uint32_t){ PROTOCOL_VERSION }, sizeof(uint32_t)) < 0 ||
            fchmod(fd, 0444) < 0 || ftruncate(fd, (off_t)size) < 0 || fcntl(fd, F_ADD_SEALS, seals) < 0 ||
            pmud_connection_get(&connection, NULL, NULL) < 0)
                err(1, "cannot make a file");
        share.label = what;

        int r = pmud_connection_call(connection, &REQUEST(SHARE, .share = &share), fd, PATIENCE_MS, &reply,
                                     NULL);
        printf("%s: %s, %s\n", what, r < 0 ? "refused" : "taken", ftruncate(fd, 0) < 0 ? "whole" : "shrunk");
        pmud_connection_put(connection);
}

static void shrink(void)
{
        const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
        size_t size = 1 << 20;

        offer_and_shrink("unsealed", size, seals & ~F_SEAL_SHRINK);
        offer_and_shrink("short", REGION_FILE_HEADER_SIZE / 2, seals);
        offer_and_shrink("sealed", size, seals);
}

static void run_step(struct client client, char *step, const sigset_t *go)
{
        pthread_t thread;

        if (step[0] == '+') {
                if (pthread_create(&thread, NULL, run_thread, step + 1) != 0 ||
                    pthread_join(thread, NULL) != 0)
                        errx(1, "cannot run a thread");
        } else if (strcmp(step, "nap") == 0) {
                PMUD_REGION_SCOPE(client.region);
                usleep(20000);
        } else if (strcmp(step, "drop") == 0) {
                PMUD_REGION_SCOPE(client.region);
                pmud_write(client.lease, 0, 0);
        } else if (strcmp(step, "crash") == 0) {
                PMUD_REGION_SCOPE(client.region);
                raise(SIGKILL);
        } else if (strcmp(step, "wait") == 0) {
                puts("waiting");
                sigwait(go, &(int){ 0 });
        } else if (strcmp(step, "reset") == 0)
                pmud_region_reset(client.region);
        else if (strncmp(step, "more=", 5) == 0)
                open_more(client.lease, strtoul(step + 5, NULL, 10));
        else if (strncmp(step, "name=", 5) == 0)
                pthread_setname_np(pthread_self(), step + 5);
        else if (strcmp(step, "scribble") == 0)
                scribble(client);
        else if (strcmp(step, "shrink") == 0)
                shrink();
        else
                run_spans(client.region, step);
}

int main(int argc, char **argv)
{
        struct client client;
        sigset_t go;

        if (argc < 4)
                errx(2, "usage: spans EVENTS LABEL REGION STEP...");
        events = argv[1];
        label = argv[2];
        name = argv[3];
        setlinebuf(stdout);
        sigemptyset(&go);
        sigaddset(&go, SIGUSR1);
        sigprocmask(SIG_BLOCK, &go, NULL);

        client = open_client();
        for (int i = 4; i < argc; i++)
                run_step(client, argv[i], &go);
        pmud_lease_close(client.lease);
        return 0;
}
