/* What recording costs a program: a fresh region's calls, default scopes and spans, and memory for each name.
 */
#include <sys/wait.h>

#include "tests/bench/counters.h"
#include "tests/bench/woken.h"

#define TRIES 4
#define NAMES 20
#define SPANS_PER_NAME 2000

/* Unlike the other rows, this is the mean of one run, which starts with the first span of a new region. */
static __attribute__((noinline)) double loop_once(struct pmud_region *region)
{
        uint64_t begun_ns = clock_ns(CLOCK_MONOTONIC);

        for (unsigned turn = CALLS; turn; turn--) {
                pmud_region_begin(region);
                pmud_region_end(region);
                __asm__ volatile("" : : : "memory");
        }
        return (double)(clock_ns(CLOCK_MONOTONIC) - begun_ns) / CALLS;
}

static double fresh_region_once(const char *events)
{
        CLEANUP(close_lease) struct pmud_lease *lease = open_inline(events);
        struct pmud_summary *summary;
        struct pmud_region *region;

        if (!lease)
                return UNAVAILABLE;
        MUST(pmud_region_open(&region, lease, "empty", NULL) == 0);

        double figure = loop_once(region) - TIME_LOOP(CALLS, (void)0);

        MUST(pmud_summary_new(&summary) == 0 && pmud_summary_add(summary, region, 0) == 0);
        MUST(pmud_summary_count(summary) == CALLS);
        pmud_summary_free(summary);
        return figure;
}

static __attribute__((noinline)) double loop_scope(void)
{
        return MEASURE(CALLS, PMUD_SCOPE("empty"));
}

/* As in a real program, one span in 100 is slow, and has its causes worked out. */
static __attribute__((noinline)) double loop_uneven_scope(void)
{
#define UNEVEN_WORK idle_loop(turn_ % 101 ? 0 : 100 + turn_ % 64)
        return TIME_LOOP(CALLS, PMUD_SCOPE("uneven"); UNEVEN_WORK) - TIME_LOOP(CALLS, UNEVEN_WORK);
}

static __attribute__((noinline)) double loop_woken_scope(void)
{
        return MEASURE_WOKEN({ PMUD_SCOPE("empty"); });
}

static __attribute__((noinline)) double loop_span(void)
{
        struct pmud_span span;

        return MEASURE(CALLS, pmud_span_begin(&span, "empty"); pmud_span_end(&span));
}

static bool has_mapping(const char *name)
{
        FILE *maps = fopen("/proc/self/maps", "re");
        bool found = false;

        MUST(maps);
        for (char line[512]; !found && fgets(line, sizeof(line), maps);)
                found = strstr(line, name);
        fclose(maps);
        return found;
}

/* Anonymous and shared memory that is resident. Code is left out, since it is paid once. */
static double resident_kib(void)
{
        FILE *status = fopen("/proc/self/smaps_rollup", "re");
        double sum = 0;

        MUST(status);
        for (char line[256]; fgets(line, sizeof(line), status);)
                if (strncmp(line, "Pss_Anon:", 9) == 0 || strncmp(line, "Pss_Shmem:", 10) == 0)
                        sum += strtod(strchr(line, ':') + 1, NULL);
        fclose(status);
        return sum;
}

/*
 * Spans of 0.25 to 16 us, the shorter ones more often, in a thread that waits before one in 10. One in 100
 * also waits for the partner, so each name has slow spans with places.
 */
static double memory_per_name(void)
{
        unsigned least_turns = (unsigned)(250 * 10000.0 / TIME_LOOP(1, idle_loop(10000))) + 1, seed = 1;
        double before = resident_kib();

        for (unsigned i = 0; i < NAMES * SPANS_PER_NAME; i++) {
                unsigned octave = __builtin_ctz(rand_r(&seed) | 32);
                char name[16];

                if (rand_r(&seed) % 10 == 0)
                        switch_out_and_in();
                snprintf(name, sizeof(name), "name-%u", i % NAMES);
                PMUD_SCOPE(name);
                idle_loop((least_turns + rand_r(&seed) % least_turns) << octave);
                if (rand_r(&seed) % 100 == 0)
                        ask_partner(ANSWER_LATE);
        }
        return (resident_kib() - before) / NAMES;
}

/*
 * Measures in a process of its own with the default settings, once that has the recorder's table. `auto` adds
 * cycles and instructions to none of these loops, unless the process has them from its start, `as_command`.
 */
static double with_default_scopes(double (*measure)(void), bool as_command)
{
        double figure = UNAVAILABLE;
        int answer[2];
        pid_t child;

        MUST(pipe(answer) == 0 && (child = fork()) >= 0);
        if (child == 0) {
                MUST(unsetenv("PMUD_EVENTS") == 0 && unsetenv("PMUD_TIMEOUT_MS") == 0);
                MUST(!as_command || setenv("PMUD_TIMEOUT_MS", "60000", true) == 0);
                start_partner();
                for (unsigned tries = 0; tries < 5000 && !has_mapping("bpf-map"); tries++) {
                        PMUD_SCOPE("empty");
                        usleep(1000);
                }
                for (unsigned i = 0; i < 3; i++) {
                        PMUD_SCOPE("empty");
                        switch_out_and_in();
                }
                if (has_mapping("bpf-map"))
                        figure = measure();
                if (has_mapping("[perf_event]") != as_command)
                        figure = UNAVAILABLE;
                _exit(write(answer[1], &figure, sizeof(figure)) != sizeof(figure));
        }
        close(answer[1]);
        MUST(read(answer[0], &figure, sizeof(figure)) == sizeof(figure) && waitpid(child, NULL, 0) == child);
        close(answer[0]);
        return figure;
}

static double default_scope_once(const char *unused)
{
        return with_default_scopes(loop_scope, false);
}

static double default_woken_scope_once(const char *unused)
{
        return with_default_scopes(loop_woken_scope, false);
}

/*
 * One try may meet a timer's interrupt or the daemon's work. And a board's clock is so coarse that in some
 * tries one empty span in 100 is slow, and in others none.
 */
static double least_of_tries(double (*measure)(const char *), const char *events)
{
        double least = UNAVAILABLE;

        for (unsigned tries = 0; tries < TRIES; tries++) {
                double figure = measure(events);

                if (figure != UNAVAILABLE && (least == UNAVAILABLE || figure < least))
                        least = figure;
        }
        return least;
}

static double fresh_region(const char *events)
{
        /* What an earlier benchmark has left the kernel and the daemon to do would count here. */
        sleep(UNHOOK_SECONDS);
        return least_of_tries(fresh_region_once, events);
}

static double default_scope(const char *unused)
{
        return least_of_tries(default_scope_once, NULL);
}

static double default_woken_scope(const char *unused)
{
        return least_of_tries(default_woken_scope_once, NULL);
}

static double uneven_scope(const char *unused)
{
        return with_default_scopes(loop_uneven_scope, false);
}

static double default_span(const char *unused)
{
        return with_default_scopes(loop_span, false);
}

static double name_kib(const char *unused)
{
        return with_default_scopes(memory_per_name, false);
}

static double auto_name_kib(const char *unused)
{
        return with_default_scopes(memory_per_name, true);
}

int main(int argc, char **argv)
{
        static const struct row rows[] = {
                { "fresh-region", fresh_region, TWO },
                { "default-scope", default_scope },
                { "default-scope-woken", default_woken_scope },
                { "uneven-scope", uneven_scope },
                { "default-span", default_span },
                { "name-kib", name_kib },
                { "auto-name-kib", auto_name_kib },
        };

        return print_rows(argv + 1, rows, ARRAY_SIZE(rows));
}
