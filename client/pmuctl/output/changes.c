#include <ctype.h>
#include <math.h>

#include "base/text.h"
#include "client/pmuctl/output/changes.h"
#include "client/pmuctl/output/format.h"
#include "client/pmuctl/output/table.h"

#define DETAIL (COLUMN_RIGHT | COLUMN_OPTIONAL)

enum {
        N_NAMES = 4, /* the first columns hold users' text */
        N_CELLS = 12,
        CELL_SIZE = CGROUP_PATH_SIZE,
};

static const struct column text_columns[N_CELLS] = {
        { NULL, "SCOPE", COLUMN_OPTIONAL },
        { NULL, "LABEL", COLUMN_OPTIONAL },
        { NULL, "REGION", COLUMN_OPTIONAL },
        { NULL, "EVENT" },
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
        { "scope" },       { "domain" },      { "label" }, { "region" },  { "event" },     { "modes" },
        { "unit" },        { "judged" },      { "fails" }, { "verdict" }, { "old_count" }, { "new_count" },
        { "old_dropped" }, { "new_dropped" }, { "mean" },  { "p50" },     { "p99" },       { "p999" },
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
                table_bool(record, !change_is_noise(change));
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

static int print_json(const struct comparison *comparison, const struct saved_report *before,
                      const struct saved_report *after, const struct options *options,
                      struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *whole = TABLE(TABLE_RECORD, whole_columns);
        CLEANUP(table_freep) struct table *remarks = TABLE(TABLE_LIST, remark_columns);
        CLEANUP(table_freep) struct table *rows = TABLE(TABLE_LIST, row_columns);

        for (size_t i = 0; i < comparison->n_remarks; i++) {
                table_text(remarks, comparison->remarks[i].kind);
                table_bool(remarks, comparison->remarks[i].fails);
                table_text(remarks, comparison->remarks[i].text);
        }
        for (size_t i = 0; i < comparison->n_rows; i++)
                add_row(rows, &comparison->rows[i]);

        table_text(whole, !has_gate(comparison) ? NULL : comparison->fails ? "failed" : "passed");
        table_double(whole, round(1e8 * comparison->limit) / 1e6);
        add_report(whole, before);
        add_report(whole, after);
        table_nest(whole, remarks);
        table_nest(whole, rows);
        return table_print(whole, options, error);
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

static struct formatted format_mean(const struct row *row, double value)
{
        struct formatted result = { "-" };

        if (isnan(value))
                return result;
        if (row->counter.unit[0] || value >= 0x1p63)
                return format_quantity(value, row->counter.unit);
        if (value >= 1000 || value == floor(value))
                return format_count((uint64_t)round(value));
        snprintf(result.text, sizeof(result.text), value < 100 ? "%.3g" : "%.1f", value);
        return result;
}

/* The cells of text_columns. Those that do not apply stay empty. */
static void make_cells(const struct compared_row *row, bool gated, char cells[N_CELLS][CELL_SIZE])
{
        const struct row *any = compared_row_any(row);
        double noise = change_noise_part(&row->mean);
        size_t at = 0;

        memset(cells, 0, sizeof(cells[0]) * N_CELLS);
        if (has_domain(&any->target))
                snprintf(cells[at++], CELL_SIZE, "%s %d", target_kind_name(any->target.kind),
                         any->target.domain);
        else
                snprintf(cells[at++], CELL_SIZE, "%s",
                         is_region(any) ? "" : target_kind_name(any->target.kind));
        snprintf(cells[at++], CELL_SIZE, "%s", target_label(&any->target));
        snprintf(cells[at++], CELL_SIZE, "%s", any->target.region);
        snprintf(cells[at++], CELL_SIZE, "%s%s", any->counter.name, named_counter_suffix(&any->counter));
        snprintf(cells[at++], CELL_SIZE, "%s", format_mean(any, row->mean.before).text);
        snprintf(cells[at++], CELL_SIZE, "%s", format_mean(any, row->mean.after).text);
        snprintf(cells[at++], CELL_SIZE, "%s", format_change(&row->mean).text);
        snprintf(cells[at++], CELL_SIZE, "%s", isfinite(noise) ? format_percent("", noise).text : "");
        for (size_t i = 0; i < N_RUN_QUANTILES; i++, at++)
                if (is_region(any))
                        snprintf(cells[at], CELL_SIZE, "%s",
                                 change_is_noise(&row->quantiles[i])
                                         ? "~"
                                         : format_change(&row->quantiles[i]).text);

        snprintf(cells[at], CELL_SIZE, "%s", verdict_name(row->verdict));
        for (char *letter = cells[at]; *letter; letter++)
                *letter = (char)(*letter == '-' ? ' ' : gated && row->fails ? toupper(*letter) : *letter);
        if (gated && !row->is_judged && row->verdict == VERDICT_HIGHER)
                pmud_text_join(cells[at], CELL_SIZE, ", ", "not judged");
}

static void print_gate(const struct comparison *comparison, const char *emphasis, FILE *out)
{
        if (comparison->fails)
                fprintf(out, "%sThe gate failed.%s\n", emphasis, emphasis);
        else
                fprintf(out,
                        "%sThe gate passed:%s no mean rose by more than both %g%% and its noise (%zu judged).\n",
                        emphasis, emphasis, 100 * comparison->limit, comparison->n_judged);
}

static int print_text(const struct comparison *comparison, const struct options *options,
                      struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, text_columns);
        char cells[N_CELLS][CELL_SIZE], harmless[4 * sizeof(comparison->remarks->text)];

        for (size_t i = 0; i < comparison->n_rows; i++) {
                make_cells(&comparison->rows[i], has_gate(comparison), cells);
                for (size_t j = 0; j < N_CELLS; j++)
                        table_text(table, cells[j]);
        }

        int r = table_print(table, options, error);
        if (r < 0)
                return r;
        if (comparison->n_rows > 0 && (comparison->n_remarks > 0 || has_gate(comparison)))
                fputc('\n', options->out);
        for (size_t i = 0; i < comparison->n_remarks; i++)
                fprintf(options->out, "%s: %s\n",
                        comparison->remarks[i].fails && has_gate(comparison) ? "failed" : "note",
                        pmud_text_escape(comparison->remarks[i].text, harmless, sizeof(harmless)));
        if (has_gate(comparison))
                print_gate(comparison, "", options->out);
        return 0;
}

/* Writes any bytes so that none of them is markup. */
static void print_plainly(const char *text, FILE *out)
{
        char harmless[4 * sizeof((struct remark){ 0 }.text)];

        for (const char *at = pmud_text_escape(text, harmless, sizeof(harmless)); *at; at++)
                if (strchr("\\`*_~[]<>&|$", *at))
                        fprintf(out, "&#%d;", *at);
                else
                        fputc(*at, out);
}

/* As code, where a forge makes no link or mention of it. */
static void print_name(const char *name, FILE *out)
{
        char harmless[4 * CELL_SIZE];

        if (strpbrk(pmud_text_escape(name, harmless, sizeof(harmless)), "\\`|")) {
                fputs("<code>", out);
                print_plainly(name, out);
                fputs("</code>", out);
        } else if (*name)
                fprintf(out, "`%s`", name);
}

static void print_markdown_table(const struct comparison *comparison, FILE *out)
{
        char cells[N_CELLS][CELL_SIZE];
        bool is_shown[N_CELLS] = { 0 };

        for (size_t i = 0; i < comparison->n_rows; i++) {
                make_cells(&comparison->rows[i], false, cells);
                for (size_t j = 0; j < N_CELLS; j++)
                        is_shown[j] |= cells[j][0] != '\0';
        }
        for (size_t j = 0; j < N_CELLS; j++)
                if (is_shown[j])
                        fprintf(out, "| %s ", text_columns[j].title);
        fputs("|\n", out);
        for (size_t j = 0; j < N_CELLS; j++)
                if (is_shown[j])
                        fputs(text_columns[j].flags & COLUMN_RIGHT ? "|--:" : "|---", out);
        fputs("|\n", out);

        for (size_t i = 0; i < comparison->n_rows; i++) {
                make_cells(&comparison->rows[i], has_gate(comparison), cells);
                for (size_t j = 0; j < N_CELLS; j++) {
                        const char *bold =
                                j == N_CELLS - 1 && has_gate(comparison) && comparison->rows[i].fails ? "**"
                                                                                                      : "";

                        if (!is_shown[j])
                                continue;
                        fprintf(out, "| %s", bold);
                        if (j < N_NAMES)
                                print_name(cells[j], out);
                        else if (strcmp(cells[j], "~") == 0)
                                fputs(cells[j], out);
                        else
                                print_plainly(cells[j], out);
                        fprintf(out, "%s ", bold);
                }
                fputs("|\n", out);
        }
}

/* The verdict comes first, since a long comment is cut at its end. */
static void print_markdown(const struct comparison *comparison, FILE *out)
{
        if (has_gate(comparison)) {
                print_gate(comparison, "**", out);
                fputc('\n', out);
        }
        for (size_t i = 0; i < comparison->n_remarks; i++) {
                fputs(comparison->remarks[i].fails && has_gate(comparison) ? "- failed: " : "- note: ", out);
                print_plainly(comparison->remarks[i].text, out);
                fputs(i + 1 < comparison->n_remarks ? "\n" : "\n\n", out);
        }
        if (comparison->n_rows > 0)
                print_markdown_table(comparison, out);
}

int changes_print(const struct comparison *comparison, const struct saved_report *before,
                  const struct saved_report *after, const struct options *options, struct pmud_error *error)
{
        if (options->json)
                return print_json(comparison, before, after, options, error);
        if (!options->markdown)
                return print_text(comparison, options, error);
        print_markdown(comparison, options->out);
        return 0;
}
