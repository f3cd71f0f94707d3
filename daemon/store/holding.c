#include <inttypes.h>
#include <search.h>

#include "base/text.h"
#include "daemon/kernel/log.h"
#include "daemon/kernel/process.h"
#include "daemon/store/holding.h"
#include "proto/page.h"

#define STALL_CHECK_NS (100 * NS_PER_MS)

int description_check_name(const char *name, struct pmud_error *error)
{
        if (name && strlen(name) > PMUD_MAX_NAME)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "a label or a name has more than %d bytes; shorten it", PMUD_MAX_NAME);
        return 0;
}

static struct description *description_new(const char *label, const struct pmud_page_counter *events,
                                           size_t n_events)
{
        struct description *description = calloc(1, sizeof(*description) + n_events * sizeof(*events));

        if (!description)
                return NULL;
        description->references = 1;
        description->n_events = n_events;
        text_copy(description->label, sizeof(description->label), label ?: "");
        if (events)
                memcpy(description->events, events, n_events * sizeof(*events));
        return description;
}

struct description *description_load(const char *label, ProtobufCBinaryData counters)
{
        size_t count;
        const struct pmud_page_counter *events = pmud_counters_of(counters, &count);

        return events || counters.len == 0 ? description_new(label, events, count) : NULL;
}

void description_put(struct description *description)
{
        if (description && --description->references == 0)
                free(description);
}

bool description_copy(const struct description *description, ProtobufCBinaryData *counters,
                      struct frame *arena)
{
        size_t size = description->n_events * sizeof(description->events[0]);
        uint8_t *copy = pmud_frame_alloc(arena, size);

        if (copy)
                *counters = (ProtobufCBinaryData){ size, memcpy(copy, description->events, size) };
        return copy;
}

/* Writes as much of "cycles,instructions" as fits, and returns `buffer`. */
static char *description_names(const struct description *description, char *buffer, size_t size)
{
        buffer[0] = '\0';
        for (size_t i = 0; i < description->n_events; i++)
                pmud_text_join(buffer, size, ",", "%s", description->events[i].name);
        return buffer;
}

static int compare_ids(const void *a, const void *b)
{
        return COMPARE(((const struct holding *)a)->id, ((const struct holding *)b)->id);
}

static struct holding *holding_new(const struct holding_kind *kind, struct broker *broker, uid_t uid,
                                   pid_t pid)
{
        struct holding *holding = calloc(1, kind->size);

        if (holding)
                *holding = (struct holding){
                        .kind = kind,
                        .broker = broker,
                        .token = broker_stamp(broker),
                        .since_ns = clock_ns(CLOCK_REALTIME),
                        .uid = uid,
                        .pid = pid,
                        .target.kind = kind->target,
                };
        return holding;
}

void holding_end(struct holding *holding)
{
        struct broker *broker = holding->broker;

        if (holding->id) {
                tdelete(holding, &broker->holdings_by_id, compare_ids);
                TAILQ_REMOVE(&broker->holdings, holding, link);
        }
        if (holding->bound)
                LIST_REMOVE(holding, bound_link);
        if (holding->polled)
                TAILQ_REMOVE(&broker->polled, holding, poll_link);
        record_free(&broker->store, &holding->record);
        charge_refund(&holding->charge);
        holding->kind->clear(holding);
        ledger_leave(&broker->ledger, &holding->claim);
        free(holding->claim.counters);
        description_put(holding->description);
        free(holding->asked);
        free(holding->note);
        free(holding);
}

int holding_open(struct holding **ret, const struct holding_kind *kind, struct exchange *exchange,
                 const char *label, const char *events)
{
        struct holding *holding =
                holding_new(kind, exchange->broker, exchange->caller.uid, exchange->caller.pid);
        int r = !holding || (events && !(holding->asked = strdup(events)))
                        ? pmud_fail_memory(&exchange->error)
                        : description_check_name(label, &exchange->error) ?: kind->open(holding, exchange);

        if (r == 0 && !exchange->dry_run) {
                *ret = holding;
                return 0;
        }
        if (r != -EINPROGRESS && !exchange->dry_run)
                exchange_refused(exchange, r, kind->name, label, holding ? holding->asked : events);
        if (holding)
                holding_end(holding);
        return r;
}

static void log_holding(const struct holding *holding, enum log_action action, const char *events,
                        const char *reason, const char *message)
{
        log_action(&(struct log_entry){ action, holding->uid, holding->pid, holding->id, holding->kind->name,
                                        holding->description->label, events, reason, message });
}

