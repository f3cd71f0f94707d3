/* A comparison of two reports, as JSON, as text or as Markdown. */
#include <ctype.h>
#include <math.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"
#include "client/report/comparison.h"

#define DETAIL (COLUMN_RIGHT | COLUMN_OPTIONAL)

static const struct column text_columns[] = {
        { NULL, "SCOPE", COLUMN_OPTIONAL | COLUMN_CODE },
        { NULL, "LABEL", COLUMN_OPTIONAL | COLUMN_CODE },
        { NULL, "REGION", COLUMN_OPTIONAL | COLUMN_CODE },
        { NULL, "EVENT", COLUMN_CODE },
        { NULL, "SPANS", DETAIL },
        { NULL, "OLD", COLUMN_RIGHT },
        { NULL, "NEW", COLUMN_RIGHT },
        { NULL, "CHANGE", COLUMN_RIGHT },
        { NULL, "NOISE", DETAIL },
        { NULL, "P50", DETAIL },
        { NULL, "P99", DETAIL },
        { NULL, "P99.9", DETAIL },
        { NULL, "VERDICT" },
};

static const struct column whole_columns[] = {
        { "gate" }, { "fail_over_percent" }, { "old" }, { "new" }, { "remarks" }, { "rows" },
};
static const struct column report_columns[] = {
        { "time_ns" }, { "runs" }, { "exit_code" }, { "architecture" },
        { "cpu_id" },  { "pmus" }, { "cpus" },      { "kernel" },
};
static const struct column remark_columns[] = { { "kind" }, { "fails" }, { "message" } };
static const struct column row_columns[] = {
        { "scope" },     { "domain" },      { "label" },       { "region" },      { "event" },
        { "modes" },     { "unit" },        { "judged" },      { "fails" },       { "verdict" },
        { "old_count" }, { "new_count" },   { "old_dropped" }, { "new_dropped" }, { "mean" },
        { "p50" },       { "p99" },         { "p999" },        { "count" },       { "floor" },
        { "figure" },    { "runs_needed" },
};
static const struct column change_columns[] = {
        { "old" }, { "new" }, { "change_percent" }, { "noise_percent" }, { "changed" },
};

static bool has_gate(const struct comparison *comparison)
{
        return !isnan(comparison->limit);
}

static bool is_region(const struct row *row)
{
        return row && row->target.kind == TARGET_REGION;
}

static bool has_domain(const struct target *target)
{
        return (target->kind == TARGET_CPU || target->kind == TARGET_SOCKET) && target->domain != ALL_DOMAINS;
}

static void add_change(struct table *table, const struct change *change)
{
        CLEANUP(table_freep) struct table *record = TABLE(TABLE_RECORD, change_columns);

        table_double(record, change->before);
        table_double(record, change->after);
        table_double(record, 100 * change_part(change));
        table_double(record, 100 * change_noise_part(change));
        if (isnan(change->before + change->after))
                table_null(record);
        else
                table_bool(record, change->is_real);
        table_nest(table, record);
}

static void add_row(struct table *table, const struct compared_row *row)
{
        const struct row *any = compared_row_any(row), *sides[] = { row->before, row->after };

        table_text(table, target_kind_name(any->target.kind));
        table_uint_if(table, has_domain(&any->target), (uint64_t)any->target.domain);
        table_text(table, *target_label(&any->target) ? target_label(&any->target) : NULL);
        table_text(table, is_region(any) ? any->target.region : NULL);
        table_text(table, any->counter.name);
        table_text(table, named_counter_modes(&any->counter));
        table_text(table, any->counter.unit);
        table_bool(table, row->is_judged);
        table_bool(table, row->fails);
        table_text(table, verdict_name(row->verdict));
        for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
                table_uint_if(table, is_region(sides[i]),
                              is_region(sides[i]) ? sides[i]->spans->summary.count : 0);
        for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
                table_uint_if(table, is_region(sides[i]),
                              is_region(sides[i]) ? sides[i]->spans->summary.dropped : 0);
        add_change(table, &row->mean);
        for (size_t i = 0; i < N_RUN_QUANTILES; i++)
                if (is_region(any))
                        add_change(table, &row->quantiles[i]);
                else
                        table_null(table);
        if (is_region(any))
                add_change(table, &row->count);
        else
                table_null(table);
        table_double(table, row->floor);
        table_text(table, figure_name(row->figure));
        table_uint_if(table, row->runs_needed > 0, row->runs_needed);
}

