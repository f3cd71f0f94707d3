/*
 * What a read costs here. Each figure is the median of many short batches, so that an interrupt spoils
 * one.
 */
#include <string.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verbs/verbs.h"

#define BATCHES 51
#define BATCH_NS (NS_PER_MS / 2)
#define MOST_CALLS (1U << 24)
#define WAKES 8 /* in a batch of woken calls */
#define SLEEP_NS 20000

struct subject {
        struct pmud_lease *lease;
        struct pmud_region *region;
        uint64_t values[PMUD_MAX_EVENTS];
        bool failed;
};

typedef void batch(struct subject *subject, unsigned calls);

/* The loop is written out around each call, so that the call is inlined as in a user's program. */
#define DEFINE_BATCH(name, call)                                                   \
        static void name(struct subject *subject, unsigned calls)                  \
        {                                                                          \
                struct pmud_lease *lease __attribute__((unused)) = subject->lease; \
                uint64_t *values __attribute__((unused)) = subject->values;        \
                                                                                   \
                for (; calls > 0; calls--) {                                       \
                        int r = (call);                                            \
                                                                                   \
                        if (PMUD_UNLIKELY(r < 0))                                  \
                                subject->failed = true;                            \
                        PMUD_COMPILER_FENCE();                                     \
                }                                                                  \
        }

DEFINE_BATCH(batch_nothing, 0)
DEFINE_BATCH(batch_ticks, (values[0] = pmud_ticks(), 0))
DEFINE_BATCH(batch_clock, (values[0] = clock_ns(CLOCK_MONOTONIC), 0))
DEFINE_BATCH(batch_one, pmud_read_one(lease, 0, values))
DEFINE_BATCH(batch_all, pmud_read(lease, values))
DEFINE_BATCH(batch_ordered, pmud_read_ordered(lease, values))
DEFINE_BATCH(batch_region, (pmud_region_begin(subject->region), pmud_region_end(subject->region), 0))

static const struct column columns[] = {
        { "operation", "OPERATION" },
        { "events", "EVENTS" },
        { "method", "METHOD" },
        { "median_ns", "MEDIAN", COLUMN_RIGHT },
        { "min_ns", "LEAST", COLUMN_RIGHT },
};

static uint64_t time_batch(batch *run, struct subject *subject, unsigned calls)
{
        uint64_t start = clock_ns(CLOCK_MONOTONIC);

        run(subject, calls);
        return clock_ns(CLOCK_MONOTONIC) - start;
}

static void add_time(struct table *table, uint64_t batch_ns, unsigned calls)
{
        table_double(table, (double)batch_ns / calls);
        table_shown_as(table, "%.1f ns", (double)batch_ns / calls);
}

static void add_row(struct table *table, const char *operation, const char *events, const char *method,
                    uint64_t median_ns, uint64_t least_ns, unsigned calls)
{
        table_text(table, operation);
        table_text(table, events);
        table_text(table, method);
        add_time(table, median_ns, calls);
        add_time(table, least_ns, calls);
}

static void measure(struct table *table, const char *operation, batch *run, struct subject *subject,
                    const char *events, const char *method)
{
        uint64_t times[BATCHES];
        unsigned calls = 16;

        /* One long batch proves little: an interrupt may have fallen into it. */
        for (int long_ones = 0; long_ones < 2 && calls < MOST_CALLS;)
                if (time_batch(run, subject, calls) >= BATCH_NS)
                        long_ones++;
                else
                        calls *= 2;
        for (size_t i = 0; i < BATCHES; i++)
                times[i] = time_batch(run, subject, calls);
        qsort(times, BATCHES, sizeof(times[0]), compare_uint64);
        add_row(table, operation, events, method, times[BATCHES / 2], times[0], calls);
}

static uint64_t time_woken_call(batch *run, struct subject *subject)
{
        nanosleep(&(struct timespec){ .tv_nsec = SLEEP_NS }, NULL);
        return time_batch(run, subject, 1);
}

static uint64_t excess(uint64_t time, uint64_t over)
{
        return time > over ? time - over : 0;
}

/* A woken call is the first after a sleep. Each is timed alone, so the clock's own time is taken off. */
static void measure_woken(struct table *table, const char *operation, batch *run, struct subject *subject,
                          const char *events, const char *method)
{
        uint64_t times[BATCHES] = { 0 }, empty[BATCHES] = { 0 };

        for (size_t i = 0; i < BATCHES; i++)
                for (int wake = 0; wake < WAKES; wake++) {
                        times[i] += time_woken_call(run, subject);
                        empty[i] += time_woken_call(batch_nothing, subject);
                }
        qsort(times, BATCHES, sizeof(times[0]), compare_uint64);
        qsort(empty, BATCHES, sizeof(empty[0]), compare_uint64);

        uint64_t median = excess(times[BATCHES / 2], empty[BATCHES / 2]), least = excess(times[0], empty[0]);
        add_row(table, operation, events, method, median, least < median ? least : median, WAKES);
}

