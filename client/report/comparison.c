#include <math.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/regions.h"
#include "client/report/saved.h"

/* So that a rise of exactly the limit passes, however the division rounds. */
#define ROUNDING 1e-12

struct entry {
        struct row *row;
        const char *label; /* "" where labels are ignored */
        size_t number;     /* of the row in its report */
        bool is_paired;
};

/* The rows of one report that are compared, by target. */
struct side {
        struct entry *entries;
        size_t n;
};

static void side_clear(struct side *side)
{
        free(side->entries);
}

const char *verdict_name(enum row_verdict verdict)
{
        static const char *const names[] = {
                [VERDICT_NO_CHANGE] = "no-change",
                [VERDICT_LOWER] = "lower",
                [VERDICT_HIGHER] = "higher",
                [VERDICT_REGRESSION] = "regression",
                [VERDICT_INCOMPLETE] = "incomplete",
                [VERDICT_MISSING] = "missing",
                [VERDICT_NEW] = "new",
                [VERDICT_NO_SPANS] = "no-spans",
        };

        return names[verdict];
}

double change_part(const struct change *change)
{
        return change->after == change->before ? 0 : (change->after - change->before) / change->before;
}

double change_noise_part(const struct change *change)
{
        return change->noise == 0 ? 0 : change->noise / change->before;
}

bool change_is_noise(const struct change *change)
{
        return fabs(change->after - change->before) <= fmax(change->noise, change->before * ROUNDING);
}

/* Users, services and threads differ from one CI job to the next, so a region is its label and its name. */
static int merge_regions(struct report *report)
{
        CLEANUP(region_report_clear) struct region_report merged = { .merge = true };

        for (size_t i = 0; i < report->n_rows; i++)
                report->rows[i]->target.uid = 0;
        if (region_report_add_report(&merged, report, 0) < 0)
                return -ENOMEM;
        report_clear(report);
        *report = region_report_take(&merged);
        return 0;
}

static bool has_one_label(const struct report *report)
{
        const char *only = "";

        for (size_t i = 0; i < report->n_rows; i++) {
                const char *label = target_label(&report->rows[i]->target);

                if (*only && *label && strcmp(only, label) != 0)
                        return false;
                only = *label ? label : only;
        }
        return true;
}

static int compare_targets(const struct entry *a, const struct entry *b)
{
        const struct target *left = &a->row->target, *right = &b->row->target;

        return COMPARE(left->kind, right->kind)
                       ?: strcmp(a->label, b->label)
                       ?: strcmp(left->region, right->region) ?: COMPARE(left->domain, right->domain);
}

static int compare_entries(const void *left, const void *right)
{
        const struct entry *a = left, *b = right;

        return compare_targets(a, b) ?: COMPARE(a->number, b->number);
}

/* Adds a count to that of another thread of the same name. A counter that was listed twice adds nothing. */
static void add_thread_count(struct row *to, const struct row *row)
{
        if (targets_are_same(&to->target, &row->target) || to->place != row->place || to->pass != row->pass)
                return;
        add_saturating(&to->count, row->count);
        to->share = MIN(to->share, row->share);
        for (size_t i = 0; i < MIN(to->runs.count, row->runs.count); i++)
                to->runs.values[i] += row->runs.values[i];
}

static int list_entries(struct side *side, const struct report *report, bool by_label)
{
        size_t n = 0, first = 0;

        if (!(side->entries = calloc(report->n_rows + 1, sizeof(struct entry))))
                return -ENOMEM;
        for (size_t i = 0; i < report->n_rows; i += 1 + report_count_parts(report, i)) {
                struct row *row = report->rows[i];

                /* It belongs to no target, and the cgroups that may lack it say so themselves. */
                if (row->target.kind == TARGET_UNATTRIBUTED)
                        continue;
                /* So the other report's row for that event is missing from this one, or new. */
                if (row->is_unsupported)
                        continue;
                side->entries[n++] = (struct entry){ row, by_label ? target_label(&row->target) : "", i };
        }
        qsort(side->entries, n, sizeof(struct entry), compare_entries);

        for (size_t i = 0; i < n; i++) {
                struct entry entry = side->entries[i];

                if (side->n > 0 && compare_targets(&side->entries[first], &entry) != 0)
                        first = side->n;

                size_t at = entry.row->target.kind == TARGET_REGION ? side->n : first;
                while (at < side->n &&
                       named_counter_compare(&side->entries[at].row->counter, &entry.row->counter))
                        at++;
                if (at < side->n)
                        add_thread_count(side->entries[at].row, entry.row);
                else
                        side->entries[side->n++] = entry;
        }
        return 0;
}

