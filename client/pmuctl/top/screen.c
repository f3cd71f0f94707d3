#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/cpus.h"
#include "base/text.h"
#include "client/pmuctl/holdings.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/top/screen.h"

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
        int r = ask_pages(view->options, QUERY(CPUS), group_cpus, &groups, error);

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

                if (view->options->pid && holding->pid != view->options->pid)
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

static void add_rates(struct view *view, bool sample, struct report *report)
{
        const struct feed_delta *delta = &view->monitor.delta;
        char message[1024];

        if (sample)
                feed_monitor_advance(&view->monitor, view->options);
        feed_delta_report(delta, report);
        report_add_feed_metrics(report, &view->metrics.of_feed.list);
        if (!delta->feed && (view->options->events || view->monitor.error.code != -EOPNOTSUPP)) {
                snprintf(message, sizeof(message), "%s: %s", view->options->events ?: "bandwidth",
                         view->monitor.error.message);
                view->tables[TOP_RATES] = top_message("FEED", message);
        } else
                view->tables[TOP_RATES] = top_rates(report, delta->first.time_ns != 0);
}

static void add_services(struct view *view)
{
        const struct cgroup_counts *counts = &view->cgroups.counts;
        CLEANUP(report_clear) struct report report = { 0 };

        if (!counts->connection || counts->elapsed_ns == 0)
                view->tables[TOP_SERVICES] = top_message(
                        "SERVICES", counts->connection ? "counting..." : view->cgroups.error.message);
        else if (cgroup_counts_report(counts, false, &report) == 0)
                view->tables[TOP_SERVICES] = top_services(&report, counts->choice.kind == CHOOSE_SERVICES);
}

void view_arrange(struct view *view)
{
        table_freep(&view->tables[TOP_REGIONS]);
        view->tables[TOP_REGIONS] = top_regions(&view->list, &view->shown, &view->choices, view->seconds);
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
        region_report_add_all(regions, &view->watcher.set);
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

        view->tables[TOP_HOLDINGS] = TABLE(TABLE_FITTED, holding_columns);
        r = add_cpus(view, error);
        return r < 0 ? r : ask_pages(view->options, QUERY(HOLDINGS), add_holdings, view, error);
}

static int fill(struct view *view, bool sample, struct pmud_error *error)
{
        CLEANUP(report_clear) struct report feed = { 0 };
        int r;

        for (size_t i = 0; i < N_TABLES; i++)
                table_freep(&view->tables[i]);
        add_regions(view);
        r = add_daemon(view, error);
        if (r >= 0)
                add_rates(view, sample, &feed);
        view->tables[TOP_METRICS] = top_metrics(&feed, &view->shown);
        if (view->services && sample)
                cgroup_monitor_advance(&view->cgroups, view->options);
        if (view->services)
                add_services(view);
        return r;
}

int view_show_services(struct view *view, bool on, struct pmud_error *error)
{
        int r = 0;

        view->services = on;
        table_freep(&view->tables[TOP_SERVICES]);
        cgroup_counts_clear(&view->cgroups.counts);
        view->cgroups.retry_ns = 0;
        if (on && (r = cgroup_monitor_start(&view->cgroups, view->options, error)) == 0)
                add_services(view);
        return r;
}

int view_start(struct view *view, const struct options *options, struct pmud_error *error)
{
        int r;

        *view = (struct view){
                .options = &view->metrics.options,
                .merge = options->merge,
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

        region_report_add_ended(&view->regions, &view->watcher.set);
        return readable;
}

void view_clear(struct view *view)
{
        for (size_t i = 0; i < N_TABLES; i++)
                table_freep(&view->tables[i]);
        region_list_clear(&view->list);
        report_clear(&view->shown);
        watcher_clear(&view->watcher);
        region_report_clear(&view->regions);
        feed_delta_close(&view->monitor.delta);
        cgroup_counts_clear(&view->cgroups.counts);
        metric_monitor_close(&view->metrics);
}
