/* pmuctl regions: distributions so far, per interval, or at the end of a command. */
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/region_monitor.h"
#include "client/pmuctl/verb.h"

static int reset(const struct options *options, struct pmud_error *error)
{
        Pmud__Wire__ResetRegions which = PMUD__WIRE__RESET_REGIONS__INIT;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };

        which.has_pid = options->pid != 0;
        which.pid = options->pid;
        return ask(options, &REQUEST(RESET_REGIONS, .reset_regions = &which), &reply, error);
}

static int print(const struct report *report, const struct options *options, void *context,
                 struct pmud_error *error)
{
        return distributions_print(report, region_monitor_is_periodic(options), OUTPUT_OF(options), error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(region_monitor_clear)
        struct region_monitor monitor = { .options = options,
                                          .regions.merge = options->merge,
                                          .print = print };
        int r = region_monitor_check_usage(options, error);

        if (r >= 0 && options->reset) {
                r = reset(options, error);
                if (!region_monitor_is_periodic(options) && !options->json)
                        return r < 0 ? r : region_monitor_check_pid(options, error);
        }
        return r < 0 ? r : region_monitor_run(&monitor, error);
}

const struct verb verb_regions = {
        .name = "regions",
        .synopsis = "[-- COMMAND...]",
        .summary = "distributions of regions: p50, p99, max",
        .help = "Shows each region's spans so far, a row per event, without disturbing its thread.\n"
                "With -i or -n: the spans of each interval. With a command: those of the command and its\n"
                "children, when it has ended or crashed; -e sets the events of its scopes. --merge adds up\n"
                "the regions of one user, label and name, those of ended threads too. -r merges N runs, and\n"
                "--save then keeps each one's mean, from which pmuctl diff tells the noise.\n"
                "-M adds metrics, from each region's sums; a command's scopes then count their events too.\n"
                "--loop needs no change to the command: each turn of its event loop is a span.\n\n"
                "Quantiles are within 3.2%. EMPTY is what an empty span measures, and is part of every\n"
                "value. DROPPED spans had a gap, a write or a stop in them, or were scopes that pmud did not\n"
                "serve in time, and are part of none.\n",
        .options = OPTION_JSON | OPTION_PID | OPTION_MERGE | OPTION_RESET | OPTION_HISTOGRAM |
                   OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT | OPTION_COMMAND | OPTION_EVENTS |
                   OPTION_METRICS | OPTION_REPEAT | OPTION_SAVE | OPTION_ADD_RUNS | OPTION_LOAD | OPTION_LOOP,
        .run = run,
};
