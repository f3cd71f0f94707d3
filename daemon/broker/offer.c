#include <string.h>
#include <sys/random.h>

#include "client/libpmud/arch/arch.h"
#include "daemon/broker/admit.h"
#include "daemon/broker/offer.h"
#include "daemon/host/log.h"
#include "daemon/host/perf.h"
#include "daemon/host/thread.h"

/* What an offer needs only while it is being made. */
struct draft {
        struct event_list events;
        struct wish wish;
        struct plan plan;
};

static struct offer *offer_new(struct broker *broker, const struct asker *asker)
{
        struct offer *offer = calloc(1, sizeof(*offer));

        if (!offer || !(offer->lease = calloc(1, sizeof(*offer->lease)))) {
                free(offer);
                return NULL;
        }
        holding_init(&offer->lease->holding, &lease_kind, broker, asker);
        offer->own_page = offer->shared_page = -1;
        memset(offer->parts, -1, sizeof(offer->parts));
        return offer;
}

static void close_events(struct offer *offer)
{
        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++)
                        if (offer->parts[counter][group] >= 0)
                                close(take_fd(&offer->parts[counter][group]));
        while (offer->lease && offer->lease->n_leaders > 0)
                close(offer->lease->leaders[--offer->lease->n_leaders]);
}

void offer_free(struct offer *offer)
{
        if (!offer)
                return;
        close_events(offer);
        if (offer->lease)
                holding_end(&offer->lease->holding);
        closep(&offer->own_page);
        closep(&offer->shared_page);
        free(offer->events);
        free(offer->label);
        free(offer);
}

static void offer_freep(struct offer **offer)
{
        offer_free(*offer);
}

static pid_t target_of(const struct offer *offer)
{
        return offer->foreseen ? 0 : offer->lease->tid;
}

static int open_leader(struct offer *offer)
{
        struct lease *lease = offer->lease;
        int fd = perf_open_leader(target_of(offer));

        if (fd >= 0)
                lease->leaders[lease->n_leaders++] = fd;
        return fd;
}

/* A refusal of the event itself sets `lacking`. */
static int open_group(struct offer *offer, const struct plan *plan, unsigned group, bool *lacking,
                      struct pmud_error *error)
{
        const struct event_list *list = plan->wish->events;
        const char *pmu = group == GROUP_SOFTWARE ? "the kernel" : plan->cores->kinds[group].name;
        /* A command's events stand alone. Its one leader only tells of an exec before the answer. */
        int leader = offer->command && offer->lease->n_leaders > 0 ? 0 : open_leader(offer);

        if (leader < 0)
                return perf_fail(error, leader, list->events[0].name, pmu);
        if (offer->command)
                leader = -1;

        for (unsigned counter = 0; counter < list->n_events; counter++) {
                struct perf_event_attr attr;

                if (!plan_attr(plan, counter, group, &attr))
                        continue;
                attr.remove_on_exec = !offer->command;
                attr.disabled = attr.inherit = attr.enable_on_exec = offer->command;

                int fd = perf_open(&attr, target_of(offer), -1, leader);
                if (fd >= 0) {
                        offer->parts[counter][group] = fd;
                        continue;
                }

                /*
                 * A driver refuses a group that can never fit, in the same words as an event that it
                 * lacks.
                 */
                CLEANUP(closep)
                int alone = perf_refused_event(fd) && leader >= 0 ? perf_open(&attr, 0, -1, -1) : -1;
                if (alone >= 0)
                        return pmud_fail(error, -EBUSY, "busy",
                                         "%s has no counter left that takes \"%s\" beside the events before "
                                         "it; ask for fewer, or for others",
                                         pmu, list->events[counter].name);
                *lacking = perf_refused_event(fd);
                return perf_fail(error, fd, list->events[counter].name, pmu);
        }
        return 0;
}

static int plan_and_open(struct offer *offer, struct draft *draft, const struct asker *asker,
                         struct pmud_error *error)
{
        struct broker *broker = offer->lease->holding.broker;
        struct plan *plan = &draft->plan;

        /*
         * Only the kernel knows which kinds of core lack a generic event, so the plan may be made again
         * without one. A kind that the thread cannot run on now is also dropped if its counters are too few.
         */
        for (;;) {
                int r = plan_make(plan, &draft->wish, &broker->hardware.cores, error);
                bool lacking = false;
                unsigned group = 0;

                if (r == 0 && !offer->command)
                        r = admit_lease(broker, asker, offer->lease->tid, plan, error);
                if (r < 0)
                        return r;
                for (; r == 0 && group < N_GROUPS; group += r == 0)
                        if (plan->groups & 1U << group)
                                r = open_group(offer, plan, group, &lacking, error);

                if (r == 0 || group == GROUP_SOFTWARE ||
                    (plan->groups & ~(1U << GROUP_SOFTWARE)) == 1U << group)
                        return r;
                if (!lacking && (r != -EBUSY ||
                                 pmud_cpus_overlap(&plan->cores->kinds[group].pmu->cpus, &draft->wish.cpus)))
                        return r;
                draft->wish.without |= 1U << group;
                close_events(offer);
        }
}

