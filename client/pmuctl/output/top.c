/* The tables in which top shows reports: regions, services, the rates of a feed, and metrics. */
#include <math.h>
#include <search.h>

#include "base/array.h"
#include "client/pmuctl/output/internal.h"

#define SHAPE_WIDTH 16
#define MAX_TOP_PLACES 6

/* clang-format off */
#define LONG_NAME_COLUMN(title, order) { NULL, title, COLUMN_CUT_MIDDLE, .rank = (order) }
/* clang-format on */

enum {
        LABEL_COLUMN,
        REGION_COLUMN,
        TID_COLUMN
};

/* With the names cut, the columns up to rank 2 fit a width of 80. */
static const struct column region_columns[] = {
        LONG_NAME_COLUMN("LABEL", 7), LONG_NAME_COLUMN("REGION", 0),
        NUMBER_COLUMN("TID", 8),      LONG_NAME_COLUMN("THREAD", 5),
        LONG_NAME_COLUMN("EVENT", 1), NUMBER_COLUMN("COUNT", 6),
        NUMBER_COLUMN("SPANS", 6),    NUMBER_COLUMN("DROPPED", 3),
        NUMBER_COLUMN("MEAN", 11),    NUMBER_COLUMN("P50", 4),
        NUMBER_COLUMN("P99", 0),      NUMBER_COLUMN("P99.9", 2),
        NUMBER_COLUMN("MAX", 1),      NUMBER_COLUMN("IPC", 9),
        NAME_COLUMN("CAUSE", 3),      { NULL, "MIN TO MAX", .rank = 10 },
};

const char *region_order_name(enum region_order order)
{
        static const char *const names[N_REGION_ORDERS] = { "name", "time lost", "p99.9", "max", "spans" };

        return names[order];
}

/* A cause that matters little is in brackets. */
static struct formatted format_cause(const struct row *row)
{
        enum finding finding = row->explanation ? row_finding(row) : FINDING_UNREAD;
        enum pmud_cause causes[PMUD_CAUSES] = { 0 };
        struct formatted result = { "" };

        if (finding == FINDING_EVEN)
                return (struct formatted){ "even" };
        if (finding < FINDING_EVEN || explanation_rank(row->explanation, causes) == 0)
                return result;

        bool is_unsure = causes[0] == PMUD_CAUSE_BLOCKED && explanation_misses_wakeups(row->explanation);
        snprintf(result.text, sizeof(result.text), finding == FINDING_UNEVEN ? "%s" : "(%s)",
                 is_unsure ? "blocked or preempted" : pmud_cause_name(causes[0]));
        return result;
}

struct thread_name {
        uint32_t pid, tid;
        struct formatted name;
};

static int compare_threads(const void *left, const void *right)
{
        const struct thread_name *a = left, *b = right;

        return COMPARE(a->tid, b->tid) ?: COMPARE(a->pid, b->pid);
}

/* A thread has many regions, so `known` keeps the names that were read from /proc, for tsearch(3). */
static struct formatted name_thread(void **known, const struct target *target)
{
        struct thread_name thread = { target->pid, target->tid },
                           **found = tfind(&thread, known, compare_threads);

        if (found || !target->tid)
                return found ? (*found)->name : thread.name;
        thread.name = format_thread(target->pid, target->tid);

        struct thread_name *kept = malloc(sizeof(*kept));
        if (kept)
                *kept = thread;
        if (kept && !tsearch(kept, known, compare_threads))
                free(kept);
        return thread.name;
}

static bool region_matches(const struct report *report, size_t first_row, const char *filter, void **threads)
{
        struct row_buffer buffer;
        const struct row *first = report_row(report, first_row, &buffer);
        const struct target *target = &first->target;

        return strcasestr(target->label, filter) || strcasestr(target->region, filter) ||
               strcasestr(target->runs_in.service, filter) || strcasestr(format_cause(first).text, filter) ||
               strcasestr(name_thread(threads, target).text, filter);
}

static double sort_weight(const struct row *row, enum region_order order)
{
        const struct histogram *summary = &row->spans->summary;

        switch (order) {
        case ORDER_BY_EXCESS:
                return row->explanation ? explanation_excess(row->explanation) * row->counter.scale : 0;
        case ORDER_BY_P999:
                return (double)histogram_quantile(summary, 0.999) * row->counter.scale;
        case ORDER_BY_MAX:
                return (double)histogram_max(summary) * row->counter.scale;
        case ORDER_BY_COUNT:
                return (double)summary->count;
        default:
                return 0;
        }
}

