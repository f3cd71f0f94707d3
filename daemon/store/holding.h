/*
 * A "holding" is anything that a client holds by a grant: a lease, a feed, or a command's counters. This is
 * what they have in common. It is the first member of each, and ending it frees the whole.
 *
 * A holding is made for a request, gets its id when it is listed, and is hidden from queries until it is
 * granted.
 */
#pragma once

#include "daemon/policy/plan.h"
#include "daemon/store/broker.h"
#include "daemon/store/description.h"

struct holding_kind {
        const char *name;
        size_t size; /* of the struct that starts with the holding */
        /* Adds what changes over time to a row of `pmuctl list`. */
        void (*describe)(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena);
        /* Tells the holder. Unless that fails, the holding ends right afterwards. */
        int (*revoke)(struct holding *holding, struct pmud_error *error);
        /* Releases what the kind has added to the holding. */
        void (*clear)(struct holding *holding);
};

/* Holdings that end with a connection. */
LIST_HEAD(ties, holding);

struct holding {
        const struct holding_kind *kind;
        struct broker *broker;
        TAILQ_ENTRY(holding) link;
        LIST_ENTRY(holding) tie;
        uint64_t id;    /* 0 until it is listed. A daemon that starts afresh uses the same ids again */
        uint64_t token; /* never used again, so the holder can prove which holding it means */
        uint64_t since_ns;
        uid_t uid;
        pid_t pid;
        bool granted, tied;

        struct target target;
        struct description *description; /* NULL until it is listed */
        char *note;                      /* why a counter is not read inline, or NULL */
        struct charge charge;
        struct record record;
};

/* NULL without memory. */
struct holding *holding_new(const struct holding_kind *kind, struct broker *broker,
                            const struct caller *caller);
/*
 * Charges its user for one of `resource` and for that much shared memory. With no policy there is no quota.
 */
int holding_charge(struct holding *holding, const struct policy *policy, enum resource resource,
                   size_t memory, struct pmud_error *error);
/* Lists it under that id, or under the next one with 0. It takes the description, which may be NULL, in any
 * case. */
int holding_list(struct holding *holding, uint64_t id, struct description *description,
                 struct pmud_error *error);
/* `events` is the list as it was asked for, for the log. */
void holding_grant(struct holding *holding, const char *events);
void holding_tie(struct holding *holding, struct ties *ties);
/* Undoes all that has been done to it, and frees it. */
void holding_end(struct holding *holding);

/* Only what has been granted is found. */
struct holding *holding_find(const struct broker *broker, uint64_t id);
/* The same, for an id that a user gave: NULL comes with -ESRCH in `error`. */
struct holding *holding_require(const struct broker *broker, uint64_t id, struct pmud_error *error);
/* One of the calling process's own, by the id and the token of its grant. */
int holding_find_own(struct holding **ret, const struct broker *broker, const struct caller *caller,
                     const Pmud__Wire__Ref *ref, struct pmud_error *error);
int holding_revoke(struct broker *broker, const struct caller *caller, uint64_t id, struct pmud_error *error);

/* What was granted, as a message; and the same with its present state. NULL when the arena is spent. */
Pmud__Wire__Holding *holding_describe_grant(const struct holding *holding, struct frame *arena);
Pmud__Wire__Holding *holding_describe(const struct holding *holding, struct frame *arena);
/* Adds `lease 12 ("fwd")` to a message, or `another user's lease` if the caller may not know more. */
void holding_name(const struct holding *holding, const struct caller *caller, struct pmud_error *error);
