/* Regions on real counters, and pmuctl beside a thread that must not be disturbed. */
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define SPANS 10000
#define ROUNDS 100

static struct pmud_region *must_open_region(struct pmud_lease *lease, const char *name)
{
        struct pmud_region *region;
        struct pmud_error error;

        if (pmud_region_open(&region, lease, name, &error) < 0)
                fail("%s", error.message);
        return region;
}

/* Valid until the next call. */
static const struct pmud_summary *summarise(const struct pmud_region *region, unsigned counter)
{
        static struct pmud_summary *summary;

        if (!summary)
                check_equal(pmud_summary_new(&summary), 0);
        pmud_summary_clear(summary);
        check_equal(pmud_summary_add(summary, region, counter), 0);
        return summary;
}

#ifdef __clang__
#define ONE_COPY __attribute__((noinline))
#else
#define ONE_COPY __attribute__((noipa))
#endif

/* One copy of the code, so that all spans have the same constant. */
static ONE_COPY void span(struct pmud_region *region, unsigned long turns)
{
        pmud_region_begin(region);
        spin(turns);
        pmud_region_end(region);
}

/* The length of the span of that rank: 97% short, 2.5% middling and 0.5% long, hardly two alike. */
static uint64_t turns_at(unsigned rank)
{
        if (rank <= 9700)
                return 50 + rank / 20;
        return rank <= 9950 ? 3000 + 7 * (rank - 9700) : 40000 + 1001 * (rank - 9950);
}

static void a_known_mix_of_spans_is_exact(void)
{
        static const struct {
                const char *key;
                unsigned rank;
        } quantiles[] = { { "p50", 5000 }, { "p99", 9900 }, { "p999", 9990 } };
        struct pmud_lease *lease = must_open("instructions,cycles", PMUD_REQUIRE_INLINE);
        struct pmud_region *least = must_open_region(lease, "least"), *mix = must_open_region(lease, "mix");
        uint64_t constant, turns = 0, values[2];

        /* No context switch, after which a span would hold the slow path. */
        check_call(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 99 }));
        check_equal(pmud_read(lease, values), 0);
        span(least, 1);
        for (unsigned i = 0; i < SPANS; i++) {
                uint64_t length = turns_at(1 + i * 7919 % SPANS);

                span(mix, length);
                turns += length;
        }

        for (unsigned counter = 2; counter-- > 0;) {
                constant = pmud_summary_min(summarise(least, counter)) - SPIN_LENGTH;

                const struct pmud_summary *summary = summarise(mix, counter);
                check_equal(pmud_summary_count(summary), SPANS);
                check_equal(pmud_summary_dropped(summary), 0);
                check_equal(pmud_summary_min(summary), constant + SPIN_LENGTH * turns_at(1));
                check_equal(pmud_summary_max(summary), constant + SPIN_LENGTH * turns_at(SPANS));
                check_equal(pmud_summary_sum(summary), constant * SPANS + SPIN_LENGTH * turns);
                /* The library's own empty span is other code, with other registers. */
                check_range(pmud_region_overhead(mix, counter), constant - 8, constant + 8);
        }
        note("the constant is %ju, and an empty span is reported as %ju", (uintmax_t)constant,
             (uintmax_t)pmud_region_overhead(mix, 0));

        const char *row = ".[] | select(.region == \"mix\" and .event == \"instructions\")";
        check_text(pmuctl("regions", "%s | [.count, .min, .max, (.mean * .count | round), .ipc == 1]", row),
                   text("[%d,%ju,%ju,%ju,true]", SPANS, (uintmax_t)(constant + SPIN_LENGTH * turns_at(1)),
                        (uintmax_t)(constant + SPIN_LENGTH * turns_at(SPANS)),
                        (uintmax_t)(constant * SPANS + SPIN_LENGTH * turns)));
        for (size_t i = 0; i < ARRAY_SIZE(quantiles); i++) {
                int64_t wanted = (int64_t)(constant + SPIN_LENGTH * turns_at(quantiles[i].rank));
                int64_t shown = strtoll(pmuctl("regions", "%s | .%s", row, quantiles[i].key), NULL, 10);

                note("%s is %jd, and is shown as %jd", quantiles[i].key, (intmax_t)wanted, (intmax_t)shown);
                check_range(shown, wanted - wanted * 32 / 1000, wanted + wanted * 32 / 1000);
                check_equal(pmud_summary_quantile(summarise(mix, 0), (double)quantiles[i].rank / SPANS),
                            shown);
        }
}

static void a_gap_drops_every_open_span_and_is_still_told(void)
{
        struct pmud_lease *lease = must_open(general_events(4), PMUD_REQUIRE_INLINE);
        struct pmud_region *outer = must_open_region(lease, "outer"),
                           *inner = must_open_region(lease, "inner");
        uint64_t values[4];

        pmud_region_begin(outer);
        pmud_region_begin(inner);
        outsider_take_all_but(3);
        pmud_region_end(inner);
        span(inner, 100);
        check_equal(pmud_summary_count(summarise(inner, 0)), 0);
        check_equal(pmud_summary_dropped(summarise(inner, 0)), 2);

        /* Spans alone win the counters back. */
        outsider_leave();
        check_soon((span(inner, 100), pmud_summary_count(summarise(inner, 0)) > 0));
        check_range(pmud_summary_max(summarise(inner, 3)), 100 * SPIN_LENGTH, 10000);
        pmud_region_end(outer);
        check_equal(pmud_summary_count(summarise(outer, 0)), 0);
        check_equal(pmud_summary_dropped(summarise(outer, 0)), 1);
        check_equal(pmud_read(lease, values), PMUD_GAP);
}