static void add_report(struct table *table, const struct saved_report *saved)
{
        CLEANUP(table_freep) struct table *record = TABLE(TABLE_RECORD, report_columns);

        table_time(record, saved->report.time_ns);
        table_uint(record, saved_runs(saved));
        table_uint(record, saved->exit_code);
        table_text(record, saved->machine.architecture);
        table_text(record, saved->machine.cpu_id);
        table_text(record, saved->machine.pmus);
        table_uint(record, saved->machine.cpus);
        table_text(record, saved->machine.kernel);
        table_nest(table, record);
}

#define REMARK_SIZE (sizeof(((struct remark *)0)->text) + LOSS_TEXT_SIZE)

static char *remark_text(const struct remark *remark, char buffer[REMARK_SIZE])
{
        char loss[LOSS_TEXT_SIZE];

        text_copy(buffer, sizeof(remark->text), remark->text);
        if (remark->loss.count > 0)
                pmud_text_join(buffer, REMARK_SIZE, ": ", "%s", loss_describe(&remark->loss, loss));
        return buffer;
}

static int print_json(const struct comparison *comparison, const struct saved_report *before,
                      const struct saved_report *after, const struct output_options *output,
                      struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *whole = TABLE(TABLE_RECORD, whole_columns);
        CLEANUP(table_freep) struct table *remarks = TABLE(TABLE_LIST, remark_columns);
        CLEANUP(table_freep) struct table *rows = TABLE(TABLE_LIST, row_columns);

        for (size_t i = 0; i < comparison->n_remarks; i++) {
                table_text(remarks, comparison->remarks[i].kind);
                table_bool(remarks, comparison->remarks[i].fails);
                table_text(remarks, remark_text(&comparison->remarks[i], (char[REMARK_SIZE]){ 0 }));
        }
        for (size_t i = 0; i < comparison->n_rows; i++)
                add_row(rows, &comparison->rows[i]);

        table_text(whole, !has_gate(comparison) ? NULL : comparison->fails ? "failed" : "passed");
        table_double(whole, round(1e8 * comparison->limit) / 1e6);
        add_report(whole, before);
        add_report(whole, after);
        table_nest(whole, remarks);
        table_nest(whole, rows);
        return table_print(whole, output, error);
}

static struct formatted format_percent(const char *sign, double part)
{
        struct formatted result = { "0%" };
        double size = fabs(100 * part);

        if (size >= 1e6)
                snprintf(result.text, sizeof(result.text), "%s%.2g%%", sign, size);
        else if (size >= 0.005)
                snprintf(result.text, sizeof(result.text), "%s%.*f%%", sign, (size < 99.95) + (size < 9.995),
                         size);
        else if (size > 0)
                snprintf(result.text, sizeof(result.text), "%s0.00%%", sign);
        return result;
}

static struct formatted format_change(const struct change *change)
{
        double part = change_part(change);

        if (!isfinite(part))
                return isnan(part) ? (struct formatted){ "-" } : (struct formatted){ "from 0" };
        return format_percent(part < 0 ? "-" : "+", part);
}

static struct formatted format_mean(double value, const char *unit)
{
        struct formatted result = { "-" };

        if (isnan(value))
                return result;
        if (unit[0] || value >= 0x1p63)
                return format_quantity(value, unit);
        if (value >= 1000 || value == floor(value))
                return format_count((uint64_t)round(value));
        snprintf(result.text, sizeof(result.text), value < 100 ? "%.3g" : "%.1f", value);
        return result;
}

/* The spans of one run: one number if both reports have as many. */
static void add_spans(struct table *table, const struct change *count)
{
        if (isnan(count->before) && isnan(count->after))
                table_text(table, "");
        else if (count->before == count->after)
                table_text(table, format_mean(count->after, "").text);
        else
                table_format(table, "%s to %s",
                             format_mean(isnan(count->before) ? 0 : count->before, "").text,
                             format_mean(isnan(count->after) ? 0 : count->after, "").text);
}

