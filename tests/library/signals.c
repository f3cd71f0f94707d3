/*
 * Signal handlers that enter the library or jump out of it. A page that faults puts a signal at a known place
 * in a call, and a timer puts thousands at random ones.
 */
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "client/libpmud/region.h"
#include "tests/library/library.h"

#define SIGNALS 20000

static struct pmud_lease *lease;
static struct pmud_region *region;
static sigjmp_buf way_out;
static void *trap;
static atomic_int signals, result_in_handler;

static void jump(int number)
{
        signals++;
        siglongjmp(way_out, 1);
}

static void open_trap(void)
{
        check_call(mprotect(trap, getpagesize(), PROT_READ | PROT_WRITE));
}

static void set_trap(void *page)
{
        trap = page;
        check_call(mprotect(trap, getpagesize(), PROT_NONE));
}

/* A stopped lease takes the slow path, which stores the value into the trap. */
static int read_into_trap(void)
{
        check_equal(pmud_stop(lease), 0);
        set_trap(shared_memory(getpagesize()));
        return pmud_read(lease, trap);
}

static __attribute__((noinline)) void use_from_deep_in_the_stack(void)
{
        uint64_t values[2048];

        check_equal(pmud_start(lease), 0);
        check_equal(pmud_read(lease, values), 0);
}

static void block(int number)
{
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, number);
        check_equal(pthread_sigmask(SIG_BLOCK, &set, NULL), 0);
}

static void a_lease_works_after_a_jump_out_of_a_read(void)
{
        /* Sanitizers handle these with SA_NODEFER, which would leave only the stack to go by. */
        static const int faults[] = { SIGBUS, SIGFPE, SIGILL, SIGABRT };
        for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
                handle_signal(faults[i], SIG_DFL, 0);

        block(SIGUSR1); /* as a thread that leaves a signal to sigwait does */
        lease = must_open("ticks", 0);
        handle_signal(SIGSEGV, jump, 0);
        if (!sigsetjmp(way_out, true))
                fail("the read gave %d", read_into_trap());
        use_from_deep_in_the_stack();
}

/* The mask then says that the handler still runs, and only the stack tells. */
static void a_lease_works_after_a_jump_that_leaves_the_signal_blocked(void)
{
        lease = must_open("ticks", 0);
        handle_signal(SIGSEGV, jump, 0);
        if (!sigsetjmp(way_out, false))
                fail("the read gave %d", read_into_trap());
        check_equal(pmud_start(lease), 0);
        must_read(lease, 0);
}

static void read_and_return(int number)
{
        uint64_t value;

        result_in_handler = pmud_read(lease, &value);
        open_trap();
}

static void a_handler_keeps_out_of_the_read_that_it_interrupts(void)
{
        static const int flags[] = { 0, SA_NODEFER, SA_RESETHAND | SA_NODEFER, SA_ONSTACK };
        char above_the_read[1 << 17];
        stack_t before;

        lease = must_open("ticks", 0);
        check_call(sigaltstack(&(stack_t){ .ss_sp = above_the_read, .ss_size = sizeof(above_the_read) },
                               &before));
        for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
                result_in_handler = 0;
                handle_signal(SIGSEGV, read_and_return, flags[i]);
                check_equal(read_into_trap(), 0);
                check_equal(result_in_handler, -EBUSY);
        }
        check_call(sigaltstack(&before, NULL));
}

/* Makes the next end fault between its first counter and its second. */
static void trap_the_second_counter(void)
{
        lease = must_open("ticks,ticks", 0);
        region = must_open_region(lease, "span");

        struct pmud_region_page *page = ((struct pmud_region_handle *)region)->page;
        char *second = (char *)page + pmud_region_size(2) - getpagesize();
        second -= (uintptr_t)second % getpagesize();
        if (second < (char *)page + pmud_region_size(2) / 2)
                skip("a page of memory is too large to hold only the second counter's buckets");

        /* All its rows for values below 2^34 are put there. The last is twice as long. */
        uint16_t *rows = pmud_region_counters(page)[1].rows;
        for (unsigned row = 30; row < PMUD_ROWS; row++)
                rows[row] = (uint64_t *)second - (uint64_t *)page + (row - 30) * BUCKETS_PER_OCTAVE;
        rows[PMUD_ROWS - 1] += BUCKETS_PER_OCTAVE;
        set_trap(second);
}

