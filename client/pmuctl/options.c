#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "client/pmuctl/options.h"

#define FIELD(name) offsetof(struct options, name)
#define FIRST_LONG 256 /* getopt's value for the first entry, clear of all letters */
#define HOUR_MS 3600000

/* Without `value` the field is a bool; with `most` an unsigned from 1 up; else a string. */
static const struct option_kind {
        unsigned bit;
        char letter;
        const char *name, *value;
        size_t field;
        const char *help;
        unsigned most;
} kinds[] = {
        { OPTION_EVENTS, 'e', "events", "EVENTS", FIELD(events), "events, with commas between them" },
        { OPTION_METRICS, 'M', "metric", "METRICS", FIELD(metrics),
          "metrics and their groups, such as ipc,topdown" },
        { OPTION_PASSES, 0, "passes", NULL, FIELD(passes), "run the command as often as the counters need" },
        { OPTION_CPUS, 'C', "cpus", "CPUS", FIELD(cpus), "only these CPUs, such as 0-3,8" },
        { OPTION_INTERVAL, 'i', "interval", "MS", FIELD(interval_ms), "milliseconds per report", HOUR_MS },
        { OPTION_COUNT, 'n', "count", "N", FIELD(count), "end after N reports", INT_MAX },
        { OPTION_OUTPUT, 'o', "output", "FILE", FIELD(output), "write the report to FILE; - is stdout" },
        { OPTION_PID, 'p', "pid", "PID", FIELD(pid), "for this process", INT_MAX },
        { OPTION_USER, 'u', "user", "USER", FIELD(user), "for this user, by name or number" },
        { OPTION_MERGE, 0, "merge", NULL, FIELD(merge), "merge regions of one name across threads" },
        { OPTION_RESET, 0, "reset", NULL, FIELD(reset), "empty the regions" },
        { OPTION_HISTOGRAM, 0, "histogram", NULL, FIELD(histogram), "draw each distribution" },
        { OPTION_LOOP, 0, "loop", NULL, FIELD(loop), "each turn of the command's event loop is a span" },
        { OPTION_LISTEN, 0, "listen", "ADDR:PORT", FIELD(listen), "where to serve HTTP" },
        { OPTION_SYSROOT, 0, "sysroot", "DIR", FIELD(sysroot), "another machine's sys/ and proc/" },
        { OPTION_DTB, 0, "dtb", "FILE", FIELD(dtb), "another machine's device tree" },
        { OPTION_LIST_METRICS, 0, "metrics", NULL, FIELD(list_metrics), "list metrics in place of events" },
        { OPTION_NAMES, 0, "names", NULL, FIELD(names), "print only the names, one a line" },
        { OPTION_JSON, 'j', "json", NULL, FIELD(json), "print JSON, in base units" },
        { OPTION_SOCKET, 0, "socket", "PATH", FIELD(socket),
          "the daemon's socket, in place of $PMUD_SOCKET" },
        { OPTION_HELP, 'h', "help", NULL, FIELD(help), "print this help" },
        { OPTION_VERSION, 'V', "version", NULL, FIELD(version), "print the version" },
};

int parse_number(const char *text, const char *what, uint64_t least, uint64_t most, uint64_t *ret,
                 struct pmud_error *error)
{
        errno = 0;
        *ret = strtoull(text, NULL, 10);
        if (!*text || text[strspn(text, "0123456789")] || errno || *ret < least || *ret > most)
                return fail_usage(error, "bad %s \"%.64s\"; give a whole number from %" PRIu64 " to %" PRIu64,
                                  what, text, least, most);
        return 0;
}

static const struct option_kind *find_kind(int value)
{
        for (size_t i = 0; value && i < ARRAY_SIZE(kinds); i++)
                if (value == kinds[i].letter || value == FIRST_LONG + (int)i)
                        return &kinds[i];
        return NULL;
}

