/*
 * How a row has changed, and its verdict.
 *
 * A mean that rose by more than the limit and the floor always fails. The statistics only say whether that is
 * a regression or inconclusive, so no shape of the runs can hide it. A p99 varies too much for that, and
 * fails only on evidence.
 */
#include <math.h>
#include <sys/param.h>

#include "client/report/comparison.h"

/* So that a rise of exactly the limit passes, however the division rounds. */
#define ROUNDING 1e-12

/* A mean passes only if a rise of the limit plus this lies ERRORS standard errors above what was measured. */
#define MARGIN 0.2
#define ERRORS 3
/* Runs that follow each other are alike, so the standard error of many is too small. */
#define ERRORS_OF_MANY_RUNS 4
#define MANY_RUNS 8

#define P99 1 /* in RUN_QUANTILES */
/* With fewer spans in a run, its p99 is its maximum. */
#define P99_SPANS_IN_A_RUN 100
/* Without repeated runs, only the number of spans above the p99 makes it steady. */
#define P99_SPANS_IN_ONE_RUN 1000

/* This part of the runs is set aside at each end, to leave the typical ones. */
#define TRIMMED_ONE_IN 5
/* What is left of fewer runs often looks steadier than they are. */
#define FEWEST_TO_TRIM 8
/* A second test of one figure gets this part of its chance of a false alarm, so that it adds little. */
#define SECOND_TEST_PART 0.1

const char *verdict_name(enum row_verdict verdict)
{
        static const char *const names[] = {
                [VERDICT_NO_CHANGE] = "no-change",
                [VERDICT_LOWER] = "lower",
                [VERDICT_HIGHER] = "higher",
                [VERDICT_REGRESSION] = "regression",
                [VERDICT_INCONCLUSIVE] = "inconclusive",
                [VERDICT_COUNT_CHANGED] = "count-changed",
                [VERDICT_INCOMPLETE] = "incomplete",
                [VERDICT_MISSING] = "missing",
                [VERDICT_NEW] = "new",
                [VERDICT_NO_SPANS] = "no-spans",
        };

        return names[verdict];
}

const char *figure_name(enum figure figure)
{
        static const char *const names[] = {
                [FIGURE_MEAN] = "mean",
                [FIGURE_P99] = "p99",
                [FIGURE_COUNT] = "count",
        };

        return names[figure];
}

double change_part(const struct change *change)
{
        return change->after == change->before ? 0 : (change->after - change->before) / change->before;
}

double change_noise_part(const struct change *change)
{
        return change->noise == 0 ? 0 : change->noise / change->before;
}

static bool has_spans(const struct row *row)
{
        return row_has_data(row) && row->target.kind == TARGET_REGION;
}

static bool is_incomplete(const struct row *row)
{
        return row && (row->lost || (row->target.kind == TARGET_REGION ? row->spans->summary.dropped > 0
                                                                       : !row_is_whole(row)));
}

/* One figure of one report. */
struct measurement {
        double value;
        double bucket; /* its width, by which a quantile may move for any change at all */
        struct run_sample all;
        /* Of the typical runs, as log(1 + raw value), so that a slow side does not seem the noisier one. */
        double typical;
        struct run_sample of_typical;
        double least, median; /* for a mean: of the spans, or else of the runs */
};

static int compare_doubles(const void *left, const void *right)
{
        return COMPARE(*(const double *)left, *(const double *)right);
}

/*
 * The trimmed mean and its variance, as in Yuen's test; and the raw least and median. It overwrites the raw
 * `values` of the runs.
 */
