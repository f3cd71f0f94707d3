/*
 * Checks of the ledger's capacity against the kernel's. All but the last use leases alone, and start by
 * leasing every general counter that the ledger calls free. They do so with a probe event: one that takes a
 * general counter and never a fixed one.
 */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "client/pmuctl/selftest/selftest.h"

#define MOST_LEASES 16
#define MOST_COUNTERS 64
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

/* Whether every counter runs. It sleeps first, so that the kernel has to find room for all of them anew. */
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

/* Leases all free general counters with the first probe event that can. On failure, -EBUSY is preferred. */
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

/* For the checks that come after check_general, which has reported any refusal as a failure. */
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
                /* The ledger has promised these, so any refusal is a failure. Say how many are granted. */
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

        /* The first fill only serves to find the probe event. */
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

static bool make_attr(const struct tested_core *core, const char *name, struct perf_event_attr *attr)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        uint32_t excludes = core->about->excludes_kernel
                                    ? PMUD_EXCLUDES_KERNEL | PMUD_EXCLUDES_HV | PMUD_EXCLUDES_GUEST
                                    : 0;

        if (!name || catalog_parse(core->inspection->catalog, name, &list, NULL) < 0)
                return false;
        for (size_t i = 0; i < list.events->n_parts; i++) {
                const struct event_part *part = &list.events->parts[i];

                if (!part->pmu || strcmp(part->pmu->name, core->about->pmu) != 0)
                        continue;
                *attr = encoding_attr(
                        &(struct pmud_encoding){ part->type == PERF_TYPE_RAW ? part->pmu->type : part->type,
                                                 excludes,
                                                 { part->config[0], part->config[1], part->config[2] } });
                return true;
        }
        return false;
}

/* 0 if a pinned group of that many runs. An open that succeeds proves nothing, so the leader is read. */
static int run_group(struct perf_event_attr attr, unsigned size)
{
        int fds[MOST_COUNTERS], r = 0;
        unsigned opened = 0;
        struct perf_reading reading;

        while (r == 0 && opened < size) {
                attr.pinned = attr.disabled = opened == 0;

                long fd = syscall(SYS_perf_event_open, &attr, 0, -1, opened ? fds[0] : -1,
                                  PERF_FLAG_FD_CLOEXEC);
                if (fd < 0)
                        r = -errno;
                else
                        fds[opened++] = (int)fd;
        }
        if (r == 0 && opened > 0 &&
            (ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0) < 0 ||
             read(fds[0], &reading, sizeof(reading)) != sizeof(reading)))
                r = -EBUSY;
        while (opened > 0)
                close(fds[--opened]);
        return r;
}

/*
 * Asks the kernel directly: a pinned group grows until it no longer runs. This needs the right to open perf
 * events. It shares no code with the daemon's own probe, which it checks.
 */
void check_pinned_group(const struct tested_core *core, struct outcome *outcome)
{
        unsigned expected = core->ledger.free + core->ledger.reserved, most = 0;
        struct perf_event_attr attr;

        /* Without this, a group of none would agree with a ledger of none where nothing can be opened. */
        int r = make_attr(core, "cycles", &attr) ? run_group(attr, 1) : -ENOENT;
        if (r == -EACCES || r == -EPERM) {
                outcome_skip(outcome, "this user may not open perf events; run it as root");
                return;
        }
        if (r < 0) {
                outcome_skip(outcome, "pmuctl cannot count cycles by itself: %s", strerror(-r));
                return;
        }

        for (size_t i = 0; i < PROBE_EVENTS_MAX; i++)
                if (make_attr(core, pmud_arch_traits(pmud_arch.method)->probe_events[i], &attr))
                        while (most < MOST_COUNTERS && run_group(attr, most + 1) == 0)
                                most++;

        outcome_compare(outcome, expected, expected, most);
        if (core->ledger.reserved > 0)
                outcome_note(outcome, "the reserve of %u included", core->ledger.reserved);
        if (most < expected)
                outcome_note(outcome, "another program may be pinning counters; see `pmuctl counters`");
}
