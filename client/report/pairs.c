/* Pairs the rows of two reports, by their target and their event. */
#include <sys/param.h>

#include "base/array.h"
#include "client/report/comparison.h"
#include "client/report/regions.h"

struct entry {
        struct row *row;
        const char *label; /* "" where labels are ignored */
        size_t number;     /* of the row in its report */
        bool is_paired;
};

/* The rows of one report that are compared, by target. */
struct side {
        struct entry *entries;
        size_t n;
};

static void side_clear(struct side *side)
{
        free(side->entries);
}

/* Users, services and threads differ from one CI job to the next, so a region is its label and its name. */
static int merge_regions(struct report *report)
{
        CLEANUP(region_report_clear) struct region_report merged = { .merge = true };

        for (size_t i = 0; i < report->n_rows; i++)
                report->rows[i]->target.uid = 0;
        if (region_report_add_report(&merged, report, 0) < 0)
                return -ENOMEM;
        report_clear(report);
        *report = region_report_take(&merged);
        return 0;
}

static bool has_one_label(const struct report *report)
{
        const char *only = "";

        for (size_t i = 0; i < report->n_rows; i++) {
                const char *label = target_label(&report->rows[i]->target);

                if (*only && *label && strcmp(only, label) != 0)
                        return false;
                only = *label ? label : only;
        }
        return true;
}

static int compare_targets(const struct entry *a, const struct entry *b)
{
        const struct target *left = &a->row->target, *right = &b->row->target;

        return COMPARE(left->kind, right->kind)
                       ?: strcmp(a->label, b->label)
                       ?: strcmp(left->region, right->region) ?: COMPARE(left->domain, right->domain);
}

static int compare_entries(const void *left, const void *right)
{
        const struct entry *a = left, *b = right;

        return compare_targets(a, b) ?: COMPARE(a->number, b->number);
}

/* Adds a count to that of another thread of the same name. A counter that was listed twice adds nothing. */
static void add_thread_count(struct row *to, const struct row *row)
{
        if (targets_are_same(&to->target, &row->target) || to->place != row->place || to->pass != row->pass)
                return;
        add_saturating(&to->count, row->count);
        to->share = MIN(to->share, row->share);
        for (size_t i = 0; i < MIN(to->runs.count, row->runs.count); i++)
                to->runs.values[i] += row->runs.values[i];
}

static int list_entries(struct side *side, const struct report *report, bool by_label)
{
        size_t n = 0, first = 0;

        if (!(side->entries = calloc(report->n_rows + 1, sizeof(struct entry))))
                return -ENOMEM;
        for (size_t i = 0; i < report->n_rows; i += 1 + report_count_parts(report, i)) {
                struct row *row = report->rows[i];

                /* It belongs to no target, and the cgroups that may lack it say so themselves. */
                if (row->target.kind == TARGET_UNATTRIBUTED)
                        continue;
                /* So the other report's row for that event is missing from this one, or new. */
                if (row->is_unsupported)
                        continue;
                side->entries[n++] = (struct entry){ row, by_label ? target_label(&row->target) : "", i };
        }
        qsort(side->entries, n, sizeof(struct entry), compare_entries);

        for (size_t i = 0; i < n; i++) {
                struct entry entry = side->entries[i];

                if (side->n > 0 && compare_targets(&side->entries[first], &entry) != 0)
                        first = side->n;

                size_t at = entry.row->target.kind == TARGET_REGION ? side->n : first;
                while (at < side->n &&
                       named_counter_compare(&side->entries[at].row->counter, &entry.row->counter))
                        at++;
                if (at < side->n)
                        add_thread_count(side->entries[at].row, entry.row);
                else
                        side->entries[side->n++] = entry;
        }
        return 0;
}

/* A raw code means another event on another processor, and a tracepoint's number lasts for one boot. */
static bool have_same_code(const struct named_counter *a, const struct named_counter *b,
                           bool on_like_machines)
{
        return named_counter_compare(a, b) == 0 && a->generic == b->generic &&
               strcmp(a->unit, b->unit) == 0 &&
               (a->generic || (on_like_machines && a->id.encoding.type != PERF_TYPE_TRACEPOINT));
}

bool differ_in_kernel_faults(const struct row *a, const struct row *b)
{
        return a && b && named_counter_is_fault(&a->counter) && named_counter_is_fault(&b->counter) &&
               strcasecmp(a->counter.name, b->counter.name) == 0 &&
               (a->counter.id.encoding.excludes | b->counter.id.encoding.excludes) == PMUD_EXCLUDES_KERNEL &&
               a->counter.id.encoding.excludes != b->counter.id.encoding.excludes;
}

