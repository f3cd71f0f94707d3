/*
 * The broker is all that the daemon knows: the policy, the machine, the ledger, who holds what, and who was
 * refused. It knows no socket, and no particular kind of holding.
 */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/kernel/hardware.h"
#include "daemon/kernel/time_base.h"
#include "daemon/policy/plan.h"
#include "daemon/policy/policy.h"
#include "daemon/store/state.pb-c.h"
#include "daemon/store/store.h"
#include "proto/frame.h"

#define REFUSALS_KEPT 256
#define REASONS_MAX 64

/* The process behind a request, with the rights that the policy gives it at this moment. */
struct caller {
        uid_t uid;
        pid_t pid;
        unsigned rights;
};

struct refusal {
        uint64_t number, time_ns, boot_ns; /* the times are by CLOCK_REALTIME and CLOCK_BOOTTIME */
        uid_t uid;
        pid_t pid;
        char *events, *message;
        char reason[32];
        bool superseded; /* it was for the protocol number, and the process has since sent the right one */
};

/* The latest refusals, and how many there have been for each reason. */
struct refusals {
        struct refusal latest[REFUSALS_KEPT]; /* oldest first */
        size_t count;
        uint64_t total;
        struct {
                char reason[32];
                uint64_t count;
        } reasons[REASONS_MAX];
        size_t n_reasons;
};

struct broker {
        sd_event *loop;
        struct policy policy;
        struct hardware hardware;
        struct time_base time_base;
        struct ledger ledger;
        struct accounts accounts;
        struct refusals refusals;
        uint64_t last_id, last_stamp, n_grants;

        TAILQ_HEAD(holdings, holding) holdings; /* by id */
        void *holdings_by_id;
        TAILQ_HEAD(, holding) polled; /* see holding_poll(); the one checked longest ago is first */
        sd_event_source *poll_timer, *stall_timer;
        uint64_t poll_us;

        /* What the holdings of one family share. Only that family's folder looks inside. */
        unsigned n_unmapped_leases;
        struct feeds *feeds;
        struct regions *regions;
        struct recorder *recorder;

        struct store store;
        bool restoring; /* the last daemon's holdings are being taken over */
        struct record settings;
        unsigned saved_measures[PMUD_MAX_KINDS];
        struct cpus configured_off; /* the policy's CPUs without access, as last applied */
};

/* The broker is large, and must be zeroed. It is to be closed after a failure too, and after its holdings. */
int broker_open(struct broker *broker, sd_event *loop, const struct policy *policy, const char *sysroot,
                bool may_switch, struct pmud_error *error);
void broker_close(struct broker *broker);

/* Notices changes of the machine, such as hotplug. It invalidates all pointers to PMUs. */
void broker_refresh(struct broker *broker);

/* Applies a new policy. What has been granted under the old one stays. */
void broker_set_policy(struct broker *broker, const struct policy *policy);
int broker_set_access(struct broker *broker, const char *cpus, bool on, struct pmud_error *error);

/* A number that no earlier call since boot has given, in any daemon. */
static inline uint64_t broker_stamp(struct broker *broker)
{
        uint64_t now = clock_ns(CLOCK_BOOTTIME);

        return broker->last_stamp = now > broker->last_stamp ? now : broker->last_stamp + 1;
}

static inline bool caller_sees(const struct caller *caller, uid_t owner)
{
        return caller->uid == owner || (caller->rights & RIGHT(OBSERVE));
}

static inline struct attr_rules broker_rules(const struct broker *broker, const struct caller *caller)
{
        return (struct attr_rules){ caller->rights, broker->policy.implicit_kernel };
}

/* The policy to give to charge_add(). What the last daemon granted is restored whatever the quotas are now.
 */
static inline const struct policy *broker_quotas(const struct broker *broker)
{
        return broker->restoring ? NULL : &broker->policy;
}

/* Takes over one record of the last daemon's, or ignores it if it is for another such function. */
typedef void restore_function(struct broker *broker, const Pmud__State__Record *record,
                              struct saved_entry *entry);
/* Calls `restore` for each readable entry that has not been adopted yet, oldest first. */
void broker_restore(struct broker *broker, struct saved_entries *entries, restore_function *restore);
/* Comes before all else that is restored, which needs the cores' measured capacities. */
void broker_restore_settings(struct broker *broker, struct saved_entries *entries);

/* Keeps the refusal, and logs it. */
void refusals_add(struct refusals *refusals, const struct caller *caller, const char *kind, const char *label,
                  const char *events, const struct pmud_error *error);
void refusals_clear(struct refusals *refusals);
