/* Finds out what a PMU can do by opening events on it. hardware.h says what a probe is. */
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/perf.h"
#include "daemon/policy/ledger.h"
#include "daemon/policy/plan.h"

#define COUNTERS_MAX 32
#define SPIN_ROUNDS 20000
#define MOST_ROUNDS_PER_COUNT 16 /* far beyond any core, for cycles and for instructions */
#define READ_TRIES 16
#define ANSWERS_KEPT 512

/* A remembered result of fit_ask_kernel(). */
struct answer {
        unsigned count;
        int fit;
        struct pmud_encoding events[];
};

/* A cache, indexed by the hash of the events. A new answer replaces the one with the same index. */
static struct answer *answers[ANSWERS_KEPT];

static struct answer **place_of(const struct pmud_encoding *events, unsigned count)
{
        uint64_t hash = 0;

        for (const struct pmud_encoding *event = events; event < events + count; event++)
                hash = (hash + event->type + event->config[0] + (event->config[1] << 8) + 1) *
                       UINT64_C(0x9e3779b97f4a7c15);
        return &answers[(hash >> 32) % ANSWERS_KEPT];
}

static int open_as_group(const struct pmud_encoding *events, unsigned count)
{
        int fds[LOAD_MAX], r = 0;
        unsigned opened = 0;

        while (r >= 0 && opened < count && opened < LOAD_MAX) {
                struct perf_event_attr attr = encoding_attr(&events[opened]);

                /* Arm's driver leaves a disabled leader out of its sum, unless an exec would enable it. */
                attr.disabled = attr.enable_on_exec = opened == 0;
                if ((r = perf_open(&attr, 0, -1, opened ? fds[0] : -1)) >= 0)
                        fds[opened++] = r;
        }
        for (unsigned i = opened; i-- > 0;)
                close(fds[i]);
        return r < 0 && (opened == 0 || !perf_refused_event(r)) ? r : (int)opened;
}

/*
 * Asks the kernel how many of the events fit on their PMU together, as capacity_fit() does. When an event
 * joins a group, the x86, Arm and POWER drivers schedule the group on an imaginary empty PMU, and refuse the
 * event if that fails. The group here is never enabled, so asking needs no particular CPU, disturbs no
 * counter, and is not misled by other programs. Answers are cached, since most programs ask for the same few
 * lists.
 */
static int fit_ask_kernel(const struct pmud_encoding *events, unsigned count)
{
        struct answer **place = place_of(events, count), *answer = *place;
        size_t size = count * sizeof(*events);

        if (answer && answer->count == count && memcmp(answer->events, events, size) == 0)
                return answer->fit;

        int fit = open_as_group(events, count);
        if (fit >= 0 && (answer = realloc(answer, sizeof(*answer) + size))) {
                *answer = (struct answer){ count, fit };
                memcpy(answer->events, events, size);
                *place = answer;
        }
        return fit;
}

void fit_forget(void)
{
        for (size_t i = 0; i < ANSWERS_KEPT; i++)
                free(take_pointer(&answers[i]));
}

struct group {
        int fds[1 + COUNTERS_MAX + 2];
        size_t count;
};

static bool move_to(struct probe *probe, int cpu)
{
        probe->cpu = cpu;
        return probe->moved = pmud_cpus_pin(cpu, 0) == 0;
}

bool probe_begin(struct probe *probe, struct catalog *catalog, const struct core *core,
                 const struct cpus *cpus)
{
        int here = sched_getcpu();

        *probe = (struct probe){ .catalog = catalog, .core = core };
        if (pmud_cpus_get_affinity(&probe->before, 0) < 0)
                return false;
        if (pmud_cpus_has(cpus, here) && move_to(probe, here))
                return true;
        CPUS_FOREACH(cpu, cpus)
                if (pmud_cpus_has(&probe->before, cpu) && move_to(probe, cpu))
                        return true;
        CPUS_FOREACH(cpu, cpus)
                if (move_to(probe, cpu))
                        return true;
        return false;
}

void probe_end(struct probe *probe)
{
        if (probe->moved)
                pmud_cpus_set_affinity(&probe->before, 0);
        probe->moved = false;
}