static void check_whole(uint64_t most)
{
        for (unsigned counter = 0; counter < 2; counter++) {
                const struct pmud_summary *spans = spans_of(region, counter);
                uint64_t in_buckets = 0;

                for (unsigned i = 0; i < PMUD_BUCKETS; i++)
                        in_buckets += spans->buckets[i];
                check_equal(in_buckets, spans->count);
                check(spans->max <= most && spans->sum <= most);
        }
        check_equal(((struct pmud_region_handle *)region)->page->sequence % 2, 0);
}

static void span_and_return(int number)
{
        open_trap();
        empty_span(region);
}

static void a_span_inside_an_end_is_dropped(void)
{
        uint64_t start = pmud_ticks();

        trap_the_second_counter();
        handle_signal(SIGSEGV, span_and_return, 0);
        empty_span(region);
        check_whole(pmud_ticks() - start);
        check_spans(region, 1, 1);
}

static void a_jump_out_of_an_end_leaves_no_half_span(void)
{
        uint64_t start = pmud_ticks();

        trap_the_second_counter();
        handle_signal(SIGSEGV, jump, 0);
        if (!sigsetjmp(way_out, true))
                empty_span(region);
        open_trap();
        empty_span(region);
        check_equal(signals, 1);
        check_whole(pmud_ticks() - start);
        check_spans(region, 2, 0);
}

/* The row of a counter that stays near 0 is short, and what lies behind it must not pass for buckets. */
static void a_jump_before_the_first_counter_adds_no_span(void)
{
        uint64_t start = pmud_ticks();

        need_own_counts();
        lease = must_open("major-faults:u,ticks", 0);
        region = must_open_region(lease, "span");
        for (int i = 0; i < 5; i++)
                empty_span(region);

        /* As an end leaves them that was deeper in the stack. */
        region_of(region)->work.recording = (uintptr_t)__builtin_frame_address(0) - 8192;
        region_of(region)->handle.page->sequence++;
        empty_span(region);
        check_whole(pmud_ticks() - start);
        check_spans(region, 6, 0);
}

/* Makes spans under a hail of signals, and returns how many ends came back. */
static uint64_t spans_under(void (*handler)(int))
{
        static volatile uint64_t ends;
        timer_t timer = new_timer(SIGUSR1);
        uint64_t start = pmud_ticks();

        lease = must_open("ticks,ticks", 0);
        region = must_open_region(lease, "span");
        handle_signal(SIGUSR1, handler, 0);
        sigsetjmp(way_out, true);
        for (int seen; (seen = signals) < SIGNALS;)
                for (signal_after(timer, 20000 + seen % 1000); signals == seen; ends++)
                        empty_span(region);
        empty_span(region);
        /* A handler's span may lie inside the one that it interrupts. */
        check_whole(2 * (pmud_ticks() - start));
        return ends + 1;
}

static void whole_span(int number)
{
        empty_span(region);
        signals++;
}

static void every_span_of_a_handler_is_counted_or_dropped(void)
{
        uint64_t ends = spans_under(whole_span);

        check_equal(spans_of(region, 0)->count + spans_of(region, 0)->dropped, ends + SIGNALS);
        check_range(spans_of(region, 0)->dropped, 1, SIGNALS);
}

static void begin_only(int number)
{
        pmud_region_begin(region);
        signals++;
}

static void a_handler_that_only_begins_makes_no_false_span(void)
{
        uint64_t ends = spans_under(begin_only);

        check_equal(spans_of(region, 0)->count + spans_of(region, 0)->dropped, ends);
}

static void jumps_from_anywhere_lose_no_finished_span(void)
{
        uint64_t ends = spans_under(jump);

        check_range(spans_of(region, 0)->count, ends, ends + SIGNALS);
        check_equal(spans_of(region, 0)->dropped, 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                DAEMON_CASE(a_lease_works_after_a_jump_out_of_a_read),
                DAEMON_CASE(a_lease_works_after_a_jump_that_leaves_the_signal_blocked),
                DAEMON_CASE(a_handler_keeps_out_of_the_read_that_it_interrupts),
                DAEMON_CASE(a_span_inside_an_end_is_dropped),
                DAEMON_CASE(a_jump_out_of_an_end_leaves_no_half_span),
                DAEMON_CASE(a_jump_before_the_first_counter_adds_no_span),
                DAEMON_CASE(every_span_of_a_handler_is_counted_or_dropped),
                DAEMON_CASE(a_handler_that_only_begins_makes_no_false_span),
                DAEMON_CASE(jumps_from_anywhere_lose_no_finished_span),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
