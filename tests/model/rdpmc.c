/* The x86 read, with its real rdpmc, on one kind of core. */
#include <sys/mman.h>

#include "client/libpmud/lease.h"
#include "tests/harness/fixtures/root.h"
#include "tests/model/scenarios.h"

#define EVENTS "cycles,instructions,cache-misses,r01c2"
#define PERIOD ((UINT64_C(1) << 47) - 1)

static struct pmud_lease *open_lease(const char *events, unsigned flags)
{
        grant_boot(root_server, &(struct model_pmu){ PERF_TYPE_RAW, 6, 48, .fixed = true }, 1);

        struct pmud_lease *lease = grant_lease(events, "0-3", flags);
        check_equal(pmud_lease_is_inline(lease), !(flags & PMUD_NO_INLINE));
        return lease;
}

static uint64_t raw_value(void)
{
        uint64_t raw = 0;

        check(model_register(model_page(0)->index, &raw));
        return raw;
}

static void a_known_register_and_offset_give_the_known_count(void)
{
        struct pmud_lease *lease = open_lease("cycles", 0);
        uint64_t value;

        model_work(0x373f8c9);
        check_equal(model_page(0)->pmc_width, 48);
        check_equal(raw_value(), 0x80000373f8ca);
        check_equal(model_page(0)->offset, 0x7fffffffffff);
        /* No baseline has been added to it, in which a wrong extension could cancel out. */
        check_equal(((struct pmud_lease_handle *)lease)->slots[0].offset, 0x7fffffffffff);
        check_equal(pmud_read_one(lease, 0, &value), 0);
        check_equal(value, 0x373f8c9);
        check_read(lease, 0, 0x373f8c9);
        check_equal(slow_reads, 0);
}

static void a_read_is_one_rdpmc_for_each_counter_and_nothing_else(void)
{
        struct pmud_lease *lease = open_lease(EVENTS, 0);
        struct model_counts before = model;

        for (unsigned i = 1; i <= 100; i++) {
                model_work(3);
                check_read(lease, 0, 3 * i);
        }
        check_equal(model.register_reads - before.register_reads, 400);
        check_equal(model.system_calls, before.system_calls);
        check_equal(slow_reads, 0);
}

static void the_sign_is_extended_on_both_sides_of_an_overflow(void)
{
        struct pmud_lease *lease = open_lease("cycles", 0);

        model_work(PERIOD - 1);
        check_equal(raw_value(), 0xffffffffffff);
        check_read(lease, 0, PERIOD - 1);

        /* The interrupt is on its way, and the page is as it was. */
        model_work(6);
        check_equal(raw_value(), 5);
        check_read(lease, 0, PERIOD + 5);
        check_equal(slow_reads, 0);

        model_work(100 * PERIOD);
        check_read(lease, 0, 101 * PERIOD + 5);
}

static void a_count_follows_its_event_from_register_to_register(void)
{
        struct pmud_lease *lease = open_lease(EVENTS, 0);
        unsigned system_calls = model.system_calls, fixed = 0;

        for (unsigned i = 1; i <= 24; i++) {
                uint32_t index = model_page(0)->index;

                model_work(10);
                model_reschedule();
                model_work(1);
                check(model_page(0)->index != index);
                fixed += model_page(0)->index >> 30;
                check_read(lease, 0, 11 * i);
                check_read(lease, 0, 11 * i);
                check_equal(slow_reads, i);
        }
        check_equal(fixed, 12);
        check_equal(model.system_calls, system_calls);
}

static void the_usual_switch_needs_only_a_refresh(void)
{
        struct pmud_lease *lease = open_lease(EVENTS, 0);
        struct model_counts before = model;

        for (unsigned i = 1; i <= 24; i++) {
                uint32_t lock = model_page(0)->lock;

                model_work(10);
                model_switch_in_place();
                model_work(1);
                check(model_page(0)->lock != lock);
                check_read(lease, 0, 11 * i);
        }
        check_equal(model.system_calls, before.system_calls);
        check_equal(slow_reads, 0);
}

static void refresh_and_be_checked(void *events)
{
        struct pmud_lease *lease = open_lease(events, 0);
        struct pmud_lease_page *page = (struct pmud_lease_page *)pmud_lease_find(lease)->page;
        unsigned last = pmud_lease_counters(lease) - 1;
        uint64_t value;

        model_work(10);
        model_switch_in_place();
        check_read(lease, 0, 10);
        check_equal(slow_reads, 0);
        check_equal(pmud_read_one(lease, last, &value), 0);
        check_equal(value, 10 * (last + 1));

        /* The last counter alone has missed time, as it may once the group's leader is gone. */
        model_switch_in_place();
        model_page(last)->time_enabled++;
        check_read(lease, PMUD_GAP, 10);

        model_switch_in_place();
        check_read(lease, 0, 10);

        check_call(mprotect(page, sizeof(*page), PROT_READ | PROT_WRITE));
        page->state = PMUD_STATE_REVOKED;
        model_switch_in_place();
        check_read(lease, -ECANCELED, 0);
        check_equal(pmud_read_one(lease, 0, &value), -ECANCELED);
}

