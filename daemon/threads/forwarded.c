/*
 * A "forwarded" counter is one that a program asked for with its own perf_event_open, under `pmuctl run`. It
 * is in no ledger, and in quotas and totals it counts as one lease.
 *
 * Its target is one of the asking process's threads, or one of its children, as under `perf stat`. A leader
 * is opened on the target first, and its owner is checked after that and again at the grant. If the target
 * ends or execs at any time between, the leader tells, so both checks were of the program that is counted.
 *
 * The program ends the counter with close(2) and tells nobody, and a copy of its fd here would keep it on the
 * PMU. So the daemon keeps only an epoll that has the counter in it. That holds no reference, and the kernel
 * takes the counter out when its last fd or mapping goes. The daemon polls for that.
 */
#include <fcntl.h>
#include <inttypes.h>

#include "base/file.h"
#include "daemon/kernel/process.h"
#include "daemon/threads/internal.h"

#define POLL_US 1000000
/* More than one, so that the closed counters of a program that opens and closes in a loop do not pile up. */
#define POLL_PER_OPEN 2

struct forwarded {
        struct holding holding;
        struct pending *pending; /* until the grant */
        int epoll;               /* valid once the holding is polled */
        bool pinned;
};

static struct forwarded *forwarded_of(const struct holding *holding)
{
        return (struct forwarded *)holding;
}

/* Takes the epoll if it succeeds. */
static int track(struct holding *holding, int *epoll, bool pinned)
{
        int r = holding_poll(holding, POLL_US);

        if (r < 0)
                return r;
        forwarded_of(holding)->epoll = take_fd(epoll);
        forwarded_of(holding)->pinned = pinned;
        return 0;
}

/* Without /proc the epoll cannot be inspected, and the counter counts as open while its process lives. */
static bool is_closed(const struct holding *holding)
{
        char path[40], text[512];

        snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", forwarded_of(holding)->epoll);
        return pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0
                       ? !thread_belongs(holding->pid, holding->pid)
                       : !strstr(text, "tfd:");
}

/* A counter may stay open after its thread has ended, and the thread's number may then pass to anybody. */
static bool is_on_thread(const struct holding *holding, pid_t tid)
{
        return holding->target.tid == tid && thread_belongs(holding->pid, tid) &&
               !thread_started_after(tid, holding->token);
}

int forwarded_check_unpinned(struct broker *broker, const struct caller *caller, pid_t tid,
                             struct pmud_error *error)
{
        const struct holding *holding;

        TAILQ_FOREACH(holding, &broker->polled, poll_link)
                if (holding->kind == &forwarded_kind && forwarded_of(holding)->pinned &&
                    is_on_thread(holding, tid) && (!holding->granted || !is_closed(holding))) {
                        pmud_fail(error, -EBUSY, "busy", "the thread has pinned a counter of its own, ");
                        holding_name(holding, caller, error);
                        pmud_error_append(error, ", which would outrank a lease; open the lease first");
                        return -EBUSY;
                }
        return 0;
}

static int check_owner(const struct holding *holding, struct pmud_error *error)
{
        return thread_belongs(holding->pid, holding->target.tid)
                       ? 0
                       : child_check(holding->pid, holding->uid, holding->target.tid, error);
}

static int find_target(pid_t *ret, const struct caller *caller, const Pmud__Wire__Forward *forward,
                       struct pmud_error *error)
{
        if (forward->pid < 0)
                return pmud_fail(error, forward->cpu < 0 ? -EINVAL : -EACCES, "needs-feed",
                                 "a program's own counters cannot be for a whole CPU; use `pmuctl watch`");

        int r = thread_find(ret, caller->pid, forward->pid ? (uint32_t)forward->pid : forward->tid,
                            forward->nested, error);
        return r == -EACCES && forward->pid
                       ? child_find(ret, caller->pid, forward->pid, forward->nested, error)
                       : r;
}

static int charge(struct holding *holding, struct pmud_error *error)
{
        struct broker *broker = holding->broker;

        holdings_poll(broker, POLL_PER_OPEN);
        int r = holding_charge(holding, RESOURCE_LEASES, 1, error);
        if (r == -EDQUOT) {
                holdings_poll(broker, POLL_MANY);
                r = holding_charge(holding, RESOURCE_LEASES, 1, error);
        }
        return r == -EDQUOT ? (error->code = -EMFILE) : r;
}

/* The message is pmud's, but the code stays the kernel's, since programs choose their next try by it. */
static int fail_as_kernel(struct pmud_error *error, int code, const char *event)
{
        perf_fail(error, code, event, "the kernel");
        return error->code = code;
}

static int watch_target(struct pending *pending, const char *event, struct pmud_error *error)
{
        int r = leaders_add(&pending->leaders, pending->holding->target.tid, false);

        return r < 0 ? fail_as_kernel(error, r, event)
                     : leaders_map_first(&pending->leaders, error) ?: check_owner(pending->holding, error);
}

