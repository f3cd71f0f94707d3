/*
 * Shares the events of stat's metrics out among runs of the command, its "passes", so that none is
 * multiplexed. The daemon says what fits. A metric that fits by itself has all its events in one pass, even
 * where that counts an event twice. The events of -e are in the first.
 */
#pragma once

#include "client/pmuctl/metric_choice.h"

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
