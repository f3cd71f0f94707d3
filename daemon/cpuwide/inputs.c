/* Opens a feed's inputs on the CPUs where its parts are counted, and follows changes. */
#include <string.h>

#include "base/array.h"
#include "daemon/cpuwide/feed.h"

#define INPUTS_MAX 16384
#define INPUT_BYTES 2048 /* each may take a kernel event, which is charged as memory */
#define HOLDERS_NAMED 8

struct saved_input {
        uint64_t stamp; /* of its shared event */
        uint32_t number, domain;
};

/* An input that a feed should have on the machine as it is now. */
struct want {
        struct shared_key key;
        unsigned number, domain;
};

struct wants {
        struct want *items;
        size_t count;
};

static void wants_clear(struct wants *wants)
{
        free(wants->items);
}

static const struct machine *machine_of(const struct feed *feed)
{
        return feed->holding.broker->hardware.machine;
}

static bool any_in_package(const struct machine *machine, const struct cpus *cpus, int cpu, bool same_die)
{
        CPUS_FOREACH(other, cpus)
                if (machine_socket(machine, other) == machine_socket(machine, cpu) &&
                    (!same_die || machine_die(machine, other) == machine_die(machine, cpu)))
                        return true;
        return false;
}

/* The CPUs on which the feed has to read that part. */
static struct cpus places_of(const struct feed *feed, const struct cpuwide_part *part)
{
        const struct machine *machine = machine_of(feed);
        struct cpus all = counter_cpus(&part->counter, machine), places = { 0 };
        bool masked = pmu_is_shared(machine_find_pmu(machine, part->counter.pmu));

        CPUS_FOREACH(cpu, &all) {
                bool wanted = pmud_cpus_empty(&feed->holding.target.cpus) ||
                              pmud_cpus_has(&feed->holding.target.cpus, cpu) ||
                              ((masked || part->per_package) &&
                               any_in_package(machine, &feed->holding.target.cpus, cpu, false));

                if (wanted && !(part->per_package && !masked && any_in_package(machine, &places, cpu, true)))
                        pmud_cpus_add(&places, cpu);
        }
        return places;
}

static int domain_id(const struct feed *feed, int cpu)
{
        return feed->per_cpu ? cpu : machine_socket(machine_of(feed), cpu);
}

/* Where that id is among the domains, or would go. */
static unsigned domain_place(const struct feed *feed, int id)
{
        unsigned at = 0;

        while (at < feed->n_domains && feed->domains[at].id < id)
                at++;
        return at;
}

static unsigned domain_of(const struct feed *feed, int cpu)
{
        unsigned at = domain_place(feed, domain_id(feed, cpu));

        return at < feed->n_domains && feed->domains[at].id == domain_id(feed, cpu) ? at : feed->n_domains;
}

int inputs_find_domains(struct feed *feed, const struct pmud_page_counter *counters, struct pmud_error *error)
{
        unsigned placed = 0;
        size_t n_inputs = 0;

        if (!(feed->domains = calloc(pmud_cpus_count(&machine_of(feed)->online) + 1, sizeof(*feed->domains))))
                return pmud_fail_memory(error);

        PARTS_FOREACH(part, &feed->parts) {
                struct cpus places = places_of(feed, part);

                CPUS_FOREACH(cpu, &places) {
                        struct pmud_feed_domain *domain =
                                &feed->domains[domain_place(feed, domain_id(feed, cpu))];

                        if (domain_of(feed, cpu) == feed->n_domains) {
                                memmove(domain + 1, domain,
                                        (feed->domains + feed->n_domains++ - domain) * sizeof(*domain));
                                *domain = (struct pmud_feed_domain){ .id = domain_id(feed, cpu) };
                        }
                        domain->counters |= 1U << part->number;
                        placed |= 1U << part->number;
                        n_inputs++;
                }
        }

        for (unsigned counter = 0; counter < feed->n_counters; counter++)
                if (!(placed & 1U << counter))
                        return pmud_fail(
                                error, -EOPNOTSUPP, "no-such-counter",
                                "none of these CPUs can count \"%s\"; `pmuctl encode` shows which can",
                                counters[counter].name);
        if (n_inputs > INPUTS_MAX)
                return pmud_fail(
                        error, -E2BIG, "too-many-events",
                        "the feed would take %zu kernel events, and the limit is %d; name fewer events or CPUs",
                        n_inputs, INPUTS_MAX);
        return 0;
}

