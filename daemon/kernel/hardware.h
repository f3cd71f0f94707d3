/* The switches that let user mode read a counter. They are only ever raised, but for the ARMv7 module's. */
#pragma once

#include "base/counter.h"
#include "base/cpus.h"
#include "base/error.h"
#include "daemon/policy/plan.h"
#include "events/names/names.h"

#define MODULE_WIDTH 32 /* of the ARMv7 module's registers, for which the kernel publishes none */

enum access_state {
        ACCESS_UNKNOWN, /* there is no switch, or it cannot be read: only a probe tells */
        ACCESS_OFF,
        ACCESS_ON,
        ACCESS_NO_MODULE,
        ACCESS_MODULE,        /* per CPU */
        ACCESS_MODULE_LOCKED, /* the module is there, and we may not switch it */
};

struct access {
        const char *path; /* of the machine's global switch, if it has one */
        int fd;
        bool may_switch;
};

/* Finds the switch, and raises it if that is allowed. */
void access_open(struct access *access, bool may_switch);
void access_close(struct access *access);

/*
 * Whether registers can be read now. The ARMv7 module, if there is one, is first set to every CPU but `off`.
 */
enum access_state access_update(struct access *access, const struct cpus *off);
/* Fills `why` with the reason that no register can be read in that state, and the fix. */
void access_explain(const struct access *access, enum access_state state, const char *pmu,
                    struct pmud_error *why);

/* Root's part of starting the service: raises the switch, lets `user` read it, and gives it the module's. */
int access_prepare(const char *user, struct pmud_error *error);

/*
 * Finds the tracepoints behind `interrupts` and `softirqs`. They come from a fixed table, so no
 * client can name one.
 *
 * Their ids are in tracefs, which only root may read. The service does not run as root, so `pmud
 * --set-switches`, which does, leaves it a copy of those few ids.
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

/* Fills `found`, unless an earlier call has. `event` is the name for an error. */
int tracefs_load(struct tracefs *tracefs, const char *event, struct pmud_error *error);
void tracefs_close(struct tracefs *tracefs);

/* As root: makes that copy. It does nothing if tracefs is not mounted. */
int tracefs_copy_ids(struct pmud_error *error);

/* Where the kernel's NMI watchdog runs. Root can switch it, or move it off some CPUs, at any time. */

/* Its two files in /proc stay open, because every request looks at them. */
struct watchdog {
        int on, cpus;
};

void watchdog_open(struct watchdog *watchdog);
void watchdog_close(struct watchdog *watchdog);
/* Empty while it is off, and in a kernel without one. */
void watchdog_read(const struct watchdog *watchdog, struct cpus *ret);

/*
 * Asks the kernel which events fit on a PMU together. When an event joins a group, the x86, Arm and POWER
 * drivers schedule the group on an imaginary empty PMU, and refuse the event if that fails. The group here is
 * never enabled, so asking needs no particular CPU, disturbs no counter, and is not misled by other programs.
 */

/* As capacity_fit(). Answers are remembered, since most programs ask for the same few lists. */
int fit_ask_kernel(const struct pmud_encoding *events, unsigned count);
/* For when the machine has changed. */
void fit_forget(void);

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

/* False if the daemon cannot run on any of `cpus`. It prefers where it is, then where it is meant to be. */
bool probe_begin(struct probe *probe, struct catalog *catalog, const struct core *core,
                 const struct cpus *cpus);
void probe_end(struct probe *probe);

/* Finds how the core wants its events spelt, and whether it counts; sets `broken` and `proved`. */
void probe_prove_counting(const struct probe *probe, struct core *core);
/* Whether a register can be read, and agrees with read(2). */
bool probe_prove_inline(const struct probe *probe, unsigned width);
/* How many general counters are to be had now. */
unsigned probe_count_free(const struct probe *probe);
/* Whether every general counter and the cycle counter can be had now. */
bool probe_gets_all_counters(const struct probe *probe);
/*
 * Finds how many counters the core has. A driver that checks groups tells that whoever holds them. Any other
 * shows only the free ones, so there the figures in `capacity` can only rise.
 */
void probe_measure(const struct probe *probe, struct capacity *capacity);
/* Whether the event can be scheduled when it is alone. */
bool probe_runs_alone(const struct probe *probe, const struct event *event);

/* The machine as it is now: its PMUs, their names, and what each kind of core can do. */

struct hardware {
        struct machine_source source;
        struct machine *machine;
        struct catalog *catalog;
        struct cores cores;
        unsigned generation; /* rises when the machine is loaded anew */

        struct access access;
        enum access_state access_state;
        struct watchdog watchdog;
        struct tracefs tracefs;
        int uevents; /* a file that changes whenever a CPU or a driver comes or goes */
        char uevents_seen[128];
        int clocksource; /* the file that names the current one */
        uint64_t next_probe;
};

int hardware_open(struct hardware *hardware, const char *sysroot, bool may_switch, struct pmud_error *error);
void hardware_close(struct hardware *hardware);

/*
 * Catches up with hotplug, drivers, the NMI watchdog and the access switch. It is asked whenever the answer
 * matters, so an idle daemon need not listen. Pointers to PMUs do not outlast it.
 */
void hardware_refresh(struct hardware *hardware, const struct ledger *ledger);
/*
 * Where the daemon may not read the access switch, finds out by a probe how it stands. At most once a second.
 */
void hardware_recheck_access(struct hardware *hardware);

/* The kernel's name for its clocksource, which may change at any time; "unknown" if it does not say. */
const char *hardware_clocksource(const struct hardware *hardware, char *buffer, size_t size);

/* Looks again at what an outsider may have distorted when it was measured. At most once a second. */
bool hardware_remeasure(struct hardware *hardware, unsigned kind, const struct ledger *ledger);
