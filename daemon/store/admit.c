/* Asks the ledger whether a new holding fits, and if not, says what is short, who holds it, and what would
 * help. */
#include <sched.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "daemon/kernel/perf.h"
#include "daemon/store/holding.h"

struct refused {
        const struct caller *caller;
        const struct core *core;
        int cpu; /* one on which the demand does not fit beside the load */
        const struct load *load;
        const struct demand *demand;
        const char *whose; /* follows the name of each lease */
};

static const struct holding *holding_of(const struct claim *claim)
{
        return (const void *)((const char *)claim - offsetof(struct holding, claim));
}

/* For RISC-V, where firmware decides which events a counter can be set to. */
static int refuse_selector(struct pmud_error *error, const char *what)
{
        return pmud_fail(error, -EOPNOTSUPP, "no-selector",
                         "firmware cannot program a counter's selector for %s; "
                         "give OpenSBI a riscv,pmu node that lists the event (docs/processors.md has one)",
                         what);
}

static void name_holder(const struct refused *refused, struct holder holder, struct pmud_error *error)
{
        switch (holder.kind) {
        case HOLDER_WATCHDOG:
                pmud_error_append(error, "the NMI watchdog");
                break;
        case HOLDER_FEEDS:
                pmud_error_append(error, "feeds on CPU %d", refused->cpu);
                break;
        case HOLDER_RESERVE:
                pmud_error_append(error, "the reserve for other tools");
                break;
        case HOLDER_LEASE:
                holding_name(holding_of(holder.claim), refused->caller, error);
                pmud_error_append(error, "%s", refused->whose);
                break;
        case HOLDER_REQUEST:
                pmud_error_append(error, "the events before it");
        }
}

/* Adds ": 3 are held by X" or, if `listed` holders came before, ", 3 by X". Returns whether it added any. */
static bool list_holder(const struct refused *refused, unsigned listed, unsigned count, struct holder holder,
                        struct pmud_error *error)
{
        if (count == 0)
                return false;
        if (listed > 0)
                pmud_error_append(error, ", %u by ", count);
        else
                pmud_error_append(error, ": %u %s held by ", count, count == 1 ? "is" : "are");
        name_holder(refused, holder, error);
        return true;
}

static void list_holders(const struct refused *refused, const struct shortage *shortage,
                         struct pmud_error *error)
{
        const struct holder *holders = refused->load->holders;
        unsigned listed = 0, count = 0, end = refused->load->count;

        for (unsigned i = 0; i < end; i++) {
                count += shortage->held[i];
                if (i + 1 < end && holders[i + 1].kind == holders[i].kind &&
                    holders[i + 1].claim == holders[i].claim)
                        continue;
                listed += list_holder(refused, listed, count, holders[i], error);
                count = 0;
        }
        listed += list_holder(refused, listed, shortage->held_by_demand, (struct holder){ HOLDER_REQUEST },
                              error);

        for (unsigned i = 0; i < end; i++)
                if (shortage->holds_fixed_of[i]) {
                        pmud_error_append(error, "%s the fixed counter for \"%s\" is held by ",
                                          listed++ > 0 ? ", and" : ":", shortage->holds_fixed_of[i]);
                        name_holder(refused, holders[i], error);
                }
}

static int refuse_shortage(const struct refused *refused, struct pmud_error *error)
{
        const struct core *core = refused->core;
        struct shortage shortage;

        shortage_explain(&shortage, &core->capacity, refused->load, refused->demand);
        if (shortage.conflict)
                pmud_fail(
                        error, -EBUSY, "busy",
                        "\"%s\" can use only some of the counters or filter registers of %s, and those are taken",
                        refused->demand->names[shortage.misfit], core->name);
        else if (core->capacity.counters == 0 && pmud_arch_traits(pmud_arch.method)->placed_by_firmware)
                return refuse_selector(error, "any event but cycles and instructions");
        else
                pmud_fail(error, -EBUSY, "busy", "need %u counter%s on %s, %u of %u are free",
                          shortage.needed, shortage.needed == 1 ? "" : "s", core->name, shortage.free,
                          core->capacity.counters);

        list_holders(refused, &shortage, error);
        if (!shortage.never)
                pmud_error_append(error,
                                  "; ask for fewer events, or end a holder that `pmuctl counters` shows");
        else
                pmud_error_append(
                        error, "; waiting will not help, so ask for fewer events%s",
                        shortage.fits_without_watchdog
                                ? ", or have root free the watchdog's counter (sysctl kernel.nmi_watchdog=0)"
                                : "");
        return -EBUSY;
}