static int find_wants(const struct feed *feed, struct wants *wants)
{
        PARTS_FOREACH(part, &feed->parts) {
                struct cpus places = places_of(feed, part);

                CPUS_FOREACH(cpu, &places) {
                        struct want *want = APPEND(wants->items, wants->count);

                        if (!want)
                                return -ENOMEM;
                        *want = (struct want){ { part->counter, cpu }, part->number, domain_of(feed, cpu) };
                }
        }
        return 0;
}

static bool wanted_before(const struct wants *wants, const struct want *want)
{
        for (const struct want *other = wants->items; other < want; other++)
                if (other->key.cpu == want->key.cpu &&
                    memcmp(&other->key, &want->key, sizeof(want->key)) == 0)
                        return true;
        return false;
}

/* Asks the ledger for the events that no feed has yet. `counters` has the names, or is NULL as `error` is. */
static int admit_wants(const struct feed *feed, const struct caller *caller, const struct wants *wants,
                       const struct pmud_page_counter *counters, struct pmud_error *error)
{
        struct cpu_demands demands = { 0 };

        for (const struct want *want = wants->items; want < wants->items + wants->count; want++)
                if (counter_is_physical(&want->key.counter, machine_of(feed)) &&
                    !shared_events_find(&feed->feeds->shared, &want->key) && !wanted_before(wants, want))
                        cpu_demands_add(&demands, machine_of(feed), want->key.cpu, &want->key.counter,
                                        counters ? counters[want->number].name : NULL);
        return cpu_demands_admit(&demands, feed->holding.broker, caller, error);
}

static unsigned held_in_box(const struct feed *feed, const struct shared_key *box)
{
        unsigned count = 0;

        for (const struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++)
                count += input->event->key.cpu == box->cpu &&
                         strcmp(input->event->key.counter.pmu, box->counter.pmu) == 0;
        return count;
}

static int refuse_full(const struct feed *feed, const struct caller *caller, const struct shared_key *box,
                       const char *event, struct pmud_error *error)
{
        const struct feed *other;
        unsigned holders = 0;

        pmud_fail(error, -EBUSY, "busy", "%s has no counter left for \"%s\" on CPU %d: ", box->counter.pmu,
                  event, box->cpu);
        LIST_FOREACH(other, &feed->feeds->all, link) {
                unsigned count = held_in_box(other, box);

                if (count == 0 || holders++ >= HOLDERS_NAMED)
                        continue;
                pmud_error_append(error, holders > 1 ? ", %u by " : "%u held by ", count);
                if (other == feed)
                        pmud_error_append(error, "the events before it");
                else
                        holding_name(&other->holding, caller, error);
        }
        if (holders == 0)
                pmud_error_append(error, "they are held outside pmud");
        if (holders > HOLDERS_NAMED)
                pmud_error_append(error, " and more by %u other feeds", holders - HOLDERS_NAMED);
        pmud_error_append(error, "; ask for fewer events, or end a holder that `pmuctl counters` shows");
        return -EBUSY;
}

/* A snapshot event reports a level and not a total, so it has no bias. */
static void add_to_bias(struct feed *feed, const struct feed_input *input, uint64_t amount)
{
        if (!(feed->snapshots & 1U << input->number))
                feed->biases[input->domain * feed->n_counters + input->number] += amount;
}

