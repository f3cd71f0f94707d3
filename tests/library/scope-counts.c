/*
 * Each span of a scope is recorded or counted as lost, while the daemon comes and goes. Processes of several
 * users do jobs that a seed picks, and count their spans in shared memory. $SEED picks other jobs.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "base/text.h"
#include "tests/library/library.h"

#define MAX_PROCESSES 64
#define STEPS 12
#define JOBS 12 /* of each process in each step */
#define THREADS 3
#define FOR_TABLES_MS 200 /* in which most threads ask, and are invited */

enum daemon {
        ABSENT,
        RUNNING,
        STOPPED,
};

static struct shared {
        atomic_uint step, n_processes;
        struct account {
                _Atomic pid_t pid;
                atomic_uint steps_done;
                _Atomic uint64_t spans, bad_names; /* the second is a part of the first */
        } accounts[MAX_PROCESSES];
} * shared;

static struct account *account; /* of this process */

struct job {
        unsigned seed;
        pthread_t thread;
        struct pmud_span span;
};

static unsigned pick(unsigned *seed, unsigned limit)
{
        return (unsigned)rand_r(seed) % limit;
}

/* A few are no valid names. */
static const char *pick_name(unsigned *seed)
{
        if (pick(seed, 50))
                return text("name-%u", pick(seed, 12));
        account->bad_names++;
        return text("%0200d", 0);
}

static void run_spans(unsigned *seed, unsigned count)
{
        for (unsigned i = 0; i < count; i++) {
                PMUD_SCOPE("outer");
                run_scope(pick_name(seed));
                account->spans += 2;
        }
}

/* The span is its starter's to end. Unless it is paused, that drops it. */
static void *run_thread(void *argument)
{
        struct job *job = argument;

        run_spans(&job->seed, pick(&job->seed, 30));
        pmud_span_begin(&job->span, pick_name(&job->seed));
        account->spans++;
        if (pick(&job->seed, 2))
                pmud_span_pause(&job->span);
        return NULL;
}

static void run_threads(unsigned *seed)
{
        struct job jobs[THREADS];

        for (struct job *job = jobs; job < jobs + THREADS; job++) {
                job->seed = rand_r(seed);
                check_equal(pthread_create(&job->thread, NULL, run_thread, job), 0);
        }
        for (struct job *job = jobs; job < jobs + THREADS; job++) {
                check_equal(pthread_join(job->thread, NULL), 0);
                pmud_span_end(&job->span);
        }
}

static void start_process(unsigned seed);

static void run_job(unsigned *seed)
{
        unsigned kind = pick(seed, 100);

        if (kind < 2) {
                /* The child must not record this one. */
                PMUD_SCOPE("fork");
                account->spans++;
                start_process(rand_r(seed));
        } else if (kind < 4 && geteuid() == 0)
                become(pick(seed, 2) ? ALICE : BOB);
        else if (kind < 40)
                run_threads(seed);
        else
                run_spans(seed, pick(seed, 100));
}

/* Between steps, it runs spans often enough to get its lease. After the last it waits to be killed. */
static void run_process(void *argument)
{
        unsigned seed = *(unsigned *)argument, idle_seed = seed;

        account->pid = getpid();
        if (geteuid() == 0 && pick(&seed, 2))
                become(pick(&seed, 2) ? ALICE : BOB);
        for (unsigned step = account->steps_done; step < STEPS; account->steps_done = ++step) {
                for (; shared->step < step; sleep_ms(5))
                        run_spans(&idle_seed, 1);
                for (unsigned i = 0; i < JOBS; i++)
                        run_job(&seed);
                run_spans(&seed, 1);
        }
        pause();
}

/* The child takes part from the next step on. */
static void start_process(unsigned seed)
{
        struct account *own = account;
        unsigned first_step = own ? own->steps_done + 1 : shared->step;

        if (first_step >= STEPS)
                return;
        for (unsigned number = shared->n_processes; number < MAX_PROCESSES;)
                if (atomic_compare_exchange_strong(&shared->n_processes, &number, number + 1)) {
                        account = &shared->accounts[number];
                        account->steps_done = first_step;
                        start_child(run_process, &seed);
                        account = own;
                        return;
                }
}

static bool all_have_done(unsigned step)
{
        for (unsigned i = 0; i < shared->n_processes; i++)
                if (shared->accounts[i].steps_done <= step)
                        return false;
        return true;
}

static enum daemon change_daemon(enum daemon state, unsigned *seed)
{
        if (state == ABSENT) {
                spawn_instance(chosen_policy(), NULL);
                return RUNNING;
        }
        if (pick(seed, 3) == 0) {
                end_process(daemon_pid, SIGKILL);
                return ABSENT;
        }
        check_call(kill(daemon_pid, state == RUNNING ? SIGSTOP : SIGCONT));
        return state == RUNNING ? STOPPED : RUNNING;
}

/* For each process, its pid and the spans that have a region. */
static const char *expected(void)
{
        static char list[MAX_PROCESSES * 32];

        list[0] = '\0';
        for (struct account *each = shared->accounts; each < shared->accounts + shared->n_processes; each++)
                pmud_text_join(list, sizeof(list), ",", "[%d,%ju]", (int)each->pid,
                               (uintmax_t)(each->spans - each->bad_names));
        return output_of("echo '[%s]' | jq -c sort", list);
}

static const char *shown(void)
{
        return ask("regions", "map(select(.event == \"ticks\")) | group_by(.pid)"
                              " | map([.[0].pid, (map(.count + .dropped) | add)])");
}

static void every_span_is_recorded_or_counted_as_lost(void)
{
        unsigned seed = strtoul(getenv("SEED") ?: "1", NULL, 10);
        enum daemon state = ABSENT;

        note("SEED=%u", seed);
        shared = shared_memory(sizeof(*shared));
        for (unsigned step = 0; step < STEPS; step++) {
                shared->step = step;
                start_process(rand_r(&seed));
                if (step > 0)
                        state = change_daemon(state, &seed);
                check_soon(all_have_done(step));
                /* So that threads change to their leases, and the next step meets others that are asking. */
                if (state == RUNNING && step + 1 < STEPS) {
                        check_soon(has_recorder() || strcmp(ask("status", ".grants > 0"), "true") == 0);
                        sleep_ms(has_recorder() ? FOR_TABLES_MS : 0);
                }
        }
        if (state == ABSENT)
                start_busy_instance();
        check_call(kill(daemon_pid, SIGCONT));

        char *wanted = strdup(expected());
        for (unsigned waited = 0; strcmp(shown(), wanted) != 0 && waited < PATIENCE_MS; waited += 1000)
                sleep_ms(200);
        check_text(shown(), wanted);
        free(wanted);

        uint64_t bad_names = 0;
        for (unsigned i = 0; i < shared->n_processes; i++)
                bad_names += shared->accounts[i].bad_names;
        check_text(ask("regions", "map(select(.loss and .loss != \"bad_name\"))"), "[]");
        check_text(ask("regions", "map(select(.loss) | .lost) | add"), text("%ju", (uintmax_t)bad_names));
        note("%u processes: %s", shared->n_processes,
             ask("regions",
                 "map(select(.event)) | group_by(.event) | map(\"\\(.[0].event) \\(map(.count) | add), "
                 "\\(map(.dropped) | add) dropped\") | join(\"; \")"));
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = { OWN_DAEMON_CASE(
                every_span_is_recorded_or_counted_as_lost) };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
