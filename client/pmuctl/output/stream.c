#include <math.h>

#include "client/pmuctl/interval.h"
#include "client/pmuctl/output/stream.h"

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
        table_uint(table, (uint64_t)target->domain);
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
                struct pmud_error *error)
{
        bool by_event = layout == STREAM_BY_EVENT;
        CLEANUP(table_freep)
        struct table *table =
                by_event ? TABLE(TABLE_STREAM, event_columns) : TABLE(TABLE_STREAM, bandwidth_columns);
        CLEANUP(feed_delta_close) struct feed_delta delta = { 0 };
        int r = feed_delta_open(&delta, options->socket, events, options->cpus, error);

        for (struct interval interval = interval_start(options); r >= 0 && interval_wait(&interval);) {
                CLEANUP(report_clear) struct report report = { 0 };

                r = feed_delta_advance(&delta, error) ?: feed_delta_report(&delta, &report);
                if (r < 0)
                        break;
                (by_event ? add_events : add_bandwidth)(table, &delta, &report);
                r = table_print(table, options, error);
        }
        return r;
}
