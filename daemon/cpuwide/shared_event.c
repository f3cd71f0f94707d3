/*
 * The kernel events that feeds share. A "box" is one instance of an uncore PMU. Some drivers reset all the
 * counters of a box when one event is opened or closed (`resets_box`), which is a gap for the others.
 */
#include <search.h>
#include <sys/ioctl.h>

#include "base/array.h"
#include "daemon/cpuwide/feed.h"

/* The kernel times events by the scheduler's clock, which only nearly agrees with ours. */
#define LAG_ALLOWED_NS 100000
#define LAG_ALLOWED_PART 1000
#define SLEEP_NOTICED_NS (10 * NS_PER_MS)

_Static_assert(sizeof(struct shared_key) == 104, "a key has no padding");

static int compare_keys(const void *a, const void *b)
{
        return memcmp(a, b, sizeof(struct shared_key));
}

struct shared_event *shared_events_find(const struct shared_events *all, const struct shared_key *key)
{
        struct shared_event **found = tfind(key, &all->by_key, compare_keys);

        return found ? *found : NULL;
}

void shared_events_begin_round(struct shared_events *all)
{
        uint64_t before;

        /*
         * Only one of the two clocks counts a suspend. They are read again if a preemption came between them.
         */
        do {
                before = clock_ns(CLOCK_MONOTONIC);
                all->slept_ns = clock_ns(CLOCK_BOOTTIME) - before;
        } while (clock_ns(CLOCK_MONOTONIC) - before > SLEEP_NOTICED_NS / 2);
        all->round++;
}

/* Takes an fd that is open already. NULL without memory, or if there is such an event. */
static struct shared_event *shared_event_new(struct shared_events *all, const struct shared_key *key, int *fd)
{
        const struct pmu *pmu = machine_find_pmu(all->broker->hardware.machine, key->counter.pmu);
        struct shared_event *event = malloc(sizeof(*event)), **listed;

        if (!event)
                return NULL;
        *event = (struct shared_event){ .key = *key, .all = all, .references = 1 };
        if (!(listed = tsearch(event, &all->by_key, compare_keys)) || *listed != event) {
                free(event);
                return NULL;
        }

        event->fd = take_fd(fd);
        event->resets_box = pmu && pmu->resets_box;
        event->ceiling = pmu ? pmu->ceiling : 0;
        if (counter_is_physical(&key->counter, all->broker->hardware.machine))
                ledger_enter_feed(&all->broker->ledger, &event->claim, key->cpu,
                                  &event->key.counter.encoding);
        LIST_INSERT_HEAD(&all->live, event, link);
        all->count++;
        return event;
}

static void add_gap(struct shared_event *event)
{
        event->gaps++;
        event->all->gaps = true;
}

/* The CPU does not matter, since the driver moves all events of a box to the one CPU that reads it. */
static bool is_in_box(const struct shared_event *event, const struct shared_key *key)
{
        return event->resets_box && strcmp(event->key.counter.pmu, key->counter.pmu) == 0;
}

/* The close of one event has stopped its whole box, and only the start of an event sets that going again. */
static void restart_box(struct shared_events *all, const struct shared_key *key)
{
        struct shared_event *other;

        LIST_FOREACH(other, &all->live, link)
                if (is_in_box(other, key)) {
                        ioctl(other->fd, PERF_EVENT_IOC_DISABLE, 0);
                        ioctl(other->fd, PERF_EVENT_IOC_ENABLE, 0);
                        add_gap(other);
                }
}

static void close_event(struct shared_event *event)
{
        struct store *store = &event->all->broker->store;

        if (event->fd < 0)
                return;
        record_free(store, &event->record);
        closep(&event->fd);
        ledger_leave_feed(&event->claim);
        tdelete(event, &event->all->by_key, compare_keys);
        LIST_REMOVE(event, link);
        event->all->count--;
        if (event->resets_box && !store->handed_on)
                restart_box(event->all, &event->key);
}

static void mark_dead(struct shared_event *event)
{
        event->all->deaths = true;
        add_gap(event);
        close_event(event);
}

void shared_event_put(struct shared_event *event)
{
        if (event && --event->references == 0) {
                close_event(event);
                free(event);
        }
}

/* Returns a negative errno, or for how long the event has not run since the last reading. */
static int64_t take_reading(struct shared_event *event)
{
        uint64_t least = clock_ns(CLOCK_MONOTONIC_RAW) - event->read_ns;
        struct perf_reading reading;
        int r = perf_read(event->fd, &reading);

        if (r < 0)
                return r;

        uint64_t ran = reading.running - event->running_ns;
        event->time_ns = clock_ns(CLOCK_MONOTONIC);
        event->read_ns = clock_ns(CLOCK_MONOTONIC_RAW);
        event->round = event->all->round;
        event->running_ns = reading.running;
        event->value = reading.value;
        least -= least / LAG_ALLOWED_PART;
        return least > ran ? (int64_t)(least - ran) : 0;
}

static bool is_running(struct shared_event *event)
{
        uint64_t before = event->running_ns;

        return take_reading(event) >= 0 && event->running_ns > before;
}

