/* Opens the events of an Open request on a thread, for a lease, a command or a process. */
#include <string.h>

#include "base/arch/arch.h"
#include "daemon/kernel/process.h"
#include "daemon/regions/regions.h"
#include "daemon/threads/internal.h"

/* What is needed only while a request is being served. It is large, so it is not zeroed. */
struct draft {
        struct event_list parsed;
        struct event_list events; /* those of them that are to be opened; it owns nothing */
        struct plan_request request;
        struct plan plan;
        char clocksource[64];
        pid_t tid; /* 0 in a dry run, which opens the events on the daemon's own thread to disturb nobody */
        struct helper **helper; /* NULL in a dry run */
};

struct pending *pending_new(struct holding *holding)
{
        struct pending *pending = malloc(sizeof(*pending));

        if (!pending)
                return NULL;
        *pending = (struct pending){
                .holding = holding,
                .target_folder = -1,
                .caller_folder = -1,
                .writable_page = -1,
                .read_only_page = -1,
        };
        memset(pending->parts, -1, sizeof(pending->parts));
        return pending;
}

/* Only a lease has a pinned leader for each group of counters. The others' counters stand alone. */
static bool is_lease(const struct pending *pending)
{
        return pending->holding->kind == &lease_kind;
}

/* Whatever leads a group is closed last, or its siblings would start to count. */
static void close_events(struct pending *pending)
{
        for (unsigned counter = PMUD_MAX_EVENTS; counter-- > 0;)
                for (unsigned group = N_GROUPS; group-- > 0;)
                        if (pending->parts[counter][group] >= 0)
                                close(take_fd(&pending->parts[counter][group]));
        if (is_lease(pending))
                leaders_close(&pending->leaders);
}

void pending_free(struct pending *pending)
{
        if (!pending)
                return;
        close_events(pending);
        leaders_close(&pending->leaders);
        closep(&pending->target_folder);
        closep(&pending->caller_folder);
        closep(&pending->writable_page);
        closep(&pending->read_only_page);
        free(pending);
}

void pending_hand_over(struct pending *pending, struct exchange *exchange)
{
        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++)
                        if (pending->parts[counter][group] >= 0)
                                exchange_add_fd(exchange, take_fd(&pending->parts[counter][group]));
        pending_free(pending);
}

/* The plan's attr, with when the event starts and ends. False if the counter is not in that group. */
static bool make_attr(const struct pending *pending, const struct plan *plan, unsigned counter,
                      unsigned group, struct perf_event_attr *attr)
{
        if (!plan_attr(plan, counter, group, attr))
                return false;
        attr->inherit = pending->inherit;
        /* A lease ends at exec, since the next program may be a setuid one that it must not count. */
        if (is_lease(pending))
                attr->remove_on_exec = 1;
        else
                attr->disabled = attr->enable_on_exec = pending->holding->kind == &command_kind;
        return true;
}

static int add_leader(struct pending *pending, const struct draft *draft, unsigned group)
{
        int prepared = helper_leader(*draft->helper, draft->tid, group);

        return prepared >= 0 ? leaders_add_copy(&pending->leaders, prepared)
                             : leaders_add(&pending->leaders, draft->tid,
                                           group == GROUP_SOFTWARE && draft->plan.has_rings);
}

/* Opens the other tracepoints of a sum, whose first was opened with `attr`. */
static int open_rest_of_sum(struct pending *pending, const struct draft *draft, unsigned counter,
                            const struct tracepoint_sum *sum, struct perf_event_attr attr, int leader)
{
        for (unsigned i = 1; i < sum->count; i++) {
                attr.config = sum->ids[i];

                int fd = perf_open(&attr, draft->tid, -1, leader);
                if (fd < 0)
                        return fd;
                pending->parts[counter][i] = fd;
        }
        return 0;
}

static int find_leader(const struct plan *plan, unsigned counter, unsigned group)
{
        if (!plan->request->rules.has_leaders || group == GROUP_SOFTWARE)
                return -1;
        return event_list_find_leader(plan->request->events, counter, plan->cores->kinds[group].pmu);
}

/* Opens the events that need another event of the list as their leader. Those leaders are open by now. */
static int open_followers(struct pending *pending, const struct draft *draft, unsigned group,
                          struct pmud_error *error)
{
        const struct plan *plan = &draft->plan;
        const struct event_list *list = plan->request->events;

        for (unsigned counter = 0; counter < list->n_events; counter++) {
                int leader = find_leader(plan, counter, group);
                struct perf_event_attr attr;

                if (leader < 0 || !make_attr(pending, plan, counter, group, &attr))
                        continue;
                /* It runs whenever its leader does. */
                attr.disabled = attr.enable_on_exec = 0;

                int fd = perf_open(&attr, draft->tid, -1, pending->parts[leader][group]);
                if (fd < 0)
                        return perf_fail(error, fd, list->events[counter].name,
                                         plan->cores->kinds[group].name);
                pending->parts[counter][group] = fd;
        }
        return 0;
}

