#include "daemon/cpuwide/counting.h"
#include "daemon/regions/region.h"
#include "daemon/server/queries.h"
#include "proto/page.h"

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
        status->has_leases = status->has_feeds = status->has_regions = status->has_clients = true;
        TAILQ_FOREACH(holding, &broker->holdings, link) {
                if (!holding->granted)
                        continue;
                pids[count++] = holding->pid;
                bool is_feed = feed_of(holding) || counting_of(holding);

                for (size_t i = 0; counting_of(holding) && i < counting_of(holding)->n_groups; i++)
                        status->feed_counters += counting_of(holding)->groups[i]->n_fds;
                status->feeds += is_feed;
                status->leases += !is_feed; /* with commands, as in the accounts */
        }
        for (const struct region *region = TAILQ_FIRST(&broker->regions); region;
             region = TAILQ_NEXT(region, link))
                status->regions += region_is_live(region);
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

int status_serve(struct exchange *exchange)
{
        Pmud__Wire__Status *status = message_new(&exchange->arena, &pmud__wire__status__descriptor);
        const struct server *server = exchange->server;

        broker_refresh(exchange->broker);
        hardware_recheck_access(&exchange->broker->hardware);
        if (!status || !count_holdings(exchange->broker, status) ||
            !describe_machine(&exchange->broker->hardware, status, &exchange->arena) ||
            !list_reasons(&server->refusals, status, &exchange->arena) || !list_accounts(exchange, status))
                return pmud_fail_memory(&exchange->error);

        status->version = PMUD_VERSION;
        PUT(status, pid, getpid());
        PUT(status, started_ns, server->started_ns);
        PUT(status, connections, server->n_connections);
        PUT(status, feed_counters, status->feed_counters + server->feeds.shared.count);
        PUT(status, grants, server->broker.n_grants);
        PUT(status, samples, server->feeds.n_samples);
        PUT(status, ticks_hz, pmud_ticks_hz());
        exchange->reply.status = status;
        return 0;
}
