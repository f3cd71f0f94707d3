/* Regions that share a file: how many files they take, and restarts. */
#include <sys/resource.h>

#include "proto/connection.h"
#include "proto/page.h"
#include "tests/system/crowd.h"

static void a_lease_with_all_its_regions_takes_three_files(void)
{
        start_instance();
        struct pmud_lease *lease = must_open("ticks", 0);
        unsigned pages = count_pages(getpid());

        for (unsigned number = 1; number <= 1024; number++)
                open_numbered(lease, number);
        check_equal(pmud_region_open(&(struct pmud_region *){ NULL }, lease, "more", NULL), -E2BIG);
        check_soon(count_fds(daemon_pid, "pmud-region") ==
                   3); /* a refused file is closed on another thread */
        check_equal(count_fds(getpid(), "pmud-region"), 0);
        check_equal(count_pages(getpid()) - pages, 3);
        check_numbered_regions(1024);
}

static void a_limit_on_the_size_of_files_is_kept(void)
{
        start_instance();
        check_call(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 2 * region_memory(1), RLIM_INFINITY }));
        open_with_regions("ticks", 3);
        check_numbered_regions(3);
}

static void regions_outlive_crashes_and_their_files_go_on_filling(void)
{
        start_with_fd_store();
        struct pmud_lease *first = must_open("page-faults", 0), *second = must_open("page-faults", 0);

        /* In turns, so that the order of the files is not that of the regions; and more than one reply lists.
         */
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
        check_text(output_of("$PMUCTL regions --merge --json | jq 'map(.count) | add'"), "10201");
        /* Four files, and the copies that their shelf keeps. */
        check_equal(count_fds(nth_daemon(3), "pmud-region"), 2 * 4);
}

static Pmud__Wire__Ref open_by_wire(void)
{
        static struct frame grant; /* with the lease's counters */
        CLEANUP(closep) int socket = wire_connect();
        const Pmud__Wire__Reply *reply = wire_open(socket, "page-faults", gettid(), &grant);

        check(reply->grant);
        return grant_ref(reply->grant);
}

/* Returns the refusal's code, or 0. */
static int add_by_wire(Pmud__Wire__Ref lease, char *name, int fd, uint32_t file, uint64_t offset)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        CLEANUP(closep) int socket = wire_connect();
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__AddRegion add = PMUD__WIRE__ADD_REGION__INIT;
        const Pmud__Wire__Reply *reply;

        add.lease = &lease;
        add.name = name;
        add.has_file = add.has_offset = true;
        add.file = file;
        add.offset = offset;
        request.body_case = PMUD__WIRE__REQUEST__BODY_ADD_REGION;
        request.add_region = &add;
        wire_send(socket, &request, fd);
        check(reply = wire_receive(socket, &frame));
        return pmud_reply_error(reply, NULL);
}

static int make_file(size_t size)
{
        void *start;
        int fd = pmud_page_create(&start, "pmud-region", size, NULL);

        check_call(fd);
        return fd;
}

static unsigned regions_listed(void)
{
        return strtoul(output_of("$PMUCTL regions --json | jq length"), NULL, 10);
}

/* The library sends a request again when the daemon has died without answering, maybe after it saved the
 * region. */
static void a_page_that_is_sent_again_after_a_crash_counts_once(void)
{
        start_with_fd_store();
        Pmud__Wire__Ref lease = open_by_wire();
        int file = make_file(2 * region_memory(1));

        for (unsigned round = 1; round <= 2; round++) {
                check_equal(add_by_wire(lease, "rx", file, 1, 0), 0);
                check_equal(add_by_wire(lease, "tx", -1, 1, region_memory(1)), 0);
                crash_daemon(round);
                check_equal(regions_listed(), 2);
        }
}

static void a_page_must_have_a_place_of_its_own_in_a_known_file(void)
{
        need_own_counts();
        start_instance();
        Pmud__Wire__Ref lease = open_by_wire();
        size_t stride = region_memory(1);

        check_equal(add_by_wire(lease, "rx", make_file(2 * stride), 1, 0), 0);
        check_equal(add_by_wire(lease, "taken", -1, 1, 0), -EINVAL);
        check_equal(add_by_wire(lease, "overlaps", -1, 1, sizeof(uint64_t)), -EINVAL);
        check_equal(add_by_wire(lease, "beyond", -1, 1, 2 * stride), -EINVAL);
        check_equal(add_by_wire(lease, "wraps", -1, 1, 0 - (uint64_t)stride), -EINVAL);
        check_equal(add_by_wire(lease, "unknown", -1, 2, stride), -EINVAL);
        check_equal(add_by_wire(lease, "huge", make_file(1025 * stride), 2, 0), -EINVAL);
        check_equal(regions_listed(), 1);
        check_equal(count_fds(daemon_pid, "pmud-region"), 1);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_lease_with_all_its_regions_takes_three_files),
                SYSTEM_CASE(a_limit_on_the_size_of_files_is_kept),
                SYSTEM_CASE(regions_outlive_crashes_and_their_files_go_on_filling),
                SYSTEM_CASE(a_page_that_is_sent_again_after_a_crash_counts_once),
                SYSTEM_CASE(a_page_must_have_a_place_of_its_own_in_a_known_file),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
