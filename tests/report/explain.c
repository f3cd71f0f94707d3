/* Explanations, from pages with known contents to their text and JSON. */
#include "client/pmuctl/output/output.h"
#include "client/report/regions.h"
#include "tests/harness/harness.h"
#include "tests/report/pages.h"

#define VALUES(...) ((const uint64_t[PMUD_MAX_EVENTS]){ __VA_ARGS__ })
#define BASICS (PAGE_TICKS | PAGE_TASK_CLOCK | PAGE_SWITCHES | PAGE_FAULTS)
#define AUTO (BASICS | PAGE_INTERRUPTS | PAGE_CYCLES | PAGE_INSTRUCTIONS)

/* Each case is a process of its own. */
static struct region_set set;
static struct region_report regions = { .merge = true, .by_service = true, .explain = true };
static char *output;

static struct page add_thread(unsigned counters, uint64_t count, const uint64_t *typical)
{
        struct page page = page_add(&set, "request", NULL, counters);

        page_record(&page, count, typical);
        memcpy(page.slow->typical, typical, page.n_counters * sizeof(*typical));
        return page;
}

/* Records so many slow spans, and keeps one of them in that place. Its tag is 1,000 more than the place. */
static void add_slow_as(const struct page *page, unsigned place, struct pmud_slow_span span, uint64_t count,
                        const uint64_t *values)
{
        struct pmud_cause_total *total = pmud_cause_total_at(page->head, page->n_counters, span.cause);

        page_record(page, count, values);
        total->count += count;
        total->excess += count * (values[0] - page->slow->typical[0]);
        for (size_t i = 0; i < page->n_counters; i++)
                ((uint64_t *)(total + 1))[i] += count * values[i];
        span.time_ns = span.time_ns ?: clock_ns(CLOCK_REALTIME);
        span.tag = 1000 + place;
        span.flags = PMUD_SPAN_USED | PMUD_SPAN_TAGGED;
        page_keep(page, place, span, values);
}

static void add_slow(const struct page *page, unsigned place, enum pmud_cause cause, uint64_t count,
                     const uint64_t *values)
{
        add_slow_as(page, place, (struct pmud_slow_span){ .cause = cause }, count, values);
}

static const struct pmud_slow_span first_span = { .flags = PMUD_SPAN_USED | PMUD_SPAN_ALL_SWITCHES,
                                                  .fault_ns = 4000 };

/* Records one of a region's first spans, as its thread does. */
static void add_first(const struct page *page, const uint64_t *values)
{
        page_keep(page, FIRST_UNJUDGED_SLOT + page->head->count, first_span, values);
        page_record(page, 1, values);
}

/* A process with one span, of about 2 ms. Every 200th of them takes 10 ms more, for page faults. */
static struct page add_child(unsigned number)
{
        struct page page = page_add(&set, "request", NULL, BASICS);
        bool is_slow = number % 200 == 199;
        uint64_t ticks = is_slow ? 6000000 : 1000000 + number % 7;

        add_first(&page, VALUES(ticks, 2 * ticks, 0, is_slow ? 5000 : 0));
        return page;
}

static void end_process(struct page page)
{
        page.file->ended = set.any_ended = true;
        page_unmap(&page);
}

static FILE *open_output(void)
{
        static size_t size;

        free(take_pointer(&output));
        return open_memstream(&output, &size);
}

/* Makes the next report, and returns it as text with its folded lines joined, or as JSON. */
static const char *explain(bool json)
{
        struct output_options options = { .format = json ? OUTPUT_JSON : OUTPUT_TEXT, .out = open_output() };
        struct explanation_style style = { .is_window = regions.only_new };

        check_equal(region_report_add_all(&regions, &set), 0);
        check_equal(explanations_print(&regions.report, &style, &options, NULL), 0);
        region_report_clear(&regions);
        fclose(options.out);
        for (char *advice = strstr(output, "What to try"), *fold;
             advice && (fold = strstr(advice, "\n    "));)
                memmove(fold, fold + 4, strlen(fold + 4) + 1);
        return output;
}

static void check_lacks(const char *text, const char *part)
{
        check_text(strstr(text, part) ?: "", "");
}

