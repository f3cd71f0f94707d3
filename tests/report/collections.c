/* The list of a thread's garbage collections, with made-up times. */
#include "client/libpmud/region.h"
#include "tests/harness/harness.h"

/* The outer span has a long collection and then many short ones. The inner one begins among those. */
static void a_span_gets_only_its_own_collections(void)
{
        static const struct lease lease;
        uint64_t now = 1000, outer, inner = 0;

        for (unsigned with_notes = 0; with_notes <= 1; with_notes++) {
                for (unsigned i = 0; i < 100; i++)
                        pmud_collections_add(now += 1000, 100);
                outer = now += 1000;
                if (with_notes)
                        pmud_collections_note_begin();
                pmud_collections_add(now, 1000000);
                now += 1000000;
                for (unsigned i = 0; i < 1000; i++) {
                        if (i == 500)
                                inner = now + 500;
                        if (i == 500 && with_notes)
                                pmud_collections_note_begin();
                        pmud_collections_add(now += 1000, 100);
                }
                check_equal(pmud_collections_since(&lease, &outer), 1100000);
                if (with_notes)
                        check_equal(pmud_collections_since(&lease, &inner), 50000);
                else
                        check_equal(pmud_collections_since(&lease, &inner) <= 50000, true);
                check_equal(pmud_collections_since(&lease, &(uint64_t){ now + 1 }), 0);
        }
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(a_span_gets_only_its_own_collections),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
