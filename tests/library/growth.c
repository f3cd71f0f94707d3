/*
 * Built programs keep working when pmud_options and pmud_counter grow. This file
 * and the library are compiled against a header in which each has one more field, `added`. A caller's struct
 * ends at an inaccessible page, so a read or a write beyond it kills the case.
 */
#include <string.h>
#include <sys/mman.h>

#include "client/libpmud/lease.h"
#include "tests/harness/harness.h"

struct short_options {
        size_t size;
        unsigned flags;
        const char *label, *socket;
        unsigned timeout_ms, interval_ms;
        const char *cpus;
};

struct short_counter {
        size_t size;
        const char *name, *pmu, *method, *unit;
        double scale;
        uint64_t config;
        uint32_t type;
        bool user, kernel, snapshot;
};

_Static_assert(offsetof(struct pmud_options, added) >= sizeof(struct short_options) &&
                       offsetof(struct pmud_counter, added) >= sizeof(struct short_counter),
               "the structs have not grown");

static const struct pmud_page_counter published = { .name = "cycles", .flags = PMUD_COUNTS_SNAPSHOT };

/* A zeroed struct of `bytes` bytes whose first field, its size, is `claimed`. */
static void *struct_at_page_end(size_t bytes, size_t claimed)
{
        size_t page = getpagesize();
        char *memory = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        check(memory != MAP_FAILED);
        check_call(mprotect(memory + page, page, PROT_NONE));
        return memcpy(memory + page - bytes, &claimed, sizeof(claimed));
}

/* The list of events is empty, so options that are accepted give "bad-syntax", and no daemon is asked. */
static void check_open_fails_with(const void *options, const char *reason)
{
        struct pmud_error error;
        struct pmud_lease *lease;
        struct pmud_feed *feed;

        check(pmud_lease_open(&lease, "", options, &error) < 0);
        check_text(error.reason, reason);
        check(pmud_feed_open(&feed, "", options, &error) < 0);
        check_text(error.reason, reason);
}

static void check_options_are_read(size_t bytes, size_t claimed)
{
        struct short_options *options = struct_at_page_end(bytes, claimed);
        char long_label[PMUD_MAX_NAME + 2] = "";

        check_open_fails_with(options, "bad-syntax");
        options->label = memset(long_label, 'x', PMUD_MAX_NAME + 1);
        check_open_fails_with(options, "too-long");
        options->label = NULL;
}

static void options_of_the_least_size_are_read(void)
{
        check_options_are_read(sizeof(struct short_options), sizeof(struct short_options));
}

static void options_of_size_0_have_the_least_size(void)
{
        check_options_are_read(sizeof(struct short_options), 0);
}

static void options_below_the_least_size_are_refused(void)
{
        check_open_fails_with(struct_at_page_end(sizeof(size_t), sizeof(struct short_options) - 1),
                              "bad-option");
}

static void newer_options_are_refused_only_when_set(void)
{
        size_t size = sizeof(struct pmud_options) + 8;
        char *options = struct_at_page_end(size, size);

        check_options_are_read(size, size);
        options[offsetof(struct pmud_options, added)] = 1;
        check_open_fails_with(options, "bad-syntax");
        options[size - 1] = 1;
        check_open_fails_with(options, "bad-option");
}

/* Twice, since a program may describe all its counters into one struct and set the size only once. */
static void check_counter_is_filled(size_t bytes, size_t claimed, size_t filled)
{
        struct short_counter *counter = struct_at_page_end(bytes, claimed);

        for (int i = 0; i < 2; i++) {
                check_equal(pmud_counter_describe(&published, PMUD_METHOD_FEED, (void *)counter), 0);
                check_equal(counter->size, filled);
                check_text(counter->name, "cycles");
                check(counter->snapshot);
        }
}

static void counter_of_the_least_size_is_filled(void)
{
        size_t size = sizeof(struct short_counter);

        check_counter_is_filled(size, size, size);
}

static void counter_of_size_0_has_the_least_size(void)
{
        check_counter_is_filled(sizeof(struct short_counter), 0, sizeof(struct short_counter));
}

static void counter_below_the_least_size_is_refused(void)
{
        void *counter = struct_at_page_end(sizeof(size_t), sizeof(struct short_counter) - 1);

        check_equal(pmud_counter_describe(&published, PMUD_METHOD_FEED, counter), -EINVAL);
}

static void newer_counter_learns_how_much_was_filled(void)
{
        size_t size = sizeof(struct pmud_counter);

        check_counter_is_filled(size + 8, size + 8, size);
}

static const struct test_case cases[] = {
        CASE(options_of_the_least_size_are_read, 0),       CASE(options_of_size_0_have_the_least_size, 0),
        CASE(options_below_the_least_size_are_refused, 0), CASE(newer_options_are_refused_only_when_set, 0),
        CASE(counter_of_the_least_size_is_filled, 0),      CASE(counter_of_size_0_has_the_least_size, 0),
        CASE(counter_below_the_least_size_is_refused, 0),  CASE(newer_counter_learns_how_much_was_filled, 0),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
