/* The command line. Options go before or after the verb, and each verb says which it takes. */
#pragma once

#include "base/error.h"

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
        OPTION_LOOP = 1 << 23,
        OPTION_METRICS = 1 << 24,
        OPTION_LIST_METRICS = 1 << 25,
        OPTION_PASSES = 1 << 26,

        OPTIONS_OF_EVERY_VERB = OPTION_SOCKET | OPTION_HELP | OPTION_VERSION,
};

/* What was not given is NULL, 0 or false. */
struct options {
        unsigned given;
        const char *verb;
        char **arguments; /* after the verb, and ended by NULL */
        size_t n_arguments;
        char **command;
        FILE *out; /* where the report goes */

        const char *events, *cpus, *output, *user, *listen, *sysroot, *dtb, *socket;
        unsigned interval_ms, count, pid;
        bool merge, reset, histogram, loop, names, json, help, version;
        const char *metrics;
        bool list_metrics, passes;
};

int options_parse(struct options *options, int argc, char **argv, struct pmud_error *error);
void options_clear(struct options *options);

/* Fails for an option that was given and is not among `taken`. */
int options_check(const struct options *options, unsigned taken, struct pmud_error *error);
void options_print_help(unsigned taken);

/*
 * The events of a verb that takes them as its argument or with -e. Leaves `*events` alone if there are
 * none.
 */
int options_events(const struct options *options, const char **events, struct pmud_error *error);

/* Plain decimal digits, from `least` to `most`. `what` names the number in the error. */
int parse_number(const char *text, const char *what, uint64_t least, uint64_t most, uint64_t *ret,
                 struct pmud_error *error);

#define fail_usage(error, ...) pmud_fail(error, -EINVAL, "usage", __VA_ARGS__)
