#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/util.h"
#include "client/pmuctl/options.h"
#include "client/report/report.h"

#define FIELD(name) offsetof(struct options, name)
#define FIRST_LONG 256 /* getopt's value for the first entry, clear of all letters */
#define HOUR_MS 3600000

/* Without `value` the field is a bool; with `most` an unsigned from 1 up; else a string. */
static const struct option_kind {
        uint64_t bit;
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
        { OPTION_DETAILED, 'd', "detailed", NULL, FIELD(detail),
          "add the caches' events; twice, the TLBs' too" },
        { OPTION_REPEAT, 'r', "repeat", "N", FIELD(repeat), "run the command N times", RUNS_MAX },
        { OPTION_ALL_CPUS, 'a', "all-cpus", NULL, FIELD(all_cpus), "count whatever runs, on all CPUs" },
        { OPTION_PER_CPU, 'A', "no-aggr", NULL, FIELD(output.per_cpu), "show each CPU by itself" },
        { OPTION_CPUS, 'C', "cpus", "CPUS", FIELD(cpus), "only these CPUs, such as 0-3,8" },
        { OPTION_INTERVAL, 'i', "interval", "MS", FIELD(interval_ms), "milliseconds per report", HOUR_MS },
        { OPTION_COUNT, 'n', "count", "N", FIELD(count), "end after N reports", INT_MAX },
        { OPTION_NULL, 'n', "null", NULL, FIELD(null), "count no default events, only the time" },
        { OPTION_INTERVAL_PRINT, 'I', "interval-print", "MS", FIELD(interval_ms),
          "report every MS milliseconds", HOUR_MS },
        { OPTION_INTERVAL_COUNT, 0, "interval-count", "N", FIELD(count), "end after N such reports",
          INT_MAX },
        { OPTION_SEPARATOR, 'x', "field-separator", "SEP", FIELD(output.separator),
          "print perf's columns, with SEP between them" },
        { OPTION_OUTPUT, 'o', "output", "FILE", FIELD(output_path), "write the report to FILE; - is stdout" },
        { OPTION_PID, 'p', "pid", "PID", FIELD(pid), "for this process", INT_MAX },
        { OPTION_TIDS, 't', "tid", "TID", FIELD(tids), "for this thread" },
        { OPTION_PER_THREAD, 0, "per-thread", NULL, FIELD(output.per_thread), "show each thread by itself" },
        { OPTION_UNIT, 0, "unit", "UNITS", FIELD(units), "for these units of systemd's" },
        { OPTION_CGROUP, 'G', "cgroup", "PATHS", FIELD(cgroups),
          "for these cgroups, with their descendants" },
        { OPTION_SERVICES, 0, "services", NULL, FIELD(services), "show services and containers too" },
        { OPTION_CGROUPS, 0, "cgroups", "PATTERN", FIELD(cgroups), "count each cgroup that matches" },
        { OPTION_CGROUP_EVENTS, 0, "cgroup-events", "LIST", FIELD(cgroup_events),
          "the events to count for them" },
        { OPTION_USER, 'u', "user", "USER", FIELD(user), "for this user, by name or number" },
        { OPTION_MERGE, 0, "merge", NULL, FIELD(merge), "merge regions of one name across threads" },
        { OPTION_RESET, 0, "reset", NULL, FIELD(reset), "empty the regions" },
        { OPTION_HISTOGRAM, 0, "histogram", NULL, FIELD(output.histogram), "draw each distribution" },
        { OPTION_LOOP, 0, "loop", NULL, FIELD(loop), "each turn of the command's event loop is a span" },
        { OPTION_LISTEN, 0, "listen", "ADDR:PORT", FIELD(listen), "where to serve HTTP" },
        { OPTION_SYSROOT, 0, "sysroot", "DIR", FIELD(sysroot), "another machine's sys/ and proc/" },
        { OPTION_DTB, 0, "dtb", "FILE", FIELD(dtb), "another machine's device tree" },
        { OPTION_LIST_METRICS, 0, "metrics", NULL, FIELD(list_metrics), "list metrics in place of events" },
        { OPTION_NAMES, 0, "names", NULL, FIELD(names), "print only the names, one a line" },
        { OPTION_SAVE, 0, "save", "FILE", FIELD(save), "also save the report, for --load and pmuctl diff" },
        { OPTION_ADD_RUNS, 0, "add-runs", NULL, FIELD(add_runs),
          "keep the runs that the file of --save has" },
        { OPTION_LOAD, 0, "load", "FILE", FIELD(load), "show a saved report; - is stdin" },
        { OPTION_FOLDED, 0, "folded", "FILE", FIELD(folded), "also write the stacks, for a flame graph" },
        { OPTION_TRACE, 0, "trace", "FILE", FIELD(trace), "also write the worst spans, for Perfetto" },
        { OPTION_FAIL_OVER, 0, "fail-over", "PERCENT", FIELD(fail_over),
          "exit with 7 if a row rose by more" },
        { OPTION_JUDGE, 0, "judge", "FIGURES", FIELD(judge), "judge only these of mean,p99,count" },
        { OPTION_FLOOR, 0, "floor", "EVENT=N", FIELD(floor),
          "let a rise of up to N pass, such as ticks=2us" },
        { OPTION_MARKDOWN, 0, "markdown", NULL, FIELD(markdown), "print Markdown, for a pull request" },
        { OPTION_JSON, 'j', "json", NULL, FIELD(json), "print JSON, in base units" },
        { OPTION_SOCKET, 0, "socket", "PATH", FIELD(socket),
          "the daemon's socket, in place of $PMUD_SOCKET" },
        { OPTION_HELP, 'h', "help", NULL, FIELD(help), "print this help" },
        { OPTION_VERSION, 'V', "version", NULL, FIELD(version), "print the version" },
};