static void threads_are_merged_by_cause(void)
{
        struct page first = add_thread(BASICS, 6000, VALUES(11000, 22000));
        struct page second = add_thread(BASICS, 4000, VALUES(11000, 22000));

        add_slow(&first, 0, PMUD_CAUSE_PREEMPTED, 20, VALUES(1511000, 22000, 1));
        add_slow_as(&second, 1, (struct pmud_slow_span){ .tid = 7, .cause = PMUD_CAUSE_PREEMPTED }, 10,
                    VALUES(3011000, 22000, 1));
        add_slow_as(&second, 2,
                    (struct pmud_slow_span){ .cause = PMUD_CAUSE_PAGE_FAULTS,
                                             .second_cause = PMUD_CAUSE_BLOCKED },
                    6, VALUES(2511000, 5022000, 0, 240));
        first.head->dropped = 3;

        explain(false);
        check_contains(output, "\nrequest: 10,036 spans, p50 22.0 us, p99.9 ");
        check_contains(output, ". Of the time lost in the 36 slowest:\n"
                               "  80%  preempted    30 spans, off the CPU for 4.00 ms each\n"
                               "  20%  page-faults   6 spans, 240 faults each (typical: 0)\n"
                               "  In all that is 150 ms, or 40% of the region's time.\n"
                               "  3 spans were dropped");
        check_contains(output, "Pin it to a CPU");
        check_contains(output, "Look at the span tagged 1002.");
        check_contains(output, " 1002  page-faults + blocked  5.02 ms  5.02 ms         0     240\n");

        explain(true);
        check_contains(
                output,
                "\"slow\":36,\"excess\":150000000,\"finding\":\"uneven\",\"leading_cause\":\"preempted\"");
        check_contains(output, "{\"cause\":\"preempted\",\"count\":30,\"excess\":120000000,");
        check_contains(output,
                       "\"pid\":100,\"tid\":7,\"tag\":1001,\"cause\":\"preempted\",\"second_cause\":null");
        check_contains(output, "\"pid\":100,\"tid\":101,\"tag\":1002,\"cause\":\"page-faults\"");
        check_contains(
                output,
                "{\"ticks\":5022000,\"task-clock\":5022000,\"context-switches\":0,\"page-faults\":240}");
}

static void a_counter_that_a_thread_lacks_is_not_0(void)
{
        struct page with = add_thread(PAGE_TICKS | PAGE_TASK_CLOCK | PAGE_FAULTS, 100, VALUES(10, 20, 2));
        struct page without = add_thread(PAGE_TICKS | PAGE_INTERRUPTS | PAGE_TASK_CLOCK, 100, VALUES(10, 20));

        add_slow(&with, 0, PMUD_CAUSE_ON_CPU, 1, VALUES(500, 1000, 4));
        add_slow(&without, 0, PMUD_CAUSE_ON_CPU, 1, VALUES(400, 800, 1));
        explain(true);
        check_contains(
                output,
                "\"values\":{\"ticks\":1000,\"task-clock\":1000,\"page-faults\":4,\"interrupts\":null}");
        check_contains(output,
                       "\"values\":{\"ticks\":800,\"task-clock\":800,\"page-faults\":null,\"interrupts\":1}");
        check_contains(output,
                       "\"mean\":{\"ticks\":900,\"task-clock\":900,\"page-faults\":4,\"interrupts\":1}");
}

static void an_even_region_gets_no_confident_cause(void)
{
        struct page page = add_thread(BASICS, 100000, VALUES(1000, 2000));

        check_contains(explain(false), "Even: no span stands out");

        add_slow(&page, 0, PMUD_CAUSE_ON_CPU, 1000, VALUES(1300, 2600));
        check_contains(explain(false), "Even: no span stands out");
        check_lacks(output, "on-cpu");
        check_contains(explain(true), "\"finding\":\"even\",\"leading_cause\":null");

        /* One long span matters to a deadline, so it is still shown. */
        add_slow(&page, 1, PMUD_CAUSE_PREEMPTED, 1, VALUES(401000, 2000, 1));
        check_contains(explain(false), "Nearly even.");
        check_contains(output, "0.7% of the region's time. That is little");
        check_contains(output, "1001  preempted");
        check_contains(explain(true), "\"finding\":\"nearly-even\",\"leading_cause\":null");

        add_slow(&page, 0, PMUD_CAUSE_ON_CPU, 4000, VALUES(1300, 2600));
        check_contains(explain(false), "barely slower");
        check_lacks(output, "What to try");

        add_slow(&page, 1, PMUD_CAUSE_PREEMPTED, 10, VALUES(401000, 2000, 1));
        check_contains(explain(true), "\"finding\":\"uneven\",\"leading_cause\":\"preempted\"");
}

