/*
 * The method for a woken call: the first one after a context switch. The thread blocks on a pipe until a
 * partner on its CPU has answered. The clock is then read around the call alone, so nothing touches the
 * counters before the call does, and the figure includes whatever the call makes the kernel do.
 */
#pragma once

#include <sched.h>
#include <sys/resource.h>

#include "tests/bench/measure.h"

#define WAKES 400

static int to_partner[2], from_partner[2];
static pid_t partner;

/* What a thread sends its partner. */
enum {
        ANSWER_AT_ONCE,
        ANSWER_LATE, /* after a loop of about LATE_NS */
};
#define LATE_NS 30000 /* long enough for the recorder to keep the wait, with its waker */

static __attribute__((noinline, unused)) void idle_loop(unsigned turns)
{
        for (; turns; turns--)
                __asm__ volatile("");
}

/* Pins this process to its CPU, and starts the partner there. The partner ends when this process does. */
static inline void start_partner(void)
{
        cpu_set_t here;
        char byte;
        unsigned late_turns = (unsigned)(10000.0 * LATE_NS / TIME_LOOP(1, idle_loop(10000)));

        CPU_ZERO(&here);
        CPU_SET(sched_getcpu(), &here);
        MUST(sched_setaffinity(0, sizeof(here), &here) == 0);
        MUST(pipe(to_partner) == 0 && pipe(from_partner) == 0 && (partner = fork()) >= 0);
        close(partner ? from_partner[1] : to_partner[1]);
        if (partner)
                return;
        while (read(to_partner[0], &byte, 1) == 1) {
                if (byte == ANSWER_LATE)
                        idle_loop(late_turns);
                if (write(from_partner[1], &byte, 1) != 1)
                        break;
        }
        _exit(0);
}

static inline void ask_partner(char byte)
{
        MUST(write(to_partner[1], &byte, 1) == 1 && read(from_partner[0], &byte, 1) == 1);
}

/* Takes this thread off its CPU, and back. */
static inline void switch_out_and_in(void)
{
        ask_partner(ANSWER_AT_ONCE);
}

static inline long switches_so_far(void)
{
        struct rusage usage;

        MUST(getrusage(RUSAGE_THREAD, &usage) == 0);
        return usage.ru_nvcsw + usage.ru_nivcsw;
}

/*
 * Keeps the turns from falling in step with anything. A board's clock moves up to 100 instructions at a time,
 * and the kernel refills its random numbers once in so many system calls.
 */
static __attribute__((noinline, unused)) void shift_phase(unsigned turns)
{
        if (turns % 7 == 0)
                getppid();
#pragma GCC unroll 1
        for (; turns; turns--)
                __asm__ volatile("nop");
}

/* Nanoseconds per turn, from one reading of the clock to the next. */
#define TIME_WOKEN(...)                                                                                 \
        ({                                                                                              \
                int64_t least_ = INT64_MAX;                                                             \
                long switches_ = switches_so_far();                                                     \
                for (int run_ = 0; run_ < RUNS; run_++) {                                               \
                        int64_t sum_ = 0;                                                               \
                        for (unsigned turn_ = WAKES; turn_; turn_--) {                                  \
                                struct timespec from_, to_;                                             \
                                switch_out_and_in();                                                    \
                                shift_phase(turn_);                                                     \
                                clock_gettime(CLOCK_MONOTONIC, &from_);                                 \
                                __VA_ARGS__;                                                            \
                                clock_gettime(CLOCK_MONOTONIC, &to_);                                   \
                                sum_ += (to_.tv_sec - from_.tv_sec) * (int64_t)NS_PER_S + to_.tv_nsec - \
                                        from_.tv_nsec;                                                  \
                        }                                                                               \
                        least_ = sum_ < least_ ? sum_ : least_;                                         \
                }                                                                                       \
                MUST(switches_so_far() - switches_ >= (long)RUNS * WAKES);                              \
                (double)least_ / WAKES;                                                                 \
        })

#define MEASURE_WOKEN(...) (TIME_WOKEN(__VA_ARGS__) - TIME_WOKEN((void)0))
