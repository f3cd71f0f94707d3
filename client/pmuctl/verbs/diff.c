/* pmuctl diff: compares two saved reports, and with --fail-over is a gate for CI. */
#include <math.h>

#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verb.h"
#include "client/report/saved.h"

static int parse_limit(const char *text, double *ret, struct pmud_error *error)
{
        size_t length = strspn(text, "0123456789.");
        char *end;

        *ret = strtod(text, &end) / 100;
        if (length == 0 || end != text + length || (*end && strcmp(end, "%") != 0) || !isfinite(*ret))
                return fail_usage(error, "bad --fail-over \"%.64s\"; give a percentage, such as 1%% or 0.5%%",
                                  text);
        return 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { options->events, NAN };
        char *const *paths = options->arguments;

        if (options->json && options->markdown)
                return fail_usage(error, "--json and --markdown are two formats; choose one");

        int r = options->fail_over ? parse_limit(options->fail_over, &comparison.limit, error) : 0;
        r = r ?: saved_read(&before, paths[0], error) ?: saved_read(&after, paths[1], error);
        if (r < 0)
                return r;
        if (before.kind != after.kind)
                return fail_usage(error,
                                  "%s holds regions, and %s the counts of stat; compare two of one kind",
                                  paths[before.kind != SAVED_REGIONS], paths[before.kind == SAVED_REGIONS]);
        if (comparison_make(&comparison, &before, &after) < 0)
                return pmud_fail_memory(error);
        return changes_print(&comparison, &before, &after, OUTPUT_OF(options), error)
                       ?: options->fail_over && comparison.fails ? EXIT_REGRESSION
                                                                 : 0;
}

const struct verb verb_diff = {
        .name = "diff",
        .synopsis = "OLD NEW",
        .summary = "compare two saved reports; a gate for CI",
        .help = "Compares two files that stat, regions or explain wrote with --save. For each region and\n"
                "event it shows the exact mean, its change, and the change in the quantiles. NOISE comes\n"
                "from the runs of -r, and a change within it is no change (~ for a quantile).\n\n"
                "With --fail-over it exits with 7 if a mean rose by more than both that and its noise; -e\n"
                "picks the events that are judged. So does an empty report, a missing region, a lost span,\n"
                "or a command that ended with another code than before.\n",
        .options = OPTION_JSON | OPTION_MARKDOWN | OPTION_FAIL_OVER | OPTION_EVENTS | OPTION_OUTPUT,
        .min_arguments = 2,
        .max_arguments = 2,
        .run = run,
};
