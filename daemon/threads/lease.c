/*
 * A lease, as the daemon keeps it: the leaders of its groups, its claim in the ledger, and two shared pages.
 * The daemon writes the "lease page", which tells the client what its counters are and whether it is revoked.
 * The client writes the "status page", for pmuctl, and the daemon does not trust it.
 *
 * Only a mapped event reports the end of its thread, so the daemon maps the first leader. But the kernel
 * rewrites a mapped event's page at each context switch, which costs the thread some 300 instructions. So
 * once the client has mapped its counters, the daemon watches one of those instead, and unmaps the leader.
 * That counter also hangs up when the client unmaps it, which it does only to give the lease back.
 */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/array.h"
#include "daemon/kernel/process.h"
#include "daemon/regions/regions.h"
#include "daemon/threads/internal.h"

#define POLL_US 400000 /* for the end of a thread that has no leader */
/* When the daemon looks whether the client has mapped its counters. The wait doubles, up to the last. */
#define FIRST_LOOK_US 20000
#define LAST_LOOK_US 20000000
/* Most leases end before the daemon needs their pages, so this many keep two fds and map nothing yet. */
#define UNMAPPED_MAX 64

struct lease {
        struct holding holding;
        struct pending *pending; /* until the grant */
        struct leaders leaders;
        sd_event_source *end; /* the report of the thread's end, by the first leader or by `counter` */
        enum {
                COUNTER_NONE,
                COUNTER_KEPT, /* until the client has mapped it */
                COUNTER_WATCHED,
        } counter_state;
        int counter; /* a copy of the fd that the client maps last */
        sd_event_source *look;
        uint64_t look_us;

        struct page page, status;
        bool unmapped; /* those two are still these fds */
        int page_fd, status_fd;
        struct premap premap;
        struct shared_file *regions; /* NULL until it has opened one */
};

/* NULL for any other holding. */
static struct lease *lease_of(const struct holding *holding)
{
        return holding && holding->kind == &lease_kind ? (struct lease *)holding : NULL;
}

static size_t lease_page_size(size_t n_counters)
{
        return sizeof(struct pmud_lease_page) + n_counters * sizeof(struct pmud_page_counter);
}

static int charge_pages(struct holding *holding, struct pmud_error *error)
{
        size_t size = page_round(lease_page_size(holding->description->n_events));

        return holding_charge(holding, RESOURCE_MEMORY, size + page_round(sizeof(struct pmud_note_page)),
                              error);
}

static int map_pages(struct lease *lease, int page, int status, struct pmud_error *error)
{
        int r = lease->page.data
                        ? 0
                        : page_map(&lease->page, page, lease_page_size(lease->holding.description->n_events),
                                   true, error);

        return r < 0 ? r : page_map(&lease->status, status, sizeof(struct pmud_note_page), false, error);
}

/* Maps the two pages; or takes their fds, and leaves that to lease_map_pages(). */
static int lease_take_pages(struct lease *lease, int *page, int *status, struct pmud_error *error)
{
        if (lease->holding.broker->n_unmapped_leases >= UNMAPPED_MAX)
                return map_pages(lease, *page, *status, error);

        lease->holding.broker->n_unmapped_leases++;
        lease->unmapped = true;
        lease->page_fd = take_fd(page);
        lease->status_fd = take_fd(status);
        return 0;
}

static void close_pages(struct lease *lease)
{
        if (!lease->unmapped)
                return;
        lease->holding.broker->n_unmapped_leases--;
        lease->unmapped = false;
        close(lease->page_fd);
        close(lease->status_fd);
}

static int lease_map_pages(struct lease *lease, struct pmud_error *error)
{
        int r = lease->unmapped ? map_pages(lease, lease->page_fd, lease->status_fd, error) : 0;

        if (r == 0)
                close_pages(lease);
        return r;
}

/* The status page, or a blank one if it cannot be mapped. */
static const volatile struct pmud_note_page *lease_status(const struct lease *lease)
{
        static const struct pmud_note_page blank;

        return lease_map_pages(lease_of(&lease->holding), NULL) < 0 ? &blank : lease->status.data;
}