static int prepare(struct offer *offer, struct draft *draft, const struct asker *asker,
                   const Pmud__Wire__Open *open, struct pmud_error *error)
{
        struct broker *broker = offer->lease->holding.broker;
        int r;

        broker_refresh(broker);
        if ((r = catalog_parse(broker->hardware.catalog, open->events, &draft->events, error)) < 0)
                return r;

        draft->wish = (struct wish){
                .events = &draft->events,
                .rules = broker_rules(broker, asker),
                .cpus = broker->hardware.cores.online,
                .flags = open->command ? PMUD_NO_INLINE : open->flags,
                .command = open->command,
                .same_arch = !open->arch || strcmp(open->arch, PMUD_ARCH_NAME) == 0,
                .has_ticks = pmud_arch_has_ticks(),
                .ticks_hz = pmud_ticks_hz(),
        };
        if (offer->lease->tid && (r = pmud_cpus_get_affinity(&draft->wish.cpus, offer->lease->tid)) < 0)
                return pmud_fail_system(error, r, "learn where the thread may run");
        if ((r = lease_charge(offer->lease, &broker->policy, draft->events.n_events, error)) < 0)
                return r;
        return plan_and_open(offer, draft, asker, error);
}

/* Ticks need no kernel event, but a leader tells of the thread's end at once where the kernel grants one. */
static int ensure_leader(struct offer *offer, const struct plan *plan, struct pmud_error *error)
{
        struct lease *lease = offer->lease;
        int r = lease->n_leaders > 0 ? 0 : open_leader(offer);

        if (r >= 0)
                return lease_map_leader(lease, error);
        if (!plan->groups && (r == -EACCES || r == -EPERM || r == -ENOSYS))
                return 0;
        return perf_fail(error, r, plan->wish->events->events[0].name, "the kernel");
}

