/*
 * A feed is one subscriber's page, and the shared events that it sums. Its terms:
 *
 *   part     what one of its counters counts on one PMU instance, such as one memory controller
 *   domain   a socket, or a CPU: the page has a value for each domain and counter, and the totals
 *   input    one part on one CPU: a reference to a shared event, and the value that it adds to
 *   bias     what is added to a value's inputs, so that it starts at 0 and survives an event's replacement
 *
 * A value is its bias plus its inputs' raw counts, so a restart needs only what is saved when the inputs
 * change or have a gap.
 *
 * A gap, or a missing input, spoils the totals and its own domain. The other domains go on.
 */
#pragma once

#include "daemon/cpuwide/shared_event.h"
#include "daemon/kernel/perf.h"
#include "daemon/store/holding.h"

struct feeds {
        struct shared_events shared;
        LIST_HEAD(, feed) all;
        sd_event_source *timer;
        unsigned generation; /* of the machine that the inputs were opened for */
        uint64_t n_samples;
};

struct feed_part {
        struct pmud_counter_id counter;
        unsigned number; /* of the feed's counter that it belongs to */
        bool per_package;
};

struct feed_input {
        struct shared_event *event;
        unsigned number;
        unsigned domain; /* n_domains for a socket that came later: it counts in the totals only */

        /* The event's, when the feed last took note of them. */
        uint32_t gaps;
        uint64_t false_counts;
};

struct feed {
        struct holding holding;
        struct feeds *feeds;
        LIST_ENTRY(feed) link;
        sd_event_source *end; /* after a restart, which ends connections, its process is watched instead */

        struct feed_part *parts;
        size_t n_parts;
        bool per_cpu; /* the domains are CPUs */
        unsigned n_counters;
        unsigned snapshots; /* a bit for each counter that is a level, not a total */
        struct pmud_feed_domain *domains;
        unsigned n_domains;

        struct feed_input *inputs;
        size_t n_inputs;
        uint64_t *biases, *values; /* by domain, one more included, and counter */
        uint32_t gaps;
        bool lost;                             /* an input is missing */
        struct pmud_feed_domain_state *states; /* by domain, one more included */

        struct page page;
        bool has_states; /* false for a page that version 1.0.0 made */
        uint32_t sequence;
        uint64_t interval_ns, due_ns, reopen_ns;
        unsigned refusals; /* how many times in a row the kernel has refused to reopen an input */
};

extern const struct holding_kind feed_kind;

/* NULL for any other holding. */
static inline struct feed *feed_of(const struct holding *holding)
{
        return holding && holding->kind == &feed_kind ? (struct feed *)holding : NULL;
}

static inline size_t feed_n_values(const struct feed *feed)
{
        return (size_t)feed->n_counters * (1 + feed->n_domains);
}

/* NULL without memory. It is ended as any holding. */
struct feed *feed_new(struct feeds *feeds, const struct caller *caller);
/* Charges for the feed and makes room for its values, once its counters and domains are known. */
int feed_allocate(struct feed *feed, const struct policy *policy, struct pmud_error *error);
/* Each input may take a kernel event, which is charged as memory. */
int feed_charge_inputs(struct feed *feed, const struct policy *policy, size_t n_inputs,
                       struct pmud_error *error);
/* Makes the page of a listed feed. Returns the writable fd; `shared` gets the subscriber's. */
int feed_make_page(struct feed *feed, int *shared, struct pmud_error *error);
/* Goes on with the page that an earlier daemon made. */
int feed_resume(struct feed *feed, int page);

/* Writes a sample from what the inputs last read. It is good until a little after the next is due. */
void feed_publish(struct feed *feed);