/* Finds the unpaired row to compare `row` with. The same name matters most, then the same code, then the
 * modes. */
static const struct row *take_partner(struct entry *others, size_t n, const struct row *row,
                                      bool on_like_machines)
{
        struct entry *best = NULL;
        int best_fit = 0;

        for (size_t i = 0; i < n; i++) {
                const struct named_counter *other = &others[i].row->counter;
                int fit = others[i].is_paired
                                  ? 0
                                  : 4 * named_counters_share_name(&row->counter, other) +
                                            2 * have_same_code(&row->counter, other, on_like_machines) +
                                            differ_in_kernel_faults(row, others[i].row);

                if (fit > best_fit) {
                        best = &others[i];
                        best_fit = fit;
                }
        }
        if (!best)
                return NULL;
        best->is_paired = true;
        return best->row;
}

size_t first_name_length(const char *list)
{
        bool in_terms = false;
        size_t length = 0;

        for (; list[length] && (in_terms || list[length] != ','); length++)
                in_terms ^= list[length] == '/';
        return length;
}

/* "instructions" is also "instructions:u", and "instructions:k" is also the member of "{instructions}:k". */
static bool is_named(const struct row *row, const char *name, size_t length)
{
        char whole[sizeof(row->counter.name) + 8];

        if (!row)
                return false;
        snprintf(whole, sizeof(whole), "%s%s", row->counter.name, named_counter_suffix(&row->counter));
        return strncasecmp(whole, name, length) == 0 && (!whole[length] || whole[length] == ':');
}

bool compared_row_is_named(const struct compared_row *row, const char *name, size_t length)
{
        return is_named(row->before, name, length) || is_named(row->after, name, length);
}

static bool is_picked(const struct compared_row *row, const char *events)
{
        for (size_t length; events; events += length + 1) {
                length = first_name_length(events);
                if (compared_row_is_named(row, events, length))
                        return true;
                if (!events[length])
                        return false;
        }
        return true;
}

static int add_pair(struct comparison *comparison, const struct row *before, const struct row *after,
                    bool lacks_target)
{
        struct compared_row *row = APPEND(comparison->rows, comparison->n_rows);

        if (!row)
                return -ENOMEM;
        *row = (struct compared_row){ before, after };
        /* Counts of unlike modes fail the gate only for a user who has named their event. */
        row->is_judged = is_picked(row, comparison->events) &&
                         (comparison->events || !differ_in_kernel_faults(before, after));
        row->fails = lacks_target; /* if it turns out to be missing */
        return 0;
}

static size_t count_of_target(const struct side *side, size_t first, const struct entry *of)
{
        size_t end = first;

        while (end < side->n && compare_targets(&side->entries[end], of) == 0)
                end++;
        return end - first;
}

static int pair_rows(struct comparison *comparison, struct side *before, struct side *after,
                     bool on_like_machines)
{
        int r = 0;

        for (size_t i = 0, j = 0; r == 0 && (i < before->n || j < after->n);) {
                struct entry *olds = before->entries + i, *news = after->entries + j;
                const struct entry *next =
                        j == after->n || (i < before->n && compare_targets(olds, news) < 0) ? olds : news;
                size_t n_old = count_of_target(before, i, next), n_new = count_of_target(after, j, next);

                for (size_t k = 0; r == 0 && k < n_old; k++)
                        r = add_pair(comparison, olds[k].row,
                                     take_partner(news, n_new, olds[k].row, on_like_machines),
                                     n_new == 0 || (next->row->target.kind == TARGET_REGION &&
                                                    news->row->spans->summary.count == 0));
                for (size_t k = 0; r == 0 && k < n_new; k++)
                        if (!news[k].is_paired)
                                r = add_pair(comparison, NULL, news[k].row, false);
                i += n_old;
                j += n_new;
        }
        return r;
}

int comparison_pair_rows(struct comparison *comparison, struct saved_report *before,
                         struct saved_report *after)
{
        CLEANUP(side_clear) struct side olds = { 0 };
        CLEANUP(side_clear) struct side news = { 0 };

        if (before->kind == SAVED_REGIONS &&
            (merge_regions(&before->report) ?: merge_regions(&after->report)))
                return -ENOMEM;

        /* A label is often the program's name, and two builds may be ./old and ./new. */
        bool by_label = !has_one_label(&before->report) || !has_one_label(&after->report);
        return list_entries(&olds, &before->report, by_label)
                       ?: list_entries(&news, &after->report, by_label)
                       ?: pair_rows(comparison, &olds, &news, saved_machines_are_alike(&before->machine, &after->machine));
}
