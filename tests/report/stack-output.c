/* Reports with made-up stacks, in words, JSON, folded stacks, a trace and a saved file. */
#include <json.h>

#include "client/report/saved.h"
#include "tests/harness/harness.h"
#include "tests/report/pages.h"

#define MS (NS_PER_MS / 2) /* in ticks */
#define END_NS UINT64_C(1798880400500000000)
#define SERVER "/srv/server"
#define LIBC "/lib/libc.so.6"
#define LIBZ "/lib/libz.so.1"
#define PRELOAD "/lib/libpmud-preload.so"
#define NASTY "a;b\nc\033[31m\xff\"d"

/* Frames, the innermost first. */
#define STACK(caller, ...)                                            \
        stack_on(caller, (const struct stack_frame[]){ __VA_ARGS__ }, \
                 sizeof((const struct stack_frame[]){ __VA_ARGS__ }) / sizeof(struct stack_frame))
/* clang-format off */
#define OWN(name, source, number) { NULL, name, "/src/" source, SERVER, .line = (number) }
#define IN(path, name) { NULL, name, .module = (path) }
#define AT(path, address) { .module = (path), .offset = (address) }
/* clang-format on */

/* Each case is a process of its own. */
static struct region_set set;
static struct region_report regions = { .merge = true, .by_service = true, .explain = true };
static struct explanation_style style;
static char *output;

static const struct stack_frame *stack_on(const struct stack_frame *stack, const struct stack_frame *frames,
                                          size_t n)
{
        while (n > 0) {
                struct stack_frame like = frames[--n];

                like.caller = stack;
                stack = stack_frame_get(&like);
        }
        return stack;
}

static const struct stack_frame *in_loop(void)
{
        return STACK(NULL, OWN("serve", "server.c", 200), OWN("main", "server.c", 300),
                     IN(LIBC, "__libc_start_main"), IN(SERVER, "_start"));
}

/* A region with 1,000 spans of 20 us. */
static struct page add_page(const char *name)
{
        const uint64_t typical[PMUD_MAX_EVENTS] = { 10000, 20000 };
        struct page page =
                page_add(&set, name, NULL,
                         PAGE_TICKS | PAGE_TASK_CLOCK | PAGE_SWITCHES | PAGE_FAULTS | PAGE_INTERRUPTS);

        page_record(&page, 1000, typical);
        memcpy(page.slow->typical, typical, page.n_counters * sizeof(*typical));
        return page;
}

/* Adds so many slow spans that each lost that much, and keeps up to five from the slot `first` on. */
static void add_slow(const struct page *page, unsigned first, enum pmud_cause cause, uint64_t count,
                     uint64_t lost)
{
        const uint64_t values[PMUD_MAX_EVENTS] = { 10000 + lost,
                                                   20000 + (cause == PMUD_CAUSE_ON_CPU ? 2 * lost : 0) };
        struct pmud_cause_total *total = pmud_cause_total_at(page->head, page->n_counters, cause);

        page_record(page, count, values);
        total->count += count;
        total->with_wakeups = total->excess += count * lost;
        for (size_t i = 0; i < page->n_counters; i++)
                ((uint64_t *)(total + 1))[i] += count * values[i];
        for (unsigned i = first; i < first + count && i < first + 5; i++) {
                struct pmud_slow_span span = { .time_ns = END_NS + i * 100 * NS_PER_MS,
                                               .tid = 101,
                                               .flags = PMUD_SPAN_USED | PMUD_SPAN_SEES_WAKEUPS,
                                               .cause = cause };

                page_keep(page, i, span, values);
        }
}

/* Makes the report, and returns its first explanation. */
static struct explanation *complete(void)
{
        check_equal(region_report_add_all(&regions, &set), 0);
        return regions.report.rows[0]->explanation;
}

static void add_place(struct explanation *explanation, struct place place)
{
        struct stack_total total = { place.cause, "", place.stack, place.excess };

        memcpy(total.call, place.call, sizeof(total.call));
        explanation->was_watched = true;
        check_equal(places_add(&explanation->places, &place), 0);
        check_equal(stack_totals_add(&explanation->stacks, &total), 0);
}