/* A raw code means another event on another processor, and a tracepoint's number lasts for one boot. */
static bool have_same_code(const struct named_counter *a, const struct named_counter *b,
                           bool on_like_machines)
{
        return named_counter_compare(a, b) == 0 && a->generic == b->generic &&
               strcmp(a->unit, b->unit) == 0 &&
               (a->generic || (on_like_machines && a->id.encoding.type != PERF_TYPE_TRACEPOINT));
}

/*
 * Whether both count faults under one name, and only one of them those of system calls. The other is from a
 * report of version 1, or from a daemon without privilege.
 */
static bool differ_in_kernel_faults(const struct row *a, const struct row *b)
{
        return a && b && named_counter_is_fault(&a->counter) && named_counter_is_fault(&b->counter) &&
               strcasecmp(a->counter.name, b->counter.name) == 0 &&
               (a->counter.id.encoding.excludes | b->counter.id.encoding.excludes) == PMUD_EXCLUDES_KERNEL &&
               a->counter.id.encoding.excludes != b->counter.id.encoding.excludes;
}

/* Finds the unpaired row to compare `row` with. The same name matters most, then the same code, then the
 * modes. */
static const struct row *take_partner(struct entry *others, size_t n, const struct row *row,
                                      bool on_like_machines)
{
        struct entry *best = NULL;
        int best_fit = 0;

        for (size_t i = 0; i < n; i++) {
                const struct named_counter *other = &others[i].row->counter;
                int fit = others[i].is_paired
                                  ? 0
                                  : 4 * named_counters_share_name(&row->counter, other) +
                                            2 * have_same_code(&row->counter, other, on_like_machines) +
                                            differ_in_kernel_faults(row, others[i].row);

                if (fit > best_fit) {
                        best = &others[i];
                        best_fit = fit;
                }
        }
        if (!best)
                return NULL;
        best->is_paired = true;
        return best->row;
}

/* The length of a list's first name, which may have commas between its slashes. */
static size_t first_name_length(const char *list)
{
        bool in_terms = false;
        size_t length = 0;

        for (; list[length] && (in_terms || list[length] != ','); length++)
                in_terms ^= list[length] == '/';
        return length;
}

/* "instructions" is also "instructions:u", and "instructions:k" is also the member of "{instructions}:k". */
static bool is_named(const struct row *row, const char *name, size_t length)
{
        char whole[sizeof(row->counter.name) + 8];

        if (!row)
                return false;
        snprintf(whole, sizeof(whole), "%s%s", row->counter.name, named_counter_suffix(&row->counter));
        return strncasecmp(whole, name, length) == 0 && (!whole[length] || whole[length] == ':');
}

static bool is_picked(const struct compared_row *row, const char *events)
{
        for (size_t length; events; events += length + 1) {
                length = first_name_length(events);
                if (is_named(row->before, events, length) || is_named(row->after, events, length))
                        return true;
                if (!events[length])
                        return false;
        }
        return true;
}

static int add_pair(struct comparison *comparison, const struct row *before, const struct row *after,
                    bool lacks_target)
{
        struct compared_row *row = APPEND(comparison->rows, comparison->n_rows);

        if (!row)
                return -ENOMEM;
        *row = (struct compared_row){ before, after };
        /* Counts of unlike modes fail the gate only for a user who has named their event. */
        row->is_judged = is_picked(row, comparison->events) &&
                         (comparison->events || !differ_in_kernel_faults(before, after));
        row->fails = lacks_target; /* if it turns out to be missing */
        return 0;
}

static size_t count_of_target(const struct side *side, size_t first, const struct entry *of)
{
        size_t end = first;

        while (end < side->n && compare_targets(&side->entries[end], of) == 0)
                end++;
        return end - first;
}

