/*
 * A target of `pmuctl stat` is a few steps, in a file of its own here and a line in the table of
 * verbs/stat.c. A "run" opens it, counts until the end, and closes it; -r and --passes make several runs. A
 * run ends with the command, if there is one, and otherwise at Ctrl-C or with the target.
 */
#pragma once

#include "client/pmuctl/child.h"
#include "client/pmuctl/options.h"
#include "client/report/report.h"

struct stat_run {
        const struct options *options;
        const char *events;
        struct child child; /* the command, if there is one. It is held until the target has been started */

        /* What a `read` covers: the time since the one before, or since the start. */
        uint64_t elapsed_ns, ticks;
        bool is_over; /* this `read` is the last */
};

/* `self` is `size` bytes that start as zeros. */
struct stat_target {
        uint64_t options;            /* any of these chooses it */
        const char *software_events; /* counted when none are named, beside cycles and instructions */
        bool forks_command;          /* in `open`; for the other targets it is forked before that */
        size_t size;

        int (*open)(void *self, struct stat_run *run, struct pmud_error *error);
        /* Just before the time starts. May be NULL, if counting began in `open`. */
        int (*start)(void *self, struct pmud_error *error);
        /* An fd that polls readable when it is time to ask again; -1 once the target has ended. May be NULL.
         */
        int (*watch)(void *self);
        /*
         * Adds rows, with their ratios, for what was counted since the `read` before. Metrics are then worked
         * out for each `struct target` that the rows have.
         */
        int (*read)(void *self, const struct stat_run *run, struct report *report, struct pmud_error *error);
        /* Also after an `open` that failed. */
        void (*close)(void *self);
};

extern const struct stat_target stat_cgroups, stat_command, stat_cpus, stat_process;
