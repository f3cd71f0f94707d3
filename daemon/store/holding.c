#include <inttypes.h>
#include <search.h>

#include "base/text.h"
#include "daemon/kernel/log.h"
#include "daemon/store/holding.h"

static int compare_ids(const void *a, const void *b)
{
        return COMPARE(((const struct holding *)a)->id, ((const struct holding *)b)->id);
}

struct holding *holding_new(const struct holding_kind *kind, struct broker *broker,
                            const struct caller *caller)
{
        struct holding *holding = calloc(1, kind->size);

        if (holding)
                *holding = (struct holding){ kind,
                                             broker,
                                             .token = broker_stamp(broker),
                                             .since_ns = clock_ns(CLOCK_REALTIME),
                                             caller->uid,
                                             caller->pid };
        return holding;
}

int holding_charge(struct holding *holding, const struct policy *policy, enum resource resource,
                   size_t memory, struct pmud_error *error)
{
        struct accounts *accounts = &holding->broker->accounts;
        int r = charge_add(&holding->charge, accounts, policy, holding->uid, resource, 1, error);

        return r < 0 ? r
                     : charge_add(&holding->charge, accounts, policy, holding->uid, RESOURCE_MEMORY, memory,
                                  error);
}

int holding_list(struct holding *holding, uint64_t id, struct description *description,
                 struct pmud_error *error)
{
        struct broker *broker = holding->broker;
        struct holding **listed, *before = TAILQ_LAST(&broker->holdings, holdings);

        holding->description = description;
        holding->id = id = id ?: broker->last_id + 1;
        if (!description || !(listed = tsearch(holding, &broker->holdings_by_id, compare_ids)) ||
            *listed != holding) {
                holding->id = 0;
                return pmud_fail_memory(error);
        }

        /* The list is by id, and only a restart adds holdings out of order. */
        while (before && before->id > id)
                before = TAILQ_PREV(before, holdings, link);
        if (before)
                TAILQ_INSERT_AFTER(&broker->holdings, before, holding, link);
        else
                TAILQ_INSERT_HEAD(&broker->holdings, holding, link);
        if (id > broker->last_id)
                broker->last_id = id;
        return 0;
}

static void log_holding(const struct holding *holding, enum log_action action, const char *events,
                        const char *reason, const char *message)
{
        log_action(&(struct log_entry){ action, holding->uid, holding->pid, holding->id, holding->kind->name,
                                        holding->description->label, events, reason, message });
}

void holding_grant(struct holding *holding, const char *events)
{
        holding->granted = true;
        holding->broker->n_grants++;
        log_holding(holding, LOG_GRANT, events, "granted", NULL);
}

void holding_tie(struct holding *holding, struct ties *ties)
{
        holding->tied = true;
        LIST_INSERT_HEAD(ties, holding, tie);
}

void holding_end(struct holding *holding)
{
        struct broker *broker = holding->broker;

        if (holding->id) {
                tdelete(holding, &broker->holdings_by_id, compare_ids);
                TAILQ_REMOVE(&broker->holdings, holding, link);
        }
        if (holding->tied)
                LIST_REMOVE(holding, tie);
        record_free(&broker->store, &holding->record);
        charge_refund(&holding->charge);
        if (holding->kind->clear)
                holding->kind->clear(holding);
        description_put(holding->description);
        free(holding->note);
        free(holding);
}

struct holding *holding_find(const struct broker *broker, uint64_t id)
{
        struct holding **found = tfind(&(struct holding){ .id = id }, &broker->holdings_by_id, compare_ids);

        return found && (*found)->granted ? *found : NULL;
}

struct holding *holding_require(const struct broker *broker, uint64_t id, struct pmud_error *error)
{
        struct holding *holding = holding_find(broker, id);

        if (!holding)
                pmud_fail(error, -ESRCH, "no-such-id",
                          "there is no lease or feed %" PRIu64 "; `pmuctl list` shows the ids", id);
        return holding;
}

int holding_find_own(struct holding **ret, const struct broker *broker, const struct caller *caller,
                     const Pmud__Wire__Ref *ref, struct pmud_error *error)
{
        *ret = holding_find(broker, ref->id);
        if (*ret && (*ret)->token == ref->token && (*ret)->pid == caller->pid)
                return 0;

        pmud_fail(error, -ECANCELED, "gone",
                  "this process holds no lease or feed %" PRIu64
                  ": it was revoked, or pmud has started afresh; open a new one",
                  ref->id);
        return -ECANCELED;
}

int holding_revoke(struct broker *broker, const struct caller *caller, uint64_t id, struct pmud_error *error)
{
        struct holding *holding = holding_require(broker, id, error);
        char by[48], names[1024];

        if (!holding)
                return -ESRCH;
        if (holding->uid != caller->uid && !(caller->rights & RIGHT(ADMINISTER)))
                return pmud_fail(error, -EACCES, "not-root",
                                 "that is another user's; only root may revoke it, so run this with sudo");

        int r = holding->kind->revoke(holding, error);
        if (r < 0)
                return r;

        snprintf(by, sizeof(by), "by user %u", caller->uid);
        log_holding(holding, LOG_REVOCATION, description_names(holding->description, names, sizeof(names)),
                    "revoked", by);
        holding_end(holding);
        return 0;
}

Pmud__Wire__Holding *holding_describe_grant(const struct holding *holding, struct frame *arena)
{
        Pmud__Wire__Holding *row = message_new(arena, &pmud__wire__holding__descriptor);
        struct description *description = holding->description;

        if (!row || !(row->has_counters = description_copy(description, &row->counters, arena)))
                return NULL;
        row->id = holding->id;
        row->kind = (char *)holding->kind->name;
        row->label = description->label;
        row->method = (char *)counters_method(description->events, description->n_events);
        row->note = holding->note;
        PUT(row, uid, holding->uid);
        PUT(row, pid, holding->pid);
        PUT(row, since_ns, holding->since_ns);
        if (holding->target.tid)
                PUT(row, tid, holding->target.tid);
        return row;
}

Pmud__Wire__Holding *holding_describe(const struct holding *holding, struct frame *arena)
{
        Pmud__Wire__Holding *row = holding_describe_grant(holding, arena);

        if (row)
                holding->kind->describe(holding, row, arena);
        return row;
}

void holding_name(const struct holding *holding, const struct caller *caller, struct pmud_error *error)
{
        char label[48];

        if (!caller_sees(caller, holding->uid)) {
                pmud_error_append(error, "another user's %s", holding->kind->name);
                return;
        }
        pmud_error_append(error, "%s %" PRIu64, holding->kind->name, holding->id);
        if (holding->description && holding->description->label[0])
                pmud_error_append(error, " (\"%s\")",
                                  pmud_text_escape(holding->description->label, label, sizeof(label)));
}
