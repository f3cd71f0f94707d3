/*
 * What scopes make of an entry of the recorder's. The test writes the entry itself, so it knows each wait,
 * and looks at what the log of slow spans is given. There is no daemon.
 */
#include "base/arch/arch.h"
#include "client/libpmud/scope.h"
#include "tests/harness/harness.h"

#define MS NS_PER_MS
#define RIVAL 4242

static struct recorder_entry table[RECORDER_ENTRIES(0)], *entry;
static struct region_file_header *header;

/* The last span that the log was shown. */
static struct {
        uint64_t values[PMUD_MAX_EVENTS];
        struct off_cpu off;
        struct recorder_wait late;
        struct roles roles;
} seen;

/* NOLINTBEGIN(*-reserved-identifier,cert-*): the linker's names for --wrap */
typeof(pmud_slow_log_add) __wrap_pmud_slow_log_add, __real_pmud_slow_log_add;

void __wrap_pmud_slow_log_add(struct slow_log *log, const uint64_t *values, const struct off_cpu *off,
                              bool exact_time)
{
        memcpy(seen.values, values, log->n_counters * sizeof(*values));
        seen.off = *off;
        seen.late = off->late ? *off->late : (struct recorder_wait){ 0 };
        seen.roles = *log->roles;
        __real_pmud_slow_log_add(log, values, off, exact_time);
}
/* NOLINTEND(*-reserved-identifier,cert-*) */

static void run_scope(const char *name)
{
        PMUD_SCOPE(name);
}

/* One site, so that it takes the inline path. */
static void run_request(void)
{
        PMUD_SCOPE("request");
}

static uint64_t entry_time(void)
{
        return clock_ns(CLOCK_MONOTONIC) - pmud_process_find()->entries.clock_offset_ns;
}

static void give_entry(void)
{
        if (sizeof(void *) < 8 || !pmud_arch_has_ticks())
                skip("the recorder serves no program on this machine");
        check_call(setenv("PMUD_SOCKET", "/nonexistent/socket", true));
        run_scope("first");

        struct process *process = pmud_process_find();
        entry = &table[(gettid() + 3) % ARRAY_SIZE(table)];
        *entry = (struct recorder_entry){ .tid = gettid(), .preempted_ns = 7 * MS };
        process->entries = (struct entries){ { table }, 1, .has_interrupts = true };
        check(pmud_clock_is_usable(&process->entries.clock_offset_ns));
        entry->back_ns = entry_time();
        header = process->header;
        header->invitations.ticks_hz = pmud_ticks_hz();
        header->invitations.offered = 1;
        run_request();
}

/* Stands for one time off the CPU. Returns how long it was blocked, which is at least `blocked_ns` unless
 * that is 0. */
static uint64_t wait_for(uint64_t blocked_ns, uint64_t preempted_ns, uint64_t throttled_ns)
{
        uint64_t left_ns = entry_time(), ready_ns = preempted_ns + throttled_ns, back_ns;

        while ((back_ns = entry_time()) < left_ns + blocked_ns + ready_ns)
                ;
        left_ns = blocked_ns ? left_ns : back_ns - ready_ns;
        entry->waits[entry->n_waits++ % RECORDER_WAITS] = (struct recorder_wait){
                left_ns,
                back_ns - ready_ns,
                back_ns,
                throttled_ns,
                .flags = blocked_ns ? RECORDER_WAIT_BLOCKED : 0,
                .rival.tid = RIVAL,
        };
        entry->running_ns += left_ns - entry->back_ns;
        entry->back_ns = back_ns;
        entry->preempted_ns += preempted_ns;
        entry->throttled_ns += throttled_ns;
        entry->switches++;
        entry->sequence += RECORDER_STEP;
        PMUD_COMPILER_FENCE();
        return back_ns - ready_ns - left_ns;
}

static void check_off_cpu(uint64_t blocked_ns, uint64_t preempted_ns, uint64_t throttled_ns)
{
        check_equal(seen.off.preempted_ns, preempted_ns);
        check_equal(seen.off.throttled_ns, throttled_ns);
        /* This one is a difference of two clocks. */
        check(seen.off.blocked_ns + MS > blocked_ns * 9 / 10 &&
              seen.off.blocked_ns < blocked_ns * 11 / 10 + MS);
        check(seen.off.sees_wakeups && !seen.off.partial);
}

static const struct pmud_region_page *page_of(const struct table *of, const char *name)
{
        enum unplaced why;

        return region_of(of->regions[pmud_scope_number(name, &why)])->handle.page;
}