/* Whether its thread has ended, or called exec. */
static bool is_over(const struct holding *holding)
{
        const struct lease *lease = lease_of(holding);

        if (lease->counter_state == COUNTER_WATCHED)
                return perf_is_hung_up(lease->counter);
        return leaders_thread_is_over(&lease->leaders, holding->pid, holding->target.tid);
}

static int on_event(sd_event_source *source, int fd, uint32_t events, void *lease)
{
        if (events & EPOLLHUP)
                holding_end(lease);
        return 0;
}

/* Ends the lease when this event hangs up, in place of any that was watched before. */
static int watch_event(struct lease *lease, int fd)
{
        sd_event_source *end;
        /* Edge-triggered, since a group that has lost its counters may keep polling as an error. */
        int r = sd_event_add_io(lease->holding.broker->loop, &end, fd, EPOLLET, on_event, lease);

        if (r < 0)
                return r;
        /* Ahead of requests, so that a new thread with the same number does not meet this lease. */
        sd_event_source_set_priority(end, SD_EVENT_PRIORITY_NORMAL - 1);
        sd_event_source_disable_unref(lease->end);
        lease->end = end;
        return 0;
}

/* From here on the lease ends by itself when it is over. */
static int lease_watch(struct lease *lease, struct pmud_error *error)
{
        int r = lease->leaders.count == 0 ? holding_poll(&lease->holding, POLL_US)
                                          : watch_event(lease, lease->leaders.fds[0]);

        return r < 0 ? pmud_fail_system(error, r, "watch the lease's thread") : 0;
}

static void close_counter(struct lease *lease)
{
        lease->look = sd_event_source_disable_unref(lease->look);
        if (lease->counter_state != COUNTER_NONE)
                close(lease->counter);
        lease->counter_state = COUNTER_NONE;
}

static int on_look(sd_event_source *timer, uint64_t now, void *context)
{
        struct lease *lease = context;

        if (!perf_is_hung_up(lease->counter) && watch_event(lease, lease->counter) == 0) {
                lease->counter_state = COUNTER_WATCHED;
                lease->look = sd_event_source_disable_unref(timer);
                page_unmap(&lease->leaders.first_page);
        } else if ((lease->look_us *= 2) > LAST_LOOK_US ||
                   sd_event_source_set_time(timer, now + lease->look_us) < 0 ||
                   sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT) < 0)
                close_counter(lease);
        return 0;
}

/*
 * The fd of the last counter in a register, or -1. A client that cannot map them all unmaps the earlier ones,
 * and goes on by read(2). A ring would not do, since it wakes whoever watches it as it fills.
 */
static int last_mapped_counter(const struct pending *pending)
{
        const struct description *description = pending->holding->description;

        for (unsigned counter = description->n_events; counter-- > 0;)
                for (unsigned group = N_GROUPS; group-- > 0;)
                        if (pending->parts[counter][group] >= 0 && pmud_arch.method != PMUD_METHOD_READ &&
                            description->events[counter].method == pmud_arch.method)
                                return pending->parts[counter][group];
        return -1;
}

/* Prepares to watch a counter in place of the leader. After a failure the leader simply goes on. */
static void keep_counter(struct lease *lease)
{
        int counter = last_mapped_counter(lease->pending);

        if (counter < 0 || (lease->counter = fcntl(counter, F_DUPFD_CLOEXEC, 0)) < 0)
                return;
        lease->counter_state = COUNTER_KEPT;
        lease->look_us = FIRST_LOOK_US;
        if (sd_event_add_time_relative(lease->holding.broker->loop, &lease->look, CLOCK_MONOTONIC,
                                       FIRST_LOOK_US, FIRST_LOOK_US, on_look, lease) < 0)
                close_counter(lease);
}

