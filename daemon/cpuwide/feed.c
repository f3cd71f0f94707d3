/* A feed as a holding: from its request to its end, and its page. */
#include <string.h>

#include "base/arch/arch.h"
#include "daemon/cpuwide/feed.h"
#include "daemon/kernel/process.h"
#include "proto/page.h"

#define DEFAULT_INTERVAL_MS 100
#define INTERVAL_MAX_MS 3600000
#define LATE_ALLOWED_NS NS_PER_S /* how late a sample may be, on a busy machine or over a restart */

_Static_assert(sizeof(struct cpuwide_part) == 104, "a part is saved as it is");

static struct feed *feed_of(const struct holding *holding)
{
        return (struct feed *)holding;
}

static struct feed_page_layout layout_of(const struct feed *feed)
{
        return pmud_feed_page_layout(feed->n_counters, feed->n_domains);
}

/* Returns the page's writable fd. `shared` gets the subscriber's. */
static int make_page(struct feed *feed, int *shared, struct pmud_error *error)
{
        const struct pmud_page_counter *counters = feed->holding.description->events;
        struct feed_page_layout layout = layout_of(feed);
        int own = -1, r = page_create(&feed->page, "pmud-feed", layout.size, &own, shared, error);

        if (r < 0)
                return r;

        struct pmud_feed_page *page = feed->page.data;
        page->ticks_by_clock = !pmud_arch_has_ticks();
        page->id = feed->holding.id;
        page->n_counters = feed->n_counters;
        page->n_domains = feed->n_domains;
        page->per_cpu = feed->per_cpu;
        memcpy(page + 1, counters, feed->n_counters * sizeof(*counters));
        memcpy((char *)page + layout.domains_at, feed->domains, feed->n_domains * sizeof(*feed->domains));
        return own;
}

static void write_sample(struct feed *feed, struct pmud_feed_sample header)
{
        struct pmud_feed_page *page = feed->page.data;
        struct feed_page_layout layout = layout_of(feed);
        unsigned half = (feed->sequence + 1) & 1;
        struct pmud_feed_sample *sample = (void *)((char *)page + layout.samples_at[half]);
        uint64_t totals[PMUD_MAX_EVENTS] = { 0 };

        for (size_t i = 0; i < feed_n_values(feed); i++)
                totals[i % feed->n_counters] += feed->values[i];
        header.breaks = feed->gaps;

        /* A reader that is still in this half must see the sequence's last change before these writes. */
        pmud_barrier_before_writing();
        *sample = header;
        memcpy(sample + 1, totals, feed->n_counters * sizeof(uint64_t));
        memcpy((uint64_t *)(sample + 1) + feed->n_counters, feed->values,
               (feed_n_values(feed) - feed->n_counters) * sizeof(uint64_t));
        memcpy((char *)page + layout.states_at[half], feed->states, feed->n_domains * sizeof(*feed->states));
        __atomic_store_n(&page->sequence, ++feed->sequence, __ATOMIC_RELEASE);
}

