/*
 * A "shared event" is one pinned kernel event on one CPU, used by every feed that wants that counter there.
 * The sampler works in "rounds", and reads each event at most once in a round.
 *
 * An event that has missed counts and runs again has had a "gap". It is kept, because an open is itself a
 * common cause of gaps in other events, so that replacing them might never end. An event that cannot go on is
 * "dead", and its feeds carry its last value over to a new one.
 */
#pragma once

#include "daemon/store/broker.h"

/* Compared as bytes. */
struct shared_key {
        struct pmud_counter_id counter;
        int32_t cpu, zero;
};

struct shared_event {
        struct shared_key key;
        LIST_ENTRY(shared_event) link;
        struct shared_events *all;
        unsigned references;
        uint64_t stamp; /* names it in the records of a restart */
        int fd;         /* -1 once it is dead */
        struct cpu_claim claim;
        struct record record;
        bool resets_box; /* these two are its PMU's */
        uint64_t ceiling;

        uint32_t gaps;
        uint64_t false_counts; /* how much of `value` comes from resets of its box */
        int balance;           /* 0, except while inputs_reopen() compares two lists of inputs */

        /*
         * The last reading, and when it was taken: by the feeds' clock, by the raw one, and in running time.
         */
        uint64_t value, round, time_ns, read_ns, running_ns;
        uint64_t slept_ns; /* how long the machine had been suspended in all when it was opened */
};

struct shared_events {
        struct broker *broker;
        LIST_HEAD(, shared_event) live;
        void *by_key;
        size_t count;
        uint64_t round, slept_ns;
        bool deaths; /* since the feeds' inputs were last reopened */
        bool gaps;   /* since the feeds last took note of them */
};

void shared_events_begin_round(struct shared_events *all);
struct shared_event *shared_events_find(const struct shared_events *all, const struct shared_key *key);
/* Ends the events on CPUs that no longer read for their PMU. */
void shared_events_check_cpus(struct shared_events *all);

/* A reference, to a new event if there is none. -EBUSY if the kernel has no counter for it. */
int shared_event_get(struct shared_event **ret, struct shared_events *all, const struct shared_key *key);
/* Takes an fd that is open already. NULL without memory, or if there is such an event. */
struct shared_event *shared_event_new(struct shared_events *all, const struct shared_key *key, int *fd);
void shared_event_put(struct shared_event *event);
void shared_event_read(struct shared_event *event);

/* Whether the counter is one of a core's physical ones, and so belongs in the ledger. */
bool counter_is_physical(const struct pmud_counter_id *counter, const struct machine *machine);
/* The CPUs on which its PMU is read now; none if that has gone. */
struct cpus counter_cpus(const struct pmud_counter_id *counter, const struct machine *machine);
