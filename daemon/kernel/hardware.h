/*
 * The machine as it is now: its PMUs, their events' names, what each kind of core can do, and the probes that
 * find that out.
 */
#pragma once

#include "base/counter.h"
#include "base/cpus.h"
#include "base/error.h"
#include "daemon/policy/plan.h"
#include "events/names/names.h"
#include "proto/costs.h"

/* The state of the switch that lets user mode read a counter's register. */
enum access_state {
        ACCESS_UNKNOWN, /* there is no switch, or it cannot be read: only a probe tells */
        ACCESS_OFF,
        ACCESS_ON,
        ACCESS_NO_MODULE,
        ACCESS_MODULE,        /* per CPU */
        ACCESS_MODULE_LOCKED, /* the module is there, and we may not switch it */
};

/* The daemon only ever turns the kernel's switch on. The ARMv7 module's follows the policy. */
struct access {
        const char *path; /* of the machine's global switch, if it has one */
        int fd;
        bool may_switch;
};

/*
 * The tracepoints behind `interrupts` and `softirqs`. They come from a fixed table, so no client can name
 * one. Their ids are in tracefs, which only root may read. So `pmud --set-switches`, which runs as root,
 * leaves the service a copy of those few ids.
 */
struct tracefs {
        struct tracepoints found;
        /*
         * Closing the last event of a tracepoint sleeps for RCU grace periods, and so would the end of a
         * lease. The daemon therefore keeps a disabled one on each.
         */
        int kept[N_TRACED * SUM_PARTS_MAX];
        unsigned n_kept;
};

struct hardware {
        struct machine_source source;
        struct machine *machine;
        struct catalog *catalog;
        struct cores cores;
        unsigned generation; /* rises when the machine is loaded anew */
        struct machine_costs costs;
        /* When hardware_recheck_counting() last saw each stand still, in CLOCK_MONOTONIC; or 0. */
        uint64_t cycles_stood_ns, instructions_stood_ns;

        struct access access;
        enum access_state access_state;
        struct tracefs tracefs;

        /* These files stay open, because every request looks at them. */
        int watchdog_on, watchdog_cpus; /* where the NMI watchdog runs */
        int uevents;                    /* a file that changes whenever a CPU or a driver comes or goes */
        char uevents_seen[128];
        int clocksource; /* the file that names the current one */

        uint64_t next_probe; /* no probe is repeated before this time */
};

int hardware_open(struct hardware *hardware, const char *sysroot, bool may_switch, struct pmud_error *error);
void hardware_close(struct hardware *hardware);

/*
 * Catches up with hotplug, drivers, the NMI watchdog and the access switch. It is called whenever the answer
 * matters, so an idle daemon need not listen for changes. It invalidates pointers to PMUs.
 */
void hardware_refresh(struct hardware *hardware, const struct ledger *ledger);
/* Where the daemon may not read the access switch, finds its state by a probe. At most once a second. */
void hardware_recheck_access(struct hardware *hardware);
/*
 * Counts a loop of known length on the daemon's current CPU. If cycles stand still, that core serves nothing
 * until hardware_refresh() sees it count again.
 */
void hardware_recheck_counting(struct hardware *hardware);

/* The kernel's name for its clocksource, which may change at any time; "unknown" if it does not say. */
const char *hardware_clocksource(const struct hardware *hardware, char *buffer, size_t size);

/*
 * Measures a core's capacity again, since another program may have held counters the last time. At most once
 * a second. True if the capacity may have changed.
 */
bool hardware_remeasure(struct hardware *hardware, unsigned kind, const struct ledger *ledger);
/* Forgets the kernel's cached answers on which events fit together, for when the machine has changed. */
void fit_forget(void);

/* Fills `found`, unless an earlier call has. `event` is the name for an error. */
int tracefs_load(struct tracefs *tracefs, const char *event, struct pmud_error *error);
void tracefs_close(struct tracefs *tracefs);
/* "SYSTEM/NAME" of one of a sum's tracepoints, which this machine may lack; NULL after the last. */
const char *tracefs_name(unsigned sum, unsigned part);

/* Measuring costs, in nanoseconds. Each takes a few milliseconds at most, and gives 0 if it fails. */

/* Sets those of a page fault, an interrupt and a system call. */
void costs_measure_system(struct machine_costs *costs);
/* One inline read of the caller's running counter, whose kernel page that is. */
uint32_t costs_measure_read(const void *page, unsigned width);
/* A switch to another thread and back. The caller must be confined to one CPU. */
uint32_t costs_measure_switch(void);

/* Root's two steps in starting the service. */

/* Turns the access switch on, lets `user` read it, and lets `user` set the ARMv7 module's. */
int access_prepare(const char *user, struct pmud_error *error);
/* Copies the tracepoints' ids out of tracefs. It does nothing if that is not mounted. */
int tracefs_copy_ids(struct pmud_error *error);

/*
 * A "probe" is a short run of counters on the daemon's own thread, on a CPU of the kind in question. An open
 * that succeeds does not prove that a PMU counts, that its registers can be read or that nobody else holds
 * them, so the only way to know is to run a pinned group and see.
 */

/* Keeps the daemon on one CPU for a while. */
struct probe {
        struct cpus before;
        bool moved;
        struct catalog *catalog;
        const struct core *core;
        int cpu;
};

/* False if the daemon cannot run on any of `cpus`. It prefers its current CPU, then one of its affinity. */
bool probe_begin(struct probe *probe, struct catalog *catalog, const struct core *core,
                 const struct cpus *cpus);
void probe_end(struct probe *probe);

/*
 * Finds which encodings and mode filters the core accepts, and whether it counts; sets `broken` and `proved`.
 */
void probe_prove_counting(const struct probe *probe, struct core *core);
/* Whether `cycles` or `instructions` was scheduled, and yet did not count a loop of known length. */
bool probe_stands_still(const struct probe *probe, const char *name);
/* Sets `broken` and `proved` for a core whose cycles stand still. */
void core_note_standstill(struct core *core);
/* Whether a register can be read, and agrees with read(2). */
bool probe_prove_inline(const struct probe *probe, unsigned width);
/* Raises the costs of hardware counters to this core's, if those are higher. False if it could not run any.
 */
bool probe_costs(const struct probe *probe, unsigned width, struct machine_costs *costs);
/* How many general counters are free now. */
unsigned probe_count_free(const struct probe *probe);
/* Whether every general counter and the cycle counter are free now. */
bool probe_gets_all_counters(const struct probe *probe);
/*
 * Finds how many counters the core has. A driver that checks groups tells the full number, even while some
 * are in use. Any other shows only the free ones, so there this never lowers the figures in `capacity`.
 */
void probe_measure(const struct probe *probe, struct capacity *capacity);
/* Whether the event can be scheduled when it is alone. */
bool probe_runs_alone(const struct probe *probe, const struct event *event);
