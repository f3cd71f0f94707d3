/*
 * A client whose counts are known, for release.sh. It uses only what the released headers declare.
 *
 *      known-work faults N     causes N page faults
 *      known-work lease        checks a lease, and leaves 99 spans of 3 faults and one of 9 in the region
 *                              "work"; at SIGUSR1 adds the region "late", and makes the file "region-added"
 *      known-work feed         checks a feed; at SIGUSR1 checks it again, and makes the file "feed-advanced"
 *      known-work os METHOD    checks the operating system's events against read(2), and that they go by
 * METHOD
 *
 * `lease` and `feed` print their id and go on reading. They exit with 0 once they are revoked.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pmud.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "tests/system/faults.h"

#define PAUSE_US 10000
#define LIFE_SECONDS 300
#define require(condition) \
        ((condition) ? (void)0 : errx(1, "line %d: not true: %s; %s", __LINE__, #condition, error.message))

enum {
        FAULTS,
        TICKS,
        N_COUNTERS,
};

static const struct pmud_options options = {
        .size = sizeof(options),
        .label = "known",
        .timeout_ms = 60000,
        .interval_ms = 20,
};
static struct pmud_error error;
static volatile sig_atomic_t asked_again;

static void print_id(uint64_t id)
{
        printf("%llu\n", (unsigned long long)id);
        fflush(stdout);
}

static __attribute__((noinline)) uint64_t faults_counted(struct pmud_lease *lease, size_t faults)
{
        uint64_t before[PMUD_MAX_EVENTS] = { 0 }, after[PMUD_MAX_EVENTS] = { 0 };

        require(pmud_read(lease, before) == 0);
        cause_faults(faults);
        require(pmud_read(lease, after) == 0);
        require(after[TICKS] > before[TICKS]);
        return after[FAULTS] - before[FAULTS];
}

static void check_region(struct pmud_lease *lease)
{
        struct pmud_summary *summary;
        struct pmud_region *region;

        /* An empty region comes first, so that "work" is not at the start of a file that they share. */
        require(pmud_region_open(&region, lease, "idle", &error) == 0);
        require(pmud_region_open(&region, lease, "work", &error) == 0);
        /* The first round takes the faults of the code itself. */
        for (unsigned round = 0; round < 2; round++) {
                pmud_region_reset(region);
                for (unsigned i = 0; i < 100; i++) {
                        pmud_region_begin(region);
                        cause_faults(i == 50 ? 9 : 3);
                        pmud_region_end(region);
                }
        }
        require(pmud_summary_new(&summary) == 0 && pmud_summary_add(summary, region, FAULTS) == 0);
        require(pmud_summary_count(summary) == 100 && pmud_summary_sum(summary) == 99 * 3 + 9);
        pmud_summary_free(summary);
}

/*
 * A lease of ticks alone is read by the code that the headers inline, from memory that the library lays out.
 */
static void check_inline_read(void)
{
        uint64_t value = 0, start, end;
        struct pmud_lease *lease;

        require(pmud_lease_open(&lease, "ticks", &options, &error) == 0 && pmud_lease_is_inline(lease));
        start = pmud_ticks();
        require(pmud_write(lease, 0, 1000) == 0);
        usleep(PAUSE_US);
        require(pmud_read_one(lease, 0, &value) == 0);
        end = pmud_ticks();
        require(value > 1000 && value - 1000 <= end - start);
        pmud_lease_close(lease);
}

/* Each count over a span lies between what read(2) gives for a span inside it and for one around it. */
static int check_os_events(const char *method)
{
        const char *events = "page-faults,context-switches,cpu-migrations,task-clock";
        struct pmud_options by_read = options;
        struct pmud_counter counter = { .size = sizeof(counter) };
        struct pmud_lease *lease, *kernel;
        struct pmud_summary *summary;
        struct pmud_region *region;

        by_read.flags = PMUD_NO_INLINE;
        require(pmud_lease_open(&kernel, events, &by_read, &error) == 0);
        require(pmud_lease_open(&lease, events, &options, &error) == 0);
        require(pmud_lease_describe(lease, FAULTS, &counter) == 0 && strcmp(counter.method, method) == 0);
        require(pmud_region_open(&region, lease, "os", &error) == 0 && pmud_summary_new(&summary) == 0);

        for (unsigned round = 0; round < 50; round++) {
                uint64_t outer[2][PMUD_MAX_EVENTS], inner[2][PMUD_MAX_EVENTS], own[2][PMUD_MAX_EVENTS];

                /* task-clock may lag by a part of the last switch, so there is one between any two spans'
                 * ends. */
                require(pmud_read(kernel, outer[0]) == 0 && usleep(100) == 0 &&
                        pmud_read(lease, own[0]) == 0);
                pmud_region_reset(region);
                pmud_region_begin(region);
                require(pmud_read(kernel, inner[0]) == 0);
                cause_faults(20 * round);
                usleep(100);
                require(pmud_read(kernel, inner[1]) == 0 && usleep(100) == 0);
                pmud_region_end(region);
                for (unsigned i = 0; i < 4; i++)
                        require(pmud_read_one(lease, i, &own[1][i]) == 0);
                require(pmud_read(kernel, outer[1]) == 0);

                for (unsigned i = 0; i < 4; i++) {
                        uint64_t least = inner[1][i] - inner[0][i], most = outer[1][i] - outer[0][i];

                        pmud_summary_clear(summary);
                        require(pmud_summary_add(summary, region, i) == 0 &&
                                pmud_summary_count(summary) == 1);
                        require(least <= pmud_summary_sum(summary) &&
                                pmud_summary_sum(summary) <= own[1][i] - own[0][i]);
                        require(own[1][i] - own[0][i] <= most);
                }
        }
        return 0;
}

