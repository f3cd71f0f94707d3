#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/cpus.h"
#include "base/text.h"
#include "client/pmuctl/holdings.h"
#include "client/pmuctl/output/format.h"
#include "client/pmuctl/output/metrics.h"
#include "client/pmuctl/output/service_grid.h"
#include "client/pmuctl/top/screen.h"

#define MAX_CPU_GROUPS 32

static const struct grid_column cpu_columns[] = {
        { "CPUS", true, 0 },  { "PMU", true, 2 },     { "COUNTERS", false, 1 },
        { "FREE", false, 0 }, { "ACCESS", false, 3 },
};

static const struct grid_column rate_columns[] = { { "FEED", true, 0 },
                                                   { "DOMAIN", true, 1 },
                                                   { "RATE", false, 0 } };

static const struct grid_column metric_columns[] = {
        { "LABEL", true, 3, true },  { "OF", true, 0, true }, { "TID", false, 2 },
        { "METRIC", true, 0, true }, { "VALUE", false, 0 },   { "NOTE", true, 1 },
};

static const struct grid_column holding_columns[] = {
        { "ID", false, 3 },   { "KIND", true, 1 },   { "USER", true, 4 },   { "PID", false, 5 },
        { "TID", false, 7 },  { "LABEL", true, 0 },  { "METHOD", true, 6 }, { "STATE", true, 2 },
        { "GAPS", false, 2 }, { "EVENTS", true, 1 },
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
        struct grid *grid = &view->grids[GRID_CPUS];
        struct cpu_groups groups = { 0 };
        int r = ask_pages(view->options, QUERY(CPUS), group_cpus, &groups, error);

        for (const struct cpu_group *group = groups.all; group < groups.all + groups.n; group++) {
                char cpus[CPUS_TEXT_MAX];

                grid_add(grid, "%s", pmud_cpus_format(&group->cpus, cpus, sizeof(cpus)));
                grid_add(grid, "%s", group->pmu);
                grid_add(grid, "%" PRIu32, group->counters);
                grid_add(grid, "%" PRIu32, group->free);
                grid_add(grid, "%s", group->access ? "on" : "off");
        }
        return r;
}

static int add_holdings(struct frame *page, void *context, struct pmud_error *error)
{
        struct view *view = context;
        struct grid *grid = &view->grids[GRID_HOLDINGS];

        for (size_t i = 0; i < frame_reply(page)->n_holdings; i++) {
                const Pmud__Wire__Holding *holding = frame_reply(page)->holdings[i];
                char events[256];

                if (view->options->pid && holding->pid != view->options->pid)
                        continue;
                holding_event_names(holding, events, sizeof(events));
                grid_add(grid, "%" PRIu64, holding->id);
                grid_add(grid, "%s", holding->kind);
                grid_add(grid, "%s", format_user(holding->uid).text);
                grid_add_unless_0(grid, holding->pid);
                grid_add_unless_0(grid, holding->tid);
                grid_add(grid, "%s", holding->label ?: "");
                grid_add(grid, "%s", holding->method ?: "");
                grid_add(grid, "%s", holding->state ?: "");
                grid_add_unless_0(grid, holding->gaps);
                grid_add(grid, "%s", events);
        }
        return 0;
}

static void add_metrics(struct grid *grid, const struct report *report)
{
        for (size_t i = 0; i < report->n_metrics; i++) {
                const struct metric_row *row = report->metrics[i];
                const struct target *target = &row->target;
                char note[256];

                grid_add(grid, "%s", target->label);
                if (target->kind == TARGET_REGION || target->domain == ALL_DOMAINS)
                        grid_add(grid, "%s", target->kind == TARGET_REGION ? target->region : "all");
                else
                        grid_add(grid, "%s %d", target_kind_name(target->kind), target->domain);
                grid_add_unless_0(grid, target->tid);
                grid_add(grid, "%s%s", row->metric->name, metric_row_suffix(row));
                grid_add(grid, "%s", format_metric(row).text);
                grid_add(grid, "%s", metric_row_explain(row, note, sizeof(note)));
        }
}

static void add_rates(struct view *view, bool sample)
{
        const struct feed_delta *delta = &view->monitor.delta;
        CLEANUP(report_clear) struct report report = { 0 };
        struct grid *grid = &view->grids[GRID_RATES];

        if (sample)
                feed_monitor_advance(&view->monitor, view->options);
        if (!delta->feed && (view->options->events || view->monitor.error.code != -EOPNOTSUPP)) {
                grid_add(grid, "%s: %s", view->options->events ?: "bandwidth", view->monitor.error.message);
                grid_add(grid, "%s", "");
                grid_add(grid, "%s", "");
        }
        feed_delta_report(delta, &report);
        report_add_feed_metrics(&report, &view->metrics.of_feed.list);
        add_metrics(&view->grids[GRID_METRICS], &report);
        for (size_t i = 0; i < report.n_rows; i++) {
                const struct row *row = report.rows[i];

                grid_add(grid, "%s%s", row->counter.name, named_counter_suffix(&row->counter));
                grid_add(grid, "%s %d", target_kind_name(row->target.kind), row->target.domain);
                if (row->counter.is_level && row_is_whole(row))
                        grid_add(grid, "%s",
                                 format_quantity((double)row->count * row->counter.scale, row->counter.unit)
                                         .text);
                else if (!isnan(row_rate(row)))
                        grid_add(grid, "%s", format_rate(row_rate(row), row->counter.unit).text);
                else
                        grid_add(grid, "%s", delta->first.time_ns && row->lost ? row->lost : "-");
        }
}

