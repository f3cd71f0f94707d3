/* The region file of a lease: which files the daemon takes, and restarts. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "proto/connection.h"
#include "proto/page.h"
#include "tests/system/crowd.h"

static void a_lease_with_all_its_regions_takes_one_file(void)
{
        start_instance();
        struct pmud_lease *lease = must_open("ticks", 0);

        for (unsigned number = 1; number <= 1024; number++)
                open_numbered(lease, number);
        check_equal(pmud_region_open(&(struct pmud_region *){ NULL }, lease, "more", NULL), -E2BIG);
        check_equal(count_fds(daemon_pid, "pmud-region"), 1);
        check_equal(count_fds(getpid(), "pmud-region"), 0);
        check_equal(daemon_status()->regions, 1024);
        check_numbered_regions(1024);
}

static const char *merged_spans(void)
{
        return output_of("$PMUCTL regions --merge --json | jq 'map(.count) | add'");
}

/* As in a server with a thread for each connection. */
static void no_span_of_many_ended_leases_is_lost(void)
{
        start_instance();
        for (unsigned i = 0; i < 1100; i++) {
                struct pmud_lease *lease = must_open("ticks", 0);

                open_numbered(lease, 1);
                pmud_lease_close(lease);
        }
        check_text(merged_spans(), "1100");
        check_soon(list_regions(0).files == 1024 + 1);
        check_text(merged_spans(), "1100");
}

static void a_limit_on_the_size_of_files_is_kept(void)
{
        start_instance();
        check_call(
                setrlimit(RLIMIT_FSIZE, &(struct rlimit){ file_memory(3) + getpagesize(), RLIM_INFINITY }));
        open_with_regions("ticks", 3);
        check_numbered_regions(3);
}

static void regions_outlive_crashes_and_their_files_go_on_filling(void)
{
        start_with_fd_store();
        struct pmud_lease *first = must_open("page-faults", 0), *second = must_open("page-faults", 0);

        for (unsigned number = 1; number <= 100; number++) {
                open_numbered(first, number);
                open_numbered(second, number);
        }
        crash_daemon(1);
        check_numbered_regions(200);

        open_numbered(first, 101);
        pmud_lease_close(second);
        crash_daemon(2);
        check_numbered_regions(101);
        check_text(merged_spans(), "10201");
        /* Two files, and the copies that their fd batch keeps. */
        check_equal(count_fds(nth_daemon(3), "pmud-region"), 2 * 2);
}

static Pmud__Wire__Ref open_by_wire(void)
{
        static struct frame grant; /* with the lease's counters */
        CLEANUP(closep) int socket = wire_connect();
        const Pmud__Wire__Reply *reply = wire_open(socket, "page-faults", gettid(), &grant);

        check(reply->grant);
        return grant_ref(reply->grant);
}

/* The library sends a request again when the daemon has died without answering, maybe after it saved the
 * file. */
static void a_file_that_is_sent_again_after_a_crash_counts_once(void)
{
        struct region_file_header *header;

        start_with_fd_store();
        Pmud__Wire__Ref lease = open_by_wire();
        int file = make_region_file(&header);

        for (unsigned round = 1; round <= 2; round++) {
                check_equal(share_by_wire(&lease, file), 0);
                crash_daemon(round);
                check_equal(list_regions(0).files, 1);
                check_equal(list_regions(0).live_files, 1);
        }
}

static int make_memfd(off_t size, int seals)
{
        int fd = memfd_create("pmud-test", MFD_CLOEXEC | MFD_ALLOW_SEALING);

        check_call(ftruncate(fd, size));
        check_call(fcntl(fd, F_ADD_SEALS, seals));
        return fd;
}

static void only_a_writable_memfd_that_cannot_shrink_is_taken(void)
{
        const int fixed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
        struct region_file_header *header;

        need_own_counts();
        start_instance();

        Pmud__Wire__Ref lease = open_by_wire();
        int sound = make_region_file(&header);
        int bad[] = {
                -1,
                open("/dev/zero", O_RDWR | O_CLOEXEC),
                open(text("/proc/self/fd/%d", sound), O_RDONLY | O_CLOEXEC),
                make_memfd(REGION_FILE_HEADER_SIZE, fixed & ~F_SEAL_SHRINK),
                make_memfd(REGION_FILE_HEADER_SIZE, fixed | F_SEAL_FUTURE_WRITE),
                make_memfd(REGION_FILE_HEADER_SIZE - 1, fixed),
        };
        for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
                check_equal(share_by_wire(&lease, bad[i]), -EINVAL);
                check_equal(share_by_wire(NULL, bad[i]), -EINVAL);
        }
        check_equal(share_by_wire(&lease, sound), 0);
        check_equal(list_regions(0).files, 1);
        check_soon(count_fds(daemon_pid, "memfd:pmud-test") == 1);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_lease_with_all_its_regions_takes_one_file),
                SYSTEM_CASE(no_span_of_many_ended_leases_is_lost),
                SYSTEM_CASE(a_limit_on_the_size_of_files_is_kept),
                SYSTEM_CASE(regions_outlive_crashes_and_their_files_go_on_filling),
                SYSTEM_CASE(a_file_that_is_sent_again_after_a_crash_counts_once),
                SYSTEM_CASE(only_a_writable_memfd_that_cannot_shrink_is_taken),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