static int pair_rows(struct comparison *comparison, struct side *before, struct side *after,
                     bool on_like_machines)
{
        int r = 0;

        for (size_t i = 0, j = 0; r == 0 && (i < before->n || j < after->n);) {
                struct entry *olds = before->entries + i, *news = after->entries + j;
                const struct entry *next =
                        j == after->n || (i < before->n && compare_targets(olds, news) < 0) ? olds : news;
                size_t n_old = count_of_target(before, i, next), n_new = count_of_target(after, j, next);

                for (size_t k = 0; r == 0 && k < n_old; k++)
                        r = add_pair(comparison, olds[k].row,
                                     take_partner(news, n_new, olds[k].row, on_like_machines),
                                     n_new == 0 || (next->row->target.kind == TARGET_REGION &&
                                                    news->row->spans->summary.count == 0));
                for (size_t k = 0; r == 0 && k < n_new; k++)
                        if (!news[k].is_paired)
                                r = add_pair(comparison, NULL, news[k].row, false);
                i += n_old;
                j += n_new;
        }
        return r;
}

static bool has_data(const struct row *row)
{
        return row && (row->target.kind != TARGET_REGION || row->spans->summary.count > 0);
}

static bool is_incomplete(const struct row *row)
{
        return row &&
               (row->target.kind == TARGET_REGION ? row->spans->summary.dropped > 0 : !row_is_whole(row));
}

/* Runs need not have equally many spans, so the deviation of each is weighted by its number of spans. */
static double measure_mean(const struct row *row, struct run_sample *sample)
{
        double scale = has_data(row) ? row->counter.scale : NAN;

        if (!has_data(row))
                return NAN;
        if (row->target.kind != TARGET_REGION) {
                *sample = (struct run_sample){ row->runs.count, pow(runs_deviation(&row->runs) * scale, 2) };
                if (!row_is_whole(row))
                        return NAN;
                return (row->runs.count > 0 ? runs_mean(&row->runs) : (double)row->count) * scale;
        }

        const struct distribution *spans = row->spans;
        double mean = pmud_summary_mean(&spans->summary), squares = 0;
        for (size_t i = 0; i < spans->n_runs; i++) {
                const struct span_run *run = &spans->runs[i];
                double weight = (double)run->count * (double)spans->n_runs / (double)spans->summary.count;

                if (run->count > 0)
                        squares += pow(((double)run->sum / (double)run->count - mean) * weight * scale, 2);
        }
        *sample = (struct run_sample){ spans->n_runs, squares / (double)(MAX(spans->n_runs, 2) - 1) };
        return mean * scale;
}

/* `*step` is raised to the width of the quantile's bucket, by which it may move for any change at all. */
static double measure_quantile(const struct row *row, size_t which, struct run_sample *sample, double *step)
{
        if (!has_data(row) || row->target.kind != TARGET_REGION)
                return NAN;

        const struct distribution *spans = row->spans;
        uint64_t value = pmud_summary_quantile(&spans->summary, RUN_QUANTILES[which]);
        double mean = 0, squares = 0, scale = row->counter.scale;
        unsigned bucket = 0;

        for (size_t i = 0; i < spans->n_runs; i++)
                if (spans->runs[i].count > 0) {
                        double of_run = (double)spans->runs[i].quantiles[which] * scale, away = of_run - mean;

                        mean += away / (double)++sample->runs;
                        squares += away * (of_run - mean);
                }
        sample->variance = squares / (double)(MAX(sample->runs, 2) - 1);
        while (bucket < PMUD_BUCKETS - 1 && pmud_bucket_high(bucket) < value)
                bucket++;
        if (pmud_bucket_high(bucket) > pmud_bucket_low(bucket) && spans->summary.min != spans->summary.max)
                *step = fmax(*step, (double)(pmud_bucket_high(bucket) - pmud_bucket_low(bucket) + 1) * scale);
        return (double)value * scale;
}

static void measure(struct compared_row *row, double chance)
{
        struct run_sample a = { 0 }, b = { 0 };

        row->mean.before = measure_mean(row->before, &a);
        row->mean.after = measure_mean(row->after, &b);
        row->mean.noise = isnan(row->mean.before + row->mean.after) ? NAN : noise_between(a, b, chance);
        for (size_t i = 0; i < N_RUN_QUANTILES; i++) {
                struct change *change = &row->quantiles[i];
                double step = 0;

                a = b = (struct run_sample){ 0 };
                change->before = measure_quantile(row->before, i, &a, &step);
                change->after = measure_quantile(row->after, i, &b, &step);
                change->noise =
                        isnan(change->before + change->after) ? NAN : fmax(noise_between(a, b, chance), step);
        }
}