/* From here on, the input adds what its event counts. */
static void start_input(struct feed *feed, struct feed_input *input)
{
        input->gaps = input->event->gaps;
        input->false_counts = input->event->false_counts;
        add_to_bias(feed, input, -input->event->value);
}

/* Moves what the input has truly counted into the bias. */
static void stop_input(struct feed *feed, const struct feed_input *input)
{
        add_to_bias(feed, input, input->event->value - (input->event->false_counts - input->false_counts));
}

static int add_input(struct feed *feed, const struct want *want)
{
        struct shared_events *all = &feed->feeds->shared;
        struct shared_event *shared = shared_events_find(all, &want->key);
        struct feed_input input = { NULL, want->number, want->domain };

        if (shared)
                shared_event_read(shared);

        int r = shared_event_get(&input.event, all, &want->key);
        if (r == 0)
                feed->inputs[feed->n_inputs++] = input;
        return r;
}

int inputs_open(struct feed *feed, const struct caller *caller, const struct pmud_page_counter *counters,
                struct pmud_error *error)
{
        CLEANUP(wants_clear) struct wants wants = { 0 };

        if (find_wants(feed, &wants) < 0 || !(feed->inputs = calloc(wants.count + 1, sizeof(*feed->inputs))))
                return pmud_fail_memory(error);

        int r = holding_charge(&feed->holding, RESOURCE_MEMORY, wants.count * INPUT_BYTES, error)
                        ?: admit_wants(feed, caller, &wants, counters, error);
        for (const struct want *want = wants.items; r == 0 && want < wants.items + wants.count; want++) {
                const char *event = counters[want->number].name;

                r = add_input(feed, want);
                if (r < 0)
                        return r == -EBUSY ? refuse_full(feed, caller, &want->key, event, error)
                                           : perf_fail(error, r, event, want->key.counter.pmu);
        }

        /* An open may upset the events that were opened before it, so counting starts after the last. */
        shared_events_begin_round(&feed->feeds->shared);
        for (struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++) {
                shared_event_read(input->event);
                start_input(feed, input);
        }
        return r;
}

static void mark_lost(struct feed *feed, unsigned domain)
{
        feed->states[domain].state = PMUD_STATE_LOST;
        feed->lost = true;
}

static void mark_uncovered_domains(struct feed *feed)
{
        for (unsigned domain = 0; domain < feed->n_domains; domain++) {
                uint32_t lacking = feed->domains[domain].counters;

                for (const struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs;
                     input++)
                        if (input->domain == domain)
                                lacking &= ~(1U << input->number);
                if (lacking)
                        mark_lost(feed, domain);
        }
}

/* Marks the input's domain as having a gap. commit_gap() then counts one gap for all that are marked. */
static void mark_gap(struct feed *feed, const struct feed_input *input)
{
        feed->states[input->domain].breaks = feed->gaps + 1;
}

static void commit_gap(struct feed *feed)
{
        for (unsigned domain = 0; domain <= feed->n_domains; domain++)
                if (feed->states[domain].breaks == feed->gaps + 1) {
                        feed->gaps++;
                        holding_save(&feed->holding, NULL, 0);
                        return;
                }
}

/* Marks the domains of the events that only one of the two lists has, or that had a gap meanwhile. */
static void mark_changes(struct feed *feed, const struct feed_input *old, size_t n_old)
{
        for (size_t i = 0; i < n_old; i++)
                old[i].event->balance--;
        for (size_t i = 0; i < feed->n_inputs; i++)
                feed->inputs[i].event->balance++;

        for (size_t i = 0; i < n_old + feed->n_inputs; i++) {
                const struct feed_input *input = i < n_old ? &old[i] : &feed->inputs[i - n_old];

                if (input->event->balance != 0 || input->gaps != input->event->gaps)
                        mark_gap(feed, input);
                input->event->balance = 0;
        }
}

