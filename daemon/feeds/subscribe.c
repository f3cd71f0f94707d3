#include <string.h>

#include "daemon/feeds/inputs.h"
#include "daemon/feeds/sampler.h"
#include "daemon/feeds/subscribe.h"

#define DEFAULT_INTERVAL_MS 100
#define INTERVAL_MAX_MS 3600000

/* By the PMU and not by the name, so that no spelling gets round the policy. */
static bool measures_energy(const struct pmu *pmu)
{
        for (size_t i = 0; i < pmu->n_aliases; i++)
                if (pmu->aliases[i].unit && strcasecmp(pmu->aliases[i].unit, "Joules") == 0)
                        return true;
        return strncmp(pmu->name, "power", strlen("power")) == 0;
}

static int add_part(struct feed *feed, const struct caller *caller, const struct event *event,
                    const struct event_part *part, struct perf_event_attr *attr, struct pmud_error *error)
{
        const struct broker *broker = feed->holding.broker;
        const struct attr_rules rules = broker_rules(broker, caller);
        const struct pmu *pmu = part->pmu;
        int kind = cores_find(&broker->hardware.cores, pmu), r = 0;
        const struct core *core = kind < 0 ? NULL : &broker->hardware.cores.kinds[kind];
        bool shared_by_cpus = pmu_is_shared(pmu);

        if (pmu && measures_energy(pmu))
                r = policy_require(caller->rights, RIGHT_ENERGY, event->name, error);
        if (r == 0 && !shared_by_cpus)
                r = policy_require(caller->rights, RIGHT_CPU_FEEDS, event->name, error);
        /* A kind of core that the feed does not count on now is kept, for when its CPUs come online. */
        if (r == 0 && core && core->broken.code &&
            pmud_cpus_overlap(&pmu->cpus, pmud_cpus_empty(&feed->cpus) ? &pmu->cpus : &feed->cpus))
                r = pmud_fail(error, core->broken.code, core->broken.reason, "%s", core->broken.message);
        if (r < 0 || (r = attr_make(attr, event, part, core, &rules, error)) < 0)
                return r;

        struct feed_part *added = &feed->parts[feed->n_parts++];
        shared_key_make(&added->key, pmu ? pmu->name : "software", attr);
        added->counter = feed->n_counters;
        added->per_package = event->per_package;
        feed->per_cpu &= !shared_by_cpus && !event->per_package;
        return 0;
}

static int add_counters(struct feed *feed, const struct caller *caller, const struct event_list *list,
                        struct pmud_page_counter *counters, struct pmud_error *error)
{
        size_t n_parts = 0;

        for (size_t i = 0; i < list->n_events; i++)
                n_parts += list->events[i].n_parts;
        if (!(feed->parts = calloc(n_parts + 1, sizeof(*feed->parts))))
                return pmud_fail_memory(error);

        for (; feed->n_counters < list->n_events; feed->n_counters++) {
                const struct event *event = &list->events[feed->n_counters];
                struct pmud_page_counter *counter = &counters[feed->n_counters];

                if (event->kind == EVENT_TICKS)
                        return pmud_fail(
                                error, -EINVAL, "bad-syntax",
                                "ticks need no feed; call pmud_ticks, and take a sample's time from pmud_feed_read");
                for (size_t i = 0; i < event->n_parts; i++) {
                        struct perf_event_attr attr;
                        int r = add_part(feed, caller, event, &event->parts[i], &attr, error);

                        if (r < 0)
                                return r;
                        if (i == 0)
                                attr_publish(counter, event, event->parts->pmu, &attr);
                }
                counter->method = PMUD_METHOD_FEED;
                counter->width = 64;
                feed->snapshots |= (unsigned)event->snapshot << feed->n_counters;
        }
        return 0;
}

