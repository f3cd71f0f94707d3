/* Scopes with the daemon's real recorder: how threads come by their entries, and what follows when it stops.
 */
#include <pthread.h>
#include <sys/mman.h>

#include "client/libpmud/scope.h"
#include "tests/library/own-file.h"

#define PAGES 5
#define MANY_THREADS (2 * RECORDER_ENTRIES(0))

static void start_with_recorder(void)
{
        start_chosen_instance();
        if (sizeof(void *) < 8)
                skip("the recorder serves no 32-bit program");
        check_soon(daemon_status()->recorder || daemon_status()->recorder_note);
        if (!daemon_status()->recorder)
                skip(daemon_status()->recorder_note);
        needs_every_return();
}

static const struct lease *own_lease(void)
{
        return lease_unless_forked(pmud_scope_table()->set.lease);
}

/* Often enough to meet an invitation. */
static void run_spans(void)
{
        for (int i = 0; i < 20; i++, sleep_ms(1))
                run_scope("idle");
}

static void await_entry(void)
{
        check_soon((run_spans(), own_lease()->entry.shared));
}

/* What the calling thread's region has for an event. */
static const struct pmud_region_counter *counter_of(const char *name, enum role role)
{
        enum unplaced why;
        const struct table *table = pmud_scope_table();
        const struct region *region = region_of(table->regions[pmud_scope_number(name, &why)]);

        check(region && table->set.roles.counters[role]);
        return (struct pmud_region_counter *)(region->handle.page + 1) + table->set.roles.counters[role] - 1;
}

