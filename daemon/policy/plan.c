#include "daemon/policy/plan.h"
#include "base/arch/traits.h"

#define CPUS_SHOWN 128

bool recorder_counts(const struct event *event)
{
        return event_is_software(event, PERF_COUNT_SW_TASK_CLOCK) ||
               event_is_software(event, PERF_COUNT_SW_CONTEXT_SWITCHES) ||
               (event_is_software(event, PERF_COUNT_SW_PAGE_FAULTS) &&
                event_modes(event) == (EVENT_USER | EVENT_KERNEL)) ||
               (event->traced && event->parts->config[0] == TRACED_INTERRUPTS);
}

static bool is_recorded(const struct plan_request *request, const struct event *event)
{
        return request->recorder && recorder_counts(event);
}

static const struct event_part *part_in(const struct plan *plan, const struct event *event, unsigned group)
{
        if (group == GROUP_SOFTWARE)
                return event->kind == EVENT_SOFTWARE ? event->parts : NULL;
        for (size_t i = 0; event->kind == EVENT_CORE && i < event->n_parts; i++)
                if (cores_find(plan->cores, event->parts[i].pmu) == (int)group)
                        return &event->parts[i];
        return NULL;
}

static const struct core *core_of(const struct plan *plan, unsigned group)
{
        return group == GROUP_SOFTWARE ? NULL : &plan->cores->kinds[group];
}

/*
 * Whether the event should be opened on that kind of core. A kind that the thread cannot run on now is
 * included in case the thread moves, unless that would cause a refusal.
 */
static bool opens_on_kind(const struct plan *plan, const struct event *event, unsigned kind)
{
        const struct event_part *part = part_in(plan, event, kind);
        struct perf_event_attr attr;

        if (!part || !core_is_online(core_of(plan, kind)))
                return false;
        return (event->n_parts == 1 || pmud_cpus_overlap(&part->pmu->cpus, &plan->request->target->cpus) ||
                attr_make(&attr, event, part, core_of(plan, kind), &plan->request->rules, NULL) == 0);
}

/*
 * Chooses the kinds of core that have all of the core events. They must cover every CPU that the thread may
 * use.
 */
static int choose_groups(struct plan *plan, struct pmud_error *error)
{
        const struct event_list *list = plan->request->events;
        const struct event *narrowest = NULL;
        unsigned kinds = ((1U << plan->cores->count) - 1) & ~plan->request->without;
        struct cpus covered = { 0 };
        char shown[2][CPUS_SHOWN];

        for (const struct event *event = list->events; event < list->events + list->n_events; event++) {
                if (event->kind == EVENT_UNCORE && plan->request->target->kind == TARGET_THREAD)
                        return pmud_fail(error, -EOPNOTSUPP, "needs-feed",
                                         "\"%s\" belongs to a socket or a CPU, not to a thread; "
                                         "read it as a feed (pmud_feed_open, or `pmuctl watch`)",
                                         event->name);
                if (event->kind == EVENT_SOFTWARE && !is_recorded(plan->request, event))
                        plan->groups |= 1U << GROUP_SOFTWARE;
                if (event->kind != EVENT_CORE)
                        continue;
                if (!narrowest || event->n_parts < narrowest->n_parts)
                        narrowest = event;
                for (unsigned kind = 0; kind < plan->cores->count; kind++)
                        if (!opens_on_kind(plan, event, kind))
                                kinds &= ~(1U << kind);
        }
        if (!narrowest)
                return 0;

        for (unsigned kind = 0; kind < plan->cores->count; kind++) {
                const struct core *core = &plan->cores->kinds[kind];

                if (!(kinds & 1U << kind))
                        continue;
                if (!core->broken.code) {
                        plan->groups |= 1U << kind;
                        pmud_cpus_or(&covered, &core->pmu->cpus);
                } else if (pmud_cpus_overlap(&core->pmu->cpus, &plan->request->target->cpus))
                        return pmud_fail(error, core->broken.code, core->broken.reason, "%s",
                                         core->broken.message);
        }
        if (narrowest->n_parts == 1 && pmud_cpus_empty(&narrowest->parts->pmu->cpus))
                return pmud_fail(error, -EOPNOTSUPP, "no-such-counter",
                                 "\"%s\" can be counted only by %s, which has no CPU online; "
                                 "name an event of the other cores, or bring one online",
                                 narrowest->name, narrowest->parts->pmu->name);
        if (pmud_cpus_empty(&covered))
                return pmud_fail(error, -EOPNOTSUPP, "no-such-counter",
                                 "no kind of core here has all of these events; "
                                 "lease them apart, on threads that are confined to a kind which has them");
        if (!pmud_cpus_within(&plan->request->target->cpus, &covered))
                return pmud_fail(error, -EOPNOTSUPP, "not-confined",
                                 "\"%s\" can be counted only on CPUs %s, and the thread may run on %s; "
                                 "confine it first, with `taskset -c %s`, sched_setaffinity or PMUD_PIN",
                                 narrowest->name, pmud_cpus_format(&covered, shown[0], CPUS_SHOWN),
                                 pmud_cpus_format(&plan->request->target->cpus, shown[1], CPUS_SHOWN),
                                 shown[0]);

        if (plan->cores->count > 1 || !pmud_cpus_within(&plan->cores->online, &covered))
                plan->page_flags |= PMUD_LEASE_MAY_TRAP;
        return 0;
}

