#include <search.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "daemon/feeds/source.h"
#include "daemon/host/perf.h"

/* The kernel times events by the scheduler's clock, which only nearly agrees with ours. */
#define LAG_ALLOWED_NS 100000
#define LAG_ALLOWED_PART 1000
#define SLEEP_NOTICED_NS (10 * NS_PER_MS)

_Static_assert(sizeof(struct source_key) == 104, "a key has no padding");

void source_key_make(struct source_key *key, const char *pmu, const struct perf_event_attr *attr)
{
        *key = (struct source_key){ .event = encoding_of(attr) };
        text_copy(key->pmu, sizeof(key->pmu), pmu);
}

void source_key_save(const struct source_key *key, Pmud__State__Encoding *encoding)
{
        message_save_encoding(encoding, key->pmu, &key->event);
}

void source_key_load(struct source_key *key, const Pmud__State__Encoding *encoding)
{
        *key = (struct source_key){ .event = message_load_encoding(encoding) };
        text_copy(key->pmu, sizeof(key->pmu), encoding->pmu);
}

bool source_key_takes_counter(const struct source_key *key, const struct broker *broker)
{
        struct perf_event_attr attr = encoding_attr(&key->event);

        return attr_takes_counter(&attr, machine_find_pmu(broker->hardware.machine, key->pmu));
}

struct cpus source_places(const struct machine *machine, const struct source_key *key)
{
        const struct pmu *pmu = machine_find_pmu(machine, key->pmu);
        struct cpus places = machine->online;

        if (key->event.type != PERF_TYPE_SOFTWARE)
                pmud_cpus_and(&places, pmu && pmu->has_type ? &pmu->cpus : &(struct cpus){ 0 });
        return places;
}

static int compare_keys(const void *a, const void *b)
{
        return memcmp(a, b, sizeof(struct source_key));
}

struct source *sources_find(const struct sources *sources, const struct source_key *key)
{
        struct source **found = tfind(key, &sources->by_key, compare_keys);

        return found ? *found : NULL;
}

void sources_begin_round(struct sources *sources)
{
        uint64_t before, slept, after;

        /* Until no preemption has come between the clocks. */
        do {
                before = clock_ns(CLOCK_MONOTONIC);
                slept = clock_ns(CLOCK_BOOTTIME) - before;
                after = clock_ns(CLOCK_MONOTONIC);
        } while (after - before > SLEEP_NOTICED_NS / 2);
        sources->slept_ns = slept;
        sources->round++;
}

static struct source *source_new(struct sources *sources, const struct source_key *key, int *fd)
{
        struct source *source = malloc(sizeof(*source)), **listed;

        if (!source)
                return NULL;
        *source = (struct source){ .key = *key, .sources = sources, .references = 1 };
        if (!(listed = tsearch(source, &sources->by_key, compare_keys)) || *listed != source) {
                free(source);
                return NULL;
        }

        source->fd = take_fd(fd);
        if (source_key_takes_counter(key, sources->broker))
                ledger_enter_feed(&sources->broker->ledger, &source->claim, key->cpu, &source->key.event);
        LIST_INSERT_HEAD(&sources->live, source, link);
        sources->count++;
        return source;
}

static void source_close(struct source *source)
{
        struct sources *sources = source->sources;

        if (source->fd < 0)
                return;
        /* The fd store's copy goes a little later, and the counter may be wanted at once. */
        if (source->record.key && sources->broker->store.active)
                ioctl(source->fd, PERF_EVENT_IOC_DISABLE, 0);
        record_free(&sources->broker->store, &source->record);
        closep(&source->fd);
        ledger_leave_feed(&source->claim);
        tdelete(source, &sources->by_key, compare_keys);
        LIST_REMOVE(source, link);
        sources->count--;
}

static void source_die(struct source *source)
{
        source->sources->deaths = true;
        source_close(source);
}

void source_put(struct source *source)
{
        if (source && --source->references == 0) {
                source_close(source);
                free(source);
        }
}