/* Spans that wait for a lock, and spans that grow a table. 10 ms of each have no stack. */
static struct explanation *make_server(const char *region, const char *function)
{
        struct page page = add_page(region);

        add_slow(&page, 0, PMUD_CAUSE_BLOCKED, 10, 41 * MS);
        add_slow(&page, 5, PMUD_CAUSE_ON_CPU, 5, 60 * MS);

        struct explanation *explanation = complete();
        struct place lock = { PMUD_CAUSE_BLOCKED,
                              PMUD_PLACE_LOCK,
                              400 * MS,
                              10,
                              41 * MS,
                              "futex",
                              "table_lock",
                              { 100, 102, "flusher" },
                              STACK(in_loop(), IN(LIBC, "futex_wait"), IN(LIBC, "___pthread_mutex_lock"),
                                    OWN("look_up_session", "session.c", 88),
                                    OWN("handle", "server.c", 140)) };
        struct place rehash = { PMUD_CAUSE_ON_CPU,
                                0,
                                290 * MS,
                                5,
                                60 * MS,
                                .stack = STACK(in_loop(),
                                               { NULL, function, "/src/table.c", SERVER, 0, 212,
                                                 .is_inlined = true },
                                               OWN("insert", "table.c", 301)) };
        struct timeline *timeline = timeline_new(3);

        add_place(explanation, lock);
        add_place(explanation, rehash);
        timeline->steps[0] = (struct timeline_step){ 1000, 10 * NS_PER_MS, lock };
        timeline->steps[1] = (struct timeline_step){
                12 * NS_PER_MS, 2 * NS_PER_MS, { PMUD_CAUSE_PREEMPTED, .thread = { 812, 812, "gzip" } }
        };
        timeline->steps[2] = (struct timeline_step){ 13 * NS_PER_MS, 500 * NS_PER_MS, rehash };
        explanation->worst[0].timeline = timeline;
        explanation->worst[0].places[0] = rehash;
        return explanation;
}

static FILE *open_output(void)
{
        static size_t size;

        free(take_pointer(&output));
        return open_memstream(&output, &size);
}

static const char *show(const struct report *report, enum output_format format)
{
        struct output_options options = { open_output(), format };
        struct explanation_style fresh = style;

        check_equal(explanations_print(report, &fresh, &options, NULL), 0);
        fclose(options.out);
        return output;
}

/* With single blanks in place of all white space. */
static const char *words(void)
{
        show(&regions.report, OUTPUT_TEXT);

        char *to = output;
        for (const char *from = output; *from; from++)
                if (!strchr(" \n", *from))
                        *to++ = *from;
                else if (to > output && to[-1] != ' ')
                        *to++ = ' ';
        *to = '\0';
        return output;
}

static const char *folded(const struct report *report)
{
        FILE *out = open_output();

        folded_write(report, NULL, out);
        fclose(out);
        return output;
}

static const char *traced(const struct report *report)
{
        struct trace trace;

        trace_begin(&trace, open_output());
        trace_add(&trace, report, NULL);
        check_equal(trace_end(&trace), 0);
        fclose(trace.out);

        json_object *json = json_tokener_parse(output);
        check_equal(json != NULL, true);
        json_object_put(json);
        return output;
}

static void check_lacks(const char *part)
{
        check_text(strstr(output, part) ?: "", "");
}

static unsigned count_of(const char *part)
{
        unsigned n = 0;

        for (const char *at = output; (at = strstr(at, part)); at++)
                n++;
        return n;
}

/* The words for a region whose slow spans lost all their time at that stack. */
static const char *describe(enum pmud_cause cause, const struct stack_frame *stack)
{
        region_report_clear(&regions);
        region_set_clear(&set);

        struct page page = add_page("loop");
        add_slow(&page, 0, cause, 5, 60 * MS);
        add_place(complete(), (struct place){ cause, 0, 300 * MS, 5, 60 * MS, .stack = stack });
        return words();
}