static int compare_entries(const void *left, const void *right)
{
        const struct region_entry *a = left, *b = right;

        return COMPARE(b->weight, a->weight) ?: COMPARE(a->first, b->first);
}

static void find_entries(struct region_list *list, const struct report *report, enum region_order order)
{
        struct region_entry *entry = NULL;
        struct row_buffer buffer;

        for (size_t i = 0; i < report_count_rows(report); i++) {
                if (!entry || report_row_starts_region(report, i)) {
                        if (!(entry = APPEND(list->entries, list->n_entries)))
                                break;
                        entry->first = i;
                        entry->weight = order == ORDER_BY_NAME
                                                ? 0
                                                : sort_weight(report_row(report, i, &buffer), order);
                }
                entry->n_rows++;
        }
        if (list->n_entries > 0 && order != ORDER_BY_NAME)
                qsort(list->entries, list->n_entries, sizeof(*entry), compare_entries);
}

static int compare_names(const void *a, const void *b)
{
        return strcmp(a, b);
}

/* Also true without memory. */
static bool has_repeated_name(const struct region_list *list)
{
        void *seen = NULL;
        bool is_repeat = false;

        for (size_t i = 0; i < list->n_entries && !is_repeat; i++) {
                char *name = strdup(region_list_target(list, i).region);
                char **found = name ? tsearch(name, &seen, compare_names) : NULL;

                is_repeat = !found || *found != name;
                if (is_repeat)
                        free(name);
        }
        tdestroy(seen, free);
        return is_repeat;
}

static bool is_shown(const struct region_list *list, const struct region_entry *entry, size_t row)
{
        return (row == 0 || !list->choices.first_event_only) &&
               (entry->matches ||
                strcasestr(report_row_counter(list->report, entry->first + row)->name, list->choices.filter));
}

void region_list_fill(struct region_list *list, const struct report *report,
                      const struct region_choices *choices)
{
        size_t n_shown = 0, line = 1;
        void *threads = NULL;

        region_list_clear(list);
        *list = (struct region_list){ report, .choices = *choices };
        find_entries(list, report, choices->order);
        for (size_t i = 0; i < list->n_entries; i++) {
                struct region_entry *entry = &list->entries[i];

                entry->matches = !choices->filter[0] ||
                                 region_matches(report, entry->first, choices->filter, &threads);
                entry->line = line;
                for (size_t row = 0; row < entry->n_rows; row++)
                        line += is_shown(list, entry, row);
                if (line > entry->line)
                        list->entries[n_shown++] = *entry;
        }
        list->n_entries = n_shown;
        list->n_lines = n_shown > 0 ? line : 0;
        list->repeats_name = n_shown > 1 && has_repeated_name(list);
        tdestroy(threads, free);
}

/* The mean, the quantiles and the maximum. Formatting takes long, so equal ones share their text. */
static void add_statistics(struct table *table, const struct row *row)
{
        const struct histogram *spans = &row->spans->summary;
        double values[] = { histogram_mean(spans), (double)histogram_quantile(spans, 0.5),
                            (double)histogram_quantile(spans, 0.99), (double)histogram_quantile(spans, 0.999),
                            (double)spans->max };
        struct formatted value = { "-" };

        for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
                if (spans->count > 0 && (i == 0 || values[i] != values[i - 1]))
                        value = format_briefly(&row->counter, values[i]);
                table_text(table, value.text);
        }
}

static void add_row(struct table *table, const struct row *row, const char *thread, double seconds)
{
        const struct histogram *summary = &row->spans->summary;
        double count = (double)summary->count;
        char event[sizeof(row->counter.name) + sizeof(":uk")];

        table_text(table, row->target.label);
        table_text(table, row->target.region);
        table_unless_0(table, row->target.tid);
        table_text(table, thread);
        stpcpy(stpcpy(event, row->counter.name), named_counter_suffix(&row->counter));
        table_text(table, event);
        table_text(table, seconds > 0 ? "" : format_quantity(count, "").text);
        table_text(table, seconds > 0 ? format_quantity(count / seconds, "/s").text : "");
        table_unless_0(table, summary->dropped);
        add_statistics(table, row);
        table_text(table, isnan(row_ipc(row)) ? "" : format_ratio(&row->ratio).text);
        table_text(table, format_cause(row).text);
        table_text(table, summary->count > 0 ? histogram_sketch(row, SHAPE_WIDTH).text : "");
}

struct table *top_regions(const struct region_list *list, size_t first, size_t end, double seconds)
{
        struct table *table = TABLE(TABLE_FITTED, region_columns);
        struct row_buffer buffer;
        void *threads = NULL;

