/* The fd store: what it asks of systemd, what outlives the daemon in it, and each user's share. */
#include <libgen.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "daemon/store/store.h"
#include "tests/system/crowd.h"

#define FDS_PER_LEASE 3
/* More leases than two fd batches hold. */
#define MANY 200

static unsigned count_lines(const char *file)
{
        return strtoul(output_of("wc -l <%s/%s", dirname((char *)text("%s", wire_socket_path())), file), NULL,
                       10);
}

static void stop_nth_daemon(unsigned n)
{
        check_call(kill(nth_daemon(n), SIGTERM));
        nth_daemon(n + 1);
}

/* Fds in a batch count against the limit of each process of the daemon's user, which here is the test's. */
static void start(void)
{
        struct rlimit limit;

        check_call(getrlimit(RLIMIT_NOFILE, &limit));
        limit.rlim_cur = limit.rlim_max;
        check_call(setrlimit(RLIMIT_NOFILE, &limit));
        start_with_fd_store();
}

static void check_listed(struct pmud_lease *const *leases, size_t count)
{
        char ids[MANY * 8] = "";

        for (size_t i = 0, at = 0; i < count; i++)
                if (leases[i])
                        at += snprintf(ids + at, sizeof(ids) - at, "%s%ju", at ? " " : "",
                                       (uintmax_t)pmud_lease_id(leases[i]));
        check_text(output_of("$PMUCTL list --json | jq -r 'map(.id | tostring) | join(\" \")'"), ids);
}

static void opens_and_closes_ask_nothing_of_systemd(void)
{
        start();
        for (int i = 0; i < MANY; i++)
                pmud_lease_close(open_with_regions("ticks", i % 50 == 0));
        /* The next daemon is ready only after all the last one's requests have been read. */
        crash_daemon(1);
        /* Each daemon stores a log and a batch, and the second removes the first one's. */
        check_equal(count_lines("requests"), 6);
}

static void leases_in_many_batches_outlive_crashes_and_restarts(void)
{
        struct pmud_lease *leases[MANY];

        start();
        for (size_t i = 0; i < MANY; i++)
                leases[i] = must_open("page-faults", 0);
        for (unsigned n = 1; n <= 4; n++) {
                /* Close some from the start, the middle and the end of each batch. */
                for (size_t i = n - 1; i < MANY; i += n <= 2 ? 17 : 5)
                        pmud_lease_close(take_pointer(&leases[i]));
                (n % 2 ? crash_daemon : stop_nth_daemon)(n);
                check_listed(leases, MANY);
                check_soon(count_lines("stored") <= 3 + MANY * FDS_PER_LEASE / FD_BATCH_MAX);
        }
        for (size_t i = 0; i < MANY; i++)
                pmud_lease_close(leases[i]);
        /* The batches stay for later leases, and are empty. */
        check_soon(count_fds(nth_daemon(5), "[perf_event]") == 0);
}

static void what_another_version_stored_is_dropped_and_its_leases_count_on(void)
{
        start();

        struct pmud_lease *lease = must_open("task-clock", PMUD_NO_INLINE);
        const char *folder = strdupa(dirname((char *)text("%s", wire_socket_path())));

        output_of("touch %s/other-version", folder);
        crash_daemon(1);
        check_listed(NULL, 0);
        check_equal(count_fds(nth_daemon(2), "[perf_event]"), 0);
        check_text(output_of("grep -c 'another protocol version' %s/log", folder), "1");
        /* The listening socket and the new log. */
        check_equal(count_lines("stored"), 2);

        uint64_t first = 0, second = 0;
        check_range(pmud_read(lease, &first), 0, PMUD_GAP);
        check_range(pmud_read(lease, &second), 0, PMUD_GAP);
        check(second > first);

        /* The new daemon's own leases are stored as ever. */
        lease = must_open("page-faults", 0);
        crash_daemon(2);
        check_listed(&lease, 1);
}

static void hold_many(void *ready)
{
        become(ALICE);
        for (int i = 0; i < MANY; i++)
                must_open("ticks", 0);
        *(volatile bool *)ready = true;
        pause();
}

static void one_user_leaves_room_for_the_next(void)
{
        const unsigned limit = 4096, room = limit / 4;
        volatile bool *ready = shared_memory(sizeof(*ready));

        if (geteuid() != 0)
                skip("only root can play other users");
        check_call(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }));
        start_with_fd_store();
        check_call(chmod(wire_socket_path(), 0666));
        start_child(hold_many, (void *)ready);
        check_soon(*ready);
        open_with_regions("ticks", 1);
        must_subscribe("cpu-clock", 0);

        crash_daemon(1);
        check_text(output_of("$PMUCTL list --json | jq -c 'group_by(.uid) | map(length)'"),
                   text("[2,%u]", room / 2 / FDS_PER_LEASE));
        check_equal(daemon_status()->regions, 1);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(opens_and_closes_ask_nothing_of_systemd),
                SYSTEM_CASE(leases_in_many_batches_outlive_crashes_and_restarts),
                SYSTEM_CASE(what_another_version_stored_is_dropped_and_its_leases_count_on),
                SYSTEM_CASE(one_user_leaves_room_for_the_next),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
