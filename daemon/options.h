/* pmud's command line. */
#pragma once

#include "daemon/policy/policy.h"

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
