/* Leases as the checks use them. A function that returns false has said why in the outcome. */
#pragma once

#include "client/lease_events.h"
#include "client/pmuctl/selftest/core.h"
#include "client/pmuctl/selftest/outcome.h"

/* A read through libpmud, between two by read(2). All three count from the kernel's zero. */
struct bracket {
        uint64_t before, value, after;
};

int lease_open(struct pmud_lease **ret, const struct tested_core *core, const char *events, unsigned flags,
               struct pmud_error *error);
/* The same for a lease that the check cannot do without. NULL if it was refused. */
struct pmud_lease *lease_require(const struct tested_core *core, const char *events, struct outcome *outcome);

static inline void lease_closep(struct pmud_lease **lease)
{
        pmud_lease_close(*lease);
}

/* Adds up the values and running times that read(2) gives. */
bool kernel_read(const struct event_fds *event, struct perf_reading *ret, struct outcome *outcome);

/* Fails the check unless `status`, which a read returned, is 0. */
bool read_succeeded(int status, struct outcome *outcome);

/*
 * Reads each counter both alone and with the others, and fails the check unless every value lies between the
 * kernel's. `first` gets the bracket of counter 0.
 */
bool lease_agrees_with_kernel(struct pmud_lease *lease, struct bracket *first, struct outcome *outcome);

/* Confines the calling thread to one CPU. */
bool move_to_cpu(int cpu, struct outcome *outcome);
