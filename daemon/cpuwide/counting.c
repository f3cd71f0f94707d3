/* Keeps a counting's groups open on the CPUs as they are now. */
#include "daemon/cpuwide/counting.h"
#include "base/array.h"
#include "daemon/cpuwide/shared_event.h"
#include "daemon/kernel/perf.h"
#include "daemon/store/admit.h"

#define UPKEEP_US 1000000

static struct cpus wanted_cpus(const struct counting *counting)
{
        struct cpus cpus = counting->holding.broker->hardware.cores.online;

        if (!pmud_cpus_empty(&counting->holding.target.cpus))
                pmud_cpus_and(&cpus, &counting->holding.target.cpus);
        return cpus;
}

static bool counts_on(const struct counting_part *part, const struct machine *machine, int cpu)
{
        struct cpus cpus = counter_cpus(&part->counter, machine);

        return pmud_cpus_has(&cpus, cpu);
}

/* The ledger is asked before anything is opened, since a pinned CPU-wide group pushes a lease out at once. */
static int admit_groups(const struct counting *counting, const struct caller *caller, const struct cpus *cpus,
                        const struct pmud_page_counter *events, struct pmud_error *error)
{
        struct broker *broker = counting->holding.broker;
        const struct machine *machine = broker->hardware.machine;
        CLEANUP(freep) struct demand *demands = calloc(machine->n_places, sizeof(*demands));
        struct cpus needy = { 0 };

        if (!demands)
                return pmud_fail_memory(error);
        CPUS_FOREACH(cpu, cpus)
                for (size_t i = 0; i < counting->n_parts; i++) {
                        const struct counting_part *part = &counting->parts[i];
                        struct demand *demand = &demands[cpu];

                        if (!counter_is_physical(&part->counter, machine) || !counts_on(part, machine, cpu) ||
                            demand->count == PMUD_MAX_EVENTS)
                                continue;
                        demand->names[demand->count] = events[part->number].name;
                        demand->events[demand->count++] = part->counter.encoding;
                        pmud_cpus_add(&needy, cpu);
                }
        return pmud_cpus_empty(&needy) ? 0 : admit_cpu_wide(broker, caller, &needy, demands, error);
}

static int explain_failure(const struct cpu_group *group, int code, const struct pmud_page_counter *events,
                           struct pmud_error *error)
{
        if (code == -EBUSY)
                return pmud_fail(
                        error, code, "busy",
                        "the kernel found no room for these events on CPU %d, where a program outside "
                        "pmud may hold counters; ask for fewer, or see `pmuctl counters` as root",
                        group->cpu);
        if (group->n_fds < group->split.n_counters) {
                const struct pmud_page_counter *event = &events[group->split.numbers[group->n_fds]];

                return perf_fail(error, code, event->name, event->id.pmu);
        }
        if (perf_refused_event(code))
                return pmud_fail(error, -EOPNOTSUPP, "no-cgroup2",
                                 "this kernel cannot sample switches between cgroups; "
                                 "use Linux 5.13 or later, with CONFIG_CGROUP_PERF");
        return perf_fail(error, code, "cgroup-switches", "software");
}

static int add_group(struct counting *counting, int cpu, const struct pmud_page_counter *events,
                     struct pmud_error *error)
{
        struct broker *broker = counting->holding.broker;
        const struct machine *machine = broker->hardware.machine;
        struct cpu_group *group = calloc(1, sizeof(*group));

        if (!group || !APPEND(counting->groups, counting->n_groups)) {
                free(group);
                return pmud_fail_memory(error);
        }
        *group = (struct cpu_group){ .cpu = cpu, .totals = &counting->totals };
        for (int software = 0; software < 2; software++)
                for (size_t i = 0; i < counting->n_parts; i++) {
                        const struct counting_part *part = &counting->parts[i];
                        unsigned at = group->split.n_counters;

                        if (type_is_software(part->counter.encoding.type) != software ||
                            !counts_on(part, machine, cpu) || at == PMUD_MAX_EVENTS)
                                continue;
                        group->events[at] = part->counter.encoding;
                        group->split.numbers[group->split.n_counters++] = part->number;
                        if (counter_is_physical(&part->counter, machine))
                                ledger_enter_feed(&broker->ledger, &group->claims[at], cpu,
                                                  &group->events[at]);
                }

        int r = cpu_group_open(group, broker->loop);
        if (r < 0) {
                r = explain_failure(group, r, events, error);
                cpu_group_free(group);
                counting->n_groups--;
                return r;
        }
        counting->groups[counting->n_groups - 1] = group;
        pmud_cpus_add(&counting->running, cpu);
        return 0;
}