static void measure_typical(struct measurement *measured, double *values, size_t n)
{
        size_t trimmed = n < FEWEST_TO_TRIM ? 0 : n / TRIMMED_ONE_IN, kept = n - 2 * trimmed;

        qsort(values, n, sizeof(double), compare_doubles);
        measured->least = values[0];
        measured->median = values[n / 2];
        for (size_t i = trimmed; i < n - trimmed; i++)
                values[i] = log1p(values[i]);
        for (size_t i = 0; i < trimmed; i++) {
                values[i] = values[trimmed];
                values[n - 1 - i] = values[n - 1 - trimmed];
        }
        measured->typical = runs_mean(&(struct run_values){ values + trimmed, kept });
        measured->of_typical =
                (struct run_sample){ kept, pow(runs_deviation(&(struct run_values){ values, n }), 2) *
                                                   (double)(n - 1) / (double)(kept - 1) };
}

/* Here and below, `values` has room for a number for each run. */
static struct measurement measure_total(const struct row *row, double *values)
{
        const struct run_values *runs = &row->runs;
        double scale = row->counter.scale, mean = runs->count > 0 ? runs_mean(runs) : (double)row->count;
        struct measurement measured = { row_is_whole(row) ? mean * scale : NAN,
                                        .all = { runs->count, pow(runs_deviation(runs) * scale, 2) },
                                        .typical = log1p(mean) };

        if (runs->count > 1 && !isnan(mean))
                measure_typical(&measured, memcpy(values, runs->values, runs->count * sizeof(double)),
                                runs->count);
        measured.least *= scale;
        measured.median *= scale;
        return measured;
}

static struct measurement measure_mean(const struct row *row, double *values)
{
        if (!has_spans(row))
                return row_has_data(row) ? measure_total(row, values) : (struct measurement){ NAN };

        const struct distribution *spans = row->spans;
        double mean = histogram_mean(&spans->summary), squares = 0, scale = row->counter.scale;
        struct measurement measured = { mean * scale, .typical = log1p(mean) };
        size_t n = 0;

        /* Runs need not have equally many spans, so the deviation of each is weighted by its number. */
        for (size_t i = 0; i < spans->n_runs; i++) {
                const struct span_run *run = &spans->runs[i];
                double weight = (double)run->count * (double)spans->n_runs / (double)spans->summary.count;

                if (run->count == 0)
                        continue;
                values[n] = (double)run->sum / (double)run->count;
                squares += pow((values[n++] - mean) * weight * scale, 2);
        }
        measured.all = (struct run_sample){ spans->n_runs, squares / (double)(MAX(spans->n_runs, 2) - 1) };
        if (n > 1)
                measure_typical(&measured, values, n);
        measured.least = (double)spans->summary.min * scale;
        measured.median = (double)histogram_quantile(&spans->summary, 0.5) * scale;
        return measured;
}

static struct measurement measure_quantile(const struct row *row, size_t which, double *values)
{
        if (!has_spans(row))
                return (struct measurement){ NAN };

        const struct distribution *spans = row->spans;
        uint64_t value = histogram_quantile(&spans->summary, RUN_QUANTILES[which]);
        double scale = row->counter.scale;
        struct measurement measured = { (double)value * scale, .typical = log1p((double)value) };
        struct run_values runs = { values };
        unsigned bucket = 0;

        for (size_t i = 0; i < spans->n_runs; i++)
                if (spans->runs[i].count > 0)
                        values[runs.count++] = (double)spans->runs[i].quantiles[which];
        measured.all = (struct run_sample){ runs.count, pow(runs_deviation(&runs) * scale, 2) };
        if (runs.count > 1)
                measure_typical(&measured, values, runs.count);

        while (bucket < PMUD_BUCKETS - 1 && pmud_bucket_high(bucket) < value)
                bucket++;
        if (pmud_bucket_high(bucket) > pmud_bucket_low(bucket) && spans->summary.min != spans->summary.max)
                measured.bucket = (double)(pmud_bucket_high(bucket) - pmud_bucket_low(bucket) + 1) * scale;
        return measured;
}

/* One figure of both reports. */
struct measurements {
        struct measurement before, after;
        double chance; /* of a false alarm, for this figure alone */
};

static double typical_rise(const struct measurements *both)
{
        return both->after.typical - both->before.typical;
}

