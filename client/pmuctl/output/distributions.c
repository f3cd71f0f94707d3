/* The distributions of regions' spans, as a table and as histograms. */
#include <math.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define MAX_BARS 24
#define MAX_SKETCH 20
#define LEVELS 8
#define NAME_SIZE (4 * PMUD_MAX_NAME + 1)

struct bar {
        uint64_t low, high, count;
};

/* Block characters need UTF-8, both in the user's locale and in the one that pmuctl could set. */
static bool can_draw_blocks(void)
{
        static const char *const variables[] = { "LC_ALL", "LC_CTYPE", "LANG" };

        if (MB_CUR_MAX == 1)
                return false;
        for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
                const char *locale = getenv(variables[i]);

                if (locale && *locale)
                        return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
        }
        return false;
}

/* Divides the buckets from the first filled one to the last among at most `most` bars. Returns how many. */
static unsigned make_bars(const struct histogram *summary, struct bar *bars, unsigned most)
{
        /* Without any bucket there is one empty bar. */
        unsigned first = summary->n_buckets > 0 ? summary->buckets[0].number : PMUD_BUCKETS - 1;
        unsigned last = summary->n_buckets > 0 ? summary->buckets[summary->n_buckets - 1].number : first;
        unsigned step = (last - first) / most + 1, n = 0;

        memset(bars, 0, most * sizeof(*bars));
        for (unsigned i = first; i <= last; i += step)
                bars[n++] = (struct bar){ pmud_bucket_low(i), pmud_bucket_high(MIN(i + step - 1, last)) };
        for (size_t i = 0; i < summary->n_buckets; i++)
                bars[(summary->buckets[i].number - first) / step].count += summary->buckets[i].count;
        return n;
}

static unsigned join_empty_bars(struct bar *bars, unsigned n)
{
        unsigned last = 0;

        for (unsigned i = 1; i < n; i++)
                if (bars[i].count == 0 && bars[last].count == 0)
                        bars[last].high = bars[i].high;
                else
                        bars[++last] = bars[i];
        return last + 1;
}

static uint64_t tallest(const struct bar *bars, unsigned n)
{
        uint64_t count = 1;

        for (unsigned i = 0; i < n; i++)
                count = MAX(count, bars[i].count);
        return count;
}

static void draw_bar(double length, FILE *out)
{
        static const char *const eighths[LEVELS] = { "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" };
        unsigned parts = (unsigned)ceil(length * LEVELS);
        bool blocks = can_draw_blocks();

        for (unsigned i = 0; i < parts / LEVELS; i++)
                fputs(blocks ? "█" : "#", out);
        if (parts % LEVELS)
                fputs(blocks ? eighths[parts % LEVELS] : "|", out);
}

static void draw_marks(const struct histogram *summary, const struct bar *bar, FILE *out)
{
        static const struct {
                const char *name;
                double q;
        } marks[] = { { "p50", 0.5 }, { "p99", 0.99 }, { "p99.9", 0.999 } };

        for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
                uint64_t value = histogram_quantile(summary, marks[i].q);

                if (value >= bar->low && value <= bar->high)
                        fprintf(out, " %s", marks[i].name);
        }
}

static void draw_title(const struct row *row, FILE *out)
{
        char label[NAME_SIZE], region[NAME_SIZE], event[NAME_SIZE];

        fprintf(out, "\n%s: %s, %s", pmud_text_escape(row->target.label, label, sizeof(label)),
                pmud_text_escape(row->target.region, region, sizeof(region)),
                pmud_text_escape(row->counter.name, event, sizeof(event)));
        if (!(row->counter.id.encoding.excludes & PMUD_EXCLUDES_KERNEL))
                fprintf(out, " (%s)", named_counter_modes(&row->counter));
        if (row->target.tid)
                fprintf(out, ", thread %u", (unsigned)row->target.tid);
        fputc('\n', out);
}

