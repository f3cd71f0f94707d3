/* Leases as the checks use them. A function that returns false has said why in the result. */
#pragma once

#include "client/pmuctl/selftest/result.h"
#include "client/pmuctl/selftest/target.h"

/* A counter's kernel events, one for each kind of core. */
struct event_fds {
        int fds[PMUD_MAX_KINDS];
        unsigned count;
};

/* What read(2) says of them, added up. */
struct kernel_reading {
        uint64_t value, running_ns;
};

/* A read through libpmud, between two by read(2). All three count from the kernel's zero. */
struct bracket {
        uint64_t before, value, after;
};

int lease_open(struct pmud_lease **ret, const struct target *target, const char *events, unsigned flags,
               struct pmud_error *error);
/* The same for a lease that the check cannot do without. NULL if it was refused. */
struct pmud_lease *lease_require(const struct target *target, const char *events, struct result *result);

static inline void lease_closep(struct pmud_lease **lease)
{
        pmud_lease_close(*lease);
}

/* They stay the lease's own. */
struct event_fds lease_fds(struct pmud_lease *lease, unsigned counter);
bool kernel_read(const struct event_fds *event, struct kernel_reading *ret, struct result *result);

/* Fails the check unless `status`, which a read returned, is 0. */
bool read_succeeded(int status, struct result *result);

/*
 * Reads each counter both alone and with the others, and fails the check unless every value lies between the
 * kernel's. `first` gets the bracket of counter 0.
 */
bool lease_agrees_with_kernel(struct pmud_lease *lease, struct bracket *first, struct result *result);

/* Confines the calling thread to one CPU. */
bool move_to_cpu(int cpu, struct result *result);