/* NAN if neither side was repeated. */
static double typical_noise(const struct measurements *both, double chance)
{
        return noise_between(both->before.of_typical, both->after.of_typical, chance);
}

/* A few odd runs widen the noise, so a change within it is still real if the typical runs show it. */
static struct change find_change(const struct measurements *both)
{
        struct change change = { both->before.value, both->after.value, NAN };
        double rise = change.after - change.before, bucket = fmax(both->before.bucket, both->after.bucket);

        if (isnan(rise))
                return change;
        change.noise = noise_between(both->before.all, both->after.all, both->chance);
        if (fabs(rise) <= fmax(bucket, change.before * ROUNDING))
                return change;

        double typical = rise > 0 ? typical_rise(both) : -typical_rise(both);
        change.is_real =
                !(fabs(rise) <= change.noise) ||
                (typical > ROUNDING && typical > typical_noise(both, both->chance * SECOND_TEST_PART));
        return change;
}

static double spans_in_a_run(const struct row *row, size_t runs)
{
        return row && row->target.kind == TARGET_REGION ? (double)row->spans->summary.count / (double)runs
                                                        : NAN;
}

/* A run without the region has no entry, or one without spans. */
static bool has_steady_count(const struct row *row, size_t runs)
{
        if (!has_spans(row))
                return false;
        for (size_t i = 0; i < row->spans->n_runs; i++)
                if (row->spans->runs[i].count * runs != row->spans->summary.count)
                        return false;
        return true;
}

/* Its noise is 0 if all runs of each side have one count, and otherwise not known. */
static struct change find_count(const struct comparison *comparison, const struct compared_row *row)
{
        struct change count = { spans_in_a_run(row->before, comparison->old_runs),
                                spans_in_a_run(row->after, comparison->new_runs), NAN };

        if (has_steady_count(row->before, comparison->old_runs) &&
            has_steady_count(row->after, comparison->new_runs)) {
                count.noise = 0;
                count.is_real = count.before != count.after;
        }
        return count;
}

/* For one span, or for the whole of a command. The kernel's own events come by chance now and then. */
static double default_floor(const struct row *row)
{
        bool is_span = row->target.kind == TARGET_REGION;

        if (strcmp(row->counter.unit, "ns") == 0)
                return is_span ? 1 : 10000;
        if (row->counter.id.encoding.type == PERF_TYPE_SOFTWARE)
                return is_span ? 0.1 : 10;
        return is_span && !row->counter.unit[0] ? 0.01 : 0;
}

static double find_floor(const struct comparison *comparison, const struct compared_row *row)
{
        for (size_t i = comparison->n_floors; i-- > 0;) {
                const struct event_floor *given = &comparison->floors[i];

                if (!given->event || compared_row_is_named(row, given->event, given->length))
                        return given->value;
        }
        return default_floor(compared_row_any(row));
}

static bool is_over(double rise, double before, double limit, double floor)
{
        return rise > before * (limit + ROUNDING) && rise > floor * (1 + ROUNDING);
}

/* A verdict on one figure. VERDICT_NO_CHANGE stands for any that passes. */
struct finding {
        enum row_verdict verdict;
        size_t runs_needed;
};

