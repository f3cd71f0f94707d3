/* The statistics of pmuctl diff, on made-up runs whose truth is known. */
#include <math.h>

#include "base/array.h"
#include "client/report/comparison.h"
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

/* In how many of the tries a gate of 0% finds a regression. */
static int regressions(unsigned rows, unsigned old_runs, unsigned new_runs, double new_mean,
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
                failed += comparison.n_remarks > 0 && strcmp(comparison.remarks[0].kind, "regression") == 0;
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
static void equal_code_is_seldom_a_regression_however_many_rows_it_has(void)
{
        check_range(regressions(1, 10, 10, 1000, 100), 1, 12);
        check_range(regressions(20, 10, 10, 1000, 100), 1, 12);
        check_range(regressions(1, 20, 5, 1000, 250), 1, 12);
        check_range(regressions(1, 10, 1, 1000, 100), 1, 12);
}

static void a_rise_of_three_deviations_is_caught(void)
{
        check_range(regressions(1, 10, 10, 1300, 100), 995, TRIES);
        check_equal(regressions(1, 10, 10, 700, 100), 0);
}

/* How made-up runs vary. All are relative. */
struct shape {
        const char *name;
        double spread;             /* of the logarithm of a run's speed */
        double odd_part, odd_cost; /* of the runs, which take that many times as long */
        double tail_spread;        /* of the logarithm of a run's slowest 3% */
};

static const struct shape quiet_shapes[] = {
        { "steady", 0.01, 0, 1, 0.1 },
        { "wide tail", 0.03, 0, 1, 0.5 },
        { "skewed", 0.02, 0.03, 1.2, 0.3 },
        { "bimodal", 0.01, 0.5, 1.08, 0.3 },
}, busy_shapes[] = {
        { "wide", 0.3, 0, 1, 0.5 },
        { "skewed", 0.05, 0.1, 20, 0.5 },
        { "bimodal", 0.05, 0.5, 2, 0.5 },
};

#define SPANS 200
#define SLOW_SPANS 6

/* Adds a run whose spans take `usual` ns, but for a few that take `slow`. */
static void add_span_run(struct saved_report *saved, double usual, double slow)
{
        struct row first = { { TARGET_REGION, .region = "work" },
                             { .name = "ticks", .scale = 1, .unit = "ns" } };
        struct distribution *spans =
                (saved->report.n_rows ? saved->report.rows[0] : report_add(&saved->report, &first))->spans;
        struct histogram *all = &spans->summary;
        uint64_t low = (uint64_t)usual, high = (uint64_t)fmax(slow, usual);
        struct span_run *run = APPEND(spans->runs, spans->n_runs);

        *run = (struct span_run){ SPANS,
                                  (SPANS - SLOW_SPANS) * low + SLOW_SPANS * high,
                                  { low, high, high } };
        all->min = all->count > 0 && all->min < low ? all->min : low;
        all->max = all->max > high ? all->max : high;
        all->count += run->count;
        all->sum += run->sum;
        histogram_add_buckets(all, &(struct bucket){ pmud_bucket_of(low), SPANS - SLOW_SPANS }, 1);
        histogram_add_buckets(all, &(struct bucket){ pmud_bucket_of(high), SLOW_SPANS }, 1);
}

static void add_shaped_runs(struct saved_report *saved, const struct shape *shape, unsigned runs,
                            double slower, double tail)
{
        while (runs-- > 0) {
                double usual = 1e5 * slower * exp(shape->spread * normal());

                usual *= erand48(seed) < shape->odd_part ? shape->odd_cost : 1;
                add_span_run(saved, usual, 1.5 * usual * tail * exp(shape->tail_spread * normal()));
        }
}

#define SHAPE_TRIES 200

/* In how many of the tries a gate of 10% passes. If only the tail is slower, only the p99 is judged. */
static int passes(const struct shape *shape, unsigned runs, double slower, double tail)
{
        int passed = 0, inconclusive = 0;

        for (unsigned i = 0; i < SHAPE_TRIES; i++) {
                CLEANUP(saved_clear) struct saved_report before = { 0 };
                CLEANUP(saved_clear) struct saved_report after = { 0 };
                CLEANUP(comparison_clear)
                struct comparison comparison = { .limit = 0.1, .ignores[FIGURE_MEAN] = tail > 1 };

                add_shaped_runs(&before, shape, runs, 1, 1);
                add_shaped_runs(&after, shape, runs, slower, tail);
                check_equal(comparison_make(&comparison, &before, &after), 0);
                passed += !comparison.fails;
                inconclusive += comparison.rows[0].verdict == VERDICT_INCONCLUSIVE;
        }
        note("%s, %u runs, times %g, tail times %g: %d of %d passed, %d inconclusive", shape->name, runs,
             slower, tail, passed, SHAPE_TRIES, inconclusive);
        return passed;
}

static void on_a_quiet_machine_equal_code_fails_at_most_1_of_20(void)
{
        for (size_t i = 0; i < ARRAY_SIZE(quiet_shapes); i++) {
                check_range(passes(&quiet_shapes[i], 3, 1, 1), SHAPE_TRIES * 19 / 20, SHAPE_TRIES);
                check_range(passes(&quiet_shapes[i], 10, 1, 1), SHAPE_TRIES * 19 / 20, SHAPE_TRIES);
        }
}

static void a_slowdown_of_30_percent_never_passes_ten_runs(void)
{
        for (size_t i = 0; i < ARRAY_SIZE(quiet_shapes); i++)
                check_equal(passes(&quiet_shapes[i], 10, 1.3, 1), 0);
        for (size_t i = 0; i < ARRAY_SIZE(busy_shapes); i++)
                check_equal(passes(&busy_shapes[i], 10, 1.3, 1), 0);
}

static void three_runs_are_enough_for_a_steady_slowdown(void)
{
        for (size_t i = 0; i < ARRAY_SIZE(quiet_shapes); i++)
                check_equal(passes(&quiet_shapes[i], 3, 1.3, 1), 0);
        for (size_t i = 0; i < ARRAY_SIZE(busy_shapes); i++)
                check_equal(passes(&busy_shapes[i], 3, 10, 1), 0);
}

static void a_tail_that_is_30_times_as_long_fails(void)
{
        for (size_t i = 0; i < ARRAY_SIZE(quiet_shapes); i++) {
                check_equal(passes(&quiet_shapes[i], 3, 1, 30), 0);
                check_equal(passes(&quiet_shapes[i], 10, 1, 30), 0);
        }
}

/* Old runs that differ by a few percent, against new ones that take these times as long, in turn. */
static struct compared_row judge_runs(size_t runs, const double slower[10])
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0.1 };

        for (size_t i = 0; i < runs; i++) {
                add_span_run(&before, 1e5 + 1e3 * (double)(i % 3), 0);
                add_span_run(&after, 1e5 * slower[i % 10], 0);
        }
        check_equal(comparison_make(&comparison, &before, &after), 0);
        check(comparison.fails);
        return comparison.rows[0];
}

