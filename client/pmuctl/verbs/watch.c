#include "client/pmuctl/output/stream.h"
#include "client/pmuctl/verb.h"

static int run(const struct options *options, struct pmud_error *error)
{
        const char *events = NULL;
        int r = options_events(options, &events, error);

        if (r < 0)
                return r;
        if (!events)
                return fail_usage(error,
                                  "no events are named; run pmuctl watch EVENTS, and see pmuctl events");
        return stream_feed(options, events, STREAM_BY_EVENT, error);
}

const struct verb verb_watch = {
        .name = "watch",
        .synopsis = "EVENTS",
        .summary = "counts of each socket or CPU over time",
        .help = "Subscribes to a feed, and prints each second what it counted on each socket, and the rate.\n"
                "With -C, events that count per CPU are shown for each of those CPUs. An interval with a\n"
                "gap in it has no numbers, and is marked \"gap\" or \"lost\".\n",
        .options = OPTION_JSON | OPTION_EVENTS | OPTION_CPUS | OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT,
        .max_arguments = 1,
        .run = run,
};
