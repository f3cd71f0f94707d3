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
static int held_add(struct held *held, const struct tested_core *core, const char *event, unsigned times,
                    struct pmud_error *error)
{
        while (times > 0) {
                unsigned count = times < PMUD_MAX_EVENTS ? times : PMUD_MAX_EVENTS;
                char events[EVENT_PICKED_MAX] = "";

                if (held->n_leases == MOST_LEASES)
                        return pmud_fail(error, -E2BIG, "too-many-events", "no PMU has that many counters");
                for (unsigned i = 0; i < count; i++)
                        pmud_text_join(events, sizeof(events), ",", "%s", event);

                int r = lease_open(&held->leases[held->n_leases], core, events, 0, error);
                if (r < 0)
                        return r;
                held->n_leases++;
                held->n_counters += count;
                times -= count;
        }
        return 0;
}

/* Whether the kernel has the event on the PMU: 1, 0, or -1 after failing the check. */
static int is_running(const struct event_fds *event, struct outcome *outcome)
{
        struct perf_reading before, after;

        if (!kernel_read(event, &before, outcome))
                return -1;
        loop_run(EXTRA_TURNS);
        if (!kernel_read(event, &after, outcome))
                return -1;
        return after.running > before.running;
}

/* After a sleep, since the kernel then has to find room for all of the leases anew. */
static bool held_all_run(const struct held *held, struct outcome *outcome)
{
        usleep(SLEEP_US);
        for (unsigned i = 0; i < held->n_leases; i++) {
                struct bracket bracket;

                if (!lease_agrees_with_kernel(held->leases[i], &bracket, outcome))
                        return false;
                for (unsigned counter = 0; counter < pmud_lease_counters(held->leases[i]); counter++) {
                        struct event_fds event = pmud_lease_events(held->leases[i], counter);
                        int running = is_running(&event, outcome);

                        if (running == 0)
                                outcome_fail(outcome,
                                             "%u counters were granted, and the kernel does not run all",
                                             held->n_counters);
                        if (running <= 0)
                                return false;
                }
        }
        return true;
}

/* Leases all free general counters with the first probe event that can. Else `error` has the best cause. */
static int fill(struct held *held, const struct tested_core *core, struct pmud_error *error)
{
        const char *const *probes = pmud_arch_traits(pmud_arch.method)->probe_events;

        pmud_fail(error, -EOPNOTSUPP, "no-such-counter", "no probe event is known for this processor");
        for (size_t i = 0; i < PROBE_EVENTS_MAX && probes[i]; i++) {
                struct pmud_error refusal;

                held->probe = probes[i];
                if (held_add(held, core, held->probe, core->ledger.free, &refusal) == 0)
                        return 0;
                held_close(held);
                if (error->code != -EBUSY)
                        *error = refusal;
        }
        return error->code;
}

/* For the checks that come after check_general, which reports it if the counters cannot be had. */
static bool fill_or_skip(struct held *held, const struct tested_core *core, struct outcome *outcome)
{
        struct pmud_error error;

        if (fill(held, core, &error) == 0)
                return true;
        outcome_skip(outcome, "the free general counters could not all be leased");
        return false;
}

void check_general(const struct tested_core *core, struct outcome *outcome)
{
        CLEANUP(held_close) struct held held = { 0 };
        unsigned expected = core->ledger.free;
        struct pmud_error error, unused;

        if (expected == 0) {
                outcome_skip(outcome, "the ledger has no general counter free");
                return;
        }

        int r = fill(&held, core, &error);
        if (r == 0 && held_all_run(&held, outcome)) {
                outcome_compare(outcome, expected, expected, held.n_counters);
                outcome_note(outcome, "each counting %s", held.probe);
        } else if (r == -EBUSY || r == -EOPNOTSUPP) {
                /* The ledger has promised these, so any refusal is a failure. Say how many can be had. */
                struct tested_core fewer = *core;

                do
                        fewer.ledger.free--;
                while (fill(&held, &fewer, &unused) < 0 && fewer.ledger.free > 0);
                outcome_compare(outcome, expected, expected, held.n_counters);
                outcome_fail(outcome, "%s", error.message);
        } else if (r < 0)
                outcome_refused(outcome, &error);
}

static bool watchdog_holds(const struct tested_core *core, const char *event)
{
        return core->ledger.watchdog && strcmp(event, "cycles") == 0;
}

/* The events of fixed counters count in any code, so they must move as well as be scheduled. */
static bool advances(struct pmud_lease *lease, const char *event, struct outcome *outcome)
{
        uint64_t start = 0, end = 0;
        int first = pmud_read(lease, &start);

        loop_run(EXTRA_TURNS);
        if (!read_succeeded(first ?: pmud_read(lease, &end), outcome))
                return false;
        if (end <= start)
                outcome_note(outcome, "%s stood still", event);
        return end > start;
}

