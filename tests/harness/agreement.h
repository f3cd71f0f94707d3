/*
 * Holds a lease against read(2). A second lease of the same events, with PMUD_NO_INLINE, is read before and
 * after each read of the first. The two began at different moments, so they differ by an unknown constant,
 * and each comparison narrows down what that can be. They agree for as long as some constant is left.
 */
#pragma once

#include "tests/harness/leases.h"

struct agreement {
        struct pmud_lease *lease, *kernel;
        unsigned n_counters;
        int64_t least[PMUD_MAX_EVENTS], most[PMUD_MAX_EVENTS]; /* of the constant */
        uint64_t values[PMUD_MAX_EVENTS];                      /* as last read */
        bool is_clock[PMUD_MAX_EVENTS];

        /* By the kernel: the switches and the CPU time before the last comparison. */
        uint64_t switches, cpu_ns;
        /* The CPU time at the start of the last span that held a switch, and that span's length. */
        uint64_t switched_at_ns, switch_ns;
};

/* `events` are software events. */
void agreement_open(struct agreement *agreement, const char *events);
/* Reads the lease alone, by turns whole and a counter at a time. No value may have gone back. */
void agreement_read(struct agreement *agreement, unsigned long times);
void agreement_check(struct agreement *agreement);
/* Checks that one constant is left for each count, which makes all earlier comparisons exact; and closes. */
void agreement_close(struct agreement *agreement);
