/* The compact forms of results give what the plain ones give: histograms, packed rows, and numbers as text.
 */
#include <math.h>

#include "client/pmuctl/output/internal.h"
#include "tests/harness/harness.h"
#include "tests/harness/random.h"
#include "tests/report/pages.h"

#define FILE_SIZE ((size_t)16 << 20)

static void add_random_spans(struct pmud_summary *summary)
{
        for (uint64_t n = random_below(40); n > 0; n--) {
                uint64_t value = random_next() >> (40 + random_below(24));

                summary->min = summary->count == 0 || value < summary->min ? value : summary->min;
                summary->max = value > summary->max ? value : summary->max;
                summary->count++;
                summary->sum += value;
                summary->buckets[pmud_bucket_of(value)]++;
        }
}

static void check_same_spans(const struct histogram *histogram, const struct pmud_summary *summary)
{
        struct pmud_summary spread = { 0 };

        histogram_to_summary(histogram, &spread);
        check(memcmp(spread.buckets, summary->buckets, sizeof(spread.buckets)) == 0);
        check(histogram->count == summary->count && histogram->sum == summary->sum);
        for (size_t i = 1; i < histogram->n_buckets; i++)
                check(histogram->buckets[i - 1].number < histogram->buckets[i].number);
}

static void histograms_merge_and_subtract_as_summaries_do(void)
{
        for (unsigned round = 0; round < 200; round++) {
                CLEANUP(histogram_clear) struct histogram merged = { 0 }, before = { 0 };
                struct pmud_summary all = { 0 };

                for (unsigned step = 0; step < 4; step++) {
                        CLEANUP(histogram_clear) struct histogram part = { 0 }, reading = { 0 };
                        struct pmud_summary more = { 0 };

                        add_random_spans(&more);
                        pmud_summary_merge(&all, &more);
                        check_equal(histogram_from_summary(&part, &more), 0);
                        check_equal(histogram_merge(&merged, &part), 0);
                        check_same_spans(&merged, &all);
                        for (int percent = 0; percent <= 100; percent++)
                                check_equal(histogram_quantile(&merged, percent / 100.0),
                                            pmud_summary_quantile(&all, percent / 100.0));

                        check_equal(histogram_from_summary(&reading, &all), 0);
                        check_equal(histogram_subtract(&reading, &before), 0);
                        check_same_spans(&reading, &more);
                        check_same_spans(&before, &all);
                }
        }
}

static void a_sparse_copy_has_every_byte(void)
{
        for (size_t size = 0; size <= 600; size += sizeof(uint64_t)) {
                unsigned char data[600], again[sizeof(data)];

                for (size_t i = 0; i < sizeof(data); i++)
                        data[i] = random_below(size % 24 * 15 + 1) == 0 ? 1 + random_below(255) : 0;
                memset(again, 0xff, sizeof(again));

                CLEANUP(freep) struct sparse_copy *copy = sparse_copy_new(data, size);
                sparse_copy_read(copy, again, size);
                check(memcmp(data, again, size) == 0 && (size == sizeof(data) || again[size] == 0xff));
        }
}

/* A file whose threads have their names in no order, and some of them in two records. */
static void add_program(struct region_set *set, const char *label)
{
        static const unsigned lists[] = { PAGE_TICKS, PAGE_TICKS | PAGE_CYCLES | PAGE_INSTRUCTIONS,
                                          PAGE_FAULTS | PAGE_TICKS };
        struct region_file_header *header;
        CLEANUP(closep) int fd = file_create(&header, FILE_SIZE);
        uint64_t end = REGION_FILE_HEADER_SIZE;

        file_add_to_set(set, fd, label);
        for (unsigned i = 0; i < 30; i++) {
                const char name[] = { (char)('a' + random_below(5)), '\0' };
                uint64_t offset = end;

                end = file_add_record(header, offset, random_below(4), name,
                                      lists[random_below(ARRAY_SIZE(lists))]);

                struct page page = file_page(header, offset);
                page.slow->tid = 1000000 + i;
                for (uint64_t n = random_below(4); n > 0; n--)
                        page_record(&page, 1 + random_below(50),
                                    (const uint64_t[PMUD_MAX_EVENTS]){
                                            random_below(9999), 1 + random_below(99), random_below(99) });
        }
}

/* What regions and top show of the set. The caller frees it. */
static char *show(struct region_set *set, bool packs)
{
        CLEANUP(region_report_clear) struct region_report regions = { .explain = true, .packs = packs };
        CLEANUP(region_list_clear) struct region_list list = { 0 };
        char *text;
        size_t size;
        FILE *out = open_memstream(&text, &size);

        check_equal(region_report_add_all(&regions, set), 0);
        check((regions.report.packed != NULL) == packs && report_count_rows(&regions.report) > 50);
        for (enum output_format format = OUTPUT_TEXT; format <= OUTPUT_JSON; format++)
                check_equal(distributions_print(&regions.report, false,
                                                &(struct output_options){ out, format, .histogram = true },
                                                NULL),
                            0);
        for (enum region_order order = 0; order < N_REGION_ORDERS; order++) {
                region_list_fill(&list, &regions.report, &(struct region_choices){ order });

                CLEANUP(table_freep) struct table *table = top_regions(&list, 0, SIZE_MAX, 0);
                table_fit(table, TABLE_MAX_WIDTH);
                table_write_lines(table, out);
        }
        fclose(out);
        return text;
}

static void packed_rows_are_shown_as_plain_ones_are(void)
{
        CLEANUP(region_set_clear) struct region_set set = { 0 };

        add_program(&set, "two");
        add_program(&set, "one");
        add_program(&set, "two");

        CLEANUP(freep) char *plain = show(&set, false), *packed = show(&set, true);
        check_text(packed, plain);
}

static void numbers_are_rounded_as_printf_rounds(void)
{
        static const double odd[] = { -0.0, -1.25, 999999.9996, 1e6, 1e30, INFINITY };
        char expected[64];

        for (unsigned i = 0; i < 100000; i++) {
                double value =
                        i < ARRAY_SIZE(odd) ? odd[i] : (double)random_below(2000000) / (i % 3 ? 1000 : 16);
                int decimals = (int)random_below(4);

                snprintf(expected, sizeof(expected), "%.*f", decimals, value);
                check_text(format_fixed(value, decimals).text, expected);
        }
        check_text(format_count(0).text, "0");
        check_text(format_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(histograms_merge_and_subtract_as_summaries_do),
                UNIT_CASE(a_sparse_copy_has_every_byte),
                UNIT_CASE(packed_rows_are_shown_as_plain_ones_are),
                UNIT_CASE(numbers_are_rounded_as_printf_rounds),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
