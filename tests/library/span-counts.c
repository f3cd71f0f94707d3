/*
 * Whatever a program does, each of its spans is counted or dropped, and none is longer
 * than the run. The case runs this program again as the command of `pmuctl regions`. There, short-lived
 * threads do jobs that a seed picks, and note in shared memory what pmuctl must show. For a part of the run
 * pmuctl is stopped. Each kind of job has a region of its own name. $SEED picks other jobs.
 */
#include <inttypes.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>

#include "tests/library/library.h"

#define ROUNDS 60
#define THREADS 4
#define STALL_FROM 20 /* pmuctl is stopped from this round to that, and a little longer */
#define STALL_TO 35
#define STALL_MS 1000

struct account {
        _Atomic uint64_t spans;        /* that must be counted or dropped */
        _Atomic uint64_t cut_short;    /* by a jump: each may be counted or not */
        _Atomic uint64_t other_thread; /* calls */
};

struct job {
        const struct kind *kind;
        struct account *account;
        unsigned seed;
        pthread_t thread;
        struct pmud_lease *lease;
        struct pmud_region *region;
        atomic_uint signals;
        sigjmp_buf way_out;
};

struct kind {
        const char *name;
        void (*run)(struct job *job);
        bool may_drop;
};

static _Thread_local struct job *own_job;

static unsigned pick(struct job *job, unsigned limit)
{
        return (unsigned)rand_r(&job->seed) % limit;
}

static void open_job(struct job *job)
{
        job->lease = must_open(pick(job, 2) ? "ticks,page-faults" : "ticks", 0);
        job->region = must_open_region(job->lease, job->kind->name);
}

static void close_job(struct job *job)
{
        pmud_lease_close(job->lease);
        job->lease = NULL;
}

static void counted_span(struct job *job)
{
        empty_span(job->region);
        job->account->spans++;
}

static void plain(struct job *job)
{
        for (unsigned n = 1 + pick(job, 200); n > 0; n--)
                counted_span(job);
}

static void span_in_handler(int number)
{
        counted_span(own_job);
        own_job->signals++;
}

static void jump_from_handler(int number)
{
        own_job->account->cut_short++;
        own_job->signals++;
        siglongjmp(own_job->way_out, 1);
}

static void under_signals(struct job *job, int number)
{
        const timer_t timer = new_timer(number);

        own_job = job;
        sigsetjmp(job->way_out, true);
        for (unsigned seen; (seen = job->signals) < 100;)
                for (signal_after(timer, 20000 + pick(job, 20000)); job->signals == seen;)
                        counted_span(job);
        check_call(timer_delete(timer));
        counted_span(job);
}

static void signalled(struct job *job)
{
        under_signals(job, SIGUSR1);
}

static void jumping(struct job *job)
{
        under_signals(job, SIGUSR2);
}

/* The main thread cancels it, most likely in an open or a close. */
static void cancelled(struct job *job)
{
        for (int i = 0; i < 4; i++) {
                plain(job);
                pthread_testcancel();
                close_job(job);
                open_job(job);
        }
}

static void in_forked_child(void *argument)
{
        struct job *job = argument;

        empty_span(job->region); /* the parent's, which must not see it */
        /* AddressSanitizer's malloc stays locked in the child if another thread was in it at the fork. */
#ifndef WITH_ASAN
        close_job(job);
        open_job(job);
        plain(job);
#endif
}

static void forking(struct job *job)
{
        pmud_region_begin(job->region);
        in_child(in_forked_child, job);
        pmud_region_end(job->region);
        job->account->spans++;
}

static void end_and_begin(void *region)
{
        pmud_region_end(region);
        pmud_region_begin(region);
}

static void migrating(struct job *job)
{
        for (unsigned n = 1 + pick(job, 5); n > 0; n--) {
                pmud_region_begin(job->region);
                in_thread(end_and_begin, job->region);
                pmud_region_end(job->region);
                job->account->spans += 2;
                job->account->other_thread += 2;
                plain(job);
        }
}

static void reset_region(void *region)
{
        pmud_region_reset(region);
}

static void resetting(struct job *job)
{
        for (unsigned n = 1 + pick(job, 5); n > 0; n--) {
                empty_span(job->region);
                pmud_region_end(job->region);
                in_thread(reset_region, job->region);
        }
        plain(job);
}

static const struct kind kinds[] = {
        { "plain", plain },         { "signalled", signalled, .may_drop = true },
        { "jumping", jumping },     { "cancelled", cancelled },
        { "forking", forking },     { "migrating", migrating, .may_drop = true },
        { "resetting", resetting },
};

