/*
 * A shared is one pinned kernel event on one CPU, shared by every feed that wants that encoding there. It
 * never changes: once its count has a hole it is dead, and its feeds carry its last value over to a new one.
 */
#pragma once

#include "daemon/broker/broker.h"

/* Compared as bytes, so it has no padding and its name is filled up with zeros. */
struct shared_key {
        char pmu[68];
        int32_t cpu;
        struct encoding event;
};

struct shared_event {
        struct shared_key key;
        LIST_ENTRY(shared_event) link;
        struct shared_events *shared_events;
        unsigned references;
        uint64_t stamp;
        int fd; /* -1 once it is dead */
        struct cpu_claim claim;
        struct record record;

        uint64_t value, time_ns;
        uint64_t round, read_ns, running_ns, slept_ns;
};

struct shared_events {
        struct broker *broker;
        LIST_HEAD(, shared_event) live;
        void *by_key;
        size_t count;
        uint64_t round, slept_ns;
        bool deaths; /* since whoever mends feeds last cleared it */
};

void shared_key_make(struct shared_key *key, const char *pmu, const struct perf_event_attr *attr);
void shared_key_save(const struct shared_key *key, Pmud__State__Encoding *encoding);
void shared_key_load(struct shared_key *key, const Pmud__State__Encoding *encoding);
/* Whether it takes a core's counter, and so belongs in the ledger. */
bool shared_key_takes_counter(const struct shared_key *key, const struct broker *broker);

/* Within a round, each shared is read at most once. */
void shared_events_begin_round(struct shared_events *shared_events);
struct shared_event *shared_events_find(const struct shared_events *shared_events,
                                        const struct shared_key *key);
/* Ends those on CPUs that no longer read for their PMU. */
void shared_events_check_places(struct shared_events *shared_events);

/* A reference, to a new shared if there is none. -EBUSY if the kernel has no counter for it. */
int shared_event_get(struct shared_event **ret, struct shared_events *shared_events,
                     const struct shared_key *key);
void shared_event_put(struct shared_event *shared);
/* Returns a reference, or NULL. */
struct shared_event *shared_event_restore(struct shared_events *shared_events,
                                          const Pmud__State__Source *saved, struct saved_entry *saved_entry);
void shared_event_read(struct shared_event *shared);

/* The CPUs on which a PMU is read now; none if it has gone. */
struct cpus shared_event_places(const struct machine *machine, const struct shared_key *key);
