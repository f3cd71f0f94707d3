/*
 * All CPUs (-a) or some (-C) as the target, through feeds. The uncore events have a feed of their own, since
 * one of them would make a feed count by socket.
 */
#include <math.h>

#include "client/pmuctl/inspect.h"
#include "client/pmuctl/sources/counters.h"
#include "client/report/report.h"

enum {
        OF_CPUS,
        OF_UNCORE,
        N_FEEDS,
        OF_CLOCK = N_FEEDS
};

struct cpu_feeds {
        struct feed_delta feeds[N_FEEDS];
        bool has_ticks;
};

/* Sets a bit for each item of the list. */
static int sort_events(const struct stat_run *run, unsigned items[OF_CLOCK + 1], struct pmud_error *error)
{
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        int r = inspection_open(&inspection, run->options, error)
                        ?: catalog_parse(inspection.catalog, run->events, &list, error);

        for (const struct event *event = list.events; r == 0 && event < list.events + list.n_events;
             event++) {
                if (event->from_auto || event->from_metric)
                        return fail_usage(error,
                                          "whole CPUs are counted by named events; name them one by one, "
                                          "and give metrics to -M");
                items[event->kind == EVENT_TICKS    ? OF_CLOCK
                      : event->kind == EVENT_UNCORE ? OF_UNCORE
                                                    : OF_CPUS] |= 1U << event->item;
        }
        return r;
}

static int open_cpus(void *self, struct stat_run *run, struct pmud_error *error)
{
        struct cpu_feeds *cpus = self;
        unsigned items[OF_CLOCK + 1] = { 0 };
        int r = sort_events(run, items, error);

        cpus->has_ticks = items[OF_CLOCK];
        for (unsigned i = 0; r == 0 && i < N_FEEDS; i++) {
                char events[EVENT_PICKED_MAX];

                if (items[i])
                        r = event_list_pick(run->events, items[i], events, error)
                                    ?: feed_delta_open(&cpus->feeds[i], run->options->socket, events,
                                                       run->options->cpus ?: "all", error);
        }
        return r;
}

/* Gives each CPU's rows, and those of their sum, their ratios. */
static void add_ratios(struct row *const *rows, size_t n_rows)
{
        for (size_t i = 0; i < n_rows; i++) {
                struct row *own[PMUD_MAX_EVENTS] = { 0 };

                if (rows[i]->place != rows[0]->place)
                        break;
                for (size_t j = 0, n = 0; j < n_rows && n < PMUD_MAX_EVENTS; j++)
                        if (targets_are_same(&rows[i]->target, &rows[j]->target))
                                own[n++] = rows[j];
                rows_add_ratios(own, PMUD_MAX_EVENTS);
        }
}

static int add_feed(const struct feed_delta *feed, const struct options *options, unsigned *place,
                    struct report *report)
{
        size_t first = report->n_rows;

        for (unsigned i = 0; i < feed->n_counters; i++, ++*place) {
                CLEANUP(report_clear) struct report counted = { 0 };

                if (feed_delta_report_sum(feed, i, &counted) < 0)
                        return -ENOMEM;
                for (size_t j = 0; j < counted.n_rows; j++) {
                        struct row *row = counted.rows[j];

                        row->place = *place;
                        row->running_ns = row->elapsed_ns * (j == 0 ? counted.n_rows - 1 : 1);
                        if (j == 0 && options->per_cpu && row->target.kind == TARGET_CPU)
                                continue;
                        if (!report_add(report, row))
                                return -ENOMEM;
                }
        }
        add_ratios(report->rows + first, report->n_rows - first);
        return 0;
}

static int read_cpus(void *self, const struct stat_run *run, struct report *report, struct pmud_error *error)
{
        struct cpu_feeds *cpus = self;
        unsigned place = 0;

        for (unsigned i = 0; i < N_FEEDS; i++)
                sockets_advance(&cpus->feeds[i]);
        for (unsigned i = 0; i < N_FEEDS; i++)
                if (add_feed(&cpus->feeds[i], run->options, &place, report) < 0)
                        return pmud_fail_memory(error);
        if (!cpus->has_ticks)
                return 0;

        struct pmud_page_counter ticks = { .name = "ticks",
                                           .unit = "ns",
                                           .scale = (double)NS_PER_S / (double)pmud_ticks_hz() };
        struct row row = { { TARGET_CLOCK },    named_counter_of(&ticks),      place,
                           .count = run->ticks, .elapsed_ns = run->elapsed_ns, .share = 1 };
        return report_add(report, &row) ? 0 : pmud_fail_memory(error);
}

static void close_cpus(void *self)
{
        struct cpu_feeds *cpus = self;

        for (unsigned i = 0; i < N_FEEDS; i++)
                feed_delta_close(&cpus->feeds[i]);
}

const struct stat_target stat_cpus = {
        .options = OPTION_ALL_CPUS | OPTION_CPUS,
        .software_events = "cpu-clock,page-faults",
        .size = sizeof(struct cpu_feeds),
        .open = open_cpus,
        .read = read_cpus,
        .close = close_cpus,
};