int holding_grant(struct holding *holding, struct exchange *exchange)
{
        if (holding->kind->grant(holding, exchange) < 0)
                return holding_refuse(holding, exchange);

        holding->granted = true;
        holding->broker->n_grants++;
        log_holding(holding, LOG_GRANT, holding->asked, "granted", NULL);
        free(take_pointer(&holding->asked));
        PUT(&exchange->grant, id, holding->id);
        PUT(&exchange->grant, token, holding->token);
        exchange->reply.grant = &exchange->grant;
        return 0;
}

int holding_refuse(struct holding *holding, struct exchange *exchange)
{
        char names[1024];

        exchange_refused(exchange, exchange->error.code, holding->kind->name, holding->description->label,
                         holding->asked ?: description_names(holding->description, names, sizeof(names)));
        holding_end(holding);
        return exchange->error.code;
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

        int r = holding->kind->revoke ? holding->kind->revoke(holding, error) : 0;
        if (r < 0)
                return r;

        snprintf(by, sizeof(by), "by user %u", caller->uid);
        log_holding(holding, LOG_REVOCATION, description_names(holding->description, names, sizeof(names)),
                    "revoked", by);
        holding_end(holding);
        return 0;
}

int holding_charge(struct holding *holding, enum resource resource, uint64_t amount, struct pmud_error *error)
{
        return charge_add(&holding->charge, &holding->broker->accounts, broker_quotas(holding->broker),
                          holding->uid, resource, amount, error);
}

static bool counts_core_events(const struct holding *holding)
{
        const struct description *description = holding->description;

        for (size_t i = 0; i < description->n_events; i++) {
                const struct pmud_page_counter *event = &description->events[i];

                if (event->id.pmu[0] && !(event->flags & PMUD_COUNTS_UNCORE) &&
                    !type_is_software(event->id.encoding.type))
                        return true;
        }
        return false;
}

/*
 * A hypervisor may stop the counters and start them again between two reports. The count is then too low, but
 * looks right. Starts the timer that looks for this, and returns true, if it can happen to the holding.
 */
static bool watch_for_stalls(const struct holding *holding)
{
        struct broker *broker = holding->broker;
        bool may_stall = pmud_costs_reads_trap(&broker->hardware.costs) && counts_core_events(holding);

        if (may_stall)
                timer_start(broker->stall_timer, STALL_CHECK_NS);
        return may_stall;
}

int holdings_check_stall(sd_event_source *timer, uint64_t due, void *context)
{
        struct broker *broker = context;
        const struct holding *holding;

        TAILQ_FOREACH_REVERSE(holding, &broker->holdings, holdings, link)
                if (watch_for_stalls(holding))
                        break;
        if (holding)
                hardware_recheck_counting(&broker->hardware);
        return 0;
}

/* It takes the description, which may be NULL, in any case. */
static int list_as(struct holding *holding, uint64_t id, struct description *description,
                   struct pmud_error *error)
{
        struct broker *broker = holding->broker;
        struct holding **listed, *before = TAILQ_LAST(&broker->holdings, holdings);

        holding->description = description;
        holding->id = id;
        if (!id || !description || !(listed = tsearch(holding, &broker->holdings_by_id, compare_ids)) ||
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
        watch_for_stalls(holding);
        return 0;
}

int holding_list(struct holding *holding, const char *label, const struct pmud_page_counter *events,
                 size_t n_events, struct pmud_error *error)
{
        return list_as(holding, holding->broker->last_id + 1, description_new(label, events, n_events),
                       error);
}

void holding_bind(struct holding *holding, struct exchange *exchange)
{
        holding->bound = true;
        LIST_INSERT_HEAD(exchange->bound, holding, bound_link);
}

void holdings_poll(struct broker *broker, unsigned most)
{
        struct holding *first_kept = NULL, *holding;

        while (most-- > 0 && (holding = TAILQ_FIRST(&broker->polled)) && holding != first_kept) {
                /* Skip a holding that is not granted yet; its connection ends it. */
                if (holding->granted && holding->kind->is_over(holding)) {
                        holding_end(holding);
                        continue;
                }
                TAILQ_REMOVE(&broker->polled, holding, poll_link);
                TAILQ_INSERT_TAIL(&broker->polled, holding, poll_link);
                first_kept = first_kept ?: holding;
        }
}

/* The timer stops with the last polled holding, so that an idle daemon does not wake. */
static int on_poll(sd_event_source *timer, uint64_t now, void *context)
{
        struct broker *broker = context;

        holdings_poll(broker, POLL_MANY);
        if (TAILQ_EMPTY(&broker->polled) || sd_event_source_set_time_relative(timer, broker->poll_us) < 0 ||
            sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT) < 0)
                broker->poll_timer = sd_event_source_disable_unref(timer);
        return 0;
}

