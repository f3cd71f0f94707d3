/* Reports of counts as tables: for stat, and interval by interval for watch and bandwidth. */
#include <math.h>

#include "client/pmuctl/output/internal.h"

/* The first columns of stat's tables, which say when and where. */
/* clang-format off */
#define PLACE_COLUMNS                                        \
        { "time_ns", "TIME", COLUMN_RIGHT | COLUMN_OPTIONAL }, \
        { "cpu", "CPU", COLUMN_RIGHT | COLUMN_OPTIONAL },      \
        { "pid" },                                             \
        { "tid", "TID", COLUMN_RIGHT | COLUMN_OPTIONAL },      \
        { "thread", "THREAD", COLUMN_OPTIONAL },               \
        { "cgroup", "CGROUP", COLUMN_OPTIONAL }
#define RUN_COLUMNS { "spread", "SPREAD", COLUMN_RIGHT | COLUMN_OPTIONAL }, { "stddev" }, { "runs" }
/* clang-format on */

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

static const struct column metric_columns[] = {
        PLACE_COLUMNS, { "scope", "SCOPE" }, { "passes" }, METRIC_COLUMNS, RUN_COLUMNS
};

static const struct column domain_columns[] = { { "domain" }, { "value" }, { "rate" } };

/* `time_ns` is where an interval of -I ends, or 0. */
static void add_place(struct table *table, const struct target *target, uint64_t time_ns)
{
        bool is_thread = target->kind == TARGET_THREAD;

        table_uint_if(table, time_ns > 0, time_ns);
        if (time_ns > 0)
                table_shown_as(table, "%.3f", (double)time_ns / (double)NS_PER_S);
        table_uint_if(table, target->kind == TARGET_CPU && target->domain != ALL_DOMAINS,
                      (uint64_t)target->domain);
        table_uint_if(table, target->pid != 0, target->pid);
        table_uint_if(table, target->tid != 0, target->tid);
        table_text(table, is_thread && target->tid ? target->label : NULL);
        if (is_thread && !target->tid)
                table_shown_as(table, "(the rest)");
        table_text(table, unless_empty(target->cgroup));
}

/* `scale` turns the runs' values into the row's unit. */
static void add_runs(struct table *table, const struct run_values *runs, double scale)
{
        static const struct column value_columns[] = { { "value" } };
        CLEANUP(table_freep) struct table *values = TABLE(TABLE_LIST, value_columns);
        double spread = runs_spread(runs);

        table_double(table, spread);
        if (isfinite(spread))
                table_shown_as(table, "+-%.2f%%", 100 * spread);
        table_double(table, runs_deviation(runs) * scale);
        for (size_t i = 0; i < runs->count; i++)
                table_double(values, runs->values[i] * scale);
        if (runs->count > 0)
                table_nest(table, values);
        else
                table_null(table);
}

static void add_scope(struct table *table, const struct target *target)
{
        table_text(table, target_kind_name(target->kind));
        if (target->kind == TARGET_SOCKET)
                table_shown_as(table, "socket-wide");
}

static void add_metric(struct table *table, const struct report *report, const struct metric_row *row,
                       uint64_t time_ns)
{
        add_place(table, &row->target, time_ns);
        add_scope(table, &row->target);
        table_uint_if(table, report->passes > 0, row->passes);
        table_metric(table, row);
        add_runs(table, &row->runs, 1);
}

