/* The listings of CPUs and of physical counters. */
#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "daemon/cpuwide/counting.h"
#include "daemon/server/queries.h"
#include "daemon/store/admit.h"

/* A counter's position in the listing: its holding's id, or 0 for none, and then its number there. */
#define ROW_BITS 20
#define OUTSIDE_MAX 32

struct listing {
        struct exchange *exchange;
        uint64_t after, position;
        bool full;
};

/* The CPUs to look for outsiders on: not one that the daemon keeps off, or that a lease's thread is pinned
 * to. */
static struct cpus cpus_to_survey(const struct exchange *exchange, const Pmud__Wire__Query *query)
{
        const struct ledger_thread *thread;
        struct cpus cpus = { 0 };

        if (!query->survey || !(exchange->caller.rights & RIGHT(ADMINISTER)) ||
            pmud_cpus_get_affinity(&cpus, 0) < 0 ||
            pmud_cpus_count(&exchange->broker->hardware.cores.online) == 1)
                return cpus;

        LIST_FOREACH(thread, &exchange->broker->ledger.threads, link) {
                struct cpus used;

                if (pmud_cpus_get_affinity(&used, thread->tid) == 0 && pmud_cpus_count(&used) == 1)
                        pmud_cpus_remove(&cpus, &used);
        }
        return cpus;
}

static Pmud__Wire__Cpu *describe_cpu(struct exchange *exchange, int cpu, bool survey)
{
        Pmud__Wire__Cpu *row = message_new(&exchange->arena, &pmud__wire__cpu__descriptor);
        const struct cores *cores = &exchange->broker->hardware.cores;
        int kind = cores_find_at(cores, cpu);
        const struct core *core = kind < 0 ? &(const struct core){ 0 } : &cores->kinds[kind];

        if (!row)
                return NULL;
        row->cpu = cpu;
        row->pmu = kind < 0 ? NULL : (char *)core->name;
        PUT(row, counters, core->capacity.counters);
        PUT(row, free,
            ledger_free(&exchange->broker->ledger, &core->capacity, cpu) -
                    (survey ? admit_count_outside(exchange->broker, cpu) : 0));
        PUT(row, access, core->method != PMUD_METHOD_READ && !pmud_cpus_has(&cores->no_access, cpu));
        return row;
}

int cpus_serve(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        broker_refresh(exchange->broker);
        hardware_recheck_access(&exchange->broker->hardware);

        struct cpus surveyed = cpus_to_survey(exchange, query);
        CPUS_FOREACH(cpu, &exchange->broker->hardware.cores.online)
                if ((!query->has_after || (uint64_t)cpu > query->after) &&
                    !LISTING_ADD(exchange, cpus, describe_cpu(exchange, cpu, pmud_cpus_has(&surveyed, cpu)),
                                 cpu))
                        break;
        return 0;
}

/* Takes the next position, and lists a copy of the row unless an earlier page had it. */
static void add_row(struct listing *listing, const Pmud__Wire__Counter *row, const struct cpus *cpus)
{
        struct frame *arena = &listing->exchange->arena;

        if (++listing->position <= listing->after || listing->full)
                return;

        Pmud__Wire__Counter *copy = pmud_frame_alloc(arena, sizeof(*copy));
        if (copy) {
                *copy = *row;
                copy->cpus = message_cpus(arena, cpus);
        }
        listing->full = !LISTING_ADD(listing->exchange, counters, copy, listing->position);
}

static void add_rows(struct listing *listing, const struct core *core, const char *kind, const char *event,
                     const struct cpus *cpus, unsigned count)
{
        Pmud__Wire__Counter row = PMUD__WIRE__COUNTER__INIT;

        row.pmu = (char *)core->name;
        row.kind = (char *)kind;
        row.event = (char *)event;
        while (count-- > 0)
                add_row(listing, &row, cpus);
}

static void list_others(struct listing *listing, const struct core *core, const struct cpus *surveyed)
{
        struct broker *broker = listing->exchange->broker;
        struct cpus taken[OUTSIDE_MAX] = { 0 };

        add_rows(listing, core, "watchdog", "cycles", &core->capacity.watchdog,
                 !pmud_cpus_empty(&core->capacity.watchdog));
        add_rows(listing, core, "reserved", NULL, &core->pmu->cpus,
                 broker->ledger.reserve < core->capacity.counters ? broker->ledger.reserve
                                                                  : core->capacity.counters);

        /* The Nth row has the CPUs where outsiders hold at least N. */
        CPUS_FOREACH(cpu, &core->pmu->cpus)
                for (unsigned i = pmud_cpus_has(surveyed, cpu) ? admit_count_outside(broker, cpu) : 0;
                     i-- > 0;)
                        pmud_cpus_add(&taken[i % OUTSIDE_MAX], cpu);
        for (unsigned i = 0; i < OUTSIDE_MAX; i++)
                add_rows(listing, core, "outside", NULL, &taken[i], !pmud_cpus_empty(&taken[i]));
}

