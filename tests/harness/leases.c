#include <sys/ioctl.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

struct pmud_options patient_options(unsigned flags)
{
        return (struct pmud_options){
                .size = sizeof(struct pmud_options),
                .flags = flags,
                .timeout_ms = PATIENCE_MS,
        };
}

static void check_outcome(const char *events, int got, int wanted, const struct pmud_error *error)
{
        if (got != wanted || (got < 0 && error->code != got))
                fail("opening %s gave %d, not %d: %s", events, got, wanted,
                     got < 0 ? error->message : "granted");
}

struct pmud_lease *must_open(const char *events, unsigned flags)
{
        struct pmud_options options = patient_options(flags);
        struct pmud_lease *lease;
        struct pmud_error error;

        check_outcome(events, pmud_lease_open(&lease, events, &options, &error), 0, &error);
        return lease;
}

const struct pmud_error *must_refuse(const char *events, unsigned flags, int code)
{
        static _Thread_local struct pmud_error error;
        struct pmud_options options = patient_options(flags);
        struct pmud_lease *lease;

        check_outcome(events, pmud_lease_open(&lease, events, &options, &error), code, &error);
        check(!lease);
        return &error;
}

uint64_t must_read(struct pmud_lease *lease, unsigned counter)
{
        uint64_t value = 0;
        int r = pmud_read_one(lease, counter, &value);

        if (r != 0)
                fail("a read of counter %u gave %d", counter, r);
        return value;
}

struct pmud_counter must_describe(const struct pmud_lease *lease, unsigned counter)
{
        struct pmud_counter description = { .size = sizeof(description) };

        check_equal(pmud_lease_describe(lease, counter, &description), 0);
        return description;
}

__attribute__((noinline)) uint64_t least_count(struct pmud_lease *lease, unsigned counter,
                                               unsigned long turns)
{
        uint64_t least = UINT64_MAX;

        for (int run = 0; run < 20; run++) {
                uint64_t start = must_read(lease, counter), span;

                spin(turns);
                span = must_read(lease, counter) - start;
                if (span < least)
                        least = span;
        }
        return least;
}

void check_counts_exactly(struct pmud_lease *lease, unsigned counter)
{
        check_equal(least_count(lease, counter, 16000) - least_count(lease, counter, 1000),
                    15000 * SPIN_LENGTH);
}

void check_against_kernel(struct pmud_lease *lease)
{
        int fds[8];
        unsigned n_fds = find_perf_fds(fds, ARRAY_SIZE(fds));

        check(n_fds > 0);
        for (int run = 0; run < 20; run++) {
                uint64_t outer = kernel_count(fds, n_fds), counted = must_read(lease, 0);
                uint64_t inner = kernel_count(fds, n_fds);

                spin(200000);
                if (run % 2)
                        sleep_ms(1);
                inner = kernel_count(fds, n_fds) - inner;
                counted = must_read(lease, 0) - counted;
                outer = kernel_count(fds, n_fds) - outer;
                check(inner > 0);
                check_range(counted, inner, outer);
        }
}

unsigned find_perf_fds(int *fds, unsigned max)
{
        unsigned n = 0;
        uint64_t id;

        for (int fd = 3; fd < 128; fd++)
                if (ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0) {
                        check(n < max);
                        fds[n++] = fd;
                }
        return n;
}

uint64_t kernel_count(const int *fds, unsigned n_fds)
{
        uint64_t sum = 0, record[4];

        for (unsigned i = 0; i < n_fds; i++) {
                check(read(fds[i], record, sizeof(record)) >= (ssize_t)sizeof(record[0]));
                sum += record[0];
        }
        return sum;
}

struct tally read_while_root_is_busy(struct pmud_lease *lease)
{
        struct tally tally = { 0 };
        uint64_t last = 0, value = 0;
        bool lost = false;

        for (; root_is_busy(); tally.reads++) {
                int r = pmud_read_one(lease, 0, &value);

                if (r == -EBUSY) {
                        tally.busy++;
                        lost = true;
                        continue;
                }
                if (r != PMUD_GAP && (r != 0 || lost))
                        fail("read %lu gave %d%s", tally.reads, r, lost ? " after -EBUSY" : "");
                if (value < last || value > INT64_MAX)
                        fail("read %lu (result %d) went from %ju to %ju", tally.reads, r, (uintmax_t)last,
                             (uintmax_t)value);
                tally.gaps += r == PMUD_GAP;
                last = value;
                lost = false;
        }
        return tally;
}

int read_when_back(struct pmud_lease *lease, uint64_t *values)
{
        int r;

        check_soon((r = pmud_read(lease, values)) != -EBUSY);
        return r;
}

struct pmud_feed *must_subscribe(const char *events, unsigned interval_ms)
{
        struct pmud_options options = patient_options(0);
        struct pmud_error error;
        struct pmud_feed *feed;

        options.interval_ms = interval_ms;
        check_outcome(events, pmud_feed_open(&feed, events, &options, &error), 0, &error);
        return feed;
}

const struct pmud_error *must_refuse_feed(const char *events, int code)
{
        static _Thread_local struct pmud_error error;
        struct pmud_options options = patient_options(0);
        struct pmud_feed *feed;

        check_outcome(events, pmud_feed_open(&feed, events, &options, &error), code, &error);
        check(!feed);
        return &error;
}
