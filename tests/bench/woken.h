/*
 * The method for a woken call: the first one after a context switch. The thread blocks on a pipe until a
 * partner on its CPU has answered. The clock is then read around the call alone, so nothing touches the
 * counters before the call does, and the figure includes whatever the call makes the kernel do.
 */
#pragma once

#include <linux/bpf.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/bench/measure.h"

#define WAKES 400
/* So few that on a board some runs have no timer tick; and each has as many refills of the kernel's random
 * numbers. */
#define SWITCHES 120
/* The recorder stays for 5 s after its last process, and perf's hooks for a second after the last event. */
#define UNHOOK_SECONDS 8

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

/* Without the privilege this fails, and the figures only scatter more. */
static inline void set_policy(int policy)
{
        struct sched_param priority = { policy == SCHED_FIFO };

        sched_setscheduler(0, policy, &priority);
        sched_setscheduler(partner, policy, &priority);
}

/*
 * Nanoseconds for a switch out and in, and what follows it. The usual scheduler takes one of several paths,
 * by how long each side has run, and that would hide a difference of 100 instructions.
 */
#define TIME_SWITCHES(...)                                                            \
        ({                                                                            \
                set_policy(SCHED_FIFO);                                               \
                double figure_ = MEASURE(SWITCHES, switch_out_and_in(); __VA_ARGS__); \
                set_policy(SCHED_OTHER);                                              \
                figure_;                                                              \
        })

static inline double time_switch(void)
{
        return TIME_SWITCHES((void)0);
}

/* A baseline with the recorder still attached would hide its cost. On a board, nothing else uses BPF. */
static inline void await_unhooking(void)
{
        union bpf_attr first_link = { 0 };

        sleep(UNHOOK_SECONDS);
        MUST(!getenv("LAB_BOARD") ||
             syscall(SYS_bpf, BPF_LINK_GET_NEXT_ID, &first_link, sizeof(first_link)) < 0);
}

/* A switch with no counter open. The first call measures it. */
static inline double plain_switch(const char *unused)
{
        static double figure;

        if (figure == 0) {
                await_unhooking();
                figure = time_switch();
        }
        return figure;
}

/*
 * All that a thread pays which blocks before each call: the call, and what its open counters add to the
 * switch. plain_switch() must have been called before they were opened.
 */
#define MEASURE_WHOLE(...) (TIME_SWITCHES(__VA_ARGS__) - plain_switch(NULL))
