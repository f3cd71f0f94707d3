/* pmuctl watch shows a feed over time. pmuctl bandwidth is watch with fixed events and a table of its own. */
#include "client/pmuctl/sources/feed.h"
#include "client/pmuctl/sources/metrics.h"
#include "client/pmuctl/verbs/verbs.h"

static int print_interval(struct loop *loop, struct pmud_error *error)
{
        const struct feed_source *feed = loop->sources->state;
        struct feed_interval *interval = loop->context;

        interval->opened_ns = feed->delta.opened_ns;
        interval->time_ns = feed->delta.last.time_ns;
        interval->is_first = loop->n_reports == 1;
        return feed_print(loop->sources->report, interval, &loop->options->output, error);
}

static int watch(const struct options *options, const char *events, const struct metric_list *metrics,
                 struct feed_interval *interval, struct pmud_error *error)
{
        CLEANUP(report_clear) struct report report = { 0 };
        struct feed_source feed = { metrics };
        struct source source = { &source_feed, &feed, events, &report };
        CLEANUP(loop_close)
        struct loop loop = LOOP_INIT(options, &source, 1, .is_periodic = true, .report = print_interval,
                                     .context = interval);

        return loop_open(&loop, error) ?: loop_run_to_end(&loop, error);
}

static int run_watch(const struct options *options, struct pmud_error *error)
{
        CLEANUP(metric_choice_close) struct metric_choice choice = { 0 };
        char all[EVENT_LIST_MAX + 1];
        const char *events = NULL;
        int r = options_events(options, &events, error);

        if (r < 0)
                return r;
        if (!events && !options->metrics)
                return fail_usage(error,
                                  "no events are named; run pmuctl watch EVENTS, and see pmuctl events");

        struct feed_interval interval = { events ? FEED_BY_EVENT : FEED_METRICS };
        if (!options->metrics)
                return watch(options, events, NULL, &interval, error);
        return metric_choice_open(&choice, options, options->cpus ? METRIC_OF_CPUS : METRIC_OF_SOCKETS, error)
                       ?: metric_choice_require(&choice, error)
                       ?: metric_choice_events(&choice, events, false, all, error)
                       ?: watch(options, all, &choice.list, &interval, error);
}

const struct verb verb_watch = {
        .name = "watch",
        .synopsis = "EVENTS",
        .summary = "counts of each socket or CPU over time",
        .help = "Subscribes to a feed, and prints each second what it counted on each socket, and the rate.\n"
                "With -C, events that count per CPU are shown for each of those CPUs. An interval with a\n"
                "gap in it has no numbers, and is marked \"gap\" or \"lost\".\n"
                "-M shows metrics, such as power or memory_bandwidth; EVENTS may then be left out.\n",
        .options = OPTION_JSON | OPTION_EVENTS | OPTION_METRICS | OPTION_CPUS | OPTION_INTERVAL |
                   OPTION_COUNT | OPTION_OUTPUT,
        .max_arguments = 1,
        .run = run_watch,
};

static int run_bandwidth(const struct options *options, struct pmud_error *error)
{
        struct feed_interval interval = { options->json ? FEED_BY_EVENT : FEED_BANDWIDTH };

        return watch(options, BANDWIDTH_EVENTS, NULL, &interval, error);
}

const struct verb verb_bandwidth = {
        .name = "bandwidth",
        .summary = "memory reads and writes of each socket",
        .help = "Prints each second how many bytes per second each socket read from memory and wrote to it.\n"
                "The events are mem-read and mem-write; pmuctl encode mem-read shows what they stand for.\n",
        .options = OPTION_JSON | OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT,
        .run = run_bandwidth,
};
