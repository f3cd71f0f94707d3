/* What pmuctl asks. No answer reads a lease's events, so none disturbs its thread. */
#include "daemon/cpuwide/cpuwide.h"
#include "daemon/recorder/recorder.h"
#include "daemon/server/internal.h"
#include "proto/page.h"

/* Each walk up a process's ancestors reads /proc, so a page ends after this many. */
#define PAGE_WALKS 32
/* A counter's position in the listing is its holding's id (or 0), with its number in these low bits. */
#define ROW_BITS 20
#define OUTSIDE_MAX 32

static int compare_pids(const void *a, const void *b)
{
        return *(const pid_t *)a - *(const pid_t *)b;
}

static bool count_holdings(const struct broker *broker, Pmud__Wire__Status *status)
{
        const struct holding *holding;
        size_t count = 0;

        TAILQ_FOREACH(holding, &broker->holdings, link)
                count++;
        CLEANUP(freep) pid_t *pids = calloc(count + 1, sizeof(pid_t));
        if (!pids)
                return false;

        count = 0;
        status->has_leases = status->has_feeds = status->has_clients = true;
        TAILQ_FOREACH(holding, &broker->holdings, link) {
                if (!holding->granted)
                        continue;
                pids[count++] = holding->pid;
                status->feeds += holding->kind->resource == RESOURCE_FEEDS;
                status->leases += holding->kind->resource == RESOURCE_LEASES;
        }
        qsort(pids, count, sizeof(pid_t), compare_pids);
        for (size_t i = 0; i < count; i++)
                status->clients += i == 0 || pids[i] != pids[i - 1];
        return true;
}

static bool describe_core(const struct core *core, Pmud__Wire__Core *row, struct frame *arena)
{
        const struct pmud_error *trouble = core->broken.code ? &core->broken : &core->no_inline;

        if (!(row->fixed = pmud_frame_alloc(arena, N_FIXED * sizeof(char *))))
                return false;
        for (unsigned i = 0; i < N_FIXED; i++)
                if (core->capacity.fixed & 1U << i)
                        row->fixed[row->n_fixed++] = (char *)fixed_names[i];

        row->pmu = (char *)core->name;
        row->cpus = message_cpus(arena, &core->pmu->cpus);
        row->method = core->broken.code ? NULL : (char *)pmud_method_name(core->method);
        row->note = trouble->code ? (char *)trouble->message : NULL;
        PUT(row, counters, core->capacity.counters);
        PUT(row, excludes_kernel, core->filter != FILTER_NONE);
        return true;
}

static bool describe_machine(const struct hardware *hardware, Pmud__Wire__Status *status, struct frame *arena)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        const struct cores *cores = &hardware->cores;
        struct pmud_error why;

        if (!(status->cores = message_array(arena, &pmud__wire__core__descriptor, cores->count)))
                return false;
        for (const struct core *core = cores->kinds; core < cores->kinds + cores->count; core++)
                if (core_is_online(core) && !describe_core(core, status->cores[status->n_cores++], arena))
                        return false;
        if (status->n_cores == 0 && catalog_parse(hardware->catalog, "cycles", &list, &why) < 0)
                status->note = message_text(arena, why.message);

        PUT(status, costs, BYTES(&hardware->costs, 1));
        if (hardware->cycles_stood_ns)
                PUT(status, cycles_stood_ns, clock_ns(CLOCK_MONOTONIC) - hardware->cycles_stood_ns);
        if (hardware->instructions_stood_ns)
                PUT(status, instructions_stood_ns,
                    clock_ns(CLOCK_MONOTONIC) - hardware->instructions_stood_ns);
        status->has_uncore_pmus = true;
        for (size_t i = 0; i < hardware->machine->n_pmus; i++) {
                const struct pmu *pmu = hardware->machine->pmus[i];

                status->uncore_pmus += pmu->kind == PMU_UNCORE && pmu->has_type && !pmu->traces;
        }
        return true;
}

static bool list_reasons(const struct refusals *refusals, Pmud__Wire__Status *status, struct frame *arena)
{
        if (!(status->refusals = message_array(arena, &pmud__wire__tally__descriptor, refusals->n_reasons)))
                return false;
        status->n_refusals = refusals->n_reasons;
        for (size_t i = 0; i < refusals->n_reasons; i++) {
                status->refusals[i]->reason = (char *)refusals->reasons[i].reason;
                status->refusals[i]->count = refusals->reasons[i].count;
        }
        return true;
}

