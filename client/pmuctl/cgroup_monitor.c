#include "client/pmuctl/cgroup_monitor.h"
#include "client/pmuctl/ask.h"

/* Retries are rare, since each refusal goes into the daemon's log. */
#define RETRY_AFTER_REFUSAL_NS (60 * NS_PER_S)
/* Long enough for a scrape to see a cgroup's last counts. */
#define KEEP_ENDED_NS (300 * NS_PER_S)

static int try_to_open(struct cgroup_monitor *monitor, const struct options *options)
{
        if (ask_is_new_daemon(options, &monitor->daemon_started_ns))
                monitor->retry_ns = 0;
        if (clock_ns(CLOCK_MONOTONIC) < monitor->retry_ns)
                return 0;

        int r = cgroup_counts_open(&monitor->counts, options->socket, options->cgroup_events, options->cpus,
                                   &monitor->error);
        if (r < 0 && r != -ECONNREFUSED && r != -ETIMEDOUT)
                monitor->retry_ns = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER_REFUSAL_NS;
        return r;
}

int cgroup_monitor_start(struct cgroup_monitor *monitor, const struct options *options,
                         struct pmud_error *error)
{
        int r = options->cgroups ? cgroup_choice_parse(&monitor->counts.choice, CHOOSE_PATTERNS,
                                                       options->cgroups, error)
                                 : 0;

        if (r < 0)
                return r;
        r = try_to_open(monitor, options);
        if (r != -ENOENT && r != -EINVAL && r != -E2BIG)
                return 0;
        *error = monitor->error;
        return r;
}

bool cgroup_monitor_advance(struct cgroup_monitor *monitor, const struct options *options)
{
        if (cgroup_counts_advance(&monitor->counts, &monitor->error) == -ECANCELED)
                monitor->retry_ns = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER_REFUSAL_NS;
        cgroup_counts_prune(&monitor->counts, KEEP_ENDED_NS);
        if (!monitor->counts.connection)
                try_to_open(monitor, options);
        return monitor->counts.connection != NULL;
}