/* Returns a negative errno, or for how long the event has not run since the last reading. */
static int64_t take_reading(struct source *source)
{
        uint64_t least = clock_ns(CLOCK_MONOTONIC_RAW) - source->read_ns;
        struct perf_reading reading;
        int r = perf_read(source->fd, &reading);

        if (r < 0)
                return r;

        uint64_t ran = reading.running - source->running_ns;
        source->time_ns = clock_ns(CLOCK_MONOTONIC);
        source->read_ns = clock_ns(CLOCK_MONOTONIC_RAW);
        source->round = source->sources->round;
        source->running_ns = reading.running;
        source->value = reading.value;
        least -= least / LAG_ALLOWED_PART;
        return least > ran ? (int64_t)(least - ran) : 0;
}

void source_read(struct source *source)
{
        if (source->fd < 0 || source->round == source->sources->round)
                return;

        /* Suspend may reset a counter, and the kernel would take that for a wrap: so no last reading then. */
        if (source->sources->slept_ns > source->slept_ns + SLEEP_NOTICED_NS) {
                source_die(source);
                return;
        }

        int64_t lag = take_reading(source);
        if (lag < 0 || lag > LAG_ALLOWED_NS)
                source_die(source);
}

void sources_check_places(struct sources *sources)
{
        for (struct source *source = LIST_FIRST(&sources->live), *next; source; source = next) {
                struct cpus places = source_places(sources->broker->hardware.machine, &source->key);

                next = LIST_NEXT(source, link);
                if (!pmud_cpus_has(&places, source->key.cpu)) {
                        source_read(source);
                        source_die(source);
                }
        }
}

static int keep(struct source *source)
{
        struct store *store = &source->sources->broker->store;
        Pmud__State__Source description = PMUD__STATE__SOURCE__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Encoding encoding;

        source_key_save(&source->key, &encoding);
        description.stamp = source->stamp;
        description.encoding = &encoding;
        description.cpu = source->key.cpu;
        description.read_ns = source->read_ns;
        description.running_ns = source->running_ns;
        description.slept_ns = source->slept_ns;
        saved.source = &description;

        int r = record_set(store, &source->record, &saved.base);
        if (r == 0)
                record_keep(store, &source->record, &source->fd, 1);
        return r;
}

int source_get(struct source **ret, struct sources *sources, const struct source_key *key)
{
        struct source *source = sources_find(sources, key);
        struct perf_event_attr attr = encoding_attr(&key->event);

        attr.pinned = 1;
        if (source) {
                source->references++;
                *ret = source;
                return 0;
        }

        CLEANUP(closep) int fd = perf_open(&attr, -1, key->cpu, -1);
        if (fd < 0)
                return fd == -ENOSPC ? -EBUSY : fd;
        if (!(source = source_new(sources, key, &fd)))
                return -ENOMEM;
        source->stamp = broker_stamp(sources->broker);
        source->slept_ns = sources->slept_ns;

        /* A pinned event that found no counter opens all the same, and reads as nothing. */
        int64_t r = take_reading(source);
        if (r < 0 || (r = keep(source)) < 0) {
                source_put(source);
                return (int)r;
        }
        *ret = source;
        return 0;
}

struct source *source_restore(struct sources *sources, const Pmud__State__Source *saved, struct relic *relic)
{
        struct source *source;
        struct source_key key;

        source_key_load(&key, saved->encoding);
        key.cpu = (int32_t)saved->cpu;
        if (relic->n_fds != 1 || saved->cpu >= CPUS_MAX || !(source = source_new(sources, &key, relic->fds)))
                return NULL;

        source->stamp = saved->stamp;
        source->read_ns = saved->read_ns;
        source->running_ns = saved->running_ns;
        source->slept_ns = saved->slept_ns;
        if (record_adopt(&sources->broker->store, &source->record, relic) == 0)
                return source;
        source_put(source);
        return NULL;
}
