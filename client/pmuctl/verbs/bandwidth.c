#include "client/pmuctl/stream.h"
#include "client/pmuctl/verb.h"

static int run(const struct options *options, struct pmud_error *error)
{
        return stream_feed(options, BANDWIDTH_EVENTS, options->json ? FEED_BY_EVENT : FEED_BANDWIDTH, NULL,
                           error);
}

const struct verb verb_bandwidth = {
        .name = "bandwidth",
        .summary = "memory reads and writes of each socket",
        .help = "Prints each second how many bytes per second each socket read from memory and wrote to it.\n"
                "The events are mem-read and mem-write; pmuctl encode mem-read shows what they stand for.\n",
        .options = OPTION_JSON | OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT,
        .run = run,
};