static void spans_make_no_system_call_and_take_no_page_fault(void)
{
        struct pmud_lease *lease = must_open("instructions,cycles", PMUD_REQUIRE_INLINE);
        struct pmud_lease *faults = must_open("page-faults", 0);
        struct pmud_region *warm = must_open_region(lease, "warm"),
                           *region = must_open_region(lease, "fresh");
        uint64_t before;

        span(warm, 1); /* the test's own code and stack */
        must_read(faults, 0);
        before = must_read(faults, 0);
        for (unsigned long turns = 1; turns < 1 << 22; turns *= 2)
                span(region, turns);
        check_equal(must_read(faults, 0), before);

        summarise(region, 0);
        sleep_ms(1); /* so that the first span takes the slow path */
        forbid_system_calls();
        pmud_region_reset(region);
        for (unsigned i = 0; i < 1000; i++)
                span(region, 5000);
        check_equal(pmud_summary_count(summarise(region, 1)), 1000);
}

/* A guest has no locale, like many containers. */
static void top_draws_in_ascii_without_a_locale(void)
{
        const char *screen;

        span(must_open_region(must_open("cycles", 0), "caf\xc3\xa9"), 100);
        screen = output_of("LANG=C.UTF-8 TERM=xterm script -qec 'stty cols 120 rows 24; pmuctl top -n 1' "
                           "/dev/null < /dev/null");
        check_contains(screen, "caf??");
        check_contains(screen, "#");
}

static atomic_int measured_state; /* 1 while it runs, 2 when it is to end */

static void *be_measured(void *unused)
{
        move_to(0, nth_cpu(1));

        struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE);
        struct pmud_region *region = must_open_region(lease, "quiet");

        for (measured_state = 1; measured_state == 1;) {
                span(region, 1000);
                YIELD_CPU();
        }
        return NULL;
}

static long long function_calls_on_second_cpu(void)
{
        return strtoll(output_of("awk '/Function call interrupts/ { print $3 }' /proc/interrupts"), NULL, 10);
}

static void pmuctl_interrupts_no_measured_thread(void)
{
        long long before;
        pthread_t thread;
        int fd;

        /* To wake any other task on that CPU takes an interrupt too. It stays so for the rest of the boot. */
        move_to(0, nth_cpu(0));
        output_of("echo 1 > /sys/devices/virtual/workqueue/cpumask; for task in /proc/[0-9]*; do "
                  "taskset -ap 1 ${task#/proc/}; done > /dev/null 2>&1; true");
        /* At fixed addresses, the emulator translates pmuctl only once. */
        output_of("echo 0 > /proc/sys/kernel/randomize_va_space");
        /* A private daemon detaches the unused recorder after 5 s, and the kernel then interrupts every CPU.
         */
        sleep_ms(7000);
        check_equal(pthread_create(&thread, NULL, be_measured, NULL), 0);
        check_soon(measured_state == 1);
        check_text(pmuctl("regions", "map([.region, .count > 0])"), "[[\"quiet\",true]]");

        before = function_calls_on_second_cpu();
        output_of("for i in $(seq %d); do for verb in list regions metrics top; do "
                  "pmuctl $verb > /dev/null || exit; done; done",
                  ROUNDS);
        output_of("TERM=xterm script -qec 'pmuctl top -i 1 -n %d' /dev/null < /dev/null > /dev/null", ROUNDS);
        check_equal(function_calls_on_second_cpu() - before, 0);

        /* What they must not do, does show. */
        check_equal(find_perf_fds(&fd, 1), 1);
        for (unsigned i = 0; i < ROUNDS; i++)
                kernel_count(&fd, 1);
        check(function_calls_on_second_cpu() - before >= ROUNDS / 2);
        note("%d reads of its counter from outside cause %lld", ROUNDS,
             function_calls_on_second_cpu() - before);
        measured_state = 2;
        pthread_join(thread, NULL);
}

/* What the kernel may send of its own accord, as to flush its TLB. Attaching the recorder takes over 100. */
#define STRAY_INTERRUPTS 10
#define MOST_TICKS_PER_SECOND 400 /* the kernel's own are 250, and sampling stacks adds 1,000 */
#define ATTEMPTS 5

struct interrupts {
        long long timer, others;
        uint64_t before_ns, after_ns; /* they were read between these times */
};

static struct interrupts interrupts_on_second_cpu(void)
{
        struct interrupts seen = { .before_ns = clock_ns(CLOCK_MONOTONIC) };
        char *rest;

