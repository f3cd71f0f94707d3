/* Splitting a CPU's counts by cgroup, from made-up records. */
#include "daemon/cpuwide/split.h"
#include "tests/harness/harness.h"

enum {
        A = 10,
        B = 11,
        LEADER = 20
};

static struct split_totals totals;
static struct split split = { .leader_id = LEADER, .n_counters = 1, .numbers = { 2 } };
static uint64_t counted, switches;

static void take(uint32_t type, const uint64_t *words, size_t size)
{
        struct {
                struct perf_event_header header;
                uint64_t words[128];
        } record = { { type, 0, sizeof(record.header) + size } };

        memcpy(record.words, words, size);
        split_take(&split, &record.header, &totals);
}

/* The cgroup counts so much, in ten times as many nanoseconds, up to a switch or a tick. */
static void run(uint64_t cgroup, uint64_t count, bool is_switch)
{
        counted += count;
        switches += is_switch;
        take(PERF_RECORD_SAMPLE, (uint64_t[]){ 3, counted, switches, 10 * counted, cgroup }, 40);
}

static void check_counts(uint64_t a, uint64_t b, uint64_t unattributed)
{
        check_equal(cgroup_table_get(&totals.table, A)->amounts.counts[2], a);
        check_equal(cgroup_table_get(&totals.table, A)->amounts.ns, 10 * a);
        check_equal(cgroup_table_get(&totals.table, B)->amounts.counts[2], b);
        check_equal(totals.unattributed.counts[2], unattributed);
}

static void a_stretch_goes_to_the_cgroup_at_its_end(void)
{
        run(A, 1, true);
        run(B, 2, false);
        run(B, 4, true);
        run(A, 8, false);
        check_counts(9, 6, 0);
}

static void a_stretch_with_lost_records_is_unattributed(void)
{
        run(A, 1, true);
        take(PERF_RECORD_LOST, (uint64_t[]){ 0, 7 }, 16);
        run(B, 2, true);
        run(A, 4, true);
        switches++;
        run(B, 8, true);
        check_counts(5, 0, 10);
        check_equal(totals.lost_records, 7);
}

static void a_stretch_in_which_a_task_moved_is_unattributed(void)
{
        run(A, 1, false);
        run(B, 2, true);
        run(B, 4, true);
        run(A, 8, true);
        check_counts(9, 0, 6);
}

static void throttling_is_a_gap_unless_the_cpu_is_idle(void)
{
        run(CGROUP_ROOT_ID, 1, false);
        take(PERF_RECORD_THROTTLE, (uint64_t[3]){ 0 }, 24);
        run(CGROUP_ROOT_ID, 1, true);
        run(A, 1, false);
        check_equal(totals.gaps, 0);
        take(PERF_RECORD_THROTTLE, (uint64_t[3]){ 0 }, 24);
        run(A, 1, false);
        run(A, 1, false);
        check_equal(totals.gaps, 1);
}

/* The order of the records is that of Linux 6.16 and later. The CPU seems idle, but anything may have run. */
static void a_stopped_group_is_a_gap_when_it_goes_on(void)
{
        run(CGROUP_ROOT_ID, 1, false);
        take(PERF_RECORD_THROTTLE, (uint64_t[]){ 0, LEADER, LEADER }, 24);
        run(CGROUP_ROOT_ID, 1, false);
        check(split.throttled);
        check_equal(totals.gaps, 0);
        take(PERF_RECORD_UNTHROTTLE, (uint64_t[]){ 0, LEADER, LEADER }, 24);
        check(!split.throttled);
        run(CGROUP_ROOT_ID, 1, false);
        run(CGROUP_ROOT_ID, 1, false);
        check_equal(totals.gaps, 1);
}

static void a_full_table_attributes_no_more(void)
{
        run(A, 1, true);
        check(cgroup_table_get(&totals.table, B));
        for (uint64_t id = 100; cgroup_table_get(&totals.table, id); id++)
                continue;
        run(99, 2, true);
        check_counts(1, 0, 2);

        /* None of them exists, and only one has counts that nobody has read. */
        cgroup_table_sweep(&totals.table);
        check_equal(totals.table.count, 1);
        check_counts(1, 0, 2);
}

static void a_table_that_stays_full_is_not_swept_each_time(void)
{
        unsigned calls = 0;

        for (uint64_t id = 100; cgroup_table_get(&totals.table, id); id++)
                cgroup_table_get(&totals.table, id)->has_run = true;
        cgroup_table_sweep(&totals.table);
        for (size_t i = 0; i < CGROUPS_MAX; i++)
                totals.table.all[i]->has_run = false;
        for (; totals.table.count > 0 && calls < 100; calls++)
                cgroup_table_sweep(&totals.table);
        check_range(calls, 10, 60);
}

static void a_long_path_counts_for_its_ancestor(void)
{
        struct {
                uint64_t id;
                char path[1000];
        } record = { A };

        snprintf(record.path, sizeof(record.path), "/top/%0250d/%0250d/%0250d", 1, 2, 3);
        take(PERF_RECORD_CGROUP, &record.id, sizeof(record));
        check_text(cgroup_table_get(&totals.table, A)->path, text("/top/%0250d/%0250d", 1, 2));
        cgroup_table_name(&totals.table, B, "//toolong", 10);
        check(!cgroup_table_get(&totals.table, B)->path);
}

static const struct test_case cases[] = {
        UNIT_CASE(a_stretch_goes_to_the_cgroup_at_its_end),
        UNIT_CASE(a_stretch_with_lost_records_is_unattributed),
        UNIT_CASE(a_stretch_in_which_a_task_moved_is_unattributed),
        UNIT_CASE(throttling_is_a_gap_unless_the_cpu_is_idle),
        UNIT_CASE(a_stopped_group_is_a_gap_when_it_goes_on),
        UNIT_CASE(a_full_table_attributes_no_more),
        UNIT_CASE(a_table_that_stays_full_is_not_swept_each_time),
        UNIT_CASE(a_long_path_counts_for_its_ancestor),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
