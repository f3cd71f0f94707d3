/*
 * Clients open and close without pause and are killed at random points. The daemon must end where it
 * began. The test is bounded by its work: on a busy machine it takes longer, and fails only if it stands
 * still.
 */
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "tests/system/instance.h"

#define OPENS 100000
#define WORKERS 3
#define KEPT 4             /* leases that a worker holds at a time */
#define OPENS_PER_KILL 200 /* at most, roughly */
#define STANDSTILL_SECONDS 600
#define SEED 20240229

struct worker {
        atomic_uint *opens;
        unsigned seed;
        bool with_feeds;
};

static void open_and_end(void *unused)
{
        must_open("task-clock", 0);
}

static void work(void *argument)
{
        static const char *const lists[] = { "task-clock", "ticks", "page-faults,ticks,task-clock" };
        struct pmud_lease *leases[KEPT] = { 0 };
        struct worker *worker = argument;
        struct pmud_feed *feed = NULL;

        for (;;) {
                struct pmud_lease **lease = &leases[rand_r(&worker->seed) % KEPT];
                struct pmud_region *region;

                pmud_lease_close(*lease);
                *lease = must_open(lists[(size_t)rand_r(&worker->seed) % ARRAY_SIZE(lists)], 0);
                must_read(*lease, 0);
                atomic_fetch_add(worker->opens, 1);

                switch (rand_r(&worker->seed) % 100) {
                case 0:
                        check_equal(pmud_region_open(&region, *lease, "span", NULL), 0);
                        break;
                case 1:
                        pmud_feed_close(feed);
                        feed = worker->with_feeds ? must_subscribe(TSC, 5) : NULL;
                        break;
                case 2:
                        in_thread(open_and_end, NULL);
                        break;
                case 3:
                        must_refuse("task-clock,no-such-event", 0, -ENOENT);
                        break;
                default:
                        break;
                }
        }
}

static void kill_worker(pid_t pid)
{
        int status;

        check_call(kill(pid, SIGKILL));
        check_call(waitpid(pid, &status, 0));
        check_equal(status, SIGKILL);
}

/* Each open puts off the alarm with which the harness ends a case. */
static void await_opens(atomic_uint *opens, unsigned count)
{
        for (unsigned seen = atomic_load(opens), wanted = seen + count; seen < wanted; usleep(1000))
                if (atomic_load(opens) != seen) {
                        seen = atomic_load(opens);
                        alarm(STANDSTILL_SECONDS);
                }
}

static void opens_and_kills_leave_the_balance_as_it_was(void)
{
        struct worker worker = { .opens = shared_memory(sizeof(*worker.opens)),
                                 .with_feeds = has_tsc_feed() };
        pid_t pids[WORKERS] = { 0 };
        unsigned seed = SEED, kills = 0;

        need_own_counts();
        start_instance();

        struct balance before = daemon_balance();
        while (atomic_load(worker.opens) < OPENS) {
                pid_t *pid = &pids[rand_r(&seed) % WORKERS];

                if (*pid) {
                        kill_worker(*pid);
                        kills++;
                }
                worker.seed = (unsigned)rand_r(&seed);
                *pid = start_child(work, &worker);
                /* Kills go by the work done. By the clock, slow workers would die before their first open. */
                await_opens(worker.opens, (unsigned)rand_r(&seed) % OPENS_PER_KILL);
        }
        for (size_t i = 0; i < WORKERS; i++)
                if (pids[i])
                        kill_worker(pids[i]);

        check_balance(before);
        check(daemon_status()->grants >= OPENS);
        note("%u opens and %u kills; before and after: %s", atomic_load(worker.opens), kills, before.text);
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = { SYSTEM_CASE(opens_and_kills_leave_the_balance_as_it_was) };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