/* The thread of a lease that is not granted yet is not watched, so it may have ended and its number been
 * reused. */
static void drop_dead_claims(struct broker *broker, const struct ledger_thread *thread)
{
        for (struct claim *claim = thread ? LIST_FIRST(&thread->claims) : NULL, *next; claim; claim = next) {
                const struct holding *lease = holding_of(claim);

                next = LIST_NEXT(claim, link);
                if (!lease->granted && lease->kind->is_over(lease))
                        ledger_leave(&broker->ledger, claim);
        }
}

/* The first event that the PMU refuses even alone, with the kernel's errno in `code`; or -1. */
static int find_uncountable(const struct core *core, const struct demand *demand, int *code)
{
        for (unsigned i = 0; i < demand->count; i++)
                if ((*code = capacity_fit(&core->capacity, &demand->events[i], 1)) < 0)
                        return (int)i;
        return -1;
}

/*
 * Whether the demand fits on CPUs of one kind beside the thread's leases. An event that the PMU lacks sets
 * `lacking`. `whose` follows the name of each lease in a refusal.
 */
static int admit(struct broker *broker, const struct caller *caller, unsigned kind, const struct cpus *cpus,
                 const struct ledger_thread *thread, const char *whose, const struct demand *demand,
                 bool *lacking, struct pmud_error *error)
{
        const struct core *core = &broker->hardware.cores.kinds[kind];
        int cpu, code, r = ledger_check(&broker->ledger, &core->capacity, kind, thread, cpus, demand, &cpu);

        if (r == -EBUSY && error && hardware_remeasure(&broker->hardware, kind, &broker->ledger))
                r = ledger_check(&broker->ledger, &core->capacity, kind, thread, cpus, demand, &cpu);
        if (r == 0 || !error)
                return r;

        int uncountable = find_uncountable(core, demand, &code);
        if (uncountable >= 0) {
                *lacking = perf_refused_event(code);
                return perf_fail(error, code, demand->names[uncountable], core->name);
        }
        if (r != -EBUSY)
                return perf_fail(error, r, demand->names[0], core->name);

        struct load load;
        ledger_load(&broker->ledger, &core->capacity, kind, cpu, thread, &load);
        return refuse_shortage(&(struct refused){ caller, core, cpu, &load, demand, whose }, error);
}

int admit_lease(struct broker *broker, const struct caller *caller, const struct plan *plan,
                struct pmud_error *error)
{
        pid_t tid = plan->request->target->tid;

        drop_dead_claims(broker, ledger_find(&broker->ledger, tid));

        const struct ledger_thread *thread = ledger_find(&broker->ledger, tid);
        for (unsigned kind = 0; kind < plan->cores->count; kind++) {
                struct cpus cpus = plan->request->target->cpus;
                bool lacking = false;

                if (plan->demands[kind].count == 0)
                        continue;
                pmud_cpus_and(&cpus, &plan->cores->kinds[kind].pmu->cpus);

                /* Opening the group will find a lacking event too, and may do without this kind of core. */
                int r = admit(broker, caller, kind, &cpus, thread, " of this thread", &plan->demands[kind],
                              &lacking, error);
                if (r < 0 && !lacking)
                        return r;
        }
        return 0;
}

static int admit_beside(struct broker *broker, const struct caller *caller,
                        const struct ledger_thread *thread, struct cpus cpus, const struct demand *demands,
                        struct pmud_error *error)
{
        struct cpus allowed = cpus;
        int r = thread ? pmud_cpus_get_affinity(&allowed, thread->tid) : 0;

        if (r == -ESRCH)
                return 0;
        if (r == 0)
                pmud_cpus_and(&cpus, &allowed);

        CPUS_FOREACH(cpu, &cpus) {
                int kind = cores_find_at(&broker->hardware.cores, cpu);
                struct cpus one = { 0 };

                pmud_cpus_add(&one, cpu);
                if (kind >= 0 && (r = admit(broker, caller, kind, &one, thread, "", &demands[cpu],
                                            &(bool){ false }, error)) < 0)
                        return r;
        }
        return 0;
}

