/*
 * A "forwarded" counter is one that a program asked for with its own perf_event_open, under `pmuctl run`. It
 * is in no ledger, and in quotas and totals it counts as one lease.
 *
 * The program ends it with close(2) and tells nobody, and a copy of its fd here would keep it on the PMU. So
 * the daemon keeps only an epoll that has the counter in it. That holds no reference, and the kernel takes
 * the counter out when its last fd or mapping goes. A "sweep" ends the holdings whose epolls are empty.
 */
#pragma once

#include "daemon/store/holding.h"

#define SWEEP_MANY 1024 /* holdings in one sweep: some milliseconds */

struct forwarded {
        struct holding holding;
        bool is_tracked; /* the rest is set only then */
        TAILQ_ENTRY(forwarded) link;
        int epoll;
        bool pinned;
};

extern const struct holding_kind forwarded_kind;

/* NULL for any other holding. */
static inline struct forwarded *forwarded_of(const struct holding *holding)
{
        return holding && holding->kind == &forwarded_kind ? (struct forwarded *)holding : NULL;
}

/* Takes the epoll if it succeeds. Once it is granted too, the holding ends by itself. */
int forwarded_track(struct forwarded *forwarded, int *epoll, bool pinned);
/* Looks at so many, those first that have waited longest. */
void forwarded_sweep(struct broker *broker, unsigned most);

/*
 * Of a thread's pinned groups the kernel puts the older first. So a lease is safe from one that is forwarded
 * later, and this refuses it (-EBUSY) while there is an earlier one, which could push it out at any time.
 */
int forwarded_check_unpinned(struct broker *broker, const struct caller *caller, pid_t tid,
                             struct pmud_error *error);