/* Only who may see the holding learns more than that the counter is held. */
static Pmud__Wire__Counter row_of(const struct listing *listing, const struct holding *holding,
                                  const char *pmu, unsigned number)
{
        Pmud__Wire__Counter row = PMUD__WIRE__COUNTER__INIT;

        row.pmu = (char *)pmu;
        row.kind = (char *)holding->kind->name;
        if (caller_sees(&listing->exchange->caller, holding->uid)) {
                row.event = holding->description->events[number].name;
                row.label = holding->description->label;
                PUT(&row, id, holding->id);
                PUT(&row, uid, holding->uid);
        }
        return row;
}

static void list_lease(struct listing *listing, const struct lease *lease)
{
        struct cpus affinity = { 0 };

        pmud_cpus_get_affinity(&affinity, lease->holding.target.tid);
        for (size_t i = 0; i < lease->claim.count; i++) {
                const struct assignment *assignment = &lease->claim.counters[i];
                const struct core *core = &lease->holding.broker->hardware.cores.kinds[assignment->kind];
                Pmud__Wire__Counter row = row_of(listing, &lease->holding, core->name, assignment->number);
                /* The kernel's index of the register, as the lease's thread last saw it; 0 for none. */
                uint32_t index = lease_status(lease)->registers[assignment->part][assignment->number];
                struct cpus cpus = affinity;

                if (row.has_id && index > 0)
                        PUT(&row, hardware_register,
                            index - 1 + pmud_arch_traits(pmud_arch.method)->first_register);
                if (core->pmu)
                        pmud_cpus_and(&cpus, &core->pmu->cpus);
                if (!pmud_cpus_empty(&cpus))
                        add_row(listing, &row, &cpus);
        }
}

static void list_feed(struct listing *listing, const struct feed *feed)
{
        for (const struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++) {
                const struct shared_key *key = &input->event->key;
                Pmud__Wire__Counter row = row_of(listing, &feed->holding, key->counter.pmu, input->number);
                struct cpus cpus = { 0 };

                PUT(&row, domain, machine_socket(listing->exchange->broker->hardware.machine, key->cpu));
                pmud_cpus_add(&cpus, key->cpu);
                if (!type_is_software(key->counter.encoding.type))
                        add_row(listing, &row, &cpus);
        }
}

static void list_counting(struct listing *listing, const struct counting *counting)
{
        for (const struct counting_part *part = counting->parts; part < counting->parts + counting->n_parts;
             part++) {
                Pmud__Wire__Counter row =
                        row_of(listing, &counting->holding, part->counter.pmu, part->number);
                struct cpus cpus = counter_cpus(&part->counter, counting->holding.broker->hardware.machine);

                pmud_cpus_and(&cpus, &counting->running);
                if (!type_is_software(part->counter.encoding.type) && !pmud_cpus_empty(&cpus))
                        add_row(listing, &row, &cpus);
        }
}

int counters_serve(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        struct listing listing = { exchange, query->after };
        const struct cores *cores = &exchange->broker->hardware.cores;
        const struct holding *holding;

        broker_refresh(exchange->broker);

        struct cpus surveyed = cpus_to_survey(exchange, query);
        for (const struct core *core = cores->kinds; core < cores->kinds + cores->count; core++)
                if (core_is_online(core))
                        list_others(&listing, core, &surveyed);

        TAILQ_FOREACH(holding, &exchange->broker->holdings, link) {
                if (listing.full)
                        break;
                if (!holding->granted || holding->id < query->after >> ROW_BITS)
                        continue;
                listing.position = holding->id << ROW_BITS;
                if (lease_of(holding) && lease_of(holding)->claim.thread)
                        list_lease(&listing, lease_of(holding));
                else if (feed_of(holding))
                        list_feed(&listing, feed_of(holding));
                else if (counting_of(holding))
                        list_counting(&listing, counting_of(holding));
        }
        return 0;
}