/* False if the event cannot go on. */
static bool update(struct shared_event *event)
{
        /* A suspend may reset a counter, and the kernel would take that for a wrap, so the event is not read
         * again. */
        if (event->all->slept_ns > event->slept_ns + SLEEP_NOTICED_NS)
                return false;

        int64_t lag = take_reading(event);
        if (lag > LAG_ALLOWED_NS) {
                add_gap(event);
                if (!is_running(event))
                        return false;
        }
        /* A counter with a ceiling is replaced at half of it, which leaves room for the longest interval. */
        return lag >= 0 && (!event->ceiling || event->value < event->ceiling / 2);
}

void shared_event_read(struct shared_event *event)
{
        if (event->fd >= 0 && event->round != event->all->round && !update(event))
                mark_dead(event);
}

void shared_events_check_cpus(struct shared_events *all)
{
        for (struct shared_event *event = LIST_FIRST(&all->live), *next; event; event = next) {
                struct cpus cpus = counter_cpus(&event->key.counter, all->broker->hardware.machine);

                next = LIST_NEXT(event, link);
                if (!pmud_cpus_has(&cpus, event->key.cpu)) {
                        shared_event_read(event);
                        mark_dead(event);
                }
        }
}

/* Reads the box's events. What they have gained since just before a reset is false. */
static void read_box(struct shared_events *all, const struct shared_key *key, bool was_reset)
{
        for (struct shared_event *event = LIST_FIRST(&all->live), *next; event; event = next) {
                uint64_t before = event->value;

                next = LIST_NEXT(event, link);
                if (!is_in_box(event, key))
                        continue;

                bool alive = update(event);
                if (was_reset) {
                        event->false_counts += event->value - before;
                        add_gap(event);
                }
                if (!alive)
                        mark_dead(event);
        }
}

static int open_event(struct shared_events *all, const struct shared_key *key)
{
        const struct pmu *pmu = machine_find_pmu(all->broker->hardware.machine, key->counter.pmu);
        struct perf_event_attr attr = encoding_attr(&key->counter.encoding);

        attr.pinned = 1;
        if (!pmu || !pmu->resets_box)
                return perf_open(&attr, -1, key->cpu, -1);

        /* The driver resets the box even if the open then fails. */
        read_box(all, key, false);
        int fd = perf_open(&attr, -1, key->cpu, -1);
        read_box(all, key, true);
        return fd;
}

static void save(struct shared_event *event)
{
        Pmud__State__Record record = PMUD__STATE__RECORD__INIT;
        Pmud__State__SharedEvent saved = PMUD__STATE__SHARED_EVENT__INIT;

        saved.stamp = event->stamp;
        saved.key = BYTES(&event->key, 1);
        saved.read_ns = event->read_ns;
        saved.running_ns = event->running_ns;
        saved.slept_ns = event->slept_ns;
        record.shared_event = &saved;
        record_save(&event->all->broker->store, &event->record, STORE_NO_USER, &record.base, &event->fd, 1);
}

int shared_event_get(struct shared_event **ret, struct shared_events *all, const struct shared_key *key)
{
        struct shared_event *event = shared_events_find(all, key);

        if (event) {
                event->references++;
                *ret = event;
                return 0;
        }

        CLEANUP(closep) int fd = open_event(all, key);
        if (fd < 0)
                return fd == -ENOSPC ? -EBUSY : fd;
        if (!(event = shared_event_new(all, key, &fd)))
                return -ENOMEM;
        event->stamp = broker_stamp(all->broker);
        event->slept_ns = all->slept_ns;

        /* A pinned event that found no counter opens all the same, and then reads as nothing. */
        int64_t r = take_reading(event);
        if (r < 0) {
                shared_event_put(event);
                return (int)r;
        }
        save(event);
        *ret = event;
        return 0;
}

void feeds_restore_event(struct broker *broker, const Pmud__State__Record *record, struct saved_entry *entry)
{
        const Pmud__State__SharedEvent *saved = record->shared_event;
        struct shared_events *all = &broker->feeds->shared;
        struct shared_key key;

        if (!saved || saved->key.len != sizeof(key) || entry->n_fds != 1)
                return;
        memcpy(&key, saved->key.data, sizeof(key));

        struct shared_event *event =
                key.cpu >= 0 && key.cpu < CPUS_MAX ? shared_event_new(all, &key, entry->fds) : NULL;
        struct shared_event **listed = event ? APPEND(all->restored, all->n_restored) : NULL;
        if (!listed) {
                shared_event_put(event);
                return;
        }
        *listed = event;
        event->stamp = saved->stamp;
        event->read_ns = saved->read_ns;
        event->running_ns = saved->running_ns;
        event->slept_ns = saved->slept_ns;
        record_adopt(&broker->store, &event->record, STORE_NO_USER, entry);
}

static int compare_stamps(const void *stamp, const void *event)
{
        return COMPARE(*(const uint64_t *)stamp, (*(struct shared_event *const *)event)->stamp);
}

struct shared_event *shared_events_find_restored(const struct shared_events *all, uint64_t stamp)
{
        struct shared_event **found = all->restored ? bsearch(&stamp, all->restored, all->n_restored,
                                                              sizeof(struct shared_event *), compare_stamps)
                                                    : NULL;

        return found ? *found : NULL;
}
