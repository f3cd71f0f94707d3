#include <search.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "daemon/feeds/shared_event.h"
#include "daemon/host/perf.h"

/* The kernel times events by the scheduler's clock, which only nearly agrees with ours. */
#define LAG_ALLOWED_NS 100000
#define LAG_ALLOWED_PART 1000
#define SLEEP_NOTICED_NS (10 * NS_PER_MS)

_Static_assert(sizeof(struct shared_key) == 104, "a key has no padding");

void shared_key_make(struct shared_key *key, const char *pmu, const struct perf_event_attr *attr)
{
        *key = (struct shared_key){ .event = encoding_of(attr) };
        text_copy(key->pmu, sizeof(key->pmu), pmu);
}

void shared_key_save(const struct shared_key *key, Pmud__State__Encoding *encoding)
{
        message_save_encoding(encoding, key->pmu, &key->event);
}

void shared_key_load(struct shared_key *key, const Pmud__State__Encoding *encoding)
{
        *key = (struct shared_key){ .event = message_load_encoding(encoding) };
        text_copy(key->pmu, sizeof(key->pmu), encoding->pmu);
}

bool shared_key_takes_counter(const struct shared_key *key, const struct broker *broker)
{
        struct perf_event_attr attr = encoding_attr(&key->event);

        return attr_takes_counter(&attr, machine_find_pmu(broker->hardware.machine, key->pmu));
}

struct cpus shared_event_places(const struct machine *machine, const struct shared_key *key)
{
        const struct pmu *pmu = machine_find_pmu(machine, key->pmu);
        struct cpus places = machine->online;

        if (key->event.type != PERF_TYPE_SOFTWARE)
                pmud_cpus_and(&places, pmu && pmu->has_type ? &pmu->cpus : &(struct cpus){ 0 });
        return places;
}

static int compare_keys(const void *a, const void *b)
{
        return memcmp(a, b, sizeof(struct shared_key));
}

struct shared_event *shared_events_find(const struct shared_events *shared_events,
                                        const struct shared_key *key)
{
        struct shared_event **found = tfind(key, &shared_events->by_key, compare_keys);

        return found ? *found : NULL;
}

void shared_events_begin_round(struct shared_events *shared_events)
{
        uint64_t before, slept, after;

        /* Until no preemption has come between the clocks. */
        do {
                before = clock_ns(CLOCK_MONOTONIC);
                slept = clock_ns(CLOCK_BOOTTIME) - before;
                after = clock_ns(CLOCK_MONOTONIC);
        } while (after - before > SLEEP_NOTICED_NS / 2);
        shared_events->slept_ns = slept;
        shared_events->round++;
}

static struct shared_event *shared_event_new(struct shared_events *shared_events,
                                             const struct shared_key *key, int *fd)
{
        struct shared_event *shared = malloc(sizeof(*shared)), **listed;

        if (!shared)
                return NULL;
        *shared = (struct shared_event){ .key = *key, .shared_events = shared_events, .references = 1 };
        if (!(listed = tsearch(shared, &shared_events->by_key, compare_keys)) || *listed != shared) {
                free(shared);
                return NULL;
        }

        shared->fd = take_fd(fd);
        if (shared_key_takes_counter(key, shared_events->broker))
                ledger_enter_feed(&shared_events->broker->ledger, &shared->claim, key->cpu,
                                  &shared->key.event);
        LIST_INSERT_HEAD(&shared_events->live, shared, link);
        shared_events->count++;
        return shared;
}

static void shared_event_close(struct shared_event *shared)
{
        struct shared_events *shared_events = shared->shared_events;

        if (shared->fd < 0)
                return;
        /* The fd store's copy goes a little later, and the counter may be wanted at once. */
        if (shared->record.key && shared_events->broker->store.active)
                ioctl(shared->fd, PERF_EVENT_IOC_DISABLE, 0);
        record_free(&shared_events->broker->store, &shared->record);
        closep(&shared->fd);
        ledger_leave_feed(&shared->claim);
        tdelete(shared, &shared_events->by_key, compare_keys);
        LIST_REMOVE(shared, link);
        shared_events->count--;
}

static void shared_event_die(struct shared_event *shared)
{
        shared->shared_events->deaths = true;
        shared_event_close(shared);
}

void shared_event_put(struct shared_event *shared)
{
        if (shared && --shared->references == 0) {
                shared_event_close(shared);
                free(shared);
        }
}