static void fault_and_sleep(const char *name)
{
        char *pages = mmap(NULL, PAGES * (size_t)getpagesize(), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        PMUD_SCOPE(name);

        for (size_t i = 0; i < PAGES; i++)
                pages[i * getpagesize()] = 1;
        leave_cpu();
}

static void check_span_counts(void *name)
{
        fault_and_sleep(name);
        check(own_lease()->entry.shared);
        check(counter_of(name, ROLE_FAULTS)->sum >= PAGES);
        check(counter_of(name, ROLE_SWITCHES)->sum >= 1);
        check(counter_of(name, ROLE_ON_CPU)->sum > 0);
}

static void a_new_thread_counts_from_its_first_span_with_no_lease(void)
{
        start_with_recorder();
        await_entry();
        for (int i = 0; i < 3; i++)
                in_thread(check_span_counts, (void *)text("thread-%d", i));
        check_equal(count_fds(getpid(), "bpf"), 0);
        check_equal(recorded_by(getpid(), "thread-2").with_lease, 1);
        check_text(ask("regions", "map(select(.region == \"thread-2\") | .event)[0:4]"),
                   "[\"ticks\",\"task-clock\",\"context-switches\",\"page-faults\"]");
}

static void a_command_holds_no_lease_that_adds_nothing(void)
{
        start_with_recorder();
        check_call(setenv("PMUD_TIMEOUT_MS", "60000", true));
        await_entry();
        check(own_lease()->hardware || own_lease()->ref.id == 0);
}

/* Spans with no fault take a short cut to their bucket, which moves when a span first has many. */
static void spans_with_no_fault_stay_counted_after_one_with_many(void)
{
        start_with_recorder();
        await_entry();
        for (int i = 0; i < 200; i++)
                if (i == 100)
                        fault_and_sleep("mixed");
                else
                        run_scope("mixed");
        check_text(
                ask("regions --histogram",
                    "map(select(.region == \"mixed\") | .count - (.buckets | map(.count) | add)) | unique"),
                "[0]");
}

static void take_own_table(void *unused)
{
        check_text(output_of("grep -c bpf-map /proc/%d/maps || true", (int)getpid()), "0");
        run_scope("child");
        check(!own_lease()->entry.shared);
        await_entry();
        check_span_counts("own");
}

static void a_forked_child_inherits_no_table_and_gets_its_own(void)
{
        start_with_recorder();
        await_entry();
        check_text(output_of("grep -c bpf-map /proc/%d/maps", (int)getpid()), "1");
        in_child(take_own_table, NULL);
        check_span_counts("parent");
}

static void *join_crowd(void *barrier)
{
        pthread_barrier_wait(barrier);
        await_entry();
        pthread_barrier_wait(barrier);
        return NULL;
}

static void threads_beyond_one_table_get_a_further_one(void)
{
        pthread_t threads[MANY_THREADS];
        pthread_barrier_t barrier;

        start_with_recorder();
        await_entry();
        check_equal(pthread_barrier_init(&barrier, NULL, MANY_THREADS), 0);
        for (unsigned i = 0; i < MANY_THREADS; i++)
                check_equal(pthread_create(&threads[i], NULL, join_crowd, &barrier), 0);
        for (unsigned i = 0; i < MANY_THREADS; i++)
                check_equal(pthread_join(threads[i], NULL), 0);
        check(pmud_entries_count(pmud_process_find()) > 1);
}

static void check_survives_its_daemon(void)
{
        end_process(daemon_pid, SIGKILL);
        check_soon((run_spans(), pmud_scope_table() == pmud_scope_table_of_ticks()));
        start_busy_instance();
        await_entry();
}

static void a_thread_goes_back_to_ticks_and_takes_the_next_daemons_table(void)
{
        start_with_recorder();
        await_entry();
        check_survives_its_daemon();
        check_span_counts("after");
        check_equal(recorded_by(getpid(), NULL).header.n_refusals, 0);
}

static void a_named_list_reads_the_entry_and_notices_a_stop(void)
{
        start_with_recorder();
        check_call(setenv("PMUD_EVENTS", "page-faults,minor-faults", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        fault_and_sleep("first");
        check_equal(own_lease()->counters[0].method, PMUD_METHOD_RECORDER);
        check_equal(pmud_scope_table()->set.n_counters, 2);
        check(counter_of("first", ROLE_FAULTS)->sum >= PAGES);
        check_survives_its_daemon();
}

/* The entry is made to look as it does after such a return, up to the thread's next real switch. */
static void a_named_list_counts_again_at_the_switch_after_a_missed_return(void)
{
        start_with_recorder();
        check_call(setenv("PMUD_EVENTS", "ticks,task-clock,context-switches,page-faults", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        check_span_counts("before");

        volatile struct recorder_entry *entry = (volatile struct recorder_entry *)own_lease()->entry.shared;
        for (int i = 0; i < 3; i++) {
                entry->pending.left_ns = entry->back_ns + 1;
                entry->sequence += RECORDER_STEP;
                run_scope("stale");
                leave_cpu();
                check_span_counts((void *)text("after-%d", i));
        }
        check_equal(recorded_by(getpid(), "stale").spans, 3);
        check_equal(recorded_by(getpid(), NULL).header.n_refusals, 0);
}

/* A thread waits for its grant just before its lease starts. */
static void a_lease_starts_after_a_missed_return(void)
{
        static struct held_lease held;
        static struct pmud_note_page status;

        start_with_recorder();
        await_entry();
        pmud_lease_make_own(&held.lease, &held.handle, &status, &own_lease()->entry);

        volatile struct recorder_entry *entry = (volatile struct recorder_entry *)held.lease.entry.shared;
        entry->pending.left_ns = entry->back_ns + 1;
        entry->sequence += RECORDER_STEP;
        check_equal(pmud_lease_begin(&held.lease, NULL), 0);
}

/* Such a lease has no kernel event, so nothing in the daemon holds it once the connection has closed. */
static void a_list_that_the_recorder_serves_whole_keeps_counting(void)
{
        start_with_recorder();
        check_call(setenv("PMUD_EVENTS", "ticks,task-clock,context-switches,page-faults", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        check_span_counts("first");
        check_soon(daemon_status()->connections == 1);
        check_span_counts("second");
        check_equal(count_fds(daemon_pid, "perf_event"), 0);
        check_equal(recorded_by(getpid(), NULL).header.n_refusals, 0);
}

static void a_list_with_no_room_for_hidden_counters_gets_the_rings(void)
{
        start_with_recorder();
        check_call(setenv(
                "PMUD_EVENTS",
                "page-faults,context-switches,cpu-migrations,alignment-faults,emulation-faults,"
                "page-faults:u,page-faults:k,minor-faults,minor-faults:u,minor-faults:k,major-faults,major-faults:u,major-faults:k",
                true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        fault_and_sleep("wide");
        check_equal(pmud_scope_table()->set.n_counters, 13);
        check(!own_lease()->entry.shared);
        check(counter_of("wide", ROLE_FAULTS)->sum >= PAGES);
}

static void without_the_recorder_the_rings_serve(void)
{
        spawn_instance(WITHOUT_THE_RECORDER, NULL);
        await_instance();
        check_soon((run_spans(), pmud_scope_table() != pmud_scope_table_of_ticks()));
        check(!own_lease()->entry.shared && own_lease()->in_rings);
        fault_and_sleep("rings");
        check(counter_of("rings", ROLE_FAULTS)->sum >= PAGES);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                OWN_DAEMON_CASE(a_new_thread_counts_from_its_first_span_with_no_lease),
                OWN_DAEMON_CASE(a_command_holds_no_lease_that_adds_nothing),
                OWN_DAEMON_CASE(spans_with_no_fault_stay_counted_after_one_with_many),
                OWN_DAEMON_CASE(a_forked_child_inherits_no_table_and_gets_its_own),
                OWN_DAEMON_CASE(threads_beyond_one_table_get_a_further_one),
                OWN_DAEMON_CASE(a_thread_goes_back_to_ticks_and_takes_the_next_daemons_table),
                OWN_DAEMON_CASE(a_named_list_reads_the_entry_and_notices_a_stop),
                OWN_DAEMON_CASE(a_named_list_counts_again_at_the_switch_after_a_missed_return),
                OWN_DAEMON_CASE(a_lease_starts_after_a_missed_return),
                OWN_DAEMON_CASE(a_list_that_the_recorder_serves_whole_keeps_counting),
                OWN_DAEMON_CASE(a_list_with_no_room_for_hidden_counters_gets_the_rings),
                OWN_DAEMON_CASE(without_the_recorder_the_rings_serve),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