void feed_publish(struct feed *feed)
{
        uint64_t ticks = pmud_ticks(), now = clock_ns(CLOCK_MONOTONIC), ages = 0;
        uint64_t deadline_ns = (feed->due_ns > now ? feed->due_ns : now) + LATE_ALLOWED_NS;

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

static void join_feeds(struct feed *feed)
{
        feed->feeds = feed->holding.broker->feeds;
        LIST_INSERT_HEAD(&feed->feeds->all, feed, link);
}

/* Charges for the page and makes room for the values, once the counters and domains are known. */
static int allocate(struct feed *feed, struct pmud_error *error)
{
        int r = holding_charge(&feed->holding, RESOURCE_MEMORY, page_round(layout_of(feed).size), error);

        if (r < 0)
                return r;
        if (!(feed->biases = calloc(2 * feed_n_values(feed) + 1, sizeof(uint64_t))) ||
            !(feed->states = calloc(feed->n_domains + 1, sizeof(*feed->states))))
                return pmud_fail_memory(error);
        feed->values = feed->biases + feed_n_values(feed);
        return 0;
}

/* Energy is known by the PMU and not by the event's name, so that no spelling gets round the policy. */
static bool measures_energy(const struct pmu *pmu)
{
        for (size_t i = 0; i < pmu->n_aliases; i++)
                if (pmu->aliases[i].unit && strcasecmp(pmu->aliases[i].unit, "Joules") == 0)
                        return true;
        return strncmp(pmu->name, "power", strlen("power")) == 0;
}

static int add_counter(struct feed *feed, const struct caller *caller, const struct event *event,
                       struct pmud_page_counter *counters, struct pmud_error *error)
{
        if (event->from_auto)
                return pmud_fail(error, -EINVAL, "bad-syntax",
                                 "auto is for threads and commands; name the events of a feed one by one");
        if (event->kind == EVENT_TICKS)
                return pmud_fail(
                        error, -EINVAL, "bad-syntax",
                        "ticks need no feed; call pmud_ticks, and take a sample's time from pmud_feed_read");

        for (size_t i = 0; i < event->n_parts; i++) {
                const struct pmu *pmu = event->parts[i].pmu;
                int r = pmu && measures_energy(pmu)
                                ? policy_require(caller->rights, RIGHT_ENERGY, event->name, error)
                                : 0;

                if (r == 0 && !pmu_is_shared(pmu))
                        r = policy_require(caller->rights, RIGHT_CPU_FEEDS, event->name, error);
                if (r < 0)
                        return r;
                feed->per_cpu &= !pmu_is_shared(pmu) && !event->per_package;
        }
        feed->snapshots |= (unsigned)event->snapshot << feed->n_counters;
        return cpuwide_add_event(&feed->holding, caller, event, feed->n_counters++, &feed->parts, counters,
                                 error);
}

static int take_options(struct feed *feed, const Pmud__Wire__Subscribe *request, struct pmud_error *error)
{
        const struct broker *broker = feed->holding.broker;
        uint64_t interval = request->interval_ms ?: DEFAULT_INTERVAL_MS,
                 least = broker->policy.min_interval_ms;

        if (interval > INTERVAL_MAX_MS)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "a feed's interval is at most %d ms; ask for a shorter one",
                                 INTERVAL_MAX_MS);
        /* Round up to a multiple of the policy's minimum, or two feeds together could sample more often. */
        feed->interval_ns = (interval + least - 1) / least * least * NS_PER_MS;

        feed->per_cpu = request->cpus && request->cpus[0];
        if (feed->per_cpu && strcmp(request->cpus, "all") == 0)
                feed->holding.target.cpus = broker->hardware.cores.online;
        return cpuwide_choose_cpus(&feed->holding, request->cpus, error);
}

static int open_feed(struct holding *holding, struct exchange *exchange)
{
        const Pmud__Wire__Subscribe *request = exchange->request->subscribe;
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        struct pmud_page_counter counters[PMUD_MAX_EVENTS] = { 0 };
        struct pmud_error *error = &exchange->error;
        struct feed *feed = feed_of(holding);
        int r = policy_require(exchange->caller.rights, RIGHT_FEEDS, NULL, error);

        if (r < 0)
                return r;
        sampler_catch_up(holding->broker->feeds);
        join_feeds(feed);
        if ((r = take_options(feed, request, error)) < 0 ||
            (r = cpuwide_parse(holding, request->events, &list, error)) < 0)
                return r;
        for (size_t i = 0; i < list.n_events; i++)
                if ((r = add_counter(feed, &exchange->caller, &list.events[i], counters, error)) < 0)
                        return r;
        if ((r = inputs_find_domains(feed, counters, error)) < 0 ||
            (r = holding_charge(holding, RESOURCE_FEEDS, 1, error)) < 0 || (r = allocate(feed, error)) < 0 ||
            (r = inputs_open(feed, &exchange->caller, counters, error)) < 0)
                return r;

        if (!exchange->dry_run)
                return holding_list(holding, request->label, counters, feed->n_counters, error);
        exchange->reply.method = "feed";
        return 0;
}

static int grant_feed(struct holding *holding, struct exchange *exchange)
{
        struct feed *feed = feed_of(holding);
        int shared = -1;
        CLEANUP(closep) int own = make_page(feed, &shared, &exchange->error);

        if (own < 0)
                return own;
        if (guests_lose_counters(&feed->parts, holding->broker->hardware.machine))
                holding->note = strdup(exchange->reply.warning = GUESTS_WARNING);
        sampler_start(feed);
        holding_save(holding, &own, 1);
        holding_bind(holding, exchange);
        exchange_add_fd(exchange, shared);
        inputs_note_gaps(feed->feeds);
        return 0;
}