/* Sets `lacking` if the PMU refuses an event itself, and not only beside the others. */
static int open_group(struct pending *pending, const struct draft *draft, unsigned group, bool *lacking,
                      struct pmud_error *error)
{
        const struct plan *plan = &draft->plan;
        const struct event_list *list = plan->request->events;
        const char *pmu = group == GROUP_SOFTWARE ? "the kernel" : plan->cores->kinds[group].name;
        int leader = -1;

        if (is_lease(pending) && draft->helper && (leader = add_leader(pending, draft, group)) < 0)
                return perf_fail(error, leader, list->events[0].name, pmu);

        for (unsigned counter = 0; counter < list->n_events; counter++) {
                struct perf_event_attr attr;

                if (!make_attr(pending, plan, counter, group, &attr) ||
                    find_leader(plan, counter, group) >= 0)
                        continue;

                /*
                 * In a dry run the first counter leads the group, which needs no helper thread. It never
                 * runs, but Arm's driver counts a disabled leader only if an exec would enable it.
                 */
                bool leads = is_lease(pending) && leader < 0;
                if (leads) {
                        attr.disabled = attr.enable_on_exec = 1;
                        attr.remove_on_exec = 0;
                }

                int fd = perf_open(&attr, draft->tid, -1, leader);
                if (fd >= 0) {
                        const struct tracepoint_sum *sum = plan_sum(plan, counter);

                        leader = leads ? fd : leader;
                        pending->parts[counter][sum ? 0 : group] = fd;
                        if (sum && (fd = open_rest_of_sum(pending, draft, counter, sum, attr, leader)) < 0)
                                return perf_fail(error, fd, list->events[counter].name, pmu);
                        continue;
                }

                /* A driver gives the same errno for a group that cannot fit as for an event that it lacks. */
                CLEANUP(closep)
                int alone = perf_refused_event(fd) && leader >= 0 ? perf_open(&attr, 0, -1, -1) : -1;
                if (alone >= 0)
                        return pmud_fail(
                                error, -EBUSY, "busy",
                                "%s has no counter left that takes \"%s\" beside the events before it; "
                                "ask for fewer, or for others",
                                pmu, list->events[counter].name);
                *lacking = perf_refused_event(fd);
                return perf_fail(error, fd, list->events[counter].name, pmu);
        }
        return open_followers(pending, draft, group, error);
}

/* Makes a helper thread if opening would sleep. Without memory for one, the daemon sleeps instead. */
static bool make_helper(const struct pending *pending, const struct draft *draft)
{
        const struct plan *plan = &draft->plan;
        struct perf_event_attr attr;

        if (!draft->helper || *draft->helper || !is_lease(pending) ||
            !(plan->groups & ~(1U << GROUP_SOFTWARE)) || !helper_is_needed() ||
            !(*draft->helper = helper_new(draft->tid)))
                return false;

        for (unsigned kind = 0; kind < plan->cores->count; kind++)
                for (unsigned counter = 0; (plan->groups & 1U << kind) && counter < draft->events.n_events;
                     counter++)
                        if (make_attr(pending, plan, counter, kind, &attr)) {
                                helper_add(*draft->helper, kind, &attr);
                                break;
                        }
        return true;
}

static int admit(const struct holding *lease, const struct caller *caller, const struct plan *plan,
                 struct pmud_error *error)
{
        int r = plan->groups & ~(1U << GROUP_SOFTWARE)
                        ? forwarded_check_unpinned(lease->broker, caller, lease->target.tid, error)
                        : 0;

        return r ?: admit_lease(lease->broker, caller, plan, error);
}

/*
 * Only the kernel knows which kinds of core lack a generic event, so the plan may be made again without one.
 * A kind that the thread cannot run on now is also dropped if its counters are too few. If the daemon lacks
 * the privilege for kernel mode, the plan is made again for that: it then has no clock, and only user mode's
 * faults.
 */
static int plan_and_open(struct pending *pending, struct draft *draft, const struct caller *caller,
                         struct pmud_error *error)
{
        struct plan *plan = &draft->plan;

