#include <math.h>

#include "client/pmuctl/output/counts.h"
#include "client/pmuctl/output/format.h"
#include "client/pmuctl/output/metrics.h"
#include "client/report/ratio.h"

static const struct column columns[] = {
        { "event", "EVENT" },
        { "value", "VALUE", COLUMN_RIGHT },
        { "unit" },
        { "rate", "RATE", COLUMN_RIGHT },
        { "scope", "SCOPE" },
        { "cgroup", "CGROUP", COLUMN_OPTIONAL },
        { "modes", "MODES", COLUMN_OPTIONAL },
        { "pass", "PASS", COLUMN_RIGHT | COLUMN_OPTIONAL },
        { "state", "NOTE", COLUMN_OPTIONAL },
        { "share" },
        { "partial_value" },
        { "elapsed_ns" },
        { "ratio" },
        { "ratio_name" },
        { "domains" },
};

static const struct column domain_columns[] = { { "domain" }, { "value" }, { "rate" } };

static void print_ratio(const struct row *row, FILE *out)
{
        uint32_t excludes = row->counter.id.encoding.excludes;
        const char *modes = excludes & EXCLUDES_USER ? " (in the kernel)" : " (with the kernel)";
        bool percent = row->ratio->is_percentage;

        if (isnan(row_ratio(row)))
                fprintf(out, "%s: unavailable (needs whole counts, and a divisor above 0)\n",
                        row->ratio->name);
        else
                fprintf(out, "%s: %.2f%s%s\n", row->ratio->name, row_ratio(row) * (percent ? 100 : 1),
                        percent ? "%" : "", excludes & EXCLUDES_KERNEL ? "" : modes);
}

static void add_state(struct table *table, const struct row *row)
{
        if (row_is_whole(row)) {
                table_text(table, "whole");
                table_shown_as(table, "%s", "");
        } else if (row->share > 0) {
                table_text(table, "partial");
                table_shown_as(table, "multiplexed or pushed out: %s in %.1f%% of the time",
                               format_count(row->count).text, floor(1000 * row->share) / 10);
        } else if (row->target.kind == TARGET_CGROUP) {
                table_text(table, "gap");
                table_shown_as(table, "counts were lost: at least %s",
                               format_value(&row->counter, row->count).text);
        } else if (row->target.kind == TARGET_SOCKET) {
                table_text(table, "gap");
                table_shown_as(table, "the feed had a gap");
        } else {
                table_text(table, "not-counted");
                table_shown_as(table, "it never had a counter");
        }
}

/* Adds all cells but the last, which holds the domains. */
static void add_count(struct table *table, const struct row *row)
{
        table_text(table, row->counter.name);
        table_amount(table, row_is_whole(row), row);
        if (!row_is_whole(row))
                table_shown_as(table, "unavailable");
        table_text(table, row->counter.unit);
        table_rate(table, row_rate(row), row->counter.unit);
        table_text(table, target_kind_name(row->target.kind));
        if (row->target.kind == TARGET_SOCKET)
                table_shown_as(table, "socket-wide");
        table_text(table, row->target.cgroup[0] ? row->target.cgroup : NULL);
        table_text(table, named_counter_modes(&row->counter));
        table_uint_if(table, row->pass > 0, row->pass);
        add_state(table, row);
        table_double(table, row->share);
        table_amount(table, (row->share > 0 || row->target.kind == TARGET_CGROUP) && !row_is_whole(row), row);
        table_uint(table, row->elapsed_ns);
        table_double(table, row_ratio(row));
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
        for (size_t i = 0;
             !json && i < n_parts && row_is_whole(parts[i]) && parts[n_parts - 1]->target.domain > 0; i++) {
                table_text(table, "");
                table_amount(table, true, parts[i]);
                table_null(table);
                table_rate(table, row_rate(parts[i]), parts[i]->counter.unit);
                table_format(table, "  socket %d", parts[i]->target.domain);
                table_end_row(table);
        }
}

int counts_print(const struct report *report, const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        CLEANUP(table_freep) struct table *metrics = metrics_table_of_command(report);
        struct row *const *rows = report->rows;

        for (size_t i = 0, next = 1; i < report->n_rows; i = next++) {
                add_count(table, rows[i]);
                if (rows[i]->target.domain != ALL_DOMAINS) {
                        table_null(table);
                        continue;
                }
                while (next < report->n_rows && rows[next]->target.kind == rows[i]->target.kind &&
                       rows[next]->target.domain != ALL_DOMAINS)
                        next++;
                add_domains(table, rows + i + 1, next - i - 1, options->json);
        }

        table_chain(table, metrics);

        int r = table_print(table, options, error);
        if (r < 0 || options->json)
                return r;
        fprintf(options->out, "\nelapsed: %s\n", format_quantity((double)report->elapsed_ns, "ns").text);
        if (report->passes > 0)
                fprintf(options->out,
                        "passes: %u (the command ran that often, and the time is that of all runs)\n",
                        report->passes);
        for (size_t i = 0; i < report->n_rows; i++)
                if (rows[i]->ratio)
                        print_ratio(rows[i], options->out);
        return 0;
}
