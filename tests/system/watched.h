/* A process whose stacks a case takes. It has no library, and writes its entry by itself. */
#pragma once

#include "client/pmuctl/sources/stack_stream.h"
#include "tests/system/tables.h"

#define MARK "on the stack"
#define ENOUGH 10

/* In shared memory. The target runs rounds, each of which is a span that sleeps and spins below MARK. */
struct target_control {
        void (*action)(void); /* the target runs it after a round, and clears it */
        uint64_t long_from_ns;
        uint32_t n_rounds, n_captures;
        bool is_watched;
};

/* What a stream has brought. */
struct seen {
        unsigned captures, marked_samples, marked_waits, samples_in_call, samples_in_fault, notes, lost,
                refusals, gaps;
        uint32_t next_number;
        uint64_t last_span;
};

extern volatile struct target_control *target;
extern int target_memory; /* the fd of `target`, for a program that it execs */
extern pid_t target_pid;
extern uint64_t target_file;

/* Unless an array's address is used, clang stores only the elements that are read, even of a volatile one. */
static inline void keep_on_stack(const char *array)
{
        __asm__ volatile("" : : "r"(array) : "memory");
}

/* For the target. */
extern volatile struct recorder_entry *entry;
void spin_for(uint64_t ns);
void run_round(void);
void *run_rounds(void *unused);
void share_file(void);
void be_debuggable(void);

/* With NULL it has the caller's user. */
void start_target(uid_t *user);
void await_rounds(unsigned count);
void have_target(void (*action)(void));
/* The id of the process's newest file. */
uint64_t file_of(pid_t pid);

struct stack_stream *open_stream(void);
struct stack_stream *watch_target(void);
/* Checks the records that wait, and adds them up. */
struct seen *take(struct seen *seen, struct stack_stream *stream);
void check_captures_come(struct stack_stream *stream);
/* Returns how often it was told of a refusal. */
unsigned check_no_capture_comes(struct stack_stream *stream);

/* Waits until the stream says that it should be read, and fails after `end_ns`. */
void await_records(const struct stack_stream *stream, uint64_t end_ns);

#define take_until(seen, stream, condition)                                                    \
        for (uint64_t end = clock_ns(CLOCK_MONOTONIC) + PATIENCE_MS * NS_PER_MS; !(condition); \
             take(seen, stream))                                                               \
        await_records(stream, end)

/* Returns the ring's fd. */
int open_by_wire(int socket);
/* Returns the refusal's code, or 0. */
int watch_with(int socket, int proof);
