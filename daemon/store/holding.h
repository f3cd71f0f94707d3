/*
 * A "holding" is anything that the daemon keeps for a client by a grant: a lease, the fds of counters, a
 * feed. All pass through the same steps, and differ only in the methods of their kind:
 *
 *   open    checks the request, takes the resources, and lists the holding, which gives it its id
 *   grant   hands it over, at once or after a challenge. Until then no query shows it
 *   end     at a close, a revocation, or the end of its thread, process or connection
 *
 * A challenge is needed where a kind hands out counters of a thread, because the daemon's capability skips
 * the kernel's own check of who may count whom. The process that asked must send random bytes back with an fd
 * attached, and the kind then checks that the thread still runs the same program. A setuid program can be
 * made to write to a socket, but not to send an fd.
 *
 * struct holding is the first member of each kind's own struct. To add a kind, fill in a struct holding_kind,
 * and name it in the table and in the dispatch of daemon/server/requests.c.
 */
#pragma once

#include "daemon/store/exchange.h"

#define POLL_MANY 1024 /* holdings that are checked in one go, which takes some milliseconds */

/* A holder's label and its counters. */
struct description {
        unsigned references;
        char label[PMUD_MAX_NAME + 1];
        size_t n_events;
        struct pmud_page_counter events[];
};

struct holding {
        const struct holding_kind *kind;
        struct broker *broker;
        TAILQ_ENTRY(holding) link, poll_link;
        LIST_ENTRY(holding) bound_link;
        uint64_t id;    /* 0 until it is listed. A daemon that starts afresh uses the same ids again */
        uint64_t token; /* never used again, so the holder can prove which holding it means */
        uint64_t since_ns;
        uid_t uid;
        pid_t pid;
        bool granted, bound, polled;

        struct target target;
        struct description *description; /* NULL until it is listed */
        char *asked;                     /* the events as they were asked for, until the grant is logged */
        char *note;                      /* why a counter is not read inline, or NULL */
        struct claim claim;              /* its thread's counters in the ledger; only a lease has any */
        struct charge charge;
        struct record record;
};

/* A method may be NULL where there is nothing to do, but for `open`, `grant` and `clear`. */
struct holding_kind {
        const char *name;
        size_t size; /* of the struct that starts with the holding */
        enum target_kind target;
        enum resource resource; /* what each holding counts as in quotas and totals */
        bool needs_challenge;
        bool cannot_close; /* it stays, and stays charged, whatever its holder asks */

        /*
         * Serves the request for a new holding: it charges it and calls holding_list(). In a dry run it lists
         * nothing, and sets the reply's method. After a failure the holding is ended.
         *
         * -EINPROGRESS is no refusal. The method has put a helper thread into `*exchange->helper`, and the
         * request is served afresh when that is done.
         */
        int (*open)(struct holding *holding, struct exchange *exchange);
        /* Adds the holder's fds to the reply, and calls holding_save(). A challenge's answer has one fd. */
        int (*grant)(struct holding *holding, struct exchange *exchange);
        /* Serves the holder's other requests about it, but for a close. */
        int (*serve)(struct holding *holding, struct exchange *exchange);
        /* Tells the holder. Unless that fails, the holding ends right afterwards. */
        int (*revoke)(struct holding *holding, struct pmud_error *error);
        /* Whether what it counts has gone: see holding_poll(). */
        bool (*is_over)(const struct holding *holding);
        /* Releases what the kind has added to the holding, however far `open` or `restore` got. */
        void (*clear)(struct holding *holding);

        /* Adds what changes over time to a row of `pmuctl list`. */
        void (*describe)(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena);
        /* Calls exchange_list_counter() for each physical counter that it takes. */
        void (*list_counters)(const struct holding *holding, struct exchange *exchange);

        /* Adds the kind's own part to the record for the next daemon. False when the arena is spent. */
        bool (*save)(const struct holding *holding, Pmud__State__Record *record, struct frame *arena);
        /* The reverse, for a holding that is listed and charged as one `resource`. False to drop it. */
        bool (*restore)(struct holding *holding, const Pmud__State__Record *record,
                        struct saved_entry *entry);
};

/* Makes a holding and calls its kind's `open`. A refusal is recorded. In a dry run `ret` may be NULL. */
int holding_open(struct holding **ret, const struct holding_kind *kind, struct exchange *exchange,
                 const char *label, const char *events);
