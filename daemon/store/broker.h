/* The broker is all that the daemon knows: the policy, the machine, the ledger, and who holds what. It knows
 * no socket. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/kernel/hardware.h"
#include "daemon/policy/plan.h"
#include "daemon/policy/policy.h"
#include "daemon/store/message.h"
#include "daemon/store/store.h"

struct holding;
struct lease;
struct region;

/* The process behind a request, with the rights that the policy gives it at this moment. */
struct caller {
        uid_t uid;
        pid_t pid;
        unsigned rights;
};

struct broker {
        sd_event *loop;
        struct policy policy;
        struct hardware hardware;
        struct ledger ledger;
        struct accounts accounts;
        uint64_t last_id, last_stamp, n_grants;

        TAILQ_HEAD(holdings, holding) holdings; /* by id */
        void *holdings_by_id;
        unsigned n_unmapped;           /* leases that hold their pages as fds */
        LIST_HEAD(, lease) leaderless; /* those whose threads have to be polled for */
        sd_event_source *leaderless_check;

        TAILQ_HEAD(, forwarded) forwarded; /* the one that was looked at longest ago is first */
        sd_event_source *forwarded_check;

        TAILQ_HEAD(, region) regions; /* by id */
        void *regions_by_id;
        LIST_HEAD(, ended_regions) ended_by_process;
        LIST_HEAD(, parked_regions) parked;
        LIST_HEAD(, copy_viewer) copy_viewers;
        /* Hears of each region that is new, reset or ended. */
        void (*on_region)(void *context, struct region *region);
        void *context;

        struct store store;
        struct record settings;
        unsigned saved_measures[PMUD_MAX_KINDS];
        struct cpus configured_off; /* the policy's CPUs without access, as last applied */
};

/* The broker is large, and must be zeroed. It is to be closed after a failure too. */
int broker_open(struct broker *broker, sd_event *loop, const struct policy *policy, const char *sysroot,
                bool may_switch, struct pmud_error *error);
void broker_close(struct broker *broker);

/* Catches up with the machine. Pointers to PMUs do not outlast it. */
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