static bool attr_of(const struct probe *probe, const struct event *event, struct perf_event_attr *attr)
{
        static const struct attr_rules everything = { ~0U, true };

        for (size_t i = 0; i < event->n_parts; i++)
                if (event->parts[i].pmu == probe->core->pmu)
                        return attr_make(attr, event, &event->parts[i], probe->core, &everything, NULL) == 0;
        return false;
}

static bool attr_named(const struct probe *probe, const char *name, struct perf_event_attr *attr)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };

        return name && catalog_parse(probe->catalog, name, &list, NULL) == 0 &&
               attr_of(probe, list.events, attr);
}

static void group_close(struct group *group)
{
        while (group->count > 0)
                close(group->fds[--group->count]);
}

static int group_open(struct group *group, struct perf_event_attr attr)
{
        attr.pinned = attr.disabled = group->count == 0;

        int fd = perf_open(&attr, 0, -1, group->count ? group->fds[0] : -1);
        if (fd >= 0)
                group->fds[group->count++] = fd;
        return fd;
}

/*
 * Adds the event that many times. The group gets a dummy leader, as a lease does, except where the kernel
 * would then sleep (see the helper thread in perf.h). There its first counter leads.
 */
static int group_add(struct group *group, const struct perf_event_attr *attr, unsigned times)
{
        int r = 0;

        if (group->count == 0 && (times == 0 || !helper_is_needed()) && (r = perf_open_leader(0)) >= 0)
                group->fds[group->count++] = r;
        while (r >= 0 && times-- > 0)
                r = group_open(group, *attr);
        return r < 0 ? r : 0;
}

static int group_last(const struct group *group)
{
        return group->fds[group->count - 1];
}

static bool group_start(const struct group *group)
{
        struct perf_reading reading;

        return ioctl(group->fds[0], PERF_EVENT_IOC_ENABLE, 0) == 0 && perf_read(group->fds[0], &reading) == 0;
}

/* Whether `times` of one event, and `extra` unless it is NULL, can run together now. */
static bool runs(const struct perf_event_attr *attr, unsigned times, const struct perf_event_attr *extra)
{
        CLEANUP(group_close) struct group group = { 0 };

        return group_add(&group, attr, times) == 0 && (!extra || group_add(&group, extra, 1) == 0) &&
               group_start(&group);
}

/* Whether `times` of one event, and `extra` unless it is NULL, fit on the core together. */
static bool capacity_holds(const struct capacity *capacity, const struct pmud_encoding *event, unsigned times,
                           const struct pmud_encoding *extra)
{
        struct perf_event_attr attr = encoding_attr(event), extra_attr = encoding_attr(extra ?: event);
        struct load load = { 0 };

        if (!capacity->ask_kernel)
                return runs(&attr, times, extra ? &extra_attr : NULL);
        for (unsigned i = 0; i < times + !!extra; i++)
                load_add(&load, i < times ? event : extra, (struct holder){ HOLDER_REQUEST });
        return load_check(&load, capacity) == 0;
}

unsigned probe_count_free(const struct probe *probe)
{
        const struct capacity *capacity = &probe->core->capacity;
        struct perf_event_attr attr = encoding_attr(&capacity->general_event);
        unsigned times = capacity->counters;

        while (times > 0 && !runs(&attr, times, NULL))
                times--;
        return times;
}

bool probe_gets_all_counters(const struct probe *probe)
{
        const struct capacity *capacity = &probe->core->capacity;
        struct perf_event_attr general = encoding_attr(&capacity->general_event),
                               cycles = encoding_attr(&capacity->fixed_events[FIXED_CYCLES]);

        return runs(&general, capacity->counters, capacity->fixed & 1U << FIXED_CYCLES ? &cycles : NULL);
}

/*
 * Encodes the event as an inline lease would, since Arm denies its instruction counter to events that are
 * read inline.
 */
static bool encoding_named(const struct probe *probe, const char *name, struct pmud_encoding *ret)
{
        struct perf_event_attr attr;

        if (!attr_named(probe, name, &attr))
                return false;
        attr_want_register(&attr, probe->core->pmu);
        *ret = encoding_of(&attr);
        return true;
}

static bool driver_checks_groups(const struct pmud_encoding *cycles)
{
        struct pmud_encoding too_many[LOAD_MAX];

        for (size_t i = 0; i < LOAD_MAX; i++)
                too_many[i] = *cycles;

        int fit = fit_ask_kernel(too_many, LOAD_MAX);
        return fit > 0 && fit < LOAD_MAX;
}

