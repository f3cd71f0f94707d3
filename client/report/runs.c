/* The mean of repeated runs, and how far two such means may lie apart by chance. */
#include <math.h>
#include <sys/param.h>

#include "base/array.h"
#include "client/report/report.h"

int runs_add(struct run_values *runs, double value)
{
        double *added = APPEND(runs->values, runs->count);

        if (!added)
                return -ENOMEM;
        *added = value;
        return 0;
}

double runs_mean(const struct run_values *runs)
{
        double sum = 0;

        for (size_t i = 0; i < runs->count; i++)
                sum += runs->values[i];
        return runs->count > 0 ? sum / (double)runs->count : NAN;
}

double runs_deviation(const struct run_values *runs)
{
        double mean = runs_mean(runs), squares = 0;

        for (size_t i = 0; i < runs->count; i++)
                squares += (runs->values[i] - mean) * (runs->values[i] - mean);
        return runs->count > 1 ? sqrt(squares / (double)(runs->count - 1)) : NAN;
}

double runs_spread(const struct run_values *runs)
{
        double deviation = runs_deviation(runs);

        return deviation == 0 ? 0 : deviation / sqrt((double)runs->count) / fabs(runs_mean(runs));
}

static bool are_same_counter(const struct named_counter *a, const struct named_counter *b)
{
        return a->id_is_partial == b->id_is_partial ? named_counter_compare(a, b) == 0
                                                    : named_counters_share_name(a, b);
}

static bool have_same_rows(const struct report *a, const struct report *b)
{
        if (a->n_rows != b->n_rows || a->n_metrics != b->n_metrics)
                return false;
        for (size_t i = 0; i < a->n_rows; i++)
                if (!targets_are_same(&a->rows[i]->target, &b->rows[i]->target) ||
                    !are_same_counter(&a->rows[i]->counter, &b->rows[i]->counter))
                        return false;
        return true;
}

/* The mean of `n` values, from that of all but the last. */
static double next_mean(double mean, double last, size_t n)
{
        return mean + (last - mean) / (double)n;
}

/* For the first run, this and add_to_metric() get the same row as `all` and `run`. */
static int add_to_row(struct row *all, const struct row *run)
{
        if (runs_add(&all->runs, row_is_whole(run) ? (double)run->count : NAN) < 0)
                return -ENOMEM;
        if (all == run)
                return 0;

        size_t n = all->runs.count;
        double mean = runs_mean(&all->runs);
        all->count =
                (uint64_t)round(isnan(mean) ? next_mean((double)all->count, (double)run->count, n) : mean);
        all->elapsed_ns = (uint64_t)round(next_mean((double)all->elapsed_ns, (double)run->elapsed_ns, n));
        all->running_ns = (uint64_t)round(next_mean((double)all->running_ns, (double)run->running_ns, n));
        all->share = MIN(all->share, run->share);
        all->lost = all->lost ?: run->lost;
        all->ratio.dividend += run->ratio.dividend;
        all->ratio.divisor = all->ratio.divisor > 0 && run->ratio.divisor > 0
                                     ? all->ratio.divisor + run->ratio.divisor
                                     : 0;
        return 0;
}

static int add_to_metric(struct metric_row *all, const struct metric_row *run)
{
        if (runs_add(&all->runs, metric_row_value(run)) < 0)
                return -ENOMEM;
        for (size_t i = 0; i < all->metric->n_inputs; i++)
                all->inputs[i] = next_mean(all->inputs[i], run->inputs[i], all->runs.count);
        if (all->state == METRIC_HAS_INPUTS) {
                all->state = run->state;
                all->faulty = run->faulty;
        }
        return 0;
}

int report_add_run(struct report *all, struct report *run)
{
        CLEANUP(report_clear) struct report taken = *run;
        const struct report *from = &taken;

        *run = (struct report){ 0 };
        if (all->runs.count == 0) {
                *all = taken;
                taken = (struct report){ 0 };
                from = all;
        }

        int r = have_same_rows(all, from) ? runs_add(&all->runs, (double)from->elapsed_ns) : -EINVAL;
        for (size_t i = 0; r == 0 && i < all->n_rows; i++)
                r = add_to_row(all->rows[i], from->rows[i]);
        for (size_t i = 0; r == 0 && i < all->n_metrics; i++)
                r = add_to_metric(all->metrics[i], from->metrics[i]);
        if (r == 0)
                all->elapsed_ns = (uint64_t)round(runs_mean(&all->runs));
        all->lost.feed = all->lost.feed ?: from->lost.feed;
        return r;
}

/* More would narrow the interval by about 1%. */
#define MAX_DEGREES 200
#define HALVINGS 50

/* The chance that |t| is below sqrt(degrees) * tan(angle), which is a finite series for whole degrees. */
static double chance_within(double angle, unsigned degrees)
{
        double cosine = cos(angle), term = degrees % 2 ? cosine : 1, sum = 0;

        for (unsigned power = degrees % 2; power + 2 <= degrees; power += 2) {
                sum += term;
                term *= cosine * cosine * (power + 1) / (power + 2);
        }
        return degrees % 2 ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

double student_t(double chance, unsigned degrees)
{
        double low = 0, high = M_PI_2;

        for (unsigned i = 0; i < HALVINGS; i++) {
                double middle = (low + high) / 2;

                if (chance_within(middle, degrees) < 1 - chance)
                        low = middle;
                else
                        high = middle;
        }
        return sqrt(degrees) * tan(high);
}

/* The variance of the mean of `side`. */
static double variance_of_mean(struct run_sample side, struct run_sample other)
{
        return side.runs < 2 ? other.variance : side.variance / (double)side.runs;
}

double error_between(struct run_sample a, struct run_sample b)
{
        return a.runs < 2 && b.runs < 2 ? NAN : sqrt(variance_of_mean(a, b) + variance_of_mean(b, a));
}

double noise_between(struct run_sample a, struct run_sample b, double chance)
{
        double error = error_between(a, b), degrees = (double)(a.runs < 2 ? b.runs : a.runs) - 1;

        if (!(error > 0))
                return error;
        if (a.runs >= 2 && b.runs >= 2)
                degrees = 1 / (pow(variance_of_mean(a, b) / error / error, 2) / (double)(a.runs - 1) +
                               pow(variance_of_mean(b, a) / error / error, 2) / (double)(b.runs - 1));
        /* Rounding down widens the interval, but 17.999999999 is 18. */
        return student_t(chance, (unsigned)fmin(fmax(degrees + 1e-6, 1), MAX_DEGREES)) * error;
}

#define USUAL_RUNS 10
/* Runs whose noise equals the difference would show it only every second time. */
#define NOISE_TO_AIM_AT (2.0 / 3)

size_t runs_to_show(double difference, struct run_sample a, struct run_sample b, double chance)
{
        if (a.runs < 2 && b.runs < 2)
                return USUAL_RUNS;

        double of_a = a.runs < 2 ? b.variance : a.variance, of_b = b.runs < 2 ? a.variance : b.variance;
        double aim = NOISE_TO_AIM_AT * difference;
        /* Fewer runs have a larger t, so no fewer than these can do. */
        size_t runs = (size_t)fmin(fmax((of_a + of_b) * pow(student_t(chance, MAX_DEGREES) / aim, 2), 2),
                                   RUNS_MAX + 1);

        while (runs <= RUNS_MAX && noise_between((struct run_sample){ runs, of_a },
                                                 (struct run_sample){ runs, of_b }, chance) > aim)
                runs += 1 + runs / 10;
        return runs;
}
