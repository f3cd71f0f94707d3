/*
 * What Linux's Intel and AMD drivers add: counters that are not interchangeable, the NMI watchdog, cores that
 * go offline by kind, RAPL and an uncore. A case's name starts with the processor that it needs.
 */
#include <string.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define WATCHDOG "/proc/sys/kernel/nmi_watchdog"
#define WATCHDOG_CPUS "/proc/sys/kernel/watchdog_cpumask"
#define FOUR_BRANCHES "branches,branches,branches,branches"
#define FOUR_LOADS \
        "MEM_LOAD_RETIRED.L1_HIT,MEM_LOAD_RETIRED.L2_HIT,MEM_LOAD_RETIRED.L3_HIT,MEM_LOAD_RETIRED.L1_MISS"

static void check_still_counts(struct pmud_lease *lease)
{
        uint64_t before[PMUD_MAX_EVENTS], after[PMUD_MAX_EVENTS];

        sleep_ms(1);
        check_equal(pmud_read(lease, before), 0);
        spin(10000);
        check_equal(pmud_read(lease, after), 0);
        for (unsigned i = 0; i < pmud_lease_counters(lease); i++)
                check(after[i] > before[i]);
}

static void spr_counts_cycles_under_the_manuals_name(void)
{
        check_counts_exactly(must_open("CPU_CLK_UNHALTED.THREAD", 0), 0);
}

static void skylake_gives_a_fixed_counter_to_any_name(void)
{
        static const char *const names[] = { "INST_RETIRED.ANY", "rc0", "cpu/ref-cycles/" };

        for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
                struct pmud_lease *lease = must_open(text("%s," FOUR_BRANCHES, names[i]), 0);

                check_still_counts(lease);
                pmud_lease_close(lease);
        }
}

/* There are general counters to spare in each of these, and still the two do not fit together. */
static void check_feed_waits_for_lease(const char *leased, const char *fed, unsigned in_the_way)
{
        struct pmud_lease *lease = must_open(leased, 0);
        const struct pmud_error *error = must_refuse_feed(fed, -EBUSY);

        check_contains(error->message, text("\"%s\" can use only some", fed));
        check_contains(error->message, text("%u %s held by lease %ju", in_the_way,
                                            in_the_way == 1 ? "is" : "are", (uintmax_t)pmud_lease_id(lease)));
        check_still_counts(lease);
        pmud_lease_close(lease);

        struct pmud_feed *feed = must_subscribe(fed, 0);
        check_contains(must_refuse(leased, 0, -EBUSY)->message, "held by feeds on CPU");
        pmud_feed_close(feed);
}

static void spr_feed_cannot_take_the_low_counters(void)
{
        check_feed_waits_for_lease(FOUR_LOADS ",branches", "MEM_INST_RETIRED.ALL_LOADS", 4);
}

static void skylake_feed_cannot_take_the_only_counter_of_an_event(void)
{
        check_feed_waits_for_lease("ref-cycles", "cpu/ref-cycles/", 1);
        check_feed_waits_for_lease("r1c0", "r1c0", 1);
}

static void skylake_feed_cannot_take_a_filter_register(void)
{
        check_feed_waits_for_lease("LLC-loads,LLC-load-misses", "LLC-stores", 2);
}

static void skylake_says_when_a_list_conflicts_with_itself(void)
{
        const struct pmud_error *error = must_refuse("branches,r1c0,r1c0", 0, -EBUSY);

        check_contains(error->message, "1 is held by the events before it; waiting will not help");
}

/* The first event would be opened, and push the lease out, before the second is found to be unknown. */
static void skylake_feed_with_an_event_that_the_pmu_lacks_opens_nothing(void)
{
        struct pmud_lease *lease = must_open(FOUR_BRANCHES, 0);

        must_refuse_feed("branch-misses,stalled-cycles-frontend", -EOPNOTSUPP);
        check_still_counts(lease);
}