static void add_state(struct table *table, const struct row *row)
{
        if (row_is_whole(row)) {
                table_text(table, "whole");
                table_shown_as(table, "%s", row->is_late ? "a new thread, since it was found" : "");
        } else if (row->is_unsupported) {
                table_text(table, "not-supported");
                table_shown_as(table, "this machine lacks it; pmuctl check EVENT says why");
        } else if (row_is_stalled(row)) {
                table_text(table, ROW_STALLED);
                table_shown_as(table, "lost: the counter stood still");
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
        const char *ratio_name = isnan(ratio_value(&row->ratio)) ? NULL : row->ratio.metric->name;
        bool has_part = row->share > 0 || (row->target.kind == TARGET_CGROUP && !row->is_unsupported);

        add_place(table, &row->target, time_ns);
        table_text(table, row->counter.name);
        table_amount(table, row_is_whole(row), row);
        if (!row_is_whole(row))
                table_shown_as(table, "%s", row->is_unsupported ? "<not supported>" : "unavailable");
        table_text(table, row->counter.unit);
        add_runs(table, &row->runs, row->counter.scale);
        table_rate(table, row_rate(row), row->counter.unit);
        add_scope(table, &row->target);
        table_text(table, named_counter_modes(&row->counter));
        table_uint_if(table, row->pass > 0, row->pass);
        add_state(table, row);
        table_double(table, row->share);
        table_amount(table, has_part && !row_is_whole(row), row);
        table_uint(table, row->elapsed_ns);
        table_bool(table, row->is_late);
        table_double(table, ratio_quotient(&row->ratio));
        if (shows_ratio && ratio_name)
                table_shown_as(table, "%s %s", format_ratio(&row->ratio).text, ratio_name);
        else
                table_shown_as(table, "%s", "");
        table_text(table, ratio_name);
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
                add_place(table, &parts[i]->target, 0);
                table_text(table, "");
                table_amount(table, true, parts[i]);
                table_null(table);
                add_runs(table, &parts[i]->runs, parts[i]->counter.scale);
                table_rate(table, row_rate(parts[i]), parts[i]->counter.unit);
                table_format(table, "  socket %d", parts[i]->target.domain);
                table_end_row(table);
        }
}

static void print_ratio(const struct row *row, FILE *out)
{
        uint32_t excludes = row->counter.id.encoding.excludes;
        const char *modes = excludes & PMUD_EXCLUDES_USER ? " (in the kernel)" : " (with the kernel)";

        if (isnan(ratio_value(&row->ratio)))
                fprintf(out, "%s: unavailable (needs whole counts, and a divisor above 0)\n",
                        row->ratio.metric->name);
        else
                fprintf(out, "%s: %s%s\n", row->ratio.metric->name, format_ratio(&row->ratio).text,
                        excludes & PMUD_EXCLUDES_KERNEL ? "" : modes);
}

static void print_footer(const struct report *report, bool with_ratios, FILE *out)
{
        fprintf(out, "elapsed: %s", format_quantity((double)report->elapsed_ns, "ns").text);
        if (report->runs.count > 1)
                fprintf(out, " +-%.2f%% (means of %zu runs, with their standard errors)",
                        100 * runs_spread(&report->runs), report->runs.count);
        fputc('\n', out);
        if (report->passes > 0)
                fprintf(out, "passes: %u (the command ran that often, and the time is that of all runs)\n",
                        report->passes);
        for (size_t i = 0; with_ratios && i < report->n_rows; i += 1 + report_count_parts(report, i))
                if (report->rows[i]->ratio.metric)
                        print_ratio(report->rows[i], out);
}

int counts_print(const struct report *report, uint64_t time_ns, const struct output_options *output,
                 struct pmud_error *error)
{
        if (output->format == OUTPUT_CSV) {
                perf_columns_write(report, time_ns, output);
                return output_flush(output->out, error);
        }

        CLEANUP(table_freep) struct table *table = TABLE(time_ns ? TABLE_STREAM : TABLE_LIST, columns);
        CLEANUP(table_freep) struct table *metrics = TABLE(TABLE_LIST, metric_columns);
        bool json = output->format == OUTPUT_JSON;
        /* Where there are many ratios of one name, each stands in its row, and not below the table. */
        bool ratios_in_rows = time_ns || output->per_thread || output->per_cpu || output->per_cgroup;

        for (size_t i = 0, n_parts; i < report->n_rows; i += 1 + n_parts) {
                n_parts = report_count_parts(report, i);
                add_count(table, report->rows[i], time_ns, ratios_in_rows);
                if (report->rows[i]->target.domain == ALL_DOMAINS)
                        add_domains(table, report->rows + i + 1, n_parts, json);
                else
                        table_null(table);
        }
        for (size_t i = 0; i < report->n_metrics; i++)
                add_metric(metrics, report, report->metrics[i], time_ns);
        table_chain(table, metrics);

        int r = table_print(table, output, error);
        if (r < 0 || json)
                return r;
        fputc('\n', output->out);
        if (!time_ns)
                print_footer(report, !ratios_in_rows, output->out);
        return 0;
}

