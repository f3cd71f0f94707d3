/* Saved reports: the options --save and --load, and pmuctl diff, which compares two. */
#include <math.h>
#include <sys/stat.h>

#include "base/array.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verbs/saved.h"
#include "client/pmuctl/verbs/verbs.h"
#include "client/report/comparison.h"

/* The options that go with --load. All others choose what is counted, which a saved report has settled. */
#define OPTIONS_OF_SHOWING                                                                                   \
        (OPTIONS_OF_EVERY_VERB | OPTION_LOAD | OPTION_JSON | OPTION_OUTPUT | OPTION_METRICS | OPTION_MERGE | \
         OPTION_HISTOGRAM | OPTION_SEPARATOR | OPTION_FOLDED | OPTION_TRACE)

static bool is_same_file(const char *a, const char *b)
{
        struct stat left, right;

        if (stat(a, &left) < 0 || stat(b, &right) < 0)
                return strcmp(a, b) == 0 && strcmp(a, "-") != 0;
        return S_ISREG(left.st_mode) && left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}

/* --folded and --trace empty their files, so each needs one of its own. */
static int check_own_file(const char *option, const char *path, const char *other,
                          const struct options *options, struct pmud_error *error)
{
        const char *paths[] = { options->save, options->load, options->output_path, other };

        if (path && strcmp(path, "-") == 0)
                return fail_usage(error, "--%s writes a file; name one, or /dev/fd/N for a pipe", option);
        for (size_t i = 0; path && i < ARRAY_SIZE(paths); i++)
                if (paths[i] && is_same_file(paths[i], path))
                        return fail_usage(error, "--%s would overwrite %s; give it another file", option,
                                          paths[i]);
        return 0;
}

int report_file_check_usage(const struct options *options, struct pmud_error *error)
{
        bool is_diff = strcmp(options->verb, "diff") == 0;
        const char *paths[] = { options->save, options->load, is_diff ? options->arguments[0] : NULL,
                                is_diff ? options->arguments[1] : NULL };

        for (size_t i = 0; options->output_path && i < ARRAY_SIZE(paths); i++)
                if (paths[i] && is_same_file(paths[i], options->output_path))
                        return fail_usage(error,
                                          "-o would overwrite the saved report %s; give it another file",
                                          paths[i]);
        if (check_own_file("folded", options->folded, options->trace, options, error) < 0 ||
            check_own_file("trace", options->trace, NULL, options, error) < 0)
                return -EINVAL;
        if (options->load && (options->command || options->given & ~(uint64_t)OPTIONS_OF_SHOWING))
                return fail_usage(error, "--load shows a report as it was counted; leave out %s%s",
                                  options->command ? "the command" : "--",
                                  options->command ? ""
                                                   : options_first_name(options->given &
                                                                        ~(uint64_t)OPTIONS_OF_SHOWING));
        if (options->add_runs && (!options->save || !options->command))
                return fail_usage(error, "--add-runs adds a command's runs to a file; add %s",
                                  options->save ? "-- COMMAND" : "--save FILE");
        if (!options->save)
                return 0;
        if (options->interval_ms || options->count || options->reset)
                return fail_usage(error, "--save keeps one report of the whole time; leave out %s",
                                  options->reset ? "--reset" : "the intervals");
        if (strcmp(options->save, "-") == 0)
                return fail_usage(error, "--save writes a file; name one, or /dev/fd/N for a pipe");
        return saved_check_path(options->save, error);
}

int describe_this_machine(struct saved_machine *ret, struct pmud_error *error)
{
        struct machine *machine;
        int r = machine_load(&machine, &(struct machine_source){ 0 }, error);

        if (r < 0)
                return r;
        saved_machine_describe(ret, machine);
        machine_free(machine);
        return 0;
}

int report_file_save(const struct report *report, enum saved_kind kind, bool is_merged, int status,
                     const struct options *options, struct pmud_error *error)
{
        struct saved_report saved = { kind, .exit_code = (uint32_t)status, .is_merged = is_merged,
                                      .report = *report };

        if (!options->save)
                return 0;
        saved.report.time_ns = report->time_ns ?: clock_ns(CLOCK_REALTIME);
        return describe_this_machine(&saved.machine, error) ?: saved_write(&saved, options->save, error);
}

int report_file_load(struct saved_report *ret, enum saved_kind kind, const struct options *options,
                     struct pmud_error *error)
{
        struct saved_machine here;
        int r = saved_read(ret, options->load, error);

        if (r >= 0 && ret->kind != kind)
                return fail_usage(error, "%s holds %s --load", options->load,
                                  kind == SAVED_REGIONS ? "no regions; show its counts with pmuctl stat"
                                                        : "regions; show them with pmuctl regions");
        if (r < 0 || !options->metrics || (r = describe_this_machine(&here, error)) < 0)
                return r;
        if (!saved_machines_are_alike(&here, &ret->machine) || here.cpus != ret->machine.cpus)
                return pmud_fail(error, -EOPNOTSUPP, "other-machine",
                                 "%s is from another kind of machine, whose metrics may have other formulas; "
                                 "leave out -M to see those that it was saved with",
                                 options->load);
        return 0;
}

int report_file_load_earlier(struct saved_report *ret, enum saved_kind kind, const struct options *options,
                             struct pmud_error *error)
{
        struct saved_machine here;
        const char *why = NULL;

