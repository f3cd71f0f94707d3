/* From a request's events and CPUs to the parts that are to be opened CPU-wide. */
#include "base/array.h"
#include "base/text.h"
#include "daemon/cpuwide/cpuwide.h"

int cpuwide_choose_cpus(struct holding *holding, const char *text, struct pmud_error *error)
{
        const struct cpus *online = &holding->broker->hardware.cores.online;
        struct cpus *cpus = &holding->target.cpus;
        char shown[128];

        if (!text || !text[0] || strcmp(text, "all") == 0 ||
            (pmud_cpus_parse(cpus, text) >= 0 && !pmud_cpus_empty(cpus) && pmud_cpus_within(cpus, online)))
                return 0;
        return pmud_fail(error, -EINVAL, "bad-cpus", "\"%.64s\" is no list of online CPUs; choose among %s",
                         text, pmud_cpus_format(online, shown, sizeof(shown)));
}

int cpuwide_parse(const struct holding *holding, const char *text, struct event_list *list,
                  struct pmud_error *error)
{
        int r = catalog_parse(holding->broker->hardware.catalog, text, list, error);

        /* A metric's time needs no counter here, since each sample or reading has its own. */
        for (size_t i = list->n_events; r >= 0 && i-- > 0 && list->n_events > 1;)
                if (list->events[i].from_metric && list->events[i].kind == EVENT_TICKS)
                        event_list_remove(list, i);
        return r;
}

static int append_part(struct cpuwide_parts *parts, const struct event *event, unsigned number,
                       const struct pmu *pmu, const struct perf_event_attr *attr, struct pmud_error *error)
{
        struct cpuwide_part *added = APPEND(parts->items, parts->count);

        if (!added)
                return pmud_fail_memory(error);
        *added = (struct cpuwide_part){ { .encoding = encoding_of(attr) }, number, event->per_package };
        text_copy(added->counter.pmu, sizeof(added->counter.pmu), pmu ? pmu->name : "software");
        return 0;
}

/* A sum of tracepoints has a part for each. */
static int append_sum(struct cpuwide_parts *parts, const struct event *event, unsigned number,
                      struct tracefs *tracefs, struct perf_event_attr attr, struct pmud_error *error)
{
        const struct tracepoint_sum *sum = &tracefs->found.sums[attr.config];
        int r = tracefs_load(tracefs, event->name, error);

        for (unsigned i = 0; r == 0 && i < sum->count; i++) {
                attr.config = sum->ids[i];
                r = append_part(parts, event, number, NULL, &attr, error);
        }
        return r;
}

int cpuwide_add_event(struct holding *holding, const struct caller *caller, const struct event *event,
                      unsigned number, struct cpuwide_parts *parts, struct pmud_page_counter *counters,
                      struct pmud_error *error)
{
        struct hardware *hardware = &holding->broker->hardware;
        const struct attr_rules rules = broker_rules(holding->broker, caller);
        const struct cpus *cpus = &holding->target.cpus;
        int r = 0;

        for (const struct event_part *part = event->parts; r == 0 && part < event->parts + event->n_parts;
             part++) {
                int kind = cores_find(&hardware->cores, part->pmu);
                const struct core *core = kind < 0 ? NULL : &hardware->cores.kinds[kind];
                struct perf_event_attr attr;

                /* A kind of core that is not counted on now is kept, for when its CPUs come online. */
                if (core && core->broken.code &&
                    pmud_cpus_overlap(&part->pmu->cpus, pmud_cpus_empty(cpus) ? &part->pmu->cpus : cpus))
                        return pmud_fail(error, core->broken.code, core->broken.reason, "%s",
                                         core->broken.message);
                if ((r = attr_make(&attr, event, part, core, &rules, error)) < 0)
                        return r;
                if (part == event->parts)
                        attr_publish(&counters[number], event, part, core, &attr);
                r = event->traced ? append_sum(parts, event, number, &hardware->tracefs, attr, error)
                                  : append_part(parts, event, number, part->pmu, &attr, error);
        }
        counters[number].method = PMUD_METHOD_FEED;
        counters[number].width = 64;
        return r;
}

bool counter_is_physical(const struct pmud_counter_id *counter, const struct machine *machine)
{
        return encoding_takes_counter(&counter->encoding, machine_find_pmu(machine, counter->pmu));
}

struct cpus counter_cpus(const struct pmud_counter_id *counter, const struct machine *machine)
{
        const struct pmu *pmu = machine_find_pmu(machine, counter->pmu);
        struct cpus cpus = machine->online;

        if (!type_is_software(counter->encoding.type))
                pmud_cpus_and(&cpus, pmu && pmu->has_type ? &pmu->cpus : &(struct cpus){ 0 });
        return cpus;
}

void cpu_demands_add(struct cpu_demands *demands, const struct machine *machine, int cpu,
                     const struct pmud_counter_id *counter, const char *name)
{
        if (!counter_is_physical(counter, machine))
                return;
        if (!demands->by_cpu && !(demands->by_cpu = calloc(machine->n_places, sizeof(*demands->by_cpu)))) {
                demands->incomplete = true;
                return;
        }

        /* A CPU has one core PMU, so each of a holding's counters is there at most once. */
        struct demand *demand = &demands->by_cpu[cpu];
        if (demand->count < PMUD_MAX_EVENTS) {
                demand->names[demand->count] = name;
                demand->events[demand->count++] = counter->encoding;
        }
        pmud_cpus_add(&demands->cpus, cpu);
}

int cpu_demands_admit(struct cpu_demands *demands, struct broker *broker, const struct caller *caller,
                      struct pmud_error *error)
{
        CLEANUP(freep) struct demand *by_cpu = take_pointer(&demands->by_cpu);

        if (demands->incomplete)
                return pmud_fail_memory(error);
        return by_cpu ? admit_cpu_wide(broker, caller, &demands->cpus, by_cpu, error) : 0;
}