void check_fixed(const struct tested_core *core, struct outcome *outcome)
{
        CLEANUP(held_close) struct held held = { 0 };
        unsigned expected = 0, counting = 0;

        if (core->about->n_fixed == 0) {
                outcome_skip(outcome, "the ledger has no fixed counter");
                return;
        }
        if (!fill_or_skip(&held, core, outcome))
                return;

        for (size_t i = 0; i < core->about->n_fixed; i++) {
                const char *event = core->about->fixed[i];
                struct pmud_error error;

                if (watchdog_holds(core, event)) {
                        outcome_note(outcome, "the NMI watchdog holds %s", event);
                        continue;
                }

                int r = held_add(&held, core, event, 1, &error);
                if (r == -EBUSY && core->ledger.feeds > 0) {
                        /* Users are not told what the feeds of others count. */
                        outcome_note(outcome, "a feed may hold %s", event);
                        continue;
                }
                if (r < 0 && r != -EBUSY && r != -EOPNOTSUPP) {
                        outcome_refused(outcome, &error);
                        return;
                }
                expected++;
                if (r < 0)
                        outcome_note(outcome, "%s: %s", event, error.message);
                else
                        counting += advances(held.leases[held.n_leases - 1], event, outcome);
        }

        if (expected == 0)
                outcome_skip(outcome, "no fixed counter is left");
        else if (held_all_run(&held, outcome) && outcome_compare(outcome, expected, expected, counting))
                outcome_note(outcome, "beside %u general counters", core->ledger.free);
}

void check_one_more(const struct tested_core *core, struct outcome *outcome)
{
        CLEANUP(held_close) struct held held = { 0 };
        unsigned expected = core->ledger.free;
        struct pmud_error error;

        if (!fill_or_skip(&held, core, outcome))
                return;

        /* Where there are no general counters at all, the refusal says that waiting will not help. */
        int r = held_add(&held, core, held.probe, 1, &error);
        if (r < 0 && r != -EBUSY && !(r == -EOPNOTSUPP && core->about->counters == 0)) {
                outcome_refused(outcome, &error);
                return;
        }
        if (!held_all_run(&held, outcome))
                return;
        outcome_compare(outcome, expected, expected, held.n_counters);
        if (r < 0)
                outcome_note(outcome, "the next was refused as %s", error.reason);
        else
                outcome_note(outcome, "one more than the ledger called free was granted");
}

static void event_fds_close(struct event_fds *event)
{
        while (event->count > 0)
                closep(&event->fds[--event->count]);
}

/* Leases a counter and ends the lease, but keeps the event, and waits until that runs by itself. */
static bool open_unreserved(struct event_fds *kept, const struct tested_core *core, const char *probe,
                            struct outcome *outcome)
{
        struct pmud_lease *lease;
        struct pmud_error error;

        if (lease_open(&lease, core, probe, PMUD_NO_INLINE, &error) < 0) {
                outcome_refused(outcome, &error);
                return false;
        }
        *kept = pmud_lease_events(lease, 0);
        for (unsigned i = 0; i < kept->count; i++)
                kept->fds[i] = fcntl(kept->fds[i], F_DUPFD_CLOEXEC, 0);
        pmud_lease_close(lease);

        /* The event stays in the lease's stopped group until systemd's fd store has closed the leader too. */
        for (unsigned tries = 0; tries < RELEASE_TRIES; tries++) {
                for (unsigned i = 0; i < kept->count; i++)
                        ioctl(kept->fds[i], PERF_EVENT_IOC_ENABLE, 0);
                usleep(SLEEP_US);

                int running = is_running(kept, outcome);
                if (running != 0)
                        return running > 0;
        }
        outcome_skip(outcome, "an event outside the ledger does not run here, even alone");
        return false;
}

/*
 * An event whose lease has ended is outside the ledger and no longer pinned, so it runs only on a counter
 * that nobody has reserved. If it still runs once the ledger is full, the kernel has a counter more than the
 * ledger.
 */
void check_no_spare(const struct tested_core *core, struct outcome *outcome)
{
        CLEANUP(event_fds_close) struct event_fds kept = { 0 };
        CLEANUP(held_close) struct held held = { 0 };

        if (core->ledger.free == 0 || core->ledger.reserved > 0) {
                outcome_skip(outcome, "%s",
                             core->ledger.free == 0 ? "the ledger has no general counter free"
                                                    : "the policy keeps counters spare for other tools");
                return;
        }

        /* The first filling only finds the probe event. */
        if (!fill_or_skip(&held, core, outcome))
                return;
        held_close(&held);
        if (!open_unreserved(&kept, core, held.probe, outcome) || !fill_or_skip(&held, core, outcome) ||
            !held_all_run(&held, outcome))
                return;

        int running = is_running(&kept, outcome);
        if (running < 0)
                return;
        outcome_compare(outcome, 0, 0, running);
        outcome_note(outcome, "an unpinned event found %s beside the %u leased",
                     running ? "a counter" : "no room", held.n_counters);
}
