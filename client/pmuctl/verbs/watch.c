#include "client/pmuctl/metric_choice.h"
#include "client/pmuctl/stream.h"
#include "client/pmuctl/verb.h"

static int watch_metrics(const struct options *options, const char *events, struct pmud_error *error)
{
        CLEANUP(metric_choice_close) struct metric_choice choice = { 0 };
        char all[EVENT_LIST_MAX + 1];
        int r = metric_choice_open(&choice, options, options->cpus ? METRIC_OF_CPUS : METRIC_OF_SOCKETS, error)
                        ?: metric_choice_require(&choice, error)
                        ?: metric_choice_events(&choice, events, false, all, error);

        return r < 0 ? r
                     : stream_feed(options, all, events ? FEED_BY_EVENT : FEED_METRICS, &choice.list, error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        const char *events = NULL;
        int r = options_events(options, &events, error);

        if (r < 0)
                return r;
        if (options->metrics)
                return watch_metrics(options, events, error);
        if (!events)
                return fail_usage(error,
                                  "no events are named; run pmuctl watch EVENTS, and see pmuctl events");
        return stream_feed(options, events, FEED_BY_EVENT, NULL, error);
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
        .run = run,
};
