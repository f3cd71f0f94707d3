/*
 * libpmud's handling of replies and of the pages that come with them. The first byte of an input chooses
 * the calls and their flags, and the rest is a script of what the daemon says. No socket is named: connect()
 * is replaced, and hands out one end of a pair that holds the daemon's words already.
 */
#undef NDEBUG
#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "proto/frame.h"
#include "tests/fuzz/script.h"

#include <pmud.h>

#define FDS_MAX (FRAME_MAX_FDS + 40)
#define LEAK_CHECK_EVERY 256

static struct script script;
static int daemon_end = -1;

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size);
int __wrap_ioctl(int fd, unsigned long request, ...);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout);

static int make_file(const void *data, size_t size, unsigned flags)
{
        int fd = memfd_create("fuzz", MFD_CLOEXEC | flags);

        assert(fd >= 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
        return fd;
}

/*
 * Its times rise with each read. Mapped, it is a page with index 0, so no register is ever read. As with a
 * perf event, a ring follows that page, and the ring's head is a multiple of 8.
 */
static int make_counter(void)
{
        uint64_t readings[170][3];

        for (size_t i = 0; i < ARRAY_SIZE(readings); i++)
                readings[i][0] = readings[i][1] = readings[i][2] = 8 * i;

        int fd = make_file(readings, sizeof(readings), MFD_ALLOW_SEALING);
        assert(ftruncate(fd, 2 * (off_t)getpagesize()) == 0);
        return fd;
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size)
{
        int pair[2], fds[FDS_MAX];
        size_t n_fds = 0;

        assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0 && dup2(pair[0], fd) == fd);
        close(pair[0]);
        closep(&daemon_end);
        daemon_end = pair[1];

        for (struct step step; script_next(&script, N_REPLY_VERBS, &step) && step.verb != REPLY_HANG_UP;) {
                if (step.verb == REPLY_PACKET) {
                        script_send(daemon_end, step.data, step.size, fds, n_fds);
                        n_fds = 0;
                } else if (n_fds < FDS_MAX)
                        fds[n_fds++] =
                                step.verb == REPLY_PAGE ? make_file(step.data, step.size, 0) : make_counter();
        }
        while (n_fds > 0)
                close(fds[--n_fds]);
        return shutdown(daemon_end, SHUT_WR);
}

/* A counter is told from a page by having no seal. */
int __wrap_ioctl(int fd, unsigned long request, ...)
{
        if (fcntl(fd, F_GET_SEALS) == 0)
                return 0;
        errno = ENOTTY;
        return -1;
}

/* All that will ever come is there already, so nothing is worth a wait. */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
        return (int)count;
}

static void check_result(int r, const void *handle, const struct pmud_error *error)
{
        assert(r <= 0 && r >= -4095 && (r == 0) == (handle != NULL) && error->code == r);
        assert(strnlen(error->reason, sizeof(error->reason)) < sizeof(error->reason));
        assert(strnlen(error->message, sizeof(error->message)) < sizeof(error->message));
}

static void check_counter(const struct pmud_counter *counter)
{
        assert(strlen(counter->name) < 256 && strlen(counter->pmu) < 64 && strlen(counter->unit) < 32);
        assert(counter->method[0]);
}

static void check_read(int r)
{
        assert(r == 0 || r == PMUD_GAP || r == -EBUSY || r == -ECANCELED || r == -ESTALE);
}

static void use_lease(const struct pmud_options *options)
{
        struct pmud_error error = { 0 };
        struct pmud_region *region;
        struct pmud_lease *lease;
        int r = pmud_lease_open(&lease, "cycles", options, &error);

        check_result(r, lease, &error);
        if (r < 0)
                return;

        unsigned n_counters = pmud_lease_counters(lease);
        CLEANUP(freep) uint64_t *values = malloc(n_counters * sizeof(*values));
        assert(n_counters >= 1 && n_counters <= PMUD_MAX_EVENTS);
        assert(pmud_lease_is_inline(lease) || !(options->flags & PMUD_REQUIRE_INLINE));
        for (unsigned i = 0; i < n_counters; i++) {
                struct pmud_counter counter = { 0 };

                assert(pmud_lease_describe(lease, i, &counter) == 0);
                check_counter(&counter);
                check_read(pmud_read_one(lease, i, values));
        }
        check_read(pmud_stop(lease));
        check_read(pmud_write(lease, 0, 1));
        check_read(pmud_start(lease));
        check_read(pmud_read(lease, values));

        r = pmud_region_open(&region, lease, "region", &error);
        check_result(r, region, &error);
        pmud_region_begin(region);
        pmud_region_end(region);
        pmud_lease_close(lease);
}

static void use_feed(const struct pmud_options *options)
{
        struct pmud_error error = { 0 };
        struct pmud_feed *feed;
        int r = pmud_feed_open(&feed, "cycles", options, &error);

        check_result(r, feed, &error);
        if (r < 0)
                return;

        unsigned n_counters = pmud_feed_counters(feed), n_domains = pmud_feed_domains(feed);
        CLEANUP(freep) uint64_t *totals = malloc(n_counters * sizeof(*totals));
        CLEANUP(freep) uint64_t *values = malloc(n_counters * n_domains * sizeof(*values) + 1);
        uint64_t time_ns, epoch;

        for (unsigned i = 0; i < n_counters; i++) {
                struct pmud_counter counter = { 0 };

                assert(pmud_feed_describe(feed, i, &counter) == 0);
                check_counter(&counter);
        }
        for (unsigned i = 0; i < n_domains; i++)
                if (pmud_feed_domain_counts(feed, i, 0))
                        pmud_feed_domain_id(feed, i);
        check_read(pmud_feed_read(feed, totals, &time_ns));
        check_read(pmud_feed_read_domains(feed, values, &time_ns, &epoch));

        CLEANUP(freep) uint64_t *epochs = calloc(n_domains + 1, sizeof(*epochs));
        CLEANUP(freep) int *statuses = calloc(n_domains + 1, sizeof(*statuses));
        assert(epochs && statuses);
        check_read(pmud_feed_read_each(feed, values, &time_ns, statuses, epochs));
        assert(pmud_feed_refresh(feed, &error) <= 0);
        pmud_feed_close(feed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        static const unsigned flags[] = { 0, PMUD_REQUIRE_INLINE, PMUD_NO_RECOVER, PMUD_NO_GUARD };
        static unsigned runs;

        if (size == 0)
                return 0;

        struct pmud_options options = { .flags = flags[data[0] >> 1 & 3],
                                        .socket = "unused",
                                        .timeout_ms = 30000 };
        size_t fds = count_fds();

        script = (struct script){ data + 1, size - 1 };
        (data[0] & 1 ? use_feed : use_lease)(&options);
        closep(&daemon_end);
        assert(count_fds() == fds);
        assert(runs++ % LEAK_CHECK_EVERY != 0 || count_shared_mappings() == 0);
        return 0;
}
