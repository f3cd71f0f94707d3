/* Scopes that are left by longjmp, and those that only look like it. */
#include <setjmp.h>

#include "tests/library/own-file.h"

/* Each region's name, spans and dropped spans, merged across threads. */
static const char *totals(void)
{
        return ask("regions --merge",
                   "map(select(.event == \"ticks\") | [.region, .count, .dropped]) | sort");
}

static jmp_buf way_out;

/* It has so many scopes open at its deepest, and leaves them all by a jump if it `fails`. */
static __attribute__((noinline)) void parse(const char *name, unsigned depth, bool fails)
{
        PMUD_SCOPE(name);

        if (depth > 1)
                parse(name, depth - 1, fails);
        else if (fails)
                longjmp(way_out, 1);
}

static __attribute__((noinline)) void serve(bool fails)
{
        PMUD_SCOPE("serve");

        if (fails)
                longjmp(way_out, 1);
}

static void parse_twice(void *unused)
{
        parse("parse", 5, false);
        if (!setjmp(way_out))
                parse("parse", 5, true);
}

static void check_jumps(void)
{
        for (volatile unsigned i = 0; i <= 100; i++)
                if (!setjmp(way_out))
                        serve(i % 4 == 3);
        in_thread(parse_twice, NULL);
        check_text(totals(), "[[\"parse\",5,5],[\"serve\",76,25]]");
}

static void a_scope_that_is_left_by_longjmp_is_counted_as_dropped(void)
{
        check_jumps();
}

static void so_is_one_with_the_default_events(void)
{
        check_call(unsetenv("PMUD_EVENTS"));
        check_jumps();
}

/* Revokes the thread's lease, so that it goes on with other counters, and so with other regions. */
static __attribute__((noinline)) void change_counters(void)
{
        PMUD_SCOPE("open meanwhile");

        output_of("\"$PMUCTL\" revoke %s", ask("list", ".[0].id"));
        parse("parse", 1, false);
}

static void jump_and_change_counters(void *serves_again)
{
        /* The daemon keeps a lease only if it has an event that the recorder does not count. */
        check_call(setenv("PMUD_EVENTS", "ticks,page-faults,minor-faults", true));
        if (!setjmp(way_out))
                serve(true);
        change_counters();
        if (serves_again)
                serve(false);
        /* A tail call would put that scope at another place on the stack. */
        PMUD_COMPILER_FENCE();
}

static void the_next_scope_finds_it_after_a_change_of_counters(void)
{
        jump_and_change_counters(&(bool){ true });
        check_text(totals(), "[[\"open meanwhile\",1,0],[\"parse\",1,0],[\"serve\",1,1]]");
}

static void so_does_the_end_of_its_thread(void)
{
        in_thread(jump_and_change_counters, NULL);
        check_text(totals(), "[[\"open meanwhile\",1,0],[\"parse\",1,0],[\"serve\",0,1]]");
}

static void set_up(void)
{
        need_own_counts();
        needs_every_return();
        check_call(setenv("PMUD_EVENTS", "ticks,page-faults", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        start_chosen_instance();
}

#define JUMP_CASE(function)                                                               \
        {                                                                                 \
                .name = #function, .run = (function), .flags = AS_ROOT, .set_up = set_up, \
                .tear_down = stop_instance                                                \
        }

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                JUMP_CASE(a_scope_that_is_left_by_longjmp_is_counted_as_dropped),
                JUMP_CASE(so_is_one_with_the_default_events),
                JUMP_CASE(the_next_scope_finds_it_after_a_change_of_counters),
                JUMP_CASE(so_does_the_end_of_its_thread),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
