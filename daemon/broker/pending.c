#include <string.h>
#include <sys/random.h>

#include "base/arch/arch.h"
#include "daemon/broker/admit.h"
#include "daemon/broker/pending.h"
#include "daemon/host/log.h"
#include "daemon/host/perf.h"
#include "daemon/host/thread.h"

/* What an pending needs only while it is being made. */
struct draft {
        struct event_list events;
        struct plan_request request;
        struct plan plan;
};

static struct pending *pending_new(struct broker *broker, const struct caller *caller)
{
        struct pending *pending = calloc(1, sizeof(*pending));

        if (!pending || !(pending->lease = calloc(1, sizeof(*pending->lease)))) {
                free(pending);
                return NULL;
        }
        holding_init(&pending->lease->holding, &lease_kind, broker, caller);
        pending->own_page = pending->shared_page = -1;
        memset(pending->parts, -1, sizeof(pending->parts));
        return pending;
}

static void close_events(struct pending *pending)
{
        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++)
                        if (pending->parts[counter][group] >= 0)
                                close(take_fd(&pending->parts[counter][group]));
        while (pending->lease && pending->lease->n_leaders > 0)
                close(pending->lease->leaders[--pending->lease->n_leaders]);
}

void pending_free(struct pending *pending)
{
        if (!pending)
                return;
        close_events(pending);
        if (pending->lease)
                holding_end(&pending->lease->holding);
        closep(&pending->own_page);
        closep(&pending->shared_page);
        free(pending->events);
        free(pending->label);
        free(pending);
}

static void pending_freep(struct pending **pending)
{
        pending_free(*pending);
}

static pid_t target_of(const struct pending *pending)
{
        return pending->dry_run ? 0 : pending->lease->tid;
}

static int open_leader(struct pending *pending)
{
        struct lease *lease = pending->lease;
        int fd = perf_open_leader(target_of(pending));

        if (fd >= 0)
                lease->leaders[lease->n_leaders++] = fd;
        return fd;
}

/* A refusal of the event itself sets `lacking`. */
static int open_group(struct pending *pending, const struct plan *plan, unsigned group, bool *lacking,
                      struct pmud_error *error)
{
        const struct event_list *list = plan->request->events;
        const char *pmu = group == GROUP_SOFTWARE ? "the kernel" : plan->cores->kinds[group].name;
        /* A command's events stand alone. Its one leader only tells of an exec before the answer. */
        int leader = pending->command && pending->lease->n_leaders > 0 ? 0 : open_leader(pending);

        if (leader < 0)
                return perf_fail(error, leader, list->events[0].name, pmu);
        if (pending->command)
                leader = -1;

        for (unsigned counter = 0; counter < list->n_events; counter++) {
                struct perf_event_attr attr;

                if (!plan_attr(plan, counter, group, &attr))
                        continue;
                attr.remove_on_exec = !pending->command;
                attr.disabled = attr.inherit = attr.enable_on_exec = pending->command;

                int fd = perf_open(&attr, target_of(pending), -1, leader);
                if (fd >= 0) {
                        pending->parts[counter][group] = fd;
                        continue;
                }

                /*
                 * A driver refuses a group that can never fit, in the same words as an event that it
                 * lacks.
                 */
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
        return 0;
}

static int plan_and_open(struct pending *pending, struct draft *draft, const struct caller *caller,
                         struct pmud_error *error)
{
        struct broker *broker = pending->lease->holding.broker;
        struct plan *plan = &draft->plan;

