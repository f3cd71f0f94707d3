/* What leases and feeds have in common: an id, a holder, a charge and a record. */
#pragma once

#include "daemon/broker/broker.h"

struct holding_kind {
        const char *name;
        /* Adds what changes over time to the description in its record. */
        void (*describe)(const struct holding *holding, Pmud__Wire__Holding *description,
                         struct frame *arena);
        /* Tells the holder. Unless that fails, the holding ends right afterwards. */
        int (*revoke)(struct holding *holding, struct pmud_error *error);
        void (*free)(struct holding *holding);
};

/* Holdings that end with a connection. */
LIST_HEAD(ties, holding);

struct holding {
        const struct holding_kind *kind;
        struct broker *broker;
        TAILQ_ENTRY(holding) link;
        LIST_ENTRY(holding) tie;
        uint64_t id; /* 0 until it is listed */
        uint64_t token;
        uid_t uid;
        pid_t pid;
        bool granted, tied;
        struct charge charge;
        struct record record;
};

void holding_init(struct holding *holding, const struct holding_kind *kind, struct broker *broker,
                  const struct caller *caller);
int holding_check_label(const char *label, struct pmud_error *error);
/* Charges for one of `resource`, and for that much shared memory. */
int holding_charge(struct holding *holding, const struct policy *policy, enum resource resource,
                   size_t memory, struct pmud_error *error);
/* Gives it the next id, and fills in what every description has. */
int holding_list(struct holding *holding, const char *label, Pmud__Wire__Holding *description,
                 struct pmud_error *error);
/* Lists it as an earlier daemon had granted it. */
int holding_restore(struct holding *holding, const struct holding_kind *kind, struct broker *broker,
                    const Pmud__State__Saved *saved);
void holding_grant(struct holding *holding, const char *label, const char *events);
void holding_tie(struct holding *holding, struct ties *ties);
/* Undoes all that has been done to it, and frees it. */
void holding_end(struct holding *holding);

/* Only what has been granted is found. */
struct holding *holding_find(const struct broker *broker, uint64_t id);
/* The same, for an id that a user gave: NULL comes with -ESRCH in `error`. */
struct holding *holding_require(const struct broker *broker, uint64_t id, struct pmud_error *error);
/* The asking process's own, by the grant that it got. */
int holding_find_own(struct holding **ret, const struct broker *broker, const struct caller *caller,
                     const Pmud__Wire__Ref *ref, struct pmud_error *error);
int holding_revoke(struct broker *broker, const struct caller *caller, uint64_t id, struct pmud_error *error);

/* NULL when the arena is spent. */
Pmud__Wire__Holding *holding_describe(const struct holding *holding, struct frame *arena);
/* Adds `lease 12 ("fwd")` to a message, or `another user's lease` if the caller may not know more. */
void holding_name(const struct holding *holding, const struct caller *caller, struct pmud_error *error);