/* Whether this lease may read that core's registers at all. */
static int check_access(const struct plan *plan, const struct core *core, struct pmud_error *why)
{
        struct cpus off = plan->request->target->cpus;
        char shown[CPUS_SHOWN];

        if (core->method == PMUD_METHOD_READ)
                return pmud_fail(why, -EOPNOTSUPP, core->no_inline.reason, "%s", core->no_inline.message);
        if (!plan->request->same_arch)
                return pmud_fail(why, -EOPNOTSUPP, "no-inline",
                                 "the program lacks this machine's instruction for reading a counter; "
                                 "build it for the machine's own architecture");

        pmud_cpus_and(&off, &plan->cores->no_access);
        if (pmud_cpus_empty(&off))
                return 0;
        pmud_cpus_format(&off, shown, sizeof(shown));
        return pmud_fail(why, -EOPNOTSUPP, "access-off",
                         "access is off on CPU %s, where the thread may run; "
                         "keep it to other CPUs (taskset, PMUD_PIN), or have root run `pmuctl access on %s`",
                         shown, shown);
}

static bool wants_rings(const struct plan_request *request)
{
        return request->rings && !(request->flags & PMUD_NO_INLINE);
}

/* Whether task-clock can go by the method ring, for a client that is able to read it so. */
static int check_clock(const struct plan_request *request, struct pmud_error *why)
{
        if (!request->same_arch || !request->has_ticks)
                return pmud_fail(
                        why, -EOPNOTSUPP, "no-inline",
                        "task-clock needs a time base that the program can read, and it has none here; "
                        "build it for the machine's own architecture, or let it use read(2)");
        if (request->ticks_are_unstable || !ring_clocksource_is_inline(request->clocksource))
                return pmud_fail(why, -EOPNOTSUPP, "no-inline",
                                 "task-clock needs the kernel's clock, which takes a system call under the "
                                 "clocksource \"%s\"; have root choose another, or let it use read(2)",
                                 request->clocksource);
        if (request->rules.no_kernel_mode)
                return pmud_fail(
                        why, -EOPNOTSUPP, "no-inline",
                        "task-clock is read inline from the thread's context switches, which the kernel "
                        "does not let pmud see; run pmud with privilege, or let it use read(2)");
        return 0;
}

static bool can_have_clock(const struct plan_request *request)
{
        return wants_rings(request) && !request->recorder && request->ring_clock &&
               event_list_has_software(request->events, PERF_COUNT_SW_TASK_CLOCK) &&
               check_clock(request, NULL) == 0;
}