static void threads_that_differ_are_not_called_even(void)
{
        add_thread(BASICS, 100, VALUES(10, 20));
        add_thread(BASICS, 1, VALUES(9000, 20));
        check_contains(explain(true), "\"finding\":\"none-slow\"");
}

/* The buckets of ticks and of nanoseconds have different edges, so their middles differ. */
static void a_typical_span_is_on_the_cpu_no_longer_than_it_lasts(void)
{
        struct page page = add_thread(BASICS, 1000, VALUES(4095, 8192));

        page_record(&page, 1, VALUES(10, 20));
        page.slow->typical[0] = 4031;
        page.slow->typical[1] = 8447;
        add_slow(&page, 0, PMUD_CAUSE_ON_CPU, 20, VALUES(500000, 1000000));
        check_contains(explain(true), "\"typical\":{\"ticks\":8062,\"task-clock\":8062,");
        check_contains(explain(false), "running for 1.00 ms each (typical: 8.06 us)");
}

static void a_cause_says_if_its_threads_have_another_typical_span(void)
{
        struct page quick = add_thread(BASICS, 1000, VALUES(1000, 2000));
        struct page slow = add_thread(BASICS, 100, VALUES(5000, 10000, 0, 7));

        add_slow(&slow, 0, PMUD_CAUSE_PAGE_FAULTS, 2, VALUES(500000, 1000000, 0, 240));
        check_contains(explain(false), "240 faults each (typical of their threads: 7)");

        /* A difference that the buckets can make is none. */
        quick.slow->typical[1] = 1950;
        add_slow(&quick, 0, PMUD_CAUSE_ON_CPU, 2, VALUES(500000, 1000000));
        check_contains(explain(false), "running for 1.00 ms each (typical: 2.01 us)");
}

static void a_scope_is_shown_under_its_present_thread(void)
{
        struct page page = add_thread(BASICS, 100, VALUES(10, 20));

        regions = (struct region_report){ .only_new = true };
        page.slow->tid = 555;
        check_equal(region_report_add_all(&regions, &set), 0);
        check_equal(regions.report.rows[0]->target.tid, 555);
}

static void a_vague_cause_says_what_would_tell_more(void)
{
        struct page page = add_thread(PAGE_TICKS | PAGE_FAULTS, 100, VALUES(10));

        add_slow(&page, 0, PMUD_CAUSE_UNKNOWN, 1, VALUES(900000));
        check_contains(explain(false), "The events task-clock,context-switches,interrupts,");

        region_set_clear(&set);
        page = add_thread(BASICS | PAGE_INTERRUPTS, 100, VALUES(10, 20));
        add_slow(&page, 0, PMUD_CAUSE_ON_CPU, 1, VALUES(900000, 1800000));
        check_contains(explain(false), "Counting cycles,instructions would tell more");

        region_set_clear(&set);
        page = add_thread(AUTO, 100, VALUES(10, 20, 0, 0, 0, 50, 50));
        add_slow(&page, 0, PMUD_CAUSE_STALLS, 1, VALUES(900000, 1800000, 0, 0, 0, 4500000, 50));
        check_contains(explain(false), "count more: PMUD_EVENTS=auto,cache-misses");
}

static void stalls_name_the_counter_that_rose_most(void)
{
        struct page page = add_thread(AUTO | PAGE_CACHE_MISSES | PAGE_BRANCH_MISSES, 100,
                                      VALUES(10, 20, 0, 0, 0, 50, 50, 500, 3));

        add_slow(&page, 0, PMUD_CAUSE_STALLS, 2, VALUES(900, 1800, 0, 0, 0, 4500, 50, 1000, 30));
        check_contains(explain(false), "4,500 cycles each (typical: 50); 30 branch-misses each (typical: 3)");
        check_contains(explain(true), "\"most_risen\":\"branch-misses\"");
}

static void a_thread_that_died_in_mid_write_is_not_called_even(void)
{
        add_thread(BASICS, 50, VALUES(10, 20)).slow->sequence = 1;
        check_contains(explain(false), "50 spans were from a thread whose slow spans could not be read");
        check_lacks(output, "Even");
        check_contains(explain(true), "\"slow\":null,\"excess\":null,\"finding\":\"unread\"");
}

