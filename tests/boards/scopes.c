/* Scopes and spans on real counters: exact counts, no system call, invitations, and a stopped daemon. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/param.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define DEPTH 5

/* No context switch, after which a span would hold the way back to the inline path. */
static void count_instructions_undisturbed(void)
{
        check_call(setenv("PMUD_EVENTS", "instructions,ticks", true));
        check_call(setenv("PMUD_TIMEOUT_MS", "60000", true));
        check_call(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 99 }));
}

/* The daemon also keeps the spans of earlier cases, as those of ended workers. */
static const char *own(const char *verb)
{
        return text("%s --pid %d", verb, getpid());
}

static int64_t instructions(const char *region, const char *key)
{
        return strtoll(pmuctl(own("regions --merge"),
                              ".[] | select(.region == \"%s\" and .event == \"instructions\") | .%s", region,
                              key),
                       NULL, 10);
}

/* Runs a workload with two lengths of loop, and returns by how much a figure of its region differs. */
static int64_t difference(void (*workload)(unsigned long), const char *region, const char *key, int64_t spans)
{
        int64_t figures[2];

        /* An inner end obeys the reset and clears the buckets in use, so both resets must find as many. */
        workload(10000);
        for (unsigned i = 0; i < 2; i++) {
                output_of("pmuctl regions --reset");
                workload(10000 * (i + 1));
                figures[i] = instructions(region, key);
                check_equal(instructions(region, "count"), spans);
                check_equal(instructions(region, "dropped"), 0);
        }
        return figures[1] - figures[0];
}

/* NOLINTNEXTLINE(misc-no-recursion): it is what is tested */
static __attribute__((noinline)) void recurse(unsigned depth, unsigned long turns)
{
        PMUD_SCOPE("recursion");

        spin(turns);
        if (depth > 1)
                recurse(depth - 1, turns);
}

static void recursion(unsigned long turns)
{
        recurse(DEPTH, turns);
}

/* An outer span holds the ends of the inner ones, whose work depends a little on their values. */
static void each_level_of_a_recursion_has_its_own_length(void)
{
        count_instructions_undisturbed();
        check_equal(difference(recursion, "recursion", "min", DEPTH), 10000 * SPIN_LENGTH);
        check_range(difference(recursion, "recursion", "max", DEPTH) - 10000 * SPIN_LENGTH * DEPTH, -200,
                    200);
        check_range(difference(recursion, "recursion", "sum", DEPTH) - 10000 * SPIN_LENGTH * 15, -600, 600);
}

static __attribute__((noinline)) void run_piece(struct pmud_span *span, unsigned long turns)
{
        pmud_span_resume(span);
        spin(turns);
        pmud_span_pause(span);
}

/* Two tasks take turns: one runs three pieces, and the other three of twice the length. */
static void two_tasks(unsigned long turns)
{
        struct pmud_span first, second;

        pmud_span_begin(&first, "tasks");
        pmud_span_pause(&first);
        pmud_span_begin(&second, "tasks");
        pmud_span_pause(&second);
        for (int i = 0; i < 3; i++) {
                run_piece(&first, turns);
                run_piece(&second, 2 * turns);
                spin(5 * turns);
        }
        pmud_span_end(&first);
        pmud_span_end(&second);
}

static void overlapping_tasks_count_only_their_own_pieces(void)
{
        count_instructions_undisturbed();
        check_equal(difference(two_tasks, "tasks", "min", 2), 3 * 10000 * SPIN_LENGTH);
        check_equal(difference(two_tasks, "tasks", "max", 2), 6 * 10000 * SPIN_LENGTH);
}

struct piece {
        struct pmud_span span;
        unsigned long turns;
};

static void run_piece_here(void *argument)
{
        struct piece *piece = argument;

        check_call(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 99 }));
        run_piece(&piece->span, piece->turns);
        spin(piece->turns);
}

static void moving_task(unsigned long turns)
{
        struct piece piece = { .turns = turns };

        pmud_span_begin(&piece.span, "moving");
        pmud_span_pause(&piece.span);
        for (int i = 0; i < 3; i++)
                in_thread(run_piece_here, &piece);
        run_piece(&piece.span, turns);
        pmud_span_end(&piece.span);
}

static void a_task_that_moves_between_threads_is_exact(void)
{
        count_instructions_undisturbed();
        check_equal(difference(moving_task, "moving", "sum", 1), 4 * 10000 * SPIN_LENGTH);
        /* Its ticks run on while it is paused: three more loops, and three threads. */
        check_text(pmuctl(own("regions --merge"), ".[1].sum > .[0].sum + 3 * 40000"), "true");
}

static __attribute__((noinline)) void both_kinds(unsigned long turns)
{
        struct pmud_span span;
        PMUD_SCOPE("scope");

        pmud_tag(turns);
        pmud_span_begin(&span, "span");
        pmud_span_pause(&span);
        run_piece(&span, turns);
        pmud_span_end(&span);
}

