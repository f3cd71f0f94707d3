/*
 * From a request to the kernel events that it needs: the kinds of core, the attr of one event, and the plan
 * of a whole request. It does no I/O.
 */
#pragma once

#include <linux/perf_event.h>
#include <pmud/layout.h>
#include <stdbool.h>

#include "base/cpus.h"
#include "base/machine/machine.h"
#include "daemon/policy/ledger.h"
#include "daemon/policy/policy.h"
#include "events/names/names.h"

/* How a PMU can be told which modes to count, from the best to the worst. */
enum filter {
        FILTER_MODES_NO_GUEST, /* it can leave out guests too, so the kernel may give them the PMU */
        FILTER_MODES,
        FILTER_NONE, /* it counts the kernel whatever is asked */
};

/* Whether the kernel's NMI watchdog takes a counter when it is on. Some kernels' use a timer instead. */
enum watchdog_use {
        WATCHDOG_UNTRIED,
        WATCHDOG_TAKES_COUNTER,
        WATCHDOG_TAKES_NONE,
};

/* What the daemon has found out about one kind of core. A hybrid machine has several. */
struct core {
        char name[64];
        const struct pmu *pmu; /* NULL while its driver is gone */
        struct capacity capacity;
        enum watchdog_use watchdog;
        enum filter filter;
        bool no_generic_events; /* the kernel cannot direct a generic event to this kind of core */
        uint64_t aliased[N_GENERIC_ALIASES]; /* for each of generic_aliases, its code on this PMU, or 0 */
        bool proved;                         /* it has been seen to count */
        bool costs_are_measured;
        struct pmud_error broken; /* why it serves nothing, if the code is not 0 */

        enum pmud_method method;
        unsigned width;              /* where the kernel's page does not tell */
        struct pmud_error no_inline; /* why the method is read(2) */
};

/* A kind's number is its place here, and never changes while the daemon runs. */
struct cores {
        struct core kinds[PMUD_MAX_KINDS];
        unsigned count;
        struct cpus online;
        struct cpus no_access; /* where the operator wants no register read inline */
};

/* x86 keeps a kind's PMU in sysfs while none of its CPUs is online, and opens nothing on it. */
static inline bool core_is_online(const struct core *core)
{
        return core->pmu && !pmud_cpus_empty(&core->pmu->cpus);
}

/* These give the number of a kind, or -1: by its PMU, by its PMU's name, or by one of its CPUs. */
static inline int cores_find(const struct cores *cores, const struct pmu *pmu)
{
        for (unsigned kind = 0; pmu && kind < cores->count; kind++)
                if (cores->kinds[kind].pmu == pmu)
                        return (int)kind;
        return -1;
}

static inline int cores_find_named(const struct cores *cores, const char *pmu)
{
        for (unsigned kind = 0; kind < cores->count; kind++)
                if (strcmp(cores->kinds[kind].name, pmu) == 0)
                        return (int)kind;
        return -1;
}

static inline int cores_find_at(const struct cores *cores, int cpu)
{
        for (unsigned kind = 0; kind < cores->count; kind++)
                if (cores->kinds[kind].pmu && pmud_cpus_has(&cores->kinds[kind].pmu->cpus, cpu))
                        return (int)kind;
        return -1;
}

/*
 * The policy for one attr. Nothing of a client's reaches the kernel but a type, three config words and the
 * modes. The policy is applied to those, so no way of spelling an event gets round it.
 */
struct attr_rules {
        unsigned rights;
        bool implicit_kernel; /* as in struct policy */
        bool has_leaders;     /* an event that needs a leader of its own kind will get one */
        bool no_kernel_mode;  /* the kernel has refused the daemon a software event, for lack of privilege */
};

/*
 * A counting event that is neither pinned nor in a group yet. `core` is NULL for any PMU but a core's. For a
 * sum of tracepoints, the caller puts each of their ids in place of the config.
 */
int attr_make(struct perf_event_attr *attr, const struct event *event, const struct event_part *part,
              const struct core *core, const struct attr_rules *rules, struct pmud_error *error);

/* Asks for access from user mode, where a PMU wants that said per event. */
void attr_want_register(struct perf_event_attr *attr, const struct pmu *pmu);
/* NULL if the event's count can be read from its register, else why not. */
const char *attr_why_not_inline(const struct perf_event_attr *attr, const struct pmu *pmu);
/* Whether the event takes one of a core's physical counters, and so belongs in the ledger. */
bool encoding_takes_counter(const struct pmud_encoding *encoding, const struct pmu *pmu);

/*
 * Describes an event, from its first part, as a lease page or a feed page shows it. The method, the width and
 * the parts stay 0.
 */
void attr_publish(struct pmud_page_counter *counter, const struct event *event, const struct event_part *part,
                  const struct core *core, const struct perf_event_attr *attr);
/* How counters are read, taken together: "inline", "read", "mixed" or "feed". */
const char *counters_method(const struct pmud_page_counter *counters, size_t count);

/* A target is what is counted. */
enum target_kind {
        TARGET_THREAD,  /* a lease: pinned counters, entered in the ledger, which the thread reads itself */
        TARGET_COMMAND, /* the program that a thread execs next, and its children; the kernel may multiplex */
        TARGET_PROCESS, /* a thread of a process that is running already; otherwise as a command */
        TARGET_FORWARDED, /* the thread or child that a program's own perf_event_open names */
        TARGET_CPUS,      /* a feed: whatever runs there, or the sockets that they belong to */
        TARGET_CGROUPS,   /* CPUs, with their counts split by cgroup */
};