static void counts_and_costs_reach_the_span(void)
{
        give_entry();
        header->costs = (struct machine_costs){ .fault_ns = 500, .interrupt_ns = 2000 };
        {
                PMUD_SCOPE("request");
                entry->faults += 3;
                entry->interrupts += 5;
                wait_for(MS, 0, 0);
        }
        check_equal(pmud_scope_table()->set.n_counters, 5);
        check_equal(seen.values[OWN_SWITCHES], 1);
        check_equal(seen.values[OWN_FAULTS], 3);
        check_equal(seen.values[OWN_INTERRUPTS], 5);
        check_equal(seen.roles.fault_ns, 500);
        check_equal(seen.roles.interrupt_ns, 2000);
        check_equal(seen.off.n_waits, 1);
}

static void nested_scopes_with_many_waits_have_whole_totals(void)
{
        uint64_t all_blocked_ns = 0;

        give_entry();
        {
                PMUD_SCOPE("outer");
                for (int i = 0; i < 3 * RECORDER_WAITS; i++) {
                        uint64_t blocked_ns;
                        struct pmud_scope inner;

                        pmud_scope_begin(&inner, text("inner-%d", i));
                        blocked_ns = wait_for(2 * MS, MS / 10, i % 2 * MS);
                        pmud_scope_end(&inner);
                        check_off_cpu(blocked_ns, MS / 10, i % 2 * MS);
                        all_blocked_ns += blocked_ns;
                }
        }
        check_off_cpu(all_blocked_ns, 3 * RECORDER_WAITS * MS / 10, 3 * RECORDER_WAITS / 2 * MS);
        check_equal(seen.off.n_waits, RECORDER_WAITS);
        check(!seen.off.late);
}

static void a_late_start_belongs_to_the_first_span_after_it(void)
{
        give_entry();
        for (int i = 0; i < 3000; i++)
                run_request();

        wait_for(0, 5 * MS, 0);
        wait_for(MS, 2 * MS, MS);
        run_request();
        check_equal(seen.late.back_ns - seen.late.woken_ns, 3 * MS);
        check_equal(seen.late.throttled_ns, MS);
        check_equal(seen.late.rival.tid, RIVAL);
        check_off_cpu(0, 0, 0);

        /* Not to the second; and a wait that a span has had, or a short one, is none. */
        seen.off.late = NULL;
        run_request();
        check(!seen.off.late);
        {
                PMUD_SCOPE("request");
                wait_for(MS, 2 * MS, 0);
        }
        run_request();
        check(!seen.off.late);
        wait_for(MS, LATE_START_NS / 2, 0);
        run_request();
        check(!seen.off.late);
        check_equal(page_of(pmud_scope_table(), "request")->dropped, 0);
}

static void the_first_span_of_a_name_has_its_late_start(void)
{
        struct pmud_span span;

        give_entry();
        wait_for(MS, 2 * MS, 0);
        run_scope("new scope");
        check_equal(seen.late.back_ns - seen.late.woken_ns, 2 * MS);

        wait_for(MS, 3 * MS, 0);
        pmud_span_begin(&span, "new span");
        pmud_span_end(&span);
        check_equal(seen.late.back_ns - seen.late.woken_ns, 3 * MS);
}

static void a_span_as_a_value_tells_pauses_from_waits(void)
{
        struct pmud_span span;

        give_entry();
        wait_for(MS, 2 * MS, 0);
        pmud_span_begin(&span, "request");

        uint64_t blocked_ns = wait_for(5 * MS, MS, 0);
        pmud_span_pause(&span);
        wait_for(20 * MS, 3 * MS, 0);
        pmud_span_resume(&span);
        blocked_ns += wait_for(5 * MS, 0, MS);
        pmud_span_end(&span);
        check_off_cpu(blocked_ns, MS, MS);
        check(seen.off.paused_ns > 22 * MS);
        check_equal(seen.values[OWN_SWITCHES], 2);
        check_equal(seen.late.back_ns - seen.late.woken_ns, 2 * MS);
}

/* Time that a host or interrupts take, which the kernel may leave out of a thread's CPU time. */
static void steal(uint64_t ns)
{
        for (uint64_t until = entry_time() + ns; entry_time() < until;)
                ;
        entry->running_ns -= ns;
}

static void stolen_time_is_not_called_blocked(void)
{
        uint64_t blocked_ns;

        give_entry();
        {
                PMUD_SCOPE("request");
                steal(20 * MS);
                wait_for(0, MS, 0);
        }
        check_equal(seen.off.blocked_ns, 0);
        {
                PMUD_SCOPE("request");
                steal(20 * MS);
                blocked_ns = wait_for(2 * MS, 0, 0);
        }
        check_off_cpu(blocked_ns, 0, 0);
}

