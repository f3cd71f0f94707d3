/* The event list `auto`. Cases named guest_* need a board with a cycle counter and general ones. */
#include "proto/costs.h"
#include "tests/boards/served.h"
#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/tasks.h"
#include "tests/harness/wire.h"

#define ALWAYS_IN_AUTO "ticks,task-clock,context-switches,page-faults"

static const char *names_of(const struct pmud_lease *lease)
{
        const char *names = must_describe(lease, 0).name;

        for (unsigned i = 1; i < pmud_lease_counters(lease); i++)
                names = text("%s,%s", names, must_describe(lease, i).name);
        return names;
}

/* Whatever else it holds is inline. */
static struct pmud_lease *open_auto(void)
{
        struct pmud_lease *lease = must_open("auto", 0);

        check(strncmp(names_of(lease), ALWAYS_IN_AUTO, strlen(ALWAYS_IN_AUTO)) == 0);
        for (unsigned i = 4; i < pmud_lease_counters(lease); i++)
                check(strcmp(must_describe(lease, i).method, "read") != 0);
        return lease;
}

static void is_a_list_among_others(void)
{
        struct pmud_lease *lease = open_auto();
        unsigned count = pmud_lease_counters(lease);

        pmud_lease_close(lease);
        lease = must_open("auto,cs,migrations,AUTO", 0);
        check_equal(pmud_lease_counters(lease), count + 1);
        check_text(must_describe(lease, 2).name, "cs");
        check_text(must_describe(lease, count).name, "migrations");
        pmud_lease_close(lease);

        check_contains(must_refuse("auto,page-fault", 0, -ENOENT)->message, "page-fault");
        check_text(pmuctl("check auto", ".[0].ok"), "true");
        check_text(
                output_of("pmuctl stat -e auto --json -- true | jq -r '.[:4] | map(.event) | join(\",\")'"),
                ALWAYS_IN_AUTO);
}

/* Opens one more lease, and names its events of the PMU. */
static const char *counters_in_auto(void)
{
        const char *rest = names_of(open_auto()) + strlen(ALWAYS_IN_AUTO);

        return strstr(rest, ",interrupts") ? rest + strlen(",interrupts") : rest;
}

static void guest_takes_the_counters_that_are_free(void)
{
        struct pmud_lease *lease = open_auto();

        check_contains(names_of(lease), ",cycles,instructions");
        pmud_lease_close(lease);

        /* The cycle counter is all that this leaves. */
        must_open(general_events(board_free()), 0);
        check_text(counters_in_auto(), ",cycles");
        check_text(counters_in_auto(), "");
        must_refuse("auto,instructions", 0, -EBUSY);
}

static void guest_yields_to_an_outsider(void)
{
        outsider_take_all_but(0);
        must_refuse("instructions", 0, -EBUSY);
        check_text(counters_in_auto(), "");
}

static void has_interrupts_where_they_are_inline(void)
{
        struct pmud_options options = patient_options(PMUD_REQUIRE_INLINE);
        struct pmud_lease *lease;
        bool is_inline = pmud_lease_open(&lease, "interrupts", &options, NULL) == 0;

        check_equal(!!strstr(names_of(open_auto()), ",interrupts"), is_inline);
}

static void has_no_interrupts_without_their_right(void)
{
        start_daemon(ADMIT_ALL);
        become(NOBODY);
        check(!strstr(names_of(open_auto()), "interrupts"));
}

/* Such a daemon may not see context switches, and so has no clock to give either. */
static void guest_is_served_by_a_daemon_without_privilege(void)
{
        root_set("/proc/sys/kernel/perf_event_paranoid", "2");

        const char *output = output_of("pmud -- sh -c 'pmuctl stat -e auto -- true; pmuctl check auto' 2>&1");
        check_contains(output, "page-faults");
        check(!strstr(output, "context-switches"));
        check_contains(output, "Works: yes");
        check_contains(output, "run pmud with privilege");
}

#define STEADY_TURNS 1000000
#define BRIEF_TURNS 2000

/* For a few of the rule's periods. A thread that sleeps before each span switches as often as it has spans.
 */
static void serve(const char *region, unsigned long turns, bool sleeps)
{
        for (uint64_t end = clock_ns(CLOCK_MONOTONIC) + 4 * AUTO_PERIOD_NS;
             clock_ns(CLOCK_MONOTONIC) < end;) {
                if (sleeps)
                        usleep(100);

                PMUD_SCOPE(region);
                spin(turns);
        }
}

/* Lets the thread be judged, and then checks which counters cover its spans, and what it holds. */
static void check_rule(const char *region, unsigned long turns, bool sleeps)
{
        /* A verdict needs some time on a CPU, which a thread that sleeps is slow to gather. */
        for (unsigned tries = 0; tries == 0 || (tries < 5 && has_mapping(PERF_MAPPING) == sleeps); tries++)
                serve("judged", turns, sleeps);
        serve(region, turns, sleeps);
        check_equal(has_mapping(PERF_MAPPING), !sleeps);
        check_text(pmuctl(text("check --pid %d", getpid()),
                          "[.] | flatten[0] | [.scopes_method, .threads[].gets_counters]"),
                   sleeps ? "[\"recorder\",false]" : "[\"recorder\",true]");
        check_text(pmuctl(text("regions --merge --pid %d", getpid()),
                          "map(select(.region == \"%s\")) | [(map(.event) - [\"interrupts\"] | join(\",\")), "
                          "(map(.count) | unique | length), (map(.dropped) | add)]",
                          region),
                   text("[\"" ALWAYS_IN_AUTO "%s\",1,0]", sleeps ? "" : ",cycles,instructions"));
}

static void guest_scopes_have_counters_only_while_those_are_cheap(void)
{
        await_recorder();
        check_rule("switching", BRIEF_TURNS, true);
        check_rule("steady", STEADY_TURNS, false);
        check_rule("switching-again", BRIEF_TURNS, true);
        check_soon(strcmp(pmuctl("list", "map(select(.pid == %d)) | length", getpid()), "0") == 0);
}

static const struct test_case cases[] = {
        CASE(is_a_list_among_others, 0),
        CASE(has_interrupts_where_they_are_inline, 0),
        CASE(has_no_interrupts_without_their_right, AS_ROOT),
        CASE(guest_is_served_by_a_daemon_without_privilege, BY_NAME),
        CASE(guest_takes_the_counters_that_are_free, BY_NAME | EXACT),
        CASE(guest_scopes_have_counters_only_while_those_are_cheap, BY_NAME | EXACT),
        CASE(guest_yields_to_an_outsider, BY_NAME | EXACT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
