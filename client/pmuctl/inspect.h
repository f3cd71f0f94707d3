/* The machine that --sysroot and --dtb choose, for the verbs that need no daemon. */
#pragma once

#include "client/pmuctl/options.h"
#include "events/names/names.h"

#define OPTIONS_OF_INSPECTION (OPTION_SYSROOT | OPTION_DTB | OPTION_JSON)

struct inspection {
        struct machine *machine;
        struct catalog *catalog;
};

/* Warnings go to stderr. */
int inspection_open(struct inspection *inspection, const struct options *options, struct pmud_error *error);
void inspection_close(struct inspection *inspection);
