/* `pmuctl selftest` passes on a sound board, skips only what the board lacks, and fails on a bad PMU. */
#include <string.h>

#include "base/cpus.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define ARM_SOFTWARE_INCREMENT 0x00

/* The last run's JSON. */
static char report[16384];

static const char *in_report(const char *filter)
{
        check_call(setenv("REPORT", report, 1));
        return output_of("printf %%s \"$REPORT\" | jq -rc '%s'", filter);
}

static void run_selftest(int wanted_status)
{
        const char *output;
        int status = status_of(&output, "pmuctl selftest --json 2>/dev/null");

        snprintf(report, sizeof(report), "%s", output);
        if (status != wanted_status)
                fail("status %d, not %d, with:\n%s", status, wanted_status,
                     in_report(".checks[] | select(.result != \"passed\") | [.[]]"));
        check_text(in_report(".ok"), wanted_status == 0 ? "true" : "false");
}

/* The names of the checks with that result on some PMU, sorted, each with a space before it. */
static const char *checks_that(const char *result)
{
        return in_report(text(
                "[.checks[] | select(.result == \"%s\") | \" \" + .check] | unique | join(\"\")", result));
}

static bool report_says(const char *filter)
{
        return strcmp(in_report(filter), "true") == 0;
}

/* A check that skipped for no good reason would pass unnoticed, so the skips must be exactly these. */
static void check_skips(void)
{
        struct cpus cpus;

        check_equal(pmud_cpus_get_affinity(&cpus, 0), 0);
        bool no_general = report_says("any(.cores[]; .counters == 0)");
        bool no_fixed = report_says("any(.cores[]; .fixed == [])") ||
                        (report_says("any(.cores[]; .fixed == [\"cycles\"])") &&
                         strcmp(pmuctl("counters", "any(.kind == \"watchdog\")"), "true") == 0);
        bool no_instructions = !board_is_exact && report_says(".architecture | test(\"^(aarch|arm|riscv)\")");
        bool counts_kernel = report_says(".architecture | test(\"^(ppc|riscv)\")");

        check_text(checks_that("skipped"),
                   text("%s%s%s%s%s%s%s%s", no_fixed ? " fixed" : "", no_general ? " general" : "",
                        board_is_inline ? "" : " inline inline-sleep", no_instructions ? " instructions" : "",
                        pmud_cpus_count(&cpus) < 2 ? " migration migration-in-read" : "",
                        no_general ? " no-spare" : "", geteuid() != 0 ? " pinned-group" : "",
                        no_instructions || counts_kernel ? " user-mode" : ""));
}

static void passes_for_a_user(void)
{
        run_selftest(0);
        check_skips();
        check_text(in_report("all(.checks[]; .result != \"passed\" or "
                             "(.expected_min <= .seen and .seen <= (.expected_max // .seen)))"),
                   "true");
        check_text(in_report(".perf_event_paranoid"), "3");
        check_text(in_report(".reads_trap"), "false");
        check_text(pmuctl("status", ".leases"), "0");
}

static void passes_for_root(void)
{
        run_selftest(0);
        check_skips();
}

/* These three are for arm64. */

static void with_a_feed_and_a_reserve_it_passes(void)
{
        start_daemon(ADMIT_ALL "[counters]\nreserve = 1\n");
        must_subscribe("cycles,r11", 100);
        run_selftest(0);
        check_text(
                in_report(
                        "[.checks[] | select(.check == \"general\" or .check == \"pinned-group\") | .seen]"),
                "[4,5]");
        check_contains(checks_that("skipped"), " fixed");
        check_contains(checks_that("skipped"), " no-spare");
}

static void with_an_outsider_the_ledger_is_found_wrong(void)
{
        start_daemon(ADMIT_ALL);
        outsider_take(-1, 2, PERF_TYPE_RAW, ARM_SOFTWARE_INCREMENT);
        run_selftest(1);
        check_text(in_report("[.checks[] | select(.result == \"failed\") | [.check, .expected_min, .seen]]"),
                   "[[\"general\",6,4],[\"pinned-group\",6,4]]");
}

static void with_no_admission_it_checks_nothing(void)
{
        start_daemon("");
        become(NOBODY);
        run_selftest(4);
        check_text(checks_that("passed"), "");
        check(!strstr(report, "nobody") && !strstr(report, "65534"));
}

/* It needs a processor with pmu=off. */
static void vm_whose_pmu_counts_nothing(void)
{
        output_of("test -d /sys/module/pmud_test_pmu || insmod /pmud-test-pmu.ko shape=mute");
        start_daemon(ADMIT_ALL);
        become(NOBODY);
        run_selftest(1);
        check_text(checks_that("failed"), " cycles");
        check_text(checks_that("passed"), "");
        check_contains(in_report(".checks[0].note"), "stands still");
}

static const struct test_case cases[] = {
        CASE(passes_for_a_user, 0),
        CASE(passes_for_root, AS_ROOT),
        CASE(with_a_feed_and_a_reserve_it_passes, AS_ROOT | BY_NAME),
        CASE(with_an_outsider_the_ledger_is_found_wrong, AS_ROOT | BY_NAME),
        CASE(with_no_admission_it_checks_nothing, AS_ROOT | BY_NAME),
        CASE(vm_whose_pmu_counts_nothing, AS_ROOT | BY_NAME),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
