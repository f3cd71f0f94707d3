/* A PMU whose reads trap, and whose counters stand still. It needs an x86 board with --exact. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/param.h>

#include "base/cgroup.h"
#include "proto/costs.h"
#include "tests/boards/served.h"
#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/virtual.h"
#include "tests/harness/wire.h"

#define TURNS 500000 /* a millisecond */
/* Loading the recorder would take most of each case's time. */
#define CONFIGURATION ADMIT_ALL "[counters]\nrecorder = no\n"
#define EVENTS "task-clock,cycles,instructions,cache-misses"
#define ALL_WHOLE "whole whole whole whole"
#define ALL_STALLED "whole stalled stalled stalled"

/* This program as a command. Each argument is a step. */

static void run_spans(unsigned count)
{
        while (count-- > 0) {
                PMUD_SCOPE("work");
                spin(TURNS);
        }
}

/* Prints what an empty scope takes in a thread whose spans are long enough for any counter to be cheap. */
static void time_scope(void)
{
        uint64_t least = UINT64_MAX;

        run_spans(3 * AUTO_PERIOD_NS / 2 / NS_PER_MS);
        for (int i = 0; i < 100; i++) {
                uint64_t start = pmud_ticks();

                {
                        PMUD_SCOPE("empty");
                }

                uint64_t took = pmud_ticks() - start;
                least = MIN(least, took);
        }
        printf("%" PRIu64 " ticks, %s\n", least,
               has_mapping(TABLE_MAPPING) && !has_mapping(PERF_MAPPING) ? "no event" : "events");
}

/* One system call that takes a good part of a second. */
static void run_in_kernel(void)
{
        static char buffer[16 << 20];
        CLEANUP(closep) int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

        if (read(fd, buffer, sizeof(buffer)) < 0)
                exit(EXIT_FAILURE);
}

static void run_step(const char *step)
{
        if (strcmp(step, "spans") == 0)
                run_spans(20);
        else if (strcmp(step, "spin") == 0)
                spin(10 * TURNS);
        else if (strcmp(step, "long") == 0)
                spin(130 * TURNS);
        else if (strcmp(step, "kernel") == 0)
                run_in_kernel();
        else if (strcmp(step, "wait") == 0)
                sleep_ms(300);
        else if (strcmp(step, "time") == 0)
                time_scope();
        else if (strcmp(step, "stall") == 0)
                virtual_stall(STALL_EVERYTHING);
        else if (strcmp(step, "stall-instructions") == 0)
                virtual_stall(STALL_INSTRUCTIONS);
        else if (strcmp(step, "resume") == 0)
                virtual_stall(STALL_NOTHING);
        else
                exit(EXIT_FAILURE);
}

static void make_real(void)
{
        check(virtual_trap(0) && virtual_stall(STALL_NOTHING));
}

static void start_guest(void)
{
        virtual_trap(VIRTUAL_TRAP_NS);
        start_daemon(CONFIGURATION);
        /* The daemon probes at its first request. */
        check_text(pmuctl("status", ".reads_trap"), "true");
}

/* The daemon tries a core that stood still again after a second. */
static void resume(void)
{
        virtual_stall(STALL_NOTHING);
        sleep_ms(1100);
}

static const char *states_of(const char *options, const char *steps)
{
        return output_of("pmuctl stat --json -e " EVENTS " %s -- test-virtual do %s | jq -rs "
                         "'flatten | map(select(.scope != \"unattributed\") | .state) | join(\" \")'",
                         options, steps);
}

/* For each event, how many spans are shown and how many dropped; then the kinds of loss. */
static const char *spans_of(const char *steps)
{
        return output_of(
                "pmuctl regions --json -e ticks,cycles,instructions -- test-virtual do %s 2>/dev/null | jq -r "
                "'map(.loss // \"\\(.count)/\\(.dropped)\") | join(\" \")'",
                steps);
}

static const char *events_of(const char *list, unsigned flags)
{
        struct pmud_lease *lease = must_open(list, flags);
        const char *names = "";

        for (unsigned i = 0; i < pmud_lease_counters(lease); i++)
                names = text("%s,%s", names, must_describe(lease, i).name);
        pmud_lease_close(lease);
        return names;
}

static void a_real_pmu_is_not_virtual(void)
{
        start_daemon(CONFIGURATION);
        check_text(pmuctl("status", ".reads_trap"), "false");
        check_text(pmuctl("check", ".[0].reason"), "ok");
        check_contains(events_of("auto", 0), ",cycles,instructions");
}

static void auto_leaves_out_what_traps(void)
{
        start_guest();
        check(!strstr(events_of("auto", 0), "cycles"));
        check(!strstr(events_of("auto", 0), "instructions"));
        check_contains(events_of("auto,cycles", 0), ",cycles");
        check_contains(events_of("auto", PMUD_NO_INLINE), ",cycles,instructions");
}

