/* The sampler reads the shared events and writes each feed's page. It is one timer, which runs only while
 * there are feeds. */
#include <sys/param.h>

#include "daemon/cpuwide/counting.h"
#include "daemon/cpuwide/feed.h"

#define REOPEN_PAUSE_NS (100 * NS_PER_MS)
#define REOPEN_DOUBLINGS 7U
#define ACCURACY_US 1
#define SETTLE_NS NS_PER_MS

/* Samples are due at multiples of their interval, so that feeds wake the daemon together and share their
 * readings. */
static uint64_t next_multiple(uint64_t now, uint64_t interval)
{
        return (now / interval + 1) * interval;
}

static void arm(struct feeds *feeds)
{
        uint64_t due = UINT64_MAX;
        const struct feed *feed;

        LIST_FOREACH(feed, &feeds->all, link)
                due = feed->due_ns < due ? feed->due_ns : due;
        sd_event_source_set_time(feeds->timer, due / 1000);
        sd_event_source_set_enabled(feeds->timer, LIST_EMPTY(&feeds->all) ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
}

static void read_inputs(const struct feed *feed)
{
        for (size_t i = 0; i < feed->n_inputs; i++)
                shared_event_read(feed->inputs[i].event);
}

static void read_all(struct feeds *feeds)
{
        const struct feed *feed;

        LIST_FOREACH(feed, &feeds->all, link)
                read_inputs(feed);
}

/* All feeds are reopened at once, so that no feed's saved record names a dead event for long. */
static void reopen_all(struct feeds *feeds)
{
        struct feed *feed;

        read_all(feeds);
        feeds->shared.deaths = false;
        LIST_FOREACH(feed, &feeds->all, link)
                inputs_reopen(feed);

        /* Read again, so that any gap that the opens caused counts now, and not in the next sample. */
        shared_events_begin_round(&feeds->shared);
        read_all(feeds);
}

void sampler_catch_up(struct feeds *feeds)
{
        struct broker *broker = feeds->shared.broker;

        broker_refresh(broker);
        shared_events_begin_round(&feeds->shared);
        if (feeds->generation != broker->hardware.generation)
                shared_events_check_cpus(&feeds->shared);
        if (feeds->generation != broker->hardware.generation || feeds->shared.deaths)
                reopen_all(feeds);
        feeds->generation = broker->hardware.generation;
        inputs_note_gaps(feeds);
}

static int on_timer(sd_event_source *timer, uint64_t usec, void *context)
{
        struct feeds *feeds = context;
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        struct feed *feed;

        feeds->n_samples++;
        sampler_catch_up(feeds);
        LIST_FOREACH(feed, &feeds->all, link)
                if (feed->due_ns <= now)
                        read_inputs(feed);
        if (feeds->shared.deaths)
                reopen_all(feeds);

        LIST_FOREACH(feed, &feeds->all, link)
                if (feed->due_ns <= now && feed->lost && feed->reopen_ns <= now) {
                        inputs_reopen(feed);
                        /* An open that fails may still give other feeds a gap, so the tries get rarer. */
                        feed->reopen_ns = now + (REOPEN_PAUSE_NS << MIN(feed->refusals, REOPEN_DOUBLINGS));
                }
        inputs_note_gaps(feeds);

        LIST_FOREACH(feed, &feeds->all, link) {
                if (feed->due_ns > now)
                        continue;
                /* Counted from the end of the work, so that a sampler which cannot keep up leaves time for
                 * requests. */
                feed->due_ns = next_multiple(clock_ns(CLOCK_MONOTONIC), feed->interval_ns);
                feed_publish(feed);
        }
        arm(feeds);
        return 0;
}

void sampler_start(struct feed *feed)
{
        feed->due_ns = next_multiple(clock_ns(CLOCK_MONOTONIC), feed->interval_ns);
        feed_publish(feed);
        arm(feed->feeds);
}

unsigned sampler_take_early(struct feed *feed)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        uint64_t due = next_multiple(now, feed->holding.broker->policy.min_interval_ms * NS_PER_MS);

        if (due < feed->due_ns) {
                feed->due_ns = due;
                arm(feed->feeds);
        }
        return (due - now) / NS_PER_MS + 1;
}

int feeds_open(struct broker *broker)
{
        if (!(broker->feeds = calloc(1, sizeof(*broker->feeds))))
                return -ENOMEM;
        broker->feeds->shared.broker = broker;
        return sd_event_add_time(broker->loop, &broker->feeds->timer, CLOCK_MONOTONIC, UINT64_MAX,
                                 ACCURACY_US, on_timer, broker->feeds);
}

void feeds_resume(struct broker *broker)
{
        struct feeds *feeds = broker->feeds;
        struct feed *feed;

        /* The events that no feed has taken up end here. */
        while (feeds->shared.n_restored > 0)
                shared_event_put(feeds->shared.restored[--feeds->shared.n_restored]);
        free(take_pointer(&feeds->shared.restored));

        /*
         * An event's saved reading may be days old, and over that time a recent stop would pass for the
         * clocks' drift. So each is read now, and the first sample, a moment later, shows whether it still
         * runs.
         */
        if (!LIST_EMPTY(&feeds->all))
                sampler_catch_up(feeds);
        LIST_FOREACH(feed, &feeds->all, link)
                feed->due_ns = clock_ns(CLOCK_MONOTONIC) + SETTLE_NS;
        arm(feeds);
}

void feeds_close(struct broker *broker)
{
        if (broker->feeds)
                sd_event_source_disable_unref(broker->feeds->timer);
        free(take_pointer(&broker->feeds));
}

void cpuwide_add_status(const struct broker *broker, Pmud__Wire__Status *status)
{
        const struct holding *holding;

        PUT(status, samples, broker->feeds->n_samples);
        PUT(status, kvm_guests, guests_need_counters(broker->hardware.machine));
        PUT(status, feed_counters, broker->feeds->shared.count);
        TAILQ_FOREACH(holding, &broker->holdings, link)
                for (size_t i = 0; counting_of(holding) && i < counting_of(holding)->n_groups; i++)
                        status->feed_counters += counting_of(holding)->groups[i]->n_fds;
}