static struct finding judge_mean(const struct compared_row *row, const struct measurements *both,
                                 double limit)
{
        const struct change *mean = &row->mean;
        struct run_sample a = both->before.all, b = both->after.all;
        double rise = mean->after - mean->before;

        if (is_over(rise, mean->before, limit, row->floor))
                return mean->is_real ? (struct finding){ VERDICT_REGRESSION }
                                     : (struct finding){ VERDICT_INCONCLUSIVE,
                                                         runs_to_show(rise, a, b, both->chance) };
        /* A busy machine seldom slows the fastest span, so that can show a rise which noise has cancelled. */
        if (mean->noise > mean->before * limit && both->before.least > 0 &&
            is_over(both->after.least - both->before.least, both->before.median, limit, row->floor))
                return (struct finding){ VERDICT_INCONCLUSIVE,
                                         runs_to_show(mean->before * limit, a, b, both->chance) };
        /* Noisy runs have exactly one mean only if they are the same runs. */
        if (rise == 0 || (mean->is_real && rise < 0))
                return (struct finding){ VERDICT_NO_CHANGE };

        /* Noise can cancel a real rise. A fall that is not real is no evidence against one. */
        double room = fmax(mean->before * (limit + MARGIN), row->floor) - fmax(rise, 0);
        double errors = MIN(a.runs, b.runs) >= MANY_RUNS ? ERRORS_OF_MANY_RUNS : ERRORS;
        if (errors * error_between(a, b) > fmax(room, mean->before * ROUNDING))
                return (struct finding){ VERDICT_INCONCLUSIVE, runs_to_show(room, a, b, both->chance) };
        return (struct finding){ VERDICT_NO_CHANGE };
}

static bool is_p99_judged(const struct comparison *comparison, const struct compared_row *row)
{
        return !comparison->ignores[FIGURE_P99] && compared_row_is_gated(row) &&
               row->count.before >= (comparison->old_runs > 1 ? P99_SPANS_IN_A_RUN : P99_SPANS_IN_ONE_RUN) &&
               row->count.after >= (comparison->new_runs > 1 ? P99_SPANS_IN_A_RUN : P99_SPANS_IN_ONE_RUN);
}

/* One disturbed run can set the p99 of them all, so the typical runs must show the rise too. */
static struct finding judge_p99(const struct compared_row *row, const struct measurements *both, double limit)
{
        const struct measurement *before = &both->before, *after = &both->after;
        double bucket = fmax(before->bucket / before->value, after->bucket / after->value);
        /* A quantile of whole numbers moves by 1 for any change at all, too. */
        double least = fmax(fmax(before->bucket, after->bucket), fmax(row->floor, row->after->counter.scale));
        double rise = typical_rise(both);

        if (!is_over(after->value - before->value, before->value, limit, least) || rise <= log1p(limit))
                return (struct finding){ VERDICT_NO_CHANGE };
        if (rise > typical_noise(both, both->chance) + log1p(bucket))
                return (struct finding){ VERDICT_REGRESSION };
        /* The noise of a few runs is very wide, and that of one is not known, so a large rise needs less. */
        if (rise > log(10) ||
            (rise > log(2) && !(rise <= ERRORS * error_between(before->of_typical, after->of_typical))))
                return (struct finding){ VERDICT_INCONCLUSIVE,
                                         runs_to_show(rise, before->of_typical, after->of_typical,
                                                      both->chance) };
        return (struct finding){ VERDICT_NO_CHANGE };
}

static struct finding judge_count(const struct change *count, double limit)
{
        bool fails = count->is_real && is_over(fabs(count->after - count->before), count->before, limit, 0);

        return (struct finding){ fails ? VERDICT_COUNT_CHANGED : VERDICT_NO_CHANGE };
}

/* The verdict of a row that is not judged. Even there, a large rise is never "no change". */
static enum row_verdict describe_row(const struct compared_row *row, double limit)
{
        if (row_has_data(row->before) && !row_has_data(row->after) && !is_incomplete(row->after))
                return VERDICT_MISSING;
        if (is_incomplete(row->before) || is_incomplete(row->after))
                return VERDICT_INCOMPLETE;
        if (!row_has_data(row->before))
                return row_has_data(row->after) ? VERDICT_NEW : VERDICT_NO_SPANS;
        if (isnan(row->mean.before + row->mean.after))
                return VERDICT_INCOMPLETE;
        if (!row->mean.is_real)
                return is_over(row->mean.after - row->mean.before, row->mean.before, limit, row->floor)
                               ? VERDICT_INCONCLUSIVE
                               : VERDICT_NO_CHANGE;
        return row->mean.after < row->mean.before ? VERDICT_LOWER : VERDICT_HIGHER;
}