static int set_option(struct options *options, const struct option_kind *kind, const char *text,
                      struct pmud_error *error)
{
        void *field = (char *)options + kind->field;

        if (kind->value && (options->given & kind->bit))
                return fail_usage(error, "--%s is given twice; give it once%s", kind->name,
                                  kind->bit & (OPTION_EVENTS | OPTION_METRICS | OPTION_CPUS)
                                          ? ", as a list with commas"
                                          : "");
        options->given |= kind->bit;

        if (!kind->value)
                *(bool *)field = true;
        else if (kind->most) {
                uint64_t number;
                int r = parse_number(text, kind->name, 1, kind->most, &number, error);
                if (r < 0)
                        return r;
                *(unsigned *)field = (unsigned)number;
        } else if (*text || kind->bit == OPTION_EVENTS)
                *(const char **)field = text;
        else
                return fail_usage(error, "--%s is empty; give it %s", kind->name, kind->value);
        return 0;
}

static int fail_option(int result, const char *word, struct pmud_error *error)
{
        const struct option_kind *kind = find_kind(optopt);

        if (kind && result == ':')
                return fail_usage(error, "--%s lacks its value; give it %s", kind->name, kind->value);
        if (kind)
                return fail_usage(error, "--%s takes no value; leave that out", kind->name);
        return fail_usage(error, "unknown option \"%.64s\"; see pmuctl --help, and put -- before a command",
                          word);
}

int options_parse(struct options *options, int argc, char **argv, struct pmud_error *error)
{
        struct option longs[ARRAY_SIZE(kinds) + 1] = { 0 };
        char letters[2 * ARRAY_SIZE(kinds) + 3] = "-:"; /* other words come in order, as 1 */
        char *end = letters + strlen(letters);

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                longs[i] =
                        (struct option){ kinds[i].name, kinds[i].value != NULL, NULL, FIRST_LONG + (int)i };
                if (kinds[i].letter)
                        *end++ = kinds[i].letter;
                if (kinds[i].letter && kinds[i].value)
                        *end++ = ':';
        }

        options->arguments = calloc((size_t)argc + 1, sizeof(char *));
        if (!options->arguments)
                return pmud_fail_memory(error);

        for (;;) {
                int at = optind;
                int result = getopt_long(argc, argv, letters, longs, NULL);
                const struct option_kind *kind = find_kind(result);

                if (result < 0)
                        break;
                if (result == 1 && !options->verb)
                        options->verb = optarg;
                else if (result == 1)
                        options->arguments[options->n_arguments++] = optarg;
                else if (!kind)
                        return fail_option(result, argv[at], error);
                else if (set_option(options, kind, optarg, error) < 0)
                        return -EINVAL;
        }
        if (optind < argc)
                options->command = argv + optind;
        return 0;
}

void options_clear(struct options *options)
{
        free(options->arguments);
}

int options_check(const struct options *options, unsigned taken, struct pmud_error *error)
{
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                if (options->given & kinds[i].bit & ~taken)
                        return fail_usage(error, "%s does not take --%s; see pmuctl %s --help", options->verb,
                                          kinds[i].name, options->verb);
        if (options->command && !(taken & OPTION_COMMAND))
                return fail_usage(error, "%s runs no command; see pmuctl %s --help", options->verb,
                                  options->verb);
        return 0;
}

int options_events(const struct options *options, const char **events, struct pmud_error *error)
{
        if (options->events && options->n_arguments > 0)
                return fail_usage(error, "events are named twice; give one list, with commas");
        *events = options->events ?: options->arguments[0] ?: *events;
        return 0;
}

void options_print_help(unsigned taken)
{
        puts("\nOptions:");
        for (const struct option_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
                char letter[] = { '-', kind->letter, ',', '\0' };
                char name[32];

                snprintf(name, sizeof(name), "--%s %s", kind->name, kind->value ?: "");
                if (taken & kind->bit)
                        printf("  %3s %-20s %s\n", kind->letter ? letter : "", name, kind->help);
        }
}
