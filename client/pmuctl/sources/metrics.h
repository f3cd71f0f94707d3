/* Which events a source must count for the metrics of -M. pmuctl evaluates them; the daemon only counts. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/report.h"
#include "events/names/names.h"

/* The machine that --sysroot and --dtb choose, or else this one, with the names of its events. */
struct inspection {
        struct machine *machine;
        struct catalog *catalog;
};

/* Warnings go to stderr. */
int inspection_open(struct inspection *inspection, const struct options *options, struct pmud_error *error);
void inspection_close(struct inspection *inspection);

/* It starts as zeros, and without -M its list stays empty. */
struct metric_choice {
        struct inspection inspection;
        struct metric_request request;
        struct metric_list list;
};

int metric_choice_open(struct metric_choice *choice, const struct options *options, enum metric_target target,
                       struct pmud_error *error);
void metric_choice_close(struct metric_choice *choice);

/* Fails with the first metric's reason if none of them can be had. */
int metric_choice_require(const struct metric_choice *choice, struct pmud_error *error);

/*
 * Writes one list: `events`, which may be NULL, and then each input that those do not include. The time is
 * among them, as `ticks`, only `with_ticks`.
 */
int metric_choice_events(const struct metric_choice *choice, const char *events, bool with_ticks,
                         char list[EVENT_LIST_MAX + 1], struct pmud_error *error);

/* -EBUSY if the daemon has too few counters for a lease of these events; 0 for any other answer. */
int check_room(const struct options *options, const char *events, struct pmud_error *error);

/*
 * Shares the events of stat's metrics out among runs of the command, its "passes", so that none is
 * multiplexed. The daemon says what fits. A metric that fits by itself has all its events in one pass, even
 * where that counts an event twice. The events of -e are in the first.
 */
#define PASSES_MAX 64

struct pass {
        const struct event *events[PMUD_MAX_EVENTS];
        size_t n_events;
};

/* It starts as zeros. */
struct passes {
        struct event_list typed;
        struct event_list details; /* those of -d, if the caller wants them shared out too */
        struct pass list[PASSES_MAX];
        size_t count;
};

/* Without --passes, fails if one pass is not enough. */
int passes_plan(struct passes *passes, const struct metric_choice *choice, const struct options *options,
                struct pmud_error *error);
void passes_clear(struct passes *passes);

/* The list of one pass's events, for the daemon. */
void passes_events(const struct passes *passes, size_t number, const struct options *options,
                   char list[EVENT_LIST_MAX + 1]);
