/*
 * The memory that the daemon shares with the BPF program for stacks. No client ever gets it.
 *
 * A "viewer" is a connection that has a stream of stacks, and a "watch" is one viewer's interest in one
 * process.
 */
#pragma once

#include "daemon/recorder/state.h"
#include "proto/stacks.h"

#define VIEWER_SLOTS 64 /* slot 0 is not used */
#define WATCHES_MAX 4   /* of one process */
#define WATCHING_CPUS 4096
#define BLOCKED_THREADS_MAX 512 /* whose stacks are kept for one viewer */
#define COPY_STEP 4096          /* the smallest size of a page */

/* The addresses in it are those of the viewer's /proc/PID/mem, which the daemon keeps open meanwhile. */
struct process_watch {
        __u64 file;       /* the id of the region file */
        __u64 mm, opener; /* the process's memory, and the credentials with which the viewer opened it */
        __u32 viewer;     /* its slot; 0 while the watch is not in force */
        __u32 n_lost;     /* notes that the viewer has not been told of */
        __u32 is_refused; /* the last capture was, and the viewer has been told */
};

struct process_watches {
        __u32 tgid;     /* 0 if nobody watches */
        __u64 since_ns; /* when the first viewer began */
        struct process_watch watches[WATCHES_MAX];
};

/* What the program makes of an fd that a viewer has sent. */
enum proof {
        PROOF_FORGED, /* it is no /proc/PID/mem that this user has opened for reading */
        PROOF_STALE,  /* it is of another process, or from before an exec */
        PROOF_DENIED, /* its opener may no longer debug the process */
        PROOF_32_BIT,
        PROOF_GOOD,
};

struct watching {
        struct process_watches processes[PROCESS_SLOTS]; /* by the process's slot in struct recorder_state */
        __u64 woken_ns[VIEWER_SLOTS];
        struct process_watch proven; /* has `mm` and `opener` of the last good proof */
        struct watching_cpu {
                __u8 is_used;    /* a watched thread has run here */
                __u8 is_sampled; /* the interrupt that is going on has taken a sample */
        } __attribute__((aligned(64))) cpus[WATCHING_CPUS];
};

/*
 * Where a capture is put together. Each viewer has an array of them, so nobody's bytes can reach another
 * viewer: BLOCKED_THREADS_MAX for threads that are waiting, and then one for each CPU.
 */
struct scratch {
        __u32 tid;      /* of the blocked thread; 0 if it is free */
        __u64 switches; /* that thread's, which tells one of its waits from another */
        struct stack_capture capture;
        __u8 bytes[STACK_BYTES_MAX + COPY_STEP]; /* the verifier cannot see that no step passes the limit */
};