        for (;;) {
                int r = plan_make(plan, &draft->request, &pending->holding->broker->hardware.cores, error);
                bool lacking = false;
                unsigned group = 0;

                if (r < 0)
                        return r;
                /* This comes first, since the ledger may open events too, and that can sleep. */
                if (make_helper(pending, draft))
                        return -EINPROGRESS;
                if (is_lease(pending) && (r = admit(pending->holding, caller, plan, error)) < 0)
                        return r;
                for (; r == 0 && group < N_GROUPS; group += r == 0)
                        if (plan->groups & 1U << group)
                                r = open_group(pending, draft, group, &lacking, error);

                if (r == -EACCES && group == GROUP_SOFTWARE && !draft->request.rules.no_kernel_mode) {
                        draft->request.rules.no_kernel_mode = true;
                        close_events(pending);
                        continue;
                }
                if (r == 0 || group == GROUP_SOFTWARE ||
                    (plan->groups & ~(1U << GROUP_SOFTWARE)) == 1U << group)
                        return r;
                if (!lacking && (r != -EBUSY || pmud_cpus_overlap(&plan->cores->kinds[group].pmu->cpus,
                                                                  &pending->holding->target.cpus)))
                        return r;
                draft->request.without |= 1U << group;
                close_events(pending);
        }
}

static void choose_events(struct draft *draft, unsigned left_out)
{
        draft->events.n_events = 0;
        for (unsigned i = 0; i < draft->parsed.n_events; i++)
                if (!(left_out & 1U << i))
                        draft->events.events[draft->events.n_events++] = draft->parsed.events[i];
}

/*
 * Opens the list with as many of the optional events of `auto` as can be had, the earlier before the later.
 * So a refusal is always that of the list without any. A daemon that may not count kernel mode has no
 * context-switches to give, and leaves that out of `auto` too.
 */
static int open_what_fits(struct pending *pending, struct draft *draft, const struct caller *caller,
                          struct pmud_error *error)
{
        unsigned optional[PMUD_MAX_EVENTS], n_optional = 0, need_privilege = 0, unprivileged = 0;

        for (unsigned i = draft->parsed.n_events; i-- > 0;)
                if (draft->parsed.events[i].optional)
                        optional[n_optional++] = 1U << i;
                else if (draft->parsed.events[i].from_auto && draft->parsed.events[i].kernel_only)
                        need_privilege |= 1U << i;

        /* A bit of `choice` is set for each optional event that is left out. */
        for (unsigned choice = 0;; close_events(pending)) {
                unsigned left_out = unprivileged;

                for (unsigned i = 0; i < n_optional; i++)
                        left_out |= choice & 1U << i ? optional[i] : 0;
                choose_events(draft, left_out);
                draft->request.without = 0;

                int r = plan_and_open(pending, draft, caller, error);
                if (r == 0 || r == -EINPROGRESS)
                        return r;
                if (draft->request.rules.no_kernel_mode && unprivileged != need_privilege)
                        unprivileged = need_privilege;
                else if (++choice == 1U << n_optional)
                        return r;
        }
}

static bool wants_recorder(const Pmud__Wire__Open *open)
{
        return open->recorder && !open->command && !(open->flags & PMUD_NO_INLINE);
}

/* Looks up the tracepoints that the list needs, and drops the optional events that cannot be had. */
static int screen_events(struct event_list *list, struct broker *broker, const struct caller *caller,
                         const Pmud__Wire__Open *open, struct pmud_error *error)
{
        /* Where reads trap, `auto` has core events only for those who read by read(2) anyway. */
        bool without_pmu = open->auto_without_pmu || (pmud_costs_reads_trap(&broker->hardware.costs) &&
                                                      !open->command && !(open->flags & PMUD_NO_INLINE));

        for (size_t i = list->n_events; i-- > 0;) {
                const struct event *event = &list->events[i];
                struct pmud_error *why = event->optional ? NULL : error;
                int r = 0;

                /* pmuctl subscribes to a command's uncore events by their places in the list as typed, and a
                 * metric's inputs have none. */
                if (event->from_metric && event->kind == EVENT_UNCORE && open->command)
                        return pmud_fail(error, -EINVAL, "bad-syntax",
                                         "\"%s\" is an input of a metric of a socket; give that metric to -M",
                                         event->name);
                if (event->traced)
                        r = policy_require(caller->rights, RIGHT_INTERRUPTS, event->name, why);
                if (event->traced && r == 0 && !(wants_recorder(open) && recorder_counts(event)))
                        r = tracefs_load(&broker->hardware.tracefs, event->name, why);

                if (event->optional && (r < 0 || (event->kind == EVENT_CORE && without_pmu)))
                        event_list_remove(list, i);
                else if (r < 0)
                        return r;
        }
        return 0;
}

static bool has_times(const struct event_list *list)
{
        for (size_t i = 0; i < list->n_events; i++)
                if (list->events[i].kind == EVENT_TICKS)
                        return true;
        return event_list_has_software(list, PERF_COUNT_SW_TASK_CLOCK);
}