static int open_counter(struct pending *pending, const struct forward_plan *plan, int cpu,
                        struct frame *request, struct pmud_error *error)
{
        if (request->fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the group's fd");

        /* The kernel checks that the group's fd is an event, and of the same thread. */
        int fd = perf_open(&plan->attr, pending->holding->target.tid, cpu,
                           request->n_fds ? request->fds[0] : -1);
        if (fd < 0)
                return fail_as_kernel(error, fd, plan->counter.name);
        pending->parts[0][0] = fd;
        /* It is now known to be an event, whose close cannot block, so it needs no other thread for that. */
        if (request->n_fds)
                closep(&request->fds[0]);

        CLEANUP(closep) int epoll = epoll_create1(EPOLL_CLOEXEC);
        int r = epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 }) < 0
                        ? -errno
                        : track(pending->holding, &epoll, plan->attr.pinned);
        return r < 0 ? pmud_fail_system(error, r, "keep track of the counter") : 0;
}

static int prepare(struct pending *pending, struct forward_plan *plan, const struct caller *caller,
                   const Pmud__Wire__Forward *forward, struct frame *request, struct pmud_error *error)
{
        struct holding *holding = pending->holding;
        const struct hardware *hardware = &holding->broker->hardware;
        struct target *target = &holding->target;
        struct pmud_error no_target;
        int found = find_target(&target->tid, caller, forward, &no_target), r;

        if (found < 0 || pmud_cpus_get_affinity(&target->cpus, target->tid) < 0)
                target->cpus = hardware->cores.online;

        const struct forward_request terms = {
                .attr = forward->attr.data,
                .size = forward->attr.len,
                .cpu = forward->cpu,
                .flags = forward->flags,
                .rules = broker_rules(holding->broker, caller),
                .own_thread = thread_belongs(caller->pid, target->tid) &&
                              (forward->pid == 0 || (uint32_t)forward->pid == forward->tid),
                .no_registers = pmud_cpus_overlap(&target->cpus, &hardware->cores.no_access),
        };
        /* The attr is judged first, as by the kernel. That also gives any refusal the event's name. */
        if ((r = forward_plan_make(plan, &terms, hardware->machine, &hardware->cores, error)) < 0)
                return r;
        if (found < 0) {
                *error = no_target;
                return found;
        }

        if ((r = charge(holding, error)) < 0 || (r = watch_target(pending, plan->counter.name, error)) < 0 ||
            (r = open_counter(pending, plan, forward->cpu, request, error)) < 0)
                return r;
        return holding_list(holding, forward->label, &plan->counter, 1, error);
}

static int open_forwarded(struct holding *holding, struct exchange *exchange)
{
        struct pending *pending = forwarded_of(holding)->pending = pending_new(holding);
        struct forward_plan plan = { 0 };

        if (!pending)
                return pmud_fail_memory(&exchange->error);
        broker_refresh(holding->broker);

        int r = prepare(pending, &plan, &exchange->caller, exchange->request->forward, exchange->frame,
                        &exchange->error);
        holding->asked = strdup(plan.counter.name);
        return r;
}

static int grant_forwarded(struct holding *holding, struct exchange *exchange)
{
        struct forwarded *forwarded = forwarded_of(holding);
        int r = check_owner(holding, &exchange->error);

        if (leaders_thread_is_over(&forwarded->pending->leaders, holding->pid, holding->target.tid))
                return fail_thread_gone(&exchange->error);
        if (r < 0)
                return r;
        holding_save(holding, &forwarded->epoll, 1);
        pending_hand_over(take_pointer(&forwarded->pending), exchange);
        return 0;
}

static int refuse_to_revoke(struct holding *holding, struct pmud_error *error)
{
        return pmud_fail(error, -EOPNOTSUPP, "not-revocable",
                         "the program that holds forwarded counter %" PRIu64
                         " would not hear of a revocation, "
                         "and would show a part of the count as the whole; end it with `kill %d`",
                         holding->id, holding->pid);
}

static void clear(struct holding *holding)
{
        pending_free(forwarded_of(holding)->pending);
        if (holding->polled)
                close(forwarded_of(holding)->epoll);
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        /* Only the program knows whether it is enabled, and how it is read. */
        row->state = "open";
        row->method = NULL;
}

static bool save(const struct holding *holding, Pmud__State__Record *record, struct frame *arena)
{
        if ((record->forwarded = message_new(arena, &pmud__state__forwarded__descriptor)))
                record->forwarded->pinned = forwarded_of(holding)->pinned;
        return record->forwarded;
}

static bool restore(struct holding *holding, const Pmud__State__Record *record, struct saved_entry *entry)
{
        return record->forwarded && entry->n_fds == 1 &&
               track(holding, entry->fds, record->forwarded->pinned) == 0;
}

const struct holding_kind forwarded_kind = {
        .name = "forwarded",
        .size = sizeof(struct forwarded),
        .target = TARGET_FORWARDED,
        .resource = RESOURCE_LEASES,
        .needs_challenge = true,
        .cannot_close = true,
        .open = open_forwarded,
        .grant = grant_forwarded,
        .revoke = refuse_to_revoke,
        .is_over = is_closed,
        .clear = clear,
        .describe = describe,
        .save = save,
        .restore = restore,
};