static void the_text_leads_with_the_code(void)
{
        make_server("request", "rehash_table");
        check_contains(
                show(&regions.report, OUTPUT_TEXT),
                "  58%  blocked  on table_lock, which thread flusher (102) released: 10 times, up to 41.0 ms, 400 ms in all\n"
                "                look_up_session (session.c:88) < handle (server.c:140)\n"
                "                elsewhere: 10.0 ms\n"
                "  42%  on-cpu   rehash_table (table.c:212) < insert (table.c:301): 5 times, up to 60.0 ms");
        check_contains(words(), "running in the code above. Do less there");
        check_lacks("symbols");
        check_lacks("To see the code");
        check_contains(
                show(&regions.report, OUTPUT_JSON),
                "\"stack\":[{\"function\":\"rehash_table\",\"file\":\"/src/table.c\",\"line\":212,\"module\":\"/srv/server\","
                "\"offset\":null,\"inlined\":true,\"cut\":false},{\"function\":\"insert\",");
        check_contains(output, "{\"function\":\"_start\",\"file\":null,\"line\":null,");
}

static void libraries_are_folded_to_the_call(void)
{
        const struct stack_frame *handler =
                STACK(in_loop(), OWN("fetch", "db.c", 7), OWN("handle", "server.c", 140));

        check_contains(describe(PMUD_CAUSE_BLOCKED, STACK(handler, AT(LIBC, 0x8f),
                                                          IN(LIBC, "__GI___libc_recv"), IN(PRELOAD, "recv"))),
                       " recv < fetch (db.c:7) < handle (server.c:140) In all");
        check_lacks("symbols");
        check_contains(
                describe(PMUD_CAUSE_ON_CPU, STACK(handler, AT(LIBZ, 0x5a10), AT(LIBZ, 0x6000),
                                                  AT(LIBZ, 0x7000), IN(LIBZ, "deflate"))),
                "on-cpu libz.so.1+0x5a10 < ... < deflate < fetch (db.c:7) < handle (server.c:140): 5 times");
        check_contains(describe(PMUD_CAUSE_ON_CPU, STACK(handler, IN(LIBZ, "adler32"), IN(LIBZ, "deflate"))),
                       "on-cpu adler32 (libz.so.1) < deflate < fetch (db.c:7)");
        check_contains(output, "install the debug symbols of libz.so.1 (");
        check_contains(describe(PMUD_CAUSE_ON_CPU,
                                STACK(handler,
                                      { NULL, "std::vector<int>::push_back",
                                        "/usr/include/c++/12/bits/stl_vector.h", SERVER },
                                      { NULL, "std::sort", "/usr/include/c++/12/bits/stl_algo.h", SERVER })),
                       "on-cpu std::sort < fetch (db.c:7) < handle (server.c:140): ");
}

static void a_lone_deep_stack_is_not_left_out_as_shared(void)
{
        const struct stack_frame *stack = in_loop();

        for (unsigned i = 0; i < 12; i++)
                stack = STACK(stack, OWN("parse", "parse.c", 1));
        check_contains(describe(PMUD_CAUSE_BLOCKED,
                                STACK(stack, IN(LIBC, "epoll_wait"), OWN("wait_on_set", "latch.c", 1),
                                      OWN("wait_on_latch", "latch.c", 2), OWN("sleep_on_it", "proc.c", 3),
                                      OWN("wait_on_lock", "lock.c", 4))),
                       "< wait_on_lock (lock.c:4)");
        check_lacks("serve");
}

