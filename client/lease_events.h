/* The one call that the static libpmud has beyond <pmud.h>, so that pmuctl selftest can check its reads. */
#pragma once

#include <pmud.h>

/* The kernel's events behind one counter. The lease keeps the fds and the name. */
struct lease_events {
        const char *name;
        int fds[PMUD_MAX_KINDS];
        unsigned count;
        uint64_t bias; /* a read gives the sum of the events' counts, plus this */
};

struct lease_events pmud_lease_events(const struct pmud_lease *lease, unsigned number);
