/* What stat prints of counts that no test machine can be made to give: multiplexed ones, and ratios. */
#include <linux/perf_event.h>
#include <math.h>
#include <string.h>

#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/counters.h"
#include "client/report/report.h"
#include "tests/harness/harness.h"

static struct report report = { .elapsed_ns = NS_PER_S };
static char printed[8192];

static struct pmud_page_counter event_of(const char *name, uint64_t config)
{
        struct pmud_page_counter event = {
                .id = { "cpu", { PERF_TYPE_HARDWARE, PMUD_EXCLUDES_KERNEL, { config } } },
                .generic = GENERIC_ID(PERF_TYPE_HARDWARE, config),
        };

        snprintf(event.name, sizeof(event.name), "%s", name);
        return event;
}

static struct row *add_event(struct pmud_page_counter event, uint64_t count, double share)
{
        return report_add(
                &report,
                &(struct row){ .counter = named_counter_of(&event), .count = count, .share = share });
}

static struct row *add(const char *name, uint64_t config, uint64_t count, double share)
{
        return add_event(event_of(name, config), count, share);
}

static bool says(bool json, const char *words)
{
        CLEANUP(fclosep) FILE *out = fmemopen(printed, sizeof(printed), "w");

        rows_add_ratios(report.rows, report.n_rows);
        check_equal(counts_print(&report, 0,
                                 &(struct output_options){ .format = json ? OUTPUT_JSON : OUTPUT_TEXT,
                                                           .out = out },
                                 NULL),
                    0);
        fflush(out);
        return strstr(printed, words) != NULL;
}

static void ratios_find_counters_under_any_spelling(void)
{
        struct pmud_page_counter cycles = event_of("cpu_cycles", 0x11),
                                 instructions = event_of("inst_retired", 0x08);

        cycles.id.encoding.type = instructions.id.encoding.type = PERF_TYPE_RAW;
        cycles.generic = GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
        instructions.generic = GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
        add_event(cycles, 2000, 1);
        add_event(instructions, 3000, 1);
        check(says(false, "instructions per cycle: 1.50\n"));
        check(row_ipc(report.rows[1]) == 1.5);
}

static int compare(struct pmud_page_counter a, struct pmud_page_counter b)
{
        return named_counter_compare(&add_event(a, 0, 1)->counter, &add_event(b, 0, 1)->counter);
}

static void encodings_tell_counters_apart_and_names_do_not(void)
{
        struct pmud_page_counter a = event_of("cycles", 0), b = event_of("cpu-cycles", 0);

        check(compare(a, b) == 0);
        b.id.encoding.config[1] = 1;
        check(compare(a, b) != 0);
        b.id.encoding = (struct pmud_encoding){ .excludes = 0 };
        check(compare(a, b) != 0);
}

static void ratios_come_from_whole_counts(void)
{
        add("cycles", PERF_COUNT_HW_CPU_CYCLES | UINT64_C(8) << 32, 2000, 1);
        add("instructions", PERF_COUNT_HW_INSTRUCTIONS, 3000, 1);
        add("branches", PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 400, 1);
        add("branch-misses", PERF_COUNT_HW_BRANCH_MISSES, 10, 1);
        check(says(false, "instructions per cycle: 1.50\n"));
        check(says(false, "branch miss ratio: 2.50%\n"));
        check(!says(false, "unavailable"));
        check(says(true, "\"ratio\":1.5,\"ratio_name\":\"instructions per cycle\""));
}

static void a_ratio_needs_the_same_modes_and_a_divisor(void)
{
        add("cycles:uk", PERF_COUNT_HW_CPU_CYCLES, 2000, 1)->counter.id.encoding.excludes = 0;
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
static bool parts_are_whole(struct perf_reading big, struct perf_reading little)
{
        struct pmud_page_counter event = { .parts = 2 };
        struct command_counters counters = { .events = &event, .n_events = 1 };
        const struct perf_reading parts[] = { big, little };
        struct count sums[PMUD_MAX_EVENTS] = { 0 };

        counters.frame.fds[counters.frame.n_fds++] = -1; /* the control socket */
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
                int ends[2];

                check_equal(pipe(ends), 0);
                check_equal(write(ends[1], &parts[i], sizeof(parts[i])), sizeof(parts[i]));
                close(ends[1]);
                counters.frame.fds[counters.frame.n_fds++] = ends[0];
        }
        check_equal(command_counters_read(&counters, sums, true, NULL), 0);
        check_equal(sums[0].value, big.value + little.value);
        pmud_frame_clear(&counters.frame);
        return count_share(sums) >= 1;
}

static void parts_are_whole_when_their_times_add_up(void)
{
        check(parts_are_whole((struct perf_reading){ 5, 100, 30 }, (struct perf_reading){ 7, 100, 70 }));
        check(parts_are_whole((struct perf_reading){ 5, 100, 100 }, (struct perf_reading){ 0, 103, 0 }));
        check(!parts_are_whole((struct perf_reading){ 5, 100, 30 }, (struct perf_reading){ 7, 100, 69 }));
        check(!parts_are_whole((struct perf_reading){ 0 }, (struct perf_reading){ 0 }));
}

static void values_are_exact_and_in_base_units(void)
{
        add("big", 100, UINT64_MAX, 1);
        add_event((struct pmud_page_counter){ .scale = 6.103515625e-5, .unit = "MiB" }, 3, 1);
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
        static const struct test_case cases[] = {
                UNIT_CASE(ratios_find_counters_under_any_spelling),
                UNIT_CASE(encodings_tell_counters_apart_and_names_do_not),
                UNIT_CASE(ratios_come_from_whole_counts),
                UNIT_CASE(a_ratio_needs_the_same_modes_and_a_divisor),
                UNIT_CASE(a_multiplexed_count_is_no_total),
                UNIT_CASE(parts_are_whole_when_their_times_add_up),
                UNIT_CASE(values_are_exact_and_in_base_units),
                UNIT_CASE(quantities_have_three_digits),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
