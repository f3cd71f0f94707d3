/*
 * Counters of 40 bits with no overflow interrupt, as on the FU540. This runs on a RISC-V board, with the real
 * csrr, since the emulated counters have 64 bits. Totals are right while reads are less than a range apart.
 */
#include "tests/model/scenarios.h"

#define RANGE (UINT64_C(1) << 40)

static struct pmud_lease *open_lease(const char *events, unsigned flags)
{
        grant_boot("#online=0-3\n@cpu/type=4\n@cpu/format/event=config:0-47\n",
                   &(struct model_pmu){ PERF_TYPE_RAW, 2, 40, .no_interrupt = true }, 1);

        struct pmud_lease *lease = grant_lease(events, "0-3", flags);
        check_equal(pmud_lease_is_inline(lease), !(flags & PMUD_NO_INLINE));
        return lease;
}

static void totals_outgrow_the_register_while_the_kernel_never_looks(void)
{
        struct pmud_lease *lease = open_lease("r102", 0);
        unsigned system_calls = model.system_calls;

        for (unsigned i = 1; i <= 100; i++) {
                model_work(RANGE - 1);
                check_read(lease, 0, i * (RANGE - 1));
        }
        model_reschedule();
        check_equal(model.wraps_lost, 99);
        check_read(lease, 0, 100 * (RANGE - 1));
        check_equal(model.system_calls, system_calls);
}

/* With little of its period left, the register changes sign well before the kernel would lose anything. */
static void a_wrap_that_the_kernel_counts_too_is_counted_once(void)
{
        struct pmud_lease *lease = open_lease("r102", 0);

        model_work(RANGE / 2 - 100);
        model_reschedule();
        check_read(lease, 0, RANGE / 2 - 100);
        model_work(RANGE / 2 + 200);
        check_read(lease, 0, RANGE + 100);
        model_reschedule();
        check_equal(model.wraps_lost, 0);
        check_read(lease, 0, RANGE + 100);
}

static void a_wrap_just_after_a_write_is_not_a_negative_count(void)
{
        struct pmud_lease *lease = open_lease("r102", 0);

        model_work(RANGE - 100);
        check_equal(pmud_write(lease, 0, 0), 0);
        model_work(200);
        check_read(lease, 0, 200);
}

static void a_wrap_survives_a_loss(void)
{
        struct pmud_lease *lease = open_lease("r102", PMUD_NO_RECOVER);

        model_work(RANGE - 100);
        check_read(lease, 0, RANGE - 100);
        model_work(200);
        model_take(0, true);
        check_equal(pmud_stop(lease), 0);
        check_read(lease, PMUD_GAP, RANGE + 100);
        check_equal(pmud_start(lease), 0);
        model_take(0, false);
        check_equal(pmud_lease_recover(lease), 0);
        model_work(1);
        check_read(lease, PMUD_GAP, RANGE + 101);
}

static void a_thread_that_is_switched_often_needs_no_reads(void)
{
        struct pmud_lease *lease = open_lease("r102", 0);

        for (unsigned i = 0; i < 100; i++) {
                model_work(RANGE / 3);
                model_reschedule();
        }
        check_read(lease, 0, 100 * (RANGE / 3));
}

static void reads_through_the_kernel_keep_it_from_losing_a_wrap(void)
{
        struct pmud_lease *lease = open_lease("r102", PMUD_NO_INLINE);

        for (unsigned i = 1; i <= 100; i++) {
                model_work(RANGE - 1);
                check_read(lease, 0, i * (RANGE - 1));
        }
}

static void a_page_may_be_rewritten_at_any_csrr(void)
{
        try_each_register_read(open_lease("r102,r202", 0), model_reschedule);
}

static void random_steps_give_no_wrong_number(void)
{
        try_random_steps(open_lease("r102", 0), 1, RANGE - 1000);
        check(model.wraps_lost > 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(totals_outgrow_the_register_while_the_kernel_never_looks, 0),
                CASE(a_wrap_that_the_kernel_counts_too_is_counted_once, 0),
                CASE(a_wrap_just_after_a_write_is_not_a_negative_count, 0),
                CASE(a_wrap_survives_a_loss, 0),
                CASE(a_thread_that_is_switched_often_needs_no_reads, 0),
                CASE(reads_through_the_kernel_keep_it_from_losing_a_wrap, 0),
                CASE(a_page_may_be_rewritten_at_any_csrr, 0),
                CASE(random_steps_give_no_wrong_number, 0),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
