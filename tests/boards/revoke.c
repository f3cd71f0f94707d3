/* pmuctl revoke, against a busy reader and against a client that will not let go. */
#include <sys/ioctl.h>
#include <sys/pidfd.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

static void revoke_lease(void *id)
{
        move_to(0, nth_cpu(0));
        output_of("pmuctl revoke %ju", (uintmax_t) * (uint64_t *)id);
}

/* The first read after pmuctl has returned is the last chance. */
static void read_until_revoked(unsigned flags)
{
        /* On a CPU of its own: a context switch would send it down the slow path anyway. */
        move_to(0, nth_cpu(1));
        for (int run = 0; run < 5; run++) {
                struct pmud_lease *lease = must_open("cycles", flags);
                uint64_t id = pmud_lease_id(lease), last = 0, value;
                bool revoked = false;

                root_start(revoke_lease, &id, sizeof(id));
                while (root_is_busy()) {
                        int r = pmud_read_one(lease, 0, &value);

                        revoked |= r == -ECANCELED;
                        check_equal(r, revoked ? -ECANCELED : 0);
                        if (r == 0) {
                                check(value >= last);
                                last = value;
                        }
                }
                check_equal(pmud_read_one(lease, 0, &value), -ECANCELED);
                check_equal(pmud_read(lease, &value), -ECANCELED);
                check_equal(pmud_lease_recover(lease), -ECANCELED);
                check_equal(leases_held(), 0);
                pmud_lease_close(lease);
        }
}

static void a_busy_reader_sees_it_at_once(void)
{
        read_until_revoked(PMUD_REQUIRE_INLINE | PMUD_NO_GUARD);
}

static void a_busy_reader_sees_it_at_once_by_read(void)
{
        read_until_revoked(PMUD_NO_INLINE);
}

static void enable_all(const int *fds, unsigned n_fds)
{
        for (unsigned i = 0; i < n_fds; i++)
                check_call(ioctl(fds[i], PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP));
}

static void kept_fds_cannot_hurt_a_new_lease_or_feed(void)
{
        struct pmud_lease *lease = must_open(general_events(board_free()), 0);
        uint64_t id = pmud_lease_id(lease), before, after;
        struct pmud_feed *feed;
        int fds[32];
        unsigned n_fds = find_perf_fds(fds, ARRAY_SIZE(fds));

        check_equal(n_fds, board_lease_fds(board_free()));
        as_root(revoke_lease, &id, sizeof(id));
        enable_all(fds, n_fds);
        before = kernel_count(fds, n_fds);
        check(kernel_count(fds, n_fds) > before);

        lease = must_open(general_events(board_free()), PMUD_REQUIRE_INLINE);
        enable_all(fds, n_fds);
        spin(5000000);
        for (unsigned i = 0; i < board_free(); i++)
                check_counts_exactly(lease, i);
        pmud_lease_close(lease);

        feed = must_subscribe("instructions", 0);
        enable_all(fds, n_fds);
        check_equal(pmud_feed_read(feed, &before, NULL), 0);
        spin(10000000);
        check_equal(pmud_feed_refresh(feed, NULL), 0);
        check_equal(pmud_feed_read(feed, &after, NULL), 0);
        check(after - before >= 10000000 * SPIN_LENGTH);
}

/* As systemd's fd store does, for a moment after the daemon has closed its own. */
static void copy_the_daemons_leaders(void *unused)
{
        int daemon = pidfd_open((pid_t)strtol(pmuctl("status", ".pid"), NULL, 10), 0), copies = 0;

        check_call(daemon);
        for (int fd = 3; fd < 128; fd++) {
                int copy = pidfd_getfd(daemon, fd, 0);

                if (copy >= 0 && ioctl(copy, PERF_EVENT_IOC_ID, &(uint64_t){ 0 }) == 0)
                        copies++;
                else
                        closep(&copy);
        }
        check(copies > 0);
}

/* The steps of an inline read, with all that can happen between its check and its instruction. */
static void a_preempted_reader_does_not_trap(void)
{
        /* A CPU stays open to reads after its last inline event has left, until the switch is thrown. */
        root_set(access_switch(), "0");
        root_set(access_switch(), "1");
        move_to(0, nth_cpu(0));

        struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE | PMUD_NO_GUARD);
        uint64_t id = pmud_lease_id(lease), value;
        int fd;

        check_equal(find_perf_fds(&fd, 1), 1);
        kernel_page *page = map_kernel_page(fd);
        check(page && page->index);
        uint32_t index = page->index;

        as_root(copy_the_daemons_leaders, NULL, 0);
        as_root(revoke_lease, &id, sizeof(id));
        move_to(0, nth_cpu(1));
        read_register(index);
        check_equal(pmud_read(lease, &value), -ECANCELED);
}

static void its_thread_gets_the_counters_again_at_once(void)
{
        uint64_t id = pmud_lease_id(must_open(general_events(board_free()), PMUD_REQUIRE_INLINE));

        as_root(copy_the_daemons_leaders, NULL, 0);
        as_root(revoke_lease, &id, sizeof(id));
        check_counts_exactly(must_open(general_events(board_free()), PMUD_REQUIRE_INLINE), board_free() - 1);
}

static const struct test_case cases[] = {
        CASE(a_busy_reader_sees_it_at_once, NOT_EXACT | TWO_CPUS),
        CASE(a_busy_reader_sees_it_at_once_by_read, NOT_EXACT | TWO_CPUS),
        CASE(a_preempted_reader_does_not_trap, BY_NAME | TWO_CPUS),
        CASE(its_thread_gets_the_counters_again_at_once, EXACT),
        CASE(kept_fds_cannot_hurt_a_new_lease_or_feed, EXACT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