/* A wait that is too short to be kept shows only as a switch. */
static void many_short_waits_are_blocked(void)
{
        give_entry();
        {
                PMUD_SCOPE("request");
                steal(10 * MS);
                entry->switches += 20 * MS / RECORDER_SHORT_NS;
                wait_for(0, MS, 0);
        }
        check_off_cpu(10 * MS, MS, 0);
}

static void a_return_that_the_recorder_missed_leaves_only_ticks_until_the_next(void)
{
        give_entry();

        const struct table *recorded = pmud_scope_table();
        {
                PMUD_SCOPE("request");
                entry->pending.left_ns = entry->back_ns + 1;
                entry->sequence += RECORDER_STEP;
        }
        run_request();
        wait_for(MS, 0, 0);
        run_request();
        check_equal(page_of(recorded, "request")->dropped, 0);
        check_equal(page_of(pmud_scope_table_of_ticks(), "request")->count, 2);
        check_equal(page_of(recorded, "request")->count, 2);
}

static void stop_table(void)
{
        for (unsigned i = 0; i < ARRAY_SIZE(table); i++) {
                table[i].tid = RECORDER_STOPPED;
                table[i].sequence += RECORDER_STEP;
        }
}

static void a_stopped_entry_gives_no_counts(void)
{
        give_entry();

        const struct table *recorded = pmud_scope_table();
        {
                PMUD_SCOPE("request");
                stop_table();
        }
        run_request();
        run_request();
        check_equal(page_of(recorded, "request")->count, 1);
        check_equal(page_of(recorded, "request")->dropped, 1);
        check_equal(page_of(pmud_scope_table_of_ticks(), "request")->count, 2);
        check_equal(header->n_refusals, 0);
}

/* Or the span would include the page faults and the empty spans that a new region takes. */
static void a_begin_that_finds_the_stop_makes_its_new_region_first(void)
{
        enum unplaced why;

        give_entry();
        stop_table();

        PMUD_SCOPE("request");
        check(pmud_scope_table() == pmud_scope_table_of_ticks());
        check(pmud_scope_table()->regions[pmud_scope_number("request", &why)]);
}

static void all_names_of_a_thread_have_room_without_an_invitation(void)
{
        give_entry();
        for (int i = 0; i < PMUD_MAX_SCOPES - 2; i++)
                run_scope(text("%d", i));
        check_equal(header->unplaced[UNPLACED_NO_ROOM], 0);
}

/* A new region measures empty scopes, which must not count as the program's. */
static void a_region_that_is_made_after_a_missed_return_loses_no_spans(void)
{
        give_entry();
        entry->pending.left_ns = entry->back_ns + 1;
        entry->sequence += RECORDER_STEP;
        run_scope("new");
        check_equal(page_of(pmud_scope_table_of_ticks(), "new")->count, 1);
        check_equal(header->unplaced[UNPLACED_NO_ROOM], 0);
}

static void await_verdict(enum auto_verdict verdict)
{
        check_soon((run_request(), header->verdicts[0].verdict == verdict));
        check_equal(header->verdicts[0].activity.tid, gettid());
        check(header->verdicts[0].activity.spans > 0);
        for (int i = 0; i < 20; i++)
                run_request();
}

static void a_thread_asks_for_hardware_counters_only_if_they_are_cheap(void)
{
        give_entry();
        header->costs = (struct machine_costs){ .read_ns = 100 * MS, .switch_ns = 1 };
        await_verdict(AUTO_COSTLY);
        check_equal(header->invitations.asking_tid, 0);

        header->costs.read_ns = 1;
        await_verdict(AUTO_CHEAP);
        check_soon((run_request(), header->invitations.asking_tid == (uint32_t)gettid()));
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(counts_and_costs_reach_the_span, AS_ROOT),
                CASE(nested_scopes_with_many_waits_have_whole_totals, AS_ROOT),
                CASE(a_late_start_belongs_to_the_first_span_after_it, AS_ROOT),
                CASE(the_first_span_of_a_name_has_its_late_start, AS_ROOT),
                CASE(a_span_as_a_value_tells_pauses_from_waits, AS_ROOT),
                CASE(stolen_time_is_not_called_blocked, AS_ROOT),
                CASE(many_short_waits_are_blocked, AS_ROOT),
                CASE(a_stopped_entry_gives_no_counts, AS_ROOT),
                CASE(a_return_that_the_recorder_missed_leaves_only_ticks_until_the_next, AS_ROOT),
                CASE(a_begin_that_finds_the_stop_makes_its_new_region_first, AS_ROOT),
                CASE(all_names_of_a_thread_have_room_without_an_invitation, AS_ROOT),
                CASE(a_region_that_is_made_after_a_missed_return_loses_no_spans, AS_ROOT),
                CASE(a_thread_asks_for_hardware_counters_only_if_they_are_cheap, AS_ROOT),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
