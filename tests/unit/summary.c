/* Summaries against sorted data, and against pages whose writer is stuck or hostile. */
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "proto/slow.h"
#include "tests/harness/harness.h"

#define SEED UINT64_C(0x5eed0007)
#define MAX_VALUES 5000
#define BOUND 0.032

struct page {
        struct pmud_region_page header;
        struct pmud_region_counter counter;
        char rest[32768];
};

static uint64_t random_state = SEED;

static uint64_t next_random(void)
{
        random_state ^= random_state << 13;
        random_state ^= random_state >> 7;
        random_state ^= random_state << 17;
        return random_state;
}

static void page_clear(struct page *page)
{
        check(sizeof(*page) >= pmud_region_size(1));
        memset(page, 0, sizeof(*page));
        page->counter.min = UINT64_MAX;
}

static void page_add(struct page *page, uint64_t value)
{
        pmud_counter_admit(&page->header, 1, 0, value);
        check(pmud_region_add(&page->header, &page->counter, value));
        page->header.count++;
}

static int compare_values(const void *a, const void *b)
{
        uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

        return (left > right) - (left < right);
}

/* Up to 2^40, in shapes that stress different things: wide, narrow, on buckets' edges, with a far tail. */
static uint64_t draw(unsigned shape, unsigned bits)
{
        uint64_t top = UINT64_C(1) << bits;

        switch (shape) {
        case 0:
                return next_random() % (top + 1);
        case 1:
                return next_random() % (UINT64_C(2) << next_random() % bits);
        case 2:
                return ((17 + next_random() % 16) * top >> 5) - (bits > 5 ? next_random() % 2 : 0);
        default:
                return next_random() % 100 ? 100 + next_random() % 10 : top;
        }
}

static void test_quantiles_hold_the_bound_against_sorted_data(void)
{
        static uint64_t values[MAX_VALUES];

        for (unsigned round = 0; round < 480; round++) {
                size_t n = 1 + next_random() % (round % 3 ? MAX_VALUES : 20);
                struct pmud_summary merged = { 0 }, part;
                struct page pages[3];
                uint64_t sum = 0;

                for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
                        page_clear(&pages[i]);
                for (size_t i = 0; i < n; i++) {
                        values[i] = draw(round % 4, 1 + round / 4 % 40);
                        sum += values[i];
                        page_add(&pages[next_random() % ARRAY_SIZE(pages)], values[i]);
                }
                for (size_t i = 0; i < ARRAY_SIZE(pages); i++) {
                        pmud_summary_take(&part, &pages[i].header, 1, 0);
                        pmud_summary_merge(&merged, &part);
                }
                qsort(values, n, sizeof(values[0]), compare_values);

                check_equal(pmud_summary_count(&merged), n);
                check_equal(pmud_summary_sum(&merged), sum);
                check_equal(pmud_summary_min(&merged), values[0]);
                check_equal(pmud_summary_max(&merged), values[n - 1]);
                for (size_t permille = 1; permille <= 1000; permille += permille < 980 ? 7 : 1) {
                        uint64_t want = values[(permille * n + 999) / 1000 - 1];
                        uint64_t got = pmud_summary_quantile(&merged, (double)permille / 1000);

                        if ((double)(got > want ? got - want : want - got) > BOUND * (double)want)
                                fail("round %u, %zu/1000 of %zu: %" PRIu64 " for %" PRIu64, round, permille,
                                     n, got, want);
                }
        }
}

static void test_buckets_tile_all_values_as_the_writer_fills_them(void)
{
        struct pmud_summary summary;
        struct page page;

        page_clear(&page);
        check_equal(pmud_bucket_low(0), 0);
        check_equal(pmud_bucket_high(PMUD_BUCKETS - 1), UINT64_MAX);
        for (unsigned i = 0; i < PMUD_BUCKETS; i++) {
                if (i > 0)
                        check_equal(pmud_bucket_low(i), pmud_bucket_high(i - 1) + 1);
                page_add(&page, pmud_bucket_low(i));
                page_add(&page, pmud_bucket_high(i));
        }
        pmud_summary_take(&summary, &page.header, 1, 0);
        for (unsigned i = 0; i < PMUD_BUCKETS; i++)
                check_equal(summary.buckets[i], 2);
}

static void test_huge_values_keep_max_exact(void)
{
        for (unsigned bits = 41; bits <= 64; bits++) {
                uint64_t huge = (UINT64_MAX >> (64 - bits)) - next_random() % 1000;
                struct pmud_summary summary;
                struct page page;

                page_clear(&page);
                page_add(&page, 7);
                page_add(&page, huge);
                page_add(&page, huge - 1);
                pmud_summary_take(&summary, &page.header, 1, 0);
                check_equal(pmud_summary_max(&summary), huge);
                check_equal(pmud_summary_quantile(&summary, 1), huge);
        }
}