static void run_spans_without_system_calls(void *is_done)
{
        both_kinds(1);
        forbid_system_calls();
        /* Every hundredth is slow, and they are long enough for the clock's slot to expire. */
        for (unsigned i = 1; i <= 3000; i++)
                both_kinds(i % 100 ? 500 : 200000 + i);
        *(volatile bool *)is_done = true;
        for (;;)
                both_kinds(500);
}

static void attached_scopes_make_no_system_call(void)
{
        volatile bool *is_done = shared_memory(sizeof(*is_done));

        check_call(setenv("PMUD_TIMEOUT_MS", "60000", true));
        pid_t child = start_child(run_spans_without_system_calls, (void *)is_done);
        check_soon(*is_done);
        /* Without --exact, the host's pauses make worse spans than the planted ones. */
        check_text(pmuctl(text("explain --pid %d", child),
                          "map([.region, .count > 3000, any(.worst[]; .tag | tonumber %s)]) | sort",
                          board_is_exact ? "== 203000" : "> 0"),
                   "[[\"scope\",true,true],[\"span\",true,true]]");
}

/* With --exact the clock counts instructions, so this is no test of the host's speed. */
static void a_stopped_daemon_holds_no_span_up_and_loses_none(void)
{
        pid_t daemon = (pid_t)strtol(pmuctl("status", ".pid"), NULL, 10);
        uint64_t worst = 0;

        check_call(kill(daemon, SIGSTOP));
        for (unsigned i = 0; i < 100; i++, sleep_ms(100)) {
                uint64_t start = clock_ns(CLOCK_MONOTONIC);

                both_kinds(1);
                worst = MAX(worst, clock_ns(CLOCK_MONOTONIC) - start);
        }
        check_call(kill(daemon, SIGCONT));
        note("the longest call, with the process's first scope, took %ju us", (uintmax_t)worst / 1000);
        check_range(worst, 0, NS_PER_MS);

        for (unsigned i = 0; i < 100; i++, sleep_ms(100))
                both_kinds(1);
        check_text(pmuctl(own("regions"), "map(select(.event == \"ticks\") | [.count, .dropped])"),
                   "[[200,0],[200,0]]");
}

static unsigned open_fds(void)
{
        unsigned count = 0;

        for (int fd = 0; fd < 1024; fd++)
                count += fcntl(fd, F_GETFD) >= 0;
        return count;
}

static void invited_thread_gets_cycles_and_instructions_and_keeps_no_fd(void)
{
        const unsigned spans = 200, fds_before = open_fds();

        /* It computes between its spans, since a thread that mostly switches gets no counters. */
        for (unsigned i = 0; i < spans; i++, spin(1000000))
                recurse(1, 1000);
        /* The one more is the process's region file. */
        check_equal(open_fds(), fds_before + 1);
        check_equal(find_perf_fds(&(int){ 0 }, 1), 0);

        /* Ticks cover every span, and the counters those since the lease, which comes after 16 at least. */
        check_text(pmuctl(own("regions"), "map(select(.event == \"ticks\") | [.count, .dropped])"),
                   text("[[%u,0]]", spans));
        int64_t counted = instructions("recursion", "count");
        note("the lease came after %jd spans", (intmax_t)(spans - counted));
        check_range(counted, 1, spans - 16);
        check_text(pmuctl(own("regions"), "map(select(.event == \"cycles\") | .count)"),
                   text("[%jd]", (intmax_t)counted));
        check_range(instructions("recursion", "min"), 1000 * SPIN_LENGTH, 1000 * SPIN_LENGTH + 1000);
}

static int gate(const char **output, const char *verb, unsigned turns)
{
        for (unsigned side = 0; side < 2; side++)
                output_of("pmuctl %s -e instructions -o /dev/null --save /tmp/gate-%u -- bench-work 50 %u",
                          verb, side, side ? turns : 100000);
        return status_of(output, "pmuctl diff /tmp/gate-0 /tmp/gate-1 -e instructions --fail-over 1%%");
}

static void a_gate_of_1_percent_fails_2_percent_more_instructions(void)
{
        static const char *const verbs[] = { "regions", "regions -r 3", "stat" };
        const char *output;

        for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
                check_equal(gate(&output, verbs[i], 100000), 0);
                check_equal(gate(&output, verbs[i], 102000), 7);
                check_contains(output, "REGRESSION");
                output = strchr(output, '\n') + 1;
                note("%.*s", (int)strcspn(output, "\n"), output);
        }
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(each_level_of_a_recursion_has_its_own_length, EXACT | AS_ROOT),
                CASE(overlapping_tasks_count_only_their_own_pieces, EXACT | AS_ROOT),
                CASE(a_task_that_moves_between_threads_is_exact, EXACT | AS_ROOT),
                CASE(a_gate_of_1_percent_fails_2_percent_more_instructions, EXACT),
                CASE(attached_scopes_make_no_system_call, AS_ROOT),
                CASE(a_stopped_daemon_holds_no_span_up_and_loses_none, EXACT | AS_ROOT),
                CASE(invited_thread_gets_cycles_and_instructions_and_keeps_no_fd, EXACT),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