/* Calls its kind's `grant`, and puts the id and the token into the reply. A failure ends the holding. */
int holding_grant(struct holding *holding, struct exchange *exchange);
/* Records the exchange's error as the holding's refusal, ends the holding, and returns the error's code. */
int holding_refuse(struct holding *holding, struct exchange *exchange);
int holding_revoke(struct broker *broker, const struct caller *caller, uint64_t id, struct pmud_error *error);
/* Undoes all that has been done to it, and frees it. */
void holding_end(struct holding *holding);

/* Charges its user. Everything is refunded when the holding ends. */
int holding_charge(struct holding *holding, enum resource resource, uint64_t amount,
                   struct pmud_error *error);
/* Gives it the next id, and a description. */
int holding_list(struct holding *holding, const char *label, const struct pmud_page_counter *events,
                 size_t n_events, struct pmud_error *error);
/* Makes it end with the exchange's connection. */
void holding_bind(struct holding *holding, struct exchange *exchange);
/* For a holding whose end no fd reports: once granted, it is ended when `is_over` says so, at that interval.
 */
int holding_poll(struct holding *holding, uint64_t interval_us);
/* Checks up to `most` of those now, oldest first, and ends the ones that are over. */
void holdings_poll(struct broker *broker, unsigned most);

/* The handler of `stall_timer`, which runs while any holding counts a core's events on a virtual PMU. */
int holdings_check_stall(sd_event_source *timer, uint64_t due, void *context);

/*
 * Saves it for the next daemon. The first call gives the fds, of which the store keeps copies; a later one,
 * with none, updates the record. It cannot fail: what is not saved works until the next restart.
 */
void holding_save(struct holding *holding, const int *fds, size_t n_fds);
/* Takes over a record that has a holding of that kind. It is left out if it or its fds are not valid. */
void holding_restore(const struct holding_kind *kind, struct broker *broker,
                     const Pmud__State__Record *record, struct saved_entry *entry);

/* Only what has been granted is found. */
struct holding *holding_find(const struct broker *broker, uint64_t id);
/* The same, for an id that a user gave: NULL comes with -ESRCH in `error`. */
struct holding *holding_require(const struct broker *broker, uint64_t id, struct pmud_error *error);
/* One of the calling process's own, by the id and the token of its grant. */
int holding_find_own(struct holding **ret, const struct broker *broker, const struct caller *caller,
                     const Pmud__Wire__Ref *ref, struct pmud_error *error);
/* For a request that its kind does not serve. */
int holding_fail_request(const struct holding *holding, struct pmud_error *error);

/* Its row of `pmuctl list`. NULL when the arena is spent. */
Pmud__Wire__Holding *holding_describe(const struct holding *holding, struct frame *arena);
/* The start of a row of `pmuctl counters`, with as much as the caller may see of the holding. */
Pmud__Wire__Counter holding_counter_row(const struct holding *holding, const struct caller *caller,
                                        const char *pmu, unsigned number);
/* Adds `lease 12 ("fwd")` to a message, or `another user's lease` if the caller may not know more. */
void holding_name(const struct holding *holding, const struct caller *caller, struct pmud_error *error);
/* Whether it is a lease whose thread reads hardware registers itself. */
bool holding_reads_registers(const struct holding *holding);

/* Checks the length of a label or a region's name, which may be NULL. */
int description_check_name(const char *name, struct pmud_error *error);
/* A saved description, with one reference. NULL if it is not valid, or without memory. */
struct description *description_load(const char *label, ProtobufCBinaryData counters);
void description_put(struct description *description);
/* Copies the counters into a field of a message. False when the arena is spent. */
bool description_copy(const struct description *description, ProtobufCBinaryData *counters,
                      struct frame *arena);

/* A new holding is admitted to core counters only if it pushes no earlier one out. */

/* Whether the plan fits on every CPU that the thread may use, beside what it holds already. */
int admit_lease(struct broker *broker, const struct caller *caller, const struct plan *plan,
                struct pmud_error *error);
/* Whether more CPU-wide counters, `demands[cpu]` on each of `cpus`, fit beside every lease. */
int admit_cpu_wide(struct broker *broker, const struct caller *caller, const struct cpus *cpus,
                   const struct demand *demands, struct pmud_error *error);
/* Says why the kernel found no room for a lease that the ledger had admitted. Always an error. */
int admit_explain_unscheduled(const struct holding *lease, struct pmud_error *error);
/* How many general counters programs outside pmud hold on that CPU. The daemon runs there to find out. */
unsigned admit_count_outside(struct broker *broker, int cpu);
