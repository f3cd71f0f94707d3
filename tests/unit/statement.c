/* What stat prints of counts that no test machine can be made to give: multiplexed ones, and ratios. */
#include <linux/perf_event.h>
#include <stddef.h>
#include <string.h>

#include "client/pmuctl/format.h"
#include "client/pmuctl/statement.h"
#include "client/pmuctl/tally.h"
#include "tests/harness/harness.h"

static Pmud__Wire__Event events[PMUD_MAX_EVENTS];
static struct statement statement;
static char report[8192];

static void start(void)
{
        statement = (struct statement){ .elapsed_ns = NS_PER_S };
}

static Pmud__Wire__Event *add(const char *name, uint64_t config, uint64_t count, double share)
{
        Pmud__Wire__Event *event = &events[statement.n_findings];

        *event = (Pmud__Wire__Event){
                .name = (char *)name,
                .has_type = true,
                .type = PERF_TYPE_HARDWARE,
                .config = config,
                .user = true,
        };
        statement.findings[statement.n_findings++] =
                (struct finding){ .event = event, .measure = { 1, "" }, .count = count, .share = share };
        return event;
}

static bool says(bool json, const char *words)
{
        CLEANUP(fclosep) FILE *out = fmemopen(report, sizeof(report), "w");

        check_equal(statement_print(&statement, &(struct options){ .json = json, .out = out }, NULL), 0);
        fflush(out);
        return strstr(report, words) != NULL;
}

static void ratios_come_from_whole_counts(void)
{
        add("cycles", PERF_COUNT_HW_CPU_CYCLES | UINT64_C(8) << 32, 2000, 1);
        add("instructions", PERF_COUNT_HW_INSTRUCTIONS, 3000, 1);
        add("branches", PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 400, 1);
        add("branch-misses", PERF_COUNT_HW_BRANCH_MISSES, 10, 1);
        check(says(false, "instructions per cycle: 1.50\n"));
        check(says(false, "branch miss ratio: 2.50%\n"));
        check(says(false, "cache miss ratio: unavailable"));
        check(says(true, "\"ratio\":1.5,\"ratio_name\":\"instructions per cycle\""));
}

static void a_ratio_needs_the_same_modes_and_a_divisor(void)
{
        add("cycles:uk", PERF_COUNT_HW_CPU_CYCLES, 2000, 1)->kernel = true;
        add("cycles", PERF_COUNT_HW_CPU_CYCLES, 0, 1);
        add("instructions", PERF_COUNT_HW_INSTRUCTIONS, 3000, 1);
        check(says(false, "instructions per cycle: unavailable"));
}

static void a_multiplexed_count_is_no_total(void)
{
        add("cycles", PERF_COUNT_HW_CPU_CYCLES, 2000, 0.99999);
        add("instructions", PERF_COUNT_HW_INSTRUCTIONS, 3000, 1);
        add("branches", PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 0, 0);
        check(says(false, "multiplexed or pushed out: 2,000 in 99.9% of the time"));
        check(says(false, "instructions per cycle: unavailable"));
        check(says(true, "\"event\":\"cycles\",\"value\":null"));
        check(says(true, "\"partial_value\":2000"));
        check(says(true, "\"event\":\"branches\",\"value\":null"));
}

/* Pipes stand in for the counters of two kinds of core. */
static bool parts_are_whole(struct tally_count big, struct tally_count little)
{
        Pmud__Wire__Event event = { .parts = 2 }, *list[] = { &event };
        struct tally tally = { .events = list, .n_events = 1 };
        const struct tally_count parts[] = { big, little };
        struct tally_count sum;

        for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
                int ends[2];

                check_equal(pipe(ends), 0);
                check_equal(write(ends[1], &parts[i], sizeof(parts[i])), sizeof(parts[i]));
                close(ends[1]);
                tally.frame.fds[tally.frame.n_fds++] = ends[0];
        }
        check_equal(tally_read(&tally, 0, &sum, NULL), 0);
        check_equal(sum.value, big.value + little.value);
        tally_close(&tally);
        return tally_is_whole(&sum);
}

static void parts_are_whole_when_their_times_add_up(void)
{
        check(parts_are_whole((struct tally_count){ 5, 100, 30 }, (struct tally_count){ 7, 100, 70 }));
        check(parts_are_whole((struct tally_count){ 5, 100, 100 }, (struct tally_count){ 0, 103, 0 }));
        check(!parts_are_whole((struct tally_count){ 5, 100, 30 }, (struct tally_count){ 7, 100, 69 }));
        check(!parts_are_whole((struct tally_count){ 0 }, (struct tally_count){ 0 }));
}

static void values_are_exact_and_in_base_units(void)
{
        add("big", 100, UINT64_MAX, 1);
        add("lines", 101, 3, 1);
        statement.findings[1].measure = base_measure(6.103515625e-5, "MiB");
        check(says(true, "\"value\":18446744073709551615,\"unit\":\"\""));
        check(says(true, "\"value\":192,\"unit\":\"B\""));
        check(says(false, "18,446,744,073,709,551,615"));
}

static void quantities_have_three_digits(void)
{
        check_text(format_quantity(0, "").text, "0");
        check_text(format_quantity(999.4, "B/s").text, "999 B/s");
        check_text(format_quantity(999.6, "B/s").text, "1.00 kB/s");
        check_text(format_quantity(12345678901, "B/s").text, "12.3 GB/s");
        check_text(format_quantity(4560000, "ns").text, "4.56 ms");
        check_text(format_quantity(7.2e12, "ns").text, "7200 s");
        check_text(format_quantity(2500, "Joules").text, "2500 Joules");
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE_WITH(ratios_come_from_whole_counts, start, NULL),
                UNIT_CASE_WITH(a_ratio_needs_the_same_modes_and_a_divisor, start, NULL),
                UNIT_CASE_WITH(a_multiplexed_count_is_no_total, start, NULL),
                UNIT_CASE(parts_are_whole_when_their_times_add_up),
                UNIT_CASE_WITH(values_are_exact_and_in_base_units, start, NULL),
                UNIT_CASE(quantities_have_three_digits),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
