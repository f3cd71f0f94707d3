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

/* Pins this process to its CPU, and starts the partner there. The partner ends when this process does. */
static inline void start_partner(void)
{
        cpu_set_t here;
        pid_t partner;
        char byte;

        CPU_ZERO(&here);
        CPU_SET(sched_getcpu(), &here);
        MUST(sched_setaffinity(0, sizeof(here), &here) == 0);
        MUST(pipe(to_partner) == 0 && pipe(from_partner) == 0 && (partner = fork()) >= 0);
        close(partner ? from_partner[1] : to_partner[1]);
        if (partner)
                return;
        while (read(to_partner[0], &byte, 1) == 1 && write(from_partner[1], &byte, 1) == 1)
                ;
        _exit(0);
}

/* Takes this thread off its CPU, and back. */
static inline void switch_out_and_in(void)
{
        char byte = 0;

        MUST(write(to_partner[1], &byte, 1) == 1 && read(from_partner[0], &byte, 1) == 1);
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
