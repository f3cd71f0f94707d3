/*
 * Two kinds of core, one on CPU 0 and one on CPU 1: the boards `biglittle` and `hybrid`. Built twice, the
 * second time with the library's protection against a migration in mid-read compiled out, to show that the
 * tests can fail.
 */
#include <signal.h>
#include <sys/rseq.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define MIGRATIONS 5000

#ifdef __x86_64__
#define FIRST "cpu_core"
#define SECOND "cpu_atom"
#define FIRST_CYCLES FIRST "/cpu-cycles/"
#define CPU_CYCLES 0x3c
#else
#define FIRST "armv8_cortex_a53"
#define SECOND "armv8_cortex_a72"
#define FIRST_CYCLES FIRST "/cpu_cycles/"
#define CPU_CYCLES 0x11
#endif

static uint32_t type_of(const char *pmu)
{
        return (uint32_t)strtoul(output_of("cat /sys/bus/event_source/devices/%s/type", pmu), NULL, 10);
}

static void has_a_counter_on_each_kind_of_core(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE);

        check_text(pmuctl("cpus", "map(.pmu) | join(\" \")"), FIRST " " SECOND);
        for (int cpu = 0; cpu < 2; cpu++) {
                move_to(0, cpu);
                check_against_kernel(lease);
        }
}

/* Before Linux 6.6, Arm's driver takes a generic event for one kind of core only. */
static void a_feed_and_a_command_count_on_each_kind_of_core(void)
{
        struct pmud_feed *feed = must_subscribe("instructions", 0);
        uint64_t before, after;

        for (int cpu = 0; cpu < 2; cpu++) {
                move_to(0, cpu);
                check_equal(pmud_feed_refresh(feed, NULL), 0);
                check_equal(pmud_feed_read(feed, &before, NULL), 0);
                spin(1000000);
                check_equal(pmud_feed_refresh(feed, NULL), 0);
                check_equal(pmud_feed_read(feed, &after, NULL), 0);
                check(after - before >= 1000000 * SPIN_LENGTH);
                check_text(pmuctl("stat -e cycles,instructions -- test-counts --spin 1000000",
                                  "map(select(.event == \"instructions\") | .value >= %d)",
                                  1000000 * SPIN_LENGTH),
                           "[true]");
        }
}

static void visit_a_cluster_that_is_taken(unsigned flags, int home)
{
        uint32_t type = type_of(home == 0 ? SECOND : FIRST);
        struct pmud_lease *lease = must_open("cycles", flags);
        uint64_t value;

        move_to(0, home);
        /* The cycle counter too, where the watchdog does not have it. */
        outsider_take(!home, board_counters_on(!home) + 1, type, CPU_CYCLES);
        must_read(lease, 0);
        move_to(0, !home);
        spin(10000);
        move_to(0, home);
        check_equal(pmud_read(lease, &value), PMUD_GAP);
        must_read(lease, 0);

        move_to(0, !home);
        check_equal(pmud_read(lease, &value), -EBUSY);
        outsider_leave();
        check_equal(read_when_back(lease, &value), PMUD_GAP);
        check_against_kernel(lease);
        pmud_lease_close(lease);
}

static void a_visit_to_a_taken_cluster_is_a_gap(void)
{
        visit_a_cluster_that_is_taken(PMUD_REQUIRE_INLINE, 0);
        visit_a_cluster_that_is_taken(PMUD_REQUIRE_INLINE, 1);
}

static void a_visit_to_a_taken_cluster_is_a_gap_by_read(void)
{
        visit_a_cluster_that_is_taken(PMUD_NO_INLINE, 0);
        visit_a_cluster_that_is_taken(PMUD_NO_INLINE, 1);
}

static void one_clusters_event_needs_a_confined_thread(void)
{
        struct pmud_lease *lease;
        struct pmud_error error;
        uint64_t value;

        check(pmud_lease_open(&lease, FIRST_CYCLES, NULL, &error) < 0);
        check_contains(error.message, FIRST);
        check_contains(error.message, "taskset");

        move_to(0, 0);
        lease = must_open(FIRST_CYCLES, PMUD_REQUIRE_INLINE);
        check_against_kernel(lease);
        move_to(0, 1);
        spin(10000);
        move_to(0, 0);
        check_equal(pmud_read(lease, &value), PMUD_GAP);
        check_against_kernel(lease);

        move_to(0, 1);
        check_equal(pmud_read(lease, &value), -EBUSY);
}

