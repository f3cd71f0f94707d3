/* The gate: what fails it, and the remarks that say why. */
#include <math.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/comparison.h"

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

static int check_failures(struct comparison *comparison)
{
        size_t failed[N_VERDICTS] = { 0 }, runs_needed = 0;
        int r = 0;

        for (size_t i = 0; i < comparison->n_rows; i++) {
                failed[comparison->rows[i].verdict] += comparison->rows[i].fails;
                runs_needed = MAX(runs_needed, comparison->rows[i].runs_needed);
        }

        size_t n = failed[VERDICT_REGRESSION];
        if (n > 0)
                r = remark(comparison, "regression", true, "%zu %s higher by more than %g%%", n, rows_are(n),
                           100 * comparison->limit);
        if (r == 0 && (n = failed[VERDICT_INCONCLUSIVE]) > 0)
                r = remark(
                        comparison, "inconclusive", true,
                        "%zu %s too noisy to tell whether the rise is over %g%%; %s %zu runs of each would settle it, "
                        "or use a quieter machine, or judge instructions",
                        n, rows_are(n), 100 * comparison->limit,
                        runs_needed > RUNS_MAX ? "only more than" : "about", MIN(runs_needed, RUNS_MAX));
        if (r == 0 && (n = failed[VERDICT_COUNT_CHANGED]) > 0)
                r = remark(
                        comparison, "count-changed", true,
                        "the count of spans changed by more than %g%% in %zu row%s; if that is meant, save a new "
                        "baseline, or give --judge mean,p99",
                        100 * comparison->limit, n, n == 1 ? "" : "s");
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
        return r;
}

static int add_notes(struct comparison *comparison)
{
        size_t unrepeated = 0, too_noisy = 0, unlike = 0, unsteady = 0;
        int r = 0;

        for (size_t i = 0; i < comparison->n_rows; i++) {
                const struct compared_row *row = &comparison->rows[i];

                unlike += differ_in_kernel_faults(row->before, row->after);
                if (!compared_row_is_gated(row) || row->verdict == VERDICT_INCOMPLETE)
                        continue;
                unrepeated += isnan(row->mean.noise) != 0;
                too_noisy += row->verdict == VERDICT_NO_CHANGE && row->mean.noise > row->floor &&
                             change_noise_part(&row->mean) > comparison->limit;
                unsteady += !comparison->ignores[FIGURE_COUNT] && isnan(row->count.noise) &&
                            fabs(change_part(&row->count)) > comparison->limit;
        }

        if (unlike > 0)
                r = remark(
                        comparison, "other-modes", false,
                        "only one report counts the page faults of system calls, so its faults may be higher for that "
                        "alone, and are judged only if -e names them; save both anew, or count page-faults:u");
        if (r == 0 && unrepeated > 0)
                r = remark(comparison, "noise-unknown", false,
                           "the noise is not known, so any difference counts; save with -r 10 to measure it");
        if (r == 0 && too_noisy > 0)
                r = remark(comparison, "too-noisy", false,
                           "%zu %s too noisy to show a rise of %g%%; use more runs, or judge instructions",
                           too_noisy, rows_are(too_noisy), 100 * comparison->limit);
        if (r == 0 && unsteady > 0)
                r = remark(
                        comparison, "count-varies", false,
                        "a count of spans changed by more than %g%%, and is not judged since it varies from run to run",
                        100 * comparison->limit);
        return r;
}

/* A floor for a misspelt event would do nothing. */
static int check_floors(struct comparison *comparison)
{
        for (size_t i = 0; i < comparison->n_floors; i++) {
                const struct event_floor *given = &comparison->floors[i];
                bool is_there = !given->event;

                for (size_t j = 0; !is_there && j < comparison->n_rows; j++)
                        is_there = compared_row_is_named(&comparison->rows[j], given->event, given->length);
                if (!is_there && remark(comparison, "no-such-event", true,
                                        "\"%.*s\" of --floor is in neither report; name a row's event",
                                        (int)MIN(given->length, 255), given->event) < 0)
                        return -ENOMEM;
        }
        return 0;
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

                        is_there |= compared_row_is_gated(row) && compared_row_is_named(row, events, length);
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
                is_empty &= !row_has_data(report->rows[i]);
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
        return comparison_pair_rows(comparison, before, after)
                       ?: comparison_judge_rows(comparison)
                       ?: check_report(comparison, before, "old")
                       ?: check_report(comparison, after, "new")
                       ?: check_failures(comparison)
                       ?: add_notes(comparison)
                       ?: check_floors(comparison)
                       ?: check_events(comparison) ?: check_setting(comparison, before, after);
}

void comparison_clear(struct comparison *comparison)
{
        free(comparison->floors);
        free(comparison->rows);
        free(comparison->remarks);
}