/* Returns a negative errno, or for how long the event has not run since the last reading. */
static int64_t take_reading(struct shared_event *shared)
{
        uint64_t least = clock_ns(CLOCK_MONOTONIC_RAW) - shared->read_ns;
        struct perf_reading reading;
        int r = perf_read(shared->fd, &reading);

        if (r < 0)
                return r;

        uint64_t ran = reading.running - shared->running_ns;
        shared->time_ns = clock_ns(CLOCK_MONOTONIC);
        shared->read_ns = clock_ns(CLOCK_MONOTONIC_RAW);
        shared->round = shared->shared_events->round;
        shared->running_ns = reading.running;
        shared->value = reading.value;
        least -= least / LAG_ALLOWED_PART;
        return least > ran ? (int64_t)(least - ran) : 0;
}

void shared_event_read(struct shared_event *shared)
{
        if (shared->fd < 0 || shared->round == shared->shared_events->round)
                return;

        /* Suspend may reset a counter, and the kernel would take that for a wrap: so no last reading then. */
        if (shared->shared_events->slept_ns > shared->slept_ns + SLEEP_NOTICED_NS) {
                shared_event_die(shared);
                return;
        }

        int64_t lag = take_reading(shared);
        if (lag < 0 || lag > LAG_ALLOWED_NS)
                shared_event_die(shared);
}

void shared_events_check_places(struct shared_events *shared_events)
{
        for (struct shared_event *shared = LIST_FIRST(&shared_events->live), *next; shared; shared = next) {
                struct cpus places =
                        shared_event_places(shared_events->broker->hardware.machine, &shared->key);

                next = LIST_NEXT(shared, link);
                if (!pmud_cpus_has(&places, shared->key.cpu)) {
                        shared_event_read(shared);
                        shared_event_die(shared);
                }
        }
}

static int keep(struct shared_event *shared)
{
        struct store *store = &shared->shared_events->broker->store;
        Pmud__State__Source description = PMUD__STATE__SOURCE__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Encoding encoding;

        shared_key_save(&shared->key, &encoding);
        description.stamp = shared->stamp;
        description.encoding = &encoding;
        description.cpu = shared->key.cpu;
        description.read_ns = shared->read_ns;
        description.running_ns = shared->running_ns;
        description.slept_ns = shared->slept_ns;
        saved.source = &description;

        int r = record_set(store, &shared->record, &saved.base);
        if (r == 0)
                record_keep(store, &shared->record, &shared->fd, 1);
        return r;
}

int shared_event_get(struct shared_event **ret, struct shared_events *shared_events,
                     const struct shared_key *key)
{
        struct shared_event *shared = shared_events_find(shared_events, key);
        struct perf_event_attr attr = encoding_attr(&key->event);

        attr.pinned = 1;
        if (shared) {
                shared->references++;
                *ret = shared;
                return 0;
        }

        CLEANUP(closep) int fd = perf_open(&attr, -1, key->cpu, -1);
        if (fd < 0)
                return fd == -ENOSPC ? -EBUSY : fd;
        if (!(shared = shared_event_new(shared_events, key, &fd)))
                return -ENOMEM;
        shared->stamp = broker_stamp(shared_events->broker);
        shared->slept_ns = shared_events->slept_ns;

        /* A pinned event that found no counter opens all the same, and reads as nothing. */
        int64_t r = take_reading(shared);
        if (r < 0 || (r = keep(shared)) < 0) {
                shared_event_put(shared);
                return (int)r;
        }
        *ret = shared;
        return 0;
}

struct shared_event *shared_event_restore(struct shared_events *shared_events,
                                          const Pmud__State__Source *saved, struct saved_entry *saved_entry)
{
        struct shared_event *shared;
        struct shared_key key;

        shared_key_load(&key, saved->encoding);
        key.cpu = (int32_t)saved->cpu;
        if (saved_entry->n_fds != 1 || saved->cpu >= CPUS_MAX ||
            !(shared = shared_event_new(shared_events, &key, saved_entry->fds)))
                return NULL;

        shared->stamp = saved->stamp;
        shared->read_ns = saved->read_ns;
        shared->running_ns = saved->running_ns;
        shared->slept_ns = saved->slept_ns;
        if (record_adopt(&shared_events->broker->store, &shared->record, saved_entry) == 0)
                return shared;
        shared_event_put(shared);
        return NULL;
}
