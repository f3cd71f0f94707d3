/* An outsider takes a lease's counters and gives them back. */
#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

static void evict(void)
{
        outsider_take_all_but(3);
}

static void check_is_lost(struct pmud_lease *lease, unsigned for_ms)
{
        uint64_t values[4];

        for (unsigned ms = 0; ms < for_ms; ms += 10, sleep_ms(10)) {
                check_equal(pmud_read(lease, values), -EBUSY);
                check_equal(pmud_read_one(lease, ms / 10 % 4, values), -EBUSY);
        }
}

static void lose_and_recover(unsigned flags)
{
        struct pmud_lease *lease = must_open(general_events(4), flags);
        uint64_t before = must_read(lease, 0), epoch = pmud_lease_epoch(lease), values[4];

        evict();
        check_is_lost(lease, 350);
        check_text(pmuctl("list", ".[].state"), "lost");
        outsider_leave();
        check_equal(read_when_back(lease, values), PMUD_GAP);
        check(values[0] >= before && pmud_lease_epoch(lease) > epoch);
        check_equal(pmud_read(lease, values), 0);
        for (unsigned i = 0; i < 4; i++)
                check_counts_exactly(lease, i);
        check_text(pmuctl("list", ".[].state"), "running");
}

static void is_busy_then_recovers_with_one_gap(void)
{
        lose_and_recover(PMUD_REQUIRE_INLINE);
}

static void is_busy_then_recovers_with_one_gap_by_read(void)
{
        lose_and_recover(PMUD_NO_INLINE);
}

static void lose_between_reads(unsigned flags)
{
        struct pmud_lease *lease = must_open(general_events(4), flags);
        uint64_t value;
        int r;

        must_read(lease, 0);
        evict();
        outsider_leave();
        for (unsigned i = 0; i < 4; i++) {
                check_soon((r = pmud_read_one(lease, i, &value)) != -EBUSY);
                check_equal(r, PMUD_GAP);
                check(must_read(lease, i) > value);
        }
}

static void an_unseen_loss_is_a_gap_once_per_counter(void)
{
        lose_between_reads(PMUD_REQUIRE_INLINE);
}

static void an_unseen_loss_is_a_gap_once_per_counter_by_read(void)
{
        lose_between_reads(PMUD_NO_INLINE);
}

/* Each round wakes at another place in the reader's loop. */
static void come_and_go(void *round)
{
        usleep(100 + 7 * *(unsigned *)round);
        evict();
        await_reader(); /* only a thread that is scheduled in can lose its counters */
        usleep(5 * *(unsigned *)round);
        outsider_leave();
}

/* Every result of 0 must cover the whole loop before it, wherever in the read the counters are taken. */
static void never_freeze(unsigned flags)
{
        struct pmud_lease *lease = must_open(general_events(4), flags);
        uint64_t last[4], now[4];

        check_equal(pmud_read(lease, last), 0);
        for (unsigned round = 0; round < 100; round++) {
                unsigned gaps = 0;

                root_start(come_and_go, &round, sizeof(round));
                for (bool over = false; !over;) {
                        if ((over = !root_is_busy()))
                                sleep_ms(120); /* until a read may try to recover again */
                        spin(50);

                        int r = pmud_read(lease, now);
                        if (r == -EBUSY && !over)
                                continue;
                        check_range(r, 0, PMUD_GAP);
                        gaps += r == PMUD_GAP;
                        for (int i = 0; i < 4; i++) {
                                check_range(now[i] - last[i], r == 0 ? 50 * SPIN_LENGTH : 0, 1000000);
                                last[i] = now[i];
                        }
                }
                check_equal(gaps, 1);
        }
}

static void no_frozen_value_comes_with_0(void)
{
        never_freeze(PMUD_REQUIRE_INLINE);
}

static void no_frozen_value_comes_with_0_by_read(void)
{
        never_freeze(PMUD_NO_INLINE);
}

static void no_recover_leaves_it_to_the_owner(void)
{
        struct pmud_lease *lease = must_open(general_events(4), PMUD_NO_RECOVER);
        uint64_t values[4];

        evict();
        check_is_lost(lease, 10);
        check_equal(pmud_lease_recover(lease), -EBUSY);
        outsider_leave();
        check_is_lost(lease, 350);
        check_equal(pmud_lease_recover(lease), 0);
        check_equal(pmud_read(lease, values), PMUD_GAP);
        check_counts_exactly(lease, 3);

        evict();
        sleep_ms(200);
        forbid_system_calls();
        check_equal(pmud_read(lease, values), -EBUSY);
}

static void a_loss_while_stopped_is_not_hidden(void)
{
        struct pmud_lease *lease = must_open(general_events(4), 0);
        uint64_t values[4];

        check_equal(pmud_stop(lease), 0);
        evict();
        if (pmud_start(lease) == 0)
                check_is_lost(lease, 10);
        outsider_leave();
        sleep_ms(200);
        check_equal(pmud_start(lease), 0);
        check_range(read_when_back(lease, values), 0, PMUD_GAP);
        check_counts_exactly(lease, 0);
}

static void open_flexible_counters(void *unused)
{
        struct perf_event_attr attr = { .config = PERF_COUNT_HW_INSTRUCTIONS };

        for (int i = 0; i < 16; i++)
                check_call(open_perf_event(&attr, -1, nth_cpu(0), -1));
}

static void an_outsider_that_is_not_pinned_takes_nothing(void)
{
        struct pmud_lease *lease = must_open(general_events(4), 0);

        as_root(open_flexible_counters, NULL, 0);
        spin(10000000); /* the kernel rotates them a few times */
        check_counts_exactly(lease, 3);
}

static const struct test_case cases[] = {
        CASE(is_busy_then_recovers_with_one_gap, EXACT),
        CASE(is_busy_then_recovers_with_one_gap_by_read, EXACT),
        CASE(an_unseen_loss_is_a_gap_once_per_counter, EXACT),
        CASE(an_unseen_loss_is_a_gap_once_per_counter_by_read, EXACT),
        CASE(no_frozen_value_comes_with_0, EXACT),
        CASE(no_frozen_value_comes_with_0_by_read, EXACT),
        CASE(no_recover_leaves_it_to_the_owner, EXACT),
        CASE(a_loss_while_stopped_is_not_hidden, EXACT),
        CASE(an_outsider_that_is_not_pinned_takes_nothing, EXACT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
