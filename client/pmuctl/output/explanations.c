/* A report of regions as pmuctl explain prints it. The JSON is here, and the words for one region in
 * explanation_text.c. */
#include <math.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define KEY_SIZE (4 * sizeof((struct named_counter){ 0 }.name) + 16)
#define IDLE_SHARE 0.01 /* of what the worst region lost */
#define MAX_IDLE_NAMES 6

static const struct column region_columns[] = {
        { "time_ns" },       { "uid" },           { "pid" },
        { "threads" },       { "service" },       { "container" },
        { "label" },         { "region" },        { "event" },
        { "unit" },          { "count" },         { "dropped" },
        { "judged" },        { "sum" },           { "p50" },
        { "p99" },           { "p999" },          { "max" },
        { "slow" },          { "excess" },        { "finding" },
        { "leading_cause" }, { "typical" },       { "causes" },
        { "worst" },         { "slow_thread" },   { "blocked_may_be_preempted" },
        { "lost_stacks" },   { "why_no_stacks" },
};
static const struct column thread_columns[] = { { "pid" }, { "tid" }, { "count" }, { "p50" } };
static const struct column cause_columns[] = {
        { "cause" },      { "count" }, { "excess" }, { "mean" },
        { "most_risen" }, { "late" },  { "places" }, { "elsewhere" },
};
static const struct column span_columns[] = {
        { "time_ns" },      { "pid" },       { "tid" },          { "tag" },        { "cause" },
        { "second_cause" }, { "recent" },    { "preempted_ns" }, { "blocked_ns" }, { "values" },
        { "throttled_ns" }, { "paused_ns" }, { "late_ns" },      { "places" },
};

/* The columns of a JSON object that has a key for each of an explanation's counters. */
struct event_keys {
        const struct explanation *explanation;
        struct column columns[PMUD_MAX_EVENTS];
        char keys[PMUD_MAX_EVENTS][KEY_SIZE];
};

static void make_keys(struct event_keys *keys, const struct explanation *explanation)
{
        keys->explanation = explanation;
        for (size_t i = 0; i < explanation->n_counters; i++) {
                const struct named_counter *counter = &explanation->counters[i];
                char *key = keys->keys[i];

                pmud_text_escape(counter->name, key, KEY_SIZE);
                /* Scripts find the faults under one key, whether or not those of system calls were counted.
                 */
                if (!(counter->id.encoding.excludes & PMUD_EXCLUDES_KERNEL))
                        pmud_text_join(key, KEY_SIZE, "", "%s", named_counter_suffix(counter));
                /* A name= term can give two counters one name. */
                for (size_t j = 0; j < i; j++)
                        if (strcmp(keys->keys[j], key) == 0)
                                pmud_text_join(key, KEY_SIZE, "#", "%zu", i + 1);
                keys->columns[i] = (struct column){ key };
        }
}

static void add_means(struct table *table, const struct event_keys *keys, const struct mean *means)
{
        const struct explanation *explanation = keys->explanation;
        CLEANUP(table_freep)
        struct table *values = table_new(TABLE_RECORD, keys->columns, explanation->n_counters);

        for (size_t i = 0; i < explanation->n_counters; i++)
                table_double(values,
                             means[i].weight > 0 ? mean_of(means[i]) * explanation->counters[i].scale : NAN);
        table_nest(table, values);
}

static void add_causes(struct table *table, const struct event_keys *keys)
{
        const struct explanation *explanation = keys->explanation;
        CLEANUP(table_freep) struct table *list = TABLE(TABLE_LIST, cause_columns);
        enum pmud_cause causes[PMUD_CAUSES];
        size_t n = explanation_rank(explanation, causes);

        for (size_t i = 0; i < n; i++) {
                const struct cause *cause = &explanation->causes[causes[i]];
                int risen = explanation_most_risen(explanation, causes[i]);

                table_text(list, pmud_cause_name(causes[i]));
                table_uint(list, cause->count);
                table_value(list, true, &explanation->counters[0], cause->excess);
                add_means(list, keys, cause->values);
                table_text(list, risen < 0 ? NULL : keys->keys[risen]);
                table_value(list, true, &explanation->counters[0], cause->late);
                table_places(list, explanation->places.list, explanation->places.count, causes[i],
                             &explanation->counters[0]);
                table_value(list, true, &explanation->counters[0],
                            explanation_elsewhere(explanation, causes[i]));
        }
        table_nest(table, list);
}

