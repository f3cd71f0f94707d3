#include <string.h>

#include "base/arch/arch.h"
#include "daemon/feeds/feed.h"
#include "daemon/host/thread.h"

#define GRACE_NS NS_PER_S /* for a busy machine, or a restart */
#define CACHE_LINE 64
#define INPUT_BYTES 2048

struct feed_layout {
        size_t domains_at, samples_at[2], size;
};

static size_t line_up(size_t at)
{
        return (at + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static size_t n_values(const struct feed *feed)
{
        return (size_t)feed->n_counters * (1 + feed->n_domains);
}

/* The page says the same, but its subscriber may have written to it. */
static struct feed_layout layout_of(const struct feed *feed)
{
        size_t domains_at =
                sizeof(struct pmud_feed_page) + feed->n_counters * sizeof(struct pmud_page_counter);
        size_t first = line_up(domains_at + feed->n_domains * sizeof(struct pmud_feed_domain));
        size_t size = line_up(sizeof(struct pmud_feed_sample) + n_values(feed) * sizeof(uint64_t));

        return (struct feed_layout){ domains_at, { first, first + size }, first + 2 * size };
}

struct feed *feed_new(struct feeds *feeds)
{
        struct feed *feed = calloc(1, sizeof(*feed));

        if (feed) {
                feed->feeds = feeds;
                LIST_INSERT_HEAD(&feeds->all, feed, link);
        }
        return feed;
}

int feed_allocate(struct feed *feed, const struct policy *policy, struct pmud_error *error)
{
        int r = holding_charge(&feed->holding, policy, RESOURCE_FEEDS, page_round(layout_of(feed).size),
                               error);

        if (r < 0)
                return r;
        if (!(feed->biases = calloc(2 * n_values(feed) + 1, sizeof(uint64_t))))
                return pmud_fail_memory(error);
        feed->values = feed->biases + n_values(feed);
        return 0;
}

int feed_charge_inputs(struct feed *feed, const struct policy *policy, size_t n_inputs,
                       struct pmud_error *error)
{
        return charge_add(&feed->holding.charge, &feed->holding.broker->accounts, policy, feed->holding.uid,
                          RESOURCE_MEMORY, n_inputs * INPUT_BYTES, error);
}

int feed_make_page(struct feed *feed, const struct pmud_page_counter *counters, int *shared,
                   struct pmud_error *error)
{
        struct feed_layout layout = layout_of(feed);
        int own = -1, r = page_create(&feed->page, "pmud-feed", layout.size, &own, shared, error);

        if (r < 0)
                return r;

        struct pmud_feed_page *page = feed->page.data;
        page->ticks_by_clock = !pmud_arch_has_ticks();
        page->id = feed->holding.id;
        page->samples_at[0] = layout.samples_at[0];
        page->samples_at[1] = layout.samples_at[1];
        page->n_counters = feed->n_counters;
        page->n_domains = feed->n_domains;
        page->counters_at = sizeof(*page);
        page->counter_size = sizeof(*counters);
        page->domains_at = layout.domains_at;
        page->per_cpu = feed->per_cpu;
        memcpy(page + 1, counters, feed->n_counters * sizeof(*counters));
        memcpy((char *)page + layout.domains_at, feed->domains, feed->n_domains * sizeof(*feed->domains));
        return own;
}

static void write_sample(struct feed *feed, struct pmud_feed_sample header)
{
        struct pmud_feed_page *page = feed->page.data;
        struct pmud_feed_sample *sample =
                (void *)((char *)page + layout_of(feed).samples_at[(feed->sequence + 1) & 1]);
        uint64_t totals[PMUD_MAX_EVENTS] = { 0 };

        for (size_t i = 0; i < n_values(feed); i++)
                totals[i % feed->n_counters] += feed->values[i];
        header.breaks = feed->gaps;

        /* Whoever still reads this half must see the last move of the sequence first. */
        pmud_barrier_before_writing();
        *sample = header;
        memcpy(sample + 1, totals, feed->n_counters * sizeof(uint64_t));
        memcpy((uint64_t *)(sample + 1) + feed->n_counters, feed->values,
               (n_values(feed) - feed->n_counters) * sizeof(uint64_t));
        __atomic_store_n(&page->sequence, ++feed->sequence, __ATOMIC_RELEASE);
}

void feed_publish(struct feed *feed)
{
        uint64_t ticks = pmud_ticks(), now = clock_ns(CLOCK_MONOTONIC), ages = 0;
        uint64_t deadline_ns = (feed->due_ns > now ? feed->due_ns : now) + GRACE_NS;

        memcpy(feed->values, feed->biases, n_values(feed) * sizeof(uint64_t));
        for (const struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++) {
                feed->values[input->domain * feed->n_counters + input->counter] += input->shared->value;
                ages += now - input->shared->time_ns;
        }

        write_sample(feed, (struct pmud_feed_sample){
                                   .deadline = feed->lost ? 0
                                                          : ticks + (uint64_t)((double)(deadline_ns - now) *
                                                                               (double)pmud_ticks_hz() / 1e9),
                                   .deadline_ns = deadline_ns,
                                   /* The shared_events were read one after another, and the mean of their
                                      times gives the true rate. */
                                   .time_ns = now - (feed->n_inputs ? ages / feed->n_inputs : 0),
                                   .state = feed->lost ? PMUD_STATE_LOST : PMUD_STATE_LIVE,
                           });
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *description, struct frame *arena)
{
        const struct feed *feed = feed_of(holding);
        struct cpus cpus = { 0 };

        for (size_t i = 0; i < feed->n_inputs; i++)
                pmud_cpus_add(&cpus, feed->inputs[i].shared->key.cpu);
        description->cpus = message_cpus(arena, &cpus);
        description->state = feed->lost ? "lost" : "running";
        PUT(description, gaps, feed->gaps);
}

static int revoke_feed(struct holding *holding, struct pmud_error *error)
{
        write_sample(feed_of(holding), (struct pmud_feed_sample){ .state = PMUD_STATE_REVOKED });
        page_unmap(&feed_of(holding)->page);
        return 0;
}

static void free_feed(struct holding *holding)
{
        struct feed *feed = feed_of(holding);
        struct feeds *feeds = feed->feeds;

        /*
         * Unless the next daemon goes on with it, whoever still has the page learns at once that it is
         * over.
         */
        if (feed->page.data && holding->granted && !holding->broker->store.handed_on)
                write_sample(feed, (struct pmud_feed_sample){ .state = PMUD_STATE_LIVE });
        page_unmap(&feed->page);
        sd_event_source_disable_unref(feed->end);
        for (size_t i = 0; i < feed->n_inputs; i++)
                shared_event_put(feed->inputs[i].shared);
        LIST_REMOVE(feed, link);
        if (LIST_EMPTY(&feeds->all))
                sd_event_source_set_enabled(feeds->timer, SD_EVENT_OFF);

        free(feed->inputs);
        free(feed->biases);
        free(feed->domains);
        free(feed->parts);
        free(feed);
}

const struct holding_kind feed_kind = { "feed", describe, revoke_feed, free_feed };

static bool save_terms(const struct feed *feed, Pmud__State__Feed *saved, struct frame *arena)
{
        saved->n_parts = feed->n_parts;
        saved->n_domain_ids = saved->n_domain_counters = feed->n_domains;
        if (!(saved->parts = message_array(arena, &pmud__state__part__descriptor, feed->n_parts)) ||
            !(saved->domain_ids = pmud_frame_alloc(arena, 2 * sizeof(uint32_t) * feed->n_domains)) ||
            !(saved->cpus = message_cpus(arena, &feed->cpus)))
                return false;

        for (size_t i = 0; i < feed->n_parts; i++) {
                if (!(saved->parts[i]->encoding = pmud_frame_alloc(arena, sizeof(Pmud__State__Encoding))))
                        return false;
                shared_key_save(&feed->parts[i].key, saved->parts[i]->encoding);
                saved->parts[i]->counter = feed->parts[i].counter;
                PUT(saved->parts[i], per_package, feed->parts[i].per_package);
        }
        saved->domain_counters = saved->domain_ids + feed->n_domains;
        for (unsigned i = 0; i < feed->n_domains; i++) {
                saved->domain_ids[i] = feed->domains[i].id;
                saved->domain_counters[i] = feed->domains[i].counters;
        }
        PUT(saved, per_cpu, feed->per_cpu);
        PUT(saved, snapshots, feed->snapshots);
        return true;
}

int feed_save(struct feed *feed, Pmud__Wire__Holding *description)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        CLEANUP(pmud_frame_clear) struct frame old_arena = { 0 };
        const Pmud__State__Saved *old = record_unpack(&old_arena, &feed->holding.record);
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Feed terms = PMUD__STATE__FEED__INIT;

        if ((!description && !old) || !save_terms(feed, &terms, &arena) ||
            !(terms.taps = message_array(&arena, &pmud__state__tap__descriptor, feed->n_inputs)))
                return -ENOMEM;

        terms.n_taps = feed->n_inputs;
        for (size_t i = 0; i < feed->n_inputs; i++) {
                terms.taps[i]->source = feed->inputs[i].shared->stamp;
                terms.taps[i]->counter = feed->inputs[i].counter;
                terms.taps[i]->domain = feed->inputs[i].domain;
        }
        terms.biases = feed->biases;
        terms.n_biases = n_values(feed);
        PUT(&terms, breaks, feed->gaps);

        saved.holding = description ?: old->holding;
        saved.feed = &terms;
        PUT(&saved, token, feed->holding.token);
        return record_set(&feed->holding.broker->store, &feed->holding.record, &saved.base);
}

static int load_terms(struct feed *feed, const Pmud__State__Saved *saved)
{
        const Pmud__State__Feed *terms = saved->feed;

        feed->n_counters = saved->holding->n_events;
        feed->interval_ns = saved->holding->interval_ms * NS_PER_MS;
        feed->per_cpu = terms->per_cpu;
        feed->snapshots = terms->snapshots;
        feed->gaps = terms->breaks;
        feed->n_parts = terms->n_parts;
        feed->n_domains = terms->n_domain_ids;
        if (!feed->n_counters || !feed->interval_ns || terms->n_domain_counters != feed->n_domains ||
            terms->n_biases != n_values(feed) || pmud_cpus_parse(&feed->cpus, terms->cpus ?: "") < 0 ||
            !(feed->parts = calloc(feed->n_parts + 1, sizeof(*feed->parts))) ||
            !(feed->domains = calloc(feed->n_domains + 1, sizeof(*feed->domains))) ||
            feed_allocate(feed, NULL, NULL) < 0)
                return -EINVAL;

        for (size_t i = 0; i < feed->n_parts; i++) {
                shared_key_load(&feed->parts[i].key, terms->parts[i]->encoding);
                feed->parts[i].counter = terms->parts[i]->counter % feed->n_counters;
                feed->parts[i].per_package = terms->parts[i]->per_package;
        }
        for (unsigned i = 0; i < feed->n_domains; i++)
                feed->domains[i] =
                        (struct pmud_feed_domain){ (int32_t)terms->domain_ids[i], terms->domain_counters[i] };
        memcpy(feed->biases, terms->biases, terms->n_biases * sizeof(uint64_t));
        return 0;
}

static int compare_stamps(const void *stamp, const void *shared)
{
        uint64_t left = *(const uint64_t *)stamp, right = (*(struct shared_event *const *)shared)->stamp;

        return (left > right) - (left < right);
}

static int load_inputs(struct feed *feed, const Pmud__State__Feed *terms, struct shared_event **shared_events,
                       size_t n_shared_events)
{
        if (!(feed->inputs = calloc(terms->n_taps + 1, sizeof(*feed->inputs))))
                return -ENOMEM;

        for (size_t i = 0; i < terms->n_taps; i++) {
                const Pmud__State__Tap *input = terms->taps[i];
                struct shared_event **shared = bsearch(&input->source, shared_events, n_shared_events,
                                                       sizeof(struct shared_event *), compare_stamps);

                if (shared && input->counter < feed->n_counters && input->domain <= feed->n_domains) {
                        (*shared)->references++;
                        feed->inputs[feed->n_inputs++] =
                                (struct feed_input){ *shared, input->counter, input->domain };
                }
        }

        /*
         * The last daemon died between losing a shared and saving that, so its share of the values is
         * gone.
         */
        if (feed->n_inputs < terms->n_taps) {
                memset(feed->biases, 0, n_values(feed) * sizeof(uint64_t));
                feed->gaps++;
        }
        return feed_charge_inputs(feed, NULL, terms->n_taps, NULL);
}

static int on_process_end(sd_event_source *watch, int fd, uint32_t events, void *feed)
{
        holding_end(feed);
        return 0;
}

void feed_restore(struct feeds *feeds, const Pmud__State__Saved *saved, struct saved_entry *saved_entry,
                  struct shared_event **shared_events, size_t n_shared_events)
{
        struct broker *broker = feeds->shared_events.broker;
        struct feed *feed = feed_new(feeds);

        if (!feed)
                return;
        if (holding_restore(&feed->holding, &feed_kind, broker, saved) < 0 || load_terms(feed, saved) < 0 ||
            load_inputs(feed, saved->feed, shared_events, n_shared_events) < 0 || saved_entry->n_fds != 1 ||
            !page_is_ours(saved_entry->fds[0], layout_of(feed).size) ||
            page_map(&feed->page, saved_entry->fds[0], layout_of(feed).size, true, NULL) < 0 ||
            process_watch(broker->loop, &feed->end, feed->holding.pid, on_process_end, feed) < 0 ||
            record_adopt(&broker->store, &feed->holding.record, saved_entry) < 0) {
                holding_end(&feed->holding);
                return;
        }
        /* The one word that is read back: a false one can tear only its own subscriber's samples. */
        feed->sequence = PMUD_LOAD(((struct pmud_feed_page *)feed->page.data)->sequence);
}
