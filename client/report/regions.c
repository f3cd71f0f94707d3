#include <math.h>
#include <search.h>
#include <sys/param.h>

#include "base/array.h"
#include "client/report/packed.h"

/* Of a region's page, with the parts that it mostly has. */
#define USUAL_REGION_SIZE 3072

/* What one reading of a region gave for each counter. It starts as zeros. */
struct span_sums {
        bool is_read[PMUD_MAX_EVENTS];
        uint64_t counts[PMUD_MAX_EVENTS];
        double means[PMUD_MAX_EVENTS];
};

static void span_sums_set(struct span_sums *sums, unsigned counter, const struct histogram *spans)
{
        sums->is_read[counter] = true;
        sums->counts[counter] = spans->count;
        sums->means[counter] = histogram_mean(spans);
}

int region_targets_compare(const struct target *a, const struct target *b)
{
        int order = strcmp(a->label, b->label) ?: COMPARE(a->uid, b->uid);

        /* Threads that are not merged stay in the order of their ids. */
        if (order == 0 && a->region_id == 0 && b->region_id == 0)
                order = strcmp(a->runs_in.service, b->runs_in.service)
                                ?: strcmp(a->runs_in.container, b->runs_in.container);
        return order ?: strcmp(a->region, b->region) ?: COMPARE(a->region_id, b->region_id) ?: COMPARE(a->thread, b->thread);
}

static int compare_keys(const void *left, const void *right)
{
        const struct row *a = left, *b = right;

        return region_targets_compare(&a->target, &b->target)
                       ?: named_counter_compare(&a->counter, &b->counter);
}

static int compare_for_display(const void *left, const void *right)
{
        const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;
        int order = region_targets_compare(&a->target, &b->target) ?: COMPARE(a->place, b->place);

        return order ?: strcmp(a->counter.name, b->counter.name) ?: compare_keys(a, b);
}

static int compare_metrics(const void *left, const void *right)
{
        const struct metric_row *a = left, *b = right;

        return region_targets_compare(&a->target, &b->target) ?: COMPARE(a->place, b->place);
}

static int compare_metrics_for_display(const void *left, const void *right)
{
        return compare_metrics(*(struct metric_row *const *)left, *(struct metric_row *const *)right);
}

/* Turns a region's target into that of its rows. */
static void merge_target(const struct region_report *regions, struct target *target)
{
        if (regions->merge)
                target->region_id = target->thread = target->tid = 0;
        if (regions->merge && !regions->by_service)
                target->runs_in = (struct cgroup_names){ 0 };
}

static int add_metrics(struct region_report *regions, const struct target *target,
                       const struct named_counter *counters, size_t n_counters, const struct span_sums *read)
{
        double sums[PMUD_MAX_EVENTS];
        uint64_t spans = read->counts[0];

        if (!regions->metrics || regions->metrics->count == 0)
                return 0;
        /* A running thread adds spans between two readings, so all sums are scaled to one count. */
        for (unsigned i = 0; i < n_counters; i++) {
                sums[i] = read->is_read[i] ? read->means[i] * (double)read->counts[0] : NAN;
                spans = read->is_read[i] && read->counts[i] == 0 ? 0 : spans;
        }
        for (size_t place = 0; place < regions->metrics->count; place++) {
                struct metric_row key = { *target, .place = (unsigned)place };

                merge_target(regions, &key.target);

                struct metric_row **found = tfind(&key, &regions->metric_index, compare_metrics), *row;
                if (!found && regions->max_metrics && regions->report.n_metrics == regions->max_metrics) {
                        regions->metrics_left_out += spans > 0;
                        return 0;
                }
                row = found ? *found
                            : report_add_metric(&regions->report, &key.target, regions->metrics, place);
                if (!row || !tsearch(row, &regions->metric_index, compare_metrics))
                        return -ENOMEM;
                if (row->target.pid != key.target.pid)
                        row->target.pid = 0;
                if (spans > 0)
                        metric_row_add(row, counters, sums, n_counters, spans);
        }
        return 0;
}

static bool packs_rows(const struct region_report *regions)
{
        return regions->packs && !regions->merge;
}

static void set_counter(const struct region_report *regions, struct row *key,
                        const struct named_counter *counter, unsigned place)
{
        key->counter = *counter;
        key->place = place;
        /* A counter with a partial id is told from others by its name too. */
        key->counter.id_is_partial |= regions->by_spelling;
}

/* The row with the key's target and counter, which is added if it is new. NULL without memory. */
static struct row *find_row(struct region_report *regions, const struct row *key)
{
        struct row **found = tfind(key, &regions->index, compare_keys);
        if (found)
                return *found;