static void start_up_does_not_hide_today(void)
{
        for (unsigned thread = 0; thread < 5; thread++) {
                struct page page = add_thread(BASICS, 1000, VALUES(10, 20));

                for (unsigned i = 0; i < PMUD_WORST_SPANS; i++)
                        add_slow_as(&page, i,
                                    (struct pmud_slow_span){ clock_ns(CLOCK_REALTIME) - 2 * RECENT_NS,
                                                             .cause = PMUD_CAUSE_PAGE_FAULTS },
                                    1, VALUES(90000 + i, 0, 0, 9));
                if (thread == 0)
                        add_slow(&page, 20, PMUD_CAUSE_BLOCKED, 1, VALUES(500, 20, 1));
        }
        check_contains(strstr(explain(false), "of the last minute:") ?: output, "1020  blocked");
        check_contains(explain(true),
                       "\"tag\":1020,\"cause\":\"blocked\",\"second_cause\":null,\"recent\":true");
}

static void a_window_has_each_slow_span_once(void)
{
        struct page page = page_add(&set, "request", NULL, BASICS);
        struct pmud_slow_span first = first_span;

        regions.only_new = true;
        first.tag = 1000;
        first.flags |= PMUD_SPAN_TAGGED;
        page_keep(&page, FIRST_UNJUDGED_SLOT, first, VALUES(900, 20));
        page_record(&page, 1, VALUES(900, 20));
        check_contains(explain(true), "\"slow\":0,\"excess\":0,\"finding\":\"too-few\"");

        page_record(&page, 100, VALUES(10, 20));
        page.slow->typical[0] = 10;
        check_contains(explain(true), "\"slow\":1,\"excess\":1780,");
        check_contains(output, "\"tag\":1000");
        check_contains(explain(true), "\"causes\":[],\"worst\":[]");

        add_slow(&page, 1, PMUD_CAUSE_BLOCKED, 2, VALUES(510, 20));
        check_contains(explain(true), "\"slow\":2,\"excess\":2000,");
        check_contains(output, "\"tag\":1001");
        check_lacks(output, "\"tag\":1000");

        page.head->clears += 2;
        check_contains(explain(true), "\"slow\":3,");
}

static void processes_with_one_span_are_judged_together(void)
{
        for (unsigned i = 0; i < 20000; i++) {
                end_process(add_child(i));
                check_equal(region_report_add_ended(&regions, &set), 0);
        }
        check_contains(explain(true), "\"count\":20000,\"dropped\":0,\"judged\":20000,");
        check_contains(output, "\"slow\":100,");
        check_contains(output, "\"leading_cause\":\"page-faults\"");
        check_contains(output, "{\"cause\":\"page-faults\",\"count\":100,");
}

static void a_window_judges_a_lone_span_by_earlier_windows(void)
{
        regions.only_new = true;
        for (unsigned i = 0; i < 50; i++)
                end_process(add_child(i));
        check_contains(explain(true), "\"slow\":0,");
        explain(true);

        add_child(199);
        check_contains(explain(true), "\"causes\":[{\"cause\":\"page-faults\",\"count\":1,");
        check_contains(explain(true), "\"causes\":[],\"worst\":[]");
}

static void the_exporter_counts_a_first_span_once(void)
{
        static struct series_set series;

        for (unsigned scrape = 1; scrape <= 3; scrape++) {
                FILE *out = open_output();
                char line[64];

                for (unsigned i = 0; i < 199; i++)
                        end_process(add_child(i));
                add_child(199);
                scrape_write(&series, &set, out);
                fclose(out);
                snprintf(line, sizeof(line), "cause=\"page-faults\"} %u\n", scrape);
                check_contains(output, line);
        }
}

static void a_sum_of_workers_has_each_slow_span_once(void)
{
        const struct roles roles = { { 1, 2, 3, 4 }, .ns_per_tick = 2 };
        struct page sum = page_add(&set, "request", NULL, BASICS);
        struct page old = add_thread(BASICS, 98, VALUES(1000000, 2000000));
        struct pmud_region_page *older_sum = calloc(1, pmud_region_size(4));

        add_slow(&old, 0, PMUD_CAUSE_BLOCKED, 2, VALUES(90000000, 2000000, 1));
        old.head->dropped = 3;
        for (unsigned i = 0; i <= 6000; i++) {
                struct page worker = i == 0 ? old : add_child(i - 1);

                check_equal(pmud_region_merge(older_sum, worker.head, 4, &roles), true);
                end_process(worker);
                region_set_prune(&set);
        }
        check_equal(pmud_region_merge(sum.head, older_sum, 4, &roles), true);
        free(older_sum);

        check_contains(explain(true), "\"count\":6100,\"dropped\":3,");
        check_contains(output, "\"slow\":32,");
        check_contains(output, "{\"cause\":\"page-faults\",\"count\":30,");
        check_contains(output, "{\"cause\":\"blocked\",\"count\":2,");
        check_contains(output, "\"tag\":1000,\"cause\":\"blocked\"");
}