/*
 * Sets things up so that a read which starts on CPU 0 and ends on CPU 1 traps.
 *
 * On x86, the register must be one that an E core lacks, so an outsider takes the others. On Arm, a CPU stays
 * open to reads after its last inline event has left, and the daemon tries a read on each when it starts.
 * Switching access off and on closes them all again, as they are after a boot.
 */
static void make_the_second_cpu_trap(void)
{
        if (board()->efficient)
                outsider_take(0, board()->efficient, board()->outsider_type, board()->outsider_config);
        else {
                root_set(access_switch(), "0");
                root_set(access_switch(), "1");
        }
        move_to(0, 0);
}

static struct tally read_on_and_off_the_cluster(void)
{
        unsigned migrations = MIGRATIONS;
        struct pmud_lease *lease;

        make_the_second_cpu_trap();
        lease = must_open(FIRST_CYCLES, PMUD_REQUIRE_INLINE | PMUD_NO_GUARD);
        root_start(force_migrations, &migrations, sizeof(migrations));
        return read_while_root_is_busy(lease);
}

static void never_faults_off_its_cluster(void)
{
        struct tally tally = read_on_and_off_the_cluster();

        /* Every stay is reported. The last one has no read after it. */
        check_range(tally.gaps, MIGRATIONS / 2 - 1, MIGRATIONS / 2);
        note("%lu reads, %lu gaps, glibc's rseq %s", tally.reads, tally.gaps, __rseq_size ? "on" : "off");
}

/* The lease has a counter on both kinds, so it must go on with no gap and no system call. */
static void never_faults_between_the_kinds(void)
{
        unsigned migrations = MIGRATIONS;
        struct pmud_lease *lease;
        struct tally tally;

        make_the_second_cpu_trap();
        lease = must_open("cycles", PMUD_REQUIRE_INLINE | PMUD_NO_GUARD);
        root_start(force_migrations, &migrations, sizeof(migrations));
        forbid_system_calls();
        tally = read_while_root_is_busy(lease);
        check_equal(tally.gaps + tally.busy, 0);
        note("%lu reads", tally.reads);
}

static void on_fault(int signal)
{
        pass();
}

static void faults_without_protection(void)
{
        signal(TRAP_SIGNAL, on_fault);
        read_on_and_off_the_cluster();
        fail("it never faulted");
}

/* Only on x86: on Arm, a CPU that runs any of the thread's counters lets it read them all. */
static void faults_between_the_kinds_without_protection(void)
{
        signal(TRAP_SIGNAL, on_fault);
        never_faults_between_the_kinds();
        fail("it never faulted");
}

static void faults_in_the_manual_pages_loop(void)
{
        unsigned migrations = MIGRATIONS;
        kernel_page *page;

        make_the_second_cpu_trap();
        check(page = map_kernel_page(open_own_counter(type_of(FIRST), CPU_CYCLES, -1)));
        check(manual_read(page) > 0 && page->index > 0);
        signal(TRAP_SIGNAL, on_fault);
        root_start(force_migrations, &migrations, sizeof(migrations));
        while (root_is_busy())
                manual_read(page);
        fail("it never faulted");
}

static const struct test_case cases[] = {
        CASE(has_a_counter_on_each_kind_of_core, 0),
        CASE(a_feed_and_a_command_count_on_each_kind_of_core, EXACT),
        CASE(a_visit_to_a_taken_cluster_is_a_gap, 0),
        CASE(a_visit_to_a_taken_cluster_is_a_gap_by_read, 0),
        CASE(one_clusters_event_needs_a_confined_thread, 0),
        CASE(never_faults_off_its_cluster, BY_NAME),
        CASE(never_faults_between_the_kinds, BY_NAME),
        CASE(faults_between_the_kinds_without_protection, BY_NAME),
        CASE(faults_without_protection, BY_NAME),
        CASE(faults_in_the_manual_pages_loop, BY_NAME | AS_ROOT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
