/*
 * The "plan" of a request: which kernel events it would open, and how each counter would be read. It does no
 * I/O.
 *
 * The kernel schedules events in "groups", and a group can hold only one PMU's. So there is a group for each
 * kind of core and one for software events, and on a hybrid machine one counter has a "part" in several
 * groups. A sum of tracepoints has several parts too, all in the software group.
 */
#pragma once

#include "daemon/policy/attr.h"
#include "daemon/policy/target.h"
#include "daemon/policy/tracepoints.h"

/* The other groups have the numbers of their kinds of core. */
#define GROUP_SOFTWARE PMUD_MAX_KINDS
#define N_GROUPS (PMUD_MAX_KINDS + 1)

struct plan_request {
        const struct event_list *events;
        struct attr_rules rules;
        const struct target *target;
        unsigned flags; /* of pmud_options */
        bool same_arch; /* the client has this machine's read instruction */
        bool has_ticks; /* the time base needs no system call */
        uint64_t ticks_hz;
        unsigned without; /* kinds of core on which the kernel has refused these events */

        bool rings, ring_clock;  /* the client can read counts, and task-clock, by the method ring */
        const char *clocksource; /* the kernel's name for the current one; needed only with `ring_clock` */
        bool no_kernel_mode; /* the kernel has refused the daemon a software event, for lack of privilege */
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

/* NULL unless the counter is a sum of tracepoints. */
const struct tracepoint_sum *plan_sum(const struct plan *plan, unsigned counter);
/* The attr of one counter in one group, or of a sum's first part; false if it is not in that group. */
bool plan_attr(const struct plan *plan, unsigned counter, unsigned group, struct perf_event_attr *attr);