        if (!options->add_runs || access(options->save, F_OK) < 0)
                return 0;

        int r = saved_read(ret, options->save, error) ?: describe_this_machine(&here, error);
        if (r < 0)
                return r;
        if (ret->kind != kind)
                why = "is another verb's";
        else if (!saved_machines_are_alike(&here, &ret->machine))
                why = "is from another kind of machine";
        else if (ret->exit_code != 0)
                why = "is of a command that failed";
        else if (kind == SAVED_COUNTS && (ret->report.n_metrics > 0 || options->metrics))
                return fail_usage(
                        error,
                        "stat cannot add runs to metrics; save their events with -e, and give -M to --load");
        return why ? fail_usage(error, "cannot add runs to %s, which %s; remove it, or name another file",
                                options->save, why)
                   : 0;
}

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

static bool is_word(const char *text, size_t length, const char *word)
{
        return strlen(word) == length && strncmp(text, word, length) == 0;
}

static int parse_figures(const char *list, struct comparison *comparison, struct pmud_error *error)
{
        for (enum figure figure = 0; figure < N_FIGURES; figure++)
                comparison->ignores[figure] = true;
        for (size_t length; list; list = list[length] ? list + length + 1 : NULL) {
                enum figure figure = 0;

                length = strcspn(list, ",");
                while (figure < N_FIGURES && !is_word(list, length, figure_name(figure)))
                        figure++;
                if (figure == N_FIGURES)
                        return fail_usage(
                                error, "bad --judge \"%.64s\"; give mean, p99 or count, with commas", list);
                comparison->ignores[figure] = false;
        }
        return 0;
}

/* A number, or a time with its unit, which is returned in nanoseconds. NAN for anything else. */
static double parse_amount(const char *text, size_t length)
{
        static const struct {
                const char *name;
                double factor;
        } units[] = { { "", 1 }, { "ns", 1 }, { "us", 1e3 }, { "ms", 1e6 }, { "s", 1e9 } };
        size_t digits = strspn(text, "0123456789.");
        char *end;
        double value = strtod(text, &end);

        for (size_t i = 0; digits > 0 && end == text + digits && i < ARRAY_SIZE(units); i++)
                if (is_word(end, length - digits, units[i].name))
                        return value * units[i].factor;
        return NAN;
}

static int parse_floors(const char *list, struct comparison *comparison, struct pmud_error *error)
{
        for (size_t length; list; list = list[length] ? list + length + 1 : NULL) {
                length = first_name_length(list);

                const char *equals = memrchr(list, '=', length), *amount = equals ? equals + 1 : list;
                double value = parse_amount(amount, length - (size_t)(amount - list));
                if (!isfinite(value) || equals == list)
                        return fail_usage(
                                error,
                                "bad --floor \"%.64s\"; give amounts such as page-faults=0.5,ticks=2us, or 0",
                                list);

                struct event_floor *added = APPEND(comparison->floors, comparison->n_floors);
                if (!added)
                        return pmud_fail_memory(error);
                *added = (struct event_floor){ equals ? list : NULL, equals ? (size_t)(equals - list) : 0,
                                               value };
        }
        return 0;
}

static int parse_gate(const struct options *options, struct comparison *comparison, struct pmud_error *error)
{
        if (!options->fail_over)
                return options->judge || options->floor
                               ? fail_usage(error, "--%s is for a gate; add --fail-over PERCENT",
                                            options->judge ? "judge" : "floor")
                               : 0;
        return parse_limit(options->fail_over, &comparison->limit, error)
                       ?: parse_floors(options->floor, comparison, error)
                       ?: options->judge ? parse_figures(options->judge, comparison, error) : 0;
}

static int run_diff(const struct options *options, struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report before = { 0 };
        CLEANUP(saved_clear) struct saved_report after = { 0 };
        CLEANUP(comparison_clear) struct comparison comparison = { options->events, NAN };
        char *const *paths = options->arguments;

        if (options->json && options->markdown)
                return fail_usage(error, "--json and --markdown are two formats; choose one");

        int r = parse_gate(options, &comparison, error) ?: saved_read(&before, paths[0], error) ?: saved_read(&after, paths[1], error);
        if (r < 0)
                return r;
        if (before.kind != after.kind)
                return fail_usage(error,
                                  "%s holds regions, and %s the counts of stat; compare two of one kind",
                                  paths[before.kind != SAVED_REGIONS], paths[before.kind == SAVED_REGIONS]);
        if (comparison_make(&comparison, &before, &after) < 0)
                return pmud_fail_memory(error);
        return changes_print(&comparison, &before, &after, &options->output, error)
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
                "With --fail-over it exits with 7 if a mean rose by more than that and its floor, if a p99\n"
                "did so beyond its noise, or if a steady count of spans changed by more; -e picks the events\n"
                "that are judged. So do runs that are too noisy to tell, an empty report, a missing region,\n"
                "a lost span, or a command that ended with another code than before.\n",
        .options = OPTION_JSON | OPTION_MARKDOWN | OPTION_FAIL_OVER | OPTION_JUDGE | OPTION_FLOOR |
                   OPTION_EVENTS | OPTION_OUTPUT,
        .min_arguments = 2,
        .max_arguments = 2,
        .run = run_diff,
};
