/* The threads of running processes, each with counters from the daemon. */
#pragma once

#include "client/pmuctl/sources/counters.h"

#define THREADS_MAX 16384

struct thread {
        pid_t pid, tid;
        struct command_counters *counters;    /* NULL once they have been closed */
        struct count counts[PMUD_MAX_EVENTS]; /* read, and not yet reported */
        char name[PMUD_MAX_NAME + 1];
        uint64_t found_ns; /* of one that began during the run, until it has been reported; CLOCK_MONOTONIC */
        bool is_listed;
};

/* It starts as zeros, but for the first three. */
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