void counting_repair(struct counting *counting)
{
        const struct pmud_page_counter *events = counting->holding.description->events;
        size_t kept = 0;

        broker_refresh(counting->holding.broker);

        struct cpus wanted = wanted_cpus(counting);
        counting->running = (struct cpus){ 0 };
        for (size_t i = 0; i < counting->n_groups; i++) {
                struct cpu_group *group = counting->groups[i];

                cpu_group_drain(group);
                /* An idle CPU has no tick of the kernel's, but a new period ends the throttling too. */
                cpu_group_tick_fast(group, group->split.throttled);
                cpu_group_tick_fast(group, false);
                if (group->split.n_samples != group->n_samples_seen || cpu_group_is_running(group)) {
                        counting->groups[kept++] = group;
                        pmud_cpus_add(&counting->running, group->cpu);
                } else
                        cpu_group_free(group);
        }
        counting->n_groups = kept;

        /* A CPU that goes offline misses nothing, since it switches to a kernel thread first. One that comes
         * online has run uncounted until now. */
        pmud_cpus_remove(&wanted, &counting->running);
        counting->totals.gaps += !pmud_cpus_empty(&wanted);
        counting->lost = false;
        CPUS_FOREACH(cpu, &wanted) {
                struct cpus one = { 0 };

                pmud_cpus_add(&one, cpu);
                counting->lost |= admit_groups(counting, &(struct caller){ 0 }, &one, events, NULL) < 0 ||
                                  add_group(counting, cpu, events, NULL) < 0;
        }
}

static int on_upkeep(sd_event_source *timer, uint64_t usec, void *context)
{
        struct counting *counting = context;

        /* A reading that is under way uses n_samples_seen, and ends with a repair of its own. */
        if (!counting->reading.timer) {
                counting_repair(counting);
                for (size_t i = 0; i < counting->n_groups; i++)
                        counting->groups[i]->n_samples_seen = counting->groups[i]->split.n_samples;
        }
        cgroup_table_sweep(&counting->totals.table);
        sd_event_source_set_time_relative(timer, UPKEEP_US);
        sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
        return 0;
}

int counting_open(struct counting *counting, const struct caller *caller,
                  const struct pmud_page_counter *events, struct pmud_error *error)
{
        struct broker *broker = counting->holding.broker;
        struct cpus cpus = wanted_cpus(counting);
        int r = holding_charge(&counting->holding, &broker->policy, RESOURCE_FEEDS,
                               pmud_cpus_count(&cpus) * CGROUP_RING_BYTES +
                                       2 * (sizeof(struct cgroup) + CGROUP_PATH_SIZE) * CGROUPS_MAX,
                               error)
                        ?: admit_groups(counting, caller, &cpus, events, error);

        for (int cpu = -1; r == 0 && (cpu = pmud_cpus_next(&cpus, cpu + 1)) >= 0;)
                r = add_group(counting, cpu, events, error);
        if (r < 0)
                return r;
        counting->read_ns = clock_ns(CLOCK_MONOTONIC);
        /* Only now, when the groups record new cgroups, can a walk miss none. */
        cgroup_table_walk(&counting->totals.table);
        r = sd_event_add_time_relative(broker->loop, &counting->upkeep, CLOCK_MONOTONIC, UPKEEP_US, 0,
                                       on_upkeep, counting);
        return r < 0 ? pmud_fail_system(error, r, "set a timer") : 0;
}

void counting_drop_rows(struct counting *counting)
{
        while (counting->n_rows > 0)
                free(counting->rows[--counting->n_rows].path);
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        const struct counting *counting = counting_of(holding);

        row->cpus = message_cpus(arena, &counting->running);
        row->state = counting->lost ? "lost" : "running";
        PUT(row, gaps, counting->all_gaps + counting->totals.gaps + (counting->totals.lost_records > 0));
}

/* The holder has no fd and no page, and learns of it at its next reading. */
static int revoke_counting(struct holding *holding, struct pmud_error *error)
{
        return 0;
}

static void clear_counting(struct holding *holding)
{
        struct counting *counting = counting_of(holding);

        sd_event_source_disable_unref(counting->upkeep);
        sd_event_source_disable_unref(counting->reading.timer);
        while (counting->n_groups > 0)
                cpu_group_free(counting->groups[--counting->n_groups]);
        cgroup_table_clear(&counting->totals.table);
        counting_drop_rows(counting);
        free(counting->rows);
        free(counting->groups);
        free(counting->parts);
}

const struct holding_kind counting_kind = { "cgroups", sizeof(struct counting), describe, revoke_counting,
                                            clear_counting };
