/* A region's slow spans, from the writer's side. Only the region's recorder (see region.c) calls these. */
#pragma once

#include "client/libpmud/cause.h"

struct keeper {
        struct pmud_slow_page *page;
        const struct pmud_region_page *spans;
        unsigned n_counters;
        uint64_t review_at;   /* the count of spans at which what is typical and slow is worked out again */
        uint64_t least_worst; /* the first counter of the least of the worst spans; 0 while there is room */
        uint64_t second;      /* of CLOCK_REALTIME, in which the last slow span ended */
        unsigned recent;      /* where that second's spans are */
};

/* Sets a keeper up for a region's page. */
void pmud_keeper_init(struct keeper *keeper, struct pmud_region_page *spans, unsigned n_counters);
/* For a clear of the region's page. */
void pmud_keeper_clear(struct keeper *keeper);
/* After a signal handler has jumped out of one of these calls. */
void pmud_keeper_repair(struct keeper *keeper);

/* The first counter's value above which the keeper must see a span. */
uint64_t pmud_keeper_limit(const struct keeper *keeper);
/*
 * Sees a span that has just been added to the region's page. `exact_time`: the clock needs no system call.
 */
void pmud_keeper_see(struct keeper *keeper, const struct roles *roles, const uint64_t *values,
                     const struct off_cpu *off, bool exact_time);
