/*
 * What the cases know of the board's PMU, from its manual and not from pmud. `./run guest` names the board in
 * $LAB_BOARD. A case that calls these fails on a board that has no row.
 */
#pragma once

#include "tests/harness/harness.h"

struct board {
        const char *names;  /* a pattern for "BOARD/CPU" */
        unsigned general;   /* counters; on `hybrid`, of the P cores */
        unsigned efficient; /* the same of the E cores, which are the second half of the CPUs; else 0 */
        unsigned watchdog;  /* how many of them the NMI watchdog takes */

        const char *instructions;    /* an event that counts instructions, on general counters only */
        const char *other_names[3];  /* of `instructions` */
        const char *fixed_events[6]; /* names of events whose fixed counter is free */
        uint32_t outsider_type;      /* another event for general counters, as the kernel takes it */
        uint64_t outsider_config;
        bool keeps_registers;          /* an event stays on its register when a lower one comes free */
        const char *fast;              /* two events that overflow soon */
        uint64_t fast_per_instruction; /* what each counts, at --shift 8 */
        uint64_t overflows_at;
};

const struct board *board(void);
unsigned board_counters_on(int cpu);
/* The general counters that a lease can have on every CPU that the case may use. */
unsigned board_free(void);
/*
 * How many kernel events a lease of that many general counters has: each kind of core with room gets a set.
 */
unsigned board_lease_fds(unsigned counters);

/* A list of that many events, each of which takes a general counter and counts instructions. */
const char *general_events(unsigned count);
/* An outsider takes all but `left` of the general counters, on every CPU. */
void outsider_take_all_but(unsigned left);

/* The file that allows reads from user mode. */
const char *access_switch(void);