/* What a verdict leaves unsaid. */
static const char *verdict_suffix(const struct compared_row *row, double limit)
{
        if (row->figure == FIGURE_P99)
                return " in p99";
        if (isnan(limit) || row->fails ||
            (row->verdict != VERDICT_HIGHER && row->verdict != VERDICT_INCONCLUSIVE))
                return "";
        if (!row->is_judged)
                return ", not judged";
        return change_part(&row->mean) > limit && row->mean.after - row->mean.before <= row->floor
                       ? ", within the floor"
                       : "";
}

/* In capitals where it fails the gate. */
static void add_verdict(struct table *table, const struct compared_row *row, double limit)
{
        bool is_gated = !isnan(limit);
        char text[64];

        text_copy(text, sizeof(text), verdict_name(row->verdict));
        for (char *letter = text; *letter; letter++)
                *letter = (char)(*letter == '-' ? ' ' : is_gated && row->fails ? toupper(*letter) : *letter);
        table_format(table, "%s%s", text, verdict_suffix(row, limit));
        if (is_gated && row->fails)
                table_bold(table);
}

static void add_text_row(struct table *table, const struct compared_row *row, double limit)
{
        const struct row *any = compared_row_any(row);
        double noise = change_noise_part(&row->mean);

        if (has_domain(&any->target))
                table_text(table, format_domain(&any->target).text);
        else
                table_text(table, is_region(any) ? "" : target_kind_name(any->target.kind));
        table_text(table, target_label(&any->target));
        table_text(table, any->target.region);
        table_format(table, "%s%s", any->counter.name, named_counter_suffix(&any->counter));
        add_spans(table, &row->count);
        table_text(table, format_mean(row->mean.before, any->counter.unit).text);
        table_text(table, format_mean(row->mean.after, any->counter.unit).text);
        table_text(table, format_change(&row->mean).text);
        table_text(table, isfinite(noise) ? format_percent("", noise).text : "");
        for (const struct change *change = row->quantiles; change < row->quantiles + N_RUN_QUANTILES;
             change++)
                table_text(table, !is_region(any) ? ""
                                  : !change->is_real && !isnan(change->before + change->after)
                                          ? "~"
                                          : format_change(change).text);
        add_verdict(table, row, limit);
}

static void print_gate(const struct comparison *comparison, const char *emphasis, FILE *out)
{
        if (comparison->fails)
                fprintf(out, "%sThe gate failed.%s\n", emphasis, emphasis);
        else
                fprintf(out, "%sThe gate passed:%s no row is a regression of more than %g%% (%zu judged).\n",
                        emphasis, emphasis, 100 * comparison->limit, comparison->n_judged);
}

static void print_remarks(const struct comparison *comparison, bool as_markdown, FILE *out)
{
        for (size_t i = 0; i < comparison->n_remarks; i++) {
                const struct remark *remark = &comparison->remarks[i];
                char text[REMARK_SIZE], escaped[4 * REMARK_SIZE];

                pmud_text_escape(remark_text(remark, text), escaped, sizeof(escaped));
                fprintf(out, "%s%s: ", as_markdown ? "- " : "",
                        remark->fails && has_gate(comparison) ? "failed" : "note");
                if (as_markdown)
                        markdown_write(escaped, out);
                else
                        fputs(escaped, out);
                fputc('\n', out);
        }
}

int changes_print(const struct comparison *comparison, const struct saved_report *before,
                  const struct saved_report *after, const struct output_options *output,
                  struct pmud_error *error)
{
        if (output->format == OUTPUT_JSON)
                return print_json(comparison, before, after, output, error);

        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, text_columns);
        FILE *out = output->out;

        for (size_t i = 0; i < comparison->n_rows; i++)
                add_text_row(table, &comparison->rows[i], comparison->limit);

        /* The verdict comes first, since a long comment on a pull request is cut at its end. */
        if (output->format == OUTPUT_MARKDOWN) {
                if (has_gate(comparison)) {
                        print_gate(comparison, "**", out);
                        fputc('\n', out);
                }
                print_remarks(comparison, true, out);
                if (comparison->n_remarks > 0)
                        fputc('\n', out);
                return table_print(table, output, error);
        }

        int r = table_print(table, output, error);
        if (r < 0)
                return r;
        if (comparison->n_rows > 0 && (comparison->n_remarks > 0 || has_gate(comparison)))
                fputc('\n', out);
        print_remarks(comparison, false, out);
        if (has_gate(comparison))
                print_gate(comparison, "", out);
        return 0;
}
