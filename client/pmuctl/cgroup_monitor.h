/* Counts by cgroup for a verb that runs on: it starts again after a restart of the daemon, or a refusal. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/cgroups.h"

/* It starts as zeros. */
struct cgroup_monitor {
        struct cgroup_counts counts;
        struct pmud_error error; /* why nothing is counted */
        uint64_t retry_ns, daemon_started_ns;
};

/* Fails only for what no later try can mend: a bad pattern, or bad events. */
int cgroup_monitor_start(struct cgroup_monitor *monitor, const struct options *options,
                         struct pmud_error *error);
/* Takes a reading. Returns whether the daemon counts for it now. */
bool cgroup_monitor_advance(struct cgroup_monitor *monitor, const struct options *options);
