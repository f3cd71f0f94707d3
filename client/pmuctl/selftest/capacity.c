/*
 * Checks of the ledger against the kernel, through leases alone. Each starts by leasing every general counter
 * that the ledger calls free, with a probe event: one that takes a general counter and never a fixed one.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "client/pmuctl/selftest/arch/loop.h"
#include "client/pmuctl/selftest/checks.h"

#define MOST_LEASES 16
#define SLEEP_US 1000
#define RELEASE_TRIES 1000

/* Leases that the thread holds at once. */
struct held {
        struct pmud_lease *leases[MOST_LEASES];
        unsigned n_leases, n_counters;
        const char *probe;
};

static void held_close(struct held *held)
{
        while (held->n_leases > 0)
                pmud_lease_close(held->leases[--held->n_leases]);
        held->n_counters = 0;
}

/* Leases `event` that many times more, in as few leases as can be. */
static int held_add(struct held *held, const struct target *target, const char *event, unsigned times,
                    struct pmud_error *error)
{
        while (times > 0) {
                unsigned count = times < PMUD_MAX_EVENTS ? times : PMUD_MAX_EVENTS;
                char events[EVENT_PICKED_MAX];
                size_t used = 0;

                if (held->n_leases == MOST_LEASES)
                        return pmud_fail(error, -E2BIG, "too-many-events", "no PMU has that many counters");
                for (unsigned i = 0; i < count; i++)
                        used += snprintf(events + used, sizeof(events) - used, "%s%.*s", i ? "," : "",
                                         EVENT_NAME_MAX, event);

                int r = lease_open(&held->leases[held->n_leases], target, events, 0, error);
                if (r < 0)
                        return r;
                held->n_leases++;
                held->n_counters += count;
                times -= count;
        }
        return 0;
}

/* Whether the kernel has the event on the PMU: 1, 0, or -1 after failing the check. */
static int is_running(const struct event_fds *event, struct result *result)
{
        struct kernel_reading before, after;

        if (!kernel_read(event, &before, result))
                return -1;
        loop_run(EXTRA_TURNS);
        if (!kernel_read(event, &after, result))
                return -1;
        return after.running_ns > before.running_ns;
}

/* After a sleep, since the kernel then has to find room for all of the leases anew. */
static bool held_all_run(const struct held *held, struct result *result)
{
        usleep(SLEEP_US);
        for (unsigned i = 0; i < held->n_leases; i++) {
                struct bracket bracket;

                if (!lease_agrees_with_kernel(held->leases[i], &bracket, result))
                        return false;
                for (unsigned counter = 0; counter < pmud_lease_counters(held->leases[i]); counter++) {
                        struct event_fds event = lease_fds(held->leases[i], counter);
                        int running = is_running(&event, result);

                        if (running == 0)
                                result_fail(result,
                                            "%u counters were granted, and the kernel does not run all",
                                            held->n_counters);
                        if (running <= 0)
                                return false;
                }
        }
        return true;
}

/* Leases all free general counters with the first probe event that can. Else `error` has the best cause. */
static int fill(struct held *held, const struct target *target, struct pmud_error *error)
{
        const char *const *probes = pmud_arch_traits(pmud_arch.method)->probe_events;

        pmud_fail(error, -EOPNOTSUPP, "no-such-counter", "no probe event is known for this processor");
        for (size_t i = 0; i < PROBE_EVENTS_MAX && probes[i]; i++) {
                struct pmud_error refusal;

                held->probe = probes[i];
                if (held_add(held, target, held->probe, target->ledger.free, &refusal) == 0)
                        return 0;
                held_close(held);
                if (error->code != -EBUSY)
                        *error = refusal;
        }
        return error->code;
}

/* For the checks that come after check_general, which reports it if the counters cannot be had. */
static bool fill_or_skip(struct held *held, const struct target *target, struct result *result)
{
        struct pmud_error error;

        if (fill(held, target, &error) == 0)
                return true;
        result_skip(result, "the free general counters could not all be leased");
        return false;
}

void check_general(const struct target *target, struct result *result)
{
        CLEANUP(held_close) struct held held = { 0 };
        unsigned expected = target->ledger.free;
        struct pmud_error error, unused;

        if (expected == 0) {
                result_skip(result, "the ledger has no general counter free");
                return;
        }

        int r = fill(&held, target, &error);
        if (r == 0 && held_all_run(&held, result)) {
                result_compare(result, expected, expected, held.n_counters);
                result_note(result, "each counting %s", held.probe);
        } else if (r == -EBUSY || r == -EOPNOTSUPP) {
                /* The ledger has promised these, so any refusal is a failure. Say how many can be had. */
                struct target fewer = *target;

                do
                        fewer.ledger.free--;
                while (fill(&held, &fewer, &unused) < 0 && fewer.ledger.free > 0);
                result_compare(result, expected, expected, held.n_counters);
                result_fail(result, "%s", error.message);
        } else if (r < 0)
                result_refused(result, &error);
}

static bool watchdog_holds(const struct target *target, const char *event)
{
        return target->ledger.watchdog && strcmp(event, "cycles") == 0;
}