/* Gives a software event the method ring if it can have it. */
static int plan_ring(struct plan *plan, const struct event *event, const struct perf_event_attr *attr,
                     struct pmud_page_counter *counter, struct pmud_error *why)
{
        if (event_is_software(event, PERF_COUNT_SW_TASK_CLOCK) && plan->request->ring_clock) {
                if (!plan->has_clock)
                        return check_clock(plan->request, why);
                counter->flags |= PMUD_COUNTS_CLOCK;
        } else if (!event->traced && !ring_can_count(attr))
                return pmud_fail(why, -EOPNOTSUPP, "no-inline",
                                 "\"%s\" is a software event that only the kernel can read; "
                                 "leave it out, or let it use read(2)",
                                 event->name);
        else if (plan->has_clock && event_is_software(event, PERF_COUNT_SW_CONTEXT_SWITCHES))
                counter->flags |= PMUD_COUNTS_BY_CLOCK;
        plan->has_rings = true;
        counter->method = PMUD_METHOD_RING;
        counter->width = 64;
        return 0;
}

static int check_inline(const struct plan *plan, const struct event *event, const struct core *core,
                        const struct perf_event_attr *attr, struct pmud_error *why)
{
        const char *cause = attr_why_not_inline(attr, core ? core->pmu : NULL);

        if (cause || !core)
                return pmud_fail(why, -EOPNOTSUPP, "no-inline",
                                 "\"%s\" %s; give it a lease of its own, which may use read(2)", event->name,
                                 cause);
        return check_access(plan, core, why);
}

static int plan_ticks(struct plan *plan, const struct event *event, struct pmud_page_counter *counter,
                      struct pmud_error *why)
{
        attr_publish(counter, event, NULL, NULL, &(struct perf_event_attr){ 0 });
        snprintf(counter->unit, sizeof(counter->unit), "ns");
        counter->scale = 1e9 / (double)plan->request->ticks_hz;
        counter->width = 64;
        counter->method = PMUD_METHOD_TICKS;
        return plan->request->has_ticks
                       ? 0
                       : pmud_fail(
                                 why, -EOPNOTSUPP, "no-inline",
                                 "this processor has no time base that a program can read, so ticks come from the clock; "
                                 "count cycles instead");
}

/* No kernel event is opened, but the policy is the same as if one were. */
static int plan_recorded(struct plan *plan, unsigned number, struct pmud_error *error)
{
        const struct event *event = &plan->request->events->events[number];
        struct pmud_page_counter *counter = &plan->counters[number];
        struct attr_rules rules = plan->request->rules;
        struct perf_event_attr attr;

        rules.no_kernel_mode = false;
        int r = attr_make(&attr, event, event->parts, NULL, &rules, error);
        if (r < 0)
                return r;
        attr_publish(counter, event, event->parts, NULL, &attr);
        counter->method = PMUD_METHOD_RECORDER;
        counter->width = 64;
        return 0;
}

