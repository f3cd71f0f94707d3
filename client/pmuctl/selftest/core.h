/* Where the checks run: one CPU of each kind of core, and what the daemon claims about it. */
#pragma once

#include "client/pmuctl/ask.h"
#include "client/pmuctl/inspect.h"
#include "client/pmuctl/selftest/host.h"

/* The ledger's account of one CPU. */
struct ledger_view {
        unsigned free;     /* general counters that a new thread could lease */
        unsigned reserved; /* general counters that the policy leaves to other tools */
        unsigned feeds;    /* inputs of feeds, on general or fixed counters */
        bool watchdog;     /* it counts cycles */
};

struct tested_core {
        const struct options *options;
        const struct host *host;
        const struct inspection *inspection;
        const Pmud__Wire__Core *about;
        char cpu_id[CPU_ID_MAX];
        int cpu;        /* -1 if pmuctl may run on no CPU of this kind */
        int second_cpu; /* another of this kind, or -1 */
        struct ledger_view ledger;
        bool counts_instructions; /* that check has passed here */
};

/* Fills in the CPUs and their id. It prefers a CPU with inline reads, then one with more free counters. */
int core_choose_cpus(struct tested_core *core, struct pmud_error *error);
int core_read_ledger(struct tested_core *core, struct pmud_error *error);
