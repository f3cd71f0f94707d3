#include <math.h>

#include "client/pmuctl/output/distributions.h"
#include "client/pmuctl/output/histogram.h"
#include "client/pmuctl/output/losses.h"
#include "client/pmuctl/output/metrics.h"
#include "client/pmuctl/verb.h"
#include "client/report/ratio.h"

#define NUMBER (COLUMN_RIGHT)
#define DETAIL (COLUMN_RIGHT | COLUMN_OPTIONAL)

static const struct column columns[] = {
        { "time_ns", "TIME", COLUMN_OPTIONAL },
        { "uid" },
        { "pid", "PID", DETAIL },
        { "tid", "TID", DETAIL },
        { "threads", "THREADS", DETAIL },
        { "label", "LABEL" },
        { "region", "REGION" },
        { "event", "EVENT" },
        { "modes", "MODES", COLUMN_OPTIONAL },
        { "pmu" },
        { "unit" },
        { "count", "COUNT", NUMBER },
        { "dropped", "DROPPED", NUMBER },
        { "dropped_other_thread" },
        { "dropped_unpaired" },
        { "sum" },
        { "min", "MIN", NUMBER },
        { "mean", "MEAN", NUMBER },
        { "p50", "P50", NUMBER },
        { "p99", "P99", NUMBER },
        { "p999", "P99.9", NUMBER },
        { "max", "MAX", NUMBER },
        { "overhead", "EMPTY", NUMBER },
        { "ipc", "IPC", DETAIL },
        { "buckets" },
};

static const struct column bucket_columns[] = { { "low" }, { "high" }, { "count" } };

static void add_span(struct table *table, const struct row *row, bool known, uint64_t value)
{
        table_value(table, known, &row->counter, value);
}

static void add_mean(struct table *table, const struct row *row)
{
        double mean = pmud_summary_mean(&row->spans->summary);

        table_double(table, row->spans->summary.count > 0 ? mean * row->counter.scale : NAN);
        if (row->spans->summary.count == 0)
                return;
        if (mean < 1000 && row->counter.scale == 1 && !row->counter.unit[0])
                table_shown_as(table, "%.*f", mean < 1 ? 3 : 1, mean);
        else
                table_shown_as(table, "%s", format_span(row, (uint64_t)fmin(mean + 0.5, 0x1p63)).text);
}

static void add_buckets(struct table *table, const struct row *row)
{
        CLEANUP(table_freep) struct table *buckets = TABLE(TABLE_LIST, bucket_columns);

        for (unsigned i = 0; i < PMUD_BUCKETS; i++)
                if (row->spans->summary.buckets[i] > 0) {
                        add_span(buckets, row, true, pmud_bucket_low(i));
                        add_span(buckets, row, true, pmud_bucket_high(i));
                        table_uint(buckets, row->spans->summary.buckets[i]);
                }
        table_nest(table, buckets);
}

static void add_row(struct table *table, const struct row *row, uint64_t time_ns, bool show_modes,
                    const struct options *options)
{
        const struct pmud_summary *summary = &row->spans->summary;
        bool any = summary->count > 0;

        table_time(table, time_ns);
        table_uid(table, true, row->target.uid);
        table_uint_if(table, row->target.pid != 0, row->target.pid);
        table_uint_if(table, row->target.tid != 0, row->target.tid);
        table_uint_if(table, options->merge, row->spans->threads);
        table_text(table, row->target.label);
        table_text(table, row->target.region);
        table_text(table, row->counter.name);
        table_text(table, named_counter_modes(&row->counter));
        if (!show_modes)
                table_shown_as(table, "%s", "");
        table_text(table, row->counter.id.pmu[0] ? row->counter.id.pmu : NULL);
        table_text(table, row->counter.unit);
        table_count(table, summary->count);
        table_count(table, summary->dropped);
        table_count(table, summary->dropped_by[PMUD_DROP_OTHER_THREAD]);
        table_count(table, summary->dropped_by[PMUD_DROP_UNPAIRED]);
        add_span(table, row, true, summary->sum);
        add_span(table, row, any, summary->min);
        add_mean(table, row);
        add_span(table, row, any, pmud_summary_quantile(summary, 0.5));
        add_span(table, row, any, pmud_summary_quantile(summary, 0.99));
        add_span(table, row, any, pmud_summary_quantile(summary, 0.999));
        add_span(table, row, any, summary->max);
        add_span(table, row, true, row->spans->overhead);
        table_double(table, row_instructions_per_cycle(row));
        if (!isnan(row_instructions_per_cycle(row)))
                table_shown_as(table, "%.2f", row_instructions_per_cycle(row));
        if (options->histogram && options->json)
                add_buckets(table, row);
        else
                table_null(table);
}

int distributions_print(const struct report *report, bool periodic, const struct options *options,
                        struct pmud_error *error)
{
        /* Each interval has a table of its own, which has titles and fits its numbers. */
        CLEANUP(table_freep) struct table *table = TABLE(periodic ? TABLE_STREAM : TABLE_LIST, columns);
        CLEANUP(table_freep) struct table *metrics = metrics_table_of_regions(report, periodic, NULL);
        uint64_t time_ns = periodic ? report->time_ns : 0;
        bool show_modes = false; /* in text, only where the names would mislead */

        for (size_t i = 0; i < report->n_rows; i++)
                show_modes |= named_counter_hides_kernel(&report->rows[i]->counter);

        for (size_t i = 0; i < report->n_rows; i++)
                add_row(table, report->rows[i], time_ns, show_modes, options);
        table_chain(table, metrics);

        int r = table_print(table, options, error);
        if (!options->json) {
                for (size_t i = 0; options->histogram && i < report->n_rows; i++)
                        histogram_draw(report->rows[i], options->out);
                if (report->n_rows == 0)
                        losses_say_no_regions(options);
                else if (periodic)
                        fputc('\n', options->out);
                fflush(options->out);
                for (size_t i = 0; i < report->n_rows; i++)
                        losses_say_drops(report->rows[i]);
        }
        losses_say(&report->lost, NULL);
        return r;
}
