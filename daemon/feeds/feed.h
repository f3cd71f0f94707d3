/*
 * A feed is one subscriber's page, and the inputs by which it sums shared shared_events. Each of its values
 * is a bias plus the raw values of its inputs, so a restarted daemon needs no more than what is saved when
 * the inputs change.
 */
#pragma once

#include "daemon/broker/holding.h"
#include "daemon/feeds/shared_event.h"
#include "daemon/host/page.h"

struct feeds {
        struct shared_events shared_events;
        LIST_HEAD(, feed) all;
        sd_event_source *timer;
        unsigned generation; /* of the machine that the inputs were made for */
        uint64_t n_samples;
};

/* What one counter counts on one PMU instance. */
struct feed_part {
        struct shared_key key; /* without a CPU */
        unsigned counter;
        bool per_package;
};

struct feed_input {
        struct shared_event *shared;
        unsigned counter;
        unsigned domain; /* n_domains for a socket that came later: it counts in the totals only */
};

struct feed {
        struct holding holding;
        struct feeds *feeds;
        LIST_ENTRY(feed) link;
        sd_event_source *end; /* after a restart, which ends connections, its process is watched instead */

        struct feed_part *parts;
        size_t n_parts;
        struct cpus cpus; /* empty for all */
        bool per_cpu;
        unsigned n_counters, snapshots;
        struct pmud_feed_domain *domains;
        unsigned n_domains;

        struct feed_input *inputs;
        size_t n_inputs;
        uint64_t *biases, *values; /* by domain, one more included, and counter */
        uint32_t gaps;
        bool lost;

        struct page page;
        uint32_t sequence;
        uint64_t interval_ns, due_ns, reopen_ns;
};

extern const struct holding_kind feed_kind;

/* NULL for a lease. */
static inline struct feed *feed_of(const struct holding *holding)
{
        return holding && holding->kind == &feed_kind ? (struct feed *)holding : NULL;
}

/* To be enlisted as a holding, and ended as one. */
struct feed *feed_new(struct feeds *feeds);
/* Once its counters and domains are known. */
int feed_allocate(struct feed *feed, const struct policy *policy, struct pmud_error *error);
/* Each may take a kernel event, which is charged as memory. */
int feed_charge_inputs(struct feed *feed, const struct policy *policy, size_t n_inputs,
                       struct pmud_error *error);
/* Makes its page, and returns the writable fd. */
int feed_make_page(struct feed *feed, const struct pmud_page_counter *counters, int *shared,
                   struct pmud_error *error);
/* With no description, it keeps the one that it has. */
int feed_save(struct feed *feed, Pmud__Wire__Holding *description);
void feed_restore(struct feeds *feeds, const Pmud__State__Saved *saved, struct saved_entry *saved_entry,
                  struct shared_event **shared_events, size_t n_shared_events);

/* Writes a sample from what its shared_events last read. It is good until a little after the next is due. */
void feed_publish(struct feed *feed);
