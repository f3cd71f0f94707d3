/* A counting as a holding: from its request to its end, with its groups kept open on the CPUs as they are
 * now. */
#include "daemon/cpuwide/counting.h"
#include "base/array.h"
#include "daemon/kernel/perf.h"

#define UPKEEP_US 1000000

/* For a request that names no events: the first of these that the machine has, and has room for. */
static const char *const default_events[] = {
        "task-clock,cycles,instructions,cache-misses,branch-misses",
        "task-clock,cycles,instructions,cache-misses",
        "task-clock,cycles,instructions",
        "task-clock",
};

static struct cpus wanted_cpus(const struct counting *counting)
{
        struct cpus cpus = counting->holding.broker->hardware.cores.online;

        if (!pmud_cpus_empty(&counting->holding.target.cpus))
                pmud_cpus_and(&cpus, &counting->holding.target.cpus);
        return cpus;
}

static bool counts_on(const struct cpuwide_part *part, const struct machine *machine, int cpu)
{
        struct cpus cpus = counter_cpus(&part->counter, machine);

        return pmud_cpus_has(&cpus, cpu);
}

static int admit_groups(const struct counting *counting, const struct caller *caller, const struct cpus *cpus,
                        const struct pmud_page_counter *events, struct pmud_error *error)
{
        struct broker *broker = counting->holding.broker;
        const struct machine *machine = broker->hardware.machine;
        struct cpu_demands demands = { 0 };

        CPUS_FOREACH(cpu, cpus)
                PARTS_FOREACH(part, &counting->parts)
                        if (counts_on(part, machine, cpu))
                                cpu_demands_add(&demands, machine, cpu, &part->counter,
                                                events[part->number].name);
        return cpu_demands_admit(&demands, broker, caller, error);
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
                PARTS_FOREACH(part, &counting->parts) {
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
                /* An idle CPU has no tick to end the throttling, but setting a new period ends it too. */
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

/* Opens all of the groups, or fails. `events` has the names for a refusal. */
static int open_groups(struct counting *counting, const struct caller *caller,
                       const struct pmud_page_counter *events, struct pmud_error *error)
{
        struct broker *broker = counting->holding.broker;
        struct cpus cpus = wanted_cpus(counting);
        int r = holding_charge(&counting->holding, RESOURCE_FEEDS, 1, error) ?: holding_charge(&counting->holding, RESOURCE_MEMORY,
                               pmud_cpus_count(&cpus) * CGROUP_RING_BYTES +
                                       2 * (sizeof(struct cgroup) + CGROUP_PATH_SIZE) * CGROUPS_MAX,
                               error)
                        ?: admit_groups(counting, caller, &cpus, events, error);

        for (int cpu = -1; r == 0 && (cpu = pmud_cpus_next(&cpus, cpu + 1)) >= 0;)
                r = add_group(counting, cpu, events, error);
        if (r < 0)
                return r;
        counting->read_ns = clock_ns(CLOCK_MONOTONIC);
        /* From here on the groups record new cgroups, so a walk of the tree misses none. */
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

static void clear(struct holding *holding)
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
        free(counting->parts.items);
}

static int add_event(struct counting *counting, const struct caller *caller, const struct event *event,
                     unsigned number, struct pmud_page_counter *events, struct pmud_error *error)
{
        size_t n_parts = counting->parts.count;

        if (event->from_auto)
                return pmud_fail(error, -EINVAL, "bad-syntax",
                                 "auto is for threads and commands; name the events, or name none");
        if (event->kind == EVENT_TICKS || event->kind == EVENT_UNCORE || event->traced ||
            event->per_package || event->snapshot)
                return pmud_fail(error, -EINVAL, "bad-syntax",
                                 "\"%s\" cannot be split by cgroup; name a core's events, task-clock, "
                                 "context-switches or page-faults",
                                 event->name);

        int r = cpuwide_add_event(&counting->holding, caller, event, number, &counting->parts, events, error);
        if (event_is_software(event, PERF_COUNT_SW_TASK_CLOCK) ||
            event_is_software(event, PERF_COUNT_SW_CPU_CLOCK)) {
                counting->clocks |= 1U << number;
                counting->parts.count = n_parts;
        }
        return r;
}

int counting_check_guests(struct counting *counting, Pmud__Wire__Reply *reply, struct pmud_error *error)
{
        struct holding *holding = &counting->holding;

        if (counting->was_warned ||
            !guests_lose_counters(&counting->parts, holding->broker->hardware.machine))
                return 0;
        if (counting->has_defaults)
                return pmud_fail(
                        error, -EBUSY, "kvm-guests",
                        "KVM guests run here, so the default events leave the cores' counters to them; name core events to count them all the same");
        counting->was_warned = true;
        holding->note = strdup(reply->warning = GUESTS_WARNING);
        return 0;
}

static int open_with(struct counting *counting, struct exchange *exchange, const char *text)
{
        struct pmud_page_counter events[PMUD_MAX_EVENTS] = { 0 };
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        struct pmud_error *error = &exchange->error;
        int r = cpuwide_parse(&counting->holding, text, &list, error);

        for (unsigned i = 0; r >= 0 && i < list.n_events; i++)
                r = add_event(counting, &exchange->caller, &list.events[i], i, events, error);
        counting->has_defaults = !exchange->request->count_cgroups->events[0];
        if (r < 0 || (r = cgroups_check_machine(error)) < 0 ||
            (r = counting_check_guests(counting, &exchange->reply, error)) < 0 ||
            (r = open_groups(counting, &exchange->caller, events, error)) < 0)
                return r;
        return holding_list(&counting->holding, exchange->request->count_cgroups->label, events,
                            list.n_events, error);
}

/* The holding's note says why the list before the chosen one could not be had. */
static int open_with_defaults(struct counting *counting, struct exchange *exchange)
{
        struct holding *holding = &counting->holding;
        struct pmud_error why = { 0 };

        for (size_t i = 0; i < ARRAY_SIZE(default_events) && why.code != -ENOMEM; i++) {
                if (open_with(counting, exchange, default_events[i]) == 0) {
                        free(holding->asked);
                        holding->asked = strdup(default_events[i]);
                        holding->note = why.code ? strdup(why.message) : NULL;
                        return pmud_error_clear(&exchange->error);
                }
                why = exchange->error;
                clear(holding);
                charge_refund(&holding->charge);
                *counting = (struct counting){ *holding };
        }
        return why.code;
}

static int open_counting(struct holding *holding, struct exchange *exchange)
{
        const Pmud__Wire__Subscribe *request = exchange->request->count_cgroups;
        int r = policy_require(exchange->caller.rights, RIGHT_CGROUPS, NULL, &exchange->error);

        if (r < 0)
                return r;
        broker_refresh(holding->broker);
        if ((r = cpuwide_choose_cpus(holding, request->cpus, &exchange->error)) < 0)
                return r;
        return request->events[0] ? open_with(counting_of(holding), exchange, request->events)
                                  : open_with_defaults(counting_of(holding), exchange);
}

static int grant_counting(struct holding *holding, struct exchange *exchange)
{
        Pmud__Wire__Grant *grant = &exchange->grant;

        if (!(grant->has_counters =
                      description_copy(holding->description, &grant->counters, &exchange->arena)))
                return pmud_fail_memory(&exchange->error);
        exchange->reply.note = holding->note;
        holding_bind(holding, exchange);
        return 0;
}

static int serve(struct holding *holding, struct exchange *exchange)
{
        if (exchange->request->body_case != PMUD__WIRE__REQUEST__BODY_READ_CGROUPS)
                return holding_fail_request(holding, &exchange->error);
        return counting_read(counting_of(holding), exchange->request->read_cgroups, &exchange->reply,
                             &exchange->arena, &exchange->error);
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        const struct counting *counting = counting_of(holding);

        row->cpus = message_cpus(arena, &counting->running);
        row->state = counting->lost ? "lost" : "running";
        PUT(row, gaps, counting->all_gaps + counting->totals.gaps + (counting->totals.lost_records > 0));
}

static void list_counters(const struct holding *holding, struct exchange *exchange)
{
        const struct counting *counting = counting_of(holding);

        PARTS_FOREACH(part, &counting->parts) {
                Pmud__Wire__Counter row =
                        holding_counter_row(holding, &exchange->caller, part->counter.pmu, part->number);
                struct cpus cpus = counter_cpus(&part->counter, holding->broker->hardware.machine);

                pmud_cpus_and(&cpus, &counting->running);
                if (!type_is_software(part->counter.encoding.type) && !pmud_cpus_empty(&cpus))
                        exchange_list_counter(exchange, &row, &cpus);
        }
}

const struct holding_kind counting_kind = {
        .name = "cgroups",
        .size = sizeof(struct counting),
        .target = TARGET_CGROUPS,
        .resource = RESOURCE_FEEDS,
        .open = open_counting,
        .grant = grant_counting,
        .serve = serve,
        .clear = clear,
        .describe = describe,
        .list_counters = list_counters,
};