static void ask_again(int signal)
{
        asked_again = signal;
}

static void add_late_region(struct pmud_lease *lease)
{
        struct pmud_region *region;

        require(pmud_region_open(&region, lease, "late", &error) == 0);
        pmud_region_begin(region);
        pmud_region_end(region);
        require(close(creat("region-added", 0644)) == 0);
}

static int hold_lease(void)
{
        struct pmud_counter counter = { .size = sizeof(counter) };
        uint64_t values[PMUD_MAX_EVENTS];
        struct pmud_lease *lease;
        int r;

        signal(SIGUSR1, ask_again);
        check_inline_read();
        require(pmud_lease_open(&lease, "page-faults,ticks", &options, &error) == 0);
        require(pmud_lease_counters(lease) == N_COUNTERS &&
                pmud_lease_describe(lease, FAULTS, &counter) == 0);
        require(strcmp(counter.name, "page-faults") == 0);
        require(strcmp(counter.method, pmud_lease_is_inline(lease) ? "ring" : "read") == 0);
        faults_counted(lease, 1); /* takes the faults of the code itself */
        require(faults_counted(lease, 250) == 250);
        check_region(lease);

        print_id(pmud_lease_id(lease));
        for (; (r = pmud_read(lease, values)) == 0; usleep(PAUSE_US))
                if (asked_again) {
                        asked_again = 0;
                        add_late_region(lease);
                }
        require(r == -ECANCELED);
        return 0;
}

/* cpu-clock counts each CPU's nanoseconds, so it follows the samples' own times. A sample may be held up. */
static void check_feed(struct pmud_feed *feed)
{
        double cpus = (double)sysconf(_SC_NPROCESSORS_ONLN), share = 0;

        for (unsigned tries = 0; tries < 50 && !(share > 0.98 && share < 1.02); tries++) {
                uint64_t totals[2], times[2];

                require(pmud_feed_refresh(feed, &error) == 0);
                if (pmud_feed_read(feed, &totals[0], &times[0]) != 0)
                        continue;
                usleep(10 * PAUSE_US);
                if (pmud_feed_read(feed, &totals[1], &times[1]) == 0 && times[1] > times[0])
                        share = (double)(totals[1] - totals[0]) / (double)(times[1] - times[0]) / cpus;
        }
        require(share > 0.98 && share < 1.02);
}

static int hold_feed(void)
{
        uint64_t total, last = 0;
        struct pmud_feed *feed;
        int r;

        signal(SIGUSR1, ask_again);
        require(pmud_feed_open(&feed, "cpu-clock", &options, &error) == 0);
        check_feed(feed);

        print_id(pmud_feed_id(feed));
        for (; (r = pmud_feed_read(feed, &total, NULL)) != -ECANCELED; usleep(PAUSE_US)) {
                require(r >= 0 || r == -EAGAIN || r == -ESTALE);
                if (r >= 0) {
                        require(total >= last);
                        last = total;
                }
                if (asked_again) {
                        asked_again = 0;
                        check_feed(feed);
                        require(close(creat("feed-advanced", 0644)) == 0);
                }
        }
        return 0;
}

int main(int argc, char **argv)
{
        alarm(LIFE_SECONDS);
        if (argc == 2 && strcmp(argv[1], "lease") == 0)
                return hold_lease();
        if (argc == 2 && strcmp(argv[1], "feed") == 0)
                return hold_feed();
        if (argc == 3 && strcmp(argv[1], "os") == 0)
                return check_os_events(argv[2]);
        if (argc != 3 || strcmp(argv[1], "faults") != 0)
                errx(2, "usage: known-work lease | feed | faults N | os METHOD");
        cause_faults(strtoul(argv[2], NULL, 10));
        return 0;
}
