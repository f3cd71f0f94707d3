/* What this folder's kinds share. Counters are "pending" from their opening until the grant. */
#pragma once

#include "daemon/kernel/perf.h"
#include "daemon/threads/threads.h"

struct pending {
        struct holding *holding;
        int parts[PMUD_MAX_EVENTS][N_GROUPS]; /* by group; but those of a sum of tracepoints from 0 on */
        struct leaders leaders; /* the first tells whether the thread has ended or called exec */
        bool inherit;           /* count the threads and children that it starts, too */

        /* For a running process: the folders in /proc of its thread and of the caller. */
        int target_folder, caller_folder;
        /* For a lease: whether the daemon is to map the counters' pages first, and the lease page's fds. */
        bool wants_premap;
        int writable_page, read_only_page;
};

/* NULL without memory. */
struct pending *pending_new(struct holding *holding);
/* Closes what has not been handed over. Takes NULL too. */
void pending_free(struct pending *pending);

/*
 * Opens the counters of an Open request on the holding's target, charges the holding and lists it. `finish`
 * (or NULL) is then called while the plan still exists. It returns as holding_kind.open does.
 */
int pending_open(struct pending *pending, struct exchange *exchange,
                 int (*finish)(struct pending *pending, const struct plan *plan, struct pmud_error *error));
/* Moves the counters' fds to the reply, and frees the rest. */
void pending_hand_over(struct pending *pending, struct exchange *exchange);

/* A grant must fail with this unless the thread still runs the program that asked. */
static inline int fail_thread_gone(struct pmud_error *error)
{
        return pmud_fail(error, -EACCES, "bad-answer",
                         "the thread has ended or called exec since it asked; ask again");
}

/*
 * Of a thread's pinned groups the kernel puts the older first. So a lease is safe from one that is forwarded
 * later, and this refuses it (-EBUSY) while there is an earlier one, which could push it out at any time.
 */
int forwarded_check_unpinned(struct broker *broker, const struct caller *caller, pid_t tid,
                             struct pmud_error *error);
