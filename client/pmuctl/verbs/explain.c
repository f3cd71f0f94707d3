/* pmuctl explain: why the slow spans were slow. */
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/region_monitor.h"
#include "client/pmuctl/verb.h"

static int print(const struct report *report, const struct options *options, void *context,
                 struct pmud_error *error)
{
        return explanations_print(report, context, OUTPUT_OF(options), error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        struct explanation_style style = {
                .width = terminal_width(options->out),
                .is_window = region_monitor_is_periodic(options),
                .in_full = options->n_arguments > 0,
                .region = options->n_arguments > 0 ? options->arguments[0] : NULL,
        };
        CLEANUP(region_monitor_clear)
        struct region_monitor monitor = {
                .options = options,
                .print = print,
                .context = &style,
                .regions = { .merge = true, .by_service = true, .explain = true },
        };

        return region_monitor_check_usage(options, error) ?: region_monitor_run(&monitor, error);
}

const struct verb verb_explain = {
        .name = "explain",
        .synopsis = "[REGION] [-- CMD]",
        .summary = "why the slow spans were slow, and what to try",
        .help = "Says for each region where its slowest spans (about 1%) lost their time and what to try\n"
                "next, and lists the worst of them beside a typical one. With REGION: only that one, with\n"
                "more of its spans. With -i or -n: the spans of each interval. With a command: those of\n"
                "the command and its children, when it has ended or crashed; -e sets the events of its\n"
                "scopes. A region's threads are merged, ended ones too. -M adds metrics of all spans.\n"
                "--loop needs no change to the command: each turn of its event loop is a span.\n\n"
                "A cause is inferred from what the span's counters measured; pmuctl(1) lists the causes.\n",
        .options = OPTION_JSON | OPTION_PID | OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT |
                   OPTION_COMMAND | OPTION_EVENTS | OPTION_METRICS | OPTION_REPEAT | OPTION_SAVE |
                   OPTION_ADD_RUNS | OPTION_LOAD | OPTION_LOOP,
        .max_arguments = 1,
        .run = run,
};