static void what_is_missing_is_said(void)
{
        const struct stack_frame *stripped = STACK(NULL, AT(SERVER, 0x1200), AT(SERVER, 0x1300),
                                                   IN(LIBC, "__libc_start_main"), AT(SERVER, 0x1000));

        check_contains(describe(PMUD_CAUSE_ON_CPU, stripped), "on-cpu server+0x1200 < server+0x1300: ");
        check_equal(count_of("install the debug symbols of server ("), 1);
        check_contains(show(&regions.report, OUTPUT_JSON),
                       "\"module\":\"/srv/server\",\"offset\":\"0x1200\"");

        check_contains(describe(PMUD_CAUSE_ON_CPU, STACK(NULL, OWN("deep", "a.c", 1), { .is_cut = true })),
                       "on-cpu deep (a.c:1) < [cut]: ");
        check_contains(folded(&regions.report), ";loop;[cut];deep;[on-cpu] 300000000\n");

        struct explanation *explanation = regions.report.rows[0]->explanation;
        explanation->lost_captures = 1200;
        snprintf(explanation->why_no_stacks, sizeof(explanation->why_no_stacks), "you may not debug it");
        check_contains(words(), "No stacks of some processes: you may not debug it. 1,200 stacks were lost");
        check_contains(show(&regions.report, OUTPUT_JSON),
                       "\"lost_stacks\":1200,\"why_no_stacks\":\"you may not debug it\"");
}

static void a_few_long_spans_stand_apart_from_many_short_ones(void)
{
        struct page page = add_page("request");

        add_slow(&page, 0, PMUD_CAUSE_ON_CPU, 221, MS / 50);
        add_slow(&page, 5, PMUD_CAUSE_ON_CPU, 5, 60 * MS);
        complete();
        check_contains(
                words(),
                "on-cpu 5 spans, running for 60.0 ms each (typical: 20.0 us) 221 spans, running for 40.0 us each");
        check_contains(output, "To see the code, watch while it happens: pmuctl explain -i 5000 --pid 100,");
}

static void a_long_loss_is_shown_beyond_the_largest_places(void)
{
        struct page page = add_page("request");

        add_slow(&page, 0, PMUD_CAUSE_BLOCKED, 900, MS);

        struct explanation *explanation = complete();
        for (unsigned i = 0; i < 5; i++)
                add_place(explanation, (struct place){ PMUD_CAUSE_BLOCKED,
                                                       0,
                                                       (170 - i) * MS,
                                                       170,
                                                       MS,
                                                       "read",
                                                       { (char)('a' + i) } });
        add_place(explanation, (struct place){ PMUD_CAUSE_BLOCKED, 0, 30 * MS, 1, 30 * MS, "fsync" });
        check_contains(words(), "168 ms in all in fsync: once, for 30.0 ms elsewhere");
}

static void regions_are_ranked_and_idle_ones_share_a_line(void)
{
        struct page less = add_page("a-less"), helper = add_page("b-helper"), most = add_page("z-most");

        page_add(&set, "c-empty", NULL, PAGE_TICKS);
        add_slow(&less, 0, PMUD_CAUSE_BLOCKED, 2, 10 * MS);
        add_slow(&helper, 0, PMUD_CAUSE_ON_CPU, 2, MS / 10);
        add_slow(&most, 0, PMUD_CAUSE_BLOCKED, 2, 50 * MS);
        complete();
        check_contains(strstr(words(), "z-most: ") ?: "", "- blocked: ");
        check_contains(strstr(output, "- blocked: ") ?: "", "a-less: ");
        check_contains(
                output,
                "Idle, or with next to no time lost: b-helper of app (1,002 spans), c-empty of app (no spans).");
        check_lacks("on-cpu");
        check_lacks("strace");

        style.region = "b-helper";
        check_contains(words(), "on-cpu 2 spans");
        check_lacks("What to try");
}

static void advice_suits_the_machine_and_the_program(void)
{
        struct page page = add_page("loop:worker");

        add_slow(&page, 0, PMUD_CAUSE_ON_CPU, 5, 60 * MS);
        add_slow(&page, 5, PMUD_CAUSE_PREEMPTED, 5, 60 * MS);
        add_slow(&page, 10, PMUD_CAUSE_PAGE_FAULTS, 5, 60 * MS);
        complete();
        check_contains(words(), "Counting cycles,instructions");
        check_contains(output, "Pin it to a CPU");
        check_contains(output, "MALLOC_TRIM_THRESHOLD_");
        check_lacks("mallopt");
        check_lacks("pmud_tag");

        style.lacks_pmu = style.has_one_cpu = true;
        check_contains(words(), "- on-cpu: ");
        check_lacks("cycles");
        check_lacks("Pin ");
}