        if (!table)
                return NULL;
        for (size_t i = 0; i < list->n_entries && list->entries[i].line < end; i++) {
                const struct region_entry *entry = &list->entries[i];
                struct formatted thread = { "" };

                for (size_t at = 0, line = entry->line; at < entry->n_rows && line < end; at++) {
                        if (!is_shown(list, entry, at) || line++ < first)
                                continue;

                        const struct row *row = report_row(list->report, entry->first + at, &buffer);
                        if (!thread.text[0])
                                thread = name_thread(&threads, &row->target);
                        add_row(table, row, thread.text, seconds);
                }
        }
        tdestroy(threads, free);

        /* The column that tells two regions of one name apart stays, however narrow the screen. */
        if (list->repeats_name)
                table->columns[region_list_target(list, 0).tid ? TID_COLUMN : LABEL_COLUMN].rank = 0;
        return table;
}

struct top_place {
        size_t row;
        const struct place *place;
        double ns;
};

static int compare_places(const void *left, const void *right)
{
        return COMPARE(((const struct top_place *)right)->ns, ((const struct top_place *)left)->ns);
}

struct table *top_places(const struct region_list *list)
{
        static const struct column columns[] = {
                NUMBER_COLUMN("LOST", 0), NUMBER_COLUMN("TIMES", 4), LONG_NAME_COLUMN("IN", 2),
                NAME_COLUMN("CAUSE", 3),  NAME_COLUMN("PLACE", 0),
        };
        struct top_place largest[MAX_TOP_PLACES + 1] = { 0 }; /* the last is the one to be sorted in */
        struct table *table = TABLE(TABLE_FITTED, columns);
        struct row_buffer buffer;

        for (size_t i = 0; i < list->n_entries; i++) {
                const struct region_entry *entry = &list->entries[i];
                const struct row *row = report_row_may_have_places(list->report, entry->first)
                                                ? report_row(list->report, entry->first, &buffer)
                                                : NULL;

                for (size_t j = 0; row && j < row->explanation->places.count; j++) {
                        const struct place *place = &row->explanation->places.list[j];

                        largest[MAX_TOP_PLACES] =
                                (struct top_place){ entry->first, place,
                                                    (double)place->excess * row->counter.scale };
                        qsort(largest, ARRAY_SIZE(largest), sizeof(*largest), compare_places);
                }
        }
        for (const struct top_place *top = largest; top < largest + MAX_TOP_PLACES && top->place; top++) {
                const struct row *row = report_row(list->report, top->row, &buffer);
                struct stack_style style = { stacks_shared_by_all(row->explanation) };
                char code[TEXT_SIZE / 4], words[TEXT_SIZE / 4];

                stack_describe(top->place->stack, 3, &style, code, sizeof(code));
                place_describe(top->place, row, words, sizeof(words));
                table_text(table, format_briefly(&row->counter, (double)top->place->excess).text);
                table_count(table, top->place->count);
                table_text(table, row->target.region);
                table_text(table, pmud_cause_name(top->place->cause));
                table_format(table, "%s%s%s", code, code[0] && words[0] ? ", " : "", words);
        }
        return table;
}

void region_list_clear(struct region_list *list)
{
        free(take_pointer(&list->entries));
        list->n_entries = list->n_lines = 0;
}

/* One cgroup: consecutive rows of the report, of which the first has the CPU time. */
struct service {
        struct row *const *rows;
        size_t n_rows;
};

/* After the cgroups comes the root, whose time is mostly idle, and then what belongs to no cgroup. */
static unsigned section_of(const struct target *target)
{
        return target->kind == TARGET_UNATTRIBUTED ? 2 : strcmp(target->cgroup, "/") == 0;
}

static int compare_services(const void *left, const void *right)
{
        const struct row *a = ((const struct service *)left)->rows[0],
                         *b = ((const struct service *)right)->rows[0];

        return COMPARE(section_of(&a->target), section_of(&b->target))
                       ?: COMPARE(b->count, a->count) ?: strcmp(a->target.cgroup, b->target.cgroup);
}