static void count_general(const struct probe *probe, struct capacity *found)
{
        struct pmud_encoding event;

        for (size_t i = 0; i < PROBE_EVENTS_MAX; i++)
                while (encoding_named(probe, pmud_arch_traits(pmud_arch.method)->probe_events[i], &event) &&
                       found->counters < COUNTERS_MAX &&
                       capacity_holds(found, &event, found->counters + 1, NULL)) {
                        found->counters++;
                        found->general_event = event;
                }
}

void probe_measure(const struct probe *probe, struct capacity *capacity)
{
        struct capacity found = { .watchdog = capacity->watchdog };
        unsigned named = 0;

        for (unsigned i = 0; i < N_FIXED; i++)
                named |= (unsigned)encoding_named(probe, fixed_names[i], &found.fixed_events[i]) << i;
        if (driver_checks_groups(&found.fixed_events[FIXED_CYCLES]))
                found.ask_kernel = fit_ask_kernel;
        count_general(probe, &found);

        for (unsigned i = 0; i < N_FIXED; i++) {
                if (!(named & 1U << i) ||
                    !capacity_holds(&found, &found.general_event, found.counters, &found.fixed_events[i]))
                        continue;
                found.fixed |= 1U << i;
                if (!capacity_holds(&found, &found.fixed_events[i], 2, NULL))
                        found.fixed_only |= 1U << i;
        }

        if (!found.ask_kernel) {
                if (found.counters < capacity->counters) {
                        /* With general counters taken, an event may seem to have only its fixed one. */
                        found.counters = capacity->counters;
                        found.fixed_only = capacity->fixed_only;
                } else
                        found.fixed_only |= capacity->fixed_only & ~found.fixed;
                /*
                 * Where firmware assigns the counters, it falls back on a fixed one that ignores the mode
                 * filter. So an event that can use a general counter must not count on a fixed one.
                 */
                if (pmud_arch_traits(pmud_arch.method)->placed_by_firmware)
                        found.fixed = found.fixed_only;
                /*
                 * If another program held every counter, no general event was found. The ledger only counts
                 * here, so any event that is not a fixed one will do.
                 */
                if (found.general_event.type == PERF_TYPE_HARDWARE && found.general_event.config[0] == 0)
                        found.general_event.type = PERF_TYPE_RAW;
        }
        *capacity = found;
}

bool probe_runs_alone(const struct probe *probe, const struct event *event)
{
        struct perf_event_attr attr;

        return !attr_of(probe, event, &attr) || runs(&attr, 1, NULL);
}

static void spin(void)
{
        for (int i = 0; i < SPIN_ROUNDS; i++)
                PMUD_COMPILER_FENCE();
}

/*
 * Whether the last counter of a running group rises as a loop of known length requires. One that a hypervisor
 * has stopped need not stay at 0: KVM adds the instructions that it emulates.
 */
static bool counts_loop(const struct group *group)
{
        struct perf_reading before = { 0 }, after = { 0 };

        perf_read(group_last(group), &after);
        for (int i = 0; i < READ_TRIES; i++) {
                before = after;
                spin();
                perf_read(group_last(group), &after);
                if (after.value - before.value >= SPIN_ROUNDS / MOST_ROUNDS_PER_COUNT)
                        return true;
        }
        return false;
}

bool probe_stands_still(const struct probe *probe, const char *name)
{
        CLEANUP(group_close) struct group group = { 0 };
        struct perf_reading reading;
        struct perf_event_attr attr;

        /* The last read fails if another program has pushed the group out, which the kernel tells its
         * readers. */
        return attr_named(probe, name, &attr) && group_add(&group, &attr, 1) == 0 && group_start(&group) &&
               !counts_loop(&group) && perf_read(group.fds[0], &reading) == 0;
}

void core_note_standstill(struct core *core)
{
        core->proved = false;
        pmud_fail(
                &core->broken, -EOPNOTSUPP, "counts-nothing",
                "%s takes events, but its cycle count stands still; have firmware allow non-invasive debug, "
                "or the hypervisor pass the PMU through and pin no counters on its host",
                core->name);
}