/* A lease enters the ledger before its grant, or a feed could take its counters before the answer. */
static int claim_counters(struct lease *lease, const struct plan *plan)
{
        struct claim *claim = &lease->holding.claim;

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

        int r = charge_pages(&lease->holding, error);
        if (r < 0)
                return r;
        lease->leaders = pending->leaders;
        pending->leaders = (struct leaders){ 0 };
        if (claim_counters(lease, plan) < 0)
                return pmud_fail_memory(error);

        page.head = (struct pmud_lease_page){
                .version = PROTOCOL_VERSION,
                .id = lease->holding.id,
                .flags = plan->page_flags,
                .n_counters = n_counters,
                .ticks_hz = plan->has_clock ? plan->request->ticks_hz : 0,
        };
        /* The ARMv7 module's switch is per CPU, and the thread may yet be moved to one that is off. */
        if (broker->hardware.access_state == ACCESS_MODULE &&
            !pmud_cpus_empty(&broker->hardware.cores.no_access))
                page.head.flags |= PMUD_LEASE_MAY_TRAP;
        memcpy(page.counters, plan->counters, n_counters * sizeof(page.counters[0]));
        return page_publish("pmud-lease", &page, lease_page_size(n_counters), &pending->writable_page,
                            &pending->read_only_page, error);
}

static int open_lease(struct holding *holding, struct exchange *exchange)
{
        const Pmud__Wire__Open *open = exchange->request->open;
        struct lease *lease = lease_of(holding);
        int r = policy_require(exchange->caller.rights, RIGHT_LEASE, NULL, &exchange->error);

        /* A dry run names the thread as the daemon sees it, or has 0 for one that may run anywhere. */
        if (exchange->dry_run)
                holding->target.tid = (pid_t)open->tid;
        else if (r == 0)
                r = thread_find(&holding->target.tid, holding->pid, open->tid, open->nested,
                                &exchange->error);
        if (r < 0)
                return r;
        if (!(lease->pending = pending_new(holding)))
                return pmud_fail_memory(&exchange->error);
        lease->pending->wants_premap = open->premap;
        return pending_open(lease->pending, exchange, prepare_lease);
}

/* How many pages the client maps of each of a counter's parts. */
static size_t pages_to_map(const struct pmud_page_counter *counter)
{
        return counter->method == PMUD_METHOD_RING ? RING_PAGES : counter->method != PMUD_METHOD_READ;
}

/* Maps the counters' pages before the client does. A failure is no refusal: it can still use read(2). */
static void premap_counters(struct lease *lease, const struct pending *pending)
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
            holding_charge(holding, RESOURCE_MEMORY, (uint64_t)total * getpagesize(), NULL) < 0)
                return;
        for (size_t i = 0; i < count; i++)
                if (premap_add(&lease->premap, parts[i].fd, parts[i].n_pages) < 0) {
                        premap_end(&lease->premap);
                        return;
                }
}

static int grant_lease(struct holding *holding, struct exchange *exchange)
{
        struct lease *lease = lease_of(holding);
        struct pending *pending = lease->pending;
        struct pmud_error *error = &exchange->error;
        int *status = &exchange->frame->fds[0], r;
        int fds[2 + LEADERS_MAX] = { pending->writable_page, *status };

        if (is_over(holding))
                return fail_thread_gone(error);
        if (!page_is_clients(*status, sizeof(struct pmud_note_page)))
                return pmud_fail(
                        error, -EINVAL, "bad-page",
                        "the status page is not a sealed memfd of the right size; ask through libpmud");
        if ((r = lease_take_pages(lease, &pending->writable_page, status, error)) < 0 ||
            (r = lease_watch(lease, error)) < 0)
                return r;
        /* Without a leader an exec goes unnoticed, but it closes the connection. */
        if (lease->leaders.count == 0)
                holding_bind(holding, exchange);
        if (premaps_work() && pending->wants_premap)
                premap_counters(lease, pending);
        else if (premaps_work())
                PUT(&exchange->grant, offers_premap, true);
        keep_counter(lease);

        memcpy(fds + 2, lease->leaders.fds, sizeof(lease->leaders.fds));
        holding_save(holding, fds, 2 + lease->leaders.count);
        exchange_add_fd(exchange, take_fd(&pending->read_only_page));
        pending_hand_over(take_pointer(&lease->pending), exchange);
        return 0;
}