/* A titled bar chart, of at most MAX_BARS lines. */
static void histogram_draw(const struct row *row, FILE *out)
{
        const struct histogram *summary = &row->spans->summary;
        int value_width = 0, count_width, room;
        struct bar bars[MAX_BARS];
        uint64_t top;
        unsigned n;

        if (summary->count == 0)
                return;
        n = join_empty_bars(bars, make_bars(summary, bars, MAX_BARS));
        bars[0].low = MAX(bars[0].low, summary->min);
        bars[n - 1].high = MIN(bars[n - 1].high, summary->max);
        top = tallest(bars, n);

        for (unsigned i = 0; i < 2 * n; i++) {
                uint64_t edge = i % 2 ? bars[i / 2].high : bars[i / 2].low;

                value_width = MAX(value_width, (int)strlen(format_value(&row->counter, edge).text));
        }
        count_width = (int)strlen(format_count(top).text);
        room = (int)(terminal_width(out) ?: 80) - 2 * value_width - count_width -
               (int)strlen("   -     p50 p99 p99.9");
        room = MIN(MAX(room, 4), 60);

        draw_title(row, out);
        for (unsigned i = 0; i < n; i++) {
                fprintf(out, "  %*s - %*s  %*s ", value_width, format_value(&row->counter, bars[i].low).text,
                        value_width, format_value(&row->counter, bars[i].high).text, count_width,
                        format_count(bars[i].count).text);
                draw_bar((double)bars[i].count / (double)top * room, out);
                draw_marks(summary, &bars[i], out);
                fputc('\n', out);
        }
}

static int level_of(uint64_t count, uint64_t top)
{
        if (count == 0 || count == top)
                return count == 0 ? 0 : LEVELS;
        return (int)ceil(log1p((double)count) / log1p((double)top) * LEVELS);
}

struct formatted histogram_sketch(const struct row *row, unsigned width)
{
        static const char *const blocks[LEVELS + 1] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
        static const char *const plain[LEVELS + 1] = { " ", ".", ".", ":", ":", "+", "+", "#", "#" };
        static const char *const *levels;
        struct formatted result = { "" };
        struct bar bars[MAX_SKETCH];
        unsigned n = make_bars(&row->spans->summary, bars, MIN(width, MAX_SKETCH));
        uint64_t top = tallest(bars, n);
        char *end = result.text;

        levels = levels ?: can_draw_blocks() ? blocks : plain;
        for (unsigned i = 0; i < n; i++)
                end = stpcpy(end, levels[level_of(bars[i].count, top)]);
        return result;
}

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
        { "count", "COUNT", COLUMN_RIGHT },
        { "dropped", "DROPPED", COLUMN_RIGHT },
        { "dropped_other_thread" },
        { "dropped_unpaired" },
        { "sum" },
        { "min", "MIN", COLUMN_RIGHT },
        { "mean", "MEAN", COLUMN_RIGHT },
        { "p50", "P50", COLUMN_RIGHT },
        { "p99", "P99", COLUMN_RIGHT },
        { "p999", "P99.9", COLUMN_RIGHT },
        { "max", "MAX", COLUMN_RIGHT },
        { "overhead", "EMPTY", COLUMN_RIGHT },
        { "ipc", "IPC", DETAIL },
        { "buckets" },
};

static const struct column bucket_columns[] = { { "low" }, { "high" }, { "count" } };

