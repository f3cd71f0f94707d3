/*
 * What a few things cost on this machine, as the daemon has measured them, and the rule that says from those
 * costs which threads get `cycles` and `instructions` under `auto`.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In nanoseconds. 0 is a cost that is not known: no daemon has said, or it could not be measured. */
struct machine_costs {
        uint32_t fault_ns;     /* a minor fault on a new page */
        uint32_t interrupt_ns; /* the time that one takes from the thread that runs */
        uint32_t read_ns;      /* reading one hardware counter inline */
        uint32_t switch_ns;    /* what hardware counters add when their thread leaves a CPU and returns */
        uint32_t syscall_ns;   /* a system call that does next to nothing */
        uint32_t has_no_pmu;   /* 1 if the daemon has found none for the cores, else 0 */
};

/* A thread is first judged when it has lived this long, and then at most this often. */
#define AUTO_PERIOD_NS 100000000

/* What a thread has done since it was last judged, or since it got its entry or lease. */
struct thread_activity {
        uint64_t elapsed_ns;
        uint64_t running_ns; /* on a CPU */
        uint64_t switches, spans;
        uint32_t tid;        /* in the process's PID namespace. The rule does not use it */
        uint32_t is_command; /* it may wait for a lease (PMUD_TIMEOUT_MS), as pmuctl's commands do */
};

enum auto_verdict {
        AUTO_UNDECIDED, /* too little has been seen: leave the thread as it is, and let the activity grow */
        AUTO_CHEAP,     /* it should have the counters */
        AUTO_COSTLY,    /* it should not */
};

/* Whether a hypervisor seems to intercept each read of a counter: the PMU is then "virtual". */
bool pmud_costs_reads_trap(const struct machine_costs *costs);
/* What the two counters cost a thread with that activity, as a part of its CPU time: 0.01 is 1%. */
double pmud_auto_overhead(const struct machine_costs *costs, const struct thread_activity *activity);
/* It makes no system call. After any verdict but AUTO_UNDECIDED, the caller starts the activity anew. */
enum auto_verdict pmud_auto_judge(const struct machine_costs *costs, const struct thread_activity *activity,
                                  bool has_counters);
