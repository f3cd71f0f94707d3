/*
 * Regions, as the daemon keeps them: a name and an fd, which it passes on and never maps. A region outlasts
 * its lease for as long as its process lives, so that totals do not fall when a thread ends.
 */
#pragma once

#include "daemon/broker/lease.h"

struct region {
        TAILQ_ENTRY(region) link;
        LIST_ENTRY(region) sibling;
        struct broker *broker;
        struct lease *lease;         /* NULL once it has ended */
        struct ended_regions *ended; /* from then on */
        uint64_t id;
        uid_t uid;
        pid_t pid;
        int fd;
        struct charge charge;
        struct record record;
};

/* Takes the fd out of `request`. */
int region_add(struct lease *lease, const char *name, struct frame *request, struct pmud_error *error);
void region_restore(struct broker *broker, const Pmud__Wire__Region *description,
                    struct saved_entry *saved_entry);
/* NULL when the arena is spent. */
Pmud__Wire__Region *region_describe(const struct region *region, struct frame *arena);

/* For a lease that is going. */
void regions_end(struct lease *lease);
/* Those that the caller may reset, of one process or (0) of all. Ended ones are forgotten. */
void regions_reset(struct broker *broker, const struct caller *caller, pid_t pid);
/* For a broker whose leases have all gone. */
void regions_clear(struct broker *broker);