void inputs_reopen(struct feed *feed)
{
        CLEANUP(wants_clear) struct wants wants = { 0 };
        struct feed_input *old = feed->inputs, *inputs = NULL;
        size_t n_old = feed->n_inputs;

        if (find_wants(feed, &wants) < 0 || !(inputs = calloc(wants.count + 1, sizeof(*inputs)))) {
                for (unsigned domain = 0; domain <= feed->n_domains; domain++)
                        mark_lost(feed, domain);
                return;
        }

        bool admitted = admit_wants(feed, &(struct caller){ 0 }, &wants, NULL, NULL) == 0;
        bool refused = false;
        feed->inputs = inputs;
        feed->n_inputs = 0;
        feed->lost = false;
        for (unsigned domain = 0; domain <= feed->n_domains; domain++)
                feed->states[domain].state = PMUD_STATE_LIVE;
        for (const struct want *want = wants.items; want < wants.items + wants.count; want++) {
                bool allowed = admitted || shared_events_find(&feed->feeds->shared, &want->key);

                if (!allowed || add_input(feed, want) < 0) {
                        mark_lost(feed, want->domain);
                        refused |= allowed;
                }
        }
        feed->refusals = refused ? feed->refusals + 1 : 0;
        mark_uncovered_domains(feed);

        /* No event is read between these two loops, so one that stays loses nothing. */
        for (size_t i = 0; i < n_old; i++)
                stop_input(feed, &old[i]);
        for (size_t i = 0; i < feed->n_inputs; i++)
                start_input(feed, &feed->inputs[i]);

        mark_changes(feed, old, n_old);
        for (size_t i = 0; i < n_old; i++)
                shared_event_put(old[i].event);
        free(old);
        commit_gap(feed);
}

void inputs_note_gaps(struct feeds *feeds)
{
        struct feed *feed;

        if (!feeds->shared.gaps)
                return;
        feeds->shared.gaps = false;
        LIST_FOREACH(feed, &feeds->all, link) {
                bool any = false;

                for (struct feed_input *input = feed->inputs; input < feed->inputs + feed->n_inputs; input++)
                        if (input->gaps != input->event->gaps) {
                                mark_gap(feed, input);
                                stop_input(feed, input);
                                start_input(feed, input);
                                any = true;
                        }
                if (any)
                        commit_gap(feed);
        }
}

bool inputs_save(const struct feed *feed, ProtobufCBinaryData *saved, struct frame *arena)
{
        struct saved_input *rows = pmud_frame_alloc(arena, (feed->n_inputs + 1) * sizeof(*rows));

        for (size_t i = 0; rows && i < feed->n_inputs; i++)
                rows[i] = (struct saved_input){ feed->inputs[i].event->stamp, feed->inputs[i].number,
                                                feed->inputs[i].domain };
        *saved = BYTES(rows, feed->n_inputs);
        return rows;
}

bool inputs_restore(struct feed *feed, ProtobufCBinaryData saved)
{
        struct saved_input row;
        size_t count = saved.len / sizeof(row);

        if (!(feed->inputs = calloc(count + 1, sizeof(*feed->inputs))))
                return false;
        for (size_t i = 0; i < count; i++) {
                memcpy(&row, saved.data + i * sizeof(row), sizeof(row));

                struct shared_event *event = shared_events_find_restored(&feed->feeds->shared, row.stamp);
                if (event && row.number < feed->n_counters && row.domain <= feed->n_domains) {
                        event->references++;
                        feed->inputs[feed->n_inputs++] = (struct feed_input){ event, row.number, row.domain };
                }
        }

        /* The last daemon lost an event and died before it saved that, so the event's counts are gone. */
        if (feed->n_inputs < count) {
                memset(feed->biases, 0, feed_n_values(feed) * sizeof(uint64_t));
                feed->gaps++;
        }
        return holding_charge(&feed->holding, RESOURCE_MEMORY, count * INPUT_BYTES, NULL) == 0;
}
