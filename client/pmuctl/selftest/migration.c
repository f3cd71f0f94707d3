/* Checks of one lease whose thread moves between CPUs, and between kinds of core where there are several. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "client/pmuctl/output/format.h"
#include "client/pmuctl/selftest/arch/loop.h"
#include "client/pmuctl/selftest/checks.h"

/* Half of the usual, so that a tour of two CPUs is no longer than the long loop. */
#define TOUR_EXTRA_TURNS (EXTRA_TURNS / 2)

/* The forced moves end at the most, or at the deadline once the least are done. */
#define LEAST_MOVES (2 * PMUD_MAX_KINDS)
#define MOST_MOVES 1000
#define MOVING_NS (100 * NS_PER_MS)
#define HELPER_PAUSE_US 50

/* The daemon grants a lease for the CPUs that its thread may use at the open. */
static struct pmud_lease *open_for_route(const struct route *route, const char *event,
                                         struct outcome *outcome)
{
        struct cpus cpus = { 0 };

        for (unsigned i = 0; i < route->n_cpus; i++)
                pmud_cpus_add(&cpus, route->cpus[i]);

        int r = pmud_cpus_set_affinity(&cpus, 0);
        if (r < 0) {
                outcome_skip(outcome, "cannot move to these CPUs: %s", strerror(-r));
                return NULL;
        }
        return lease_require(route->core, event, outcome);
}

/*
 * Counts a tour: a move to each CPU in turn, and the loop there. On each, the count must advance and agree
 * with the kernel's. Not inlined, so that short and long tours differ only in their loops.
 */
static __attribute__((noinline)) bool count_tour(struct pmud_lease *lease, const struct route *route,
                                                 unsigned long turns, uint64_t *least,
                                                 struct outcome *outcome)
{
        uint64_t start = 0, arrived = 0, end = 0;
        struct bracket bracket;

        if (!read_succeeded(pmud_read_ordered(lease, &start), outcome))
                return false;
        for (unsigned i = 0; i < route->n_cpus; i++) {
                if (!move_to_cpu(route->cpus[i], outcome) ||
                    !read_succeeded(pmud_read_ordered(lease, &arrived), outcome))
                        return false;
                loop_run(turns);
                if (!read_succeeded(pmud_read_ordered(lease, &end), outcome) ||
                    !lease_agrees_with_kernel(lease, &bracket, outcome))
                        return false;
                if (end <= arrived) {
                        outcome_fail(outcome, "the count stood still on CPU %d", route->cpus[i]);
                        return false;
                }
        }
        if (end - start < *least)
                *least = end - start;
        return true;
}

void check_migration(const struct route *route, struct outcome *outcome)
{
        const char *event = route->counts_instructions ? "instructions" : "cycles";
        CLEANUP(lease_closep) struct pmud_lease *lease = open_for_route(route, event, outcome);
        uint64_t of_short = UINT64_MAX, of_long = UINT64_MAX;
        uint64_t turns = (uint64_t)route->n_cpus * TOUR_EXTRA_TURNS, expected = turns * loop_turn_length;

        /* From the last CPU, so that the first tour has as many moves as the others. */
        if (!lease || !move_to_cpu(route->cpus[route->n_cpus - 1], outcome))
                return;
        for (unsigned i = 0; i < RUNS; i++)
                if (!count_tour(lease, route, SHORT_TURNS, &of_short, outcome) ||
                    !count_tour(lease, route, SHORT_TURNS + TOUR_EXTRA_TURNS, &of_long, outcome))
                        return;

        /* The cycles of a move vary too much to be subtracted, so there only the whole tour has a bound. */
        if (route->counts_instructions)
                outcome_compare(outcome, expected - expected / TOLERANCE, expected + expected / TOLERANCE,
                                of_long > of_short ? of_long - of_short : 0);
        else
                outcome_compare(outcome, turns / MOST_TURNS_PER_CYCLE, NO_LIMIT, of_long);
        outcome_note(outcome, "%s, over %u moves with no gap", event, 2 * RUNS * route->n_cpus);
}

/* A second thread, which moves the reader wherever that happens to be in its read. */
struct helper {
        const struct route *route;
        pid_t reader;
        atomic_uint reads;
        atomic_bool done; /* set by either thread */
        unsigned moves;
        int error;
};

static void *move_reader(void *context)
{
        struct helper *helper = context;
        uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + MOVING_NS;

        while (!helper->done && helper->moves < MOST_MOVES &&
               (helper->moves < LEAST_MOVES || clock_ns(CLOCK_MONOTONIC) < deadline)) {
                int cpu = helper->route->cpus[helper->moves % helper->route->n_cpus];

                if ((helper->error = pmud_cpus_pin(cpu, helper->reader)) < 0)
                        break;
                helper->moves++;

                /* Two more reads mean that a whole one took place on the new CPU. */
                for (unsigned reads = helper->reads; !helper->done && helper->reads - reads < 2;)
                        usleep(HELPER_PAUSE_US);
        }
        helper->done = true;
        return NULL;
}

void check_migration_in_read(const struct route *route, struct outcome *outcome)
{
        CLEANUP(lease_closep) struct pmud_lease *lease = open_for_route(route, "cycles", outcome);
        struct helper helper = { .route = route, .reader = gettid() };
        uint64_t last = 0, value = 0;
        struct bracket bracket;
        pthread_t thread;
        int status = 0;

        if (!lease)
                return;
        if ((errno = pthread_create(&thread, NULL, move_reader, &helper)) != 0) {
                outcome_skip(outcome, "cannot start a thread: %m");
                return;
        }
        /* A wrong value shows as a step back: at once if it is too low, and at the next read if too high. */
        while (!helper.done && status == 0 && value >= last) {
                last = value;
                status = pmud_read_one(lease, 0, &value);
                atomic_fetch_add_explicit(&helper.reads, 1, memory_order_relaxed);
        }
        helper.done = true;
        pthread_join(thread, NULL);

        if (!read_succeeded(status, outcome) || !lease_agrees_with_kernel(lease, &bracket, outcome))
                return;
        if (value < last) {
                outcome_compare(outcome, last, NO_LIMIT, value);
                outcome_fail(outcome, "cycles went backwards after %u moves", helper.moves);
        } else if (helper.error < 0)
                outcome_skip(outcome, "cannot move a thread: %s", strerror(-helper.error));
        else if (value == 0)
                outcome_fail(outcome, "cycles stood still");
        else {
                outcome_compare(outcome, bracket.before, bracket.after, bracket.value);
                outcome_note(outcome, "after %s reads and %u forced moves with no gap or fault",
                             format_count(helper.reads).text, helper.moves);
        }
}
