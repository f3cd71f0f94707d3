#include <inttypes.h>
#include <math.h>

#include "base/array.h"
#include "client/pmuctl/output/histogram.h"
#include "client/pmuctl/output/region_grid.h"
#include "client/report/ratio.h"
#include "client/report/regions.h"

#define SHAPE_WIDTH 16

enum {
        LABEL_COLUMN,
        REGION_COLUMN,
        TID_COLUMN
};

/* With the names cut, all up to rank 2 fits into 80 places. */
static const struct grid_column columns[] = {
        { "LABEL", true, 7, CUT_MIDDLE },
        { "REGION", true, 0, CUT_MIDDLE },
        { "TID", false, 8 },
        { "THREAD", true, 5, CUT_MIDDLE },
        { "EVENT", true, 1, CUT_MIDDLE },
        { "COUNT", false, 6 },
        { "SPANS", false, 6 },
        { "DROPPED", false, 3 },
        { "MEAN", false, 11 },
        { "P50", false, 4 },
        { "P99", false, 0 },
        { "P99.9", false, 2 },
        { "MAX", false, 1 },
        { "IPC", false, 9 },
        { "CAUSE", true, 3 },
        { "MIN TO MAX", true, 10, CUT_NEVER },
};

const char *region_order_name(enum region_order order)
{
        static const char *const names[N_REGION_ORDERS] = { "name", "time lost", "p99.9", "max", "spans" };

        return names[order];
}

/* A cause that matters little is in brackets. */
static struct formatted format_cause(const struct row *row)
{
        enum finding finding = row->explanation ? row_finding(row) : FINDING_NOT_KEPT;
        enum pmud_cause causes[PMUD_CAUSES] = { 0 };
        struct formatted result = { "" };

        if (finding == FINDING_EVEN)
                return (struct formatted){ "even" };
        if (finding > FINDING_EVEN && explanation_rank(row->explanation, causes) > 0)
                snprintf(result.text, sizeof(result.text), finding == FINDING_UNEVEN ? "%s" : "(%s)",
                         pmud_cause_name(causes[0]));
        return result;
}

static struct formatted name_thread(const struct target *target)
{
        return target->tid ? format_thread(target->pid, target->tid) : (struct formatted){ "" };
}

static bool entry_matches(const struct region_entry *entry, const char *filter)
{
        const struct target *target = &entry->first->target;

        return !filter[0] || strcasestr(target->label, filter) || strcasestr(target->region, filter) ||
               strcasestr(target->runs_in.service, filter) ||
               strcasestr(format_cause(entry->first).text, filter) ||
               strcasestr(name_thread(target).text, filter);
}

static double weigh(const struct row *row, enum region_order order)
{
        const struct pmud_summary *summary = &row->spans->summary;

        switch (order) {
        case ORDER_BY_EXCESS:
                return row->explanation ? explanation_excess(row->explanation) * row->counter.scale : 0;
        case ORDER_BY_P999:
                return (double)pmud_summary_quantile(summary, 0.999) * row->counter.scale;
        case ORDER_BY_MAX:
                return (double)pmud_summary_max(summary) * row->counter.scale;
        case ORDER_BY_COUNT:
                return (double)summary->count;
        default:
                return 0;
        }
}

static int compare_entries(const void *left, const void *right)
{
        const struct region_entry *a = left, *b = right;

        return COMPARE(b->weight, a->weight) ?: COMPARE(a->rows, b->rows);
}

static void find_entries(struct region_list *list, const struct report *report, enum region_order order)
{
        struct region_entry *entry = NULL;

        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];

                if (!entry || region_targets_compare(&entry->first->target, &row->target) != 0) {
                        if (!(entry = APPEND(list->entries, list->n_entries)))
                                break;
                        *entry = (struct region_entry){ &report->rows[i], 0, row, weigh(row, order) };
                }
                entry->n_rows++;
        }
        if (list->n_entries > 0)
                qsort(list->entries, list->n_entries, sizeof(*entry), compare_entries);
}

