/* Long exact counts, which only the x86 boards and arm64 with one CPU give. */
#include <string.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"

#define SLOW_PATH 2000 /* instructions, at most */

/* The sleeps come first and last, so that both reads of every run take the same path. */
static __attribute__((noinline)) uint64_t count_with_sleeps(struct pmud_lease *lease, unsigned long turns,
                                                            unsigned pieces)
{
        uint64_t start;

        sleep_ms(1);
        start = must_read(lease, 0);
        for (unsigned i = 0; i < pieces; i++) {
                spin(turns);
                sleep_ms(1);
        }
        return must_read(lease, 0) - start;
}

/* A switch in the middle of a read adds a slow path, so only one of three pairs of runs must be exact. */
static void compare_two_runs(unsigned flags, unsigned long more_turns, unsigned pieces)
{
        struct pmud_lease *lease = must_open("instructions", flags);
        uint64_t wanted = (uint64_t)SPIN_LENGTH * more_turns * pieces, more = 0;

        count_with_sleeps(lease, 1, 1); /* binds the symbols */
        for (unsigned tries = 0; tries < 3 && more != wanted; tries++) {
                uint64_t shorter = count_with_sleeps(lease, 1000, pieces);

                more = count_with_sleeps(lease, 1000 + more_turns, pieces) - shorter;
                check_range(more, wanted - SLOW_PATH, wanted + SLOW_PATH);
        }
        check_equal(more, wanted);
}

static void counts_100_million_instructions_exactly(void)
{
        compare_two_runs(0, 50000000, 1);
}

static void counts_exactly_across_sleeps(void)
{
        compare_two_runs(0, 12345, 100);
}

static void counts_exactly_across_sleeps_by_read(void)
{
        compare_two_runs(PMUD_NO_INLINE, 12345, 100);
}

static void each_name_of_an_event_gives_the_same_count(void)
{
        const char *const *names = board()->other_names;
        struct pmud_lease *lease = must_open("instructions", PMUD_REQUIRE_INLINE);
        uint64_t wanted = least_count(lease, 0, 12345);

        check_range(wanted, 12345 * SPIN_LENGTH, 12345 * SPIN_LENGTH + 100);
        for (size_t i = 0; i < ARRAY_SIZE(board()->other_names); i++) {
                pmud_lease_close(lease);
                lease = must_open(names[i], PMUD_REQUIRE_INLINE);
                check_equal(least_count(lease, 0, 12345), wanted);
        }
        note("%ju instructions", (uintmax_t)wanted);
}

static void keeps_four_counters_in_the_order_asked(void)
{
        struct pmud_lease *lease = must_open("instructions:k,instructions,ticks,cycles:uk", 0);
        uint64_t before[4], after[4], ticks = pmud_ticks();

        check_equal(pmud_read(lease, before), 0);
        spin(100000);
        for (int i = 0; i < 10; i++)
                getppid();
        check_equal(pmud_read(lease, after), 0);
        check_range(after[0] - before[0], 1000, 100000);
        check_range(after[1] - before[1], 100000 * SPIN_LENGTH, 100000 * SPIN_LENGTH + 3 * SLOW_PATH);
        check_range(after[2] - before[2], 1, pmud_ticks() - ticks);
        check_range(after[3] - before[3] - (after[0] - before[0]) - (after[1] - before[1]), -SLOW_PATH,
                    SLOW_PATH);
}

static const char *stat_of_four_children(const char *events, unsigned long turns, const char *filter)
{
        return pmuctl(text("stat -e %s -- sh -c 'for i in 1 2 3 4; do test-counts --spin %lu & done; wait'",
                           events, turns),
                      "%s", filter);
}

static void stat_gives_instructions_per_cycle_under_each_name(void)
{
        for (size_t i = 0; i < ARRAY_SIZE(board()->other_names); i++)
                check_text(pmuctl(text("stat -e cpu-cycles,%s -- test-counts --spin 1000",
                                       board()->other_names[i]),
                                  "map(select(.ratio > 0) | .ratio_name)"),
                           "[\"instructions per cycle\"]");
        check_text(
                pmuctl("stat -e PAPI_TOT_CYC,PAPI_TOT_INS -- true", "map(select(.ratio > 0) | .ratio_name)"),
                "[\"instructions per cycle\"]");
}

static void stat_counts_a_commands_children(void)
{
        int64_t shorter = strtoll(stat_of_four_children("instructions", 1000000, ".[0].value"), NULL, 10);
        int64_t longer = strtoll(stat_of_four_children("instructions", 3000000, ".[0].value"), NULL, 10);
        int64_t more = INT64_C(4) * 2000000 * SPIN_LENGTH;

        /* The shell's own path depends on which child ends first. */
        check_range(longer - shorter, more - 20000, more + 20000);
}

static void stat_gives_no_total_of_a_multiplexed_count(void)
{
        check_text(stat_of_four_children(general_events(board()->general + 2), 10000000,
                                         "map([.state, .value]) | unique"),
                   "[[\"partial\",null]]");
}

/* Runs past the second overflow, in steps of that many turns or, with 0, in one. */
static void read_across_wraps(unsigned long turns_per_step)
{
        struct pmud_lease *lease = must_open(board()->fast, PMUD_REQUIRE_INLINE);
        int64_t rate = (int64_t)board()->fast_per_instruction;
        uint64_t range = board()->overflows_at, last[2], now[2];
        unsigned long all_turns = 5 * range / 2 / (SPIN_LENGTH * rate), turns = turns_per_step ?: all_turns;
        int64_t step = (int64_t)turns * SPIN_LENGTH * rate;

        forbid_system_calls();
        check_equal(pmud_read(lease, last), 0);
        for (unsigned long steps = all_turns / turns; steps > 0; steps--) {
                spin(turns);
                check_equal(pmud_read(lease, now), 0);
                for (int i = 0; i < 2; i++) {
                        check_range(now[i] - last[i], step, step + 2 * SLOW_PATH * rate);
                        last[i] = now[i];
                }
        }
        check(last[0] > 2 * range);
}

static void wraps_between_two_reads(void)
{
        read_across_wraps(0);
}

static void wraps_under_a_reading_loop(void)
{
        read_across_wraps(200);
}

static const struct test_case cases[] = {
        CASE(counts_100_million_instructions_exactly, EXACT),
        CASE(counts_exactly_across_sleeps, EXACT),
        CASE(counts_exactly_across_sleeps_by_read, EXACT),
        CASE(each_name_of_an_event_gives_the_same_count, EXACT),
        CASE(keeps_four_counters_in_the_order_asked, EXACT),
        CASE(stat_gives_instructions_per_cycle_under_each_name, EXACT),
        CASE(stat_counts_a_commands_children, EXACT),
        CASE(stat_gives_no_total_of_a_multiplexed_count, EXACT),
        CASE(wraps_between_two_reads, BY_NAME),
        CASE(wraps_under_a_reading_loop, BY_NAME),
};

int main(int argc, char **argv)
{
        if (argc == 3 && strcmp(argv[1], "--spin") == 0) {
                spin(strtoul(argv[2], NULL, 10));
                return 0;
        }
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