static void find_aliases(const struct probe *probe, struct core *core)
{
        struct perf_event_attr attr;
        char name[2 * NAME_MAX];

        for (size_t row = 0; row < N_GENERIC_ALIASES; row++)
                for (size_t i = ARRAY_SIZE(generic_aliases[row].names); i-- > 0;) {
                        const char *alias = generic_aliases[row].names[i];

                        snprintf(name, sizeof(name), "%s/%s/", core->name, alias ?: "");
                        if (alias && pmu_find_alias(core->pmu, alias) && attr_named(probe, name, &attr))
                                core->aliased[row] = attr.config;
                }
}

void probe_prove_counting(const struct probe *probe, struct core *core)
{
        CLEANUP(group_close) struct group group = { 0 };
        struct perf_event_attr attr;
        int r = -ENOENT;

        pmud_error_clear(&core->broken);
        find_aliases(probe, core);
        for (int no_generic = 0; no_generic <= 1 && perf_refused_event(r); no_generic++)
                for (enum filter filter = 0; filter <= FILTER_NONE && perf_refused_event(r); filter++) {
                        core->no_generic_events = no_generic;
                        core->filter = filter;
                        group_close(&group);
                        r = attr_named(probe, "cycles", &attr) ? group_add(&group, &attr, 1) : -ENOENT;
                }
        if (r < 0) {
                core->no_generic_events = false;
                core->filter = FILTER_MODES_NO_GUEST;
                perf_fail(&core->broken, r, "cycles", core->name);
                return;
        }

        /* If every counter is taken, a later probe has to prove that the core counts. */
        if (!group_start(&group))
                return;
        core->proved = counts_loop(&group);
        if (!core->proved)
                core_note_standstill(core);
}

/* Counters that run on the daemon's thread as a lease's do. The page is the last one's. */
struct inline_group {
        struct group group;
        void *page;
};

static void inline_group_close(struct inline_group *counters)
{
        /*
         * Disable it first: on RISC-V, unmapping a running event takes its register away from other readers
         * too.
         */
        if (counters->page) {
                ioctl(counters->group.fds[0], PERF_EVENT_IOC_DISABLE, 0);
                munmap(take_pointer(&counters->page), getpagesize());
        }
        group_close(&counters->group);
}

static bool inline_group_add(struct inline_group *counters, const struct probe *probe, const char *name)
{
        struct perf_event_attr attr;

        if (!attr_named(probe, name, &attr))
                return false;
        attr_want_register(&attr, probe->core->pmu);
        return group_add(&counters->group, &attr, 1) == 0;
}

/* Adds `cycles`, maps its page, and starts the group. */
static bool inline_group_start(struct inline_group *counters, const struct probe *probe)
{
        if (pmud_guard_install() < 0 || !inline_group_add(counters, probe, "cycles"))
                return false;

        void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, group_last(&counters->group), 0);
        if (page == MAP_FAILED)
                return false;
        counters->page = page;
        return group_start(&counters->group);
}

bool probe_prove_inline(const struct probe *probe, unsigned width)
{
        CLEANUP(inline_group_close) struct inline_group counters = { 0 };
        struct perf_reading reading = { 0 };
        uint64_t before = 0, after = 0;

        if (!inline_group_start(&counters, probe))
                return false;
        spin();
        return pmud_arch_read_page(counters.page, width, &before) &&
               perf_read(group_last(&counters.group), &reading) == 0 &&
               pmud_arch_read_page(counters.page, width, &after) && before > 0 && before <= reading.value &&
               reading.value <= after;
}

bool probe_costs(const struct probe *probe, unsigned width, struct machine_costs *costs)
{
        CLEANUP(inline_group_close) struct inline_group counters = { 0 };
        uint32_t plain_ns = costs_measure_switch();

        /* A core that has no room for both gives `auto` cycles alone. */
        if (!inline_group_add(&counters, probe, "instructions") || !inline_group_start(&counters, probe)) {
                inline_group_close(&counters);
                if (!inline_group_start(&counters, probe))
                        return false;
        }

        uint32_t read_ns = costs_measure_read(counters.page, width), counted_ns = costs_measure_switch();
        if (!plain_ns || !counted_ns || !read_ns)
                return false;
        costs->read_ns = MAX(costs->read_ns, read_ns);
        /* A switch reads the counters, so it costs no less than a read, even if noise hides the difference.
         */
        costs->switch_ns = MAX(costs->switch_ns, MAX(counted_ns - MIN(counted_ns, plain_ns), read_ns));
        return true;
}
