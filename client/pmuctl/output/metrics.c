#include <math.h>

#include "client/pmuctl/output/metrics.h"
#include "client/report/runs.h"

static const struct column command_columns[] = {
        PLACE_COLUMNS, { "scope", "SCOPE" }, { "passes" }, METRIC_COLUMNS, RUN_COLUMNS
};

static const struct column region_columns[] = {
        { "time_ns" },
        { "uid" },
        { "pid", "PID", COLUMN_RIGHT | COLUMN_OPTIONAL },
        { "tid", "TID", COLUMN_RIGHT | COLUMN_OPTIONAL },
        { "service", "SERVICE", COLUMN_OPTIONAL },
        { "container", "CONTAINER", COLUMN_OPTIONAL },
        { "label", "LABEL" },
        { "region", "REGION" },
        { "count" },
        METRIC_COLUMNS,
};

struct formatted format_metric(const struct metric_row *row)
{
        struct formatted result = { "unavailable" };
        double value = metric_row_value(row);
        const char *unit = row->metric->unit;

        if (isnan(value))
                return result;
        if (strcmp(unit, "Hz") == 0 || strcmp(unit, "B/s") == 0 || (!unit[0] && fabs(value) >= 1000))
                return format_quantity(value, unit);
        /* Two decimals would show a small ratio as 0. */
        snprintf(result.text, sizeof(result.text),
                 fabs(value) < 0.1 && value != 0 && unit[0] != '%' ? "%.2g%s%s" : "%.2f%s%s", value,
                 unit[0] && unit[0] != '%' ? " " : "", unit);
        return result;
}

void metrics_add_cells(struct table *table, const struct metric_row *row)
{
        double value = metric_row_value(row);
        char note[sizeof(row->metric->why->message)];

        table_text(table, row->metric->name);
        table_double(table, value);
        table_shown_as(table, "%s", format_metric(row).text);
        table_text(table, metric_row_modes(row));
        if (!*metric_row_explain(row, note, sizeof(note)) && row->passes > 1)
                snprintf(note, sizeof(note), "from the counts of %u runs", row->passes);
        table_text(table, *note ? note : NULL);
        table_shown_as(table, "%s", note);
        table_text(table, row->metric->unit);
        table_text(table, isnan(value) ? "unavailable" : "whole");
        table_null(table);
}

void place_add_cells(struct table *table, const struct target *target, uint64_t time_ns)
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
        table_text(table, target->cgroup[0] ? target->cgroup : NULL);
}

void runs_add_cells(struct table *table, const struct run_values *runs, double scale)
{
        static const struct column columns[] = { { "value" } };
        CLEANUP(table_freep) struct table *values = TABLE(TABLE_LIST, columns);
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

struct table *metrics_table_of_command(const struct report *report, uint64_t time_ns)
{
        struct table *table = TABLE(TABLE_LIST, command_columns);

        for (size_t i = 0; i < report->n_metrics; i++) {
                const struct metric_row *row = report->metrics[i];

                place_add_cells(table, &row->target, time_ns);
                table_text(table, target_kind_name(row->target.kind));
                if (row->target.kind == TARGET_SOCKET)
                        table_shown_as(table, "socket-wide");
                table_uint_if(table, report->passes > 0, row->passes);
                metrics_add_cells(table, row);
                runs_add_cells(table, &row->runs, 1);
        }
        return table;
}

struct table *metrics_table_of_regions(const struct report *report, bool periodic, const char *name)
{
        struct table *table = TABLE(TABLE_LIST, region_columns);

        for (size_t i = 0; i < report->n_metrics; i++) {
                const struct metric_row *row = report->metrics[i];
                const struct target *target = &row->target;

                if (name && strcmp(target->region, name) != 0)
                        continue;
                table_time(table, periodic ? report->time_ns : 0);
                table_uid(table, true, target->uid);
                table_uint_if(table, target->pid != 0, target->pid);
                table_uint_if(table, target->tid != 0, target->tid);
                table_text(table, target->runs_in.service[0] ? target->runs_in.service : NULL);
                table_text(table, target->runs_in.container[0] ? target->runs_in.container : NULL);
                table_text(table, target->label);
                table_text(table, target->region);
                table_uint(table, row->spans);
                metrics_add_cells(table, row);
        }
        return table;
}