/* The row takes its first failure, unless that is inconclusive and a later one is certain. */
static void add_finding(const struct comparison *comparison, struct compared_row *row, enum figure figure,
                        struct finding finding)
{
        if (comparison->ignores[figure] || finding.verdict == VERDICT_NO_CHANGE)
                return;
        if (row->fails && (row->verdict != VERDICT_INCONCLUSIVE || finding.verdict == VERDICT_INCONCLUSIVE))
                return;
        row->fails = true;
        row->verdict = finding.verdict;
        row->figure = figure;
        row->runs_needed = finding.runs_needed ? MAX(finding.runs_needed,
                                                     MIN(comparison->old_runs, comparison->new_runs) + 1)
                                               : 0;
}

static void judge_row(const struct comparison *comparison, struct compared_row *row, double chance,
                      double *values)
{
        struct measurements mean = { .chance = chance }, quantiles[N_RUN_QUANTILES];

        mean.before = measure_mean(row->before, values);
        mean.after = measure_mean(row->after, values);
        row->mean = find_change(&mean);
        for (size_t i = 0; i < N_RUN_QUANTILES; i++) {
                struct measurements *both = &quantiles[i];

                both->before = measure_quantile(row->before, i, values);
                both->after = measure_quantile(row->after, i, values);
                both->chance = chance;
                row->quantiles[i] = find_change(both);
                if (!isnan(both->before.value + both->after.value))
                        row->quantiles[i].noise =
                                fmax(row->quantiles[i].noise, fmax(both->before.bucket, both->after.bucket));
        }

        row->verdict = describe_row(row, isnan(comparison->limit) ? MARGIN : comparison->limit);
        row->fails = (row->verdict == VERDICT_INCOMPLETE || row->verdict == VERDICT_MISSING) &&
                     (row->is_judged || row->fails);
        if (!row->is_judged || row->verdict >= VERDICT_INCOMPLETE || isnan(comparison->limit))
                return;
        add_finding(comparison, row, FIGURE_MEAN, judge_mean(row, &mean, comparison->limit));
        if (is_p99_judged(comparison, row))
                add_finding(comparison, row, FIGURE_P99, judge_p99(row, &quantiles[P99], comparison->limit));
        add_finding(comparison, row, FIGURE_COUNT, judge_count(&row->count, comparison->limit));
        /* A p99 that fails is shown, even if it is within its noise. */
        row->quantiles[P99].is_real |= row->figure == FIGURE_P99;
}

static size_t count_runs(const struct row *row)
{
        return !row ? 0 : row->target.kind == TARGET_REGION ? row->spans->n_runs : row->runs.count;
}

int comparison_judge_rows(struct comparison *comparison)
{
        size_t n_tails = 0;

        comparison->old_runs = comparison->new_runs = 1;
        for (size_t i = 0; i < comparison->n_rows; i++) {
                comparison->old_runs = MAX(comparison->old_runs, count_runs(comparison->rows[i].before));
                comparison->new_runs = MAX(comparison->new_runs, count_runs(comparison->rows[i].after));
        }
        for (size_t i = 0; i < comparison->n_rows; i++) {
                struct compared_row *row = &comparison->rows[i];

                row->count = find_count(comparison, row);
                row->floor = find_floor(comparison, row);
                comparison->n_judged += compared_row_is_gated(row);
                n_tails += is_p99_judged(comparison, row);
        }

        CLEANUP(freep)
        double *values = calloc(MAX(comparison->old_runs, comparison->new_runs), sizeof(double));
        if (!values)
                return -ENOMEM;

        /* The chance is divided among the judged figures, or a large report would always fail. */
        double chance = FALSE_ALARM_CHANCE / (double)MAX(comparison->n_judged + n_tails, 1);
        for (size_t i = 0; i < comparison->n_rows; i++)
                judge_row(comparison, &comparison->rows[i], chance, values);
        return 0;
}