static enum row_verdict find_verdict(const struct compared_row *row, double limit)
{
        if (has_data(row->before) && !has_data(row->after) && !is_incomplete(row->after))
                return VERDICT_MISSING;
        if (is_incomplete(row->before) || is_incomplete(row->after))
                return VERDICT_INCOMPLETE;
        if (!has_data(row->before))
                return has_data(row->after) ? VERDICT_NEW : VERDICT_NO_SPANS;
        if (isnan(row->mean.before + row->mean.after))
                return VERDICT_INCOMPLETE;
        if (change_is_noise(&row->mean))
                return VERDICT_NO_CHANGE;
        if (row->mean.after < row->mean.before)
                return VERDICT_LOWER;
        return row->is_judged && change_part(&row->mean) > limit + ROUNDING ? VERDICT_REGRESSION
                                                                            : VERDICT_HIGHER;
}

static bool is_compared(const struct compared_row *row)
{
        return row->is_judged && has_data(row->before) && has_data(row->after);
}

static int PRINTF(4, 5)
        remark(struct comparison *comparison, const char *kind, bool fails, const char *format, ...)
{
        struct remark *added = APPEND(comparison->remarks, comparison->n_remarks);
        va_list arguments;

        if (!added)
                return -ENOMEM;
        *added = (struct remark){ kind, fails };
        comparison->fails |= fails;
        va_start(arguments, format);
        vsnprintf(added->text, sizeof(added->text), format, arguments);
        va_end(arguments);
        return 0;
}

static const char *rows_are(size_t n)
{
        return n == 1 ? "row is" : "rows are";
}

static int judge_rows(struct comparison *comparison)
{
        size_t failed[VERDICT_NO_SPANS + 1] = { 0 }, unrepeated = 0, too_noisy = 0, unlike = 0;
        int r = 0;

        for (size_t i = 0; i < comparison->n_rows; i++)
                comparison->n_judged += is_compared(&comparison->rows[i]);
        for (size_t i = 0; i < comparison->n_rows; i++) {
                struct compared_row *row = &comparison->rows[i];

                /* The chance is divided among the judged rows, or a large report would always fail. */
                measure(row, FALSE_ALARM_CHANCE / (double)MAX(comparison->n_judged, 1));
                row->verdict = find_verdict(row, comparison->limit);
                row->fails = row->verdict == VERDICT_REGRESSION ||
                             (row->verdict == VERDICT_INCOMPLETE && (row->is_judged || row->fails)) ||
                             (row->verdict == VERDICT_MISSING && (row->is_judged || row->fails));
                failed[row->verdict] += row->fails;
                unlike += differ_in_kernel_faults(row->before, row->after);
                unrepeated +=
                        is_compared(row) && isnan(row->mean.noise) && row->verdict <= VERDICT_REGRESSION;
                too_noisy += row->is_judged && row->verdict == VERDICT_NO_CHANGE &&
                             change_noise_part(&row->mean) > comparison->limit;
        }

        size_t n = failed[VERDICT_REGRESSION];
        if (n > 0)
                r = remark(comparison, "regression", true, "%zu %s higher by more than %g%%", n, rows_are(n),
                           100 * comparison->limit);
        if (r == 0 && (n = failed[VERDICT_MISSING]) > 0)
                r = remark(comparison, "missing", true,
                           "%zu %s missing from the new report; if that is meant, save a new baseline", n,
                           rows_are(n));
        if (r == 0 && (n = failed[VERDICT_INCOMPLETE]) > 0)
                r = remark(
                        comparison, "incomplete", true,
                        "%zu %s incomplete, since spans were dropped or a count misses a part of the time; "
                        "show the reports with --load to see which",
                        n, rows_are(n));
        if (r == 0 && unlike > 0)
                r = remark(
                        comparison, "other-modes", false,
                        "only one report counts the page faults of system calls, so its faults may be higher for that "
                        "alone, and are judged only if -e names them; save both anew, or count page-faults:u");
        if (r == 0 && unrepeated > 0)
                r = remark(comparison, "noise-unknown", false,
                           "the noise is not known, so any difference counts; save with -r 10 to measure it");
        if (r == 0 && (n = too_noisy) > 0)
                r = remark(comparison, "too-noisy", false,
                           "%zu %s too noisy to show a rise of %g%%; use more runs, or judge instructions", n,
                           rows_are(n), 100 * comparison->limit);
        return r;
}

