/* A thread as the target: the steps from a request to a lease. */
#include "base/array.h"
#include "daemon/policy/plan.h"
#include "daemon/store/admit.h"
#include "daemon/store/save.h"
#include "daemon/threads/forwarded.h"
#include "daemon/threads/pending.h"

static int admit_thread(struct pending *pending, const struct caller *caller, const struct plan *plan,
                        struct pmud_error *error)
{
        struct holding *holding = pending->holding;
        int r = plan->groups & ~(1U << GROUP_SOFTWARE)
                        ? forwarded_check_unpinned(holding->broker, caller, holding->target.tid, error)
                        : 0;

        return r ?: admit_lease(holding->broker, caller, plan, error);
}

/* The program that follows an exec may be a setuid one, which the old one has no right to count. */
static void end_at_exec(struct perf_event_attr *attr)
{
        attr->remove_on_exec = 1;
}

/* A pending lease is in the ledger already, or a feed could take its counters before the answer. */
static int claim_counters(struct lease *lease, const struct plan *plan)
{
        struct claim *claim = &lease->claim;

        for (unsigned kind = 0, part = 0; kind < plan->cores->count; part += plan->groups >> kind++ & 1)
                for (unsigned i = 0; i < plan->demands[kind].count; i++) {
                        struct assignment *assignment = APPEND(claim->counters, claim->count);

                        if (!assignment)
                                return -ENOMEM;
                        *assignment = (struct assignment){ kind, plan->demands[kind].events[i],
                                                           plan->demands[kind].numbers[i], part };
                }
        return claim->count ? ledger_enter(&lease->holding.broker->ledger, claim, lease->holding.target.tid)
                            : 0;
}

static int prepare_lease(struct pending *pending, const struct plan *plan, struct pmud_error *error)
{
        struct lease *lease = lease_of(pending->holding);
        struct broker *broker = lease->holding.broker;
        size_t n_counters = plan->request->events->n_events;
        struct {
                struct pmud_lease_page head;
                struct pmud_page_counter counters[PMUD_MAX_EVENTS];
        } page;

        int r = charge_add(&lease->holding.charge, &broker->accounts, &broker->policy, lease->holding.uid,
                           RESOURCE_MEMORY, lease_memory(n_counters), error);
        if (r < 0)
                return r;
        lease->leaders = pending->leaders;
        pending->leaders = (struct leaders){ 0 };
        if (claim_counters(lease, plan) < 0)
                return pmud_fail_memory(error);

        page.head = (struct pmud_lease_page){
                .version = PMUD_LAYOUT_VERSION,
                .size = lease_page_size(n_counters),
                .id = lease->holding.id,
                .flags = plan->page_flags | PMUD_LEASE_SHARED_REGION_FILES | PMUD_LEASE_SLOW_SPANS,
                .n_counters = n_counters,
                .counters_at = sizeof(page.head),
                .counter_size = sizeof(page.counters[0]),
                .ticks_hz = plan->has_clock ? plan->request->ticks_hz : 0,
        };
        /* The ARMv7 module's switch is per CPU, and the thread may yet be moved to one that is off. */
        if (broker->hardware.access_state == ACCESS_MODULE &&
            !pmud_cpus_empty(&broker->hardware.cores.no_access))
                page.head.flags |= PMUD_LEASE_MAY_TRAP;
        memcpy(page.counters, plan->counters, n_counters * sizeof(page.counters[0]));
        return page_publish("pmud-lease", &page, page.head.size, &pending->own_page, &pending->shared_page,
                            error);
}

/* How many pages the client maps of each of a counter's parts. */
static size_t pages_to_map(const struct pmud_page_counter *counter)
{
        return counter->method == PMUD_METHOD_RING ? RING_PAGES : counter->method != PMUD_METHOD_READ;
}

/* A premap that cannot be made is no refusal: the client can still use read(2). */
static void lend_pages(struct lease *lease, const struct pending *pending)
{
        struct holding *holding = &lease->holding;
        struct {
                int fd;
                size_t n_pages;
        } parts[PMUD_MAX_EVENTS * N_GROUPS];
        size_t count = 0, total = 0;

        for (unsigned counter = 0; counter < holding->description->n_events; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++) {
                        if (pending->parts[counter][group] < 0)
                                continue;
                        parts[count].fd = pending->parts[counter][group];
                        parts[count].n_pages = pages_to_map(&holding->description->events[counter]);
                        total += parts[count].n_pages;
                        count += parts[count].n_pages > 0;
                }

        if (!premap_is_affordable(total) ||
            charge_add(&holding->charge, &holding->broker->accounts, &holding->broker->policy, holding->uid,
                       RESOURCE_MEMORY, (uint64_t)total * getpagesize(), NULL) < 0)
                return;
        for (size_t i = 0; i < count; i++)
                if (premap_add(&lease->premap, parts[i].fd, parts[i].n_pages) < 0) {
                        premap_end(&lease->premap);
                        return;
                }
}

static int grant_lease(struct pending *pending, int *status, struct ties *ties, Pmud__Wire__Grant *grant,
                       struct frame *reply, struct pmud_error *error)
{
        struct lease *lease = lease_of(pending->holding);
        int page_fd = pending->own_page, status_fd = *status, r;

        if (lease_is_over(lease))
                return pending_fail_thread_gone(error);
        if (!page_is_clients(*status, sizeof(struct pmud_note_page)))
                return pmud_fail(
                        error, -EINVAL, "bad-page",
                        "the status page is not a sealed memfd of the right size; ask through libpmud");
        if ((r = lease_take_pages(lease, &pending->own_page, status, error)) < 0 ||
            (r = lease_watch(lease, error)) < 0)
                return r;
        if (lease->leaders.count == 0)
                holding_tie(&lease->holding, ties);
        if (premaps_work() && pending->wants_premap)
                lend_pages(lease, pending);
        else if (premaps_work())
                PUT(grant, offers_premap, true);
        save_lease(lease, page_fd, status_fd);
        holding_grant(&lease->holding, pending->events);

        PUT(grant, id, lease->holding.id);
        PUT(grant, token, lease->holding.token);
        reply->fds[reply->n_fds++] = take_fd(&pending->shared_page);
        pending->holding = NULL;
        return 0;
}

const struct target_steps thread_steps = {
        TARGET_THREAD, &lease_kind, 0, admit_thread, true, end_at_exec, prepare_lease, grant_lease,
};
