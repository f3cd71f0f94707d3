#include "daemon/server/queries.h"
#include "daemon/regions/region_copy.h"
#include "daemon/server/watch.h"
#include "daemon/threads/forwarded.h"

/* Each walk up a process's ancestors reads /proc, so a page ends after this many. */
#define PAGE_WALKS 32

static int show_holding(struct exchange *exchange, uint64_t id)
{
        const struct holding *holding = holding_require(exchange->broker, id, &exchange->error);

        if (!holding)
                return -ESRCH;
        if (!caller_sees(&exchange->caller, holding->uid))
                return policy_require(exchange->caller.rights, RIGHT_OBSERVE, NULL, &exchange->error);
        LISTING_ADD(exchange, holdings, holding_describe(holding, &exchange->arena), holding->id);
        return 0;
}

static int list_holdings(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        const struct holding *holding;

        TAILQ_FOREACH(holding, &exchange->broker->holdings, link)
                if (holding->id > query->after && holding->granted &&
                    caller_sees(&exchange->caller, holding->uid) &&
                    !LISTING_ADD(exchange, holdings, holding_describe(holding, &exchange->arena),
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
        const struct refusals *refusals = &exchange->server->refusals;

        for (const struct refusal *refusal = refusals->latest; refusal < refusals->latest + refusals->count;
             refusal++)
                if (refusal->number > query->after && caller_sees(&exchange->caller, refusal->uid) &&
                    !LISTING_ADD(exchange, refusals, describe_refusal(refusal, &exchange->arena),
                                 refusal->number))
                        break;
        return 0;
}

static int list_regions(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        struct region_filter filter = { (pid_t)query->pid, query->descendants, query->offsets };
        struct lineage lineage = { 0 };
        uint64_t passed = query->after;
        int r = query->watch
                        ? watch_begin(exchange->connection, &exchange->caller, &filter, query->tell_missed)
                        : 0;

        if (r < 0)
                return pmud_fail_system(&exchange->error, r, "watch regions");

        exchange->borrowed_fds = query->offsets;
        for (const struct region *region = regions_after(exchange->broker, passed); region;
             passed = region->origin.id, region = TAILQ_NEXT(region, link)) {
                if (lineage.walks == PAGE_WALKS) {
                        PUT(&exchange->reply, next, passed);
                        break;
                }
                if (!(region_is_live(region) || query->ended) ||
                    !watch_matches(&filter, &exchange->caller, region, &lineage))
                        continue;
                if (!LISTING_ADD(exchange, regions, region_describe(region, &exchange->arena),
                                 region->origin.id))
                        break;

                int fd = query->offsets ? region_fd(region)
                                        : region_copy_open(region, &exchange->caller, query->watch);
                if (fd < 0)
                        return pmud_fail_system(&exchange->error, fd, "pass a region's page on");
                exchange->arena.fds[exchange->arena.n_fds++] = fd;
        }
        return 0;
}

static int answer(struct exchange *exchange, const Pmud__Wire__Query *query)
{
        if (query->topic == PMUD__WIRE__QUERY__TOPIC__STATUS ||
            (query->topic == PMUD__WIRE__QUERY__TOPIC__HOLDINGS && !query->after))
                forwarded_sweep(exchange->broker, SWEEP_MANY);

        switch (query->topic) {
        case PMUD__WIRE__QUERY__TOPIC__STATUS:
                return status_serve(exchange);
        case PMUD__WIRE__QUERY__TOPIC__HOLDINGS:
                return query->has_id ? show_holding(exchange, query->id) : list_holdings(exchange, query);
        case PMUD__WIRE__QUERY__TOPIC__CPUS:
                return cpus_serve(exchange, query);
        case PMUD__WIRE__QUERY__TOPIC__COUNTERS:
                return counters_serve(exchange, query);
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