        struct row *row = report_add(&regions->report, key);
        return row && tsearch(row, &regions->index, compare_keys) ? row : NULL;
}

/* The same, but mostly without a search. `before` is the row of the region's counter before, or NULL. */
static struct row *find_row_of_region(struct region_report *regions, struct row *key,
                                      const struct region *region, unsigned counter, struct row *before)
{
        struct row *likely = before ? before->next_counter : NULL;

        set_counter(regions, key, &region->counters[counter], counter);
        if (likely && named_counter_compare(&likely->counter, &key->counter) == 0)
                return likely;

        /* No other record will look for these rows before they are packed. */
        bool is_alone = packs_rows(regions) && !region->earlier && !region->later;
        struct row *row = is_alone ? report_add(&regions->report, key) : find_row(regions, key);
        if (before)
                before->next_counter = row;
        return row;
}

static uint32_t hash_of_record(const struct region *region)
{
        const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
        uint64_t hash = (region->file->target.region_id * odd + region->page_at) * odd;

        return (hash ^ hash >> 32) * odd >> 32;
}

/* The baseline of a first counter's row. NULL without memory. */
static struct baseline *find_baseline(const struct region_report *regions, struct region *region,
                                      struct row *row)
{
        if (!regions->only_new)
                return baseline_of_row(row, NULL);
        if (regions->merge)
                return baselines_get(&region->file->set->baselines, row);
        /* An earlier record of these rows has left its baseline with the row by now. */
        return baseline_of_row(row, &region->baseline);
}

static int add_reading(struct region_report *regions, struct region *region,
                       const struct histogram *of_counters, const struct slow_reading *slow, uint32_t stalled)
{
        struct baseline *baseline = NULL;
        const volatile struct pmud_region_counter *on_page = (const void *)(region->page + 1);
        struct row key = { region_target(region) }, *rows[PMUD_MAX_EVENTS] = { 0 };
        double sums[PMUD_MAX_EVENTS] = { 0 }, count = 0;
        struct span_sums read = { 0 };

        merge_target(regions, &key.target);
        for (unsigned i = 0; i < region->n_counters; i++) {
                const struct histogram *spans = &of_counters[i];
                uint64_t overhead = on_page[i].overhead;

                if (region_repeats(region, i))
                        continue;
                rows[i] = find_row_of_region(regions, &key, region, i, i > 0 ? rows[i - 1] : NULL);
                if (!rows[i])
                        return -ENOMEM;
                if (i == 0 && regions->explain &&
                    (!(baseline = find_baseline(regions, region, rows[i])) ||
                     explanation_add(rows[i], region, slow, spans) < 0 ||
                     (!region_untimed(region) &&
                      region_stacks_give(region, regions->only_new, rows[i]->explanation) < 0)))
                        return -ENOMEM;
                if (baseline && baseline_add_spans(baseline, region, slow, i, spans) < 0)
                        return -ENOMEM;

                struct distribution *all = rows[i]->spans;
                if (histogram_merge(&all->summary, spans) < 0)
                        return -ENOMEM;
                all->overhead = all->threads == 0 ? overhead : MIN(all->overhead, overhead);
                all->threads += all->threads == 0 || !(region->continued & 1U << i);
                all->records += hash_of_record(region);
                if (rows[i]->target.pid != region->target.pid)
                        rows[i]->target.pid = 0;

                /* A running thread adds spans between two readings, so all sums are scaled to one count. */
                count = count ?: (double)spans->count;
                sums[i] = stalled & 1U << i ? NAN : histogram_mean(spans) * count;
                span_sums_set(&read, i, spans);
        }
        if (baseline && baseline_add_first(baseline, region, slow, regions->lists_only_worst) < 0)
                return -ENOMEM;
        rows_add_to_ratios(rows, sums, region->n_counters);
        return add_metrics(regions, &key.target, region->counters, region->n_counters, &read);
}

static int add_region(struct region_report *regions, struct region *region)
{
        struct histogram of_counters[PMUD_MAX_EVENTS];
        struct slow_reading slow;
        uint32_t stalled;

        if (regions->name && strcmp(regions->name, region->target.region) != 0)
                return 0;
        memset(of_counters, 0, region->n_counters * sizeof(of_counters[0]));

        int r = region_read(regions, region, of_counters, &slow, &stalled)
                        ?: add_reading(regions, region, of_counters, &slow, stalled);
        for (unsigned i = 0; i < region->n_counters; i++)
                histogram_clear(&of_counters[i]);
        return r;
}

