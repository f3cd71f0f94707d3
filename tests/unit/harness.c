/* The harness itself: what should fail a case does fail it. The faulty cases run in a second copy of this
 * program. */
#include "tests/harness/harness.h"

static const char *program;
static void *volatile kept;

static void does_nothing(void)
{
}

static void fails(void)
{
        check_bytes("ab", "ac", 2);
}

static unsigned *runs; /* shared by all runs of a case */

static void fails_twice(void)
{
        needs_every_return();
        check_equal(++*runs, 3);
}

static void fails_three_times(void)
{
        needs_every_return();
        check_equal(++*runs, 4);
}

static void fails_once(void)
{
        check_equal(++*runs, 2);
}

/* Several blocks, since a stale pointer to the last one may be left on the stack. */
static void leaks(void)
{
        for (unsigned i = 0; i < 8; i++)
                kept = malloc(100);
        kept = NULL;
}

static void check_case_fails(const char *name, const char *why)
{
        const char *output;

        check_equal(status_of(&output, "'%s' faulty %s 2>/dev/null", program, name), 1);
        check_contains(output, "not ok 1");
        check_contains(output, why);
}

static void a_check_fails_in_any_part_of_a_case(void)
{
        check_case_fails("fails", "not true");
        check_case_fails("bad_set_up", "not true");
        check_case_fails("bad_tear_down", "not true");
}

static void only_a_case_that_needs_every_return_runs_again(void)
{
        check_contains(output_of("'%s' faulty fails_twice", program), "is 2, not 3\nok 1");
        check_case_fails("fails_three_times", "is 3, not 4");
        check_case_fails("fails_once", "is 1, not 2");
}

static void a_leak_fails_a_unit_case(void)
{
#ifdef WITH_ASAN
        check_case_fails("leaks", "leaked memory");
#else
        skip("leaks are found in the build with ASan");
#endif
}

int main(int argc, char **argv)
{
        const struct test_case faulty[] = {
                UNIT_CASE(fails),
                UNIT_CASE(fails_once),
                UNIT_CASE(fails_twice),
                UNIT_CASE(fails_three_times),
                UNIT_CASE(leaks),
                { .name = "bad_set_up", .run = does_nothing, .set_up = fails },
                { .name = "bad_tear_down", .run = does_nothing, .tear_down = fails },
        };
        const struct test_case cases[] = {
                UNIT_CASE(a_check_fails_in_any_part_of_a_case),
                UNIT_CASE(only_a_case_that_needs_every_return_runs_again),
                UNIT_CASE(a_leak_fails_a_unit_case),
        };

        program = argv[0];
        runs = shared_memory(sizeof(*runs));
        if (argc > 1 && strcmp(argv[1], "faulty") == 0)
                return run_cases(argc - 1, argv + 1, faulty, ARRAY_SIZE(faulty));
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