static const struct column metric_columns[] = {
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

struct table *region_metrics_table(const struct report *report, bool periodic, const char *name)
{
        struct table *table = TABLE(TABLE_LIST, metric_columns);

        for (size_t i = 0; i < report->n_metrics; i++) {
                const struct metric_row *row = report->metrics[i];
                const struct target *target = &row->target;

                if (name && strcmp(target->region, name) != 0)
                        continue;
                table_time(table, periodic ? report->time_ns : 0);
                table_uid(table, true, target->uid);
                table_uint_if(table, target->pid != 0, target->pid);
                table_uint_if(table, target->tid != 0, target->tid);
                table_text(table, unless_empty(target->runs_in.service));
                table_text(table, unless_empty(target->runs_in.container));
                table_text(table, target->label);
                table_text(table, target->region);
                table_uint(table, row->spans);
                table_metric(table, row);
        }
        return table;
}

static void add_span(struct table *table, const struct row *row, bool known, uint64_t value)
{
        table_value(table, known, &row->counter, value);
}

static void add_mean(struct table *table, const struct row *row)
{
        double mean = histogram_mean(&row->spans->summary);

        if (row->spans->summary.count == 0)
                table_null(table);
        else if (mean < 1000 && row->counter.scale == 1 && !row->counter.unit[0])
                table_double_as(table, mean, format_fixed(mean, mean < 1 ? 3 : 1).text);
        else
                table_double_as(table, mean * row->counter.scale,
                                format_value(&row->counter, (uint64_t)fmin(mean + 0.5, 0x1p63)).text);
}

static void add_buckets(struct table *table, const struct row *row)
{
        CLEANUP(table_freep) struct table *buckets = TABLE(TABLE_LIST, bucket_columns);

        table_keep_only(buckets, OUTPUT_JSON);
        for (size_t i = 0; i < row->spans->summary.n_buckets; i++) {
                const struct bucket *bucket = &row->spans->summary.buckets[i];

                add_span(buckets, row, true, pmud_bucket_low(bucket->number));
                add_span(buckets, row, true, pmud_bucket_high(bucket->number));
                table_uint(buckets, bucket->count);
        }
        table_nest(table, buckets);
}

static void add_row(struct table *table, const struct row *row, uint64_t time_ns, bool show_modes,
                    const struct output_options *output)
{
        const struct histogram *summary = &row->spans->summary;
        const char *modes = named_counter_modes(&row->counter);
        bool any = summary->count > 0;

        table_time(table, time_ns);
        table_uid(table, true, row->target.uid);
        table_uint_if(table, row->target.pid != 0, row->target.pid);
        table_uint_if(table, row->target.tid != 0, row->target.tid);
        table_uint_if(table, output->merged, row->spans->threads);
        table_text(table, row->target.label);
        table_text(table, row->target.region);
        table_text(table, row->counter.name);
        table_text_as(table, modes, show_modes ? modes : "");
        table_text(table, unless_empty(row->counter.id.pmu));
        table_text(table, row->counter.unit);
        table_count(table, summary->count);
        table_count(table, summary->dropped);
        table_count(table, summary->dropped_by[PMUD_DROP_OTHER_THREAD]);
        table_count(table, summary->dropped_by[PMUD_DROP_UNPAIRED]);
        add_span(table, row, true, summary->sum);
        add_span(table, row, any, summary->min);
        add_mean(table, row);
        add_span(table, row, any, histogram_quantile(summary, 0.5));
        add_span(table, row, any, histogram_quantile(summary, 0.99));
        add_span(table, row, any, histogram_quantile(summary, 0.999));
        add_span(table, row, any, summary->max);
        add_span(table, row, true, row->spans->overhead);
        table_double_as(table, row_ipc(row), isnan(row_ipc(row)) ? NULL : format_ratio(&row->ratio).text);
        if (output->histogram && output->format == OUTPUT_JSON)
                add_buckets(table, row);
        else
                table_null(table);
}

int distributions_print(const struct report *report, bool periodic, const struct output_options *output,
                        struct pmud_error *error)
{
        /* Each interval has a table of its own, which has titles and fits its numbers. */
        CLEANUP(table_freep) struct table *table = TABLE(periodic ? TABLE_STREAM : TABLE_LIST, columns);
        CLEANUP(table_freep) struct table *metrics = region_metrics_table(report, periodic, NULL);
        CLEANUP(table_freep) struct table *losses = losses_table(report, periodic, output);
        uint64_t time_ns = periodic ? report->time_ns : 0;
        bool show_modes = false; /* in text, only where the names would mislead */
        size_t n_rows = report_count_rows(report);
        bool has_drops = false;
        struct row_buffer buffer;

        for (size_t i = 0; i < n_rows; i++)
                show_modes |= named_counter_hides_modes(report_row_counter(report, i));

        table_keep_only(table, output->format);
        for (size_t i = 0; i < n_rows; i++) {
                const struct row *row = report_row(report, i, &buffer);

                add_row(table, row, time_ns, show_modes, output);
                for (unsigned reason = 0; reason < PMUD_DROP_REASONS; reason++)
                        has_drops |= row->spans->summary.dropped_by[reason] > 0;
        }
        table_chain(metrics, losses);
        table_chain(table, metrics);

        int r = table_print(table, output, error);
        if (output->format != OUTPUT_JSON) {
                for (size_t i = 0; output->histogram && i < n_rows; i++)
                        histogram_draw(report_row(report, i, &buffer), output->out);
                if (periodic && n_rows > 0)
                        fputc('\n', output->out);
                fflush(output->out);
                for (size_t i = 0; has_drops && i < n_rows; i++)
                        losses_say_drops(report_row(report, i, &buffer));
        }
        losses_say(&report->lost);
        return r;
}
