/*
 * Random leases and feeds on an x86 board with two CPUs: pmud grants exactly what the kernel can run, and no
 * grant pushes an earlier one out.
 *
 * The judge is the root process. Before each request it moves to each CPU concerned, and really runs, as a
 * pinned group of its own, what would have to fit there beside the live feeds and the watchdog. The daemon
 * finds its answer in another way, from a group that never runs.
 */
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/cpus.h"
#include "tests/harness/leases.h"
#include "tests/harness/random.h"
#include "tests/harness/root.h"

#define STEPS 400
#define N_CPUS 2
#define N_THREADS 3 /* one on each CPU, and one that may run on both */
#define N_PLACES 6
#define LIST_MAX 5

#define NAMED(name, event)                                      \
        {                                                       \
                name, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event \
        }
#define CODE(code)                                 \
        {                                          \
                "r" #code, PERF_TYPE_RAW, 0x##code \
        }
#define LLC(name, operation, result)                                                       \
        {                                                                                  \
                name, PERF_TYPE_HW_CACHE,                                                  \
                        PERF_COUNT_HW_CACHE_LL | PERF_COUNT_HW_CACHE_OP_##operation << 8 | \
                                PERF_COUNT_HW_CACHE_RESULT_##result << 16                  \
        }

/* Between them they meet each kind of rule that the drivers have. No chip has them all. */
static const struct event {
        const char *name;
        uint32_t type;
        uint64_t config;
} events[] = {
        NAMED("cycles", CPU_CYCLES),
        NAMED("instructions", INSTRUCTIONS),
        NAMED("ref-cycles", REF_CPU_CYCLES),
        NAMED("branches", BRANCH_INSTRUCTIONS),
        NAMED("branch-misses", BRANCH_MISSES),
        /* Intel: three settings for two filter registers. */
        LLC("LLC-loads", READ, ACCESS),
        LLC("LLC-load-misses", READ, MISS),
        LLC("LLC-stores", WRITE, ACCESS),
        /* Intel: raw codes for the fixed counters. */
        CODE(c0),
        CODE(3c),
        CODE(300),
        CODE(13c),
        /* Intel: one general counter only, or the first four. */
        CODE(1c0),
        CODE(4a4),
        CODE(1d1),
        CODE(2d1),
        CODE(81d0),
        /* AMD: a pair of counters. */
        CODE(ff03),
};

struct list {
        unsigned count;
        unsigned char events[N_PLACES * LIST_MAX];
};

/* A place for a lease or a feed. */
static struct place {
        struct list list; /* empty while the place is free */
        unsigned thread;  /* of a lease; for a feed, the thread whose CPUs it counts on */
        struct pmud_lease *lease;
        struct pmud_feed *feed;
} places[N_PLACES];

static bool runs_on(unsigned thread, int cpu)
{
        return thread == N_CPUS || (int)thread == cpu;
}

static const char *names_of(const struct list *list)
{
        char names[512] = "";

        for (size_t i = 0, used = 0; i < list->count; i++)
                used += snprintf(names + used, sizeof(names) - used, "%s%s", i ? "," : "",
                                 events[list->events[i]].name);
        return text("%s", names);
}

struct trial {
        int cpu;
        struct list list;
        bool ran;
};

static uint32_t pmu_type_on(int cpu)
{
        static uint32_t efficient;

        if (board_counters_on(cpu) == board()->general)
                return PERF_TYPE_RAW;
        return efficient = efficient
                                   ?: strtoul(output_of("cat /sys/bus/event_source/devices/cpu_atom/type"),
                                              NULL, 10);
}

static void run_as_group(void *argument)
{
        struct trial *trial = argument;
        uint32_t pmu = pmu_type_on(trial->cpu);
        int fds[ARRAY_SIZE(trial->list.events)];
        unsigned opened = 0;

        move_to(0, trial->cpu);
        for (; opened < trial->list.count; opened++) {
                const struct event *event = &events[trial->list.events[opened]];
                bool raw = event->type == PERF_TYPE_RAW;
                struct perf_event_attr attr = {
                        .type = raw ? pmu : event->type,
                        .config = event->config | (raw || !board()->efficient ? 0 : (uint64_t)pmu << 32),
                        .pinned = opened == 0,
                        .disabled = opened == 0,
                        .exclude_kernel = 1,
                };

                if ((fds[opened] = open_perf_event(&attr, 0, -1, opened ? fds[0] : -1)) < 0)
                        break;
        }
        /* A pinned group that found no room reads as nothing. */
        trial->ran = opened == trial->list.count &&
                     (opened == 0 || (ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0) == 0 &&
                                      read(fds[0], &(uint64_t){ 0 }, sizeof(uint64_t)) > 0));
        while (opened > 0)
                close(fds[--opened]);
}

/* Whether the kernel runs `more` on that CPU together with the thread's leases. N_THREADS is no thread. */
static bool kernel_runs(const struct list *more, unsigned thread, int cpu)
{
        struct trial trial = { cpu, *more };

        for (const struct place *place = places; place < places + N_PLACES; place++)
                for (unsigned i = 0; place->lease && place->thread == thread && i < place->list.count; i++)
                        trial.list.events[trial.list.count++] = place->list.events[i];
        as_root(run_as_group, &trial, sizeof(trial));
        return trial.ran;
}

/* Feeds that want one event on one CPU share its counter. */
static struct list not_yet_fed(const struct list *wanted, int cpu)
{
        bool fed[ARRAY_SIZE(events)] = { false };
        struct list more = { 0 };

