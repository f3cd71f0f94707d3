/*
 * A source is one pinned kernel event on one CPU, shared by every feed that wants that encoding there. It
 * never changes: once its count has a hole it is dead, and its feeds carry its last value over to a new one.
 */
#pragma once

#include "daemon/broker/broker.h"

/* Compared as bytes, so it has no padding and its name is filled up with zeros. */
struct source_key {
        char pmu[68];
        int32_t cpu;
        struct encoding event;
};

struct source {
        struct source_key key;
        LIST_ENTRY(source) link;
        struct sources *sources;
        unsigned references;
        uint64_t stamp;
        int fd; /* -1 once it is dead */
        struct cpu_claim claim;
        struct record record;

        uint64_t value, time_ns;
        uint64_t round, read_ns, running_ns, slept_ns;
};

struct sources {
        struct broker *broker;
        LIST_HEAD(, source) live;
        void *by_key;
        size_t count;
        uint64_t round, slept_ns;
        bool deaths; /* since whoever mends feeds last cleared it */
};

void source_key_make(struct source_key *key, const char *pmu, const struct perf_event_attr *attr);
void source_key_save(const struct source_key *key, Pmud__State__Encoding *encoding);
void source_key_load(struct source_key *key, const Pmud__State__Encoding *encoding);
/* Whether it takes a core's counter, and so belongs in the ledger. */
bool source_key_takes_counter(const struct source_key *key, const struct broker *broker);

/* Within a round, each source is read at most once. */
void sources_begin_round(struct sources *sources);
struct source *sources_find(const struct sources *sources, const struct source_key *key);
/* Ends those on CPUs that no longer read for their PMU. */
void sources_check_places(struct sources *sources);

/* A reference, to a new source if there is none. -EBUSY if the kernel has no counter for it. */
int source_get(struct source **ret, struct sources *sources, const struct source_key *key);
void source_put(struct source *source);
/* Returns a reference, or NULL. */
struct source *source_restore(struct sources *sources, const Pmud__State__Source *saved, struct relic *relic);
void source_read(struct source *source);

/* The CPUs on which a PMU is read now; none if it has gone. */
struct cpus source_places(const struct machine *machine, const struct source_key *key);