        /*
         * Only the kernel knows which kinds of core lack a generic event, so the plan may be made again
         * without one. A kind that the thread cannot run on now is also dropped if its counters are too few.
         */
        for (;;) {
                int r = plan_make(plan, &draft->request, &broker->hardware.cores, error);
                bool lacking = false;
                unsigned group = 0;

                if (r == 0 && !pending->command)
                        r = admit_lease(broker, caller, pending->lease->tid, plan, error);
                if (r < 0)
                        return r;
                for (; r == 0 && group < N_GROUPS; group += r == 0)
                        if (plan->groups & 1U << group)
                                r = open_group(pending, plan, group, &lacking, error);

                if (r == 0 || group == GROUP_SOFTWARE ||
                    (plan->groups & ~(1U << GROUP_SOFTWARE)) == 1U << group)
                        return r;
                if (!lacking && (r != -EBUSY || pmud_cpus_overlap(&plan->cores->kinds[group].pmu->cpus,
                                                                  &draft->request.cpus)))
                        return r;
                draft->request.without |= 1U << group;
                close_events(pending);
        }
}

static int prepare(struct pending *pending, struct draft *draft, const struct caller *caller,
                   const Pmud__Wire__Open *open, struct pmud_error *error)
{
        struct broker *broker = pending->lease->holding.broker;
        int r;

        broker_refresh(broker);
        if ((r = catalog_parse(broker->hardware.catalog, open->events, &draft->events, error)) < 0)
                return r;

        draft->request = (struct plan_request){
                .events = &draft->events,
                .rules = broker_rules(broker, caller),
                .cpus = broker->hardware.cores.online,
                .flags = open->command ? PMUD_NO_INLINE : open->flags,
                .command = open->command,
                .same_arch = !open->arch || strcmp(open->arch, PMUD_ARCH_NAME) == 0,
                .has_ticks = pmud_arch_has_ticks(),
                .ticks_hz = pmud_ticks_hz(),
        };
        if (pending->lease->tid &&
            (r = pmud_cpus_get_affinity(&draft->request.cpus, pending->lease->tid)) < 0)
                return pmud_fail_system(error, r, "learn where the thread may run");
        if ((r = lease_charge(pending->lease, &broker->policy, draft->events.n_events, error)) < 0)
                return r;
        return plan_and_open(pending, draft, caller, error);
}

/* Ticks need no kernel event, but a leader tells of the thread's end at once where the kernel grants one. */
static int ensure_leader(struct pending *pending, const struct plan *plan, struct pmud_error *error)
{
        struct lease *lease = pending->lease;
        int r = lease->n_leaders > 0 ? 0 : open_leader(pending);

        if (r >= 0)
                return lease_map_leader(lease, error);
        if (!plan->groups && (r == -EACCES || r == -EPERM || r == -ENOSYS))
                return 0;
        return perf_fail(error, r, plan->request->events->events[0].name, "the kernel");
}

static bool list_seats(Pmud__State__Lease *saved, const struct plan *plan, struct frame *arena)
{
        size_t n_counters = plan->request->events->n_events;

        if (!(saved->seats =
                      message_array(arena, &pmud__state__seat__descriptor, n_counters * plan->cores->count)))
                return false;

        for (unsigned counter = 0; counter < n_counters; counter++)
                for (unsigned kind = 0, part = 0; kind < plan->cores->count; kind++) {
                        struct perf_event_attr attr;

                        if (!plan_attr(plan, counter, kind, &attr))
                                continue;
                        part++;

                        const struct core *core = &plan->cores->kinds[kind];
                        struct encoding encoding = encoding_of(&attr);
                        Pmud__State__Seat *seat = saved->seats[saved->n_seats];

                        if (!attr_takes_counter(&attr, core->pmu))
                                continue;
                        if (!(seat->encoding = pmud_frame_alloc(arena, sizeof(*seat->encoding))))
                                return false;
                        message_save_encoding(seat->encoding, core->name, &encoding);
                        seat->pmu = (char *)core->name;
                        seat->counter = counter;
                        seat->part = part - 1;
                        /* For a daemon of version 1.0.0, which knows no encodings. */
                        for (unsigned i = 0; i < N_FIXED; i++)
                                if (attr.type == core->capacity.fixed_events[i].type &&
                                    attr.config == core->capacity.fixed_events[i].config[0])
                                        PUT(seat, fixed, i);
                        saved->n_seats++;
                }
        return true;
}

static int enter(struct pending *pending, const struct plan *plan, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__Wire__Holding description = PMUD__WIRE__HOLDING__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Lease seats = PMUD__STATE__LEASE__INIT;
        const struct event_list *list = plan->request->events;
        struct lease *lease = pending->lease;
        int r = holding_list(&lease->holding, pending->label, &description, error);

        if (r < 0)
                return r;
        if (!(description.events = message_array(&arena, &pmud__wire__event__descriptor, list->n_events)) ||
            (!pending->command && !list_seats(&seats, plan, &arena)))
                return pmud_fail_memory(error);

        description.n_events = list->n_events;
        for (size_t i = 0; i < list->n_events; i++) {
                message_describe_counter(description.events[i], &plan->counters[i]);
                if (list->events[i].kind == EVENT_UNCORE)
                        PUT(description.events[i], uncore, true);
                lease->reads_registers |=
                        plan->counters[i].parts > 0 && plan->counters[i].method != PMUD_METHOD_READ;
        }
        PUT(&description, tid, lease->tid);
        description.method = (char *)plan_method(plan);
        description.note = plan->no_inline.code ? (char *)plan->no_inline.message : NULL;

        saved.holding = &description;
        saved.lease = &seats;
        PUT(&saved, token, lease->holding.token);
        if (record_set(&lease->holding.broker->store, &lease->holding.record, &saved.base) < 0)
                return pmud_fail_memory(error);
        return lease_claim(lease, &seats, error);
}

static int publish(struct pending *pending, const struct plan *plan, struct pmud_error *error)
{
        const struct hardware *hardware = &pending->lease->holding.broker->hardware;
        size_t n_counters = plan->request->events->n_events;
        struct {
                struct pmud_lease_page head;
                struct pmud_page_counter counters[PMUD_MAX_EVENTS];
        } page;

        page.head = (struct pmud_lease_page){
                .version = PMUD_LAYOUT_VERSION,
                .size = lease_page_size(n_counters),
                .id = pending->lease->holding.id,
                .flags = plan->page_flags,
                .n_counters = n_counters,
                .counters_at = sizeof(page.head),
                .counter_size = sizeof(page.counters[0]),
        };
        /* The module's switch is per CPU, and the thread may yet be moved to one that is off. */
        if (hardware->access_state == ACCESS_MODULE && !pmud_cpus_empty(&hardware->cores.no_access))
                page.head.flags |= PMUD_LEASE_MAY_TRAP;
        memcpy(page.counters, plan->counters, n_counters * sizeof(page.counters[0]));

        pending->lease->page.size = page.head.size;
        return page_publish("pmud-lease", &page, page.head.size, &pending->own_page, &pending->shared_page,
                            error);
}

static int draw_up(struct pending *pending, struct draft *draft, const struct caller *caller,
                   const Pmud__Wire__Open *open, struct pmud_error *error)
{
        struct lease *lease = pending->lease;
        int r;

        if ((r = policy_require(caller->rights, RIGHT_LEASE, NULL, error)) < 0 ||
            (r = holding_check_label(open->label, error)) < 0 ||
            (r = thread_find(&lease->tid, caller->pid, open->tid, open->nested, error)) < 0 ||
            (r = prepare(pending, draft, caller, open, error)) < 0 ||
            (r = ensure_leader(pending, &draft->plan, error)) < 0)
                return r;

        /* The number may have passed to another thread meanwhile. If it does so from here on, the leader
         * tells. */
        if (!thread_belongs(caller->pid, lease->tid))
                return perf_fail(error, -ESRCH, open->events, "");
        if (getrandom(pending->challenge, CHALLENGE_SIZE, GRND_INSECURE) != CHALLENGE_SIZE)
                return pmud_fail_system(error, -errno, "make a challenge");
        if (!(pending->events = strdup(open->events)) || !(pending->label = strdup(open->label ?: "")))
                return pmud_fail_memory(error);

        r = enter(pending, &draft->plan, error);
        return r < 0 || pending->command ? r : publish(pending, &draft->plan, error);
}

int pending_make(struct pending **ret, struct broker *broker, const struct caller *caller,
                 const Pmud__Wire__Open *open, struct pmud_error *error)
{
        CLEANUP(pending_freep) struct pending *pending = pending_new(broker, caller);
        struct draft draft;

        if (!pending)
                return pmud_fail_memory(error);
        pending->command = open->command;
        draft.events = (struct event_list){ 0 };

        int r = draw_up(pending, &draft, caller, open, error);
        event_list_clear(&draft.events);
        if (r == 0)
                *ret = take_pointer(&pending);
        return r;
}

static int check_answer(const struct pending *pending, const struct frame *request,
                        const ProtobufCBinaryData *answer, struct pmud_error *error)
{
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the lease's note page");
        if (answer->len != CHALLENGE_SIZE || memcmp(answer->data, pending->challenge, CHALLENGE_SIZE) != 0 ||
            !request->has_sender || request->sender.pid != pending->lease->holding.pid || request->n_fds != 1)
                return pmud_fail(
                        error, -EACCES, "bad-answer",
                        "the challenge was not answered by the process that asked, with one fd attached; "
                        "ask through libpmud, on a connection of the process's own");
        if (lease_is_over(pending->lease))
                return pmud_fail(error, -EACCES, "bad-answer",
                                 "the thread has ended or called exec since it asked; ask again");
        if (!pending->command && !page_is_clients(request->fds[0], sizeof(struct pmud_note_page)))
                return pmud_fail(
                        error, -EINVAL, "bad-page",
                        "the note page is not a sealed memfd of the right size; ask through libpmud");
        return 0;
}

static int grant_lease(struct pending *pending, int *note, struct ties *ties, struct pmud_error *error)
{
        struct lease *lease = pending->lease;
        int kept[2 + N_GROUPS] = { pending->own_page, *note };
        int r = lease_take_pages(lease, &pending->own_page, note, error);

        if (r < 0 || (r = lease_watch(lease, error)) < 0)
                return r;
        if (lease->n_leaders == 0)
                holding_tie(&lease->holding, ties);
        memcpy(kept + 2, lease->leaders, lease->n_leaders * sizeof(int));
        record_keep(&lease->holding.broker->store, &lease->holding.record, kept, 2 + lease->n_leaders);
        holding_grant(&lease->holding, pending->label, pending->events);
        return 0;
}

int pending_accept(struct pending *pending, struct frame *request, const ProtobufCBinaryData *answer,
                   struct ties *ties, Pmud__Wire__Grant *grant, struct frame *reply, struct pmud_error *error)
{
        struct holding *holding = &pending->lease->holding;
        int r = check_answer(pending, request, answer, error);