/* Parses the names, charges the quota, makes the plan and opens the events. A dry run does all this too. */
static int open_events(struct pending *pending, struct draft *draft, const struct caller *caller,
                       const Pmud__Wire__Open *open, struct pmud_error *error)
{
        struct broker *broker = pending->holding->broker;
        struct target *target = &pending->holding->target;
        int r;

        broker_refresh(broker);
        if ((r = catalog_parse(broker->hardware.catalog, open->events, &draft->parsed, error)) < 0 ||
            (r = screen_events(&draft->parsed, broker, caller, open, error)) < 0 ||
            (open->command &&
             (r = event_list_add_leaders(&draft->parsed, broker->hardware.catalog, error)) < 0))
                return r;

        target->cpus = broker->hardware.cores.online;
        if (target->tid && (r = pmud_cpus_get_affinity(&target->cpus, target->tid)) < 0)
                return pmud_fail_system(error, r, "learn where the thread may run");
        if (has_times(&draft->parsed))
                ticks_check(broker->regions);
        draft->request = (struct plan_request){
                .events = &draft->events,
                .rules = broker_rules(broker, caller),
                .target = target,
                .flags = is_lease(pending) ? open->flags : PMUD_NO_INLINE,
                .same_arch = !open->arch || strcmp(open->arch, PMUD_ARCH_NAME) == 0,
                .has_ticks = pmud_arch_has_ticks(),
                .ticks_hz = pmud_ticks_hz(),
                .ticks_are_unstable = broker->time_base.is_unstable,
                .tracepoints = &broker->hardware.tracefs.found,
                .recorder = wants_recorder(open),
                .rings = open->rings,
                .ring_clock = open->ring_clock,
                .clocksource =
                        open->ring_clock && event_list_has_software(&draft->parsed, PERF_COUNT_SW_TASK_CLOCK)
                                ? hardware_clocksource(&broker->hardware, draft->clocksource,
                                                       sizeof(draft->clocksource))
                                : "",
        };
        draft->request.rules.has_leaders = open->command;
        r = holding_charge(pending->holding, RESOURCE_LEASES, 1, error);
        return r < 0 ? r : open_what_fits(pending, draft, caller, error);
}

/*
 * A leader tells whether the thread has called exec before its answer, so there is one even where no group
 * needs it. Only `ticks` alone is served without, where the kernel grants the daemon no event at all. So is
 * a lease that the recorder serves whole, since any event on a thread makes each of its switches dearer.
 */
static int watch_thread(struct pending *pending, const struct draft *draft, struct pmud_error *error)
{
        /* A running process has had its leader from the start. */
        if (pending->holding->kind == &process_kind)
                return 0;
        if (draft->request.recorder && !draft->plan.groups)
                return 0;

        int r = pending->leaders.count > 0 ? 0 : leaders_add(&pending->leaders, draft->tid, false);
        if (r >= 0)
                return leaders_map_first(&pending->leaders, error);
        if (!draft->plan.groups && (r == -EACCES || r == -EPERM || r == -ENOSYS))
                return 0;
        return perf_fail(error, r, draft->events.events[0].name, "the kernel");
}

static int open_and_list(struct pending *pending, struct draft *draft, struct exchange *exchange)
{
        const Pmud__Wire__Open *open = exchange->request->open;
        struct pmud_error *error = &exchange->error;
        struct holding *holding = pending->holding;
        const struct plan *plan = &draft->plan;
        int r = open_events(pending, draft, &exchange->caller, open, error);

        if (r >= 0 && is_lease(pending))
                r = ticks_admit(holding->broker->regions, plan->counters, draft->events.n_events, error);
        if (r < 0)
                return r;
        if (exchange->dry_run) {
                exchange->reply.method = (char *)counters_method(plan->counters, draft->events.n_events);
                if (plan->no_inline.code && plan->groups)
                        exchange->reply.note = message_text(&exchange->arena, plan->no_inline.message);
                return 0;
        }

        if ((r = watch_thread(pending, draft, error)) < 0)
                return r;
        /* The thread's number may have been reused meanwhile. If it is from here on, the leader tells. */
        if (!thread_belongs(holding->target.pid ?: holding->pid, holding->target.tid))
                return perf_fail(error, -ESRCH, open->events, "");
        if (plan->no_inline.code && !(holding->note = strdup(plan->no_inline.message)))
                return pmud_fail_memory(error);
        return holding_list(holding, open->label, plan->counters, draft->events.n_events, error);
}

int pending_open(struct pending *pending, struct exchange *exchange,
                 int (*finish)(struct pending *pending, const struct plan *plan, struct pmud_error *error))
{
        struct draft draft;

        draft.parsed.n_events = 0;
        draft.tid = exchange->dry_run ? 0 : pending->holding->target.tid;
        draft.helper = exchange->dry_run ? NULL : exchange->helper;

        int r = open_and_list(pending, &draft, exchange);
        if (r == 0 && finish && !exchange->dry_run)
                r = finish(pending, &draft.plan, &exchange->error);
        event_list_clear(&draft.parsed);
        return r;
}
