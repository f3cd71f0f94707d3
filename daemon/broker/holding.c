#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "base/text.h"
#include "daemon/broker/holding.h"
#include "daemon/host/log.h"

static int compare_ids(const void *a, const void *b)
{
        uint64_t left = ((const struct holding *)a)->id, right = ((const struct holding *)b)->id;

        return (left > right) - (left < right);
}

void holding_init(struct holding *holding, const struct holding_kind *kind, struct broker *broker,
                  const struct caller *caller)
{
        *holding = (struct holding){
                .kind = kind,
                .broker = broker,
                .token = broker_stamp(broker),
                .uid = caller->uid,
                .pid = caller->pid,
        };
}

int holding_check_label(const char *label, struct pmud_error *error)
{
        if (label && strlen(label) > PMUD_MAX_NAME)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "a label or a name has more than %d bytes; shorten it", PMUD_MAX_NAME);
        return 0;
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

static int enlist(struct holding *holding, uint64_t id)
{
        struct broker *broker = holding->broker;
        struct holding **listed, *before = TAILQ_LAST(&broker->holdings, holdings);

        holding->id = id;
        if (!(listed = tsearch(holding, &broker->holdings_by_id, compare_ids)) || *listed != holding) {
                holding->id = 0;
                return -ENOMEM;
        }

        /* Only a restart brings them out of order. */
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

int holding_list(struct holding *holding, const char *label, Pmud__Wire__Holding *description,
                 struct pmud_error *error)
{
        if (enlist(holding, holding->broker->last_id + 1) < 0)
                return pmud_fail_memory(error);

        description->id = holding->id;
        description->kind = (char *)holding->kind->name;
        description->label = (char *)(label ?: "");
        PUT(description, uid, holding->uid);
        PUT(description, pid, holding->pid);
        PUT(description, since_ns, clock_ns(CLOCK_REALTIME));
        return 0;
}

int holding_restore(struct holding *holding, const struct holding_kind *kind, struct broker *broker,
                    const Pmud__State__Saved *saved)
{
        holding_init(holding, kind, broker,
                     &(struct caller){ saved->holding->uid, (pid_t)saved->holding->pid });
        holding->token = saved->token;
        holding->granted = true;
        return saved->holding->n_events > PMUD_MAX_EVENTS ? -EINVAL : enlist(holding, saved->holding->id);
}

static void log_holding(const struct holding *holding, enum log_action action, const char *label,
                        const char *events, const char *reason, const char *message)
{
        log_action(&(struct log_entry){
                .action = action,
                .uid = holding->uid,
                .pid = holding->pid,
                .id = holding->id,
                .kind = holding->kind->name,
                .label = label,
                .events = events,
                .reason = reason,
                .message = message,
        });
}

void holding_grant(struct holding *holding, const char *label, const char *events)
{
        holding->granted = true;
        holding->broker->n_grants++;
        log_holding(holding, LOG_GRANT, label, events, "granted", NULL);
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
        holding->kind->free(holding);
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
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        struct holding *holding = holding_require(broker, id, error);
        char by[48];

        if (!holding)
                return -ESRCH;
        if (holding->uid != caller->uid && !(caller->rights & RIGHT(ADMINISTER)))
                return pmud_fail(error, -EACCES, "not-root",
                                 "that is another user's; only root may revoke it, so run this with sudo");

        const Pmud__Wire__Holding *description = holding_describe(holding, &arena);
        int r = holding->kind->revoke(holding, error);
        if (r < 0)
                return r;

        snprintf(by, sizeof(by), "by user %u", caller->uid);
        log_holding(holding, LOG_REVOCATION, description ? description->label : NULL,
                    message_event_names(&arena, description), "revoked", by);
        holding_end(holding);
        return 0;
}

Pmud__Wire__Holding *holding_describe(const struct holding *holding, struct frame *arena)
{
        Pmud__State__Saved *saved = record_unpack(arena, &holding->record);

        if (!saved)
                return NULL;
        holding->kind->describe(holding, saved->holding, arena);
        return saved->holding;
}

void holding_name(const struct holding *holding, const struct caller *caller, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        char label[48];

        if (!caller_sees(caller, holding->uid)) {
                pmud_error_append(error, "another user's %s", holding->kind->name);
                return;
        }

        const Pmud__State__Saved *saved = record_unpack(&arena, &holding->record);
        pmud_error_append(error, "%s %" PRIu64, holding->kind->name, holding->id);
        if (saved && saved->holding->label && saved->holding->label[0])
                pmud_error_append(error, " (\"%s\")",
                                  pmud_text_escape(saved->holding->label, label, sizeof(label)));
}
