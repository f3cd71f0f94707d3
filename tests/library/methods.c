/* Every way of reading a counter has a row of traits, and a method that has none yet gets a usable one. */
#include "base/arch/traits.h"
#include "tests/harness/harness.h"

#define LAST_METHOD PMUD_METHOD_RECORDER

static void every_method_has_its_own_row(void)
{
        for (unsigned method = 0; method <= LAST_METHOD; method++) {
                const struct arch_traits *row = pmud_arch_traits(method);

                check_equal(row->method, method);
                check(row->name && pmud_arch_traits_named(row->name) == row);
                /* These are not the method of any core PMU, so they are never probed. */
                check(row->probe_events[0] || method == PMUD_METHOD_TICKS || method == PMUD_METHOD_FEED ||
                      method == PMUD_METHOD_RING || method == PMUD_METHOD_RECORDER);
        }
}

static void unknown_method_gets_the_row_of_read(void)
{
        check(pmud_arch_traits(LAST_METHOD + 1) == pmud_arch_traits(PMUD_METHOD_READ));
        check(pmud_arch_traits(UINT32_MAX) == pmud_arch_traits(PMUD_METHOD_READ));
}

static const struct test_case cases[] = {
        CASE(every_method_has_its_own_row, 0),
        CASE(unknown_method_gets_the_row_of_read, 0),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
