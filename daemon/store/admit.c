#include <sched.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/perf.h"
#include "daemon/store/admit.h"
#include "daemon/store/refusal.h"

/* Nobody watches the thread of a pending lease, so its number may be another thread's by now. */
static void drop_dead_claims(struct broker *broker, const struct ledger_thread *thread)
{
        for (struct claim *claim = thread ? LIST_FIRST(&thread->claims) : NULL, *next; claim; claim = next) {
                next = LIST_NEXT(claim, link);
                if (!lease_of_claim(claim)->holding.granted && lease_is_over(lease_of_claim(claim)))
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

        /* What outsiders take of the reserve is theirs anyway. */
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

/* A client must not lure the daemon to a CPU that it keeps off, or to where a real-time thread would starve
 * it. */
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

int admit_explain_unscheduled(const struct lease *lease, struct pmud_error *error)
{
        struct broker *broker = lease->holding.broker;

        for (unsigned kind = 0; kind < broker->hardware.cores.count; kind++) {
                const struct core *core = &broker->hardware.cores.kinds[kind];
                CLEANUP(probe_end) struct probe probe = { 0 };
                struct cpus cpus;

                if (!core->pmu || !claims_kind(&lease->claim, kind) ||
                    !find_probe_cpus(&cpus, lease->holding.target.tid))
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
                int r = check_each_runs(&probe, lease->holding.description, error);
                if (r < 0)
                        return r;
        }
        return pmud_fail(
                error, -EBUSY, "busy",
                "the kernel found no room for these events together: some need the same counter, or a "
                "program outside pmud holds counters; ask for fewer, or see `pmuctl counters` as root");
}
