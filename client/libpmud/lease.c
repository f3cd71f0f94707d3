/* The public calls that open, close and describe a lease. */
#include <sched.h>
#include <string.h>

#include "base/arch/arch.h"
#include "base/cpus.h"
#include "base/lock.h"
#include "client/lease_events.h"
#include "client/libpmud/lease.h"
#include "proto/page.h"

/* An open starts again when the daemon hangs up, as it does when it restarts, or locked memory is spent. */
#define OPEN_TRIES 7

/* What an open falls back on as locked memory runs out: first the one, then the other, then both. */
enum {
        WITH_PREMAP = 1 << 0, /* the daemon pays for the counters' pages */
        WITHOUT_RINGS = 1 << 1,
        /* If the kernel finds no room for what the daemon has put into `auto`. */
        AUTO_WITHOUT_PMU = 1 << 2,
        /* Finding out whether a clock can be used takes long, so that waits until a grant has one. */
        WITHOUT_RING_CLOCK = 1 << 3,
};

/* Asks the daemon for the counters, and starts them. -ETIME, with no message, asks for WITHOUT_RING_CLOCK. */
static int request(struct lease *lease, const char *events, const struct pmud_options *options,
                   unsigned thrift, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        int r = pmud_connection_get(&lease->connection, options->socket, error);

        if (r < 0)
                return r;
        lease->timeout_ms = options->timeout_ms;

        CLEANUP(closep)
        int status_fd = pmud_page_create((void **)&lease->status, "pmud-note", sizeof(*lease->status), error);
        if (status_fd < 0)
                return status_fd;

        open.events = (char *)events;
        open.label = (char *)options->label;
        open.has_flags = true;
        open.flags = options->flags;
        open.has_premap = open.premap = thrift & WITH_PREMAP;
        open.has_rings = open.rings = pmud_arch.method != PMUD_METHOD_READ &&
                                      !(options->flags & PMUD_NO_INLINE) && !(thrift & WITHOUT_RINGS);
        open.has_ring_clock = open.ring_clock =
                open.rings && pmud_arch_has_ticks() && !(thrift & WITHOUT_RING_CLOCK);
        open.has_auto_without_pmu = open.auto_without_pmu = thrift & AUTO_WITHOUT_PMU;
        r = pmud_connection_open(lease->connection, &open, status_fd, options->timeout_ms, &grant, error);
        if (r < 0)
                return r;

        lease->ref = grant_ref(frame_reply(&grant)->grant);
        r = pmud_lease_adopt(lease, &grant, error);
        if (r == 0 && lease->clocks && !pmud_clock_is_usable(lease))
                return open.ring_clock ? -ETIME : pmud_fail_protocol(error);
        if (r == 0)
                r = pmud_lease_begin(lease, error);
        if (r == -EBUSY && pmud_leases_disable_revoked())
                r = pmud_lease_begin(lease, error);
        if (r != -EBUSY)
                return r;

        /* The kernel did not run the counters. Ask the daemon, which can name who is in the way. */
        struct pmud_error why = { 0 };
        pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_DISABLE);
        pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_UNSCHEDULED, &lease->ref,
                             lease->timeout_ms, &why);
        if (why.code != -EBUSY && why.code != -EOPNOTSUPP)
                return r;
        lease->ref.id = 0;
        return pmud_fail(error, why.code, why.reason, "%s", why.message);
}

/* Pins the thread to its current CPU, and leaves its old affinity in `before`. */
static int pin_here(struct cpus *before, struct pmud_error *error)
{
        int r = pmud_cpus_get_affinity(before, 0) ?: pmud_cpus_pin(sched_getcpu(), 0);

        return r < 0 ? pmud_fail_system(error, r, "pin the thread") : 0;
}

int pmud_lease_open(struct pmud_lease **ret, const char *events, const struct pmud_options *given,
                    struct pmud_error *error)
{
        DEFER_CANCELLATION;
        struct pmud_options options;
        struct cpus affinity;
        unsigned thrift = 0;

        if (!ret)
                return fail_no_place(error, "lease");
        *ret = NULL;

        int r = pmud_options_take(&options, given, events, error);
        if (r < 0 || ((options.flags & PMUD_PIN) && (r = pin_here(&affinity, error)) < 0))
                return r;

        for (int tries = 0; tries < OPEN_TRIES; tries++) {
                struct lease *lease = NULL;

                if ((r = pmud_lease_new(&lease, options.flags, error)) < 0)
                        break;
                if ((r = request(lease, events, &options, thrift, error)) == 0) {
                        *ret = (struct pmud_lease *)lease->handle;
                        return pmud_error_clear(error);
                }

                bool rings_unmapped = lease->rings_unmapped;
                pmud_lease_free(lease, false);
                if (rings_unmapped && !(options.flags & PMUD_REQUIRE_INLINE))
                        thrift = (thrift & ~WITH_PREMAP) | WITHOUT_RINGS;
                else if (r == -ETIME)
                        thrift |= WITHOUT_RING_CLOCK;
                else if (r == -ENOMEM && !(thrift & WITH_PREMAP))
                        thrift |= WITH_PREMAP;
                else if ((r == -EBUSY || r == -EOPNOTSUPP) && !(thrift & AUTO_WITHOUT_PMU) &&
                         strcasestr(events, "auto"))
                        thrift |= AUTO_WITHOUT_PMU;
                else if (r != -ECONNRESET)
                        break;
        }

        if (options.flags & PMUD_PIN)
                pmud_cpus_set_affinity(&affinity, 0);
        return r;
}

void pmud_lease_close(struct pmud_lease *public)
{
        DEFER_CANCELLATION;

        if (public)
                pmud_lease_free(pmud_lease_find(public), !lease_unless_forked(lease_handle(public)));
}

bool pmud_lease_is_inline(const struct pmud_lease *lease)
{
        return lease && pmud_lease_find(lease)->by_read == 0;
}

uint64_t pmud_lease_id(const struct pmud_lease *lease)
{
        return lease ? pmud_lease_find(lease)->ref.id : 0;
}

unsigned pmud_lease_counters(const struct pmud_lease *lease)
{
        return lease ? pmud_lease_find(lease)->n_counters : 0;
}

int pmud_lease_describe(const struct pmud_lease *lease, unsigned number, struct pmud_counter *ret)
{
        if (number >= pmud_lease_counters(lease))
                return -EINVAL;

        const struct lease_counter *counter = &pmud_lease_find(lease)->counters[number];
        return pmud_counter_describe(counter->published, counter->method, ret);
}

struct event_fds pmud_lease_events(struct pmud_lease *lease, unsigned number)
{
        const struct lease_counter *counter = &pmud_lease_find(lease)->counters[number];
        struct event_fds events = { .bias = counter->bias };

        for (; events.count < counter->n_parts; events.count++)
                events.fds[events.count] = counter->parts[events.count].fd;
        return events;
}
