/*
 * The stream in which the recorder sends a viewer the stacks of the processes that it watches. The BPF
 * program includes this too.
 *
 * A span becomes "long" at a time that its thread writes into its entry at the begin. A "capture" is a sample
 * of a thread whose span is long, or a wait at whose end the span is long. A thread's captures are numbered.
 * Only at its end is it known whether a span was slow. If so, the thread leaves a "note" in its entry, with
 * the numbers of the span's captures, and the recorder passes that on. So a note follows its captures.
 *
 * Stack bytes, registers, waits and notes all come from memory that the process can write.
 */
#pragma once

#include <stdbool.h>

#include "proto/recorder.h"

#define STACK_BYTES_MAX (32 << 10) /* from the stack pointer upwards */
#define STACK_REGISTERS 33
/* A span of 2 ms gets a sample, if it is long after its first half millisecond. */
#define STACK_SAMPLE_NS 1500000
#define STACK_RING_SIZE (8 << 20)
/*
 * An urgent record wakes the viewer, unless one did so this recently. Any record does when it fills a quarter
 * of the ring.
 */
#define STACK_WAKE_NS 10000000

enum stack_record_kind {
        STACK_SAMPLE, /* a struct stack_capture */
        STACK_WAIT,   /* the same. Only a wait that blocked has registers and bytes, if there was room to keep
                         them */
        STACK_NOTE,   /* a struct stack_note */
        STACK_LOST,   /* only a head: so many notes were overwritten, or found no room */
        STACK_REFUSED, /* only a head: the viewer may no longer debug the process, and gets no captures of it
                        */
};

struct stack_record {
        __u32 kind;
        __u32 tid;    /* in its process's PID namespace */
        __u64 file;   /* the id of the process's region file, as the viewer gave it */
        __u32 number; /* of a capture; or the count of what was lost */
        __u32 flags;
};

enum {
        STACK_IN_FAULT = 1 << 0, /* the kernel was handling a page fault of the thread's own code */
};

/* `n_bytes` of the stack follow it. */
struct stack_capture {
        struct stack_record head;
        __u32 n_bytes;
        __s32 call; /* of a sample: the system call that the thread was in, or RECORDER_NO_CALL */
        struct recorder_wait wait; /* a sample has only `left_ns` and `back_ns`, which are its time */
        /*
         * The start of the kernel's struct pt_regs for the thread's own code, which is user_regs_struct in
         * <sys/user.h>: 21 words on x86-64, 33 on arm64 and 32 on RISC-V. The others are 0.
         */
        __u64 registers[STACK_REGISTERS];
};

struct stack_note {
        struct stack_record head;
        struct span_note note;
};

/*
 * Whether the viewer must read a record soon, since it needs the process's mappings or fds as they were.
 * Others wait for its next report: each wake-up interrupts the watched thread.
 */
static inline __attribute__((always_inline)) bool stack_record_is_urgent(const struct stack_record *record)
{
        const struct stack_capture *capture = (const void *)record;
        const struct stack_note *noted = (const void *)record;

        if (record->kind == STACK_WAIT)
                return capture->wait.flags & RECORDER_WAIT_BLOCKED;
        return record->kind != STACK_NOTE || noted->note.kind != SPAN_NOTE_SLOW || noted->note.blocked > 0;
}
