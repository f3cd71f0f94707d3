/*
 * The kinds of holding that count whole CPUs: feeds (feed.h), and the counting of cgroups (counting.h). Both
 * use pinned CPU-wide events, which are in the ledger and outrank every lease.
 */
#pragma once

#include "daemon/store/holding.h"

extern const struct holding_kind feed_kind, counting_kind;

/* Sets up `broker->feeds`. It is closed after the holdings have ended, and also if it was never opened. */
int feeds_open(struct broker *broker);
void feeds_close(struct broker *broker);
/* At a restart, the feeds' kernel events are restored first, then the holdings, and then sampling resumes. */
restore_function feeds_restore_event;
void feeds_resume(struct broker *broker);
/* Adds the number of kernel events behind both kinds, how often the sampler has woken, and whether guests
 * run. */
void cpuwide_add_status(const struct broker *broker, Pmud__Wire__Status *status);

/* The rest is what the two kinds share. */

/* What one of a holding's counters counts on one PMU instance, such as a kind of core or a memory controller.
 */
struct cpuwide_part {
        struct pmud_counter_id counter;
        uint32_t number; /* of the counter that it belongs to */
        uint32_t per_package;
};

struct cpuwide_parts {
        struct cpuwide_part *items;
        size_t count;
};

#define PARTS_FOREACH(part, parts)                                                                       \
        for (const struct cpuwide_part *part = (parts)->items; (part) < (parts)->items + (parts)->count; \
             (part)++)

/* Sets the target's CPUs from a request's list. No list, or "all", leaves them empty. */
int cpuwide_choose_cpus(struct holding *holding, const char *text, struct pmud_error *error);
/* Parses a request's events, without the `ticks` that metrics bring. The caller clears `list` in any case. */
int cpuwide_parse(const struct holding *holding, const char *text, struct event_list *list,
                  struct pmud_error *error);
/* Adds the parts of the event that is to be counter `number`, and describes it in `counters[number]`. */
int cpuwide_add_event(struct holding *holding, const struct caller *caller, const struct event *event,
                      unsigned number, struct cpuwide_parts *parts, struct pmud_page_counter *counters,
                      struct pmud_error *error);

/* Whether the counter is one of a core's physical ones, and so belongs in the ledger. */
bool counter_is_physical(const struct pmud_counter_id *counter, const struct machine *machine);
/* The CPUs on which its PMU is read now; none if that has gone. */
struct cpus counter_cpus(const struct pmud_counter_id *counter, const struct machine *machine);

/* Whether KVM guests run that may have a PMU. Each is offered all of a core's counters. */
bool guests_need_counters(const struct machine *machine);
/* Whether such guests run, and some part takes a core's counter. */
bool guests_lose_counters(const struct cpuwide_parts *parts, const struct machine *machine);
/* For the holder of those parts. */
#define GUESTS_WARNING \
        "KVM guests run here, and core events of whole CPUs take their counters, so that their own counts may be too low with no sign of it; name only software events, or only CPUs where no guest runs"

/* The physical counters that are about to be opened, for admit_cpu_wide(). It starts as zeros. */
struct cpu_demands {
        struct demand *by_cpu;
        struct cpus cpus; /* those that have any */
        bool incomplete;  /* memory ran out */
};

/* Does nothing for a counter that is not physical. `name` is for a refusal. */
void cpu_demands_add(struct cpu_demands *demands, const struct machine *machine, int cpu,
                     const struct pmud_counter_id *counter, const char *name);
/* Asks the ledger, and frees the demands. This must precede the opens, which would push a lease out at once.
 */
int cpu_demands_admit(struct cpu_demands *demands, struct broker *broker, const struct caller *caller,
                      struct pmud_error *error);
