/*
 * Why a demand does not fit beside a load. The kernel only says yes or no, so this is worked out by asking it
 * about variations of the load. It is done for a refusal's message, and decides nothing.
 */
#pragma once

#include "daemon/policy/ledger.h"

struct shortage {
        unsigned needed, free; /* general counters */
        unsigned misfit;       /* the first event of the demand that does not fit */
        /* There are counters enough, but none that this event can use; or its filter register is taken. */
        bool conflict;
        /*
         * The demand would not fit with every lease and feed gone; and whether it would without the watchdog.
         */
        bool never, fits_without_watchdog;

        /* For each event of the load: how many of the counters that are short it holds. */
        unsigned held[LOAD_MAX];
        /* For each event of the load: the name of a wanted event whose fixed counter it holds, or NULL. */
        const char *holds_fixed_of[LOAD_MAX];
        unsigned held_by_demand; /* in a conflict: by the demand's own events before the misfit */
};

void shortage_explain(struct shortage *ret, const struct capacity *capacity, const struct load *load,
                      const struct demand *demand);