int admit_cpu_wide(struct broker *broker, const struct caller *caller, const struct cpus *cpus,
                   const struct demand *demands, struct pmud_error *error)
{
        const struct ledger_thread *thread, *next;
        int r = admit_beside(broker, caller, NULL, *cpus, demands, error);

        for (thread = LIST_FIRST(&broker->ledger.threads); thread; thread = next) {
                next = LIST_NEXT(thread, link);
                drop_dead_claims(broker, thread);
        }
        for (thread = LIST_FIRST(&broker->ledger.threads); r == 0 && thread; thread = LIST_NEXT(thread, link))
                r = admit_beside(broker, caller, thread, *cpus, demands, error);
        return r;
}

static unsigned count_outside(const struct broker *broker, const struct probe *probe)
{
        const struct capacity *capacity = &probe->core->capacity;
        unsigned expected = ledger_free(&broker->ledger, capacity, probe->cpu),
                 found = probe_count_free(probe);

        /* What other programs take of the reserve is not counted, since it is meant for them. */
        return expected > found ? expected - found : 0;
}

unsigned admit_count_outside(struct broker *broker, int cpu)
{
        CLEANUP(probe_end) struct probe probe = { 0 };
        int kind = cores_find_at(&broker->hardware.cores, cpu);
        struct cpus one = { 0 };

        pmud_cpus_add(&one, cpu);
        if (kind < 0 || !broker->hardware.cores.kinds[kind].proved ||
            !probe_begin(&probe, broker->hardware.catalog, &broker->hardware.cores.kinds[kind], &one))
                return 0;
        return count_outside(broker, &probe);
}

static int check_each_runs(const struct probe *probe, const struct description *description,
                           struct pmud_error *error)
{
        for (size_t i = 0; i < description->n_events; i++) {
                CLEANUP(event_list_clear) struct event_list list = { 0 };
                const char *name = description->events[i].name;

                if (catalog_parse(probe->catalog, name, &list, NULL) < 0 ||
                    probe_runs_alone(probe, list.events))
                        continue;
                if (pmud_arch_traits(pmud_arch.method)->placed_by_firmware)
                        return refuse_selector(error, name);
                return pmud_fail(error, -EOPNOTSUPP, "no-such-counter",
                                 "no counter of %s takes \"%s\", even alone; "
                                 "`pmuctl events` lists the names for this machine",
                                 probe->core->name, name);
        }
        return 0;
}

/* A probe moves the daemon to the thread's CPUs. Leave out those outside the daemon's own affinity, and all
 * if the thread is a real-time one, which could starve the daemon there. */
static bool find_probe_cpus(struct cpus *cpus, pid_t tid)
{
        int policy = sched_getscheduler(tid) & ~SCHED_RESET_ON_FORK;
        struct cpus own;

        if ((policy != SCHED_OTHER && policy != SCHED_BATCH && policy != SCHED_IDLE) ||
            pmud_cpus_get_affinity(cpus, tid) < 0 || pmud_cpus_get_affinity(&own, 0) < 0)
                return false;
        pmud_cpus_and(cpus, &own);
        return true;
}

static bool claims_kind(const struct claim *claim, unsigned kind)
{
        for (size_t i = 0; i < claim->count; i++)
                if (claim->counters[i].kind == kind)
                        return true;
        return false;
}

int admit_explain_unscheduled(const struct holding *lease, struct pmud_error *error)
{
        struct broker *broker = lease->broker;

        for (unsigned kind = 0; kind < broker->hardware.cores.count; kind++) {
                const struct core *core = &broker->hardware.cores.kinds[kind];
                CLEANUP(probe_end) struct probe probe = { 0 };
                struct cpus cpus;

                if (!core->pmu || !claims_kind(&lease->claim, kind) ||
                    !find_probe_cpus(&cpus, lease->target.tid))
                        continue;
                pmud_cpus_and(&cpus, &core->pmu->cpus);
                if (!probe_begin(&probe, broker->hardware.catalog, core, &cpus))
                        continue;

                unsigned outside = count_outside(broker, &probe);
                if (outside > 0)
                        return pmud_fail(
                                error, -EBUSY, "busy",
                                "the kernel found no room on %s: %u of %u counters are held outside pmud, on CPU %d; "
                                "end the program that pins them (`pmuctl counters`, as root, shows where), or ask for "
                                "fewer events",
                                core->name, outside, core->capacity.counters, probe.cpu);
                int r = check_each_runs(&probe, lease->description, error);
                if (r < 0)
                        return r;
        }
        return pmud_fail(
                error, -EBUSY, "busy",
                "the kernel found no room for these events together: some need the same counter, or a "
                "program outside pmud holds counters; ask for fewer, or see `pmuctl counters` as root");
}