static void add_span(struct grid *grid, const struct row *row, double value)
{
        grid_add(grid, "%s", row->spans->summary.count > 0 ? format_briefly(&row->counter, value).text : "-");
}

static void add_row(struct grid *grid, const struct row *row, const char *thread, double seconds)
{
        const struct pmud_summary *summary = &row->spans->summary;
        double count = (double)summary->count;

        grid_add(grid, "%s", row->target.label);
        grid_add(grid, "%s", row->target.region);
        grid_add_unless_0(grid, row->target.tid);
        grid_add(grid, "%s", thread);
        grid_add(grid, "%s%s", row->counter.name, named_counter_suffix(&row->counter));
        grid_add(grid, "%s", seconds > 0 ? "" : format_quantity(count, "").text);
        grid_add(grid, "%s", seconds > 0 ? format_quantity(count / seconds, "/s").text : "");
        grid_add_unless_0(grid, summary->dropped);
        add_span(grid, row, pmud_summary_mean(summary));
        add_span(grid, row, (double)pmud_summary_quantile(summary, 0.5));
        add_span(grid, row, (double)pmud_summary_quantile(summary, 0.99));
        add_span(grid, row, (double)pmud_summary_quantile(summary, 0.999));
        add_span(grid, row, (double)summary->max);
        if (!isnan(row_instructions_per_cycle(row)))
                grid_add(grid, "%.2f", row_instructions_per_cycle(row));
        else
                grid_add(grid, "%s", "");
        grid_add(grid, "%s", format_cause(row).text);
        grid_add(grid, "%s", summary->count > 0 ? histogram_sketch(row, SHAPE_WIDTH).text : "");
}

/* Returns whether any of its rows is shown. */
static bool add_entry(struct grid *grid, struct region_entry *entry, const struct region_choices *choices,
                      double seconds)
{
        struct formatted thread = name_thread(&entry->first->target);
        bool matches = entry_matches(entry, choices->filter), any = false;

        entry->line = grid_lines(grid) ?: 1;
        for (size_t i = 0; i < (choices->first_event_only ? 1 : entry->n_rows); i++)
                if (matches || strcasestr(entry->rows[i]->counter.name, choices->filter)) {
                        add_row(grid, entry->rows[i], thread.text, seconds);
                        any = true;
                }
        return any;
}

static int compare_names(const void *a, const void *b)
{
        return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool has_namesakes(const struct region_list *list)
{
        CLEANUP(freep) const char **names = calloc(list->n_entries + 1, sizeof(*names));

        if (!names)
                return true;
        for (size_t i = 0; i < list->n_entries; i++)
                names[i] = list->entries[i].first->target.region;
        qsort(names, list->n_entries, sizeof(*names), compare_names);
        for (size_t i = 1; i < list->n_entries; i++)
                if (strcmp(names[i - 1], names[i]) == 0)
                        return true;
        return false;
}

void region_grid_fill(struct grid *grid, struct region_list *list, const struct report *report,
                      const struct region_choices *choices, double seconds)
{
        size_t n_shown = 0;

        grid_clear(grid);
        region_list_clear(list);
        memcpy(list->columns, columns, sizeof(columns));
        *grid = (struct grid){ list->columns, ARRAY_SIZE(columns) };

        find_entries(list, report, choices->order);
        for (size_t i = 0; i < list->n_entries; i++)
                if (add_entry(grid, &list->entries[i], choices, seconds))
                        list->entries[n_shown++] = list->entries[i];
        list->n_entries = n_shown;

        /* The column that tells two regions of one name apart stays, however narrow the screen. */
        if (n_shown > 1 && has_namesakes(list))
                list->columns[list->entries[0].first->target.tid ? TID_COLUMN : LABEL_COLUMN].rank = 0;
}

void region_list_clear(struct region_list *list)
{
        free(take_pointer(&list->entries));
        list->n_entries = 0;
}