static const char *advice_on_call(const char *region, const char *call)
{
        struct place place = { PMUD_CAUSE_BLOCKED, 0, 300 * MS, 5, 60 * MS };

        region_report_clear(&regions);
        region_set_clear(&set);

        struct page page = add_page(region);
        add_slow(&page, 0, PMUD_CAUSE_BLOCKED, 5, 60 * MS);
        snprintf(place.call, sizeof(place.call), "%s", call);
        add_place(complete(), place);
        return words();
}

static void a_loop_that_blocks_in_a_wait_may_be_idle(void)
{
        check_contains(advice_on_call("loop", "ppoll"), "idle");
        check_contains(advice_on_call("loop:worker", "pselect6"), "idle");
        check(!strstr(advice_on_call("loop", "read"), "idle"));
        check(!strstr(advice_on_call("request", "ppoll"), "idle"));
}

static void folded_stacks_add_up_to_the_excess(void)
{
        struct explanation *explanation = make_server("request", "rehash_table");

        add_place(explanation, (struct place){ PMUD_CAUSE_BLOCKED, 0, 4 * MS, 1, 4 * MS, "read" });
        check_text(
                folded(&regions.report),
                "app;request;_start;__libc_start_main;main;serve;handle;look_up_session;___pthread_mutex_lock;futex_wait;[futex];[blocked] 400000000\n"
                "app;request;[no stack];[read];[blocked] 4000000\n"
                "app;request;[no stack];[blocked] 6000000\n"
                "app;request;_start;__libc_start_main;main;serve;insert;rehash_table;[on-cpu] 290000000\n"
                "app;request;[no stack];[on-cpu] 10000000\n");

        explanation->causes[PMUD_CAUSE_ON_CPU].excess = 7 * MS;
        check_contains(folded(&regions.report), "rehash_table;[on-cpu] 7000000\n");
        check_lacks("[no stack];[on-cpu]");
}

static void a_full_list_of_stacks_keeps_the_largest(void)
{
        struct explanation *explanation = make_server("request", "rehash_table");

        for (uint32_t line = 0; line < 3 * MAX_STACK_TOTALS; line++)
                add_place(explanation, (struct place){ PMUD_CAUSE_ON_CPU, 0, 1,
                                                       .stack = STACK(NULL, OWN("small", "a.c", line)) });
        check_equal(explanation->stacks.count <= MAX_STACK_TOTALS, true);
        check_contains(folded(&regions.report), "rehash_table;[on-cpu] 290000000\n");
}

static void a_trace_has_only_the_times_that_are_known(void)
{
        make_server("request", "rehash_table")->worst[9].head.time_ns = 0;
        traced(&regions.report);
        check_equal(count_of("\"ph\":\"X\",\"name\":\"request\""), 9);
        check_equal(count_of("\"ph\":\"X\""), 9 + 3);
        check_contains(output,
                       "\"name\":\"request\",\"cat\":\"pmud\",\"pid\":100,\"tid\":101,\"ts\":32401339980,");
        check_contains(
                output,
                "\"name\":\"woke thread 101\",\"cat\":\"pmud\",\"pid\":100,\"tid\":102,\"ts\":32401349981,");
        check_contains(
                output,
                "\"name\":\"had the CPU of thread 101\",\"cat\":\"pmud\",\"pid\":812,\"tid\":812,\"ts\":32401351980,");
        /* The last step overlaps the one before it, and the span's end. */
        check_contains(
                output,
                "< insert (table.c:301)\",\"cat\":\"pmud\",\"pid\":100,\"tid\":101,\"ts\":32401353980,");
        check_contains(output, "\"dur\":46020}");
}

