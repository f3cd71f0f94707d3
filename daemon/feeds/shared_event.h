/*
 * A "shared event" is one pinned kernel event on one CPU, used by every feed that wants that counter there.
 * It never changes: once its count has a hole it is "dead", and its feeds carry its last value over to a new
 * one. The sampler works in "rounds", and reads each event at most once in a round.
 */
#pragma once

#include "daemon/broker/broker.h"

/* Compared as bytes. */
struct shared_key {
        struct counter counter;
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
bool counter_is_physical(const struct counter *counter, const struct machine *machine);
/* The CPUs on which its PMU is read now; none if that has gone. */
struct cpus counter_cpus(const struct counter *counter, const struct machine *machine);
