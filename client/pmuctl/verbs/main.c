/* pmuctl: finds the verb, checks the command line against it, and turns its result into an exit code. */
#include <locale.h>
#include <string.h>

#include "client/pmuctl/verbs/saved.h"
#include "client/pmuctl/verbs/verbs.h"

#define MAX_IN_GROUP 6

/* In the order of --help, which pmuctl(1) follows. */
/* clang-format off */
static const struct verb_group {
        const char *title;
        const struct verb *verbs[MAX_IN_GROUP + 1]; /* up to a NULL */
} groups[] = {
        { "Find out why a program is slow", {
                &verb_explain, &verb_regions,
#ifdef HAVE_TOP
                &verb_top,
#endif
        } },
        { "Count events", { &verb_stat, &verb_watch, &verb_bandwidth, &verb_run } },
        { "Compare and monitor", {
                &verb_diff, &verb_metrics,
#ifdef HAVE_EXPORT
                &verb_export,
#endif
        } },
        { "Check that counting works", { &verb_status, &verb_check, &verb_refusals, &verb_selftest, &verb_bench } },
        { "See what the machine has", { &verb_events, &verb_encode, &verb_pmus, &verb_cpus } },
        { "Manage the counters", { &verb_list, &verb_show, &verb_counters, &verb_revoke, &verb_access } },
};
/* clang-format on */

static void print_help(void)
{
        puts("Usage: pmuctl [OPTIONS] [VERB] [ARGUMENTS]\n\n"
             "Shows and controls pmud, which leases hardware counters to threads.");
        for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
                printf("\n%s:\n", groups[i].title);
                for (const struct verb *const *verb = groups[i].verbs; *verb; verb++) {
                        char usage[64];

                        snprintf(usage, sizeof(usage), "%s %s", (*verb)->name, (*verb)->synopsis ?: "");
                        printf("  %-25s %s\n", usage, (*verb)->summary);
                }
        }
        options_print_help(OPTIONS_OF_EVERY_VERB | OPTION_JSON);
        puts("\nExit codes: 0 done, 1 failed, 2 usage or a bad event, 3 no daemon, 4 denied, 5 busy,\n"
             "6 unsupported, 7 a regression; with a command, the command's.\n"
             "See pmuctl VERB --help, and pmuctl(1).");
}

static void print_verb_help(const struct verb *verb)
{
        printf("Usage: pmuctl %s [OPTIONS]%s%s\n\n%s", verb->name, verb->synopsis ? " " : "",
               verb->synopsis ?: "", verb->help);
        options_print_help((verb->options | OPTIONS_OF_EVERY_VERB) & ~OPTION_VERSION);
}

static const struct verb *find_verb(const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
                for (const struct verb *const *verb = groups[i].verbs; *verb; verb++)
                        if (strcmp((*verb)->name, name) == 0)
                                return *verb;
        return NULL;
}

static bool starts_command(const struct options *so_far, char **words)
{
        const struct verb *verb = find_verb(so_far->verb);

        if (verb && verb->starts_command)
                return verb->starts_command(so_far, words);
        return verb && (verb->options & OPTION_COMMAND) && verb->max_arguments == 0;
}

static int check_usage(const struct verb *verb, const struct options *options, struct pmud_error *error)
{
        if (options->n_arguments < verb->min_arguments)
                return fail_usage(error, "an argument is missing; run pmuctl %s %s", verb->name,
                                  verb->synopsis);
        if (options->n_arguments > verb->max_arguments)
                return fail_usage(error, "unexpected argument \"%.64s\"; %s pmuctl %s --help",
                                  options->arguments[verb->max_arguments],
                                  verb->options & OPTION_COMMAND ? "put -- before a command, or see" : "see",
                                  verb->name);
        return options_check(options, verb->options | OPTIONS_OF_EVERY_VERB, error)
                       ?: report_file_check_usage(options, error);
}

/* As with time(1), a table about a command goes to stderr. As with perf, so does any table of stat. */
static FILE *open_report(const struct verb *verb, const struct options *options)
{
        if (!options->output_path)
                return (options->command || (verb == &verb_stat && !options->load)) && !options->json
                               ? stderr
                               : stdout;
        return strcmp(options->output_path, "-") == 0 ? stdout : fopen(options->output_path, "we");
}

static int run_verb(const struct verb *verb, struct options *options, struct pmud_error *error)
{
        options->output.out = open_report(verb, options);
        if (!options->output.out)
                return pmud_fail(error, -errno, "system", "cannot write %s: %m", options->output_path);

        int r = verb->run(options, error);
        bool failed = fflush(options->output.out) != 0 || ferror(options->output.out);
        if (options->output.out != stdout && options->output.out != stderr)
                failed |= fclose(options->output.out) != 0;
        if (failed && r >= 0)
                return pmud_fail_system(error, errno ? -errno : -EIO, "write the report");
        return r;
}

static int run(int argc, char **argv, struct pmud_error *error)
{
        CLEANUP(options_clear) struct options options = { 0 };
        int r = options_parse(&options, argc, argv, starts_command, error);

        if (r < 0)
                return r;
        if (options.version) {
                puts("pmuctl " PMUD_VERSION);
                return 0;
        }
        if (options.verb && strcmp(options.verb, "help") == 0) {
                options.help = true;
                options.verb = options.arguments[0];
        }
        if (options.help && !options.verb) {
                print_help();
                return 0;
        }

        options.verb = options.verb ?: verb_status.name;
        const struct verb *verb = find_verb(options.verb);
        if (!verb)
                return fail_usage(error, "unknown verb \"%.64s\"; pmuctl --help lists them", options.verb);
        if (options.help) {
                print_verb_help(verb);
                return 0;
        }
        r = check_usage(verb, &options, error);
        return r < 0 ? r : run_verb(verb, &options, error);
}

int main(int argc, char **argv)
{
        struct pmud_error error = { 0 };

        /* Only for the width of characters: numbers and messages are the same in every locale. */
        if (!setlocale(LC_CTYPE, "C.UTF-8"))
                setlocale(LC_CTYPE, "");

        int r = run(argc, argv, &error);
        if (r >= 0)
                return r;
        if (!error.message[0])
                pmud_fail_system(&error, r, "go on");
        say("%s", error.message);
        return exit_code(&error);
}
