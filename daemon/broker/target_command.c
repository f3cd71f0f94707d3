/*
 * A command's counters, for `pmuctl stat`. pmuctl forks, and the child asks for them just before it execs the
 * command. They start at that exec and follow every child. They are no lease: they are not pinned and not in
 * the ledger, so they yield to leases and feeds, and the kernel multiplexes them. The daemon keeps nothing of
 * them.
 */
#include "daemon/broker/pending.h"

static const struct holding_kind command_kind = { "command", sizeof(struct holding) };

static void start_at_exec(struct perf_event_attr *attr)
{
        attr->disabled = attr->inherit = attr->enable_on_exec = 1;
}

static int grant_command(struct pending *pending, int *fd, struct ties *ties, Pmud__Wire__Grant *grant,
                         struct frame *reply, struct pmud_error *error)
{
        struct holding *holding = pending->holding;
        const struct description *description = holding->description;
        /* The reply outlasts the holding, so it gets a copy of the names. */
        size_t size = sizeof(*description) + description->n_events * sizeof(description->events[0]);
        struct description *copy = pmud_frame_alloc(reply, size);

        if (leaders_thread_is_over(&pending->leaders, holding->pid, holding->target.tid))
                return pending_fail_thread_gone(error);
        if (!copy || !(grant->events = description_events(memcpy(copy, description, size), reply)))
                return pmud_fail_memory(error);
        grant->n_events = description->n_events;
        /*
         * An event that has a PMU and no kernel event here belongs to a socket. pmuctl reads it from a feed.
         */
        for (size_t i = 0; i < grant->n_events; i++)
                if (grant->events[i]->pmu && grant->events[i]->parts == 0)
                        PUT(grant->events[i], uncore, true);
        holding_grant(holding, pending->events);
        return 0;
}

const struct target_steps command_steps = {
        TARGET_COMMAND, &command_kind, PMUD_NO_INLINE, .adjust = start_at_exec, .grant = grant_command,
};
