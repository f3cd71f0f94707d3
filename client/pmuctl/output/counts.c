#include <math.h>

#include "client/pmuctl/output/counts.h"
#include "client/pmuctl/output/format.h"
#include "client/pmuctl/output/metrics.h"
#include "client/report/ratio.h"
#include "client/report/runs.h"

static const struct column columns[] = {
        PLACE_COLUMNS,
        { "event", "EVENT" },
        { "value", "VALUE", COLUMN_RIGHT },
        { "unit" },
        RUN_COLUMNS,
        { "rate", "RATE", COLUMN_RIGHT },
        { "scope", "SCOPE" },
        { "modes", "MODES", COLUMN_OPTIONAL },
        { "pass", "PASS", COLUMN_RIGHT | COLUMN_OPTIONAL },
        { "state", "NOTE", COLUMN_OPTIONAL },
        { "share" },
        { "partial_value" },
        { "elapsed_ns" },
        { "late" },
        { "ratio", "RATIO", COLUMN_OPTIONAL },
        { "ratio_name" },
        { "domains" },
};

static const struct column domain_columns[] = { { "domain" }, { "value" }, { "rate" } };

static void print_ratio(const struct row *row, FILE *out)
{
        uint32_t excludes = row->counter.id.encoding.excludes;
        const char *modes = excludes & PMUD_EXCLUDES_USER ? " (in the kernel)" : " (with the kernel)";
        bool percent = row->ratio->is_percentage;

        if (isnan(row_ratio(row)))
                fprintf(out, "%s: unavailable (needs whole counts, and a divisor above 0)\n",
                        row->ratio->name);
        else
                fprintf(out, "%s: %.2f%s%s\n", row->ratio->name, row_ratio(row) * (percent ? 100 : 1),
                        percent ? "%" : "", excludes & PMUD_EXCLUDES_KERNEL ? "" : modes);
}

static void add_state(struct table *table, const struct row *row)
{
        if (row_is_whole(row)) {
                table_text(table, "whole");
                table_shown_as(table, "%s", row->is_late ? "a new thread, since it was found" : "");
        } else if (row->share > 0) {
                table_text(table, "partial");
                table_shown_as(table, "multiplexed or pushed out: %s in %.1f%% of the time",
                               format_count(row->count).text, floor(1000 * row->share) / 10);
        } else if (row->target.kind == TARGET_CGROUP) {
                table_text(table, "gap");
                table_shown_as(table, "counts were lost: at least %s",
                               format_value(&row->counter, row->count).text);
        } else if (row->target.kind == TARGET_SOCKET || row->target.kind == TARGET_CPU) {
                table_text(table, "gap");
                table_shown_as(table, "the feed had a gap");
        } else {
                table_text(table, "not-counted");
                table_shown_as(table, "it never had a counter");
        }
}

/* Adds all cells but the last, which holds the domains. */
static void add_count(struct table *table, const struct row *row, uint64_t time_ns, bool shows_ratio)
{
        place_add_cells(table, &row->target, time_ns);
        table_text(table, row->counter.name);
        table_amount(table, row_is_whole(row), row);
        if (!row_is_whole(row))
                table_shown_as(table, "unavailable");
        table_text(table, row->counter.unit);
        runs_add_cells(table, &row->runs, row->counter.scale);
        table_rate(table, row_rate(row), row->counter.unit);
        table_text(table, target_kind_name(row->target.kind));
        if (row->target.kind == TARGET_SOCKET)
                table_shown_as(table, "socket-wide");
        table_text(table, named_counter_modes(&row->counter));
        table_uint_if(table, row->pass > 0, row->pass);
        add_state(table, row);
        table_double(table, row->share);
        table_amount(table, (row->share > 0 || row->target.kind == TARGET_CGROUP) && !row_is_whole(row), row);
        table_uint(table, row->elapsed_ns);
        table_bool(table, row->is_late);
        table_double(table, row_ratio(row));
        if (!shows_ratio || isnan(row_ratio(row)))
                table_shown_as(table, "%s", "");
        else
                table_shown_as(table, row->ratio->is_percentage ? "%.2f%% %s" : "%.2f %s",
                               row_ratio(row) * (row->ratio->is_percentage ? 100 : 1), row->ratio->name);
        table_text(table, isnan(row_ratio(row)) ? NULL : row->ratio->name);
}

