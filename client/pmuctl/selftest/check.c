/* What the checks share: their outcomes, and opening and reading leases. */
#include <sched.h>

#include "client/pmuctl/options.h"
#include "client/pmuctl/selftest/selftest.h"

/* Longer than the default, so that a loaded machine does not look like a dead daemon. */
#define TIMEOUT_MS 20000

bool outcome_compare(struct outcome *outcome, uint64_t least, uint64_t most, uint64_t seen)
{
        bool within = least <= seen && seen <= most;

        outcome->verdict = within ? VERDICT_PASSED : VERDICT_FAILED;
        outcome->has_figures = true;
        outcome->least = least;
        outcome->most = most;
        outcome->seen = seen;
        return within;
}

void outcome_refused(struct outcome *outcome, const struct pmud_error *refusal)
{
        int kind = exit_code(refusal);

        outcome->refusal = *refusal;
        /* The messages of these two kinds name the user or the socket, so only the reason is shown. */
        if (kind == EXIT_DENIED)
                outcome_skip(outcome, "refused as %s", refusal->reason);
        else if (kind == EXIT_NO_DAEMON)
                outcome_fail(outcome, "the daemon stopped answering (%s)", refusal->reason);
        else if (kind == EXIT_BUSY ||
                 (kind == EXIT_UNSUPPORTED && strcmp(refusal->reason, "counts-nothing") != 0))
                outcome_skip(outcome, "%s", refusal->message);
        else
                outcome_fail(outcome, "%s", refusal->message);
}

int lease_open(struct pmud_lease **ret, const struct tested_core *core, const char *events, unsigned flags,
               struct pmud_error *error)
{
        const struct pmud_options options = { .size = sizeof(options),
                                              .flags = flags | PMUD_NO_RECOVER,
                                              .label = "selftest",
                                              .socket = core->options->socket,
                                              .timeout_ms = TIMEOUT_MS };

        return pmud_lease_open(ret, events, &options, error);
}

struct pmud_lease *lease_require(const struct tested_core *core, const char *events, struct outcome *outcome)
{
        struct pmud_lease *lease;
        struct pmud_error error;

        if (lease_open(&lease, core, events, 0, &error) < 0)
                outcome_refused(outcome, &error);
        return lease;
}

bool kernel_read(const struct event_fds *event, struct perf_reading *ret, struct outcome *outcome)
{
        *ret = (struct perf_reading){ 0 };
        for (unsigned i = 0; i < event->count; i++) {
                struct perf_reading record;
                ssize_t size = read(event->fds[i], &record, sizeof(record));

                if (size != sizeof(record)) {
                        outcome_fail(outcome, "read(2) of a counter failed: %s",
                                     size < 0 ? strerror(errno) : "too few bytes");
                        return false;
                }
                ret->value += record.value;
                ret->running += record.running;
        }
        return true;
}

bool read_succeeded(int status, struct outcome *outcome)
{
        if (status == PMUD_GAP || status == -EBUSY)
                outcome_fail(outcome, "a read %s; if another program pins counters, end it and try again",
                             status == PMUD_GAP ? "reported a gap" : "found its counters taken");
        else if (status != 0)
                outcome_fail(outcome, "a read failed: %s", strerror(-status));
        return status == 0;
}

static bool bracket_read(struct pmud_lease *lease, unsigned counter, bool alone, struct bracket *ret,
                         struct outcome *outcome)
{
        struct event_fds event = pmud_lease_events(lease, counter);
        struct perf_reading before, after;
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };

        if (!kernel_read(&event, &before, outcome) ||
            !read_succeeded(alone ? pmud_read_one(lease, counter, &values[counter])
                                  : pmud_read(lease, values),
                            outcome) ||
            !kernel_read(&event, &after, outcome))
                return false;

        /* A lease counts from its open, so libpmud has added a bias to the kernel's count. */
        *ret = (struct bracket){ before.value, values[counter] - event.bias, after.value };
        if (ret->before <= ret->value && ret->value <= ret->after)
                return true;

        struct pmud_counter about = { .size = sizeof(about) };
        pmud_lease_describe(lease, counter, &about);
        outcome_compare(outcome, ret->before, ret->after, ret->value);
        outcome_fail(outcome, "%s of %s (counter %u) on CPU %d disagrees with read(2)",
                     alone ? "pmud_read_one" : "pmud_read", about.name, counter, sched_getcpu());
        return false;
}

bool lease_agrees_with_kernel(struct pmud_lease *lease, struct bracket *first, struct outcome *outcome)
{
        /* Downwards, so that the last bracket taken is counter 0's. */
        for (unsigned counter = pmud_lease_counters(lease); counter-- > 0;)
                if (!bracket_read(lease, counter, true, first, outcome) ||
                    !bracket_read(lease, counter, false, first, outcome))
                        return false;
        return true;
}

bool move_to_cpu(int cpu, struct outcome *outcome)
{
        int r = pmud_cpus_pin(cpu, 0);

        if (r < 0)
                outcome_skip(outcome, "cannot move to CPU %d: %s", cpu, strerror(-r));
        return r == 0;
}
