/* The daemon's settings: pmud.conf(5) and the command line. */
#pragma once

#include "daemon/policy/policy.h"

/*
 * The default policy, changed as the text says. An error starts with "NAME:LINE: ", and leaves `ret` alone.
 */
int config_parse(struct policy *ret, FILE *file, const char *name, struct pmud_error *error);
/* With no path, the defaults. A file that is `optional` may be missing. */
int config_load(struct policy *ret, const char *path, bool optional, struct pmud_error *error);

/* Gives "all", users and @groups every right but `observe` and `other-processes`. */
int config_allow(struct policy *policy, const char *list, struct pmud_error *error);

#define ALLOWS_MAX 16

struct options {
        const char *socket, *config, *sysroot;
        const char *allows[ALLOWS_MAX];
        size_t n_allows;
        int no_switch, verbose, check_config, set_switches; /* true or false, in getopt's type */
        const char *switch_user;
        char **command; /* or NULL */
};

/* -1 to go on, else the exit status. */
int options_parse(struct options *options, int argc, char **argv);
/* The configuration file, and --allow on top. */
int options_policy(const struct options *options, struct policy *ret, struct pmud_error *error);