/* Words of every length, and in the last round none that packing can shorten. */
static void test_kept_spans_come_back_whole(void)
{
        for (size_t n = 1; n <= PMUD_MAX_EVENTS; n++) {
                struct pmud_region_page *page = calloc(1, pmud_region_size(n));
                static struct slow_span spans[SPAN_SLOTS];
                struct slow_span loaded;

                for (unsigned round = 0; round < 3; round++) {
                        for (unsigned slot = 0; slot < SPAN_SLOTS; slot++) {
                                uint64_t words[sizeof(struct slow_span) / 8] = { 0 };

                                for (size_t i = 0; i < pmud_slow_span_size(n) / 8; i++)
                                        words[i] = round == 2 ? next_random() | UINT64_C(1) << 63
                                                              : next_random() >> 1 >> next_random() % 64;
                                memcpy(&spans[slot], words, sizeof(words));
                                spans[slot].values[0] |= 1;
                                check_equal(pmud_kept_load(&loaded, page, n, slot), round > 0);
                                pmud_kept_store(page, n, slot, &spans[slot]);
                        }
                        for (unsigned slot = 0; slot < SPAN_SLOTS; slot++) {
                                check(pmud_kept_load(&loaded, page, n, slot));
                                check_equal(memcmp(&loaded, &spans[slot], sizeof(loaded)), 0);
                        }
                }
                check(page->used <= SPAN_SLOTS * SPAN_PIECES(n) * sizeof(struct span_piece));
                free(page);
        }
}

static void test_a_row_of_few_buckets_grows_before_a_larger_value_comes(void)
{
        static const uint64_t values[] = { 0, 0, 3, 17, 31, 1000 };
        struct pmud_summary summary;
        struct page page;

        page_clear(&page);
        for (unsigned i = 0; i < 3; i++)
                page_add(&page, values[i]);
        check_equal(page.header.used, FEW_BUCKETS * sizeof(uint64_t));

        /* Inline code adds whatever lies below the max, with no call of the library. */
        page_add(&page, 1000);
        check(pmud_region_add(&page.header, &page.counter, 17) &&
              pmud_region_add(&page.header, &page.counter, 31));
        page.header.count += 2;
        pmud_summary_take(&summary, &page.header, 1, 0);
        for (unsigned i = 0; i < ARRAY_SIZE(values); i++)
                summary.buckets[pmud_bucket_of(values[i])]--;
        for (unsigned i = 0; i <= pmud_bucket_of(1000); i++)
                check_equal(summary.buckets[i], 0);
}

static void test_odd_quantiles_and_empty_summaries(void)
{
        struct pmud_summary summary;
        struct page page;

        page_clear(&page);
        pmud_summary_take(&summary, &page.header, 1, 0);
        check_equal(pmud_summary_min(&summary), 0);
        check_equal(pmud_summary_quantile(&summary, 0.5), 0);
        check(pmud_summary_mean(&summary) == 0);

        for (unsigned i = 1; i <= 100; i++)
                page_add(&page, i);
        pmud_summary_take(&summary, &page.header, 1, 0);
        check(pmud_summary_mean(&summary) == 50.5);
        check_equal(pmud_summary_quantile(&summary, 0.07), 7);
        check_equal(pmud_summary_quantile(&summary, -1), 1);
        check_equal(pmud_summary_quantile(&summary, NAN), 1);
        check_equal(pmud_summary_quantile(&summary, INFINITY), 100);
}

static void test_a_writer_that_died_in_mid_write_is_not_waited_for(void)
{
        struct pmud_summary summary;
        struct page page;

        page_clear(&page);
        page_add(&page, 10);
        page_add(&page, 30);
        page.header.sequence--;
        page.header.count--;
        check_equal(pmud_summary_take(&summary, &page.header, 1, 0), 0);
        check_equal(pmud_summary_count(&summary), 2);
        check(pmud_summary_mean(&summary) == 20);

        page.header.clears = 1;
        check_equal(pmud_summary_take(&summary, &page.header, 1, 0), 1);
        check_equal(pmud_summary_count(&summary), 0);
}

/*
 * A page whose header and counter lie on two pages of memory. A reader can access only one of these at a
 * time, and `writer` runs each time that it turns from the header to the counter, as if it were preempted
 * there.
 */
static struct {
        struct page *page;
        void (*writer)(unsigned turn);
        unsigned turns;
} stepped;

static void protect(int header, int counter)
{
        size_t size = getpagesize();

        check_call(mprotect((char *)&stepped.page->counter - size, size, header));
        check_call(mprotect(&stepped.page->counter, sizeof(stepped.page->counter), counter));
}

