/*
 * The target is one of the asking process's threads, or one of its children, as under `perf stat`. A leader
 * is opened on it first, and whose it is is checked after that and again at the answer. If the target ends or
 * execs at any time between, the leader tells, so both checks were of the program that is counted.
 */
#include <sys/random.h>

#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"
#include "daemon/store/save.h"
#include "daemon/threads/target_forwarded.h"

/* More than one, so that a program that opens and closes in a loop leaves no growing trail. */
#define SWEEP_PER_OPEN 2

static int check_owner(const struct holding *holding, struct pmud_error *error)
{
        return thread_belongs(holding->pid, holding->target.tid)
                       ? 0
                       : child_check(holding->pid, holding->uid, holding->target.tid, error);
}

static int grant_forwarded(struct pending *pending, int *fd, struct ties *ties, Pmud__Wire__Grant *grant,
                           struct frame *reply, struct pmud_error *error)
{
        struct holding *holding = pending->holding;
        int r = check_owner(holding, error);

        if (leaders_thread_is_over(&pending->leaders, holding->pid, holding->target.tid))
                return pending_fail_thread_gone(error);
        if (r < 0)
                return r;
        save_forwarded(forwarded_of(holding));
        holding_grant(holding, pending->events);

        PUT(grant, id, holding->id);
        PUT(grant, token, holding->token);
        pending->holding = NULL;
        return 0;
}

static const struct target_steps forwarded_steps = { TARGET_FORWARDED, &forwarded_kind,
                                                     .grant = grant_forwarded };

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

        forwarded_sweep(broker, SWEEP_PER_OPEN);
        int r = holding_charge(holding, &broker->policy, RESOURCE_LEASES, 0, error);
        if (r == -EDQUOT) {
                forwarded_sweep(broker, SWEEP_MANY);
                r = holding_charge(holding, &broker->policy, RESOURCE_LEASES, 0, error);
        }
        return r == -EDQUOT ? (error->code = -EMFILE) : r;
}

/* The words are pmud's, and the code stays the kernel's, since programs choose their next try by it. */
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
        /* So it is no stray file, which would have to be closed on another thread. */
        if (request->n_fds)
                closep(&request->fds[0]);

        CLEANUP(closep) int epoll = epoll_create1(EPOLL_CLOEXEC);
        int r = epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 }) < 0
                        ? -errno
                        : forwarded_track(forwarded_of(pending->holding), &epoll, plan->attr.pinned);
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

        if ((r = description_check_name(forward->label, error)) < 0 || (r = charge(holding, error)) < 0 ||
            (r = watch_target(pending, plan->counter.name, error)) < 0 ||
            (r = open_counter(pending, plan, forward->cpu, request, error)) < 0)
                return r;
        if (getrandom(pending->challenge, CHALLENGE_SIZE, GRND_INSECURE) != CHALLENGE_SIZE)
                return pmud_fail_system(error, -errno, "make a challenge");
        if (!(pending->events = strdup(plan->counter.name)))
                return pmud_fail_memory(error);
        return holding_list(holding, 0, description_new(forward->label, &plan->counter, 1), error);
}

int forward_make(struct pending **ret, struct forward_plan *plan, struct broker *broker,
                 const struct caller *caller, const Pmud__Wire__Forward *forward, struct frame *request,
                 struct pmud_error *error)
{
        struct pending *pending = pending_new(&forwarded_steps, broker, caller);

        plan->counter.name[0] = '\0';
        broker_refresh(broker);

        int r = pending ? prepare(pending, plan, caller, forward, request, error) : pmud_fail_memory(error);
        if (r < 0)
                pending_free(pending);
        else
                *ret = pending;
        return r;
}
