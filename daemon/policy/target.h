/*
 * A target is what is counted. Each kind has a file in daemon/broker/ (target_*.c) that opens and grants its
 * counters; but for CPUs, which are counted by feeds.
 */
#pragma once

#include "base/cpus.h"

enum target_kind {
        TARGET_THREAD,  /* a lease: pinned counters, entered in the ledger, which the thread reads itself */
        TARGET_COMMAND, /* the program that a thread execs next, and its children; the kernel may multiplex */
        TARGET_PROCESS, /* a thread of a process that is running already; otherwise as a command */
        TARGET_FORWARDED, /* the thread or child that a program's own perf_event_open names */
        TARGET_CPUS,      /* a feed: whatever runs there, or the sockets that they belong to */
        TARGET_CGROUPS,   /* CPUs, with their counts split by cgroup: see daemon/cgroups/ */
};

struct target {
        enum target_kind kind;
        pid_t tid;        /* 0 for CPUs, and for a dry run on behalf of no particular thread */
        struct cpus cpus; /* where the thread could run when it asked; a feed's CPUs, or empty for all */
        pid_t pid;        /* of a running process; otherwise 0, and the thread is the holder's own */
};
