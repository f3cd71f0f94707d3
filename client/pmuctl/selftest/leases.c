#include <sched.h>
#include <string.h>

#include "client/lease_events.h"
#include "client/pmuctl/selftest/leases.h"

/* Longer than the default, so that a loaded machine does not look like a dead daemon. */
#define TIMEOUT_MS 20000

int lease_open(struct pmud_lease **ret, const struct target *target, const char *events, unsigned flags,
               struct pmud_error *error)
{
        const struct pmud_options options = { .size = sizeof(options),
                                              .flags = flags | PMUD_NO_RECOVER,
                                              .label = "selftest",
                                              .socket = target->options->socket,
                                              .timeout_ms = TIMEOUT_MS };

        return pmud_lease_open(ret, events, &options, error);
}

struct pmud_lease *lease_require(const struct target *target, const char *events, struct result *result)
{
        struct pmud_lease *lease;
        struct pmud_error error;

        if (lease_open(&lease, target, events, 0, &error) < 0)
                result_refused(result, &error);
        return lease;
}

struct event_fds lease_fds(struct pmud_lease *lease, unsigned counter)
{
        struct lease_events events = pmud_lease_events(lease, counter);
        struct event_fds event = { .count = events.count };

        memcpy(event.fds, events.fds, sizeof(events.fds));
        return event;
}

bool kernel_read(const struct event_fds *event, struct kernel_reading *ret, struct result *result)
{
        *ret = (struct kernel_reading){ 0 };
        for (unsigned i = 0; i < event->count; i++) {
                struct {
                        uint64_t value, enabled, running;
                } record;
                ssize_t size = read(event->fds[i], &record, sizeof(record));

                if (size != sizeof(record)) {
                        result_fail(result, "read(2) of a counter failed: %s",
                                    size < 0 ? strerror(errno) : "too few bytes");
                        return false;
                }
                ret->value += record.value;
                ret->running_ns += record.running;
        }
        return true;
}

bool read_succeeded(int status, struct result *result)
{
        if (status == PMUD_GAP || status == -EBUSY)
                result_fail(result, "a read %s; if another program pins counters, end it and try again",
                            status == PMUD_GAP ? "reported a gap" : "found its counters taken");
        else if (status != 0)
                result_fail(result, "a read failed: %s", strerror(-status));
        return status == 0;
}

static bool bracket_read(struct pmud_lease *lease, unsigned counter, bool alone, struct bracket *ret,
                         struct result *result)
{
        struct event_fds event = lease_fds(lease, counter);
        struct kernel_reading before, after;
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };

        if (!kernel_read(&event, &before, result) ||
            !read_succeeded(alone ? pmud_read_one(lease, counter, &values[counter])
                                  : pmud_read(lease, values),
                            result) ||
            !kernel_read(&event, &after, result))
                return false;

        /* A lease counts from its open, so libpmud has added a bias to the kernel's count. */
        *ret = (struct bracket){ before.value, values[counter] - pmud_lease_events(lease, counter).bias,
                                 after.value };
        if (ret->before <= ret->value && ret->value <= ret->after)
                return true;
        result_compare(result, ret->before, ret->after, ret->value);
        result_fail(result, "%s of %s (counter %u) on CPU %d disagrees with read(2)",
                    alone ? "pmud_read_one" : "pmud_read", pmud_lease_events(lease, counter).name, counter,
                    sched_getcpu());
        return false;
}

bool lease_agrees_with_kernel(struct pmud_lease *lease, struct bracket *first, struct result *result)
{
        /* Downwards, so that the last bracket taken is counter 0's. */
        for (unsigned counter = pmud_lease_counters(lease); counter-- > 0;)
                if (!bracket_read(lease, counter, true, first, result) ||
                    !bracket_read(lease, counter, false, first, result))
                        return false;
        return true;
}

bool move_to_cpu(int cpu, struct result *result)
{
        struct cpus one = { 0 };

        pmud_cpus_add(&one, cpu);
        int r = pmud_cpus_set_affinity(&one, 0);
        if (r < 0)
                result_skip(result, "cannot move to CPU %d: %s", cpu, strerror(-r));
        return r == 0;
}