        seen.timer = strtoll(output_of("awk '$1 == \"LOC:\" { timer = $3; next } { others += $3 } "
                                       "END { print timer, others }' /proc/interrupts"),
                             &rest, 10);
        seen.others = strtoll(rest, NULL, 10);
        seen.after_ns = clock_ns(CLOCK_MONOTONIC);
        return seen;
}

/* The second CPU's interrupts since then, but for the kernel's tick. */
static long long interrupts_since(struct interrupts before)
{
        struct interrupts now = interrupts_on_second_cpu();
        long long ticks = (long long)((now.after_ns - before.before_ns) * MOST_TICKS_PER_SECOND / NS_PER_S);

        return now.others - before.others + MAX(now.timer - before.timer - ticks, 0);
}

/* The fewest interrupts in a few runs. The kernel's own are rare, and those of the command come each time. */
static long long interrupts_by(const char *command)
{
        long long least = LLONG_MAX;

        for (unsigned i = 0; i < ATTEMPTS && least > 0; i++) {
                struct interrupts before = interrupts_on_second_cpu();

                output_of("{ %s; } > /dev/null", command);

                long long count = interrupts_since(before);
                least = MIN(least, count);
        }
        return least;
}

static void keep_off_the_second_cpu(void)
{
        move_to(0, nth_cpu(0));
        /* These two interrupt every CPU. They stay off for the rest of the boot. */
        output_of("echo never > /sys/kernel/mm/transparent_hugepage/enabled");
        output_of("echo 0 > /proc/sys/kernel/nmi_watchdog");
}

static void run_a_scope(void *unused)
{
        check_call(setenv("PMUD_TIMEOUT_MS", "60000", true));
        PMUD_SCOPE("neighbour");
}

/* Its daemon must not have had a process with scopes yet. */
static void isolated_cpu_is_left_alone_when_scopes_come_and_go(void)
{
        keep_off_the_second_cpu();
        /* As a poll loop has one. The machine's first and last event on a thread interrupt every CPU. */
        must_open("cycles", 0);

        struct interrupts before = interrupts_on_second_cpu();
        in_child(run_a_scope, NULL);
        sleep_ms(6000); /* with no isolated CPU, the recorder is detached after 5 s */

        long long count = interrupts_since(before);
        note("%lld interrupts", count);
        check_range(count, 0, STRAY_INTERRUPTS);
}

/* A process of its own, since each fork of a process interrupts its other threads. */
static void poll_until_killed(void *has_begun)
{
        move_to(0, nth_cpu(1));
        check_call(setenv("PMUD_TIMEOUT_MS", "60000", true));
        check_call(setenv("PMUD_EVENTS", "ticks,task-clock,context-switches,page-faults", true));

        struct pmud_region *region = must_open_region(must_open("auto", PMUD_REQUIRE_INLINE), "burst");
        for (unsigned i = 0;; i++) {
                pmud_region_begin(region);
                {
                        PMUD_SCOPE("forward");
                }
                pmud_region_end(region);
                if (i == 100)
                        *(atomic_bool *)has_begun = true;
        }
}

static void isolated_cpu_is_interrupted_only_for_stacks(void)
{
        static const char *const commands[] = {
                "sleep 0.6", /* the daemon's timers */
                "pmuctl status && pmuctl list",
                "pmuctl regions -i 10 -n 3",
                "pmuctl explain",
                "pmuctl metrics",
                ("pmuctl export --listen 127.0.0.1:9841 2>&1 & until wget -qO- http://127.0.0.1:9841/metrics 2>&1 | "
                 "grep -q forward; do kill -0 $! || exit; done; kill $!; wait"),
        };
        atomic_bool *has_begun = shared_memory(sizeof(*has_begun));

        keep_off_the_second_cpu();

        pid_t loop = start_child(poll_until_killed, has_begun);
        check_soon(*has_begun);
        check_text(pmuctl(text("regions --pid %d", loop),
                          "map(select(.event == \"task-clock\" and .count > 0).region) | sort"),
                   "[\"burst\",\"forward\"]");
        check_contains(output_of("pmuctl status"), "get the recorder");

        for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
                if (interrupts_by(commands[i]) > 0)
                        fail("this interrupts the isolated CPU each time: %s", commands[i]);

        struct interrupts before = interrupts_on_second_cpu();
        output_of("pmuctl explain -i 1000 -n 1 --pid %d > /dev/null", loop);

        long long watched = interrupts_since(before);
        note("explain -i causes %lld", watched);
        check(watched > STRAY_INTERRUPTS);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(a_known_mix_of_spans_is_exact, EXACT | AS_ROOT),
                CASE(a_gap_drops_every_open_span_and_is_still_told, EXACT),
                CASE(spans_make_no_system_call_and_take_no_page_fault, EXACT),
                CASE(top_draws_in_ascii_without_a_locale, EXACT),
                CASE(pmuctl_interrupts_no_measured_thread, TWO_CPUS | AS_ROOT),
                CASE(isolated_cpu_is_left_alone_when_scopes_come_and_go, AS_ROOT | BY_NAME),
                CASE(isolated_cpu_is_interrupted_only_for_stacks, AS_ROOT | BY_NAME),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