void view_arrange(struct view *view)
{
        region_grid_fill(&view->grids[GRID_REGIONS], &view->list, &view->shown, &view->choices,
                         view->seconds);
}

static void add_regions(struct view *view)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        struct region_report *regions = &view->regions;

        /* The threads that ended in this interval were filed under the old choices. */
        if (regions->merge != view->merge || regions->only_new == view->so_far)
                region_report_clear(regions);
        regions->merge = view->merge;
        regions->only_new = !view->so_far;
        if (view->so_far)
                watcher_list(&view->watcher, NULL); /* for the resets that have been asked for */
        region_report_add_all(regions, &view->watcher);
        report_clear(&view->shown);
        view->shown = region_report_take(regions);

        /* The first interval reaches back to each region's start. */
        bool recent = regions->only_new && view->interval_began_ns != 0;
        view->seconds = recent ? (double)(now - view->interval_began_ns) / (double)NS_PER_S : 0;
        if (regions->only_new)
                view->interval_began_ns = now;
        view_arrange(view);
}

static int add_daemon(struct view *view, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(view->options, &reply, error);
        const Pmud__Wire__Status *status;

        if (r < 0)
                return r;
        status = frame_reply(&reply)->status;
        snprintf(view->headline, sizeof(view->headline),
                 "pmud%s  leases %" PRIu32 "  feeds %" PRIu32 "  regions %" PRIu32 "  clients %" PRIu32
                 "  refusals %" PRIu64,
                 losses_of_regions(&view->shown.lost) ? "  REGIONS LOST" : "", status->leases, status->feeds,
                 status->regions, status->clients, status_refusals(status));

        r = add_cpus(view, error);
        return r < 0 ? r : ask_pages(view->options, QUERY(HOLDINGS), add_holdings, view, error);
}

static int fill(struct view *view, bool sample, struct pmud_error *error)
{
        int r;

        for (size_t i = 0; i < N_GRIDS; i++)
                grid_clear(&view->grids[i]);
        add_regions(view);
        r = add_daemon(view, error);
        if (r >= 0)
                add_rates(view, sample);
        add_metrics(&view->grids[GRID_METRICS], &view->shown);
        if (view->services && sample)
                cgroup_monitor_advance(&view->cgroups, view->options);
        if (view->services)
                service_grid_fill(&view->grids[GRID_SERVICES], &view->cgroups);
        return r;
}

int view_show_services(struct view *view, bool on, struct pmud_error *error)
{
        int r = 0;

        view->services = on;
        grid_clear(&view->grids[GRID_SERVICES]);
        cgroup_counts_clear(&view->cgroups.counts);
        view->cgroups.retry_ns = 0;
        if (on && (r = cgroup_monitor_start(&view->cgroups, view->options, error)) == 0)
                service_grid_fill(&view->grids[GRID_SERVICES], &view->cgroups);
        return r;
}

int view_start(struct view *view, const struct options *options, struct pmud_error *error)
{
        int r;

        *view = (struct view){
                .options = &view->metrics.options,
                .merge = options->merge,
                .grids = { GRID(cpu_columns),
                           GRID(rate_columns),
                           GRID(metric_columns),
                           service_grid_empty(),
                           { 0 },
                           GRID(holding_columns) },
                .regions = { .explain = true, .metrics = &view->metrics.of_regions },
                .watcher = { .socket = options->socket, .pid = options->pid, .follow = true },
        };
        r = metric_monitor_open(&view->metrics, options, error) ?: watcher_list(&view->watcher, error);
        if (r >= 0)
                r = feed_monitor_start(&view->monitor, view->options, error);
        if (r >= 0)
                r = view_show_services(view, options->services || options->cgroups, error);
        return r < 0 ? r : fill(view, false, error);
}

void view_refresh(struct view *view)
{
        struct pmud_error error;

        if (fill(view, true, &error) < 0)
                pmud_text_escape(error.message, view->headline, sizeof(view->headline));
}

bool view_wait(struct view *view, int fd, uint64_t deadline_ns)
{
        bool readable = watcher_wait(&view->watcher, fd, deadline_ns);

        region_report_add_ended(&view->regions, &view->watcher);
        return readable;
}

void view_clear(struct view *view)
{
        for (size_t i = 0; i < N_GRIDS; i++)
                grid_clear(&view->grids[i]);
        region_list_clear(&view->list);
        report_clear(&view->shown);
        watcher_clear(&view->watcher);
        region_report_clear(&view->regions);
        feed_delta_close(&view->monitor.delta);
        cgroup_counts_clear(&view->cgroups.counts);
        metric_monitor_close(&view->metrics);
}
