/*
 * The ledger's account of core counters. It does no I/O of its own.
 *
 * The kernel switches a thread's counters with the thread, so leases of different threads never compete.
 * What must fit on a CPU is its "load": all that counts there CPU-wide (the NMI watchdog, feeds and the
 * policy's reserve), plus the leases of any one thread that may run there.
 *
 * Counters are not interchangeable. Some events have a fixed counter, some can use only a few of the general
 * ones, and some share a filter register. Only the driver knows those rules, so the ledger keeps the events'
 * encodings and has the kernel judge each load. Where the driver judges nothing (RISC-V), it counts instead.
 */
#pragma once

#include <pmud.h>
#include <sys/queue.h>

#include "base/counter.h"
#include "base/cpus.h"

#define LOAD_MAX 64 /* more counters than any PMU has */

/* Events that some PMUs count in a register of their own. These numbers are saved across a restart. */
enum fixed {
        FIXED_CYCLES,
        FIXED_INSTRUCTIONS,
        FIXED_REF_CYCLES,
        N_FIXED,
};

extern const char *const fixed_names[N_FIXED];

/* What one kind of core can count at once, with nothing else on it. */
struct capacity {
        unsigned counters;   /* general ones */
        unsigned fixed;      /* a bit for each `enum fixed` that it has */
        unsigned fixed_only; /* a bit for each whose event no general counter takes */

        struct pmud_encoding general_event; /* any general counter takes it, and no fixed one */
        struct pmud_encoding fixed_events[N_FIXED];
        struct cpus watchdog; /* where the NMI watchdog holds a counter, for cycles */

        /* The kernel's answer to capacity_fit(); NULL if the driver accepts any group. */
        int (*ask_kernel)(const struct pmud_encoding *events, unsigned count);
};

/* The counters that one request wants on one kind of core, or on one CPU. */
struct demand {
        unsigned count;
        struct pmud_encoding events[PMUD_MAX_EVENTS];
        const char *names[PMUD_MAX_EVENTS]; /* for a refusal */
        unsigned numbers[PMUD_MAX_EVENTS];  /* their places in the request */
};

/* One physical counter that a lease takes on one kind of core. */
struct assignment {
        unsigned kind;
        struct pmud_encoding event;
        unsigned number; /* of the counter in the lease */
        unsigned part;   /* the index of this kind among those that the lease counts on */
};

/* One lease's counters. Its owner allocates and frees `counters`. */
struct claim {
        LIST_ENTRY(claim) link;
        struct ledger_thread *thread; /* NULL while it is not in the ledger */
        struct assignment *counters;
        size_t count;
};

/* One counter of a feed. */
struct cpu_claim {
        LIST_ENTRY(cpu_claim) link;
        const struct pmud_encoding *event; /* NULL while it is not in the ledger */
};

struct ledger_thread {
        pid_t tid;
        LIST_ENTRY(ledger_thread) link;
        LIST_HEAD(, claim) claims;
};

struct ledger {
        unsigned reserve; /* general counters that the policy leaves to other tools on each CPU */
        LIST_HEAD(, cpu_claim) feeds[CPUS_MAX];
        LIST_HEAD(, ledger_thread) threads;
        void *by_tid;
};

/* Whose an event of a load is. */
struct holder {
        enum {
                HOLDER_WATCHDOG,
                HOLDER_FEEDS,
                HOLDER_RESERVE,
                HOLDER_LEASE,
                HOLDER_REQUEST,
        } kind;
        const struct claim *claim; /* of a lease */
};

/* Events that would be on one PMU at the same time. One holder's events are adjacent. */
struct load {
        unsigned count;
        struct pmud_encoding events[LOAD_MAX];
        struct holder holders[LOAD_MAX];
};

/* The `enum fixed` that the event is, whatever its modes; N_FIXED for any other. */
unsigned capacity_fixed_event(const struct capacity *capacity, const struct pmud_encoding *event);
/*
 * How many of the events, from the first on, fit on the PMU together. A negative errno if the kernel refuses
 * the first even alone, or could not be asked.
 */
int capacity_fit(const struct capacity *capacity, const struct pmud_encoding *events, unsigned count);

/* Adds an event, unless the load is at LOAD_MAX and so fits nowhere anyway. */
void load_add(struct load *load, const struct pmud_encoding *event, struct holder holder);
/* 0 if all of it fits, -EBUSY if not, or the errno of capacity_fit(). */
int load_check(const struct load *load, const struct capacity *capacity);

int ledger_enter(struct ledger *ledger, struct claim *claim, pid_t tid);
void ledger_leave(struct ledger *ledger, struct claim *claim);
/* The encoding must stay where it is until the claim leaves. */
void ledger_enter_feed(struct ledger *ledger, struct cpu_claim *claim, int cpu,
                       const struct pmud_encoding *event);
void ledger_leave_feed(struct cpu_claim *claim);
const struct ledger_thread *ledger_find(const struct ledger *ledger, pid_t tid);

/* The load of a CPU of that kind while `thread` runs on it; with NULL, only what counts CPU-wide. */
void ledger_load(const struct ledger *ledger, const struct capacity *capacity, unsigned kind, int cpu,
                 const struct ledger_thread *thread, struct load *ret);
/* General counters that a new thread could lease on that CPU. */
unsigned ledger_free(const struct ledger *ledger, const struct capacity *capacity, int cpu);

/*
 * Whether `demand` fits on each of `cpus`, which are of one kind, beside what `thread` (or NULL) holds.
 * Returns as load_check() does, with the CPU that decided in `where`.
 */
int ledger_check(const struct ledger *ledger, const struct capacity *capacity, unsigned kind,
                 const struct ledger_thread *thread, const struct cpus *cpus, const struct demand *demand,
                 int *where);

/*
 * Why a demand does not fit beside a load. The kernel only says yes or no, so this is worked out by asking it
 * about variations of the load. It is done for a refusal's message, and decides nothing.
 */
struct shortage {
        unsigned needed, free; /* general counters */
        unsigned misfit;       /* the first event of the demand that does not fit */
        /* There are counters enough, but none that this event can use; or its filter register is taken. */
        bool conflict;
        /*
         * Whether it would not fit even with every lease and feed gone; and whether it then would without the
         * watchdog.
         */
        bool never, fits_without_watchdog;

        /* For each event of the load: how many of the missing counters it holds. */
        unsigned held[LOAD_MAX];
        /* For each event of the load: the name of a wanted event whose fixed counter it holds, or NULL. */
        const char *holds_fixed_of[LOAD_MAX];
        unsigned held_by_demand; /* in a conflict: how many of the demand's earlier events are part of it */
};

void shortage_explain(struct shortage *ret, const struct capacity *capacity, const struct load *load,
                      const struct demand *demand);