static int plan_counter(struct plan *plan, unsigned number, struct pmud_error *error)
{
        const struct event *event = &plan->request->events->events[number];
        struct pmud_page_counter *counter = &plan->counters[number];
        struct pmud_error *why = plan->no_inline.code ? NULL : &plan->no_inline;
        bool inline_read = event->kind != EVENT_TICKS || plan_ticks(plan, event, counter, why) == 0;
        struct perf_event_attr attrs[N_GROUPS];
        unsigned physical = 0; /* a bit for each group in which it takes a counter */
        unsigned parts = 0;

        if (event->kind == EVENT_UNCORE)
                attr_publish(counter, event, event->parts, NULL, &(struct perf_event_attr){ 0 });

        for (unsigned group = 0; group < N_GROUPS; group++) {
                const struct event_part *part =
                        plan->groups & 1U << group ? part_in(plan, event, group) : NULL;
                const struct core *core = core_of(plan, group);
                struct perf_event_attr *attr = &attrs[group];

                if (!part)
                        continue;
                int r = attr_make(attr, event, part, core, &plan->request->rules, error);
                if (r < 0)
                        return r;

                if (parts++ == 0)
                        attr_publish(counter, event, part, core, attr);
                if (!core && wants_rings(plan->request))
                        inline_read = plan_ring(plan, event, attr, counter, why) == 0;
                else
                        inline_read = inline_read && check_inline(plan, event, core, attr, why) == 0;
                if (!core)
                        continue;

                const struct arch_traits *traits = pmud_arch_traits(core->method);
                struct pmud_encoding encoding = encoding_of(attr);

                physical |= (unsigned)encoding_takes_counter(&encoding, core->pmu) << group;
                counter->method = core->method;
                counter->width = core->width;
                if (!attr->exclude_kernel)
                        counter->id.encoding.excludes &= ~PMUD_EXCLUDES_KERNEL;
                counter->flags |=
                        (traits->zero_extended ? PMUD_COUNTS_UNSIGNED : 0) |
                        (traits->interrupt_with_filter && core->filter == FILTER_NONE ? PMUD_COUNTS_WRAP : 0);
        }

        counter->parts = counter->flags & PMUD_COUNTS_BY_CLOCK ? 0 : parts;
        if (event->traced)
                counter->parts = plan_sum(plan, number)->count;
        if (!inline_read || (plan->request->flags & PMUD_NO_INLINE))
                counter->method = PMUD_METHOD_READ;
        if (!inline_read && event->optional && !(plan->request->flags & PMUD_NO_INLINE))
                return pmud_fail(error, -EOPNOTSUPP, "no-inline", "\"%s\" would go by read(2); leave it out",
                                 event->name);

        /*
         * The demand comes after the method, because an event that is read inline may have fewer counters to
         * choose from.
         */
        for (; physical; physical &= physical - 1) {
                unsigned kind = __builtin_ctz(physical);
                struct demand *demand = &plan->demands[kind];

                if (counter->method != PMUD_METHOD_READ)
                        attr_want_register(&attrs[kind], plan->cores->kinds[kind].pmu);
                demand->numbers[demand->count] = number;
                demand->names[demand->count] = event->name;
                demand->events[demand->count++] = encoding_of(&attrs[kind]);
        }
        return 0;
}

int plan_make(struct plan *plan, const struct plan_request *request, const struct cores *cores,
              struct pmud_error *error)
{
        /* The plan is large and every open makes one, so only what will be read is cleared. */
        plan->request = request;
        plan->cores = cores;
        plan->groups = plan->page_flags = 0;
        plan->has_rings = false;
        plan->has_clock = can_have_clock(request);
        for (unsigned kind = 0; kind < PMUD_MAX_KINDS; kind++)
                plan->demands[kind].count = 0;
        pmud_error_clear(&plan->no_inline);

        int r = choose_groups(plan, error);
        for (unsigned i = 0; r == 0 && i < request->events->n_events; i++)
                r = is_recorded(request, &request->events->events[i]) ? plan_recorded(plan, i, error)
                                                                      : plan_counter(plan, i, error);

        if (r == 0 && plan->no_inline.code && (request->flags & PMUD_REQUIRE_INLINE))
                return pmud_fail(error, -EOPNOTSUPP, plan->no_inline.reason, "%s", plan->no_inline.message);
        return r;
}

const struct tracepoint_sum *plan_sum(const struct plan *plan, unsigned counter)
{
        const struct event *event = &plan->request->events->events[counter];

        return event->traced ? &plan->request->tracepoints->sums[event->parts->config[0]] : NULL;
}

bool plan_attr(const struct plan *plan, unsigned counter, unsigned group, struct perf_event_attr *attr)
{
        const struct event *event = &plan->request->events->events[counter];
        const struct event_part *part = plan->groups & 1U << group ? part_in(plan, event, group) : NULL;
        const struct pmud_page_counter *planned = &plan->counters[counter];

        if (!part || planned->parts == 0 ||
            attr_make(attr, event, part, core_of(plan, group), &plan->request->rules, NULL) < 0)
                return false;
        if (event->traced)
                attr->config = plan_sum(plan, counter)->ids[0];
        if (planned->flags & PMUD_COUNTS_CLOCK)
                *attr = ring_attr_clock();
        else if (planned->method == PMUD_METHOD_RING)
                ring_attr_count(attr);
        else if (planned->method != PMUD_METHOD_READ)
                attr_want_register(attr, part->pmu);
        if (group == GROUP_SOFTWARE && plan->has_rings)
                ring_attr_join(attr);
        return true;
}
