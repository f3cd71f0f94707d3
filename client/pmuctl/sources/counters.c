#include <math.h>

#include "client/pmuctl/sources/counters.h"
#include "client/pmuctl/verb.h"
#include "client/report/report.h"
#include "events/names/names.h"

/* Subscribes to the events as they were typed, since a name= term hides their text from the grant. */
int sockets_open(struct feed_delta *sockets, const struct command_counters *granted,
                 const struct stat_run *run, struct pmud_error *error)
{
        char uncore[EVENT_PICKED_MAX];
        unsigned wanted = 0;

        for (size_t i = 0; i < granted->n_events; i++)
                if (granted->events[i].flags & PMUD_COUNTS_UNCORE)
                        wanted |= 1U << granted->events[i].item % PMUD_MAX_EVENTS;
        if (!wanted)
                return 0;
        return event_list_pick(run->events, wanted, uncore, error)
                       ?: feed_delta_open(sockets, run->options->socket, uncore, NULL, error);
}

void sockets_advance(struct feed_delta *sockets)
{
        struct pmud_error error;

        if (sockets->feed && feed_delta_advance(sockets, &error) < 0)
                say("%s", error.message);
}

int add_rows(struct report *report, const struct target *target, const struct command_counters *granted,
             const struct count *counts, const struct feed_delta *sockets, const struct stat_run *run,
             struct pmud_error *error)
{
        struct row *own[PMUD_MAX_EVENTS] = { 0 };

        for (unsigned i = 0, in_feed = 0; i < granted->n_events; i++) {
                const struct pmud_page_counter *event = &granted->events[i];
                struct row row = { *target, named_counter_of(event), i, .elapsed_ns = run->elapsed_ns };

                if (event->parts == 0 && !sockets)
                        continue;
                if (event->flags & PMUD_COUNTS_UNCORE) {
                        if (in_feed == sockets->n_counters)
                                return pmud_fail_protocol(error);
                        if (feed_delta_report_sum(sockets, in_feed++, report) < 0)
                                return pmud_fail_memory(error);
                        continue;
                }
                if (event->parts == 0) {
                        row.target = (struct target){ TARGET_CLOCK };
                        row.count = run->ticks;
                        row.share = 1;
                } else if (counts) {
                        row.count = counts[i].value;
                        row.running_ns = counts[i].running;
                        row.share = count_share(&counts[i]);
                }
                own[i] = report_add(report, &row);
                if (!own[i])
                        return pmud_fail_memory(error);
        }
        rows_add_ratios(own, PMUD_MAX_EVENTS);
        return 0;
}
