#include <inttypes.h>
#include <string.h>

#include "base/cpus.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/watcher.h"
#include "client/pmuctl/top/top.h"

#define MAX_CPU_GROUPS 32

static const struct column cpu_columns[] = {
        NAME_COLUMN("CPUS", 0),   NAME_COLUMN("PMU", 2),      NUMBER_COLUMN("COUNTERS", 1),
        NUMBER_COLUMN("FREE", 0), NUMBER_COLUMN("ACCESS", 3),
};

static const struct column holding_columns[] = {
        NUMBER_COLUMN("ID", 3),   NAME_COLUMN("KIND", 1),   NAME_COLUMN("USER", 4),   NUMBER_COLUMN("PID", 5),
        NUMBER_COLUMN("TID", 7),  NAME_COLUMN("LABEL", 0),  NAME_COLUMN("METHOD", 6), NAME_COLUMN("STATE", 2),
        NUMBER_COLUMN("GAPS", 2), NAME_COLUMN("EVENTS", 1),
};

/* CPUs that are alike share a row. */
struct cpu_groups {
        struct cpu_group {
                struct cpus cpus;
                char pmu[64];
                uint32_t counters, free;
                bool access;
        } all[MAX_CPU_GROUPS];
        size_t n;
};

static int group_cpus(struct frame *page, void *context, struct pmud_error *error)
{
        struct cpu_groups *groups = context;

        for (size_t i = 0; i < frame_reply(page)->n_cpus; i++) {
                const Pmud__Wire__Cpu *cpu = frame_reply(page)->cpus[i];
                struct cpu_group like = { .counters = cpu->counters,
                                          .free = cpu->free,
                                          .access = cpu->access };
                struct cpu_group *group = groups->all;

                snprintf(like.pmu, sizeof(like.pmu), "%s", cpu->pmu ?: "none");
                while (group < groups->all + groups->n &&
                       (strcmp(group->pmu, like.pmu) != 0 || group->counters != like.counters ||
                        group->free != like.free || group->access != like.access))
                        group++;
                if (group == groups->all + MAX_CPU_GROUPS)
                        continue;
                if (group == groups->all + groups->n)
                        groups->all[groups->n++] = like;
                pmud_cpus_add(&group->cpus, (int)cpu->cpu);
        }
        return 0;
}

static int add_cpus(struct view *view, struct pmud_error *error)
{
        struct table *table = view->tables[TOP_CPUS] = TABLE(TABLE_FITTED, cpu_columns);
        struct cpu_groups groups = { 0 };
        int r = ask_pages(view->overview.loop.options, QUERY(CPUS), group_cpus, &groups, error);

        view->lacks_pmu = groups.n == 1 && strcmp(groups.all[0].pmu, "none") == 0;
        view->has_one_cpu = groups.n == 1 && pmud_cpus_count(&groups.all[0].cpus) == 1;
        for (const struct cpu_group *group = groups.all; group < groups.all + groups.n; group++) {
                char cpus[CPUS_TEXT_MAX];

                table_text(table, pmud_cpus_format(&group->cpus, cpus, sizeof(cpus)));
                table_text(table, group->pmu);
                table_format(table, "%" PRIu32, group->counters);
                table_format(table, "%" PRIu32, group->free);
                table_text(table, group->access ? "on" : "off");
        }
        return r;
}

static int add_holdings(struct frame *page, void *context, struct pmud_error *error)
{
        struct view *view = context;
        struct table *table = view->tables[TOP_HOLDINGS];

        for (size_t i = 0; i < frame_reply(page)->n_holdings; i++) {
                const Pmud__Wire__Holding *holding = frame_reply(page)->holdings[i];
                char events[256];

                if (view->overview.loop.options->pid && holding->pid != view->overview.loop.options->pid)
                        continue;
                holding_event_names(holding, events, sizeof(events));
                table_format(table, "%" PRIu64, holding->id);
                table_text(table, holding->kind);
                table_text(table, format_user(holding->uid).text);
                table_unless_0(table, holding->pid);
                table_unless_0(table, holding->tid);
                table_text(table, holding->label ?: "");
                table_text(table, holding->method ?: "");
                table_text(table, holding->state ?: "");
                table_unless_0(table, holding->gaps);
                table_text(table, events);
        }
        return 0;
}

