#include "proto/lease_events.h"
#include "client/libpmud/lease.h"

struct event_fds pmud_lease_events(struct pmud_lease *lease, unsigned counter)
{
        const struct lease_counter *found = &lease_unless_forked(lease_handle(lease))->counters[counter];
        struct event_fds events = { .count = found->n_parts, .bias = found->bias };

        for (unsigned i = 0; i < events.count; i++)
                events.fds[i] = found->parts[i].fd;
        return events;
}
