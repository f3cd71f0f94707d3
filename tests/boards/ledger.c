/* Who gets the board's general counters, and what pmuctl says of them. */
#include <inttypes.h>
#include <string.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

static const char *listed(void)
{
        return pmuctl("list", "map(\"\\(.id) \\(.tid) \\(.state)\") | join(\", \")");
}

static const char *entry(const struct pmud_lease *lease, pid_t tid, const char *state)
{
        return text("%" PRIu64 " %d %s", pmud_lease_id(lease), tid, state);
}

static long daemon_fds(void)
{
        pid_t pid = (pid_t)strtol(pmuctl("status", ".pid"), NULL, 10);

        listed();      /* until a first look, it holds a lease's pages as fds */
        sleep_ms(100); /* for it to see pmuctl go */
        return strtol(root_output_of(text("ls /proc/%d/fd | wc -l", pid)), NULL, 10);
}

static const char *free_of_all(unsigned free)
{
        return text("%u of %u are free", free, board_free() + board()->watchdog);
}

static void check_one_more_is_refused(const struct pmud_lease *holder)
{
        const struct pmud_error *error = must_refuse(general_events(1), 0, -EBUSY);
        int fds[32];

        check_contains(error->message, free_of_all(0));
        check_contains(error->message, text("lease %" PRIu64 " (\"test-ledger\")", pmud_lease_id(holder)));
        check(!strstr(error->message, "waiting"));
        check_equal(find_perf_fds(fds, ARRAY_SIZE(fds)), board_lease_fds(board_free()));
}

static void all_are_granted_and_one_more_is_not(void)
{
        unsigned all = board_free();
        struct pmud_lease *lease = must_open(general_events(all), PMUD_REQUIRE_INLINE);
        long fds = daemon_fds();

        for (unsigned i = 0; i < all; i++)
                check_counts_exactly(lease, i);
        check_one_more_is_refused(lease);
        check_text(listed(), entry(lease, gettid(), "running"));

        check_equal(pmud_stop(lease), 0);
        check_one_more_is_refused(lease);
        check_text(listed(), entry(lease, gettid(), "stopped"));
        check_equal(daemon_fds(), fds);

        check_equal(pmud_start(lease), 0);
        check_counts_exactly(lease, all - 1);
        pmud_lease_close(lease);
        check_text(listed(), "");

        lease = must_open(general_events(all), 0);
        check_counts_exactly(lease, all - 1);
        check_text(listed(), entry(lease, gettid(), "running"));
        check_equal(daemon_fds(), fds);
}

static void a_lease_is_whole_or_nothing(void)
{
        unsigned all = board_free();
        const struct pmud_error *error = must_refuse(general_events(all + 1), 0, -EBUSY);
        const char *fixed = board()->fixed_events[0];

        check_contains(error->message, free_of_all(all));
        check_contains(error->message, "waiting will not help");
        must_open(general_events(3), 0);
        check_contains(must_refuse(general_events(all - 2), 0, -EBUSY)->message, free_of_all(all - 3));
        if (fixed)
                check_counts_exactly(must_open(text("%s,%s", general_events(all - 3), fixed), 0), all - 3);
        else
                must_open(general_events(all - 3), 0);
        check_equal(leases_held(), 2);
}

static void a_fixed_counter_serves_its_event_under_any_name(void)
{
        const char *const *name = board()->fixed_events;

        must_open(general_events(board_free()), 0);
        if (!*name)
                must_refuse("cycles", 0, -EBUSY);
        for (; *name; name++) {
                struct pmud_lease *lease = must_open(*name, PMUD_REQUIRE_INLINE);

                check_counts_exactly(lease, 0);
                pmud_lease_close(lease);
        }
}

static void take_all_again(void *first)
{
        struct pmud_lease *lease = must_open(general_events(board_free()), 0);

        check_counts_exactly(lease, board_free() - 1);
        check_text(listed(),
                   text("%s, %s", entry(first, getpid(), "running"), entry(lease, gettid(), "running")));
        pmud_lease_close(lease);
}

static void another_thread_gets_its_own(void)
{
        struct pmud_lease *lease = must_open(general_events(board_free()), 0);

        in_thread(take_all_again, lease);
        check_counts_exactly(lease, board_free() - 1);
        check_text(listed(), entry(lease, gettid(), "running"));
        check_text(pmuctl("cpus", ".[] | select(.cpu == %d) | [.counters, .free]", nth_cpu(0)),
                   text("[%u,%u]", board_free() + board()->watchdog, board_free()));
}

/* The registers of this process's three counters, from the kernel's own pages. */
static const char *registers_in_use(void)
{
        unsigned registers[6] = { 0 }, n_registers = 0;
        int fds[6];

        check_equal(find_perf_fds(fds, ARRAY_SIZE(fds)), board_lease_fds(3));
        for (unsigned i = 0; i < board_lease_fds(3); i++) {
                kernel_page *page = map_kernel_page(fds[i]);

                check(page);
                if (page->index)
                        registers[n_registers++] = page->index - 1;
                unmap_kernel_page(page);
        }
        check_equal(n_registers, 3);
        return text("[%u,%u,%u]", registers[0], registers[1], registers[2]);
}

static void check_registers(struct pmud_lease *lease, unsigned first)
{
        uint64_t values[3];
        char wanted[32];

        first += board()->watchdog;
        snprintf(wanted, sizeof(wanted), "[%u,%u,%u]", first, first + 1, first + 2);
        sleep_ms(1);
        check_equal(pmud_read(lease, values), 0);
        check_text(registers_in_use(), wanted);
        check_text(pmuctl("counters", "map(select(.kind == \"lease\") | .register)"), wanted);
}

static void registers_are_shown_as_they_move(void)
{
        struct pmud_lease *lease = must_open(general_events(3), 0);
        unsigned pushed_by = board_free() - 3;

        check_registers(lease, 0);
        outsider_take_all_but(3);
        check_registers(lease, pushed_by);
        check_counts_exactly(lease, 2);
        outsider_leave();
        check_registers(lease, board()->keeps_registers ? pushed_by : 0);
}

static void outsiders_are_named_in_a_refusal(void)
{
        outsider_take_all_but(2);
        check_contains(must_refuse(general_events(3), 0, -EBUSY)->message, "outside");
        check_soon(leases_held() == 0);
        outsider_leave();
        check_counts_exactly(must_open(general_events(board_free()), 0), board_free() - 1);
}

static const struct test_case cases[] = {
        CASE(all_are_granted_and_one_more_is_not, EXACT),
        CASE(a_lease_is_whole_or_nothing, EXACT),
        CASE(a_fixed_counter_serves_its_event_under_any_name, EXACT),
        CASE(another_thread_gets_its_own, EXACT),
        CASE(registers_are_shown_as_they_move, EXACT),
        CASE(outsiders_are_named_in_a_refusal, EXACT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