static int take_options(struct feed *feed, const Pmud__Wire__Subscribe *request, struct pmud_error *error)
{
        const struct broker *broker = feed->holding.broker;
        uint64_t interval = request->interval_ms ?: DEFAULT_INTERVAL_MS,
                 floor = broker->policy.min_interval_ms;
        char shown[128];

        if (interval > INTERVAL_MAX_MS)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "a feed's interval is at most %d ms; ask for a shorter one",
                                 INTERVAL_MAX_MS);
        /* Whole multiples, or two feeds with odd intervals would together see more than the floor allows. */
        feed->interval_ns = (interval + floor - 1) / floor * floor * NS_PER_MS;

        if (!request->cpus || !request->cpus[0])
                return 0;
        feed->per_cpu = true;
        if (strcmp(request->cpus, "all") == 0)
                feed->cpus = broker->hardware.cores.online;
        else if (pmud_cpus_parse(&feed->cpus, request->cpus) < 0 || pmud_cpus_empty(&feed->cpus) ||
                 !pmud_cpus_within(&feed->cpus, &broker->hardware.cores.online))
                return pmud_fail(error, -EINVAL, "bad-cpus",
                                 "\"%.64s\" is no list of online CPUs; choose among %s", request->cpus,
                                 pmud_cpus_format(&broker->hardware.cores.online, shown, sizeof(shown)));
        return 0;
}

static int attach(struct feed *feed, const struct caller *caller, const Pmud__Wire__Subscribe *request,
                  struct pmud_page_counter *counters, struct pmud_error *error)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        struct broker *broker = feed->holding.broker;
        int r;

        if ((r = holding_check_label(request->label, error)) < 0 ||
            (r = take_options(feed, request, error)) < 0 ||
            (r = catalog_parse(broker->hardware.catalog, request->events, &list, error)) < 0 ||
            (r = add_counters(feed, caller, &list, counters, error)) < 0 ||
            (r = inputs_find_domains(feed, counters, error)) < 0 ||
            (r = feed_allocate(feed, &broker->policy, error)) < 0)
                return r;
        return inputs_open(feed, caller, counters, error);
}

static int grant(struct feed *feed, const Pmud__Wire__Subscribe *request,
                 const struct pmud_page_counter *counters, int *shared, struct pmud_error *error)
{
        Pmud__Wire__Holding description = PMUD__WIRE__HOLDING__INIT;
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        int r = holding_list(&feed->holding, request->label, &description, error);

        if (r < 0)
                return r;
        if (!(description.events = message_array(&arena, &pmud__wire__event__descriptor, feed->n_counters)))
                return pmud_fail_memory(error);
        for (; description.n_events < feed->n_counters; description.n_events++)
                message_describe_counter(description.events[description.n_events],
                                         &counters[description.n_events]);
        description.method = "feed";
        PUT(&description, interval_ms, feed->interval_ns / NS_PER_MS);
        if (feed_save(feed, &description) < 0)
                return pmud_fail_memory(error);

        CLEANUP(closep) int own = feed_make_page(feed, counters, shared, error);
        if (own < 0)
                return own;
        sampler_start(feed);
        record_keep(&feed->holding.broker->store, &feed->holding.record, &own, 1);
        holding_grant(&feed->holding, request->label, request->events);
        return 0;
}

/* With no place for the feed, it is ended again before it is granted. */
int subscribe(struct feed **ret, int *shared, struct feeds *feeds, const struct caller *caller,
              const Pmud__Wire__Subscribe *request, struct pmud_error *error)
{
        struct pmud_page_counter counters[PMUD_MAX_EVENTS] = { 0 };
        int r = policy_require(caller->rights, RIGHT_FEEDS, NULL, error);
        struct feed *feed;

        if (r < 0)
                return r;
        sampler_catch_up(feeds);
        if (!(feed = feed_new(feeds)))
                return pmud_fail_memory(error);
        holding_init(&feed->holding, &feed_kind, feeds->shared_events.broker, caller);

        r = attach(feed, caller, request, counters, error);
        if (r == 0 && ret && (r = grant(feed, request, counters, shared, error)) == 0)
                *ret = feed;
        else
                holding_end(&feed->holding);
        return r;
}

int subscribe_dry_run(struct feeds *feeds, const struct caller *caller, const char *events,
                      struct pmud_error *error)
{
        Pmud__Wire__Subscribe request = PMUD__WIRE__SUBSCRIBE__INIT;

        request.events = (char *)events;
        return subscribe(NULL, NULL, feeds, caller, &request, error);
}