static int serve(struct holding *holding, struct exchange *exchange)
{
        switch (exchange->request->body_case) {
        case PMUD__WIRE__REQUEST__BODY_UNSCHEDULED:
                /* The client has found that its new lease does not run, and wants to know why. */
                admit_explain_unscheduled(holding, &exchange->error);
                return holding_refuse(holding, exchange);
        case PMUD__WIRE__REQUEST__BODY_SHARE:
                return exchange_refused(exchange,
                                        regions_share_lease(exchange, holding, &lease_of(holding)->regions),
                                        "region", holding->description->label, NULL);
        default:
                return holding_fail_request(holding, &exchange->error);
        }
}

static int revoke_lease(struct holding *holding, struct pmud_error *error)
{
        struct lease *lease = lease_of(holding);
        int r = lease_map_pages(lease, error);

        if (r < 0)
                return r;

        struct pmud_lease_page *page = lease->page.data;
        PMUD_STORE(page->state, PMUD_STATE_REVOKED);
        __atomic_store_n(&page->generation, 2, __ATOMIC_SEQ_CST);

        /*
         * Either request makes the kernel write the counters' pages, which sends a reader to its slow path.
         * Disabling also frees the counters at once, but on some architectures it closes their registers,
         * under a reader that may be preempted just before its read.
         */
        bool may_trap =
                holding_reads_registers(holding) && pmud_arch_traits(pmud_arch.method)->closes_with_event;
        for (unsigned i = 0; i < lease->leaders.count; i++)
                ioctl(lease->leaders.fds[i], may_trap ? PERF_EVENT_IOC_RESET : PERF_EVENT_IOC_DISABLE,
                      may_trap ? PERF_IOC_FLAG_GROUP : 0);
        return 0;
}

static void clear(struct holding *holding)
{
        struct lease *lease = lease_of(holding);

        pending_free(lease->pending);
        shared_file_end(lease->regions);
        sd_event_source_disable_unref(lease->end);
        close_counter(lease);
        leaders_close(&lease->leaders);
        close_pages(lease);
        page_unmap(&lease->page);
        page_unmap(&lease->status);
        premap_end(&lease->premap);
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        const struct lease *lease = lease_of(holding);
        uint32_t flags = lease_status(lease)->flags;
        struct cpus cpus;

        row->state = flags & PMUD_NOTE_STOPPED ? "stopped" : flags & PMUD_NOTE_LOST ? "lost" : "running";
        PUT(row, gaps, lease_status(lease)->gaps);
        PUT(row, regions, shared_file_count_regions(lease->regions));
        if (pmud_cpus_get_affinity(&cpus, holding->target.tid) == 0)
                row->cpus = message_cpus(arena, &cpus);
        if (!(flags & PMUD_NOTE_BY_READ))
                return;

        row->method = "read";
        row->note = "the library could not take up the inline method; open the lease with "
                    "PMUD_REQUIRE_INLINE to learn why";

        struct pmud_page_counter *counters = (struct pmud_page_counter *)row->counters.data;
        for (size_t i = 0; i < holding->description->n_events; i++)
                if (counters[i].method == PMUD_METHOD_RING || counters[i].method == PMUD_METHOD_RECORDER)
                        row->method = "mixed";
                else if (counters[i].parts > 0)
                        counters[i].method = PMUD_METHOD_READ;
}

static void list_counters(const struct holding *holding, struct exchange *exchange)
{
        struct cpus affinity = { 0 };

        if (!holding->claim.thread)
                return;
        pmud_cpus_get_affinity(&affinity, holding->target.tid);
        for (size_t i = 0; i < holding->claim.count; i++) {
                const struct assignment *assignment = &holding->claim.counters[i];
                const struct core *core = &holding->broker->hardware.cores.kinds[assignment->kind];
                Pmud__Wire__Counter row =
                        holding_counter_row(holding, &exchange->caller, core->name, assignment->number);
                /* The kernel's index of the register, as the lease's thread last saw it; 0 for none. */
                uint32_t index =
                        lease_status(lease_of(holding))->registers[assignment->part][assignment->number];
                struct cpus cpus = affinity;

                if (row.has_id && index > 0)
                        PUT(&row, hardware_register,
                            index - 1 + pmud_arch_traits(pmud_arch.method)->first_register);
                if (core->pmu)
                        pmud_cpus_and(&cpus, &core->pmu->cpus);
                if (!pmud_cpus_empty(&cpus))
                        exchange_list_counter(exchange, &row, &cpus);
        }
}

