/* The statistics of pmuctl diff, on made-up runs whose truth is known. */
#include <math.h>

#include "client/report/saved.h"
#include "tests/harness/harness.h"

#define TRIES 1000

static unsigned short seed[3] = { 1, 2, 3 };

static double normal(void)
{
        return sqrt(-2 * log(1 - erand48(seed))) * cos(2 * M_PI * erand48(seed));
}

static struct row *add_count(struct saved_report *saved, struct target target, unsigned place, uint64_t count)
{
        struct row row = {
                target, { .id.encoding.config = { place }, .scale = 1 }, place, .count = count, .share = 1
        };

        saved->kind = SAVED_COUNTS;
        snprintf(row.counter.name, sizeof(row.counter.name), "event%u", place);
        return report_add(&saved->report, &row);
}

static void add_runs(struct saved_report *saved, unsigned rows, unsigned runs, double mean, double deviation)
{
        for (unsigned i = 0; i < rows; i++) {
                struct row *row = add_count(saved, (struct target){ TARGET_COMMAND }, i, 0);

                for (unsigned j = 0; j < runs; j++)
                        check_equal(runs_add(&row->runs, mean + deviation * normal()), 0);
        }
}

/* In how many of the tries a gate of 0% fails. */
static int failures(unsigned rows, unsigned old_runs, unsigned new_runs, double new_mean,
                    double new_deviation)
{
        int failed = 0;

        for (unsigned i = 0; i < TRIES; i++) {
                CLEANUP(saved_clear) struct saved_report before = { 0 };
                CLEANUP(saved_clear) struct saved_report after = { 0 };
                CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0 };

                add_runs(&before, rows, old_runs, 1000, 100);
                add_runs(&after, rows, new_runs, new_mean, new_deviation);
                check_equal(comparison_make(&comparison, &before, &after), 0);
                failed += comparison.fails;
        }
        return failed;
}

/* One and two degrees have closed forms. The others are the values of any table of t. */
static void students_t_is_right(void)
{
        check(fabs(student_t(0.01, 1) - tan(M_PI_2 * 0.99)) < 1e-6);
        check(fabs(student_t(0.01, 2) - 0.99 * sqrt(2 / (1 - 0.99 * 0.99))) < 1e-6);
        check_equal(lround(1000 * student_t(0.05, 5)), 2571);
        check_equal(lround(1000 * student_t(0.01, 9)), 3250);
        check_equal(lround(1000 * student_t(0.01, 18)), 2878);
        check_equal(lround(1000 * student_t(0.001, 120)), 3373);
}

/* Half of the 1% are rises, so 5 are expected. */
static void equal_code_seldom_fails_however_many_rows_it_has(void)
{
        check_range(failures(1, 10, 10, 1000, 100), 1, 12);
        check_range(failures(20, 10, 10, 1000, 100), 1, 12);
        check_range(failures(1, 20, 5, 1000, 250), 1, 12);
        check_range(failures(1, 10, 1, 1000, 100), 1, 12);
}

static void a_rise_of_three_deviations_is_caught(void)
{
        check_range(failures(1, 10, 10, 1300, 100), 995, TRIES);
        check_equal(failures(1, 10, 10, 700, 100), 0);
}

static void threads_of_one_name_add_up_and_repeats_do_not(void)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0 };

        for (uint32_t tid = 1; tid <= 2; tid++) {
                struct target thread = { TARGET_THREAD, .tid = tid, .label = "worker" };

                add_count(&before, thread, 0, 100);
                add_count(&before, thread, 0, 100)->place = 1;
        }
        add_count(&after, (struct target){ TARGET_THREAD, .tid = 7, .label = "worker" }, 0, 200);
        check_equal(comparison_make(&comparison, &before, &after), 0);
        check_equal(comparison.n_rows, 1);
        check(comparison.rows[0].mean.before == 200 && !comparison.fails);
}

static void a_multiplexed_count_fails_the_gate(void)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0.5 };

        add_count(&before, (struct target){ TARGET_COMMAND }, 0, 100);
        add_count(&after, (struct target){ TARGET_COMMAND }, 0, 100)->share = 0.5;
        check_equal(comparison_make(&comparison, &before, &after), 0);
        check(comparison.fails && comparison.rows[0].verdict == VERDICT_INCOMPLETE &&
              isnan(comparison.rows[0].mean.after));
}

/* As cycles and cycles:k, which may have one name. */
static void a_counter_in_other_modes_is_another(void)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0 };

        add_count(&before, (struct target){ TARGET_COMMAND }, 0, 100);
        add_count(&after, (struct target){ TARGET_COMMAND }, 0, 100)->counter.id.encoding.excludes =
                PMUD_EXCLUDES_USER;
        check_equal(comparison_make(&comparison, &before, &after), 0);
        check(comparison.fails && comparison.rows[0].verdict == VERDICT_MISSING &&
              comparison.rows[1].verdict == VERDICT_NEW);
}

/* In a version 1 report, a row from a feed has no config1, and no modes where it counted both. */
static void add_partial_and_whole_id(struct saved_report *before, struct saved_report *after)
{
        struct named_counter *saved = &add_count(before, (struct target){ TARGET_CPU }, 0, 100)->counter;
        struct named_counter *fresh = &add_count(after, (struct target){ TARGET_CPU }, 0, 100)->counter;

        saved->id = fresh->id = (struct pmud_counter_id){ "cpu", { PERF_TYPE_MAX } };
        saved->id_is_partial = true;
        saved->id.encoding.excludes = PMUD_EXCLUDES_USER | PMUD_EXCLUDES_KERNEL;
        fresh->id.encoding.config[1] = 1;
}

static void a_row_with_a_partial_id_is_paired_by_its_name(void)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0 };

        add_partial_and_whole_id(&before, &after);
        check_equal(comparison_make(&comparison, &before, &after), 0);
        check(comparison.n_rows == 1 && !comparison.fails);
}

static void a_row_with_a_partial_id_takes_more_runs(void)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(report_clear) struct report all = { 0 };

        add_partial_and_whole_id(&before, &after);
        check_equal(report_add_run(&all, &before.report), 0);
        check_equal(report_add_run(&all, &after.report), 0);
}

/* Version 1 reports give ticks a partial id. Merging regions, as --add-runs does, goes by this order. */
static void ticks_are_the_same_with_a_partial_id(void)
{
        struct named_counter fresh = named_counter_of(&(struct pmud_page_counter){ .name = "ticks" }),
                             saved = fresh;

        saved.id_is_partial = true;
        check_equal(named_counter_compare(&saved, &fresh), 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(students_t_is_right),
                UNIT_CASE(equal_code_seldom_fails_however_many_rows_it_has),
                UNIT_CASE(a_rise_of_three_deviations_is_caught),
                UNIT_CASE(threads_of_one_name_add_up_and_repeats_do_not),
                UNIT_CASE(a_multiplexed_count_fails_the_gate),
                UNIT_CASE(a_counter_in_other_modes_is_another),
                UNIT_CASE(a_row_with_a_partial_id_is_paired_by_its_name),
                UNIT_CASE(a_row_with_a_partial_id_takes_more_runs),
                UNIT_CASE(ticks_are_the_same_with_a_partial_id),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
