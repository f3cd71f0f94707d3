/*
 * The recorder's table: what the daemon's BPF program keeps for the threads of one process with scopes. Only
 * that process maps it, so a scope reads its own thread's entry with plain loads. The BPF program includes
 * this too.
 *
 * The program keeps its own copy of all that it relies on, since the process can write here. All times are
 * CLOCK_MONOTONIC of the first time namespace.
 *
 * The program gives each thread an entry at its first context switch or fault, and frees it at the thread's
 * end. A thread's entry is one of the RECORDER_PROBES that follow each other, around the table's end, from
 * the one with the number `tid % n_entries`.
 */
#pragma once

#include <linux/types.h>

#define RECORDER_WAITS 8
#define RECORDER_PROBES 32
#define RECORDER_NO_CALL (-1)

/*
 * A thread that woke another, or had its CPU. Of one that belongs to another user, or lies outside the
 * process's PID namespace, there is only a token, which the daemon resolves for a viewer.
 */
struct recorder_thread {
        __u32 pid, tid; /* in the process's PID namespace. Both are 0 for none, or for a token */
        union {
                char name[16];
                __u64 token;
        };
};

enum {
        RECORDER_WAIT_BLOCKED = 1 << 0,      /* the thread left its CPU to wait; otherwise it was preempted */
        RECORDER_WAIT_IN_FAULT = 1 << 1,     /* it blocked in a page fault */
        RECORDER_WAIT_BY_INTERRUPT = 1 << 2, /* a timer or a device woke it, and no thread */
};

/* One time off the CPU. The thread was blocked until `woken_ns`, and ready to run from then to `back_ns`. */
struct recorder_wait {
        __u64 left_ns, woken_ns, back_ns;
        __u64 throttled_ns; /* the part of being ready in which a cgroup's CPU limit held it back */
        __u64 cgroup;       /* the id of that cgroup, or 0 */
        __u64 argument;     /* the system call's first: an fd, or the address of a lock */
        __s32 call;         /* the number of the system call in which it blocked */
        __u32 flags;
        struct recorder_thread waker, rival;
};

struct recorder_entry {
        /*
         * It rises by RECORDER_STEP each time that the thread comes back to a CPU. Apart from `faults` and
         * `interrupts`, an entry changes only while its thread is off the CPU.
         */
        __u32 sequence;
        __u32 tid; /* in the process's PID namespace; 0 in a free entry */

        /* Totals, from any start. */
        __u64 switches, faults, interrupts;
        __u64 preempted_ns,
                throttled_ns; /* ready and not running: the second under a CPU limit, the first else */
        __u64 running_ns;     /* the kernel's own figure, as of `back_ns` */
        __u64 back_ns;

        __u64 n_waits; /* that have been kept so far; the newest is at (n_waits - 1) % RECORDER_WAITS */
        struct recorder_wait waits[RECORDER_WAITS];
};

/* With its low bits at 0, `sequence` can stand for a ring's head, so the readers of rings serve here too. */
#define RECORDER_STEP 1024