static bool list_accounts(struct exchange *exchange, Pmud__Wire__Status *status)
{
        const struct account *account;

        if (!(status->accounts = pmud_frame_alloc(&exchange->arena, ROWS_MAX * sizeof(void *))))
                return false;
        LIST_FOREACH(account, &exchange->broker->accounts, link) {
                if (!caller_sees(&exchange->caller, account->uid) || status->n_accounts == ROWS_MAX)
                        continue;

                Pmud__Wire__Account *row = message_new(&exchange->arena, &pmud__wire__account__descriptor);
                if (!row)
                        return false;
                row->uid = account->uid;
                PUT(row, connections, account->used[RESOURCE_CONNECTIONS]);
                PUT(row, leases, account->used[RESOURCE_LEASES]);
                PUT(row, feeds, account->used[RESOURCE_FEEDS]);
                PUT(row, memory, account->used[RESOURCE_MEMORY]);
                PUT(row, region_files, account->used[RESOURCE_REGION_FILES]);
                status->accounts[status->n_accounts++] = row;
        }
        return true;
}

static int show_status(struct exchange *exchange)
{
        Pmud__Wire__Status *status = message_new(&exchange->arena, &pmud__wire__status__descriptor);
        const struct server *server = exchange->connection->server;

        broker_refresh(exchange->broker);
        hardware_recheck_access(&exchange->broker->hardware);
        /* That opens events on a thread, which only those with some right may cause. */
        if (exchange->caller.rights &&
            (exchange->request->query->in_doubt || pmud_costs_reads_trap(&exchange->broker->hardware.costs)))
                hardware_recheck_counting(&exchange->broker->hardware);

        uint32_t n_regions = regions_count(exchange->broker->regions);
        if (!status || !count_holdings(exchange->broker, status) ||
            !describe_machine(&exchange->broker->hardware, status, &exchange->arena) ||
            !list_reasons(&server->broker.refusals, status, &exchange->arena) ||
            !list_accounts(exchange, status))
                return pmud_fail_memory(&exchange->error);

        status->version = PMUD_VERSION;
        PUT(status, regions, n_regions);
        PUT(status, pid, getpid());
        PUT(status, started_ns, server->started_ns);
        PUT(status, connections, server->n_connections);
        PUT(status, grants, server->broker.n_grants);
        cpuwide_add_status(exchange->broker, status);
        recorder_add_status(exchange->broker, status);
        PUT(status, ticks_hz, pmud_ticks_hz());
        exchange->reply.status = status;
        return 0;
}

/* The CPUs on which to look for other programs' counters: the daemon's own, but for those that a lease's
 * thread is pinned to. */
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

static int list_cpus(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        broker_refresh(exchange->broker);
        hardware_recheck_access(&exchange->broker->hardware);

        struct cpus surveyed = cpus_to_survey(exchange, query);
        CPUS_FOREACH(cpu, &exchange->broker->hardware.cores.online)
                if ((!query->has_after || (uint64_t)cpu > query->after) &&
                    !EXCHANGE_LIST(exchange, cpus, describe_cpu(exchange, cpu, pmud_cpus_has(&surveyed, cpu)),
                                   cpu))
                        break;
        return 0;
}

static void add_rows(struct exchange *exchange, const struct core *core, const char *kind, const char *event,
                     const struct cpus *cpus, unsigned count)
{
        Pmud__Wire__Counter row = PMUD__WIRE__COUNTER__INIT;

        row.pmu = (char *)core->name;
        row.kind = (char *)kind;
        row.event = (char *)event;
        while (count-- > 0)
                exchange_list_counter(exchange, &row, cpus);
}

static void list_others(struct exchange *exchange, const struct core *core, const struct cpus *surveyed)
{
        struct broker *broker = exchange->broker;
        struct cpus taken[OUTSIDE_MAX] = { 0 };

        add_rows(exchange, core, "watchdog", "cycles", &core->capacity.watchdog,
                 !pmud_cpus_empty(&core->capacity.watchdog));
        add_rows(exchange, core, "reserved", NULL, &core->pmu->cpus,
                 broker->ledger.reserve < core->capacity.counters ? broker->ledger.reserve
                                                                  : core->capacity.counters);

        /* The Nth row has the CPUs where other programs hold at least N. */
        CPUS_FOREACH(cpu, &core->pmu->cpus)
                for (unsigned i = pmud_cpus_has(surveyed, cpu) ? admit_count_outside(broker, cpu) : 0;
                     i-- > 0;)
                        pmud_cpus_add(&taken[i % OUTSIDE_MAX], cpu);
        for (unsigned i = 0; i < OUTSIDE_MAX; i++)
                add_rows(exchange, core, "outside", NULL, &taken[i], !pmud_cpus_empty(&taken[i]));
}

static int list_counters(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        const struct cores *cores = &exchange->broker->hardware.cores;
        const struct holding *holding;

        broker_refresh(exchange->broker);

        struct cpus surveyed = cpus_to_survey(exchange, query);
        for (const struct core *core = cores->kinds; core < cores->kinds + cores->count; core++)
                if (core_is_online(core))
                        list_others(exchange, core, &surveyed);

        TAILQ_FOREACH(holding, &exchange->broker->holdings, link) {
                if (exchange->reply.has_next)
                        break;
                exchange->position = holding->id << ROW_BITS;
                if (holding->granted && holding->id >= query->after >> ROW_BITS &&
                    holding->kind->list_counters)
                        holding->kind->list_counters(holding, exchange);
        }
        return 0;
}