#define BY_CPU "use -a -A for each CPU's counts"
#define ALL_SHOWN "-M shows each metric below its events; pick the rows out of --json"
#define BY_SHELL "put those steps in a script, around pmuctl stat"
#define BY_REGION "mark that part with PMUD_SCOPE and use pmuctl regions, or attach later with -p"

/* The options of perf stat that pmuctl stat lacks, each with the nearest thing that pmuctl has. */
static const struct {
        char letter;
        const char *name, *nearest;
} unserved[] = {
        { 0, "all-kernel", "add :k to each event" },
        { 0, "all-user", "leave it out: events count in user mode unless they have :k" },
        { 0, "append", "use -o - and the shell's >>" },
        { 'B', "big-num", "leave it out: the table groups digits, and -x and --json do not" },
        { 0, "no-big-num", "use -x or --json for plain digits" },
        { 'b', "bpf-prog", "count the CPUs that it runs on, with -C and events that have :k" },
        { 0, "bpf-counters", "leave it out: pmud shares the counters of -a among all readers" },
        { 0, "for-each-cgroup", "use --cgroup, or pmuctl export --cgroups PATTERN" },
        { 0, "control", BY_REGION },
        { 0, "cputype", "name the PMU in the event, as in cpu_core/cycles/" },
        { 'D', "delay", BY_REGION },
        { 0, "filter", "pmud counts no tracepoints but the events interrupts and softirqs" },
        { 'g', "group", "leave it out: a count that was multiplexed is marked" },
        { 0, "hybrid-merge", "leave it out: an event is summed over the kinds of core" },
        { 0, "interval-clear", "use pmuctl top" },
        { 'i', "no-inherit", "use -t for one thread, or -I MS for an interval" },
        { 0, "iostat", "use pmuctl bandwidth" },
        { 0, "json-output", "use --json" },
        { 0, "log-fd", "use -o /dev/fd/N" },
        { 0, "metrics", "use -M METRICS; pmuctl events --metrics lists them" },
        { 0, "metric-only", ALL_SHOWN },
        { 0, "metric-no-group", "use --passes for metrics that do not fit the counters" },
        { 0, "metric-no-merge", "use --passes for metrics that do not fit the counters" },
        { 0, "no-merge", "use --json, whose \"domains\" has each socket's count" },
        { 0, "per-cache", BY_CPU },
        { 0, "per-cluster", BY_CPU },
        { 0, "per-core", BY_CPU },
        { 0, "per-die", BY_CPU },
        { 0, "per-node", BY_CPU },
        { 0, "per-socket", BY_CPU ", or pmuctl watch for each socket's uncore events" },
        { 0, "pfm-events", "use -e, which takes libpfm4's names too" },
        { 0, "post", BY_SHELL },
        { 0, "pre", BY_SHELL },
        { 0, "quiet", "use -o /dev/null" },
        { 0, "scale", "counts are never scaled; use --passes for metrics that do not fit the counters" },
        { 0, "no-scale", "leave it out: counts are never scaled" },
        { 0, "summary", "run it without -I for the totals" },
        { 'S', "sync", BY_SHELL },
        { 0, "table", "use -r with --json, whose \"runs\" has each run's value" },
        { 0, "td-level", "use -M topdown" },
        { 0, "timeout", "give sleep SECONDS as the command, or run yours under timeout(1)" },
        { 0, "topdown", "use -M topdown" },
        { 'T', "transaction", "name those events with -e; pmuctl events lists them" },
        { 'v', "verbose", "pmuctl encode EVENTS shows what is opened" },
};