static void add_span(struct table *list, const struct event_keys *keys, const struct worst_span *span,
                     uint64_t now_ns)
{
        const struct explanation *explanation = keys->explanation;
        CLEANUP(table_freep)
        struct table *values = table_new(TABLE_RECORD, keys->columns, explanation->n_counters);
        bool all_switches = span->head.flags & PMUD_SPAN_ALL_SWITCHES;
        bool sees_wakeups = span->head.flags & PMUD_SPAN_SEES_WAKEUPS;

        table_time(list, span->head.time_ns);
        table_uint(list, span->pid);
        table_uint_if(list, span->head.tid != 0, span->head.tid);
        table_uint_if(list, span->head.flags & PMUD_SPAN_TAGGED, span->head.tag);
        table_text(list, pmud_cause_name(span->head.cause));
        table_text(list, span->head.second_cause ? pmud_cause_name(span->head.second_cause) : NULL);
        table_bool(list, span_is_recent(span, now_ns));
        table_uint_if(list, all_switches, span->head.preempted_ns);
        table_uint_if(list, all_switches, span->head.blocked_ns);
        for (size_t i = 0; i < explanation->n_counters; i++)
                table_value(values, span->known & 1U << i, &explanation->counters[i], span->values[i]);
        table_nest(list, values);
        table_uint_if(list, all_switches && sees_wakeups, span->head.throttled_ns);
        table_uint(list, span->head.paused_ns);
        table_value(list, sees_wakeups && counter_meaning(&explanation->counters[0]) == MEANS_TIME,
                    &explanation->counters[0], span->head.late);
        table_places(list, span->places, PMUD_SPAN_PLACES, PMUD_CAUSE_NONE, &explanation->counters[0]);
}

struct table *span_record(const struct explanation *explanation, const struct worst_span *span,
                          uint64_t now_ns)
{
        struct table *record = TABLE(TABLE_RECORD, span_columns);
        struct event_keys keys;

        make_keys(&keys, explanation);
        add_span(record, &keys, span, now_ns);
        return record;
}

static void add_slow_thread(struct table *table, const struct row *row)
{
        const struct slowest_thread *thread = row_slow_thread(row);

        if (!thread) {
                table_text(table, NULL);
                return;
        }

        CLEANUP(table_freep) struct table *object = TABLE(TABLE_RECORD, thread_columns);
        table_uint(object, thread->pid);
        table_uint(object, thread->tid);
        table_uint(object, thread->count);
        table_value(object, true, &row->counter, thread->typical);
        table_nest(table, object);
}

static void add_region(struct table *table, const struct row *row, uint64_t now_ns)
{
        static const double quantiles[] = { 0.5, 0.99, 0.999, 1 };
        const struct explanation *explanation = row->explanation;
        const struct histogram *summary = &row->spans->summary;
        const struct cgroup_names *runs_in = &row->target.runs_in;
        CLEANUP(table_freep) struct table *worst = TABLE(TABLE_LIST, span_columns);
        enum finding finding = row_finding(row);
        enum pmud_cause causes[PMUD_CAUSES] = { 0 };
        struct event_keys keys;

        make_keys(&keys, explanation);
        explanation_rank(explanation, causes);

        table_time(table, now_ns);
        table_uid(table, true, row->target.uid);
        table_uint_if(table, row->target.pid != 0, row->target.pid);
        table_uint(table, row->spans->threads);
        table_text(table, unless_empty(runs_in->service));
        table_text(table, unless_empty(runs_in->container));
        table_text(table, row->target.label);
        table_text(table, row->target.region);
        table_text(table, keys.keys[0]);
        table_text(table, row->counter.unit);
        table_uint(table, summary->count);
        table_uint(table, summary->dropped);
        table_uint(table, explanation->judged);
        table_value(table, true, &row->counter, summary->sum);
        for (size_t i = 0; i < ARRAY_SIZE(quantiles); i++)
                table_value(table, summary->count > 0, &row->counter,
                            histogram_quantile(summary, quantiles[i]));
        table_uint_if(table, finding != FINDING_UNREAD, explanation_slow(explanation));
        table_double(table,
                     finding != FINDING_UNREAD ? explanation_excess(explanation) * row->counter.scale : NAN);
        table_text(table, finding_name(finding));
        table_text(table, finding == FINDING_UNEVEN ? pmud_cause_name(causes[0]) : NULL);
        add_means(table, &keys, explanation->typical);
        add_causes(table, &keys);
        for (size_t i = 0; i < explanation->n_worst; i++)
                add_span(worst, &keys, &explanation->worst[i], now_ns);
        table_nest(table, worst);
        add_slow_thread(table, row);
        table_bool(table, explanation_misses_wakeups(explanation));
        table_uint_if(table, explanation->was_watched, explanation->lost_captures);
        table_text(table, unless_empty(explanation->why_no_stacks));
}