static void add_rates(struct view *view)
{
        const struct source *feed = &view->overview.sources[OVERVIEW_FEED];
        char message[1024];

        /* A machine that cannot count bandwidth gets no message, since nobody asked for it. */
        if (!feed->is_counting && (feed->events || feed->error.code != -EOPNOTSUPP)) {
                snprintf(message, sizeof(message), "%s: %s", feed->events ?: "bandwidth",
                         feed->error.message);
                view->tables[TOP_RATES] = top_message("FEED", message);
        } else
                view->tables[TOP_RATES] =
                        top_rates(feed->report, view->overview.feed.delta.first.time_ns != 0);
}

static void add_services(struct view *view)
{
        const struct source *source = &view->overview.sources[OVERVIEW_CGROUPS];
        const struct cgroup_counts *counts = source->state;

        if (source->is_off)
                return;
        if (!source->is_counting || counts->elapsed_ns == 0)
                view->tables[TOP_SERVICES] =
                        top_message("SERVICES", source->is_counting ? "counting..." : source->error.message);
        else
                view->tables[TOP_SERVICES] =
                        top_services(source->report, counts->choice.kind == CHOOSE_SERVICES);
}

void view_arrange(struct view *view)
{
        region_list_fill(&view->list, &view->overview.region_report, &view->choices);
        table_freep(&view->tables[TOP_PLACES]);
        view->tables[TOP_PLACES] = top_places(&view->list);
}

void view_show_regions(struct view *view, size_t first, size_t end)
{
        table_freep(&view->tables[TOP_REGIONS]);
        view->tables[TOP_REGIONS] = top_regions(&view->list, first, end, view->seconds);
}

static int add_daemon(struct view *view, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(view->overview.loop.options, &reply, error);
        const Pmud__Wire__Status *status;

        if (r < 0)
                return r;
        status = frame_reply(&reply)->status;
        snprintf(view->headline, sizeof(view->headline),
                 "pmud%s  leases %" PRIu32 "  feeds %" PRIu32 "  regions %" PRIu32 "  clients %" PRIu32
                 "  refusals %" PRIu64,
                 losses_are_failures(&view->overview.region_report.lost) ? "  REGIONS LOST" : "",
                 status->leases, status->feeds, status->regions, status->clients, status_refusals(status));

        view->tables[TOP_HOLDINGS] = TABLE(TABLE_FITTED, holding_columns);
        r = add_cpus(view, error);
        return r < 0 ? r : ask_pages(view->overview.loop.options, QUERY(HOLDINGS), add_holdings, view, error);
}

/* Makes all tables from the sources' reports and from what the daemon says now. */
static int fill(struct view *view, struct pmud_error *error)
{
        struct overview *overview = &view->overview;
        bool only_new = overview->regions.regions.only_new;
        uint64_t now = overview->loop.sample_ns;

        /* The first interval reaches back to each region's start, so it has no length. */
        view->seconds = only_new && view->interval_began_ns != 0
                                ? (double)(now - view->interval_began_ns) / (double)NS_PER_S
                                : 0;
        if (only_new)
                view->interval_began_ns = now;

        for (size_t i = 0; i < N_TABLES; i++)
                table_freep(&view->tables[i]);
        view_arrange(view);
        view->tables[TOP_LOSSES] = top_losses(&overview->region_report.lost);
        /* Without a feed, its metrics still get rows, which say that they are unavailable. */
        if (!overview->sources[OVERVIEW_FEED].is_counting)
                report_add_feed_metrics(&overview->feed_report, overview->feed.metrics);
        view->tables[TOP_METRICS] = top_metrics(&overview->feed_report, &overview->region_report);
        add_services(view);

        int r = add_daemon(view, error);
        if (r >= 0)
                add_rates(view);
        return r;
}

int view_open(struct view *view, const struct options *options, struct pmud_error *error)
{
        struct overview *overview = &view->overview;
        struct region_report *regions = &overview->regions.regions;
        int r = overview_init(overview, options, error);

        regions->merge = options->merge;
        regions->explain = regions->packs = true;
        /* A region's worst spans are read anew when it is opened. */
        regions->lists_only_worst = true;
        overview->regions.with_places = true;
        /* A single view into a pipe ends before a stack could be taken, and need not note what it read. */
        overview->regions.with_stacks = isatty(STDOUT_FILENO) || options->interval_ms || options->count;
        regions->only_new = overview->regions.with_stacks || !overview->sources[OVERVIEW_CGROUPS].is_off;
        overview->sources[OVERVIEW_CGROUPS].report = &view->cgroup_report;
        overview->loop.is_periodic = true;
        /* The first view needs no wait, since regions have their spans so far to show. */
        overview->loop.n_reports = 1;
        return r ?: loop_open(&overview->loop, error) ?: source_sample(&overview->sources[OVERVIEW_REGIONS], error) ?: fill(view, error);
}