/* The events of fixed counters count in any code, so they must move as well as be scheduled. */
static bool advances(struct pmud_lease *lease, const char *event, struct result *result)
{
        uint64_t start = 0, end = 0;
        int first = pmud_read(lease, &start);

        loop_run(EXTRA_TURNS);
        if (!read_succeeded(first ?: pmud_read(lease, &end), result))
                return false;
        if (end <= start)
                result_note(result, "%s stood still", event);
        return end > start;
}

void check_fixed(const struct target *target, struct result *result)
{
        CLEANUP(held_close) struct held held = { 0 };
        unsigned expected = 0, counting = 0;

        if (target->core->n_fixed == 0) {
                result_skip(result, "the ledger has no fixed counter");
                return;
        }
        if (!fill_or_skip(&held, target, result))
                return;

        for (size_t i = 0; i < target->core->n_fixed; i++) {
                const char *event = target->core->fixed[i];
                struct pmud_error error;

                if (watchdog_holds(target, event)) {
                        result_note(result, "the NMI watchdog holds %s", event);
                        continue;
                }

                int r = held_add(&held, target, event, 1, &error);
                if (r == -EBUSY && target->ledger.feeds > 0) {
                        /* Users are not told what the feeds of others count. */
                        result_note(result, "a feed may hold %s", event);
                        continue;
                }
                if (r < 0 && r != -EBUSY && r != -EOPNOTSUPP) {
                        result_refused(result, &error);
                        return;
                }
                expected++;
                if (r < 0)
                        result_note(result, "%s: %s", event, error.message);
                else
                        counting += advances(held.leases[held.n_leases - 1], event, result);
        }

        if (expected == 0)
                result_skip(result, "no fixed counter is left");
        else if (held_all_run(&held, result) && result_compare(result, expected, expected, counting))
                result_note(result, "beside %u general counters", target->ledger.free);
}

void check_one_more(const struct target *target, struct result *result)
{
        CLEANUP(held_close) struct held held = { 0 };
        unsigned expected = target->ledger.free;
        struct pmud_error error;

        if (!fill_or_skip(&held, target, result))
                return;

        /* Where there are no general counters at all, the refusal says that waiting will not help. */
        int r = held_add(&held, target, held.probe, 1, &error);
        if (r < 0 && r != -EBUSY && !(r == -EOPNOTSUPP && target->core->counters == 0)) {
                result_refused(result, &error);
                return;
        }
        if (!held_all_run(&held, result))
                return;
        result_compare(result, expected, expected, held.n_counters);
        if (r < 0)
                result_note(result, "the next was refused as %s", error.reason);
        else
                result_note(result, "one more than the ledger called free was granted");
}

static void event_fds_close(struct event_fds *event)
{
        while (event->count > 0)
                closep(&event->fds[--event->count]);
}

/* Leases a counter and ends the lease, but keeps the event, and waits until that runs by itself. */
static bool open_unreserved(struct event_fds *kept, const struct target *target, const char *probe,
                            struct result *result)
{
        struct pmud_lease *lease;
        struct pmud_error error;

        if (lease_open(&lease, target, probe, PMUD_NO_INLINE, &error) < 0) {
                result_refused(result, &error);
                return false;
        }
        *kept = lease_fds(lease, 0);
        for (unsigned i = 0; i < kept->count; i++)
                kept->fds[i] = fcntl(kept->fds[i], F_DUPFD_CLOEXEC, 0);
        pmud_lease_close(lease);

        /* The event stays in the lease's stopped group until systemd's fd store has closed the leader too. */
        for (unsigned tries = 0; tries < RELEASE_TRIES; tries++) {
                for (unsigned i = 0; i < kept->count; i++)
                        ioctl(kept->fds[i], PERF_EVENT_IOC_ENABLE, 0);
                usleep(SLEEP_US);

                int running = is_running(kept, result);
                if (running != 0)
                        return running > 0;
        }
        result_skip(result, "an event outside the ledger does not run here, even alone");
        return false;
}

/*
 * An event whose lease has ended is outside the ledger and no longer pinned, so it runs only on a counter
 * that nobody has reserved. If it still runs once the ledger is full, the kernel has a counter more than the
 * ledger.
 */
void check_no_spare(const struct target *target, struct result *result)
{
        CLEANUP(event_fds_close) struct event_fds kept = { 0 };
        CLEANUP(held_close) struct held held = { 0 };

        if (target->ledger.free == 0 || target->ledger.reserved > 0) {
                result_skip(result, "%s",
                            target->ledger.free == 0 ? "the ledger has no general counter free"
                                                     : "the policy keeps counters spare for other tools");
                return;
        }

        /* The first filling only finds the probe event. */
        if (!fill_or_skip(&held, target, result))
                return;
        held_close(&held);
        if (!open_unreserved(&kept, target, held.probe, result) || !fill_or_skip(&held, target, result) ||
            !held_all_run(&held, result))
                return;

        int running = is_running(&kept, result);
        if (running < 0)
                return;
        result_compare(result, 0, 0, running);
        result_note(result, "an unpinned event found %s beside the %u leased",
                    running ? "a counter" : "no room", held.n_counters);
}