static void say_no_such_region(const struct report *report, const char *name)
{
        const char *last = NULL;
        char names[512] = "";

        for (size_t i = 0; i < report->n_rows; i++) {
                const char *other = report->rows[i]->target.region;

                if (!last || strcmp(last, other) != 0)
                        pmud_text_join(names, sizeof(names), ", ", "%s", other);
                last = other;
        }
        say("no region is named \"%.255s\"; choose among %s", name, names);
}

/* In nanoseconds; 0 for a region that is judged on something else than time. */
static double time_lost(const struct row *row)
{
        return counter_is_time(&row->counter) ? explanation_excess(row->explanation) * row->counter.scale : 0;
}

/* Rows that lost the same keep the report's order. */
static int compare_by_time_lost(const void *left, const void *right)
{
        const struct row *a = *(const struct row *const *)left, *b = *(const struct row *const *)right;

        return COMPARE(time_lost(b), time_lost(a)) ?: region_targets_compare(&a->target, &b->target) ?: named_counter_compare(&a->counter, &b->counter);
}

/* Whether a region has nothing to tell beside the one that lost most. */
static bool is_idle(const struct row *row, const struct row *worst)
{
        const struct histogram *spans = &row->spans->summary;
        double most = MAX(time_lost(row), (double)spans->max * row->counter.scale);

        if (spans->dropped > 0 || row->explanation->unread > 0 || row_slow_thread(row))
                return false;
        return (spans->count == 0 && time_lost(row) == 0) ||
               (counter_is_time(&row->counter) && time_lost(worst) >= NOTABLE_NS &&
                most < MAX(NOTABLE_NS, IDLE_SHARE * time_lost(worst)));
}

/* Writes the rows, the one that lost most first, and then one line for all that are idle. */
static void write_ranked(const struct row **rows, size_t n_rows, struct explanation_style *style, FILE *out)
{
        const struct row *last = NULL;
        char idle[TEXT_SIZE / 2] = "";
        size_t n_idle = 0;

        qsort(rows, n_rows, sizeof(const struct row *), compare_by_time_lost);
        for (size_t i = 0; i < n_rows; i++) {
                const struct row *row = rows[i];
                uint64_t count = row->spans->summary.count;

                if (n_rows == 1 || style->region || !is_idle(row, rows[0])) {
                        explanation_write(row, last, style, out);
                        fflush(out);
                        losses_say_drops(row);
                        last = row;
                } else if (n_idle++ < MAX_IDLE_NAMES)
                        pmud_text_join(idle, sizeof(idle), ", ", "%s of %s (%s span%s)", row->target.region,
                                       row->target.label, count ? format_count(count).text : "no",
                                       plural(count));
        }
        if (n_idle > MAX_IDLE_NAMES)
                pmud_text_join(idle, sizeof(idle), ", ", "and %s more",
                               format_count(n_idle - MAX_IDLE_NAMES).text);
        if (n_idle > 0) {
                fputs(last ? "\n" : "", out);
                write_folded(out, style->width, 2, "Idle, or with next to no time lost: %s.", idle);
        }
}

int explanations_print(const struct report *report, struct explanation_style *style,
                       const struct output_options *output, struct pmud_error *error)
{
        CLEANUP(table_freep)
        struct table *table = TABLE(style->is_window ? TABLE_STREAM : TABLE_LIST, region_columns);
        const char *name = style->region;
        CLEANUP(table_freep) struct table *metrics = region_metrics_table(report, style->is_window, name);
        CLEANUP(table_freep) struct table *losses = losses_table(report, style->is_window, output);
        CLEANUP(freep) const struct row **rows = calloc(report->n_rows + 1, sizeof(const struct row *));
        size_t n_rows = 0;

        if (!rows)
                return pmud_fail_memory(error);
        style->now_ns = report->time_ns;
        for (size_t i = 0; i < report->n_rows; i++)
                if (row_is_explained(report->rows[i], name))
                        rows[n_rows++] = report->rows[i];
        for (size_t i = 0; i < n_rows && output->format == OUTPUT_JSON; i++)
                add_region(table, rows[i], report->time_ns);
        if (n_rows > 0 && output->format != OUTPUT_JSON) {
                write_ranked(rows, n_rows, style, output->out);
                fputs(style->is_window || report->n_metrics > 0 ? "\n" : "", output->out);
        }

        /* For text, only the metrics are in a table. */
        table_chain(metrics, losses);
        table_chain(table, metrics);

        int r = table_print(table, output, error);
        if (report->n_rows > 0 && n_rows == 0 && name)
                say_no_such_region(report, name);
        losses_say(&report->lost);
        return r >= 0 && name && n_rows == 0 && !style->is_window ? EXIT_FAILURE : r;
}
