/* The command line and the exit codes. Options go before or after the verb, and each verb says which it
 * takes. */
#pragma once

#include "base/error.h"
#include "client/pmuctl/output/output.h"

enum {
        OPTION_EVENTS = 1 << 0,
        OPTION_CPUS = 1 << 1,
        OPTION_INTERVAL = 1 << 2,
        OPTION_COUNT = 1 << 3,
        OPTION_OUTPUT = 1 << 4,
        OPTION_PID = 1 << 5,
        OPTION_USER = 1 << 6,
        OPTION_MERGE = 1 << 7,
        OPTION_RESET = 1 << 8,
        OPTION_HISTOGRAM = 1 << 9,
        OPTION_LISTEN = 1 << 10,
        OPTION_SYSROOT = 1 << 11,
        OPTION_DTB = 1 << 12,
        OPTION_JSON = 1 << 13,
        OPTION_SOCKET = 1 << 14,
        OPTION_HELP = 1 << 15,
        OPTION_VERSION = 1 << 16,
        OPTION_COMMAND = 1 << 17, /* -- COMMAND... */
        OPTION_NAMES = 1 << 18,
        OPTION_FOLDED = 1 << 19,
        OPTION_TRACE = 1 << 20,
        OPTION_LOOP = 1 << 23,
        OPTION_METRICS = 1 << 24,
        OPTION_LIST_METRICS = 1 << 25,
        OPTION_PASSES = 1 << 26,

        OPTION_REPEAT = 1ULL << 40,
        OPTION_PID_LIST = 1ULL << 41, /* -p takes several */
        OPTION_TIDS = 1ULL << 42,
        OPTION_PER_THREAD = 1ULL << 43,
        OPTION_ALL_CPUS = 1ULL << 44,
        OPTION_PER_CPU = 1ULL << 45,
        OPTION_INTERVAL_PRINT = 1ULL << 46,
        OPTION_INTERVAL_COUNT = 1ULL << 47,
        OPTION_SEPARATOR = 1ULL << 48,
        OPTION_DETAILED = 1ULL << 49,
        OPTION_NULL = 1ULL << 50,

        OPTION_UNIT = 1ULL << 56,
        OPTION_CGROUP = 1ULL << 57,
        OPTION_CGROUPS = 1ULL << 58,
        OPTION_CGROUP_EVENTS = 1ULL << 59,
        OPTION_SERVICES = 1ULL << 60,

        OPTION_SAVE = 1ULL << 35,
        OPTION_LOAD = 1ULL << 36,
        OPTION_FAIL_OVER = 1ULL << 37,
        OPTION_MARKDOWN = 1ULL << 38,
        OPTION_ADD_RUNS = 1ULL << 39,
        OPTION_JUDGE = 1ULL << 33,
        OPTION_FLOOR = 1ULL << 34,

        OPTIONS_OF_EVERY_VERB = OPTION_SOCKET | OPTION_HELP | OPTION_VERSION,
};

/* What was not given is NULL, 0 or false. */
struct options {
        uint64_t given;
        const char *verb;
        char **arguments; /* after the verb, and ended by NULL */
        size_t n_arguments;
        char **command;
        struct output_options output; /* where the report goes, and how it is shown */

        const char *save, *load, *fail_over, *judge, *floor, *folded, *trace;
        bool markdown, add_runs;

        const char *events, *cpus, *output_path, *user, *listen, *sysroot, *dtb, *socket;
        unsigned interval_ms, count, pid;
        const char *units, *cgroups, *cgroup_events;
        bool services;
        bool merge, reset, loop, names, json, help, version;
        const char *metrics;
        bool list_metrics, passes;

        const char *pids, *tids;
        unsigned repeat, detail;
        bool all_cpus, null;
        char *joined_events, *joined_metrics; /* hold the lists that were given in several pieces */
};

/* Whether the rest of the command line is a command, though no -- came before it. */
typedef bool starts_command_t(const struct options *so_far, char **words);

int options_parse(struct options *options, int argc, char **argv, starts_command_t *starts_command,
                  struct pmud_error *error);
void options_clear(struct options *options);

/* Fails for an option that was given and is not among `taken`. */
int options_check(const struct options *options, uint64_t taken, struct pmud_error *error);
void options_print_help(uint64_t taken);
/* The long name of the first of these options, for a message. */
const char *options_first_name(uint64_t bits);

/*
 * The events of a verb that takes them as its argument or with -e. Leaves `*events` alone if there are
 * none.
 */
int options_events(const struct options *options, const char **events, struct pmud_error *error);

/* Plain decimal digits, from `least` to `most`. `what` names the number in the error. */
int parse_number(const char *text, const char *what, uint64_t least, uint64_t most, uint64_t *ret,
                 struct pmud_error *error);

#define fail_usage(error, ...) pmud_fail(error, -EINVAL, "usage", __VA_ARGS__)

enum {
        EXIT_USAGE = 2, /* or a bad event */
        EXIT_NO_DAEMON = 3,
        EXIT_DENIED = 4,
        EXIT_BUSY = 5,
        EXIT_UNSUPPORTED = 6,
        EXIT_REGRESSION = 7, /* or another failure of diff's gate */
};

int exit_code(const struct pmud_error *error);