static bool list_seats(Pmud__State__Lease *saved, const struct plan *plan, struct frame *arena)
{
        size_t n_counters = plan->wish->events->n_events;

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

static int enter(struct offer *offer, const struct plan *plan, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__Wire__Holding description = PMUD__WIRE__HOLDING__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Lease seats = PMUD__STATE__LEASE__INIT;
        const struct event_list *list = plan->wish->events;
        struct lease *lease = offer->lease;
        int r = holding_list(&lease->holding, offer->label, &description, error);

        if (r < 0)
                return r;
        if (!(description.events = message_array(&arena, &pmud__wire__event__descriptor, list->n_events)) ||
            (!offer->command && !list_seats(&seats, plan, &arena)))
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

static int publish(struct offer *offer, const struct plan *plan, struct pmud_error *error)
{
        const struct hardware *hardware = &offer->lease->holding.broker->hardware;
        size_t n_counters = plan->wish->events->n_events;
        struct {
                struct pmud_lease_page head;
                struct pmud_page_counter counters[PMUD_MAX_EVENTS];
        } page;

        page.head = (struct pmud_lease_page){
                .version = PMUD_LAYOUT_VERSION,
                .size = lease_page_size(n_counters),
                .id = offer->lease->holding.id,
                .flags = plan->page_flags,
                .n_counters = n_counters,
                .counters_at = sizeof(page.head),
                .counter_size = sizeof(page.counters[0]),
        };
        /* The module's switch is per CPU, and the thread may yet be moved to one that is off. */
        if (hardware->access_state == ACCESS_MODULE && !pmud_cpus_empty(&hardware->cores.no_access))
                page.head.flags |= PMUD_LEASE_MAY_TRAP;
        memcpy(page.counters, plan->counters, n_counters * sizeof(page.counters[0]));

        offer->lease->page.size = page.head.size;
        return page_publish("pmud-lease", &page, page.head.size, &offer->own_page, &offer->shared_page,
                            error);
}

static int draw_up(struct offer *offer, struct draft *draft, const struct asker *asker,
                   const Pmud__Wire__Open *open, struct pmud_error *error)
{
        struct lease *lease = offer->lease;
        int r;

        if ((r = policy_require(asker->rights, RIGHT_LEASE, NULL, error)) < 0 ||
            (r = holding_check_label(open->label, error)) < 0 ||
            (r = thread_find(&lease->tid, asker->pid, open->tid, open->nested, error)) < 0 ||
            (r = prepare(offer, draft, asker, open, error)) < 0 ||
            (r = ensure_leader(offer, &draft->plan, error)) < 0)
                return r;

        /* The number may have passed to another thread meanwhile. If it does so from here on, the leader
         * tells. */
        if (!thread_belongs(asker->pid, lease->tid))
                return perf_fail(error, -ESRCH, open->events, "");
        if (getrandom(offer->challenge, CHALLENGE_SIZE, GRND_INSECURE) != CHALLENGE_SIZE)
                return pmud_fail_system(error, -errno, "make a challenge");
        if (!(offer->events = strdup(open->events)) || !(offer->label = strdup(open->label ?: "")))
                return pmud_fail_memory(error);

        r = enter(offer, &draft->plan, error);
        return r < 0 || offer->command ? r : publish(offer, &draft->plan, error);
}

int offer_make(struct offer **ret, struct broker *broker, const struct asker *asker,
               const Pmud__Wire__Open *open, struct pmud_error *error)
{
        CLEANUP(offer_freep) struct offer *offer = offer_new(broker, asker);
        struct draft draft;

        if (!offer)
                return pmud_fail_memory(error);
        offer->command = open->command;
        draft.events = (struct event_list){ 0 };

        int r = draw_up(offer, &draft, asker, open, error);
        event_list_clear(&draft.events);
        if (r == 0)
                *ret = take_pointer(&offer);
        return r;
}

static int check_answer(const struct offer *offer, const struct frame *request,
                        const ProtobufCBinaryData *answer, struct pmud_error *error)
{
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the lease's note page");
        if (answer->len != CHALLENGE_SIZE || memcmp(answer->data, offer->challenge, CHALLENGE_SIZE) != 0 ||
            !request->has_sender || request->sender.pid != offer->lease->holding.pid || request->n_fds != 1)
                return pmud_fail(error, -EACCES, "bad-answer",
                                 "the challenge was not answered by the process that asked, with one fd "
                                 "attached; ask through libpmud, on a connection of the process's own");
        if (lease_is_over(offer->lease))
                return pmud_fail(error, -EACCES, "bad-answer",
                                 "the thread has ended or called exec since it asked; ask again");
        if (!offer->command && !page_is_clients(request->fds[0], sizeof(struct pmud_note_page)))
                return pmud_fail(
                        error, -EINVAL, "bad-page",
                        "the note page is not a sealed memfd of the right size; ask through libpmud");
        return 0;
}

static int grant_lease(struct offer *offer, int *note, struct ties *ties, struct pmud_error *error)
{
        struct lease *lease = offer->lease;
        int kept[2 + N_GROUPS] = { offer->own_page, *note };
        int r = lease_take_pages(lease, &offer->own_page, note, error);

        if (r < 0 || (r = lease_watch(lease, error)) < 0)
                return r;
        if (lease->n_leaders == 0)
                holding_tie(&lease->holding, ties);
        memcpy(kept + 2, lease->leaders, lease->n_leaders * sizeof(int));
        record_keep(&lease->holding.broker->store, &lease->holding.record, kept, 2 + lease->n_leaders);
        holding_grant(&lease->holding, offer->label, offer->events);
        return 0;
}

int offer_accept(struct offer *offer, struct frame *request, const ProtobufCBinaryData *answer,
                 struct ties *ties, Pmud__Wire__Grant *grant, struct frame *reply, struct pmud_error *error)
{
        struct holding *holding = &offer->lease->holding;
        int r = check_answer(offer, request, answer, error);

        if (r < 0)
                return r;

        if (offer->command) {
                const Pmud__State__Saved *saved = record_unpack(reply, &holding->record);

                if (!saved)
                        return pmud_fail_memory(error);
                grant->events = saved->holding->events;
                grant->n_events = saved->holding->n_events;
                holding->broker->n_grants++;
                log_action(&(struct log_entry){ LOG_GRANT, holding->uid, holding->pid, 0, "command",
                                                offer->label, offer->events, "granted" });
        } else {
                if ((r = grant_lease(offer, &request->fds[0], ties, error)) < 0)
                        return r;
                PUT(grant, id, holding->id);
                PUT(grant, token, holding->token);
                reply->fds[reply->n_fds++] = take_fd(&offer->shared_page);
                offer->lease = NULL;
        }

        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++)
                        if (offer->parts[counter][group] >= 0)
                                reply->fds[reply->n_fds++] = take_fd(&offer->parts[counter][group]);
        return 0;
}

int offer_foresee(struct broker *broker, const struct asker *asker, pid_t tid, const char *events,
                  Pmud__Wire__Reply *reply, struct frame *arena, struct pmud_error *error)
{
        CLEANUP(offer_freep) struct offer *offer = offer_new(broker, asker);
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        struct draft draft = { 0 };

        if (!offer)
                return pmud_fail_memory(error);
        offer->lease->tid = tid;
        offer->foreseen = true;
        open.events = (char *)events;

        int r = policy_require(asker->rights, RIGHT_LEASE, NULL, error)
                        ?: prepare(offer, &draft, asker, &open, error);
        if (r == 0) {
                reply->method = (char *)plan_method(&draft.plan);
                if (draft.plan.no_inline.code && (draft.plan.groups & ~(1U << GROUP_SOFTWARE)))
                        reply->note = message_text(arena, draft.plan.no_inline.message);
        }
        event_list_clear(&draft.events);
        return r;
}