/* Each of these numbers of counters is refreshed by a function of its own. */
static void a_refresh_notices_missed_time_and_a_revocation(void)
{
        in_child(refresh_and_be_checked, "cycles");
        in_child(refresh_and_be_checked, "cycles,instructions");
        in_child(refresh_and_be_checked, "cycles,instructions,cache-misses");
        in_child(refresh_and_be_checked, EVENTS);
        in_child(refresh_and_be_checked, EVENTS ",branches");
}

static void such_a_switch_may_come_at_any_instruction_of_a_refresh(void)
{
        try_each_instruction(open_lease("cycles,branches", 0), model_switch_in_place);
}

static void a_page_may_be_rewritten_at_any_rdpmc(void)
{
        try_each_register_read(open_lease(EVENTS, 0), model_reschedule);
}

static void a_page_may_be_rewritten_at_any_instruction(void)
{
        try_each_instruction(open_lease("cycles,branches", 0), model_reschedule);
}

static void a_page_may_be_rewritten_at_any_instruction_under_the_guard(void)
{
        try_each_instruction(open_lease("cycles,branches", PMUD_GUARD), model_reschedule);
}

static void evict(void)
{
        model_take(0, true);
}

static void an_eviction_in_mid_read_is_busy_and_then_one_gap(void)
{
        struct pmud_lease *lease = open_lease(EVENTS, PMUD_NO_RECOVER);
        uint64_t epoch = pmud_lease_epoch(lease);

        model_work(10);
        trap_before_read(2, evict);
        check_read(lease, -EBUSY, 0);
        model_work(500);
        check_equal(pmud_lease_recover(lease), -EBUSY);

        model_take(0, false);
        check_read(lease, -EBUSY, 0);
        check_equal(pmud_lease_recover(lease), 0);
        model_work(5);
        check_read(lease, PMUD_GAP, 15);
        check_read(lease, 0, 15);
        check(pmud_lease_epoch(lease) > epoch);
}

static void the_guard_survives_rdpmc_being_switched_off(void)
{
        struct pmud_lease *lease = open_lease(EVENTS, PMUD_GUARD | PMUD_NO_RECOVER);

        model_work(10);
        model_allow(false);
        check_read(lease, -EBUSY, 0);
        model_allow(true);
        check_equal(pmud_lease_recover(lease), 0);
        model_work(5);
        check_read(lease, PMUD_GAP, 15);
        check_read(lease, 0, 15);
}

/* The daemon refuses such events. Should one get past it, fractions must not be served as a count. */
static void the_register_of_topdown_metrics_is_never_read(void)
{
        struct pmud_lease *lease = open_lease("r01c2", PMUD_NO_RECOVER);

        model_page(0)->lock += 2;
        model_page(0)->index = (1U << 29) + 1;
        check_read(lease, -EBUSY, 0);
}

static void random_steps_give_no_wrong_number(void)
{
        try_random_steps(open_lease(EVENTS, 0), 1, PERIOD);
}

static void random_steps_give_no_wrong_number_by_read(void)
{
        try_random_steps(open_lease(EVENTS, PMUD_NO_INLINE), 1, PERIOD);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(a_known_register_and_offset_give_the_known_count, 0),
                CASE(a_read_is_one_rdpmc_for_each_counter_and_nothing_else, 0),
                CASE(the_sign_is_extended_on_both_sides_of_an_overflow, 0),
                CASE(a_count_follows_its_event_from_register_to_register, 0),
                CASE(the_usual_switch_needs_only_a_refresh, 0),
                CASE(a_refresh_notices_missed_time_and_a_revocation, 0),
                CASE(such_a_switch_may_come_at_any_instruction_of_a_refresh, 0),
                CASE(a_page_may_be_rewritten_at_any_rdpmc, 0),
                CASE(a_page_may_be_rewritten_at_any_instruction, 0),
                CASE(a_page_may_be_rewritten_at_any_instruction_under_the_guard, 0),
                CASE(an_eviction_in_mid_read_is_busy_and_then_one_gap, 0),
                CASE(the_guard_survives_rdpmc_being_switched_off, 0),
                CASE(the_register_of_topdown_metrics_is_never_read, 0),
                CASE(random_steps_give_no_wrong_number, 0),
                CASE(random_steps_give_no_wrong_number_by_read, 0),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