/* Fails if the verb is stat and perf has an option with that letter or name, which may end in "=VALUE". */
static int perf_option_refuse(const char *verb, int letter, const char *name, struct pmud_error *error)
{
        size_t length = name ? strcspn(name, "=") : 0;

        for (size_t i = 0; verb && strcmp(verb, "stat") == 0 && i < ARRAY_SIZE(unserved); i++) {
                if (letter && letter == unserved[i].letter)
                        return fail_usage(error, "stat does not take perf's -%c; %s", letter,
                                          unserved[i].nearest);
                if (name && length == strlen(unserved[i].name) &&
                    strncmp(name, unserved[i].name, length) == 0)
                        return fail_usage(error, "stat does not take perf's --%s; %s", unserved[i].name,
                                          unserved[i].nearest);
        }
        return 0;
}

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

/* An option's letter for that verb, or 0. After stat, -n is perf's --null, and anywhere else it is --count.
 */
static char letter_of(const struct option_kind *kind, const char *verb)
{
        bool is_stat = verb && strcmp(verb, "stat") == 0;

        return kind->bit == (is_stat ? OPTION_COUNT : OPTION_NULL) ? '\0' : kind->letter;
}

/* Writes getopt's string. The words that are no options then come in their order, as 1. */
static const char *list_letters(char letters[2 * ARRAY_SIZE(kinds) + 3], const char *verb)
{
        char *end = stpcpy(letters, "-:");

        for (const struct option_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++)
                if (letter_of(kind, verb))
                        end = stpcpy(end, (char[]){ kind->letter, kind->value ? ':' : '\0', '\0' });
        return letters;
}

static const struct option_kind *find_kind(int value, const char *verb)
{
        for (size_t i = 0; value && i < ARRAY_SIZE(kinds); i++)
                if (value == letter_of(&kinds[i], verb) || value == FIRST_LONG + (int)i)
                        return &kinds[i];
        return NULL;
}

static int join_list(const char **list, char **joined, const char *more, struct pmud_error *error)
{
        char *both;

        if (asprintf(&both, "%s,%s", *list, more) < 0)
                return pmud_fail_memory(error);
        free(*joined);
        *list = *joined = both;
        return 0;
}

static int set_option(struct options *options, const struct option_kind *kind, const char *text,
                      struct pmud_error *error)
{
        void *field = (char *)options + kind->field;

        if (options->given & kind->bit & OPTION_EVENTS)
                return join_list(field, &options->joined_events, text, error);
        if (options->given & kind->bit & OPTION_METRICS)
                return join_list(field, &options->joined_metrics, text, error);
        if (kind->value && (options->given & kind->bit))
                return fail_usage(error, "--%s is given twice; give it once%s", kind->name,
                                  kind->bit & (OPTION_TIDS | OPTION_CPUS) ? ", as a list with commas" : "");
        options->given |= kind->bit;
        if (kind->bit == OPTION_PID)
                options->pids = text;