static void a_read_that_traps_makes_no_system_call(void)
{
        start_guest();

        struct pmud_lease *lease = must_open("instructions", PMUD_REQUIRE_INLINE);
        forbid_system_calls();
        check_counts_exactly(lease, 0);
        pass();
}

static void a_default_scope_costs_what_it_does_with_no_pmu(void)
{
        const char *const command = "PMUD_TIMEOUT_MS=2000 pmud -- test-virtual do time";
        char with_none[64];

        snprintf(with_none, sizeof(with_none), "%s",
                 output_of("unshare -m sh -c 'mount -t tmpfs none /sys/bus/event_source/devices && %s'",
                           command));
        virtual_trap(VIRTUAL_TRAP_NS);

        const char *with_traps = output_of("%s", command);
        note("%s with no PMU, and %s with traps", with_none, with_traps);
        check_contains(with_traps, "no event");
        /* A tick is one instruction. */
        check_range(strtol(with_traps, NULL, 10), 1, strtol(with_none, NULL, 10));
}

static void the_verbs_show_the_cost(void)
{
        start_guest();
        check_range(strtol(pmuctl("status", ".counter_read_ns"), NULL, 10), VIRTUAL_TRAP_NS,
                    2 * VIRTUAL_TRAP_NS);
        check_contains(output_of("pmuctl status"), "the PMU is virtual");
        check_text(pmuctl("check", ".[0] | [.ok, .method, .reason]"), "[true,\"trap\",\"reads-trap\"]");
        check_contains(output_of("pmuctl check"), "each read traps and takes 1");
        check_text(pmuctl("check ticks", ".[0].reason"), "ok");
        check_text(pmuctl("bench", ".[0] | [.method, .min_ns >= %d]", VIRTUAL_TRAP_NS), "[\"trap\",true]");
        check_contains(output_of("pmuctl selftest"), "the PMU is virtual");
}

/* Such a counter is not 0, since it counts the accesses to it. */
static void a_pmu_that_stands_still_from_the_start_serves_nothing(void)
{
        const char *output;

        virtual_stall(STALL_EVERYTHING);
        start_daemon(CONFIGURATION);
        check_text(must_refuse("cycles", 0, -EOPNOTSUPP)->reason, "counts-nothing");
        check(status_of(&output, "pmuctl selftest") != 0);
        resume();
        must_open("cycles", 0);
}

static void check_sees_a_later_stall(void)
{
        const char *output;

        start_guest();
        virtual_stall(STALL_EVERYTHING);
        check_equal(status_of(&output, "pmuctl check instructions"), 6);
        check_contains(output, "stands still");
        check_contains(pmuctl("status", ".cores[0].note"), "stands still");
}

static void stat_shows_a_stall_as_lost(void)
{
        start_guest();
        check_text(states_of("", "spin"), ALL_WHOLE);
        check_text(states_of("", "spin stall-instructions spin"), "whole whole stalled whole");
        resume();
        check_text(states_of("--save /tmp/stalled.json", "spin stall spin"), ALL_STALLED);
        check_contains(output_of("pmuctl stat --load /tmp/stalled.json 2>&1"),
                       "lost: the counter stood still");
        resume();
        check_text(states_of("-a", "spin stall spin"), ALL_STALLED);
        resume();
        check_text(states_of("", "spin"), ALL_WHOLE);
}

/* Here only the counts themselves raise the doubt. */
static void stat_shows_a_stall_where_reads_do_not_trap(void)
{
        start_daemon(CONFIGURATION);
        check_text(states_of("", "spin"), ALL_WHOLE);
        virtual_stall(STALL_EVERYTHING);
        check_text(states_of("", "spin"), ALL_STALLED);
}

static void stat_shows_a_stall_that_is_over(void)
{
        start_daemon(CONFIGURATION);
        check_text(states_of("", "spin"), ALL_WHOLE);
        virtual_stall(STALL_EVERYTHING);
        check_text(states_of("", "long resume"), ALL_STALLED);
}

/* The counts look likely here, and the daemon's loop counts at both ends. */
static void a_stall_between_two_reports_is_seen(void)
{
        start_guest();
        check_text(states_of("", "spin wait spin"), ALL_WHOLE);
        check_text(states_of("", "spin stall spin wait resume spin"), ALL_STALLED);
        resume();
        check_text(states_of("-a", "spin stall spin wait resume spin"), ALL_STALLED);
        resume();
        check_text(spans_of("spans stall wait resume spans"), "40/0 0/40 0/40 stalled");
}

static const char *spans_so_far(void)
{
        return output_of("pmuctl regions --json 2>/dev/null | jq -r 'map(.loss // .count) | join(\" \")'");
}