static bool save(const struct holding *holding, Pmud__State__Record *record, struct frame *arena)
{
        Pmud__State__Lease *saved = record->lease = message_new(arena, &pmud__state__lease__descriptor);

        if (!saved || !(saved->assignments = message_array(arena, &pmud__state__assignment__descriptor,
                                                           holding->claim.count)))
                return false;
        for (; saved->n_assignments < holding->claim.count; saved->n_assignments++) {
                const struct assignment *assignment = &holding->claim.counters[saved->n_assignments];
                Pmud__State__Assignment *row = saved->assignments[saved->n_assignments];

                row->pmu = holding->broker->hardware.cores.kinds[assignment->kind].name;
                row->encoding = BYTES(&assignment->event, 1);
                row->number = assignment->number;
                row->part = assignment->part;
        }
        return true;
}

static bool restore_claim(struct holding *holding, const Pmud__State__Lease *saved)
{
        struct claim *claim = &holding->claim;

        for (size_t i = 0; i < saved->n_assignments; i++) {
                const Pmud__State__Assignment *row = saved->assignments[i];
                int kind = cores_find_named(&holding->broker->hardware.cores, row->pmu);
                struct assignment *assignment;

                if (kind < 0 || row->number >= holding->description->n_events || row->part >= PMUD_MAX_KINDS)
                        continue;
                if (row->encoding.len != sizeof(assignment->event) ||
                    !(assignment = APPEND(claim->counters, claim->count)))
                        return false;
                *assignment = (struct assignment){ .kind = kind, .number = row->number, .part = row->part };
                memcpy(&assignment->event, row->encoding.data, row->encoding.len);
        }
        return claim->count == 0 || ledger_enter(&holding->broker->ledger, claim, holding->target.tid) == 0;
}

static bool restore(struct holding *holding, const Pmud__State__Record *record, struct saved_entry *entry)
{
        size_t size = lease_page_size(holding->description->n_events);
        struct lease *lease = lease_of(holding);

        if (!record->lease || entry->n_fds < 2 || !page_is_ours(entry->fds[0], size) ||
            !page_is_clients(entry->fds[1], sizeof(struct pmud_note_page)) ||
            map_pages(lease, entry->fds[0], entry->fds[1], NULL) < 0)
                return false;
        for (size_t i = 2; i < entry->n_fds && lease->leaders.count < LEADERS_MAX; i++)
                lease->leaders.fds[lease->leaders.count++] = take_fd(&entry->fds[i]);

        return !(lease_status(lease)->flags & PMUD_NOTE_CLOSED) &&
               leaders_map_first(&lease->leaders, NULL) == 0 && !is_over(holding) &&
               charge_pages(holding, NULL) == 0 && restore_claim(holding, record->lease) &&
               lease_watch(lease, NULL) == 0;
}

const struct holding_kind lease_kind = {
        .name = "lease",
        .size = sizeof(struct lease),
        .target = TARGET_THREAD,
        .resource = RESOURCE_LEASES,
        .needs_challenge = true,
        .open = open_lease,
        .grant = grant_lease,
        .serve = serve,
        .revoke = revoke_lease,
        .is_over = is_over,
        .clear = clear,
        .describe = describe,
        .list_counters = list_counters,
        .save = save,
        .restore = restore,
};

void leases_restore_regions(struct broker *broker, const Pmud__State__Record *record,
                            struct saved_entry *entry)
{
        const Pmud__State__RegionFile *saved = record->region_file;
        struct lease *lease = saved ? lease_of(holding_find(broker, saved->lease)) : NULL;

        /* A lease that is younger than the file merely has the same id as the file's had. */
        if (saved)
                regions_restore(broker->regions, saved, entry,
                                lease && lease->holding.token < saved->id ? &lease->regions : NULL);
}
