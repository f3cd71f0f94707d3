/*
 * The harness of all tests that are written in C, natively and inside a board. It prints TAP.
 *
 * Each case runs in a process of its own, as `nobody`. Beside it waits a process that stays root and plays
 * the rest of the machine (tasks.h). When the case ends, all that it started is killed and the settings that
 * it changed are put back. Checks and notes make no system call, so they work after forbid_system_calls().
 *
 * A UNIT_CASE keeps the user who ran the program, and under ASan it fails if it leaks memory.
 *
 *      test-NAME [--exact] [--by-read] [!PATTERN-TO-LEAVE-OUT...] [CASE-PATTERN...]
 */
#pragma once

#include <pmud.h>
#include <string.h>

#include "base/util.h"

enum {
        AS_ROOT = 1 << 0,   /* the case keeps its privileges */
        EXACT = 1 << 1,     /* runs only with --exact */
        TWO_CPUS = 1 << 2,  /* is left out with --exact on one CPU; else skipped there */
        INLINE = 1 << 3,    /* is left out with --by-read */
        NOT_EXACT = 1 << 4, /* is left out with --exact, where CPUs take turns */
        BY_NAME = 1 << 5,   /* runs only when a pattern names it: it needs a certain board or boot */
        NO_LEAKS = 1 << 6,  /* under ASan, fails if it ends with memory that nothing points to */
};

struct test_case {
        const char *name;
        void (*run)(void);
        unsigned flags;
        void (*set_up)(void); /* these two run in the case's process, before and after it; or NULL */
        void (*tear_down)(void);
};

#define CASE(function, case_flags)                                          \
        {                                                                   \
                .name = #function, .run = (function), .flags = (case_flags) \
        }

#define UNIT_CASE_WITH(function, before, after)                                                        \
        {                                                                                              \
                .name = #function, .run = (function), .flags = AS_ROOT | NO_LEAKS, .set_up = (before), \
                .tear_down = (after)                                                                   \
        }
#define UNIT_CASE(function) UNIT_CASE_WITH(function, NULL, NULL)

extern bool board_is_exact;  /* --exact: the board counts instructions, and its clock follows them */
extern bool board_is_inline; /* no --by-read */

int run_cases(int argc, char **argv, const struct test_case *cases, size_t n_cases);

_Noreturn void fail_at(const char *file, int line, const char *format, ...) PRINTF(3, 4);
_Noreturn void skip(const char *why);
/* Ends the case. It is not marked _Noreturn, or ASan would make a system call ahead of it. */
void pass(void);
/*
 * For a case that needs all of the recorder's counts in each span. Some kernels miss a thread's return to its
 * CPU about once in 10,000, and scopes then rightly record only ticks. So if the case fails from here on,
 * that is shown as a comment and it runs again, three times in all.
 */
void needs_every_return(void);
/* Adds a comment below the case's line of TAP. */
void note(const char *format, ...) PRINTF(1, 2);

void check_range_at(const char *file, int line, const char *what, int64_t value, int64_t low, int64_t high);
void check_text_at(const char *file, int line, const char *got, const char *wanted, bool whole);

#define fail(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define check(condition) ((condition) ? (void)0 : fail("not true: %s", #condition))
#define check_call(call) ((call) >= 0 ? (void)0 : fail("%s: %m", #call))
#define check_range(value, low, high) check_range_at(__FILE__, __LINE__, #value, (value), (low), (high))
#define check_equal(value, wanted)                                                     \
        do {                                                                           \
                int64_t wanted_ = (wanted);                                            \
                check_range_at(__FILE__, __LINE__, #value, (value), wanted_, wanted_); \
        } while (0)
#define check_bytes(bytes, wanted, size) check(memcmp((bytes), (wanted), (size)) == 0)
#define check_text(text, wanted) check_text_at(__FILE__, __LINE__, (text), (wanted), true)
#define check_contains(text, part) check_text_at(__FILE__, __LINE__, (text), (part), false)

/* Waits for the condition: for a second with --exact, else for as long as a busy host may need. */
#define check_soon(condition)                                                   \
        for (unsigned waited_ = 0; !(condition); waited_ += 100, sleep_ms(100)) \
                if (waited_ >= (board_is_exact ? 1000 : PATIENCE_MS))           \
        fail("still not true after %u ms: %s", waited_, #condition)

#define PATIENCE_MS 60000
#define NOBODY 65534

/* From here on, any system call of this thread kills the process and fails the case. */
void forbid_system_calls(void);
struct sock_filter;
/* Puts the calling thread under a seccomp filter of `length` instructions. */
void install_filter(struct sock_filter *filter, unsigned short length);
void become(uid_t uid);
void sleep_ms(unsigned ms);
/* Sleeps until the thread has been off its CPU. One short sleep may be over before it blocks, if the host is
 * busy. */
void leave_cpu(void);
/* The n-th CPU that the program could use when it started. */
int nth_cpu(unsigned n);
void move_to(pid_t tid, int cpu);
/* Zeroed memory that children share. */
void *shared_memory(size_t size);
/* Runs the function in a thread or a child, and waits for its end. */
void in_thread(void (*function)(void *), void *argument);
void in_child(void (*function)(void *), void *argument);
pid_t start_child(void (*function)(void *), void *argument);
void await_child(pid_t pid);
/* Runs the function in a child that may be killed, and returns the signal, or 0. */
int signal_of(void (*function)(void *), void *argument);

/* Runs a shell command. Its output, without the last newline, is valid until the next call. */
const char *output_of(const char *format, ...) PRINTF(1, 2);              /* it must succeed */
int status_of(const char **output, const char *format, ...) PRINTF(2, 3); /* with stderr */
/* `pmuctl VERB --json` through a jq filter. */
const char *pmuctl(const char *verb, const char *filter_format, ...) PRINTF(2, 3);
/* Formats into one of a few buffers that are used in turn. */
const char *text(const char *format, ...) PRINTF(1, 2);