static void add_service(struct table *table, const struct service *service, bool by_service)
{
        static const char *const names[] = { NULL, "(idle, and the kernel's threads)", "(unattributed)" };
        static const enum ratio_kind kinds[] = { RATIO_IPC, RATIO_CACHE_MPKI, RATIO_BRANCH_MPKI };
        const struct row *time = service->rows[0], *instructions = NULL;
        const struct target *target = &time->target;
        const char *at_least = row_is_whole(time) ? "" : ">=";
        double elapsed_ns = (double)time->elapsed_ns;

        for (size_t i = 0; i < service->n_rows && !instructions; i++)
                if (service->rows[i]->counter.generic == GENERIC_HARDWARE(INSTRUCTIONS))
                        instructions = service->rows[i];

        table_text(table, names[section_of(target)]
                                  ?: by_service && target->runs_in.service[0] ? target->runs_in.service
                                                                              : target->cgroup);
        table_text(table, target->runs_in.container);
        table_format(table, "%s%.1f%%", at_least, 100 * (double)time->count / elapsed_ns);
        if (instructions)
                table_format(
                        table, "%s%s", at_least,
                        format_rate((double)instructions->count * (double)NS_PER_S / elapsed_ns, "").text);
        else
                table_text(table, "");
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                struct ratio ratio = ratio_of_rows(kinds[i], service->rows, service->n_rows);

                table_text(table,
                           ratio.metric && isnan(ratio_value(&ratio)) ? "-" : format_ratio(&ratio).text);
        }
}

struct table *top_services(const struct report *report, bool by_service)
{
        /* MPKI is misses per thousand instructions. */
        static const struct column columns[] = {
                LONG_NAME_COLUMN("SERVICE", 0),   NAME_COLUMN("CONTAINER", 3), NUMBER_COLUMN("CPU", 0),
                NUMBER_COLUMN("INSTRUCTIONS", 4), NUMBER_COLUMN("IPC", 1),     NUMBER_COLUMN("CACHE-MPKI", 2),
                NUMBER_COLUMN("BRANCH-MPKI", 5),
        };
        CLEANUP(freep) struct service *busy = calloc(report->n_rows + 1, sizeof(*busy));
        size_t n_busy = 0;

        if (!busy)
                return NULL;
        for (size_t first = 0, end; first < report->n_rows; first = end) {
                for (end = first + 1; end < report->n_rows && report->rows[end]->place > 0;)
                        end++;
                if (report->rows[first]->count > 0 || report->rows[first]->target.kind == TARGET_UNATTRIBUTED)
                        busy[n_busy++] = (struct service){ report->rows + first, end - first };
        }
        qsort(busy, n_busy, sizeof(*busy), compare_services);

        struct table *table = TABLE(TABLE_FITTED, columns);
        for (size_t i = 0; i < n_busy; i++)
                add_service(table, &busy[i], by_service);
        return table;
}

struct table *top_rates(const struct report *report, bool has_delta)
{
        static const struct column columns[] = { NAME_COLUMN("FEED", 0), NAME_COLUMN("DOMAIN", 1),
                                                 NUMBER_COLUMN("RATE", 0) };
        struct table *table = TABLE(TABLE_FITTED, columns);

        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];
                const struct named_counter *counter = &row->counter;

                table_format(table, "%s%s", counter->name, named_counter_suffix(counter));
                table_text(table, format_domain(&row->target).text);
                if (counter->is_level && row_is_whole(row))
                        table_text(table,
                                   format_quantity((double)row->count * counter->scale, counter->unit).text);
                else if (!isnan(row_rate(row)))
                        table_rate(table, row_rate(row), counter->unit);
                else
                        table_text(table, has_delta && row->lost ? row->lost : "-");
        }
        return table;
}

static void add_metrics(struct table *table, const struct report *report)
{
        for (size_t i = 0; i < report->n_metrics; i++) {
                const struct metric_row *row = report->metrics[i];
                const struct target *target = &row->target;
                char note[256];

                table_text(table, target->label);
                table_text(table,
                           target->kind == TARGET_REGION ? target->region : format_domain(target).text);
                table_unless_0(table, target->tid);
                table_format(table, "%s%s", row->metric->name, metric_row_suffix(row));
                table_text(table, format_metric(row).text);
                table_text(table, metric_row_explain(row, note, sizeof(note)));
        }
}

struct table *top_metrics(const struct report *feed, const struct report *regions)
{
        static const struct column columns[] = {
                LONG_NAME_COLUMN("LABEL", 3),  LONG_NAME_COLUMN("OF", 0), NUMBER_COLUMN("TID", 2),
                LONG_NAME_COLUMN("METRIC", 0), NUMBER_COLUMN("VALUE", 0), NAME_COLUMN("NOTE", 1),
        };
        struct table *table = TABLE(TABLE_FITTED, columns);

        add_metrics(table, feed);
        add_metrics(table, regions);
        return table;
}

struct table *top_message(const char *title, const char *text)
{
        struct table *table = table_new(TABLE_FITTED, &(struct column)NAME_COLUMN(title, 0), 1);

        table_text(table, text);
        return table;
}