        for (const struct place *place = places; place < places + N_PLACES; place++)
                for (unsigned i = 0; place->feed && runs_on(place->thread, cpu) && i < place->list.count; i++)
                        fed[place->list.events[i]] = true;
        for (unsigned i = 0; i < wanted->count; i++)
                if (!fed[wanted->events[i]]) {
                        fed[wanted->events[i]] = true;
                        more.events[more.count++] = wanted->events[i];
                }
        return more;
}

static bool kernel_would_run(const struct place *wanted, bool feed)
{
        for (int cpu = 0; cpu < N_CPUS; cpu++) {
                struct list more = feed ? not_yet_fed(&wanted->list, cpu) : wanted->list;

                for (unsigned thread = 0; runs_on(wanted->thread, cpu) && thread < N_THREADS; thread++)
                        if ((feed ? runs_on(thread, cpu) : thread == wanted->thread) &&
                            !kernel_runs(&more, thread, cpu))
                                return false;
        }
        return true;
}

static struct worker {
        sem_t start, done;
        void (*task)(struct place *place);
        struct place *place;
} workers[N_THREADS];

static struct pmud_error error;

static void confine(unsigned thread)
{
        struct cpus cpus = { 0 };

        for (int cpu = 0; cpu < N_CPUS; cpu++)
                if (runs_on(thread, cpu))
                        pmud_cpus_add(&cpus, cpu);
        check_equal(pmud_cpus_set_affinity(&cpus, 0), 0);
}

static void *work(void *argument)
{
        struct worker *worker = argument;

        confine(worker - workers);
        while (sem_wait(&worker->start) == 0) {
                worker->task(worker->place);
                sem_post(&worker->done);
        }
        return NULL;
}

static void on_its_thread(void (*task)(struct place *), struct place *place)
{
        struct worker *worker = &workers[place->thread];

        worker->task = task;
        worker->place = place;
        sem_post(&worker->start);
        sem_wait(&worker->done);
}

static void open_lease(struct place *place)
{
        struct pmud_options options = patient_options(PMUD_NO_RECOVER);

        pmud_lease_open(&place->lease, names_of(&place->list), &options, &error);
}

static void open_feed(struct place *place)
{
        struct pmud_options options = patient_options(0);

        options.cpus = place->thread == N_CPUS ? NULL : text("%u", place->thread);
        options.interval_ms = 3600000;
        pmud_feed_open(&place->feed, names_of(&place->list), &options, &error);
}

/* With PMUD_NO_RECOVER, a lease that was pushed out at any time stays out. */
static void check_lease_never_lost(struct place *place)
{
        uint64_t values[LIST_MAX];

        for (int cpu = 0; cpu < N_CPUS; cpu++) {
                if (!runs_on(place->thread, cpu))
                        continue;
                move_to(0, cpu);
                if (pmud_read(place->lease, values) != 0)
                        fail("the lease of %s was pushed out on CPU %d", names_of(&place->list), cpu);
        }
        confine(place->thread);
}

static void vacate(struct place *place)
{
        uint64_t values[LIST_MAX];

        if (place->feed) {
                check_equal(pmud_feed_refresh(place->feed, NULL), 0);
                check_equal(pmud_feed_read(place->feed, values, NULL), 0);
        }
        pmud_feed_close(place->feed);
        pmud_lease_close(place->lease);
        *place = (struct place){ 0 };
}

static void grants_exactly_what_the_kernel_can_run(void)
{
        unsigned granted[2] = { 0 }, busy[2] = { 0 };
        pthread_t thread;

        for (struct worker *worker = workers; worker < workers + N_THREADS; worker++) {
                check(sem_init(&worker->start, 0, 0) == 0 && sem_init(&worker->done, 0, 0) == 0);
                check_equal(pthread_create(&thread, NULL, work, worker), 0);
        }

        for (unsigned step = 0; step < STEPS; step++) {
                struct place *place = &places[random_below(N_PLACES)];
                bool feed = random_below(3) == 0;

                vacate(place);
                place->thread = random_below(N_THREADS);
                for (unsigned n = 1 + random_below(feed ? 2 : LIST_MAX); n > 0; n--)
                        place->list.events[place->list.count++] = random_below(ARRAY_SIZE(events));

                bool would_run = kernel_would_run(place, feed);
                on_its_thread(feed ? open_feed : open_lease, place);
                if (would_run != (error.code == 0))
                        fail("step %u: the kernel %s run a %s of %s for thread %u, and pmud says: %s", step,
                             would_run ? "would" : "would not", feed ? "feed" : "lease",
                             names_of(&place->list), place->thread, error.code ? error.message : "granted");
                /* Those words mean that the ledger said yes, and only the kernel no. */
                if (strstr(error.message, "the kernel found no room") ||
                    strstr(error.message, "has no counter left"))
                        fail("step %u: the ledger admitted %s: %s", step, names_of(&place->list),
                             error.message);
                granted[feed] += error.code == 0;
                busy[feed] += error.code == -EBUSY;

                for (place = places; place < places + N_PLACES; place++)
                        if (place->lease)
                                on_its_thread(check_lease_never_lost, place);
        }
        note("leases: %u granted, %u busy; feeds: %u granted, %u busy", granted[0], busy[0], granted[1],
             busy[1]);
        check(granted[0] >= 30 && granted[1] >= 30 && busy[0] >= 10 && busy[1] >= 10);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = { CASE(grants_exactly_what_the_kernel_can_run, TWO_CPUS) };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