static int show_holding(struct exchange *exchange, uint64_t id)
{
        const struct holding *holding = holding_require(exchange->broker, id, &exchange->error);

        if (!holding)
                return -ESRCH;
        if (!caller_sees(&exchange->caller, holding->uid))
                return policy_require(exchange->caller.rights, RIGHT_OBSERVE, NULL, &exchange->error);
        EXCHANGE_LIST(exchange, holdings, holding_describe(holding, &exchange->arena), holding->id);
        return 0;
}

static int list_holdings(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        const struct holding *holding;

        TAILQ_FOREACH(holding, &exchange->broker->holdings, link)
                if (holding->id > query->after && holding->granted &&
                    caller_sees(&exchange->caller, holding->uid) &&
                    !EXCHANGE_LIST(exchange, holdings, holding_describe(holding, &exchange->arena),
                                   holding->id))
                        break;
        return 0;
}

static Pmud__Wire__Refusal *describe_refusal(const struct refusal *refusal, struct frame *arena)
{
        Pmud__Wire__Refusal *row = message_new(arena, &pmud__wire__refusal__descriptor);

        if (row) {
                row->time_ns = refusal->time_ns;
                row->events = refusal->events;
                row->reason = (char *)refusal->reason;
                row->message = refusal->message;
                PUT(row, uid, refusal->uid);
                PUT(row, pid, refusal->pid);
        }
        return row;
}

static int list_refusals(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        const struct refusals *refusals = &exchange->broker->refusals;

        for (const struct refusal *refusal = refusals->latest; refusal < refusals->latest + refusals->count;
             refusal++)
                if (refusal->number > query->after && caller_sees(&exchange->caller, refusal->uid) &&
                    !EXCHANGE_LIST(exchange, refusals, describe_refusal(refusal, &exchange->arena),
                                   refusal->number))
                        break;
        return 0;
}

static void list_files(struct exchange *exchange, const Pmud__Wire__Query *query,
                       const struct region_filter *filter)
{
        struct lineage lineage = { 0 };
        uint64_t passed = query->after;

        exchange->borrowed_fds = true;
        for (const struct shared_file *file = regions_after(exchange->broker->regions, passed); file;
             passed = file->origin.id, file = TAILQ_NEXT(file, link)) {
                if (lineage.walks >= PAGE_WALKS) {
                        PUT(&exchange->reply, next, passed);
                        break;
                }
                if ((file->ended && !query->ended) ||
                    !watch_matches(filter, &exchange->caller, file, &lineage))
                        continue;
                if (!EXCHANGE_LIST(exchange, region_files, shared_file_describe(file, &exchange->arena),
                                   file->origin.id))
                        break;
                if (!file->refusal)
                        exchange_add_fd(exchange, file->fd);
        }
}

static int list_regions(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        struct region_filter filter = { (pid_t)query->pid, query->descendants };
        struct listing *listing = &exchange->connection->listing;
        int r = query->watch ? watch_begin(exchange->connection, &exchange->caller, &filter) : 0;

        if (r < 0)
                return pmud_fail_system(&exchange->error, r, "watch regions");
        if (!query->after)
                listing_end(listing);
        if (listing->is_spoilt)
                return pmud_fail(&exchange->error, -EAGAIN, "listing-too-slow",
                                 "the regions changed while their listing stood still; ask again");

        list_files(exchange, query, &filter);
        regions_describe(exchange->broker, &exchange->reply);
        if (exchange->reply.has_next)
                listing_begin(listing, exchange->broker->regions, &exchange->caller);
        else
                listing_end(listing);
        return 0;
}

static int answer(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        if (query->topic == PMUD__WIRE__QUERY__TOPIC__STATUS ||
            (query->topic == PMUD__WIRE__QUERY__TOPIC__HOLDINGS && !query->after))
                holdings_poll(exchange->broker, POLL_MANY);

        switch (query->topic) {
        case PMUD__WIRE__QUERY__TOPIC__STATUS:
                return show_status(exchange);
        case PMUD__WIRE__QUERY__TOPIC__HOLDINGS:
                return query->has_id ? show_holding(exchange, query->id) : list_holdings(exchange, query);
        case PMUD__WIRE__QUERY__TOPIC__CPUS:
                return list_cpus(exchange, query);
        case PMUD__WIRE__QUERY__TOPIC__COUNTERS:
                return list_counters(exchange, query);
        case PMUD__WIRE__QUERY__TOPIC__REFUSALS:
                return list_refusals(exchange, query);
        case PMUD__WIRE__QUERY__TOPIC__REGIONS:
                return list_regions(exchange, query);
        default:
                return pmud_fail(&exchange->error, -EOPNOTSUPP, "protocol",
                                 "pmud " PMUD_VERSION
                                 " does not know that query; upgrade it, and restart it");
        }
}

int query_serve(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        return answer(exchange, query) ?: exchange->error.code;
}