/* Uses the rows' medians as the typical values, where reports were merged and there is no baseline. */
static void take_typical_from_rows(struct region_report *regions, const struct row *row)
{
        struct explanation *explanation = row->explanation;

        for (size_t i = 0; i < explanation->n_counters; i++) {
                struct row key = { .target = row->target, .counter = explanation->counters[i] };
                struct row **found = tfind(&key, &regions->index, compare_keys);
                struct mean *typical = &explanation->typical[i];

                if (found)
                        typical->sum =
                                (double)histogram_quantile(&(*found)->spans->summary, 0.5) * typical->weight;
        }
}

static void sort_rows(struct report *report)
{
        if (report->n_rows > 0)
                qsort(report->rows, report->n_rows, sizeof(struct row *), compare_for_display);
}

static int complete_rows(struct region_report *regions)
{
        struct report *report = &regions->report;

        for (size_t i = 0; i < report->n_rows; i++) {
                struct row *row = report->rows[i];

                if (row->explanation && !row->explanation->baseline)
                        take_typical_from_rows(regions, row);
                if (row->explanation && explanation_complete(row) < 0)
                        return -ENOMEM;
        }
        sort_rows(report);
        return 0;
}

/* Adds a record and the later ones that share its rows, and packs those. */
static int add_packed(struct region_report *regions, struct region *first)
{
        int r = 0;

        for (struct region *region = first; region && r == 0; region = region->later)
                r = add_region(regions, region);
        r = r ?: complete_rows(regions);
        tdestroy(take_pointer(&regions->index), keep_node);
        return r ?: report_pack_rows(&regions->report);
}

static int add_file(struct region_report *regions, struct region_set *set, struct mapped_file *file)
{
        if (file->target.region_id <= regions->after_id)
                return 0;

        int r = mapped_file_refresh(file, set);
        for (size_t i = 0; i < file->n_regions && r == 0; i++) {
                if (i + 1 < file->n_regions)
                        prefetch_bytes(file->regions[i + 1]->page, USUAL_REGION_SIZE);
                if (!packs_rows(regions))
                        r = add_region(regions, file->regions[i]);
                else if (!file->regions[i]->earlier)
                        r = add_packed(regions, file->regions[i]);
        }
        file->has_unread_past &= !regions->only_new;
        mapped_file_add_losses(file, regions->only_new, &regions->report.lost);
        if (file->ended)
                mapped_file_release(file, set);
        else if (!regions->only_new)
                mapped_file_drop_pages(file);
        return r;
}

static int add_files(struct region_report *regions, struct region_set *set, bool live_too)
{
        int r = 0;

        for (size_t i = 0; i < set->n_files && r == 0; i++)
                if (live_too || set->files[i]->ended)
                        r = add_file(regions, set, set->files[i]);
        region_set_prune(set);
        return r;
}

int region_report_add_ended(struct region_report *regions, struct region_set *set)
{
        return set->any_ended ? add_files(regions, set, false) : 0;
}

static int complete(struct region_report *regions)
{
        struct report *report = &regions->report;

        if (report->n_metrics > 0)
                qsort(report->metrics, report->n_metrics, sizeof(struct metric_row *),
                      compare_metrics_for_display);
        return complete_rows(regions) ?: report_sort_packed(report);
}

static int compare_row_keys(const void *left, const void *right)
{
        return compare_keys(*(struct row *const *)left, *(struct row *const *)right);
}

const struct row *region_rows_sort(struct report *report)
{
        const struct row *repeat = NULL;

        if (report->n_rows > 0)
                qsort(report->rows, report->n_rows, sizeof(struct row *), compare_row_keys);
        for (size_t i = 1; i < report->n_rows; i++)
                if (compare_keys(report->rows[i - 1], report->rows[i]) == 0)
                        repeat = report->rows[i];
        sort_rows(report);
        return repeat;
}

int region_report_complete(struct region_report *regions, struct region_set *set)
{
        regions->report.time_ns = clock_ns(CLOCK_REALTIME);
        losses_merge(&regions->report.lost, &set->lost, ALL_LOSSES);
        set->lost = (struct losses){ 0 };
        return complete(regions);
}

int region_report_add_all(struct region_report *regions, struct region_set *set)
{
        int r = add_files(regions, set, true) ?: region_report_complete(regions, set);

        baselines_prune(&set->baselines);
        return r;
}

static bool make_runs(struct distribution *spans, size_t n)
{
        while (spans->n_runs < n)
                if (!APPEND(spans->runs, spans->n_runs))
                        return false;
        return true;
}

/* Quantiles do not add up, so the part with more spans gives them. They only serve to measure noise. */
static void add_run(struct span_run *to, const struct span_run *run)
{
        if (run->count > to->count)
                memcpy(to->quantiles, run->quantiles, sizeof(to->quantiles));
        to->count += run->count;
        to->sum += run->sum;
}

