/* A program may close every fd and reuse the numbers. The library must then leave those files alone. */
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/library/library.h"

#define FIRST_FD 3
#define END_FD 32

static const char contents[] = "the program's own text, long enough to pass for a reading";

/* Closes the library's fds, and puts a file in each place. */
static void reuse_fds(void)
{
        for (int fd = FIRST_FD; fd < END_FD; fd++)
                close(fd);
        for (int fd = FIRST_FD; fd < END_FD; fd++) {
                check_equal(memfd_create("own", 0), fd);
                check_equal(pwrite(fd, contents, sizeof(contents), 0), sizeof(contents));
        }
}

static void check_files_untouched(void)
{
        for (int fd = FIRST_FD; fd < END_FD; fd++)
                check_equal(lseek(fd, 0, SEEK_CUR), 0);
}

static void every_call_fails_and_no_file_is_touched(void)
{
        need_own_counts();

        struct pmud_lease *lease = must_open("page-faults,task-clock", PMUD_NO_INLINE);
        struct pmud_region *region = must_open_region(lease, "span");
        uint64_t values[2];

        pmud_region_begin(region);
        reuse_fds();
        check_equal(pmud_read(lease, values), -EBADF);
        check_equal(pmud_read_one(lease, 1, values), -EBADF);
        check_equal(pmud_write(lease, 0, 1), -EBADF);
        check_equal(pmud_stop(lease), -EBADF);
        check_equal(pmud_lease_recover(lease), -EBADF);
        pmud_region_end(region);
        check_spans(region, 0, 1);
        pmud_lease_close(lease);
        check_files_untouched();
        check_served();
}

static void close_after_reuse(void *lease)
{
        reuse_fds();
        pmud_lease_close(lease);
        check_files_untouched();
}

static void a_close_in_a_child_leaves_its_files_open(void)
{
        need_own_counts();

        struct pmud_lease *lease = must_open("page-faults", PMUD_NO_INLINE);
        in_child(close_after_reuse, lease);
        must_read(lease, 0);
        pmud_lease_close(lease);
}

static void another_leases_event_does_not_pass_for_ours(void)
{
        need_own_counts();

        struct pmud_lease *first = must_open("page-faults", PMUD_NO_INLINE);
        struct pmud_lease *second = must_open("task-clock", PMUD_NO_INLINE);
        uint64_t value;
        int fds[2];

        check_equal(find_perf_fds(fds, 2), 2);
        check_call(dup2(fds[1], fds[0]));
        check_equal(pmud_read(first, &value), -EBADF);
        pmud_lease_close(first);
        check_call(fcntl(fds[0], F_GETFD));
        value = must_read(second, 0);
        check(must_read(second, 0) > value);
        pmud_lease_close(second);
}

static void open_and_reuse(void *lease)
{
        *(struct pmud_lease **)lease = must_open("page-faults", PMUD_NO_INLINE);
        reuse_fds();
}

static void a_threads_end_leaves_the_files_open(void)
{
        struct pmud_lease *lease;

        need_own_counts();
        in_thread(open_and_reuse, &lease);
        check_files_untouched();
        pmud_lease_close(lease);
        check_files_untouched();
}

static void a_feed_leaves_the_sockets_successor_alone(void)
{
        need_tsc_feed();

        struct pmud_feed *feed = must_subscribe(TSC, 10);
        struct pmud_lease *lease = must_open("ticks", 0);

        reuse_fds();
        check_soon(pmud_feed_refresh(feed, NULL) == -ECANCELED); /* it ends with its connection */
        must_open_region(lease, "late");
        pmud_feed_close(feed);
        pmud_lease_close(lease);
        check_files_untouched();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                DAEMON_CASE(every_call_fails_and_no_file_is_touched),
                DAEMON_CASE(a_close_in_a_child_leaves_its_files_open),
                DAEMON_CASE(another_leases_event_does_not_pass_for_ours),
                DAEMON_CASE(a_threads_end_leaves_the_files_open),
                DAEMON_CASE(a_feed_leaves_the_sockets_successor_alone),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
