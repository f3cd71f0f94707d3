#include "daemon/feeds/sampler.h"
#include "daemon/feeds/inputs.h"

#define REOPEN_PAUSE_NS (100 * NS_PER_MS)
#define ACCURACY_US 1
#define SETTLE_US 1000

/* On a grid, so that feeds wake the daemon together and share their readings. */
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
                shared_event_read(feed->inputs[i].shared);
}

/* All at once, so that no feed's record names a dead shared for long. */
static void reopen_all(struct feeds *feeds)
{
        struct feed *feed;

        LIST_FOREACH(feed, &feeds->all, link)
                read_inputs(feed);
        feeds->shared_events.deaths = false;
        LIST_FOREACH(feed, &feeds->all, link)
                inputs_reopen(feed);
}

void sampler_catch_up(struct feeds *feeds)
{
        struct broker *broker = feeds->shared_events.broker;

        broker_refresh(broker);
        shared_events_begin_round(&feeds->shared_events);
        if (feeds->generation != broker->hardware.generation)
                shared_events_check_places(&feeds->shared_events);
        if (feeds->generation != broker->hardware.generation || feeds->shared_events.deaths)
                reopen_all(feeds);
        feeds->generation = broker->hardware.generation;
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
        if (feeds->shared_events.deaths)
                reopen_all(feeds);

        LIST_FOREACH(feed, &feeds->all, link) {
                if (feed->due_ns > now)
                        continue;
                if (feed->lost && feed->reopen_ns <= now) {
                        feed->reopen_ns = now + REOPEN_PAUSE_NS;
                        inputs_reopen(feed);
                }
                /*
                 * From the end of the work, so that a sampler which cannot keep up leaves time for
                 * requests.
                 */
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

unsigned sampler_hurry(struct feed *feed)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        uint64_t due = next_multiple(now, feed->holding.broker->policy.min_interval_ms * NS_PER_MS);

        if (due < feed->due_ns) {
                feed->due_ns = due;
                arm(feed->feeds);
        }
        return (due - now) / NS_PER_MS + 1;
}

static void restore(struct feeds *feeds, struct saved_entries *saved_entries)
{
        CLEANUP(freep)
        struct shared_event **shared_events = calloc(saved_entries->count + 1, sizeof(struct shared_event *));
        size_t n_shared_events = 0;

        /* A feed may be older than its shared_events. They come in the order of their stamps. */
        for (int pass = 0; shared_events && pass < 2; pass++)
                for (size_t i = 0; i < saved_entries->count; i++) {
                        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
                        struct saved_entry *saved_entry = &saved_entries->items[i];
                        const Pmud__State__Saved *saved =
                                saved_entry->key
                                        ? message_unpack(&arena, saved_entry->bytes, saved_entry->size)
                                        : NULL;

                        if (pass == 0 && saved && saved->source &&
                            (shared_events[n_shared_events] =
                                     shared_event_restore(&feeds->shared_events, saved->source, saved_entry)))
                                n_shared_events++;
                        else if (pass == 1 && saved && saved->feed && saved->holding)
                                feed_restore(feeds, saved, saved_entry, shared_events, n_shared_events);
                }
        while (n_shared_events > 0)
                shared_event_put(shared_events[--n_shared_events]);
}

int sampler_open(struct feeds *feeds, struct broker *broker, struct saved_entries *saved_entries)
{
        feeds->shared_events.broker = broker;

        int r = sd_event_add_time(broker->loop, &feeds->timer, CLOCK_MONOTONIC, UINT64_MAX, ACCURACY_US,
                                  on_timer, feeds);
        if (r < 0)
                return r;

        restore(feeds, saved_entries);
        if (!LIST_EMPTY(&feeds->all)) {
                /*
                 * Against a long life a recent death looks like drift. The first sample's reading
                 * shows it.
                 */
                sampler_catch_up(feeds);
                usleep(SETTLE_US);
        }
        arm(feeds);
        return 0;
}

void sampler_close(struct feeds *feeds)
{
        feeds->timer = sd_event_source_disable_unref(feeds->timer);
}