static int merge_row(struct region_report *regions, const struct row *from, unsigned run)
{
        const struct distribution *spans = from->spans;
        struct row key = { from->target };

        merge_target(regions, &key.target);
        set_counter(regions, &key, &from->counter, from->place);

        struct row *row = find_row(regions, &key);
        if (!row || !make_runs(row->spans, run ?: spans->n_runs) ||
            histogram_merge(&row->spans->summary, &spans->summary) < 0 ||
            (from->explanation && explanation_merge(row, from->explanation, regions->report.time_ns) < 0))
                return -ENOMEM;

        struct distribution *all = row->spans;
        all->overhead = all->threads == 0 ? spans->overhead : MIN(all->overhead, spans->overhead);
        all->threads += spans->threads;
        all->records += spans->records;
        if (row->target.pid != from->target.pid)
                row->target.pid = 0;
        row->ratio.metric = from->ratio.metric ?: row->ratio.metric;
        row->ratio.dividend += from->ratio.dividend;
        row->ratio.divisor += from->ratio.divisor;

        for (size_t i = 0; !run && i < spans->n_runs; i++)
                add_run(&all->runs[i], &spans->runs[i]);
        if (run) {
                struct span_run whole = { spans->summary.count, spans->summary.sum };

                for (size_t i = 0; i < N_RUN_QUANTILES; i++)
                        whole.quantiles[i] = histogram_quantile(&spans->summary, RUN_QUANTILES[i]);
                add_run(&all->runs[run - 1], &whole);
        }
        return 0;
}

/* Whether two rows add up the same spans. Without `records`, that is known only if each has all `threads`. */
static bool cover_the_same(const struct distribution *a, const struct distribution *b, unsigned threads)
{
        return a->records == b->records && (a->records != 0 || MIN(a->threads, b->threads) >= threads);
}

/* The rows of a region may cover different spans, and a metric takes all its inputs from rows of the same. */
static int add_metrics_of_rows(struct region_report *regions, struct row *const *rows, size_t n_rows)
{
        unsigned threads = 0;
        int r = 0;

        n_rows = regions->metrics ? n_rows : 0;
        for (size_t i = 0; i < n_rows; i++)
                threads += rows[i]->place == 0 ? rows[i]->spans->threads : 0;
        for (size_t first = 0; first < n_rows && r == 0; first++) {
                struct named_counter counters[PMUD_MAX_EVENTS];
                struct span_sums read = { 0 };
                size_t earlier = 0;
                unsigned n = 0;

                while (earlier < first && !cover_the_same(rows[earlier]->spans, rows[first]->spans, threads))
                        earlier++;
                if (earlier < first)
                        continue;
                for (size_t i = first; i < n_rows && n < PMUD_MAX_EVENTS; i++)
                        if (i == first || cover_the_same(rows[i]->spans, rows[first]->spans, threads)) {
                                counters[n] = rows[i]->counter;
                                span_sums_set(&read, n++, &rows[i]->spans->summary);
                        }
                r = add_metrics(regions, &rows[0]->target, counters, n, &read);
        }
        return r;
}

int region_report_add_report(struct region_report *regions, const struct report *other, unsigned run)
{
        struct report *report = &regions->report;
        int r = 0;

        report->time_ns = other->time_ns;
        losses_merge(&report->lost, &other->lost, ALL_LOSSES);
        for (size_t i = 0, first = 0; r == 0 && i < other->n_rows; i++) {
                r = merge_row(regions, other->rows[i], run);
                if (r == 0 &&
                    (i + 1 == other->n_rows ||
                     region_targets_compare(&other->rows[i]->target, &other->rows[i + 1]->target))) {
                        r = add_metrics_of_rows(regions, other->rows + first, i + 1 - first);
                        first = i + 1;
                }
        }
        for (size_t i = 0; r == 0 && i < report->n_rows; i++)
                r = make_runs(report->rows[i]->spans, run) ? 0 : -ENOMEM;
        return r ?: complete(regions);
}

struct report region_report_take_rows(struct region_report *regions)
{
        struct report report = regions->report;

        tdestroy(take_pointer(&regions->index), keep_node);
        regions->report = (struct report){ .metrics = take_pointer(&report.metrics), report.n_metrics };
        report.n_metrics = 0;
        return report;
}

struct report region_report_take(struct region_report *regions)
{
        struct report report = region_report_take_rows(regions);

        report.metrics = regions->report.metrics;
        report.n_metrics = regions->report.n_metrics;
        tdestroy(take_pointer(&regions->metric_index), keep_node);
        regions->report = (struct report){ 0 };
        return report;
}

void region_report_clear(struct region_report *regions)
{
        struct report report = region_report_take(regions);

        report_clear(&report);
}