/*
 * The sockets of a sum are an array in JSON. In text they are rows under it, if there is more than socket 0.
 */
static void add_domains(struct table *table, struct row *const *parts, size_t n_parts, bool json)
{
        CLEANUP(table_freep) struct table *domains = TABLE(TABLE_LIST, domain_columns);

        for (size_t i = 0; i < n_parts; i++) {
                table_uint(domains, (uint64_t)parts[i]->target.domain);
                table_amount(domains, row_is_whole(parts[i]), parts[i]);
                table_rate(domains, row_rate(parts[i]), parts[i]->counter.unit);
        }
        table_nest(table, domains);
        for (size_t i = 0; !json && i < n_parts && parts[i]->target.kind == TARGET_SOCKET &&
                           row_is_whole(parts[i]) && parts[n_parts - 1]->target.domain > 0;
             i++) {
                place_add_cells(table, &parts[i]->target, 0);
                table_text(table, "");
                table_amount(table, true, parts[i]);
                table_null(table);
                runs_add_cells(table, &parts[i]->runs, parts[i]->counter.scale);
                table_rate(table, row_rate(parts[i]), parts[i]->counter.unit);
                table_format(table, "  socket %d", parts[i]->target.domain);
                table_end_row(table);
        }
}

/* Where there are many ratios of one name, each stands in its row, and not below the table. */
static bool has_ratios_in_rows(const struct options *options)
{
        return options->interval_ms || options->per_thread || options->per_cpu || options->units ||
               options->cgroups;
}

static int print_tables(const struct report *report, uint64_t time_ns, const struct options *options,
                        struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(time_ns ? TABLE_STREAM : TABLE_LIST, columns);
        CLEANUP(table_freep) struct table *metrics = metrics_table_of_command(report, time_ns);

        for (size_t i = 0, n_parts; i < report->n_rows; i += 1 + n_parts) {
                n_parts = report_count_parts(report, i);
                add_count(table, report->rows[i], time_ns, has_ratios_in_rows(options));
                if (report->rows[i]->target.domain == ALL_DOMAINS)
                        add_domains(table, report->rows + i + 1, n_parts, options->json);
                else
                        table_null(table);
        }
        table_chain(table, metrics);
        return table_print(table, options, error);
}

int counts_print_interval(const struct report *report, uint64_t time_ns, const struct options *options,
                          struct pmud_error *error)
{
        int r = print_tables(report, time_ns, options, error);

        if (r == 0 && !options->json)
                fputc('\n', options->out);
        return r;
}

int counts_print(const struct report *report, const struct options *options, struct pmud_error *error)
{
        struct row *const *rows = report->rows;
        int r = print_tables(report, 0, options, error);

        if (r < 0 || options->json)
                return r;
        fprintf(options->out, "\nelapsed: %s", format_quantity((double)report->elapsed_ns, "ns").text);
        if (report->runs.count > 1)
                fprintf(options->out, " +-%.2f%% (means of %zu runs, with their standard errors)",
                        100 * runs_spread(&report->runs), report->runs.count);
        fputc('\n', options->out);
        if (report->passes > 0)
                fprintf(options->out,
                        "passes: %u (the command ran that often, and the time is that of all runs)\n",
                        report->passes);
        for (size_t i = 0; !has_ratios_in_rows(options) && i < report->n_rows;
             i += 1 + report_count_parts(report, i))
                if (rows[i]->ratio)
                        print_ratio(rows[i], options->out);
        return 0;
}