static void names_stay_text(void)
{
        make_server(NASTY, NASTY);
        folded(&regions.report);
        check_equal(count_of("\n"), 4);
        check_contains(output, "app;a\\x3bb\\x0ac\\x1b[31m\\xff\"d;_start;");
        check_contains(output, ";insert;a\\x3bb\\x0ac\\x1b[31m\\xff\"d;[on-cpu] ");
        check_contains(traced(&regions.report), "\"name\":\"a;b\\nc\\u001b[31m\\\\xff\\\"d\"");
        check_contains(words(), "on-cpu a;b\\x0ac\\x1b[31m\\xff\"d (table.c:212)");
}

static char *save(void)
{
        char *file = NULL;

        check_equal(saved_print(&(struct saved_report){ SAVED_REGIONS, .report = regions.report }, &file,
                                "file", NULL),
                    0);
        return file;
}

static void a_saved_report_keeps_frames_and_timelines(void)
{
        make_server("request", NASTY)->lost_captures = 3;

        CLEANUP(saved_clear) struct saved_report loaded = { 0 };
        CLEANUP(freep) char *file = save();
        CLEANUP(freep) char *text = strdup(show(&regions.report, OUTPUT_TEXT));
        CLEANUP(freep) char *stacks = strdup(folded(&regions.report));
        CLEANUP(freep) char *trace = strdup(traced(&regions.report));

        check_equal(saved_parse(&loaded, file, strlen(file), "file", NULL), 0);
        check_text(show(&loaded.report, OUTPUT_TEXT), text);
        check_text(folded(&loaded.report), stacks);
        check_text(traced(&loaded.report), trace);
        check_text(strstr(strstr(file, "look_up_session") + 1, "look_up_session") ?: "", "");
}

static void any_number_of_stacks_can_be_saved(void)
{
        CLEANUP(saved_clear) struct saved_report loaded = { 0 };

        for (unsigned i = 0; i < 8; i++)
                add_page(text("region %u", i));
        complete();
        for (uint32_t i = 0; i < regions.report.n_rows; i++)
                for (uint32_t j = 0; regions.report.rows[i]->explanation && j < 300; j++) {
                        const struct stack_frame *stack = STACK(NULL, OWN("outer", "a.c", i * 300 + j));

                        while (stack->depth < 200)
                                stack = STACK(stack, OWN("inner", "a.c", 1));
                        stack_totals_add(&regions.report.rows[i]->explanation->stacks,
                                         &(struct stack_total){ PMUD_CAUSE_ON_CPU, "", stack, 1 });
                }

        CLEANUP(freep) char *file = save();
        check_equal(saved_parse(&loaded, file, strlen(file), "file", NULL), 0);
        check_equal(loaded.report.rows[0]->explanation->stacks.count, 300);
        check_equal(loaded.report.rows[loaded.report.n_rows - 5]->explanation->stacks.count, 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(the_text_leads_with_the_code),
                UNIT_CASE(libraries_are_folded_to_the_call),
                UNIT_CASE(a_lone_deep_stack_is_not_left_out_as_shared),
                UNIT_CASE(what_is_missing_is_said),
                UNIT_CASE(a_few_long_spans_stand_apart_from_many_short_ones),
                UNIT_CASE(a_long_loss_is_shown_beyond_the_largest_places),
                UNIT_CASE(regions_are_ranked_and_idle_ones_share_a_line),
                UNIT_CASE(advice_suits_the_machine_and_the_program),
                UNIT_CASE(a_loop_that_blocks_in_a_wait_may_be_idle),
                UNIT_CASE(folded_stacks_add_up_to_the_excess),
                UNIT_CASE(a_full_list_of_stacks_keeps_the_largest),
                UNIT_CASE(a_trace_has_only_the_times_that_are_known),
                UNIT_CASE(names_stay_text),
                UNIT_CASE(a_saved_report_keeps_frames_and_timelines),
                UNIT_CASE(any_number_of_stacks_can_be_saved),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
