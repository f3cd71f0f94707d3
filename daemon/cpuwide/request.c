/* From a request to count cgroups to its grant. */
#include "base/array.h"
#include "base/text.h"
#include "daemon/cpuwide/counting.h"

/* For a request that names no events: the first of these that the machine has, and has room for. */
static const char *const default_events[] = {
        "task-clock,cycles,instructions,cache-misses,branch-misses",
        "task-clock,cycles,instructions,cache-misses",
        "task-clock,cycles,instructions",
        "task-clock",
};

static int add_part(struct counting *counting, const struct caller *caller, const struct event *event,
                    const struct event_part *part, unsigned number, struct pmud_page_counter *published,
                    struct pmud_error *error)
{
        const struct broker *broker = counting->holding.broker;
        const struct attr_rules rules = broker_rules(broker, caller);
        int kind = cores_find(&broker->hardware.cores, part->pmu);
        const struct core *core = kind < 0 ? NULL : &broker->hardware.cores.kinds[kind];
        struct perf_event_attr attr;

        if (core && core->broken.code && core_is_online(core))
                return pmud_fail(error, core->broken.code, core->broken.reason, "%s", core->broken.message);

        int r = attr_make(&attr, event, part, core, &rules, error);
        if (r < 0)
                return r;
        if (part == event->parts)
                attr_publish(published, event, part, core, &attr);
        published->method = PMUD_METHOD_FEED;
        published->width = 64;
        if (event_is_software(event, PERF_COUNT_SW_TASK_CLOCK) ||
            event_is_software(event, PERF_COUNT_SW_CPU_CLOCK)) {
                counting->clocks |= 1U << number;
                return 0;
        }

        struct counting_part *added = APPEND(counting->parts, counting->n_parts);
        if (!added)
                return pmud_fail_memory(error);
        *added = (struct counting_part){ { .encoding = encoding_of(&attr) }, number };
        text_copy(added->counter.pmu, sizeof(added->counter.pmu), part->pmu ? part->pmu->name : "software");
        return 0;
}

static int add_events(struct counting *counting, const struct caller *caller, struct event_list *list,
                      struct pmud_page_counter *events, struct pmud_error *error)
{
        /* A metric's time needs no counter here, since each reading has its own. */
        for (size_t i = list->n_events; i-- > 0 && list->n_events > 1;)
                if (list->events[i].from_metric && list->events[i].kind == EVENT_TICKS)
                        event_list_remove(list, i);

        for (unsigned number = 0; number < list->n_events; number++) {
                const struct event *event = &list->events[number];

                if (event->from_auto)
                        return pmud_fail(error, -EINVAL, "bad-syntax",
                                         "auto is for threads and commands; name the events, or name none");
                if (event->kind == EVENT_TICKS || event->kind == EVENT_UNCORE || event->traced ||
                    event->per_package || event->snapshot)
                        return pmud_fail(
                                error, -EINVAL, "bad-syntax",
                                "\"%s\" cannot be split by cgroup; name a core's events, task-clock, "
                                "context-switches or page-faults",
                                event->name);
                for (size_t i = 0; i < event->n_parts; i++) {
                        int r = add_part(counting, caller, event, &event->parts[i], number, &events[number],
                                         error);

                        if (r < 0)
                                return r;
                }
        }
        return 0;
}

static int choose_cpus(struct holding *holding, const char *text, struct pmud_error *error)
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

static int try_events(struct holding **ret, struct broker *broker, const struct caller *caller,
                      const Pmud__Wire__Subscribe *request, const char *text, struct pmud_error *error)
{
        struct counting *counting = counting_of(holding_new(&counting_kind, broker, caller));
        struct pmud_page_counter events[PMUD_MAX_EVENTS] = { 0 };
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        int r;

        if (!counting)
                return pmud_fail_memory(error);
        counting->holding.target.kind = TARGET_CGROUPS;
        if ((r = choose_cpus(&counting->holding, request->cpus, error)) < 0 ||
            (r = catalog_parse(broker->hardware.catalog, text, &list, error)) < 0 ||
            (r = add_events(counting, caller, &list, events, error)) < 0 ||
            (r = cgroups_check_machine(error)) < 0 ||
            (r = counting_open(counting, caller, events, error)) < 0 ||
            (r = holding_list(&counting->holding, 0, description_new(request->label, events, list.n_events),
                              error)) < 0) {
                holding_end(&counting->holding);
                return r;
        }
        holding_grant(&counting->holding, text);
        *ret = &counting->holding;
        return 0;
}

int counting_start(struct holding **ret, struct broker *broker, const struct caller *caller,
                   const Pmud__Wire__Subscribe *request, struct pmud_error *error)
{
        int r = policy_require(caller->rights, RIGHT_CGROUPS, NULL, error)
                        ?: description_check_name(request->label, error);
        struct pmud_error why = { 0 };

        if (r < 0)
                return r;
        broker_refresh(broker);
        if (request->events[0])
                return try_events(ret, broker, caller, request, request->events, error);

        for (size_t i = 0; i < ARRAY_SIZE(default_events); i++) {
                if ((r = try_events(ret, broker, caller, request, default_events[i], error)) == 0) {
                        (*ret)->note = why.code ? strdup(why.message) : NULL;
                        return pmud_error_clear(error);
                }
                why = *error;
        }
        return r;
}
