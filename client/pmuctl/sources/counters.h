/*
 * Counters that follow a command, or a running thread, and its children. They are no lease: the kernel may
 * multiplex them or push them out, so each count comes with the share of the time that it covers. An event
 * has one part, which is a kernel event, for each kind of core. Ticks and uncore events have none.
 */
#pragma once

#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/child.h"
#include "client/pmuctl/sources/feed.h"
#include "client/pmuctl/sources/source.h"
#include "client/report/report.h"

/* What an event counted, and for how many ns it should have counted and did. */
struct count {
        uint64_t value, enabled, running;
        bool has_run;     /* since the open. An interval with no time at all then means that the task slept */
        uint64_t user_ns; /* its tasks' time in user mode, or 0 if that is not known */
};

struct command_counters {
        struct frame frame; /* the grant. Its first fd is the control socket, which tells of a revocation */
        const struct pmud_page_counter *events;
        size_t n_events;
        struct count totals[PMUD_MAX_EVENTS]; /* at the last read */
};

/* Checks the grant that `frame` has received, and fills in the rest. */
int command_counters_take_grant(struct command_counters *counters, struct pmud_error *error);
/* The daemon has closed its copies of the fds when this returns. */
int command_counters_give_back(const struct command_counters *counters, struct connection *connection,
                               struct pmud_error *error);

/* For how long the tasks that they count have been on a CPU since the open. UINT64_MAX if that is unknown. */
uint64_t command_counters_ran_ns(const struct command_counters *counters);

/* Stops the counters, so that children which outlive the command add nothing. */
void command_counters_stop(const struct command_counters *counters);

/* Call it after a read. Revoked counters hold only a part of the count. */
bool command_counters_were_revoked(const struct command_counters *counters);

/* Adds to each event's count what it has counted since the last read. */
int command_counters_read(struct command_counters *counters, struct count counts[PMUD_MAX_EVENTS],
                          bool is_last, struct pmud_error *error);
/* The part of the time that the count covers, from 0 to 1. */
double count_share(const struct count *count);

/* The CPU time of a target since the open, as far as it is known. It starts as zeros. */
struct coverage {
        uint64_t counted_ns, missed_ns;
};

/*
 * Takes each reading's counts. Makes them partial if `user_ns`, the time in user mode that the kernel has
 * charged their tasks since the open, shows that the counters have missed a process.
 */
void coverage_check(struct coverage *coverage, struct count counts[PMUD_MAX_EVENTS], uint64_t user_ns);

/* Subscribes to the uncore events among a grant's, if there are any. The caller closes `uncore` in any case.
 */
int uncore_feed_open(struct feed_delta *uncore, const struct pmud_page_counter *events, size_t n_events,
                     const struct source *source, struct pmud_error *error);

/*
 * Adds a row for each event of a grant. Without `counts` the target's were not counted. Without `uncore`
 * the rows that are the same for every target, of ticks and uncore events, are left out.
 */
int add_event_rows(const struct target *target, const struct pmud_page_counter *events, size_t n_events,
                   const struct count *counts, const struct feed_delta *uncore, const struct source *source,
                   struct pmud_error *error);

/* threads.c: the threads of running processes, each with such counters. */
#define THREADS_MAX 16384

struct thread {
        pid_t pid, tid;
        struct command_counters *counters;    /* NULL once they have been closed */
        struct count counts[PMUD_MAX_EVENTS]; /* read, and not yet reported */
        char name[PMUD_MAX_NAME + 1];
        uint64_t found_ns; /* when a new thread was found, in CLOCK_MONOTONIC; 0 once it is reported */
        bool is_listed;
        bool may_be_cloning; /* since before it had counters, so that the new thread would lack them */
};

/* Set the first three fields, and zero the rest. */
struct threads {
        struct connection *connection;
        const char *events;
        bool inherit;         /* their counters pass to the threads and children that they start */
        struct thread *items; /* by tid, but for those that have just been added */
        size_t count;
};

/* Adds one thread. -ESRCH if it has ended. */
int threads_add(struct threads *threads, pid_t pid, pid_t tid, struct pmud_error *error);

/*
 * Adds a process's threads that have no counters yet, and closes those of threads that have ended. Returns
 * how many were new.
 */
int threads_update(struct threads *threads, pid_t pid, struct pmud_error *error);

/* Adds inheriting counters to a process, so that each thread that it has or will have is counted once. */
int threads_cover(struct threads *threads, pid_t pid, struct pmud_error *error);
/* Call it now and then afterwards. True if a thread has appeared that may have no counters after all. */
bool threads_may_lack_one(struct threads *threads, pid_t pid);
/* Whether those of that process have children. True also if that is not known. */
bool threads_have_children(const struct threads *threads, pid_t pid);

/* Reads all, and adds to their `counts`. The last read stops them first. */
int threads_read(struct threads *threads, bool is_last, struct pmud_error *error);
/* Empties their `counts`, and forgets the threads whose counters are closed. */
void threads_reset(struct threads *threads);
bool threads_were_revoked(const struct threads *threads);
void threads_clear(struct threads *threads);

/* The process of a thread; 0 if there is no such thread. */
pid_t thread_process(pid_t tid);
/* Not ended, and no zombie. */
bool thread_is_alive(pid_t pid, pid_t tid);
/* Changes with the thread's users, groups and dumpability. 0 once it is ending. */
uint64_t thread_privileges(pid_t pid, pid_t tid);
