/* What one user may hold: each quota, and what gives way under it. */
#include "tests/system/crowd.h"

#define FEED "cpu-clock"

static void start_with_quota(const char *line)
{
        if (geteuid() != 0)
                skip("only root can play other users");
        spawn_instance(text("[quota]\n%s\n", line), NULL);
        await_instance();
}

static void check_quota_refusal(const struct pmud_error *error, const char *key)
{
        check_equal(error->code, -EDQUOT);
        check_text(error->reason, "quota");
        check_contains(error->message, text("`%s` under [quota]", key));
}

static void refuse_region(struct pmud_lease *lease, const char *key)
{
        struct pmud_region *region;
        struct pmud_error error;

        check_equal(pmud_region_open(&region, lease, "more", &error), -EDQUOT);
        check_quota_refusal(&error, key);
}

static void serve_bob(void *unused)
{
        become(BOB);
        open_with_regions("ticks", 1);
        must_subscribe(FEED, 0);
}

static void connections_are_limited(void)
{
        start_with_quota("connections = 2");
        pid_t bob = start_child(serve_bob, NULL);

        become(ALICE);
        int first = wire_connect();
        wire_connect();
        check_quota_refusal(must_refuse("ticks", 0, -EDQUOT), "connections");
        await_child(bob);
        close(first);
        check_soon(pmud_lease_open(&(struct pmud_lease *){ NULL }, "ticks", NULL, NULL) == 0);
}

static void leases_and_feeds_are_limited(void)
{
        start_with_quota("leases = 1\nfeeds = 1");
        struct pmud_lease *lease = must_open("ticks", 0);
        struct pmud_feed *feed = must_subscribe(FEED, 0);

        check_quota_refusal(must_refuse("ticks", 0, -EDQUOT), "leases");
        check_quota_refusal(must_refuse_feed(FEED, -EDQUOT), "feeds");
        in_child(serve_bob, NULL);
        pmud_lease_close(lease);
        pmud_feed_close(feed);
        must_open("ticks", 0);
        must_subscribe(FEED, 0);
}

/* A lease takes two pages. */
static void start_with_room_for(unsigned leases, size_t bytes_of_files)
{
        start_with_quota(text("memory = %zu", (size_t)getpagesize() * 2 * leases + bytes_of_files));
}

static void live_regions_fill_the_memory(void)
{
        start_with_room_for(2, file_memory(100));
        struct pmud_lease *lease = must_open("ticks", 0);

        open_with_regions("ticks", 100);
        refuse_region(lease, "memory");
        check_quota_refusal(must_refuse("ticks", 0, -EDQUOT), "memory");
        check_quota_refusal(must_refuse_feed(FEED, -EDQUOT), "memory");
        check_numbered_regions(100);
        in_child(serve_bob, NULL);
}

static void a_refused_region_is_served_once_there_is_room(void)
{
        start_with_room_for(2, file_memory(3));
        struct pmud_lease *lease = must_open("ticks", 0), *other = open_with_regions("ticks", 3);

        refuse_region(lease, "memory");
        pmud_lease_close(other);
        open_numbered(lease, 1);
        check_numbered_regions(1);
}

static const char *names_kept(void)
{
        return output_of("$PMUCTL regions --merge --json 2>/dev/null | "
                         "jq -r 'map(.region // \"and \\(.lost) lost\") | join(\" \")'");
}

/* Fills the memory to the last byte with a live lease, and ended regions named 1 to `count`. */
static void fill_with_ended_regions(unsigned count)
{
        start_with_room_for(1, count * file_memory(1));
        for (unsigned i = 0; i < count; i++) {
                struct pmud_lease *lease = must_open("ticks", 0);

                open_numbered(lease, i + 1);
                pmud_lease_close(lease);
        }
        must_open("ticks", 0);
}

static void ended_regions_give_way_to_a_lease_oldest_first(void)
{
        fill_with_ended_regions(4);
        check_text(names_kept(), "1 2 3 4");
        must_open("ticks", 0);
        /* With large pages, a file takes less than a lease. */
        check_text(names_kept(),
                   file_memory(1) >= 2 * (size_t)getpagesize() ? "2 3 4 and 1 lost" : "3 4 and 2 lost");
}

static void ended_regions_give_way_to_a_feed(void)
{
        fill_with_ended_regions(2 + sysconf(_SC_NPROCESSORS_CONF));
        must_subscribe(FEED, 0);
        check(strncmp(names_kept(), "1 ", 2) != 0);
}

static void ended_regions_stay_if_they_would_not_make_room(void)
{
        start_with_room_for(1, file_memory(1) + file_memory(0));
        pmud_lease_close(open_with_regions("ticks", 1));
        open_with_regions("ticks", 3);
        check_quota_refusal(must_refuse("ticks", 0, -EDQUOT), "memory");
        check_equal(list_regions(0).files, 2);
}

static void region_files_are_limited(void)
{
        start_with_quota("region-files = 1");
        struct pmud_lease *first = open_with_regions("ticks", 50), *second = must_open("ticks", 0);

        refuse_region(second, "region-files");
        check_text(output_of("$PMUCTL status --json | jq .accounts[0].region_files"), "1");
        in_child(serve_bob, NULL);
        pmud_lease_close(first);
        open_numbered(second, 1);
}

static void the_default_holds_256_leases_of_50_regions_and_4_counters(void)
{
        start_instance();
        for (int i = 0; i < 256; i++) {
                struct pmud_lease *lease = must_open("ticks,ticks,ticks,ticks", 0);

                for (int number = 0; number < 50; number++)
                        check_equal(pmud_region_open(&(struct pmud_region *){ NULL }, lease,
                                                     text("%d", number), NULL),
                                    0);
        }
        check_equal(daemon_status()->regions, 256 * 50);
        check_equal(count_fds(daemon_pid, "pmud-region"), 256);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(connections_are_limited),
                SYSTEM_CASE(leases_and_feeds_are_limited),
                SYSTEM_CASE(live_regions_fill_the_memory),
                SYSTEM_CASE(a_refused_region_is_served_once_there_is_room),
                SYSTEM_CASE(ended_regions_give_way_to_a_lease_oldest_first),
                SYSTEM_CASE(ended_regions_give_way_to_a_feed),
                SYSTEM_CASE(ended_regions_stay_if_they_would_not_make_room),
                SYSTEM_CASE(region_files_are_limited),
                SYSTEM_CASE(the_default_holds_256_leases_of_50_regions_and_4_counters),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