int holding_poll(struct holding *holding, uint64_t interval_us)
{
        struct broker *broker = holding->broker;

        /* One timer serves all, at the shortest interval that has been asked for since it started. */
        if (!broker->poll_timer || interval_us < broker->poll_us) {
                int r = broker->poll_timer
                                ? sd_event_source_set_time_relative(broker->poll_timer, interval_us)
                                : sd_event_add_time_relative(broker->loop, &broker->poll_timer,
                                                             CLOCK_MONOTONIC, interval_us, 0, on_poll,
                                                             broker);
                if (r < 0)
                        return r;
                broker->poll_us = interval_us;
        }
        holding->polled = true;
        TAILQ_INSERT_TAIL(&broker->polled, holding, poll_link);
        return 0;
}

void holding_save(struct holding *holding, const int *fds, size_t n_fds)
{
        struct store *store = &holding->broker->store;

        if (!store->active || (n_fds == 0 && !holding->record.key))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        struct description *description = holding->description;
        Pmud__State__Record record = PMUD__STATE__RECORD__INIT;
        Pmud__State__Holding saved = PMUD__STATE__HOLDING__INIT;

        saved.kind = (char *)holding->kind->name;
        saved.id = holding->id;
        saved.token = holding->token;
        saved.since_ns = holding->since_ns;
        saved.uid = holding->uid;
        saved.pid = holding->pid;
        saved.target_tid = holding->target.tid;
        saved.target_pid = holding->target.pid;
        saved.label = description->label;
        saved.counters = BYTES(description->events, description->n_events);
        saved.note = holding->note;
        record.holding = &saved;

        bool whole = !holding->kind->save || holding->kind->save(holding, &record, &arena);
        record_save(store, &holding->record, holding->uid, whole ? &record.base : NULL, fds, n_fds);
}

void holding_restore(const struct holding_kind *kind, struct broker *broker,
                     const Pmud__State__Record *record, struct saved_entry *entry)
{
        const Pmud__State__Holding *saved = record->holding;
        struct holding *holding = kind->restore ? holding_new(kind, broker, saved->uid, saved->pid) : NULL;

        if (!holding)
                return;
        holding->granted = true;
        holding->token = saved->token;
        holding->since_ns = saved->since_ns;
        holding->target.tid = saved->target_tid;
        holding->target.pid = saved->target_pid;
        holding->note = saved->note ? strdup(saved->note) : NULL;
        if (list_as(holding, saved->id, description_load(saved->label, saved->counters), NULL) == 0 &&
            holding_charge(holding, kind->resource, 1, NULL) == 0 && kind->restore(holding, record, entry))
                record_adopt(&broker->store, &holding->record, holding->uid, entry);
        else
                holding_end(holding);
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

int holding_fail_request(const struct holding *holding, struct pmud_error *error)
{
        return pmud_fail(error, -EINVAL, "protocol", "that request is not for a %s; ask through libpmud",
                         holding->kind->name);
}

Pmud__Wire__Holding *holding_describe(const struct holding *holding, struct frame *arena)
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
        if (holding->kind->describe)
                holding->kind->describe(holding, row, arena);
        return row;
}

Pmud__Wire__Counter holding_counter_row(const struct holding *holding, const struct caller *caller,
                                        const char *pmu, unsigned number)
{
        Pmud__Wire__Counter row = PMUD__WIRE__COUNTER__INIT;

        row.pmu = (char *)pmu;
        row.kind = (char *)holding->kind->name;
        if (caller_sees(caller, holding->uid)) {
                row.event = holding->description->events[number].name;
                row.label = holding->description->label;
                PUT(&row, id, holding->id);
                PUT(&row, uid, holding->uid);
        }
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

bool holding_reads_registers(const struct holding *holding)
{
        const struct description *description = holding->description;

        for (size_t i = 0; holding->target.kind == TARGET_THREAD && i < description->n_events; i++)
                if (description->events[i].parts > 0 && description->events[i].method != PMUD_METHOD_READ &&
                    description->events[i].method != PMUD_METHOD_RING)
                        return true;
        return false;
}
