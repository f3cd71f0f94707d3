#include <string.h>

#include "base/arch/arch.h"
#include "daemon/cpuwide/inputs.h"
#include "daemon/kernel/process.h"

#define GRACE_NS NS_PER_S /* for a busy machine, or a restart */
#define CACHE_LINE 64
#define INPUT_BYTES 2048

struct feed_layout {
        size_t domains_at, samples_at[2], states_at[2], size;
};

static size_t line_up(size_t at)
{
        return (at + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/*
 * The page has these offsets too, but the daemon trusts nothing there: its subscriber may have written to it.
 */
static struct feed_layout layout_of(const struct feed *feed)
{
        size_t domains_at =
                sizeof(struct pmud_feed_page) + feed->n_counters * sizeof(struct pmud_page_counter);
        size_t first = line_up(domains_at + feed->n_domains * sizeof(struct pmud_feed_domain));
        size_t size = line_up(sizeof(struct pmud_feed_sample) + feed_n_values(feed) * sizeof(uint64_t));
        size_t states_at = first + 2 * size;
        size_t states = line_up(sizeof(struct pmud_feed_states) + feed->n_domains * sizeof(*feed->states));

        return (struct feed_layout){
                domains_at, { first, first + size }, { states_at, states_at + states }, states_at + 2 * states
        };
}

struct feed *feed_new(struct feeds *feeds, const struct caller *caller)
{
        struct feed *feed = feed_of(holding_new(&feed_kind, feeds->shared.broker, caller));

        if (feed) {
                feed->feeds = feeds;
                feed->holding.target.kind = TARGET_CPUS;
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
        if (!(feed->biases = calloc(2 * feed_n_values(feed) + 1, sizeof(uint64_t))) ||
            !(feed->states = calloc(feed->n_domains + 1, sizeof(*feed->states))))
                return pmud_fail_memory(error);
        feed->values = feed->biases + feed_n_values(feed);
        return 0;
}

int feed_charge_inputs(struct feed *feed, const struct policy *policy, size_t n_inputs,
                       struct pmud_error *error)
{
        return charge_add(&feed->holding.charge, &feed->holding.broker->accounts, policy, feed->holding.uid,
                          RESOURCE_MEMORY, n_inputs * INPUT_BYTES, error);
}

int feed_make_page(struct feed *feed, int *shared, struct pmud_error *error)
{
        const struct pmud_page_counter *counters = feed->holding.description->events;
        struct feed_layout layout = layout_of(feed);
        int own = -1, r = page_create(&feed->page, "pmud-feed", layout.size, &own, shared, error);

        if (r < 0)
                return r;

        struct pmud_feed_page *page = feed->page.data;
        page->ticks_by_clock = !pmud_arch_has_ticks();
        page->id = feed->holding.id;
        page->samples_at[0] = layout.samples_at[0];
        page->samples_at[1] = layout.samples_at[1];
        page->states_at[0] = layout.states_at[0];
        page->states_at[1] = layout.states_at[1];
        feed->has_states = true;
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
        struct feed_layout layout = layout_of(feed);
        unsigned half = (feed->sequence + 1) & 1;
        struct pmud_feed_sample *sample = (void *)((char *)page + layout.samples_at[half]);
        uint64_t totals[PMUD_MAX_EVENTS] = { 0 };

        for (size_t i = 0; i < feed_n_values(feed); i++)
                totals[i % feed->n_counters] += feed->values[i];
        header.breaks = feed->gaps;

        /* Whoever still reads this half must see the last move of the sequence first. */
        pmud_barrier_before_writing();
        *sample = header;
        memcpy(sample + 1, totals, feed->n_counters * sizeof(uint64_t));
        memcpy((uint64_t *)(sample + 1) + feed->n_counters, feed->values,
               (feed_n_values(feed) - feed->n_counters) * sizeof(uint64_t));
        if (feed->has_states) {
                struct pmud_feed_states *states = (void *)((char *)page + layout.states_at[half]);

                states->deadline_ns = header.deadline_ns;
                memcpy(states + 1, feed->states, feed->n_domains * sizeof(*feed->states));
        }
        __atomic_store_n(&page->sequence, ++feed->sequence, __ATOMIC_RELEASE);
}

void feed_publish(struct feed *feed)
{
        uint64_t ticks = pmud_ticks(), now = clock_ns(CLOCK_MONOTONIC), ages = 0;
        uint64_t deadline_ns = (feed->due_ns > now ? feed->due_ns : now) + GRACE_NS;

        memcpy(feed->values, feed->biases, feed_n_values(feed) * sizeof(uint64_t));
        for (const struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++) {
                feed->values[input->domain * feed->n_counters + input->number] += input->event->value;
                ages += now - input->event->time_ns;
        }

        write_sample(feed, (struct pmud_feed_sample){
                                   .deadline = feed->lost ? 0
                                                          : ticks + (uint64_t)((double)(deadline_ns - now) *
                                                                               (double)pmud_ticks_hz() / 1e9),
                                   .deadline_ns = deadline_ns,
                                   /* The inputs were read one after another; the mean of their times gives
                                      the true rate. */
                                   .time_ns = now - (feed->n_inputs ? ages / feed->n_inputs : 0),
                                   .state = feed->lost ? PMUD_STATE_LOST : PMUD_STATE_LIVE,
                           });
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        const struct feed *feed = feed_of(holding);
        struct cpus cpus = { 0 };

        for (size_t i = 0; i < feed->n_inputs; i++)
                pmud_cpus_add(&cpus, feed->inputs[i].event->key.cpu);
        row->cpus = message_cpus(arena, &cpus);
        row->state = feed->lost ? "lost" : "running";
        PUT(row, gaps, feed->gaps);
        PUT(row, interval_ms, feed->interval_ns / NS_PER_MS);
}

static int revoke_feed(struct holding *holding, struct pmud_error *error)
{
        write_sample(feed_of(holding), (struct pmud_feed_sample){ .state = PMUD_STATE_REVOKED });
        page_unmap(&feed_of(holding)->page);
        return 0;
}

static void clear_feed(struct holding *holding)
{
        struct feed *feed = feed_of(holding);
        struct feeds *feeds = feed->feeds;

        /* Unless the next daemon goes on with the feed, whoever still has the page learns at once that it is
         * over. */
        if (feed->page.data && holding->granted && !holding->broker->store.handed_on)
                write_sample(feed, (struct pmud_feed_sample){ .state = PMUD_STATE_LIVE });
        page_unmap(&feed->page);
        sd_event_source_disable_unref(feed->end);
        for (size_t i = 0; i < feed->n_inputs; i++)
                shared_event_put(feed->inputs[i].event);
        LIST_REMOVE(feed, link);
        if (LIST_EMPTY(&feeds->all))
                sd_event_source_set_enabled(feeds->timer, SD_EVENT_OFF);

        inputs_note_gaps(feeds);

        free(feed->states);
        free(feed->inputs);
        free(feed->biases);
        free(feed->domains);
        free(feed->parts);
}

const struct holding_kind feed_kind = { "feed", sizeof(struct feed), describe, revoke_feed, clear_feed };

static int on_process_end(sd_event_source *source, int fd, uint32_t events, void *feed)
{
        holding_end(feed);
        return 0;
}

int feed_resume(struct feed *feed, int page)
{
        struct feed_layout layout = layout_of(feed);

        feed->has_states = page_is_ours(page, layout.size);

        size_t size = feed->has_states ? layout.size : layout.states_at[0];
        if (!page_is_ours(page, size) || page_map(&feed->page, page, size, true, NULL) < 0)
                return -EINVAL;
        /* Which domains had the gaps is not saved, so the latest counts for all. */
        for (unsigned domain = 0; domain < feed->n_domains; domain++)
                feed->states[domain].breaks = feed->gaps;
        /* This is the one word that is read back from a page. A false one can tear only its own subscriber's
         * samples. */
        feed->sequence = PMUD_LOAD(((struct pmud_feed_page *)feed->page.data)->sequence);
        return process_watch(feed->holding.broker->loop, &feed->end, feed->holding.pid, on_process_end, feed);
}