static void on_access(int number, siginfo_t *info, void *context)
{
        if ((char *)info->si_addr < (char *)&stepped.page->counter) {
                protect(PROT_READ, PROT_NONE);
                return;
        }
        protect(PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE);
        stepped.writer(++stepped.turns);
        protect(PROT_NONE, PROT_READ);
}

/* Takes the writer through the steps of spans of the value 2. Each has four. */
static void write_steps(unsigned steps)
{
        static unsigned step;

        for (; steps > 0; steps--, step = (step + 1) % 4)
                if (step == 1)
                        pmud_region_add(&stepped.page->header, &stepped.page->counter, 2);
                else if (step == 2)
                        stepped.page->header.count++;
                else
                        stepped.page->header.sequence++;
}

static void open_stepped_page(void)
{
        size_t size = getpagesize();
        char *memory = shared_memory(size + sizeof(struct page));

        stepped.page = (struct page *)(memory + size - offsetof(struct page, counter));
        page_clear(stepped.page);
        page_add(stepped.page, 2);
        check_call(sigaction(SIGSEGV,
                             &(struct sigaction){ .sa_sigaction = on_access, .sa_flags = SA_SIGINFO }, NULL));
}

static void take_stepped(struct pmud_summary *summary, void (*writer)(unsigned turn))
{
        stepped.writer = writer;
        stepped.turns = 0;
        protect(PROT_NONE, PROT_NONE);
        pmud_summary_take(summary, &stepped.page->header, 1, 0);
        protect(PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE);
}

static unsigned resumes_at;

static void resume_for_500_spans(unsigned turn)
{
        if (turn == resumes_at)
                write_steps(4 * 500);
}

static void test_a_writer_that_resumes_during_a_copy_is_at_most_one_span_off(void)
{
        const unsigned turns[] = { 1, SUMMARY_ATTEMPTS - 1, SUMMARY_ATTEMPTS, SUMMARY_ATTEMPTS + 1 };
        struct pmud_summary earlier, summary;

        for (unsigned step = 0; step < 4; step++, write_steps(1))
                for (size_t i = 0; i < ARRAY_SIZE(turns); i++) {
                        pmud_summary_take(&earlier, &stepped.page->header, 1, 0);
                        resumes_at = turns[i];
                        take_stepped(&summary, resume_for_500_spans);
                        check_range(summary.count, earlier.count, stepped.page->header.count + 1);
                        check_range(summary.sum, 2 * summary.count - 2, 2 * summary.count + 2);
                        check_equal(pmud_summary_quantile(&summary, 0.99), 2);
                }
}

static void never_rest(unsigned turn)
{
        write_steps(4 * (turn == SUMMARY_ATTEMPTS / 2 ? 1 : 50));
}

static void test_of_a_writer_that_never_rests_the_least_disturbed_copy_is_kept(void)
{
        struct pmud_summary summary;

        take_stepped(&summary, never_rest);
        check_equal(summary.count, 1 + 50 * (SUMMARY_ATTEMPTS / 2 - 1));
        check_equal(summary.sum, 2 * summary.count + 2);
}

static void test_quantiles_of_a_scribbled_page_stay_in_its_range(void)
{
        for (unsigned round = 0; round < 200; round++) {
                struct pmud_summary summary;
                struct page page;
                uint64_t value;

                for (size_t i = 0; i < sizeof(page); i++)
                        ((unsigned char *)&page)[i] = round ? (unsigned char)next_random() : 0xff;
                page.header.clears = 0;
                page.counter.min = page.counter.max / 2;
                pmud_summary_take(&summary, &page.header, 1, 0);
                value = pmud_summary_quantile(&summary, 1 - 1.0 / (1 + round * round));
                check(value >= page.counter.min && value <= page.counter.max);
        }
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(test_quantiles_hold_the_bound_against_sorted_data),
                UNIT_CASE(test_buckets_tile_all_values_as_the_writer_fills_them),
                UNIT_CASE(test_huge_values_keep_max_exact),
                UNIT_CASE(test_kept_spans_come_back_whole),
                UNIT_CASE(test_a_row_of_few_buckets_grows_before_a_larger_value_comes),
                UNIT_CASE(test_odd_quantiles_and_empty_summaries),
                UNIT_CASE(test_a_writer_that_died_in_mid_write_is_not_waited_for),
                UNIT_CASE_WITH(test_a_writer_that_resumes_during_a_copy_is_at_most_one_span_off,
                               open_stepped_page, NULL),
                UNIT_CASE_WITH(test_of_a_writer_that_never_rests_the_least_disturbed_copy_is_kept,
                               open_stepped_page, NULL),
                UNIT_CASE(test_quantiles_of_a_scribbled_page_stay_in_its_range),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
