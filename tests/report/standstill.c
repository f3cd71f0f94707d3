/* Which counts are lost to a counter that stood still, with a made-up daemon. */
#include <linux/perf_event.h>

#include "client/report/standstill.h"
#include "tests/harness/harness.h"

#define COUNTER(kind, event, left_out)                                     \
        {                                                                  \
                .id.encoding = { .type = (kind), .excludes = (left_out) }, \
                .generic = GENERIC_ID(kind, event)                         \
        }

static const struct named_counter counters[] = {
        COUNTER(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, 0),
        COUNTER(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, PMUD_EXCLUDES_KERNEL),
        COUNTER(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, PMUD_EXCLUDES_KERNEL),
        COUNTER(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, PMUD_EXCLUDES_KERNEL),
};

enum {
        ONLY_INSTRUCTIONS = 1 << 2,
        ALL_OF_CORE = 7 << 1
};

static struct standstill_answer answer = { false, UINT64_MAX, UINT64_MAX };
static unsigned n_asked, n_in_doubt;

static bool ask(const char *socket, bool in_doubt, struct standstill_answer *ret)
{
        n_asked++;
        n_in_doubt += in_doubt;
        *ret = answer;
        return true;
}

static struct standstill standstill = { ask };

/* One reading of a thread that ran for a second, and had no cache miss. */
static uint32_t find(uint64_t cycles, uint64_t instructions, uint64_t user_ns)
{
        const struct judged_count counts[] = {
                { &counters[0], NS_PER_S, NS_PER_S, user_ns },
                { &counters[1], cycles, NS_PER_S, user_ns },
                { &counters[2], instructions, NS_PER_S, user_ns },
                { &counters[3], 0, NS_PER_S, user_ns },
        };

        standstill_begin_reading(&standstill);
        return standstill_find(&standstill, counts, ARRAY_SIZE(counts));
}

static void test_a_real_pmu_is_asked_about_once_and_then_only_in_doubt(void)
{
        for (int i = 0; i < 3; i++)
                check_equal(find(NS_PER_S, NS_PER_S, NS_PER_S), 0);
        check_equal(n_asked, 1);
        check_equal(n_in_doubt, 0);
        find(395, 395, 0);
        check_equal(n_in_doubt, 1);
}

static void test_a_low_count_alone_is_whole(void)
{
        check_equal(find(0, 0, 0), 0);
        check_equal(find(395, 395, 20 * NS_PER_MS), 0);
        check_equal(find(NS_PER_S, 100000, NS_PER_S), 0);

        const struct named_counter in_kernel =
                COUNTER(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, PMUD_EXCLUDES_USER);
        check_equal(
                standstill_find(&standstill, &(struct judged_count){ &in_kernel, 0, NS_PER_S, NS_PER_S }, 1),
                0);
}

static void test_a_low_count_of_time_in_user_mode_is_lost(void)
{
        check_equal(find(NS_PER_S, 395, NS_PER_S), ONLY_INSTRUCTIONS);
        check_equal(find(395, NS_PER_S, NS_PER_S), ALL_OF_CORE);
}

static void test_a_virtual_pmu_is_checked_for_each_reading(void)
{
        answer.is_virtual = true;
        check_equal(find(NS_PER_S, NS_PER_S, 0), 0);
        answer.instructions_ago_ns = 0;
        check_equal(find(NS_PER_S, NS_PER_S, 0), ONLY_INSTRUCTIONS);
        answer.cycles_ago_ns = 0;
        check_equal(find(NS_PER_S, NS_PER_S, 0), ALL_OF_CORE);
        answer.cycles_ago_ns = answer.instructions_ago_ns = 86400 * NS_PER_S;
        check_equal(find(NS_PER_S, NS_PER_S, 0), 0);
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(test_a_real_pmu_is_asked_about_once_and_then_only_in_doubt),
                UNIT_CASE(test_a_low_count_alone_is_whole),
                UNIT_CASE(test_a_low_count_of_time_in_user_mode_is_lost),
                UNIT_CASE(test_a_virtual_pmu_is_checked_for_each_reading),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