static void subject_close(struct subject *subject)
{
        pmud_lease_close(subject->lease);
}

/* How the lease's first `n` counters are read, taken together. */
static const char *method_of(const struct pmud_lease *lease, unsigned n, bool reads_trap)
{
        const char *method = "inline";

        for (unsigned i = 0; i < n; i++) {
                struct pmud_counter counter = { .size = sizeof(counter) };

                pmud_lease_describe(lease, i, &counter);
                if (strcmp(counter.method, "read") == 0)
                        return "read";
                if (reads_trap && strcmp(counter.method, pmud_method_name(pmud_arch.method)) == 0)
                        method = "trap";
        }
        return method;
}

static int measure_lease(struct table *table, const struct options *options, const char *events,
                         unsigned flags, struct pmud_error *error)
{
        const struct pmud_options wanted = { .size = sizeof(wanted),
                                             .flags = flags,
                                             .socket = options->socket };
        CLEANUP(subject_close) struct subject subject = { 0 };
        struct pmud_counter first = { .size = sizeof(first) };
        bool compared = flags & PMUD_NO_INLINE;
        int r = pmud_lease_open(&subject.lease, events, &wanted, error);

        if (r >= 0 && !compared)
                r = pmud_region_open(&subject.region, subject.lease, "bench", error);
        if (r < 0)
                return r;

        pmud_lease_describe(subject.lease, 0, &first);

        struct machine_costs costs = ask_costs(options);
        bool reads_trap = pmud_costs_reads_trap(&costs);
        const char *method =
                pmud_lease_is_inline(subject.lease)
                        ? method_of(subject.lease, pmud_lease_counters(subject.lease), reads_trap)
                        : "read";
        if (compared)
                measure(table, "pmud_read by read(2)", batch_all, &subject, events, method);
        else {
                measure(table, "pmud_read_one", batch_one, &subject, first.name,
                        method_of(subject.lease, 1, reads_trap));
                measure(table, "pmud_read", batch_all, &subject, events, method);
                measure(table, "pmud_read_ordered", batch_ordered, &subject, events, method);
                measure(table, "region begin and end", batch_region, &subject, events, method);
                measure_woken(table, "pmud_read, woken", batch_all, &subject, events, method);
                measure_woken(table, "region, woken", batch_region, &subject, events, method);
        }
        if (subject.failed || pmud_read(subject.lease, subject.values) < 0)
                return pmud_fail(error, -EBUSY, "busy",
                                 "the counters were taken away, so the times are those of failed reads; "
                                 "see pmuctl counters, and try again");
        return 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        struct subject none = { 0 };
        const char *named = NULL;
        int r = options_events(options, &named, error);

        if (r < 0)
                return r;

        const char *events = named ?: "cycles";
        r = measure_lease(table, options, events, 0, error);
        if (r == -EOPNOTSUPP && !named) {
                say("measuring ticks, since cycles cannot be counted: %s", error->message);
                events = "ticks";
                r = measure_lease(table, options, events, 0, error);
        }
        /* No kernel event stands behind ticks; a software event shows what its system call would cost. */
        if (r >= 0)
                r = measure_lease(table, options, strcmp(events, "ticks") == 0 ? "task-clock" : events,
                                  PMUD_NO_INLINE, error);
        if (r < 0)
                return r;

        measure(table, "pmud_ticks", batch_ticks, &none, NULL, NULL);
        measure(table, "clock_gettime", batch_clock, &none, NULL, NULL);
        return table_print(table, &options->output, error);
}

const struct verb verb_bench = {
        .name = "bench",
        .synopsis = "[EVENTS]",
        .summary = "what a read costs on this machine",
        .help = "Times a read of EVENTS (cycles by default; ticks where there is no PMU) and an empty region,\n"
                "beside the same read by read(2) and clock_gettime. Calls follow each other with warm caches,\n"
                "and the figures include the loop around them. A woken call is the first after a sleep, as in\n"
                "a server that waits for each request.\n",
        .options = OPTION_JSON | OPTION_EVENTS,
        .max_arguments = 1,
        .run = run,
};