void view_update(struct view *view)
{
        struct pmud_error error;

        if (fill(view, &error) < 0)
                pmud_text_escape(error.message, view->headline, sizeof(view->headline));
}

void view_toggle_regions(struct view *view, bool *choice)
{
        /* Drop the threads that ended in this interval, whose rows follow the old choice. */
        region_report_clear(&view->overview.regions.regions);
        *choice = !*choice;
        loop_sample(&view->overview.loop, &(struct pmud_error){ 0 });
        view_update(view);
}

void view_toggle_services(struct view *view)
{
        struct source *source = &view->overview.sources[OVERVIEW_CGROUPS];

        source_close(source);
        source->is_off = !source->is_off;
        if (!source->is_off)
                source_open(source, &(struct pmud_error){ 0 });
        table_freep(&view->tables[TOP_SERVICES]);
        add_services(view);
}

void view_close(struct view **view)
{
        source_close(&(*view)->overview.sources[OVERVIEW_FEED]);
        source_close(&(*view)->overview.sources[OVERVIEW_CGROUPS]);
}

static void write_rows(struct region_detail *detail, const struct view *view, const struct row *const *rows,
                       size_t n_rows)
{
        struct explanation_style style = { .width = detail->width,
                                           .in_full = true,
                                           .lacks_pmu = view->lacks_pmu,
                                           .has_one_cpu = view->has_one_cpu,
                                           .now_ns = clock_ns(CLOCK_REALTIME) };
        const struct row *last = NULL;
        char *text = NULL;
        size_t size;
        FILE *out = open_memstream(&text, &size);

        if (!out)
                return;
        for (size_t i = 0; i < n_rows; i++)
                if (rows[i]->explanation && region_targets_compare(&rows[i]->target, &detail->target) == 0) {
                        explanation_write(rows[i], last, &style, out);
                        last = rows[i];
                }
        fclose(out);

        detail->has_ended = !last;
        free(last ? detail->text : text);
        if (last)
                detail->text = text;
}

void region_detail_open(struct region_detail *detail, const struct view *view, const struct row *row,
                        unsigned width)
{
        region_detail_close(detail);
        *detail = (struct region_detail){ .is_open = true, .target = row->target, .width = width };
        write_rows(detail, view, &row, 1);
}

static bool row_has_region(const struct row *row, const struct region *region)
{
        struct target target = region_target(region);

        if (row->target.region_id == 0) {
                target.region_id = target.thread = 0;
                target.runs_in = row->target.runs_in;
        }
        return region_targets_compare(&target, &row->target) == 0 &&
               named_counter_compare(&region->counters[0], &row->counter) == 0;
}

/* Gives a row all the stacks that the view has taken of its regions. Without memory, it gets fewer. */
static void add_stacks(struct row *row, const struct region_set *watched)
{
        for (size_t i = 0; row->explanation && i < watched->n_files; i++)
                for (size_t j = 0; j < watched->files[i]->n_regions; j++)
                        if (row_has_region(row, watched->files[i]->regions[j]))
                                region_stacks_give(watched->files[i]->regions[j], false, row->explanation);
}

void region_detail_refresh(struct region_detail *detail, const struct view *view)
{
        const struct options *options = view->overview.loop.options;
        bool is_merged = detail->target.region_id == 0;
        /* A watcher of its own, since that of the view has freed the regions of threads that have ended. */
        CLEANUP(watcher_clear)
        struct watcher watcher = { .socket = options->socket,
                                   .pid = is_merged ? options->pid : detail->target.pid,
                                   .ended = true,
                                   .set.with_places = true,
                                   .set.standstill = standstill_start(options->socket) };
        CLEANUP(region_report_clear)
        struct region_report regions = { .merge = is_merged, .explain = true, .name = detail->target.region };

        if (watcher_list(&watcher, NULL) < 0 || region_report_add_all(&regions, &watcher.set) < 0) {
                detail->has_ended = true;
                return;
        }
        for (size_t i = 0; i < regions.report.n_rows; i++)
                add_stacks(regions.report.rows[i], &view->overview.regions.watcher.set);
        write_rows(detail, view, (const struct row *const *)regions.report.rows, regions.report.n_rows);
}

void region_detail_close(struct region_detail *detail)
{
        free(detail->text);
        *detail = (struct region_detail){ 0 };
}
