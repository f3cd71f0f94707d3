/* Reading regions: which pages are mapped, and which spans are new. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/util.h"
#include "client/report/regions.h"
#include "tests/harness/harness.h"

static int try_page(size_t n_events, size_t size, int seals)
{
        static struct pmud_page_counter events[PMUD_MAX_EVENTS + 1];
        Pmud__Wire__Region description = PMUD__WIRE__REGION__INIT;
        CLEANUP(closep) int fd = memfd_create("page", MFD_ALLOW_SEALING);
        struct region *region;

        check_equal(ftruncate(fd, (off_t)size), 0);
        check_equal(fcntl(fd, F_ADD_SEALS, seals), 0);
        description.counters = (ProtobufCBinaryData){ n_events * sizeof(events[0]), (uint8_t *)events };

        int r = region_new(&region, &description, fd);
        if (r == 0)
                region_free(region);
        return r;
}

static void only_a_whole_and_sealed_page_is_mapped(void)
{
        size_t size = pmud_region_size(2, true), too_many = PMUD_MAX_EVENTS + 1;

        check_equal(try_page(2, size, F_SEAL_SHRINK), 0);
        check_equal(try_page(2, size, F_SEAL_GROW | F_SEAL_SEAL), -EBADF);
        check_equal(try_page(2, size - 1, F_SEAL_SHRINK), -EBADF);
        check_equal(try_page(0, size, F_SEAL_SHRINK), -EBADF);
        check_equal(try_page(too_many, pmud_region_size(too_many, true), F_SEAL_SHRINK), -EBADF);
}

static void regions_of_one_file_share_a_mapping_that_holds_them(void)
{
        struct pmud_page_counter event = { 0 };
        Pmud__Wire__Region description = PMUD__WIRE__REGION__INIT;
        CLEANUP(closep) int fd = memfd_create("file", MFD_ALLOW_SEALING);
        size_t size = pmud_region_size(1, true);
        struct region *second, *third, *fourth;

        check_equal(ftruncate(fd, (off_t)(3 * size)), 0);
        check_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
        description.counters = (ProtobufCBinaryData){ sizeof(event), (uint8_t *)&event };
        description.file = 7;
        description.offset = size;
        check_equal(region_new(&second, &description, fd), 0);
        description.offset += size;
        check_equal(region_new(&third, &description, fd), 0);
        check((const char *)third->page == (const char *)second->page + size);
        description.offset += sizeof(uint64_t);
        check_equal(region_new(&fourth, &description, fd), -EBADF);

        region_free(second);
        check_equal(third->page->count, 0);
        region_free(third);
}

static void new_spans_are_returned_once(void)
{
        struct pmud_region_page *page = shared_memory(pmud_region_page_size(1));
        struct pmud_region_counter *counter = (void *)(page + 1);
        struct region region = { .page = page, .n_counters = 1 };
        struct pmud_summary spans;

        page->count = counter->buckets[5] = 2;
        counter->sum = 10;
        counter->min = counter->max = 5;
        check_equal(region_read_new(&region, 0, &spans), 0);
        check_equal(spans.count, 2);

        page->count = 3;
        counter->buckets[9] = 1;
        counter->sum = 19;
        counter->max = 9;
        check_equal(region_read_new(&region, 0, &spans), 0);
        check(spans.count == 1 && spans.sum == 9 && spans.min == 9 && spans.max == 9);
        check_equal(region_read_new(&region, 0, &spans), 0);
        check_equal(spans.count, 0);
        free(region.positions);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(only_a_whole_and_sealed_page_is_mapped),
                UNIT_CASE(regions_of_one_file_share_a_mapping_that_holds_them),
                UNIT_CASE(new_spans_are_returned_once),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