        if (r < 0)
                return r;

        if (pending->command) {
                const Pmud__State__Saved *saved = record_unpack(reply, &holding->record);

                if (!saved)
                        return pmud_fail_memory(error);
                grant->events = saved->holding->events;
                grant->n_events = saved->holding->n_events;
                holding->broker->n_grants++;
                log_action(&(struct log_entry){ LOG_GRANT, holding->uid, holding->pid, 0, "command",
                                                pending->label, pending->events, "granted" });
        } else {
                if ((r = grant_lease(pending, &request->fds[0], ties, error)) < 0)
                        return r;
                PUT(grant, id, holding->id);
                PUT(grant, token, holding->token);
                reply->fds[reply->n_fds++] = take_fd(&pending->shared_page);
                pending->lease = NULL;
        }

        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++)
                        if (pending->parts[counter][group] >= 0)
                                reply->fds[reply->n_fds++] = take_fd(&pending->parts[counter][group]);
        return 0;
}

int pending_dry_run(struct broker *broker, const struct caller *caller, pid_t tid, const char *events,
                    Pmud__Wire__Reply *reply, struct frame *arena, struct pmud_error *error)
{
        CLEANUP(pending_freep) struct pending *pending = pending_new(broker, caller);
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        struct draft draft = { 0 };

        if (!pending)
                return pmud_fail_memory(error);
        pending->lease->tid = tid;
        pending->dry_run = true;
        open.events = (char *)events;

        int r = policy_require(caller->rights, RIGHT_LEASE, NULL, error)
                        ?: prepare(pending, &draft, caller, &open, error);
        if (r == 0) {
                reply->method = (char *)plan_method(&draft.plan);
                if (draft.plan.no_inline.code && (draft.plan.groups & ~(1U << GROUP_SOFTWARE)))
                        reply->note = message_text(arena, draft.plan.no_inline.message);
        }
        event_list_clear(&draft.events);
        return r;
}
