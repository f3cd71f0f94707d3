/*
 * The ledger's capacity against the kernel's, asked directly: a pinned group grows until it no longer runs.
 * It needs the right to open perf events. It shares no code with the daemon's own probe, which it checks.
 */
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "client/pmuctl/selftest/checks.h"

#define MOST_COUNTERS 64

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