        if (kind->bit == OPTION_PID && strchr(text, ','))
                options->given |= OPTION_PID_LIST;
        else if (kind->bit == OPTION_DETAILED)
                options->detail++;
        else if (!kind->value)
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

static int fail_option(const char *verb, int result, const char *word, struct pmud_error *error)
{
        const struct option_kind *kind = find_kind(optopt, verb);
        const char *name = word + strspn(word, "-");

        if (kind && result == ':')
                return fail_usage(error, "--%s lacks its value; give it %s", kind->name, kind->value);
        if (perf_option_refuse(verb, kind ? 0 : optopt, kind ? kind->name : optopt ? NULL : name, error) < 0)
                return -EINVAL;
        if (kind)
                return fail_usage(error, "--%s takes no value; leave that out", kind->name);
        return fail_usage(error, "unknown option \"%.64s\"; see pmuctl --help, and put -- before a command",
                          word);
}

/* Sets the options of the output that follow from others. Each verb refuses two formats at once. */
static void complete_output(struct options *options)
{
        struct output_options *output = &options->output;

        output->format = options->json       ? OUTPUT_JSON
                         : output->separator ? OUTPUT_CSV
                         : options->markdown ? OUTPUT_MARKDOWN
                                             : OUTPUT_TEXT;
        output->per_cgroup = options->units || options->cgroups;
        output->repeated = options->repeat > 1;
}

int options_parse(struct options *options, int argc, char **argv, starts_command_t *starts_command,
                  struct pmud_error *error)
{
        struct option longs[ARRAY_SIZE(kinds) + 1] = { 0 };
        char letters[2 * ARRAY_SIZE(kinds) + 3];

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                longs[i] =
                        (struct option){ kinds[i].name, kinds[i].value != NULL, NULL, FIRST_LONG + (int)i };

        options->arguments = calloc((size_t)argc + 1, sizeof(char *));
        if (!options->arguments)
                return pmud_fail_memory(error);

        for (;;) {
                int at = optind;
                int result = getopt_long(argc, argv, list_letters(letters, options->verb), longs, NULL);
                const struct option_kind *kind = find_kind(result, options->verb);

                if (result < 0)
                        break;
                if (result == 1 && options->verb && starts_command(options, argv + at)) {
                        optind = at;
                        break;
                }
                if (result == 1 && !options->verb)
                        options->verb = optarg;
                else if (result == 1)
                        options->arguments[options->n_arguments++] = optarg;
                else if (!kind)
                        return fail_option(options->verb, result, argv[at], error);
                else if (set_option(options, kind, optarg, error) < 0)
                        return -EINVAL;
        }
        if (options->add_runs && !options->repeat)
                options->repeat = 1;
        if (optind < argc)
                options->command = argv + optind;
        complete_output(options);
        return 0;
}

void options_clear(struct options *options)
{
        free(options->arguments);
        free(options->joined_events);
        free(options->joined_metrics);
}

int options_check(const struct options *options, uint64_t taken, struct pmud_error *error)
{
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                if (options->given & kinds[i].bit & ~taken)
                        return perf_option_refuse(options->verb, kinds[i].letter, kinds[i].name, error)
                                       ?: fail_usage(error, "%s does not take --%s; see pmuctl %s --help",
                                                     options->verb, kinds[i].name, options->verb);
        if (options->given & OPTION_PID_LIST & ~taken)
                return fail_usage(error, "bad pid \"%.64s\"; give %s one process", options->pids,
                                  options->verb);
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

const char *options_first_name(uint64_t bits)
{
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                if (bits & kinds[i].bit)
                        return kinds[i].name;
        return "";
}

void options_print_help(uint64_t taken)
{
        puts("\nOptions:");
        for (const struct option_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
                char letter[] = { '-', kind->letter, ',', '\0' };
                char name[32];

                snprintf(name, sizeof(name), "--%s %s", kind->name, kind->value ?: "");
                if (taken & kind->bit)
                        printf("  %3s %-21s %s\n", kind->letter ? letter : "", name, kind->help);
        }
}

int exit_code(const struct pmud_error *error)
{
        /* A file that pmuctl may not write is no refusal by the daemon. */
        if (strcmp(error->reason, "system") == 0)
                return EXIT_FAILURE;

        switch (-error->code) {
        case ENOENT:
                return strcmp(error->reason, "unknown-event") == 0 ||
                                       strcmp(error->reason, "unknown-metric") == 0
                               ? EXIT_USAGE
                               : EXIT_FAILURE;
        case EINVAL:
        case E2BIG:
                return EXIT_USAGE;
        case ECONNREFUSED:
        case ECONNRESET:
        case ETIMEDOUT:
        case ESTALE:
                return EXIT_NO_DAEMON;
        case EACCES:
        case EPERM:
        case EDQUOT:
                return EXIT_DENIED;
        case EBUSY:
                return EXIT_BUSY;
        case EOPNOTSUPP:
                return EXIT_UNSUPPORTED;
        default:
                return EXIT_FAILURE;
        }
}
