/*
 * Counters that follow a command, or a running thread, and its children. They are no lease: the kernel may
 * multiplex them or push them out, so each count comes with the share of the time that it covers. An event
 * has one part, which is a kernel event, for each kind of core. Ticks and uncore events have none.
 */
#pragma once

#include "client/pmuctl/ask.h"
#include "client/pmuctl/child.h"
#include "client/report/report.h"

/* What an event counted, and for how many ns it should have counted and did. */
struct count {
        uint64_t value, enabled, running;
        bool has_run; /* at some time since the start, so that no time at all means that it slept */
};

struct command_counters {
        struct frame frame; /* the grant and its fds */
        bool has_line;      /* the first fd is a socket, on which the daemon tells of a revocation */
        const struct pmud_page_counter *events;
        size_t n_events;
        struct count totals[PMUD_MAX_EVENTS]; /* at the last read */
};

/* Forks the command, which asks for its own counters and is then held. The caller clears `frame`. */
int command_counters_open(struct command_counters *counters, struct child *child,
                          const struct options *options, const char *events, struct pmud_error *error);

/* Checks the grant that `frame` has received, and fills in the rest. */
int command_counters_take_grant(struct command_counters *counters, struct pmud_error *error);
/* Has the daemon close its copies of the fds before this returns. */
int command_counters_give_back(const struct command_counters *counters, struct connection *connection,
                               struct pmud_error *error);

/* Whether any task that they count has been on a CPU since they were opened. */
bool command_counters_have_run(const struct command_counters *counters);

/* Stops the counters, so that children which outlive the command add nothing. */
void command_counters_stop(const struct command_counters *counters);

/* Ask after a read. If so, they hold only a part of the count. */
bool command_counters_were_revoked(const struct command_counters *counters);

/* Adds to each event's count what it has counted since the last read. */
int command_counters_read(struct command_counters *counters, struct count counts[PMUD_MAX_EVENTS],
                          bool is_last, struct pmud_error *error);
/* As in struct row. */
double count_share(const struct count *count);

/* Whether the kernel will detach the counters as it execs this program: a setuid one, say. */
bool exec_detaches_counters(const char *program);
