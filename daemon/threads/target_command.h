/*
 * A command's counters, for `pmuctl stat`. pmuctl forks, and the child asks for them just before it execs the
 * command. They start at that exec and follow every child. They are not pinned and not in the ledger, so they
 * yield to leases and feeds, and the kernel multiplexes them. In quotas and totals they count as one lease.
 *
 * Nothing in a stopped counter shows that it was stopped early. So only a client that asks for a "line" can
 * have its counters revoked: that is a socket, on which the daemon sends a byte before it stops them. The
 * holding ends when the client closes the line. Without a line the daemon keeps no counter, and the holding
 * ends with the process that asked.
 */
#pragma once

#include "daemon/store/holding.h"

struct command {
        struct holding holding;
        bool has_line;
        int end_fd; /* the daemon's end of the line, or else the process's pidfd */
        sd_event_source *end;
        int *counters; /* the daemon's copies of their fds */
        size_t n_counters;
};

extern const struct holding_kind command_kind, process_kind;

/* NULL for any other holding. */
static inline struct command *command_of(const struct holding *holding)
{
        return holding && (holding->kind == &command_kind || holding->kind == &process_kind)
                       ? (struct command *)holding
                       : NULL;
}

struct pending;

/* Hands out the pending counters, with a line if one is wanted. */
int command_grant(struct pending *pending, Pmud__Wire__Grant *grant, struct frame *reply,
                  struct pmud_error *error);

/* Both take the fd if they succeed. Once it is watched, the holding ends by itself. */
int command_keep_counter(struct command *command, int *fd);
int command_watch(struct command *command, int *end_fd);