struct target {
        enum target_kind kind;
        pid_t tid;        /* 0 for CPUs, and for a dry run on behalf of no particular thread */
        struct cpus cpus; /* where the thread could run when it asked; a feed's CPUs, or empty for all */
        pid_t pid;        /* of a running process; otherwise 0, and the thread is the holder's own */
};

/* Each tracepoint is a part of the counter, and a counter has at most as many as there are kinds of core. */
#define SUM_PARTS_MAX PMUD_MAX_KINDS

/* The tracepoints whose sum is `interrupts` or `softirqs`. */
struct tracepoint_sum {
        unsigned count;
        uint64_t ids[SUM_PARTS_MAX]; /* the kernel's, which hold until the next boot */
};

struct tracepoints {
        struct tracepoint_sum sums[N_TRACED]; /* empty until the first use */
};

/*
 * The method "ring", by which a thread reads events of the operating system with no system call.
 *
 * A software event has no register, but it can be told to write a record with its total at each count. Its
 * thread maps the ring of those records read-only, so that the kernel overwrites them and never drops one,
 * and reads the newest. The "clock" is task-clock by the same means: an event that writes down each context
 * switch (struct pmud_switch), from which the thread knows how long it had run when it last came back.
 */

/* The kernel's page for the event, and one of records. */
#define RING_PAGES 2

/* Whether this event rises by one at a time, so that the kernel can write a record for each count. */
bool ring_can_count(const struct perf_event_attr *attr);
/* Makes a counting event write those records. */
void ring_attr_count(struct perf_event_attr *attr);
/* The event that records context switches, for task-clock. */
struct perf_event_attr ring_attr_clock(void);
/* For the leader and every other event of a group that holds rings. */
void ring_attr_join(struct perf_event_attr *attr);

/* Whether clock_gettime needs no system call under the clocksource of that name. */
bool ring_clocksource_is_inline(const char *name);

/*
 * From the attr that a program gave to its own perf_event_open, to the one that the kernel gets.
 *
 * The new attr starts as zeros and takes only the fields that a counting event needs. A field that only
 * shapes records is dropped, since a counting event writes none. Any other that is set, known or not, is a
 * refusal. A refusal's code is the errno that the program will see.
 */

struct forward_request {
        const void *attr; /* as the program laid it out, for whichever version of Linux */
        size_t size;
        int cpu;
        uint64_t flags; /* of perf_event_open */
        struct attr_rules rules;
        bool own_thread;   /* it is to count the very thread that asks */
        bool no_registers; /* that thread may run where access is off */
};

struct forward_plan {
        struct perf_event_attr attr;
        struct pmud_page_counter counter; /* as `pmuctl list` shows it; after a refusal, only its name */
};

int forward_plan_make(struct forward_plan *plan, const struct forward_request *request,
                      const struct machine *machine, const struct cores *cores, struct pmud_error *error);

/*
 * The "plan" of a request: which kernel events it would open, and how each counter would be read.
 *
 * The kernel schedules events in "groups", and a group can hold only one PMU's. So there is a group for each
 * kind of core and one for software events, and on a hybrid machine one counter has a "part" in several
 * groups. A sum of tracepoints has several parts too, all in the software group. A counter that the recorder
 * serves has none, and is in no group.
 */

/* The other groups have the numbers of their kinds of core. */
#define GROUP_SOFTWARE PMUD_MAX_KINDS
#define N_GROUPS (PMUD_MAX_KINDS + 1)

struct plan_request {
        const struct event_list *events;
        struct attr_rules rules;
        const struct target *target;
        unsigned flags;          /* of pmud_options */
        bool same_arch;          /* the client has this machine's read instruction */
        bool has_ticks;          /* the time base needs no system call */
        bool ticks_are_unstable; /* so the kernel's clock takes a system call, whatever its name */
        uint64_t ticks_hz;
        unsigned without; /* kinds of core on which the kernel has refused these events */

        bool rings, ring_clock;  /* the client can read counts, and task-clock, by the method ring */
        bool recorder;           /* its thread has an entry in the recorder's table, and may read inline */
        const char *clocksource; /* the kernel's name for the current one; needed only with `ring_clock` */
        const struct tracepoints *tracepoints; /* needed only for their sums */
};

struct plan {
        const struct plan_request *request;
        const struct cores *cores;
        unsigned groups; /* a bit for each */
        unsigned page_flags;
        bool has_rings, has_clock; /* any counter goes by the method ring; task-clock does */
        struct pmud_page_counter counters[PMUD_MAX_EVENTS];
        struct demand demands[PMUD_MAX_KINDS];
        struct pmud_error no_inline; /* why the first counter that goes by read(2) does */
};

int plan_make(struct plan *plan, const struct plan_request *request, const struct cores *cores,
              struct pmud_error *error);

/* Whether the recorder's table has the event's count, in the modes that it asks for. */
bool recorder_counts(const struct event *event);

/* NULL unless the counter is a sum of tracepoints. */
const struct tracepoint_sum *plan_sum(const struct plan *plan, unsigned counter);
/* The attr of one counter in one group, or of a sum's first part; false if it is not in that group. */
bool plan_attr(const struct plan *plan, unsigned counter, unsigned group, struct perf_event_attr *attr);
