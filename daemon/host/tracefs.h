/*
 * Finds the tracepoints behind `interrupts` and `softirqs`. They come from a fixed table, so no
 * client can name one.
 *
 * Their ids are in tracefs, which only root may read. The service does not run as root, so `pmud
 * --set-switches`, which does, leaves it a copy of those few ids.
 */
#pragma once

#include "daemon/policy/tracepoints.h"

struct tracefs {
        struct tracepoints found;
        /*
         * Closing the last event of a tracepoint sleeps for RCU grace periods, and so would the end of a
         * lease. The daemon therefore keeps a disabled one on each.
         */
        int kept[N_TRACED * SUM_PARTS_MAX];
        unsigned n_kept;
};

/* Fills `found`, unless an earlier call has. `event` is the name for an error. */
int tracefs_load(struct tracefs *tracefs, const char *event, struct pmud_error *error);
void tracefs_close(struct tracefs *tracefs);

/* As root: makes that copy. It does nothing if tracefs is not mounted. */
int tracefs_copy_ids(struct pmud_error *error);