static void a_worker_that_is_always_slow_is_named(void)
{
        for (unsigned i = 0; i < 3; i++)
                add_thread(BASICS, 1000, VALUES(1000, 2000));
        check_contains(explain(true), "\"slow_thread\":null");

        add_thread(BASICS, 500, VALUES(10000, 20000));
        check_contains(explain(false), "Thread 103 of process 100 is slower than the rest: 500 of its spans");
        check_contains(explain(true),
                       "\"slow_thread\":{\"pid\":100,\"tid\":103,\"count\":500,\"p50\":20000}");
}

static void spans_with_only_ticks_leave_the_known_causes_in_view(void)
{
        struct page leased = page_add(&set, "request", NULL, BASICS);

        add_first(&leased, VALUES(600000, 1200000, 0, 500));
        page_record(&leased, 20000, VALUES(1000, 2000));
        for (unsigned i = 0; i < 60; i++) {
                struct page page = page_add(&set, "request", NULL, PAGE_TICKS);

                add_first(&page, VALUES(500000));
        }
        check_contains(explain(false), "unknown      60 spans");
        check_contains(output, "page-faults   1 span, 500 faults (typical: 0)");
        check_contains(output, "- unknown: These spans have only their time");
        check_contains(output, "PMUD_EVENTS=auto and PMUD_TIMEOUT_MS");
        check_contains(output, "- page-faults: ");
        check_contains(strstr(output, "The worst spans"), "page-faults");
}

static void services_are_kept_apart(void)
{
        static struct series_set series;

        for (unsigned i = 1; i <= 2; i++) {
                struct page page = page_add(&set, "rx", i == 1 ? "a.service" : "b.service", PAGE_TICKS);

                page_record(&page, 100, VALUES(0));
                add_slow(&page, 0, PMUD_CAUSE_UNKNOWN, i, VALUES(50));
        }
        check_contains(explain(false), ", a.service)\nrx: 101 spans");
        check_contains(output, ", b.service)\nrx: 102 spans");

        for (unsigned scrape = 0; scrape < 2; scrape++) {
                FILE *out = open_output();

                scrape_write(&series, &set, out);
                fclose(out);
                check_contains(output, "\npmud_region_slow_excess_total{service=\"b.service\",user=");
                check_contains(output, "cause=\"unknown\"} 100\n");
                check_contains(output, "cause=\"unknown\"} 200\n");
        }
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(threads_are_merged_by_cause),
                UNIT_CASE(a_counter_that_a_thread_lacks_is_not_0),
                UNIT_CASE(an_even_region_gets_no_confident_cause),
                UNIT_CASE(threads_that_differ_are_not_called_even),
                UNIT_CASE(a_typical_span_is_on_the_cpu_no_longer_than_it_lasts),
                UNIT_CASE(a_cause_says_if_its_threads_have_another_typical_span),
                UNIT_CASE(a_scope_is_shown_under_its_present_thread),
                UNIT_CASE(a_vague_cause_says_what_would_tell_more),
                UNIT_CASE(stalls_name_the_counter_that_rose_most),
                UNIT_CASE(a_thread_that_died_in_mid_write_is_not_called_even),
                UNIT_CASE(start_up_does_not_hide_today),
                UNIT_CASE(a_window_has_each_slow_span_once),
                UNIT_CASE(processes_with_one_span_are_judged_together),
                UNIT_CASE(a_window_judges_a_lone_span_by_earlier_windows),
                UNIT_CASE(the_exporter_counts_a_first_span_once),
                UNIT_CASE(a_sum_of_workers_has_each_slow_span_once),
                UNIT_CASE(a_worker_that_is_always_slow_is_named),
                UNIT_CASE(spans_with_only_ticks_leave_the_known_causes_in_view),
                UNIT_CASE(services_are_kept_apart),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
