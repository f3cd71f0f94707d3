/*
 * A feed is one subscriber's page, and the kernel events that it sums. Its terms:
 *
 *   shared event  one pinned kernel event on one CPU, used by every feed that wants that counter there
 *   domain        a socket, or a CPU: the page has a value for each domain and counter, and the totals
 *   input         one of the feed's parts on one CPU: a reference to a shared event, and the value it adds to
 *   bias          what is added to a value's inputs, so that it starts at 0 and survives an event's
 * replacement round         one pass of the sampler, in which each shared event is read at most once
 *
 * A value is its bias plus its inputs' raw counts, so the feed has to be saved for a restart only when its
 * inputs change or have a gap.
 *
 * An event that has missed counts and runs again has had a "gap". It is kept, because an open is itself a
 * common cause of gaps in other events, so that replacing them might never end. An event that cannot go on is
 * "dead", and its feeds carry its last value over to a new one. A gap, or a missing input, spoils the totals
 * and its own domain. The other domains go on.
 */
#pragma once

#include "daemon/cpuwide/cpuwide.h"
#include "daemon/kernel/perf.h"

/* Compared as bytes. */
struct shared_key {
        struct pmud_counter_id counter;
        int32_t cpu, zero;
};

struct shared_event {
        struct shared_key key;
        LIST_ENTRY(shared_event) link;
        struct shared_events *all;
        unsigned references;
        uint64_t stamp; /* names it in the records of a restart */
        int fd;         /* -1 once it is dead */
        struct cpu_claim claim;
        struct record record;
        bool resets_box; /* these two are its PMU's */
        uint64_t ceiling;

        uint32_t gaps;
        uint64_t false_counts; /* how much of `value` comes from resets of its box */
        int balance;           /* 0, except while inputs_reopen() compares two lists of inputs */

        /*
         * The last reading, and when it was taken: by the feeds' clock, by the raw one, and in running time.
         */
        uint64_t value, round, time_ns, read_ns, running_ns;
        uint64_t slept_ns; /* how long the machine had been suspended in all when it was opened */
};

struct shared_events {
        struct broker *broker;
        LIST_HEAD(, shared_event) live;
        void *by_key;
        size_t count;
        uint64_t round, slept_ns;
        bool deaths; /* since the feeds' inputs were last reopened */
        bool gaps;   /* since the feeds last took note of them */

        /* During a restart: the events that have been restored, by rising stamp, each with a reference. */
        struct shared_event **restored;
        size_t n_restored;
};

struct feeds {
        struct shared_events shared;
        LIST_HEAD(, feed) all;
        sd_event_source *timer;
        unsigned generation; /* of the machine that the inputs were opened for */
        uint64_t n_samples;
};

struct feed_input {
        struct shared_event *event;
        unsigned number;
        unsigned domain; /* n_domains for a socket that came later: it counts in the totals only */

        /* The event's two counts of the same names, when the feed last looked at them. */
        uint32_t gaps;
        uint64_t false_counts;
};

struct feed {
        struct holding holding;
        struct feeds *feeds;
        LIST_ENTRY(feed) link;
        sd_event_source *end; /* after a restart, which ends connections, its process is watched instead */

        struct cpuwide_parts parts;
        bool per_cpu; /* the domains are CPUs */
        unsigned n_counters;
        unsigned snapshots; /* a bit for each counter that is a level, not a total */
        struct pmud_feed_domain *domains;
        unsigned n_domains;

        struct feed_input *inputs;
        size_t n_inputs;
        uint64_t *biases, *values; /* by domain and counter; the last row is for domain n_domains */
        uint32_t gaps;
        bool lost;                             /* an input is missing */
        struct pmud_feed_domain_state *states; /* by domain, with one for domain n_domains */

        struct page page;
        uint32_t sequence;
        uint64_t interval_ns, due_ns, reopen_ns;
        unsigned refusals; /* how many times in a row the kernel has refused to reopen an input */
};

static inline size_t feed_n_values(const struct feed *feed)
{
        return (size_t)feed->n_counters * (1 + feed->n_domains);
}

/* Writes a sample from what the inputs last read. It is valid until a little after the next is due. */
void feed_publish(struct feed *feed);

/* Fixes a new feed's domains. `counters` has the names for messages. */
int inputs_find_domains(struct feed *feed, const struct pmud_page_counter *counters,
                        struct pmud_error *error);
/* Opens a new feed's inputs: all of them, or an error. Its values start at 0. */
int inputs_open(struct feed *feed, const struct caller *caller, const struct pmud_page_counter *counters,
                struct pmud_error *error);
/* Replaces dead events and follows hotplug. A change is a gap in its domain; a missing input loses it. */
void inputs_reopen(struct feed *feed);
/*
 * Passes the shared events' gaps on to all feeds. It is due after events were read, opened or closed, and
 * before any feed is published.
 */
void inputs_note_gaps(struct feeds *feeds);
/* The inputs as a field of the feed's record, and back. */
bool inputs_save(const struct feed *feed, ProtobufCBinaryData *saved, struct frame *arena);
bool inputs_restore(struct feed *feed, ProtobufCBinaryData saved);

/* Brings the machine and every feed's inputs up to date, and begins a round. */
void sampler_catch_up(struct feeds *feeds);
/* Publishes a new feed's first sample, and schedules the next. */
void sampler_start(struct feed *feed);
/* Has the next sample taken as soon as the policy allows. Returns the milliseconds until then. */
unsigned sampler_take_early(struct feed *feed);

void shared_events_begin_round(struct shared_events *all);
struct shared_event *shared_events_find(const struct shared_events *all, const struct shared_key *key);
/* NULL if no event with that stamp has been restored. */
struct shared_event *shared_events_find_restored(const struct shared_events *all, uint64_t stamp);
/* Ends the events on CPUs that no longer read for their PMU. */
void shared_events_check_cpus(struct shared_events *all);
/* A reference, to a new event if there is none. -EBUSY if the kernel has no counter for it. */
int shared_event_get(struct shared_event **ret, struct shared_events *all, const struct shared_key *key);
void shared_event_put(struct shared_event *event);
void shared_event_read(struct shared_event *event);