static void a_few_very_slow_runs_are_inconclusive_until_there_are_more(void)
{
        static const double slower[] = { 1, 1, 20, 1, 1, 20, 1, 1, 20, 1 };
        struct compared_row row = judge_runs(10, slower);

        check_equal(row.verdict, VERDICT_INCONCLUSIVE);
        check_range(row.runs_needed, 11, 100);
        check_equal(judge_runs(row.runs_needed, slower).verdict, VERDICT_REGRESSION);
}

static void one_very_slow_run_does_not_hide_what_the_others_show(void)
{
        struct compared_row row =
                judge_runs(10, (double[]){ 1.3, 1.31, 1.32, 20, 1.3, 1.29, 1.3, 1.33, 1.3, 1.3 });

        check(row.mean.noise > row.mean.after - row.mean.before);
        check(row.verdict == VERDICT_REGRESSION && row.figure == FIGURE_MEAN);
}

/* The machine was busy in all but one of the old runs, and so the mean has fallen. */
static void a_slowdown_shows_in_the_fastest_span_when_noise_cancels_it(void)
{
        for (unsigned percent = 100; percent <= 130; percent += 30) {
                CLEANUP(saved_clear) struct saved_report before = { 0 };
                CLEANUP(saved_clear) struct saved_report after = { 0 };
                CLEANUP(comparison_clear) struct comparison comparison = { .limit = 0.1 };

                for (unsigned run = 0; run < 10; run++) {
                        add_span_run(&before, run == 0 ? 1e5 : 2e5, 0);
                        add_span_run(&after, 1e3 * percent, 0);
                }
                check_equal(comparison_make(&comparison, &before, &after), 0);
                check_equal(comparison.rows[0].verdict, percent > 100 ? VERDICT_INCONCLUSIVE : VERDICT_LOWER);
                check_equal(comparison.fails, percent > 100);
        }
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
                UNIT_CASE(equal_code_is_seldom_a_regression_however_many_rows_it_has),
                UNIT_CASE(a_rise_of_three_deviations_is_caught),
                UNIT_CASE(on_a_quiet_machine_equal_code_fails_at_most_1_of_20),
                UNIT_CASE(a_slowdown_of_30_percent_never_passes_ten_runs),
                UNIT_CASE(three_runs_are_enough_for_a_steady_slowdown),
                UNIT_CASE(a_tail_that_is_30_times_as_long_fails),
                UNIT_CASE(a_few_very_slow_runs_are_inconclusive_until_there_are_more),
                UNIT_CASE(one_very_slow_run_does_not_hide_what_the_others_show),
                UNIT_CASE(a_slowdown_shows_in_the_fastest_span_when_noise_cancels_it),
                UNIT_CASE(threads_of_one_name_add_up_and_repeats_do_not),
                UNIT_CASE(a_multiplexed_count_fails_the_gate),
                UNIT_CASE(a_counter_in_other_modes_is_another),
                UNIT_CASE(a_row_with_a_partial_id_is_paired_by_its_name),
                UNIT_CASE(a_row_with_a_partial_id_takes_more_runs),
                UNIT_CASE(ticks_are_the_same_with_a_partial_id),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
