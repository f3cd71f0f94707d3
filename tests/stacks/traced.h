/* Captures of a child, taken with ptrace(2), which gives the same registers as the recorder. */
#pragma once

#include "client/report/addresses.h"
#include "proto/stacks.h"
#include "tests/harness/harness.h"

struct traced {
        pid_t pid, tid; /* the thread that stopped last */
        struct address_space space;
        struct stack_capture capture;
        unsigned char bytes[STACK_BYTES_MAX];
};

/* Runs a shell command that executes subject.c, and takes a capture at its first stop. */
void traced_start(struct traced *ret, const char *command);
/* Takes a capture at the next SIGSTOP. */
void traced_continue(struct traced *traced);
/* Takes a capture after one instruction. False if this processor cannot. */
bool traced_step(struct traced *traced);
/* Takes a capture after so many microseconds. */
void traced_interrupt(struct traced *traced, unsigned us);
/* Ends the process, and keeps its address space. */
void traced_kill(struct traced *traced);
void traced_end(struct traced *traced);

const struct stack_frame *traced_stack(struct traced *traced);
/* "kill < inner:1001* < outer:1201 < ? < cut". A star marks an inlined frame; only the known lines are shown.
 */
const char *stack_text(const struct stack_frame *stack);
bool stack_is_whole(const struct stack_frame *stack);
/* The stack's text must contain `part`. */
#define check_whole(stack, part)                             \
        do {                                                 \
                const struct stack_frame *stack_ = (stack);  \
                check_contains(stack_text(stack_), part);    \
                if (!stack_is_whole(stack_))                 \
                        fail("cut: %s", stack_text(stack_)); \
        } while (0)