static void *do_job(void *argument)
{
        struct job *job = argument;

        open_job(job);
        job->kind->run(job);
        if (pick(job, 2))
                close_job(job);
        return NULL;
}

static void run_round(struct account *accounts, unsigned *seed)
{
        struct job jobs[THREADS] = { 0 };

        for (struct job *job = jobs; job < jobs + THREADS; job++) {
                size_t kind = (size_t)rand_r(seed) % ARRAY_SIZE(kinds);

                job->kind = &kinds[kind];
                job->account = &accounts[kind];
                job->seed = rand_r(seed);
                check_equal(pthread_create(&job->thread, NULL, do_job, job), 0);
        }
        usleep(rand_r(seed) % 3000);
        for (struct job *job = jobs; job < jobs + THREADS; job++)
                if (job->kind->run == cancelled)
                        pthread_cancel(job->thread);
        for (struct job *job = jobs; job < jobs + THREADS; job++) {
                check_equal(pthread_join(job->thread, NULL), 0);
                close_job(job);
        }
}

/* Writes the accounts as JSON, an object for each kind of job. */
static int run_jobs(unsigned seed, const char *path)
{
        struct account *accounts = shared_memory(ARRAY_SIZE(kinds) * sizeof(*accounts));
        unsigned fds = count_fds(getpid(), NULL), pages = count_pages(getpid());
        uint64_t start = clock_ns(CLOCK_MONOTONIC);

        handle_signal(SIGUSR1, span_in_handler, 0);
        handle_signal(SIGUSR2, jump_from_handler, 0);
        for (unsigned round = 0; round < ROUNDS; round++) {
                if (round == STALL_FROM)
                        check_call(kill(getppid(), SIGSTOP));
                if (round == STALL_TO) {
                        sleep_ms(STALL_MS);
                        check_call(kill(getppid(), SIGCONT));
                }
                run_round(accounts, &seed);
        }
        check_equal(count_fds(getpid(), NULL), fds);
        check_equal(count_pages(getpid()), pages);

        FILE *file = fopen(path, "we");
        check(file);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                fprintf(file,
                        "{\"region\": \"%s\", \"may_drop\": %d, \"spans\": %" PRIu64
                        ", \"cut_short\": %" PRIu64 ", \"other_thread\": %" PRIu64 ", \"run_ns\": %" PRIu64
                        "}\n",
                        kinds[i].name, kinds[i].may_drop, accounts[i].spans, accounts[i].cut_short,
                        accounts[i].other_thread, clock_ns(CLOCK_MONOTONIC) - start);
        return fclose(file) != 0;
}

/* For each account, "ok" or the account and the row that disagree. */
#define AUDIT                                                                                            \
        "[$accounts[] as $a | (map(select(.region == $a.region and .event == \"ticks\")) | first) as $r" \
        " | ($r.count + $r.dropped - $a.spans) as $extra"                                                \
        " | if $r and $extra >= 0 and $extra <= $a.cut_short and ($a.may_drop == 1 or $r.dropped == 0)"  \
        " and $r.dropped_other_thread == $a.other_thread and $r.max <= $a.run_ns"                        \
        " then \"ok\" else [$a, ($r | {count, dropped, dropped_other_thread, max})] end] | unique"

static void every_span_is_counted_or_dropped(void)
{
        const char *seed = getenv("SEED") ?: "1", *output;

        need_own_counts();
        note("SEED=%s", seed);
        /* The files lie beside the socket, in the case's scratch folder. */
        if (status_of(&output,
                      "\"$PMUCTL\" regions --json --merge -- /proc/%d/exe jobs %s \"$PMUD_SOCKET.accounts\" "
                      ">\"$PMUD_SOCKET.report\" || { cat \"$PMUD_SOCKET.report\"; exit 1; }",
                      (int)getpid(), seed) != 0)
                fail("%s", output);
        check_text(
                output_of("jq -c --slurpfile accounts \"$PMUD_SOCKET.accounts\" '%s' \"$PMUD_SOCKET.report\"",
                          AUDIT),
                "[\"ok\"]");
        note("%s",
             output_of(
                     "jq -r 'map(select(.event == \"ticks\")) | "
                     "\"\\(map(.count) | add) counted, \\(map(.dropped) | add) dropped\"' \"$PMUD_SOCKET.report\""));
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = { DAEMON_CASE(every_span_is_counted_or_dropped) };

        if (argc == 4 && strcmp(argv[1], "jobs") == 0)
                return run_jobs(strtoul(argv[2], NULL, 10), argv[3]);
        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