static const struct column feed_columns[] = {
        { "time_ns", "TIME", COLUMN_RIGHT, 9 },
        { "domain", "DOMAIN", 0, 8 },
        { "event", "EVENT", 0, 5 },
        { "value", "VALUE", COLUMN_RIGHT, 17 },
        { "rate", "RATE", COLUMN_RIGHT, 13 },
        { "modes", "MODES", COLUMN_OPTIONAL },
        { "state", "", COLUMN_OPTIONAL },
        { "unit" },
        { "interval_ns" },
        { "domain_kind" },
};

static const struct column feed_metric_columns[] = {
        { "time_ns", "TIME", COLUMN_RIGHT, 9 },
        { "domain", "DOMAIN", 0, 8 },
        { "interval_ns" },
        { "domain_kind" },
        METRIC_COLUMNS,
};

static const struct column bandwidth_columns[] = {
        { NULL, "TIME", COLUMN_RIGHT, 9 },   { NULL, "DOMAIN", 0, 8 },
        { NULL, "READ", COLUMN_RIGHT, 10 },  { NULL, "WRITE", COLUMN_RIGHT, 10 },
        { NULL, "TOTAL", COLUMN_RIGHT, 10 }, { NULL, "", COLUMN_OPTIONAL },
};

static void add_time_and_domain(struct table *table, const struct feed_interval *interval,
                                const struct target *target)
{
        table_uint(table, interval->time_ns);
        table_shown_as(table, "%.3f", (double)(interval->time_ns - interval->opened_ns) / (double)NS_PER_S);
        table_uint_if(table, target->domain != ALL_DOMAINS, (uint64_t)target->domain);
        table_shown_as(table, "%s", format_domain(target).text);
}

static void add_feed_rows(struct table *table, const struct feed_interval *interval,
                          const struct report *report)
{
        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];

                add_time_and_domain(table, interval, &row->target);
                table_text(table, row->counter.name);
                table_amount(table, row_is_whole(row), row);
                table_rate(table, row_rate(row), row->counter.unit);
                table_text(table, named_counter_modes(&row->counter));
                table_text(table, row->lost ?: "counting");
                table_shown_as(table, "%s", row->lost ?: "");
                table_text(table, row->counter.unit);
                table_uint(table, row->elapsed_ns);
                table_text(table, target_kind_name(row->target.kind));
        }
}

static void add_feed_metrics(struct table *table, const struct feed_interval *interval,
                             const struct report *report)
{
        for (size_t i = 0; i < report->n_metrics; i++) {
                add_time_and_domain(table, interval, &report->metrics[i]->target);
                table_uint(table, report->elapsed_ns);
                table_text(table, target_kind_name(report->metrics[i]->target.kind));
                table_metric(table, report->metrics[i]);
        }
}

static void add_bandwidth(struct table *table, const struct feed_interval *interval,
                          const struct report *report)
{
        for (size_t i = 0; i < report->n_rows;) {
                const struct target *target = &report->rows[i]->target;
                const char *lost = report->rows[i]->lost;
                double reads = NAN, writes = NAN;

                for (; i < report->n_rows && report->rows[i]->target.domain == target->domain; i++)
                        *(report->rows[i]->place == 0 ? &reads : &writes) = row_rate(report->rows[i]);
                add_time_and_domain(table, interval, target);
                table_rate(table, reads, "B");
                table_rate(table, writes, "B");
                table_rate(table, reads + writes, "B");
                table_text(table, lost ?: "");
        }
}

int feed_print(const struct report *report, const struct feed_interval *interval,
               const struct output_options *output, struct pmud_error *error)
{
        CLEANUP(table_freep)
        struct table *table = interval->layout == FEED_BANDWIDTH ? TABLE(TABLE_STREAM, bandwidth_columns)
                                                                 : TABLE(TABLE_STREAM, feed_columns);
        CLEANUP(table_freep) struct table *metrics = TABLE(TABLE_STREAM, feed_metric_columns);

        if (!table || !metrics)
                return pmud_fail_memory(error);
        table->omits_titles = metrics->omits_titles = !interval->is_first;
        if (interval->layout == FEED_BANDWIDTH)
                add_bandwidth(table, interval, report);
        else if (interval->layout == FEED_BY_EVENT)
                add_feed_rows(table, interval, report);
        add_feed_metrics(metrics, interval, report);
        table_chain(table, metrics);
        return table_print(table, output, error);
}
