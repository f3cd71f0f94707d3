#include <math.h>

#include "client/pmuctl/interval.h"
#include "client/pmuctl/output/metrics.h"
#include "client/pmuctl/stream.h"

static const struct column event_columns[] = {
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

static const struct column metric_columns[] = {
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

static void add_time_and_domain(struct table *table, const struct feed_delta *delta,
                                const struct target *target)
{
        table_uint(table, delta->last.time_ns);
        table_shown_as(table, "%.3f", (double)(delta->last.time_ns - delta->opened_ns) / (double)NS_PER_S);
        table_uint_if(table, target->domain != ALL_DOMAINS, (uint64_t)target->domain);
        if (target->domain == ALL_DOMAINS)
                table_shown_as(table, "all");
        else
                table_shown_as(table, "%s %d", target_kind_name(target->kind), target->domain);
}

static void add_events(struct table *table, const struct feed_delta *delta, const struct report *report)
{
        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];

                add_time_and_domain(table, delta, &row->target);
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

static void add_metrics(struct table *table, const struct feed_delta *delta, const struct report *report)
{
        for (size_t i = 0; i < report->n_metrics; i++) {
                add_time_and_domain(table, delta, &report->metrics[i]->target);
                table_uint(table, report->elapsed_ns);
                table_text(table, target_kind_name(report->metrics[i]->target.kind));
                metrics_add_cells(table, report->metrics[i]);
        }
}

static void add_bandwidth(struct table *table, const struct feed_delta *delta, const struct report *report)
{
        for (size_t i = 0; i < report->n_rows;) {
                const struct target *target = &report->rows[i]->target;
                const char *lost = report->rows[i]->lost;
                double reads = NAN, writes = NAN;

                for (; i < report->n_rows && report->rows[i]->target.domain == target->domain; i++)
                        *(report->rows[i]->place == 0 ? &reads : &writes) = row_rate(report->rows[i]);
                add_time_and_domain(table, delta, target);
                table_rate(table, reads, "B");
                table_rate(table, writes, "B");
                table_rate(table, reads + writes, "B");
                table_text(table, lost ?: "");
        }
}

int stream_feed(const struct options *options, const char *events, enum stream_layout layout,
                const struct metric_list *metrics, struct pmud_error *error)
{
        bool by_event = layout != STREAM_BANDWIDTH;
        CLEANUP(table_freep)
        struct table *table =
                by_event ? TABLE(TABLE_STREAM, event_columns) : TABLE(TABLE_STREAM, bandwidth_columns);
        CLEANUP(table_freep) struct table *metric_table = TABLE(TABLE_STREAM, metric_columns);
        CLEANUP(feed_delta_close) struct feed_delta delta = { 0 };
        int r = feed_delta_open(&delta, options->socket, events, options->cpus, error);

        for (struct interval interval = interval_start(options); r >= 0 && interval_wait(&interval);) {
                CLEANUP(report_clear) struct report report = { 0 };

                r = feed_delta_advance(&delta, error) ?: feed_delta_report(&delta, &report);
                if (r == 0 && metrics)
                        r = report_add_feed_metrics(&report, metrics);
                if (r < 0)
                        break;
                if (layout != STREAM_METRICS)
                        (by_event ? add_events : add_bandwidth)(table, &delta, &report);
                add_metrics(metric_table, &delta, &report);
                table_chain(table, metric_table);
                r = table_print(table, options, error);
        }
        return r;
}
