/*
 * The recorder's tables: what the daemon's BPF program keeps for the threads of one process with scopes. Only
 * that process maps them, so a scope reads its own thread's entry with plain loads. The BPF program includes
 * this too. A process that writes to a table spoils only its own figures. All times are CLOCK_MONOTONIC of
 * the first time namespace.
 *
 * A table is an array of entries. A process starts with one, and gets another, larger one when a thread finds
 * no room. The program gives a thread an entry at its first page fault or return to a CPU, and frees it at
 * the thread's end. The entry is in any one of the tables, among the RECORDER_PROBES that follow each other,
 * around the table's end, from the one with the number `tid % n_entries`. It never moves.
 *
 * When the recorder stops, however that comes about, the kernel first sets `tid` to RECORDER_STOPPED in every
 * entry and then raises `sequence`. So a reader checks `tid` only when `sequence` has changed.
 */
#pragma once

#include <linux/types.h>

#define RECORDER_TABLES 5 /* that a process can have */
#define RECORDER_ENTRIES(table) (64u << 2 * (table))
#define RECORDER_PROBES 16
#define RECORDER_WAITS 8
#define RECORDER_SHORT_NS 20000 /* a wait that is shorter is only in the totals */
#define RECORDER_FILE_NS 100000
#define RECORDER_NO_CALL (-1)
#define RECORDER_STOPPED 0xffffffffu

/* With its low bits at 0, `sequence` can stand for a ring's head, so the readers of rings serve here too. */
#define RECORDER_STEP 1024

/*
 * A thread that woke another, or had its CPU. Of one that belongs to another user, or to another PID
 * namespace, there is only a token: a random number, which the daemon resolves for a viewer.
 */
struct recorder_thread {
        __u32 pid, tid; /* in the process's PID namespace. Both are 0 for a token, and all is 0 for nobody */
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

/*
 * One time off the CPU. The thread was blocked until `woken_ns`, and ready to run from then to `back_ns`.
 * From Linux 6.18, a thread that is woken under a CPU limit runs to the end of its system call, and is
 * throttled there. That makes two waits, a few microseconds apart.
 */
struct recorder_wait {
        __u64 left_ns, woken_ns, back_ns;
        __u64 throttled_ns; /* the part of being ready in which a cgroup's CPU limit held it back */
        __u64 cgroup;       /* the id of that cgroup, which is its directory's inode number, or 0 */
        __u64 argument;     /* the system call's first: an fd, or the address of a lock */
        __u32 inode; /* the lower bits of that fd's inode number, if it blocked for RECORDER_FILE_NS; or 0 */
        __s16 call;  /* the number of the system call in which it blocked */
        __u16 flags;
        struct recorder_thread waker, rival;
};

/* Of the cgroups above a thread that have a CPU limit, the nearest so many count. */
#define RECORDER_LIMITS 3

/* What a thread says about a span in which something was captured. proto/stacks.h defines the terms. */
struct span_note {
        __u64 span;          /* the same in all notes of one span, and in no other's of the process; or 0 */
        __u64 region;        /* the offset of its region's page in the file */
        __u32 first, end;    /* the numbers of its captures on this thread, without `end` */
        __u32 n_earlier;     /* how many captures its earlier pieces had */
        __u16 kind;          /* enum span_note_kind */
        __u16 running_cause; /* enum pmud_cause: the largest cause for which the thread was running */

        /* The rest is 0 for a piece. These two are as in the span that its region may keep. */
        __u64 time_ns, length;
        __u64 end_ns; /* in CLOCK_MONOTONIC; 0 if it was paused when it ended */
        /* The shares of a slow span's excess that were lost within it, in ticks. `running` is that cause's.
         */
        __u64 blocked, faults, running;
};

enum span_note_kind {
        SPAN_NOTE_PIECE, /* a task's span has been paused, and a later note may end it */
        SPAN_NOTE_FIRST, /* it has ended as one of its region's first spans, which the viewer judges */
        SPAN_NOTE_SLOW,
};

#define RECORDER_NOTES 4

/* The part of an entry that is in use only while a viewer takes the process's stacks. */
struct recorder_watch {
        /* While either is not 0, the thread's scopes begin in the library. */
        union {
                struct {
                        __u16 is_watched; /* set by the program; the thread clears it once `seen_ns` is old */
                        __u16 is_due;     /* the thread's own */
                };
                __u32 needs_library;
        };

        /* Written by the program. */
        __u32 n_captures; /* the number of the next; it also rises for one that was lost */
        __u64 seen_ns;    /* at each sample, and each time that the thread leaves or gets a CPU */
        __u32 n_notes_sent;

        /* Written by the thread. It fills a note, and then raises `n_notes`. */
        __u32 n_notes;
        __u64 capture_from_ns; /* when the first of its open spans becomes long; 0 if none is open */
        struct span_note notes[RECORDER_NOTES]; /* the newest is at (n_notes - 1) % RECORDER_NOTES */
};

struct recorder_entry {
        /*
         * It rises by RECORDER_STEP each time that the thread leaves a CPU or comes back to one. Apart from
         * `faults` and `interrupts`, an entry changes only while its thread is off the CPU.
         */
        __u32 sequence;
        __u32 tid; /* in the process's PID namespace; 0 in a free entry */

        /* Totals, from any start. */
        __u64 switches, faults, interrupts;
        __u64 preempted_ns; /* ready and not running, without `throttled_ns` */
        __u64 throttled_ns; /* ready, and held back by a CPU limit */
        __u64 running_ns;   /* the kernel's own figure, as of `back_ns` */
        __u64 back_ns;

        __u64 n_waits; /* that have been kept so far; the newest is at (n_waits - 1) % RECORDER_WAITS */
        struct recorder_wait waits[RECORDER_WAITS];
        /*
         * A time-out may cut one wait into more than are kept, as that of Python's global lock does every 5
         * ms. This is the time blocked in those just before the oldest, that had its call and were ended by
         * no thread.
         */
        __u64 blocked_before_ns;

        /*
         * The wait that is going on. Some kernels now and then run no hook at a thread's return to its CPU.
         * The thread then finds `left_ns` later than `back_ns`, and the totals are stale until its next
         * return. If no hook ran when it left, the program works that time out at the return.
         */
        struct recorder_wait pending;

        /* For the program alone. */
        __u32 throttled_us[RECORDER_LIMITS]; /* each limit's total when the thread became ready */
        __u32 running_behind_ns;             /* by how much `running_ns` is less than the kernel's figure */
        __u32 waker_cpu, padding;

        struct recorder_watch watch;
};
