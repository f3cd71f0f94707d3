/*
 * Counts in the columns of `perf stat -x`.
 *
 * A line has the time with -I, the CPU with -A or the thread with --per-thread, then the value, its unit, the
 * event, the cgroup if there are any, the spread with -r, the nanoseconds and the percentage of the time that
 * it was counted, and a metric's value and name. A multiplexed count, which perf would scale
 * up, is "<not counted>", and an event that the machine lacks is "<not supported>".
 */
#include <inttypes.h>
#include <linux/perf_event.h>
#include <math.h>
#include <stdarg.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

struct printer {
        const struct output_options *output;
        const char *separator;
        uint64_t time_ns;
};

enum {
        FIELD_IS_LAST = 1 << 0,
        FIELD_IS_SIGNED = 1 << 1, /* a number that may begin with a minus */
};

/*
 * A field that holds the separator or a quote is quoted, as in CSV. Any process chooses its threads' names,
 * so a text that a spreadsheet would run as a formula gets an apostrophe before it.
 */
static void PRINTF(3, 4) put(const struct printer *printer, unsigned flags, const char *format, ...)
{
        char text[512], escaped[4 * sizeof(text)];
        FILE *out = printer->output->out;
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        pmud_text_escape(text, escaped, sizeof(escaped));

        const char *quote = strstr(escaped, printer->separator) || strchr(escaped, '"') ? "\"" : "";
        char first = escaped[strspn(escaped, " ")];
        fputs(quote, out);
        if (first && strchr("=+-@", first) && !(flags & FIELD_IS_SIGNED))
                fputc('\'', out);
        for (const char *at = escaped; *at; at++)
                fprintf(out, "%s%c", *at == '"' ? "\"" : "", *at);
        fprintf(out, "%s%s", quote, flags & FIELD_IS_LAST ? "\n" : printer->separator);
}

#define field(printer, ...) put(printer, 0, __VA_ARGS__)
#define last_field(printer, ...) put(printer, FIELD_IS_LAST, __VA_ARGS__)

static void blanks(const struct printer *printer, unsigned count)
{
        while (count-- > 0)
                field(printer, "%s", "");
}

static void start_line(const struct printer *printer, const struct target *target)
{
        const struct output_options *output = printer->output;

        if (printer->time_ns)
                fprintf(output->out, "%6" PRIu64 ".%09" PRIu64 "%s", printer->time_ns / NS_PER_S,
                        printer->time_ns % NS_PER_S, printer->separator);
        if (target->kind == TARGET_CPU && output->per_cpu)
                field(printer, "CPU%d", target->domain);
        else if (target->kind == TARGET_THREAD)
                field(printer, "%s-%" PRIu32, target->tid ? target->label : "rest", target->tid);
        else
                blanks(printer, output->per_cpu || output->per_thread);
}

static void put_cgroup(const struct printer *printer, const struct target *target)
{
        if (printer->output->per_cgroup)
                field(printer, "%s",
                      target->kind == TARGET_CGROUP ? target->cgroup : target_kind_name(target->kind));
}

static void put_spread(const struct printer *printer, const struct run_values *runs)
{
        if (printer->output->repeated)
                field(printer, "%.2f%%", isfinite(runs_spread(runs)) ? 100 * runs_spread(runs) : 0);
}

static bool is_cpu_time(const struct named_counter *counter)
{
        return counter->generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK) ||
               counter->generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
}

static void put_ratio(const struct printer *printer, const struct row *row)
{
        const struct metric *metric = row->ratio.metric;

        if (!isnan(ratio_value(&row->ratio))) {
                field(printer, "%.2f", ratio_value(&row->ratio));
                last_field(printer, "%s%s%s", metric->unit, *metric->unit ? " " : "",
                           isnan(row_ipc(row)) ? metric->name : "insn per cycle");
        } else if (is_cpu_time(&row->counter) && !isnan(row_rate(row))) {
                field(printer, "%.3f", row_rate(row) / (double)NS_PER_S);
                last_field(printer, "CPUs utilized");
        } else {
                blanks(printer, 1);
                last_field(printer, "%s", "");
        }
}

static void print_row(const struct printer *printer, const struct row *row)
{
        const struct named_counter *counter = &row->counter;
        double amount = (double)row->count * counter->scale;
        bool in_ms = is_cpu_time(counter);

        start_line(printer, &row->target);
        if (!row_is_whole(row))
                field(printer, "%s", row->is_unsupported ? "<not supported>" : "<not counted>");
        else if (in_ms)
                field(printer, "%.2f", amount / (double)NS_PER_MS);
        else if (counter->scale == 1)
                field(printer, "%" PRIu64, row->count);
        else
                field(printer,
                      strcmp(counter->unit, "ns") == 0 || strcmp(counter->unit, "B") == 0 ? "%.0f" : "%.2f",
                      amount);
        field(printer, "%s", in_ms ? "msec" : counter->unit);
        field(printer, "%s%s", counter->name, in_ms ? "" : named_counter_suffix(counter));
        put_cgroup(printer, &row->target);
        put_spread(printer, &row->runs);
        field(printer, "%" PRIu64,
              row->target.kind == TARGET_CLOCK || row->target.kind == TARGET_SOCKET ? row->elapsed_ns
                                                                                    : row->running_ns);
        field(printer, "%.2f", floor(10000 * row->share) / 100);
        put_ratio(printer, row);
}

static void print_metric(const struct printer *printer, const struct metric_row *row)
{
        const char *unit = row->metric->unit;

        start_line(printer, &row->target);
        blanks(printer, 3);
        put_cgroup(printer, &row->target);
        blanks(printer, 2 + printer->output->repeated);
        if (isnan(metric_row_value(row)))
                blanks(printer, 1);
        else
                put(printer, FIELD_IS_SIGNED, "%.6g", metric_row_value(row));
        last_field(printer, "%s%s%s%s", unit, *unit ? " " : "", row->metric->name, metric_row_suffix(row));
}

void perf_columns_write(const struct report *report, uint64_t time_ns, const struct output_options *output)
{
        const char *separator = strcmp(output->separator, "\\t") == 0 ? "\t" : output->separator;
        const struct printer printer = { output, separator, time_ns };

        for (size_t i = 0; i < report->n_rows; i += 1 + report_count_parts(report, i))
                print_row(&printer, report->rows[i]);
        for (size_t i = 0; i < report->n_metrics; i++)
                print_metric(&printer, report->metrics[i]);
}