static void skylake_capacity_ignores_outsiders_at_the_start(void)
{
        outsider_take(-1, 1, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
        outsider_take(-1, 1, PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES);
        outsider_take(-1, 1, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES);
        start_daemon(ADMIT_ALL);
        check_text(pmuctl("status", ".cores[] | [.counters, .fixed]"),
                   "[4,[\"cycles\",\"instructions\",\"ref-cycles\"]]");
        outsider_leave();
        check_still_counts(must_open("instructions,ref-cycles," FOUR_BRANCHES, 0));
}

static void skylake_names_the_watchdog_on_the_cycle_counter(void)
{
        const struct pmud_error *error = must_refuse("cycles," FOUR_BRANCHES, 0, -EBUSY);

        check_text(error->message,
                   "need 5 counters on cpu, 4 of 4 are free: the fixed counter for \"cycles\" is held "
                   "by the NMI watchdog; waiting will not help, so ask for fewer events, or have "
                   "root free the watchdog's counter (sysctl kernel.nmi_watchdog=0)");
        check(!strstr(must_refuse("branches," FOUR_BRANCHES, 0, -EBUSY)->message, "watchdog"));
}

/* As many events as fit with no watchdog. On Intel it holds the fixed counter for cycles, on AMD a general
 * one. */
static const char *all_with_cycles(void)
{
        return text("cycles,%s", general_events(board_free()));
}

static void check_watchdog(const char *cpus)
{
        check_text(pmuctl("counters", "map(select(.kind == \"watchdog\") | .cpus) | join(\",\")"), cpus);
}

static void follow_the_watchdog(void)
{
        struct pmud_lease *lease;

        root_set(WATCHDOG, "0");
        check_watchdog("");
        check_still_counts(lease = must_open(all_with_cycles(), 0));
        pmud_lease_close(lease);

        root_set(WATCHDOG, "1");
        check_watchdog("0-1");
        check_contains(must_refuse(all_with_cycles(), 0, -EBUSY)->message, "the NMI watchdog");
}

static void any_watchdog_may_be_switched_off_later(void)
{
        start_daemon(ADMIT_ALL);
        follow_the_watchdog();
}

static void any_watchdog_may_be_switched_on_later(void)
{
        root_set(WATCHDOG, "0");
        start_daemon(ADMIT_ALL);
        follow_the_watchdog();
}

static void any_watchdog_takes_nothing_on_an_isolated_cpu(void)
{
        root_set(WATCHDOG_CPUS, "0");
        check_watchdog("0");
        check_contains(must_refuse(all_with_cycles(), 0, -EBUSY)->message, "the NMI watchdog");
        move_to(0, 1);
        check_still_counts(must_open(all_with_cycles(), 0));
        check_text(pmuctl("cpus", "map(.counters - .free)"), text("[%u,0]", board()->watchdog));
}

/* A daemon that is not root cannot read the switch, unless the service's start has allowed it. */
static void any_daemon_without_root_sees_access_go_off(void)
{
        root_set(access_switch(), "1"); /* so that it is put back */
        output_of("mkfifo -m 666 /tmp/turn");
        check_text(output_of("(read _ </tmp/turn; echo 0 >%s; echo >/tmp/turn) & "
                             "setpriv --reuid=nobody --inh-caps=+sys_admin --ambient-caps=+sys_admin pmud -- "
                             "sh -c "
                             "'pmuctl cpus --json; echo >/tmp/turn; read _ </tmp/turn; sleep 1.1; pmuctl "
                             "cpus --json' | "
                             "jq -cs 'map(.[0].access)'",
                             access_switch()),
                   "[true,false]");
}

static void check_counts_cycles_everywhere(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE);
        struct pmud_feed *feed = must_subscribe("cycles", 0);
        uint64_t value;

        check_against_kernel(lease);
        check_equal(pmud_feed_refresh(feed, NULL), 0);
        check_equal(pmud_feed_read(feed, &value, NULL), 0);
        check(value > 0);
        check_text(pmuctl("stat -e cycles -- true", ".[0].value > 0"), "true");
        pmud_feed_close(feed);
        pmud_lease_close(lease);
}

static void hybrid_counts_with_every_e_core_offline(void)
{
        struct pmud_lease *lease;
        uint64_t value;

        set_cpu_online(1, false);
        check_counts_cycles_everywhere();
        check_contains(must_refuse("cpu_atom/cpu-cycles/", 0, -EOPNOTSUPP)->message, "no CPU online");

        /* The lease has no counter on a kind of core that came later, and says so. */
        lease = must_open("cycles", PMUD_NO_GUARD);
        set_cpu_online(1, true);
        move_to(0, 1);
        check_equal(pmud_read(lease, &value), -EBUSY);
        move_to(0, 0);
        check_equal(pmud_read(lease, &value), PMUD_GAP);
        pmud_lease_close(lease);
        move_to(0, 1);
        check_counts_cycles_everywhere();
}

/* So a chip that was sold without E cores looks, too. */
static void hybrid_counts_with_no_e_core_from_the_start(void)
{
        set_cpu_online(1, false);
        check_text(output_of("cat /sys/bus/event_source/devices/cpu_atom/cpus"), "");
        start_daemon(ADMIT_ALL "cpu-feeds = all\n");
        check_counts_cycles_everywhere();
        check_text(pmuctl("status", ".cores | map(.pmu)"), "[\"cpu_core\"]");

        set_cpu_online(1, true);
        move_to(0, 1);
        check_counts_cycles_everywhere();
}