static int check_events(struct comparison *comparison)
{
        const char *events = comparison->events;
        int r = 0;

        for (size_t length; r == 0 && events; events = events[length] ? events + length + 1 : NULL) {
                bool is_there = false;

                length = first_name_length(events);
                for (size_t i = 0; i < comparison->n_rows; i++) {
                        const struct compared_row *row = &comparison->rows[i];

                        is_there |= is_compared(row) && (is_named(row->before, events, length) ||
                                                         is_named(row->after, events, length));
                }
                if (!is_there)
                        r = remark(comparison, "no-such-event", true,
                                   "\"%.*s\" is not in both reports; count it in both, or name a row's event",
                                   (int)MIN(length, 255), events);
        }
        if (r == 0 && comparison->n_judged == 0 && !comparison->fails)
                r = remark(comparison, "empty", true,
                           "the reports have nothing in common to judge; save both from the same program");
        return r;
}

static int check_report(struct comparison *comparison, const struct saved_report *saved, const char *which)
{
        const struct report *report = &saved->report;
        const struct row *unsupported = NULL;
        bool is_empty = true;

        for (size_t i = 0; i < report->n_rows; i++) {
                is_empty &= !has_data(report->rows[i]);
                if (!unsupported && report->rows[i]->is_unsupported)
                        unsupported = report->rows[i];
        }
        if (unsupported && remark(comparison, "not-supported", false,
                                  "the %s report lacks events that its machine cannot count, such as %.64s; "
                                  "pmuctl check says why there",
                                  which, unsupported->counter.name) < 0)
                return -ENOMEM;
        if (is_empty &&
            remark(comparison, "empty", true,
                   "the %s report is empty; see that its program ran, and reached pmud", which) < 0)
                return -ENOMEM;

        struct loss_note losses[MAX_LISTED_LOSSES];
        for (size_t i = 0, n = losses_list(&report->lost, losses); i < n; i++) {
                if (remark(comparison, "lost-regions", true, "regions were lost while the %s report was made",
                           which) < 0)
                        return -ENOMEM;
                comparison->remarks[comparison->n_remarks - 1].loss = losses[i];
        }
        return 0;
}

static char *describe(const struct saved_machine *machine, char *text, size_t size)
{
        snprintf(text, size, "%s %s with %s", machine->architecture,
                 machine->cpu_id[0] ? machine->cpu_id : "(no id)",
                 machine->pmus[0] ? machine->pmus : "no PMU");
        return text;
}

static int check_setting(struct comparison *comparison, const struct saved_report *before,
                         const struct saved_report *after)
{
        const struct saved_machine *a = &before->machine, *b = &after->machine;
        char texts[2][256];

        if ((before->exit_code || after->exit_code) &&
            remark(comparison, "exit-code", before->exit_code != after->exit_code,
                   "the old command ended with %u and the new one with %u; see that both did all their work",
                   before->exit_code, after->exit_code) < 0)
                return -ENOMEM;
        if (!saved_machines_are_alike(a, b))
                return remark(comparison, "other-machine", false,
                              "the reports are from two kinds of machine, %s and %s; save both on one",
                              describe(a, texts[0], sizeof(texts[0])),
                              describe(b, texts[1], sizeof(texts[1])));
        if (a->cpus != b->cpus || strcmp(a->kernel, b->kernel) != 0)
                return remark(comparison, "other-system", false,
                              "the old report is from Linux %s on %u CPUs, and the new one from %s on %u; "
                              "times and the kernel's counts may differ for that alone",
                              a->kernel, a->cpus, b->kernel, b->cpus);
        return 0;
}

int comparison_make(struct comparison *comparison, struct saved_report *before, struct saved_report *after)
{
        CLEANUP(side_clear) struct side olds = { 0 };
        CLEANUP(side_clear) struct side news = { 0 };

        if (before->kind == SAVED_REGIONS &&
            (merge_regions(&before->report) ?: merge_regions(&after->report)))
                return -ENOMEM;

        /* A label is often the program's name, and two builds may be ./old and ./new. */
        bool by_label = !has_one_label(&before->report) || !has_one_label(&after->report);
        return list_entries(&olds, &before->report, by_label)
                       ?: list_entries(&news, &after->report, by_label)
                       ?: pair_rows(comparison, &olds, &news, saved_machines_are_alike(&before->machine, &after->machine))
                       ?: check_report(comparison, before, "old")
                       ?: check_report(comparison, after, "new")
                       ?: judge_rows(comparison)
                       ?: check_events(comparison) ?: check_setting(comparison, before, after);
}

void comparison_clear(struct comparison *comparison)
{
        free(comparison->rows);
        free(comparison->remarks);
}