/* No count of this event is too low to be true. */
static void spans_so_far_show_an_earlier_stall(void)
{
        struct pmud_region *region;

        start_guest();
        check_equal(pmud_region_open(&region, must_open("cache-misses", 0), "work", NULL), 0);
        pmud_region_begin(region);
        pmud_region_end(region);
        check_text(spans_so_far(), "1");
        pmud_region_begin(region);
        virtual_stall(STALL_EVERYTHING);
        sleep_ms(300);
        resume();
        pmud_region_end(region);
        check_text(spans_so_far(), "0 stalled");
        output_of("pmuctl regions --reset");
        pmud_region_begin(region);
        pmud_region_end(region);
        check_text(spans_so_far(), "1");
}

static void work_in_the_kernel_is_no_stall(void)
{
        start_guest();
        check_text(states_of("", "kernel"), ALL_WHOLE);
}

static void regions_drop_the_spans_of_a_stall(void)
{
        start_guest();
        check_text(spans_of("spans"), "20/0 20/0 20/0");
        check_text(spans_of("spans stall spans resume spans"), "60/0 0/60 0/60 stalled");
        check_text(spans_of("spans stall"), "20/0 0/20 0/20 stalled");
        resume();
        check_text(
                output_of(
                        "pmuctl explain --json -e ticks,cycles -- test-virtual do spans stall spans 2>/dev/null | "
                        "jq -c '[.. | .cycles? | numbers]'"),
                "[]");
}

static void cgroups_show_a_stall_as_lost(void)
{
        check_call(unshare(CLONE_NEWNS));
        check_call(mount("none", CGROUP_ROOT, "cgroup2", 0, NULL));
        output_of("echo +pids > " CGROUP_ROOT "/cgroup.subtree_control");
        start_guest();
        output_of("mkdir " CGROUP_ROOT "/work && echo %d > " CGROUP_ROOT "/work/cgroup.procs", getpid());
        check_text(states_of("--cgroup /work", "spin"), ALL_WHOLE);
        check_text(states_of("--cgroup /work", "spin stall spin"), ALL_STALLED);
}

/* Without the stall's loss, the new reports would pass as improvements. */
static void the_gate_fails_on_a_stall(void)
{
        static const char *const verbs[] = { "stat", "regions" };
        const char *output;

        start_guest();
        for (size_t i = 0; i < ARRAY_SIZE(verbs); i++, resume()) {
                output_of(
                        "pmuctl %s -e instructions --save /tmp/old.json -- test-virtual do spans spans 2>&1",
                        verbs[i]);
                status_of(
                        &output,
                        "pmuctl %s -e instructions --save /tmp/new.json -- test-virtual do spans stall spans",
                        verbs[i]);
                output_of("pmuctl diff /tmp/old.json /tmp/old.json -e instructions --fail-over 1%%");
                check_equal(
                        status_of(&output,
                                  "pmuctl diff /tmp/old.json /tmp/new.json -e instructions --fail-over 1%%"),
                        7);
        }
}

#define VIRTUAL_CASE(function)                                             \
        {                                                                  \
#function, function, AS_ROOT | EXACT, make_real, make_real \
        }

static const struct test_case cases[] = {
        VIRTUAL_CASE(a_real_pmu_is_not_virtual),
        VIRTUAL_CASE(auto_leaves_out_what_traps),
        VIRTUAL_CASE(a_read_that_traps_makes_no_system_call),
        VIRTUAL_CASE(a_default_scope_costs_what_it_does_with_no_pmu),
        VIRTUAL_CASE(the_verbs_show_the_cost),
        VIRTUAL_CASE(a_pmu_that_stands_still_from_the_start_serves_nothing),
        VIRTUAL_CASE(check_sees_a_later_stall),
        VIRTUAL_CASE(stat_shows_a_stall_as_lost),
        VIRTUAL_CASE(stat_shows_a_stall_where_reads_do_not_trap),
        VIRTUAL_CASE(stat_shows_a_stall_that_is_over),
        VIRTUAL_CASE(a_stall_between_two_reports_is_seen),
        VIRTUAL_CASE(spans_so_far_show_an_earlier_stall),
        VIRTUAL_CASE(work_in_the_kernel_is_no_stall),
        VIRTUAL_CASE(regions_drop_the_spans_of_a_stall),
        VIRTUAL_CASE(cgroups_show_a_stall_as_lost),
        VIRTUAL_CASE(the_gate_fails_on_a_stall),
};

int main(int argc, char **argv)
{
        if (argc < 2 || strcmp(argv[1], "do") != 0)
                return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
        for (int i = 2; i < argc; i++)
                run_step(argv[i]);
        return 0;
}
