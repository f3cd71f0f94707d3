/* The refusals that `pmuctl list` and `pmuctl status` show. */
#include <string.h>

#include "base/text.h"
#include "daemon/kernel/log.h"
#include "daemon/store/broker.h"

#define EVENTS_KEPT 512
#define KEPT_PER_USER 64 /* so that one user's flood does not push out another's refusals */

static void count_reason(struct refusals *refusals, const char *reason)
{
        size_t at = 0;

        while (at < refusals->n_reasons && strcmp(refusals->reasons[at].reason, reason) != 0)
                at++;
        if (at == REASONS_MAX)
                return;
        if (at == refusals->n_reasons)
                text_copy(refusals->reasons[refusals->n_reasons++].reason, sizeof(refusals->reasons->reason),
                          reason);
        refusals->reasons[at].count++;
}

static void forget(struct refusals *refusals, size_t at)
{
        struct refusal *refusal = &refusals->latest[at];

        free(refusal->events);
        free(refusal->message);
        memmove(refusal, refusal + 1, (--refusals->count - at) * sizeof(*refusal));
}

static void make_room(struct refusals *refusals, uid_t uid)
{
        size_t own = 0, oldest = 0;

        for (size_t i = refusals->count; i-- > 0;)
                if (refusals->latest[i].uid == uid) {
                        own++;
                        oldest = i;
                }
        if (own >= KEPT_PER_USER || refusals->count == REFUSALS_KEPT)
                forget(refusals, own >= KEPT_PER_USER ? oldest : 0);
}

void refusals_add(struct refusals *refusals, const struct caller *caller, const char *kind, const char *label,
                  const char *events, const struct pmud_error *error)
{
        log_action(&(struct log_entry){ LOG_REFUSAL, caller->uid, caller->pid, 0, kind, label, events,
                                        error->reason, error->message });
        count_reason(refusals, error->reason);
        make_room(refusals, caller->uid);

        struct refusal *refusal = &refusals->latest[refusals->count++];
        *refusal = (struct refusal){
                .number = ++refusals->total,
                .time_ns = clock_ns(CLOCK_REALTIME),
                .boot_ns = clock_ns(CLOCK_BOOTTIME),
                .uid = caller->uid,
                .pid = caller->pid,
                .events = events ? strndup(events, EVENTS_KEPT) : NULL,
                .message = strdup(error->message),
        };
        text_copy(refusal->reason, sizeof(refusal->reason), error->reason);
}

void refusals_clear(struct refusals *refusals)
{
        while (refusals->count > 0)
                forget(refusals, refusals->count - 1);
}
