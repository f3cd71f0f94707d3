/*
 * Counters that follow a command and its children. They are no lease: the kernel may multiplex them or push
 * them out, so each count comes with the share of the time that it covers. An event has one part, which is a
 * kernel event, for each kind of core. Ticks and uncore events have none.
 */
#pragma once

#include "client/pmuctl/ask.h"
#include "client/pmuctl/child.h"
#include "client/report/report.h"

struct command_counters {
        struct frame frame; /* the grant and its fds */
        bool has_line;      /* the first fd is a socket, on which the daemon tells of a revocation */
        Pmud__Wire__Event **events;
        size_t n_events;
};

/* Forks the command, which asks for its own counters and is then held. The caller clears `frame`. */
int command_counters_open(struct command_counters *counters, struct child *child,
                          const struct options *options, const char *events, struct pmud_error *error);

/* Stops the counters, so that children which outlive the command add nothing. */
void command_counters_stop(const struct command_counters *counters);

/* Ask once they are stopped. If so, they hold only a part of the count. */
bool command_counters_were_revoked(const struct command_counters *counters);

/* Sets the row's count and share from the parts of one event. */
int command_counters_read(const struct command_counters *counters, size_t event, struct row *row,
                          struct pmud_error *error);

/* Whether the kernel will detach the counters as it execs this program: a setuid one, say. */
bool exec_detaches_counters(const char *program);
