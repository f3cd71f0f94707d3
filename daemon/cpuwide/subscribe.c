#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "daemon/cpuwide/inputs.h"
#include "daemon/cpuwide/sampler.h"
#include "daemon/cpuwide/subscribe.h"
#include "daemon/store/save.h"

#define DEFAULT_INTERVAL_MS 100
#define INTERVAL_MAX_MS 3600000

/* Energy is known by the PMU and not by the event's name, so that no spelling gets round the policy. */
static bool measures_energy(const struct pmu *pmu)
{
        for (size_t i = 0; i < pmu->n_aliases; i++)
                if (pmu->aliases[i].unit && strcasecmp(pmu->aliases[i].unit, "Joules") == 0)
                        return true;
        return strncmp(pmu->name, "power", strlen("power")) == 0;
}

static int append_part(struct feed *feed, const struct event *event, const struct pmu *pmu,
                       const struct perf_event_attr *attr, struct pmud_error *error)
{
        struct feed_part *added = APPEND(feed->parts, feed->n_parts);

        if (!added)
                return pmud_fail_memory(error);
        *added =
                (struct feed_part){ { .encoding = encoding_of(attr) }, feed->n_counters, event->per_package };
        text_copy(added->counter.pmu, sizeof(added->counter.pmu), pmu ? pmu->name : "software");
        return 0;
}

static int append_sum(struct feed *feed, const struct event *event, struct perf_event_attr attr,
                      struct pmud_error *error)
{
        struct tracefs *tracefs = &feed->holding.broker->hardware.tracefs;
        const struct tracepoint_sum *sum = &tracefs->found.sums[attr.config];
        int r = tracefs_load(tracefs, event->name, error);

        for (unsigned i = 0; r == 0 && i < sum->count; i++) {
                attr.config = sum->ids[i];
                r = append_part(feed, event, NULL, &attr, error);
        }
        return r;
}

static int add_part(struct feed *feed, const struct caller *caller, const struct event *event,
                    const struct event_part *part, struct pmud_page_counter *counter,
                    struct pmud_error *error)
{
        const struct broker *broker = feed->holding.broker;
        const struct attr_rules rules = broker_rules(broker, caller);
        const struct pmu *pmu = part->pmu;
        int kind = cores_find(&broker->hardware.cores, pmu), r = 0;
        const struct core *core = kind < 0 ? NULL : &broker->hardware.cores.kinds[kind];
        bool shared_by_cpus = pmu_is_shared(pmu);
        struct perf_event_attr attr;

        if (pmu && measures_energy(pmu))
                r = policy_require(caller->rights, RIGHT_ENERGY, event->name, error);
        if (r == 0 && !shared_by_cpus)
                r = policy_require(caller->rights, RIGHT_CPU_FEEDS, event->name, error);
        /* A kind of core that the feed does not count on now is kept, for when its CPUs come online. */
        if (r == 0 && core && core->broken.code &&
            pmud_cpus_overlap(&pmu->cpus, pmud_cpus_empty(&feed->holding.target.cpus)
                                                  ? &pmu->cpus
                                                  : &feed->holding.target.cpus))
                r = pmud_fail(error, core->broken.code, core->broken.reason, "%s", core->broken.message);
        if (r < 0 || (r = attr_make(&attr, event, part, core, &rules, error)) < 0)
                return r;

        if (part == event->parts)
                attr_publish(counter, event, part, core, &attr);
        feed->per_cpu &= !shared_by_cpus && !event->per_package;
        return event->traced ? append_sum(feed, event, attr, error)
                             : append_part(feed, event, pmu, &attr, error);
}

static int add_counters(struct feed *feed, const struct caller *caller, struct event_list *list,
                        struct pmud_page_counter *counters, struct pmud_error *error)
{
        /* A metric's time needs no counter here, since each sample has its own. */
        for (size_t i = list->n_events; i-- > 0 && list->n_events > 1;)
                if (list->events[i].from_metric && list->events[i].kind == EVENT_TICKS)
                        event_list_remove(list, i);

        for (; feed->n_counters < list->n_events; feed->n_counters++) {
                const struct event *event = &list->events[feed->n_counters];
                struct pmud_page_counter *counter = &counters[feed->n_counters];

                if (event->from_auto)
                        return pmud_fail(
                                error, -EINVAL, "bad-syntax",
                                "auto is for threads and commands; name the events of a feed one by one");
                if (event->kind == EVENT_TICKS)
                        return pmud_fail(
                                error, -EINVAL, "bad-syntax",
                                "ticks need no feed; call pmud_ticks, and take a sample's time from pmud_feed_read");
                for (size_t i = 0; i < event->n_parts; i++) {
                        int r = add_part(feed, caller, event, &event->parts[i], counter, error);

                        if (r < 0)
                                return r;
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
        /* Intervals are whole multiples of the floor, or two feeds with odd intervals would together see more
         * than the floor allows. */
        feed->interval_ns = (interval + floor - 1) / floor * floor * NS_PER_MS;

        if (!request->cpus || !request->cpus[0])
                return 0;
        feed->per_cpu = true;
        if (strcmp(request->cpus, "all") == 0)
                feed->holding.target.cpus = broker->hardware.cores.online;
        else if (pmud_cpus_parse(&feed->holding.target.cpus, request->cpus) < 0 ||
                 pmud_cpus_empty(&feed->holding.target.cpus) ||
                 !pmud_cpus_within(&feed->holding.target.cpus, &broker->hardware.cores.online))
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

        if ((r = description_check_name(request->label, error)) < 0 ||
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
        int r = holding_list(&feed->holding, 0, description_new(request->label, counters, feed->n_counters),
                             error);
        CLEANUP(closep) int own = r < 0 ? r : feed_make_page(feed, shared, error);

        if (own < 0)
                return own;
        sampler_start(feed);
        save_feed(feed, own);
        holding_grant(&feed->holding, request->events);
        return 0;
}

int subscribe(struct feed **ret, int *shared, struct feeds *feeds, const struct caller *caller,
              const Pmud__Wire__Subscribe *request, struct pmud_error *error)
{
        struct pmud_page_counter counters[PMUD_MAX_EVENTS] = { 0 };
        int r = policy_require(caller->rights, RIGHT_FEEDS, NULL, error);
        struct feed *feed;

        if (r < 0)
                return r;
        sampler_catch_up(feeds);
        if (!(feed = feed_new(feeds, caller)))
                return pmud_fail_memory(error);

        r = attach(feed, caller, request, counters, error);
        if (r == 0 && ret && (r = grant(feed, request, counters, shared, error)) == 0)
                *ret = feed;
        else
                holding_end(&feed->holding);
        inputs_note_gaps(feeds);
        return r;
}
