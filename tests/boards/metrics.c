/*
 * Metrics on the x86 boards, whose events are fixed shares of the instructions (docs/lab.md has them). So
 * each metric has one right value, which proves encodings and arithmetic, and nothing about a real chip. A
 * case's name starts with the processor that it needs. `test-metrics work` and `test-metrics scopes` are the
 * commands that are measured.
 */
#include <math.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define WORK "test-metrics work"
#define SPANS 20
#define TURNS 100000

static const char *const topdown[] = { "frontend_bound", "bad_speculation", "backend_bound", "retiring" };
/* The board's register of fractions, less the slots of INT_MISC.UOP_DROPPING, which move to bad speculation.
 */
static const double spr_register[] = { 4800. / 255 - 100. / 64, 3200. / 255 + 100. / 64, 7900. / 255,
                                       9600. / 255 };
static const double zen[] = { 100. / 96, 0, 100. / 96, 100. / 96 };

/* Not for stat, since the lease of a scope takes counters too. */
static int work_in_scopes(void)
{
        for (int i = 0; i < SPANS; i++) {
                PMUD_SCOPE("work");
                spin(TURNS);
        }
        return 0;
}

/* Keeps pmuctl's JSON, as one list, for the checks below. */
static void measure(const char *arguments)
{
        output_of("pmuctl --json %s >/tmp/metrics-%d", arguments, getuid());
}

static const char *query(const char *filter)
{
        return output_of("jq -src 'flatten | %s' /tmp/metrics-%d", filter, getuid());
}

/* To a part in a thousand. */
static void check_metric(const char *name, double wanted)
{
        const char *got = query(text("map(select(.metric == \"%s\"))[0] | .value // .note", name));
        char *end;

        if (!(fabs(strtod(got, &end) - wanted) <= fabs(wanted) / 1000 + 1e-3) || end == got)
                fail("%s is %s, not %g", name, got, wanted);
}

static void check_topdown(const double wanted[4])
{
        for (size_t i = 0; i < ARRAY_SIZE(topdown); i++)
                check_metric(topdown[i], wanted[i]);
}

static void check_regions_have_topdown(const double wanted[4])
{
        pmud_lease_close(must_open("topdown", PMUD_REQUIRE_INLINE));
        measure("regions -M topdown -- test-metrics scopes");
        check_topdown(wanted);
        check_text(query("map(select(.metric).count) | unique"), text("[%d]", SPANS));
}

static void any_portable_metrics_have_their_values(void)
{
        measure("stat -M ipc,branch_miss_ratio,branch_mpki,cache_mpki -- " WORK);
        check_metric("ipc", 1);
        check_metric("branch_miss_ratio", 25);
        check_metric("branch_mpki", 62.5);
        check_metric("cache_mpki", 62.5);
        check_text(query("map(.event | values) | length"), "5");
}

static void any_feed_has_metrics(void)
{
        output_of("grep -q rapl /proc/modules || insmod /rapl.ko");
        measure("watch -M power -n 1");
        check_metric("power", 10);
        measure("stat -M power -- sleep 1");
        check_metric("power", 10);
        pmud_feed_close(must_subscribe("power", 0));

        const char *said;
        check_equal(status_of(&said, "pmuctl stat -e power -- true"), 2);
        check_contains(said, "give that metric to -M");
}

static void spr_stat_takes_topdown_from_the_register(void)
{
        measure("stat -M ipc,topdown -- " WORK);
        check_metric("ipc", 1);
        check_topdown(spr_register);
        measure("stat -M frequency -- " WORK);
        check_metric("frequency", (double)pmud_ticks_hz());
}

static void spr_stat_counts_topdown_events_behind_slots(void)
{
        static const char *const lists[] = { "topdown-retiring", "topdown-retiring,slots",
                                             "slots,topdown-retiring" };

        for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
                measure(text("stat -e %s -- " WORK, lists[i]));
                check_text(query("sort_by(.event) | [.[].event, (255 * .[1].value / .[0].value | round)]"),
                           "[\"slots\",\"topdown-retiring\",96]");
        }
        must_refuse("slots,topdown-retiring", 0, -EOPNOTSUPP);
}

/* Both kinds of slots come from event 0xa4, so on the board all of them are the back end's. */
static void spr_regions_have_topdown_inline(void)
{
        check_regions_have_topdown((double[]){ 0, 0, 100, 100. / 64 });
}

static void zen_regions_have_topdown_inline(void)
{
        check_regions_have_topdown(zen);
}

/* The watchdog has one of the six counters. */
static void zen_is_never_multiplexed_in_silence(void)
{
        const char *said;

        check_contains(must_refuse("ipc,topdown", 0, -EBUSY)->message, "need 6 counters");
        check_equal(status_of(&said, "pmuctl regions -M ipc,topdown -- echo ran"), 5);
        check_contains(said, "need 6 counters");
        check_equal(status_of(&said, "pmuctl stat -M ipc,topdown -- echo ran"), 5);
        check_contains(said, "add --passes to run the command 2 times");
        check(!strstr(said, "ran"));

        measure("stat -M ipc,topdown --passes -- " WORK);
        check_metric("ipc", 1);
        check_topdown(zen);
        check_text(query("[map(.pass | values), map(.passes | values), map(.state)] | map(unique)"),
                   "[[1,2],[1],[\"whole\"]]");

        check_equal(status_of(&said, "pmuctl stat -M ipc,topdown --passes -- sh -c 'exit 9'"), 9);
        check_contains(said, "ended with 9 in pass 1 of 2");
        check_contains(said, "unavailable");
}

/* backend_bound needs five counters of four. */
static void skylake_spreads_one_metric_over_passes(void)
{
        measure("stat -M topdown --passes -- " WORK);
        check_topdown((double[]){ 100. / 64, 100. / 16, 100 - 200. / 64 - 100. / 16, 100. / 64 });
        check_text(query("map(select(.passes > 1) | .metric + \": \" + .note)[]"),
                   "backend_bound: from the counts of 2 runs");
}

static void hybrid_topdown_follows_the_kind_of_core(void)
{
        move_to(0, nth_cpu(1));
        check_regions_have_topdown((double[]){ 25, 25, 25, 25 });
        move_to(0, nth_cpu(0));
        check_regions_have_topdown((double[]){ 100. / 130, 6400. / 130, 6400. / 130, 100. / 130 });
}

static const struct test_case cases[] = {
        CASE(any_portable_metrics_have_their_values, BY_NAME),
        CASE(any_feed_has_metrics, BY_NAME | AS_ROOT),
        CASE(spr_stat_takes_topdown_from_the_register, BY_NAME),
        CASE(spr_stat_counts_topdown_events_behind_slots, BY_NAME),
        CASE(spr_regions_have_topdown_inline, BY_NAME),
        CASE(zen_regions_have_topdown_inline, BY_NAME),
        CASE(zen_is_never_multiplexed_in_silence, BY_NAME),
        CASE(skylake_spreads_one_metric_over_passes, BY_NAME),
        CASE(hybrid_topdown_follows_the_kind_of_core, BY_NAME),
};

int main(int argc, char **argv)
{
        if (argc == 2 && strcmp(argv[1], "scopes") == 0)
                return work_in_scopes();
        if (argc == 2 && strcmp(argv[1], "work") == 0) {
                spin(SPANS * TURNS);
                return 0;
        }
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