static int serve(struct holding *holding, struct exchange *exchange)
{
        if (exchange->request->body_case != PMUD__WIRE__REQUEST__BODY_REFRESH)
                return holding_fail_request(holding, &exchange->error);
        PUT(&exchange->reply, retry_ms, sampler_take_early(feed_of(holding)));
        return 0;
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

        if (!feeds)
                return;
        /* Unless the next daemon goes on with the feed, a sample with no deadline tells readers that it is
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
        free(feed->parts.items);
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

static void list_counters(const struct holding *holding, struct exchange *exchange)
{
        const struct feed *feed = feed_of(holding);

        for (const struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++) {
                const struct shared_key *key = &input->event->key;
                Pmud__Wire__Counter row =
                        holding_counter_row(holding, &exchange->caller, key->counter.pmu, input->number);
                struct cpus cpus = { 0 };

                PUT(&row, domain, machine_socket(holding->broker->hardware.machine, key->cpu));
                pmud_cpus_add(&cpus, key->cpu);
                if (!type_is_software(key->counter.encoding.type))
                        exchange_list_counter(exchange, &row, &cpus);
        }
}

static bool save(const struct holding *holding, Pmud__State__Record *record, struct frame *arena)
{
        Pmud__State__Feed *saved = record->feed = message_new(arena, &pmud__state__feed__descriptor);
        const struct feed *feed = feed_of(holding);

        if (!saved)
                return false;
        saved->interval_ns = feed->interval_ns;
        saved->per_cpu = feed->per_cpu;
        saved->snapshots = feed->snapshots;
        saved->gaps = feed->gaps;
        saved->parts = BYTES(feed->parts.items, feed->parts.count);
        saved->domains = BYTES(feed->domains, feed->n_domains);
        saved->biases = BYTES(feed->biases, feed_n_values(feed));
        return (saved->cpus = message_cpus(arena, &holding->target.cpus)) &&
               inputs_save(feed, &saved->inputs, arena);
}

/* NULL without memory, and for an empty field. */
static void *copy_field(ProtobufCBinaryData field)
{
        void *copy = field.len > 0 ? malloc(field.len) : NULL;

        return copy ? memcpy(copy, field.data, field.len) : NULL;
}

static bool restore_values(struct feed *feed, const Pmud__State__Feed *saved)
{
        feed->n_counters = feed->holding.description->n_events;
        feed->interval_ns = saved->interval_ns;
        feed->per_cpu = saved->per_cpu;
        feed->snapshots = saved->snapshots;
        feed->gaps = saved->gaps;
        feed->n_domains = saved->domains.len / sizeof(*feed->domains);
        if (!feed->interval_ns || saved->biases.len != feed_n_values(feed) * sizeof(uint64_t) ||
            pmud_cpus_parse(&feed->holding.target.cpus, saved->cpus) < 0 ||
            !(feed->parts.items = copy_field(saved->parts)) ||
            !(feed->domains = copy_field(saved->domains)) || allocate(feed, NULL) < 0)
                return false;

        feed->parts.count = saved->parts.len / sizeof(*feed->parts.items);
        PARTS_FOREACH(part, &feed->parts)
                if (part->number >= feed->n_counters)
                        return false;
        memcpy(feed->biases, saved->biases.data, saved->biases.len);
        return inputs_restore(feed, saved->inputs);
}

static int on_process_end(sd_event_source *source, int fd, uint32_t events, void *feed)
{
        holding_end(feed);
        return 0;
}

static bool restore(struct holding *holding, const Pmud__State__Record *record, struct saved_entry *entry)
{
        struct feed *feed = feed_of(holding);

        join_feeds(feed);
        if (!record->feed || entry->n_fds != 1 || !restore_values(feed, record->feed) ||
            !page_is_ours(entry->fds[0], layout_of(feed).size) ||
            page_map(&feed->page, entry->fds[0], layout_of(feed).size, true, NULL) < 0)
                return false;
        /* Which domains had the gaps is not saved, so the latest counts for all. */
        for (unsigned domain = 0; domain < feed->n_domains; domain++)
                feed->states[domain].breaks = feed->gaps;
        /* Only this is read back from a page. A false value can spoil only its own subscriber's samples. */
        feed->sequence = PMUD_LOAD(((struct pmud_feed_page *)feed->page.data)->sequence);
        return process_watch(holding->broker->loop, &feed->end, holding->pid, on_process_end, feed) == 0;
}

const struct holding_kind feed_kind = {
        .name = "feed",
        .size = sizeof(struct feed),
        .target = TARGET_CPUS,
        .resource = RESOURCE_FEEDS,
        .open = open_feed,
        .grant = grant_feed,
        .serve = serve,
        .revoke = revoke_feed,
        .clear = clear_feed,
        .describe = describe,
        .list_counters = list_counters,
        .save = save,
        .restore = restore,
};
