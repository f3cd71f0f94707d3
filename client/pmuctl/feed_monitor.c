#include "client/pmuctl/feed_monitor.h"
#include "client/pmuctl/ask.h"

/* Retries are rare, since each refusal goes into the daemon's log. */
#define RETRY_AFTER_REFUSAL_NS (60 * NS_PER_S)
#define NEVER UINT64_MAX

static int subscribe(struct feed_monitor *monitor, const struct options *options)
{
        /* Bandwidth was not asked for, so its absence must not count as a refusal. A check never does. */
        int r = options->events ? 0 : ask_check(options, BANDWIDTH_EVENTS, 0, &monitor->error);

        if (r >= 0)
                r = feed_delta_open(&monitor->delta, options->socket, options->events ?: BANDWIDTH_EVENTS,
                                    options->cpus, &monitor->error);

        if (r == -ENOENT || r == -EINVAL || r == -E2BIG || r == -EOPNOTSUPP)
                monitor->retry_ns = NEVER;
        else if (r < 0 && r != -ECONNREFUSED && r != -ETIMEDOUT)
                monitor->retry_ns = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER_REFUSAL_NS;
        return r;
}

bool feed_monitor_advance(struct feed_monitor *monitor, const struct options *options)
{
        if (monitor->delta.feed) {
                int r = feed_delta_advance(&monitor->delta, &monitor->error);

                if (r >= 0)
                        return true;
                feed_delta_close(&monitor->delta);
                if (r == -ECANCELED)
                        monitor->retry_ns = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER_REFUSAL_NS;
        }
        /* A new daemon has refused and revoked nothing yet, so it is asked at once. */
        if (ask_is_new_daemon(options, &monitor->daemon_started_ns))
                monitor->retry_ns = 0;
        if (clock_ns(CLOCK_MONOTONIC) >= monitor->retry_ns && subscribe(monitor, options) < 0)
                feed_delta_close(&monitor->delta);
        return monitor->delta.feed != NULL;
}

int feed_monitor_start(struct feed_monitor *monitor, const struct options *options, struct pmud_error *error)
{
        if (feed_monitor_advance(monitor, options) || !options->events || monitor->retry_ns != NEVER)
                return 0;
        *error = monitor->error;
        return error->code;
}
