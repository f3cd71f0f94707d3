/* Prometheus's text format, and reports of counts and metrics in it. series.c has the histograms. */
#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdarg.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

char *prometheus_labels(const char *name, ...)
{
        char *labels = NULL, escaped[1024];
        size_t size;
        FILE *out = open_memstream(&labels, &size);
        va_list arguments;

        if (!out)
                return NULL;
        va_start(arguments, name);
        for (const char *comma = ""; name; name = va_arg(arguments, const char *)) {
                const char *value = va_arg(arguments, const char *);

                if (!value)
                        continue;
                pmud_text_escape(value, escaped, sizeof(escaped));
                fprintf(out, "%s%s=\"", comma, name);
                for (const char *c = escaped; *c; c++) {
                        if (*c == '"' || *c == '\\')
                                fputc('\\', out);
                        fputc(*c, out);
                }
                fputc('"', out);
                comma = ",";
        }
        va_end(arguments);

        bool failed = ferror(out);
        if (fclose(out) != 0 || failed)
                free(take_pointer(&labels));
        return labels;
}

void prometheus_family(FILE *out, const char *name, const char *type, const char *help)
{
        fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void prometheus_figure(FILE *out, const char *name, const char *type, const char *help, uint64_t value)
{
        prometheus_family(out, name, type, help);
        fprintf(out, "%s %" PRIu64 "\n", name, value);
}

/* The samples of one metric. */
struct family {
        FILE *out;
        const char *name;
        void *written; /* their labels, for tsearch(3) */
};

static struct family family_start(FILE *out, const char *name, const char *type, const char *help)
{
        prometheus_family(out, name, type, help);
        return (struct family){ out, name };
}

static void family_clear(struct family *family)
{
        tdestroy(family->written, free);
}

static int compare_labels(const void *a, const void *b)
{
        return strcmp(a, b);
}

/*
 * Takes `labels`, which may be NULL. Prometheus refuses two samples with the same labels, as an event that is
 * named twice or two names that are escaped alike would give, so only the first is written.
 */
static void write_sample(struct family *family, char *labels, double value)
{
        char **kept = labels ? tsearch(labels, &family->written, compare_labels) : NULL;

        if (kept && *kept == labels)
                fprintf(family->out, "%s{%s} %.17g\n", family->name, labels, value);
        else
                free(labels);
}

/* A row's total since its start, in Prometheus's units: seconds, bytes and joules. Sets `unit`. */
static double total_of(const struct row *row, const char **unit)
{
        static const struct {
                const char *ours, *theirs;
                double factor;
        } units[] = { { "B", "bytes", 1 }, { "ns", "seconds", 1e-9 }, { "Joules", "joules", 1 } };
        double total = (double)row->feed_total * row->counter.scale;

        *unit = row->counter.unit;
        for (size_t i = 0; i < ARRAY_SIZE(units); i++)
                if (strcmp(*unit, units[i].ours) == 0) {
                        *unit = units[i].theirs;
                        return total * units[i].factor;
                }
        return total;
}

/* The value of the label `modes`, or NULL where the event's name says enough. */
static const char *modes_label(const struct row *row)
{
        return named_counter_hides_modes(&row->counter) ? named_counter_modes(&row->counter) : NULL;
}

static char *metric_labels(const struct metric_row *row)
{
        const struct target *target = &row->target;
        const char *modes = *metric_row_suffix(row) ? metric_row_modes(row) : NULL;
        char domain[16];

        if (target->kind == TARGET_REGION)
                return prometheus_labels(RUNS_IN_LABELS(target), "user", format_user(target->uid).text,
                                         "label", target->label, "region", target->region, "metric",
                                         row->metric->name, "unit", row->metric->unit, "modes", modes, NULL);
        snprintf(domain, sizeof(domain), "%d", target->domain);
        return prometheus_labels("metric", row->metric->name, "unit", row->metric->unit, "modes", modes,
                                 target_kind_name(target->kind),
                                 target->domain == ALL_DOMAINS ? NULL : domain, NULL);
}

/* A metric that is unavailable has no sample. */
static void write_metrics(const struct report *report, const char *name, const char *help, FILE *out)
{
        if (report->n_metrics == 0)
                return;

        CLEANUP(family_clear) struct family family = family_start(out, name, "gauge", help);
        for (size_t i = 0; i < report->n_metrics; i++) {
                double value = metric_row_value(report->metrics[i]);

                if (!isnan(value))
                        write_sample(&family, metric_labels(report->metrics[i]), value);
        }
}

void prometheus_write_region_metrics(const struct report *report, FILE *out)
{
        write_metrics(report, "pmud_region_metric", "A metric of a region's spans since the last scrape.",
                      out);
}

static void write_feed_rows(const struct report *report, bool levels, const char *name, const char *help,
                            FILE *out)
{
        CLEANUP(family_clear)
        struct family family = family_start(out, name, levels ? "gauge" : "counter", help);

        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];
                const char *unit;
                double total = total_of(row, &unit);
                char domain[16];

                if (row->counter.is_level != levels || (row->lost && strcmp(row->lost, "gap") != 0))
                        continue;
                snprintf(domain, sizeof(domain), "%d", row->target.domain);
                write_sample(&family,
                             prometheus_labels("event", row->counter.name, "unit", unit, "modes",
                                               modes_label(row), target_kind_name(row->target.kind), domain,
                                               NULL),
                             total);
        }
}

void prometheus_write_feed(const struct report *report, uint64_t gaps, FILE *out)
{
        write_feed_rows(report, false, "pmud_feed_total", "What the exporter's feed has counted.", out);
        write_feed_rows(report, true, "pmud_feed_level", "Events of the feed that are a level, not a total.",
                        out);
        prometheus_figure(out, "pmud_feed_gaps_total", "counter", "Breaks in which the feed missed counts.",
                          gaps);
        write_metrics(report, "pmud_feed_metric", "A metric of the exporter's feed, since the last scrape.",
                      out);
}

static void write_cgroup_rows(const struct report *report, enum report_target_kind kind, const char *name,
                              const char *help, FILE *out)
{
        CLEANUP(family_clear) struct family family = family_start(out, name, "counter", help);

        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];
                const struct target *target = &row->target;
                const char *unit;
                double total = total_of(row, &unit);

                if (target->kind == kind)
                        write_sample(&family,
                                     prometheus_labels(RUNS_IN_LABELS(target), "cgroup",
                                                       unless_empty(target->cgroup), "event",
                                                       row->counter.name, "unit", unless_empty(unit), "modes",
                                                       modes_label(row), NULL),
                                     total);
        }
}

void prometheus_write_cgroups(const struct report *report, FILE *out)
{
        write_cgroup_rows(report, TARGET_CGROUP, "pmud_cgroup_total",
                          "What a cgroup and its descendants have counted.", out);
        write_cgroup_rows(report, TARGET_UNATTRIBUTED, "pmud_cgroup_unattributed_total",
                          "What was counted for no known cgroup. Any cgroup may lack a part of it.", out);
}