static void hybrid_holds_a_pinned_thread_to_its_own_kind_of_core(void)
{
        /* A P core counts these on four of its counters only, and an E core on all six. */
        const char *six_loads = "r1d1,r2d1,r4d1,r8d1,r10d1,r20d1";
        struct pmud_lease *lease;

        check_contains(must_refuse(general_events(8), 0, -EBUSY)->message, "cpu_atom");
        check_contains(must_refuse(six_loads, 0, -EBUSY)->message, "cpu_core");
        move_to(0, 0);
        check_still_counts(lease = must_open(general_events(8), PMUD_REQUIRE_INLINE));
        pmud_lease_close(lease);
        move_to(0, 1);
        check_still_counts(must_open(six_loads, PMUD_REQUIRE_INLINE));
}

/*
 * The lab's package draws 10 W and its cores 5 W. An uncore event N counts N in a microsecond, in each box.
 */
static void check_rate(const char *event, double wanted)
{
        double rate = 0;

        /* A busy host may stop the emulator between a sample's value and its time. */
        for (int tries = 0; tries < 10 && !(rate > 0.99 * wanted && rate < 1.01 * wanted); tries++)
                rate = strtod(output_of("pmuctl watch --json -i 1000 -n 1 %s | jq .rate", event), NULL);
        note("%s: %g a second", event, rate);
        check(rate > 0.99 * wanted && rate < 1.01 * wanted);
}

static void any_energy_comes_from_the_rapl_driver(void)
{
        output_of("insmod /rapl.ko");
        check_rate("power/energy-pkg/", 10);
        check_rate("rapl::RAPL_ENERGY_PKG", 10);
}

static void skylake_feeds_meet_the_uncore_driver(void)
{
        struct pmud_feed *feed;
        const char *said;

        output_of("insmod /intel-uncore.ko");
        check_text(pmuctl("pmus", "map(.name | select(startswith(\"uncore_cbox\")))"),
                   "[\"uncore_cbox_0\",\"uncore_cbox_1\"]");
        check_rate("uncore_cbox/event=0x34,umask=0x8f/", 2 * 0x34 * 1e6);
        check_rate("uncore_cbox_0/clockticks/", 800e6);

        feed = must_subscribe("uncore_arb/event=0x80/,uncore_arb/event=0x81/", 0);
        check_equal(status_of(&said, "pmuctl watch -n 1 uncore_arb/event=0x84/"), 5);
        check_contains(said, text("2 held by feed %ju", (uintmax_t)pmud_feed_id(feed)));
}

static const struct test_case cases[] = {
        CASE(spr_counts_cycles_under_the_manuals_name, BY_NAME),
        CASE(spr_feed_cannot_take_the_low_counters, BY_NAME),
        CASE(skylake_gives_a_fixed_counter_to_any_name, BY_NAME),
        CASE(skylake_feed_cannot_take_the_only_counter_of_an_event, BY_NAME),
        CASE(skylake_feed_cannot_take_a_filter_register, BY_NAME),
        CASE(skylake_says_when_a_list_conflicts_with_itself, BY_NAME),
        CASE(skylake_feed_with_an_event_that_the_pmu_lacks_opens_nothing, BY_NAME),
        CASE(skylake_capacity_ignores_outsiders_at_the_start, BY_NAME | AS_ROOT),
        CASE(skylake_names_the_watchdog_on_the_cycle_counter, BY_NAME),
        CASE(any_watchdog_may_be_switched_off_later, BY_NAME | AS_ROOT),
        CASE(any_watchdog_may_be_switched_on_later, BY_NAME | AS_ROOT),
        CASE(any_watchdog_takes_nothing_on_an_isolated_cpu, BY_NAME),
        CASE(any_daemon_without_root_sees_access_go_off, BY_NAME | AS_ROOT),
        CASE(hybrid_counts_with_every_e_core_offline, BY_NAME),
        CASE(hybrid_counts_with_no_e_core_from_the_start, BY_NAME | AS_ROOT),
        CASE(hybrid_holds_a_pinned_thread_to_its_own_kind_of_core, BY_NAME),
        CASE(any_energy_comes_from_the_rapl_driver, BY_NAME | AS_ROOT),
        CASE(skylake_feeds_meet_the_uncore_driver, BY_NAME | AS_ROOT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
