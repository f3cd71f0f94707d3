/*
 * From an event to the perf_event_attr that the kernel gets. It does no I/O.
 *
 * Nothing of a client's reaches the kernel but a type, three config words and the modes. The policy is
 * applied to those, so no way of spelling an event gets round it.
 */
#pragma once

#include <linux/perf_event.h>

#include "base/events/event.h"
#include "daemon/policy/core.h"
#include "daemon/policy/policy.h"

struct attr_rules {
        unsigned rights;
        bool implicit_kernel; /* as in struct policy */
        bool has_leaders;     /* an event that needs a leader of its own kind will get one */
};

/*
 * A counting event that is neither pinned nor in a group yet. `core` is NULL for any PMU but a core's. For a
 * sum of tracepoints, the caller puts each of their ids in place of the config.
 */
int attr_make(struct perf_event_attr *attr, const struct event *event, const struct event_part *part,
              const struct core *core, const struct attr_rules *rules, struct pmud_error *error);

/* Asks for access from user mode, where a PMU wants that said per event. */
void attr_want_register(struct perf_event_attr *attr, const struct pmu *pmu);
/* NULL if the event's count can be had from its register, else why not. */
const char *attr_why_not_inline(const struct perf_event_attr *attr, const struct pmu *pmu);
/* Whether the event takes one of a core's physical counters, and so belongs in the ledger. */
bool encoding_takes_counter(const struct encoding *encoding, const struct pmu *pmu);

/* An event as a lease page or a feed page shows it, from its first part. The method, the width and the parts
 * stay 0. */
void attr_publish(struct pmud_page_counter *counter, const struct event *event, const struct event_part *part,
                  const struct core *core, const struct perf_event_attr *attr);
/* How counters are read, taken together: "inline", "read", "mixed" or "feed". */
const char *counters_method(const struct pmud_page_counter *counters, size_t count);
