/* Threads that use another's region, are cancelled, end without closing, or unload the library. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "tests/library/library.h"

#define REQUESTS 20
#define STRANGERS 3
#define STRANGE_SPANS 20000

static struct pmud_lease *lease;
static struct pmud_region *region;
static pthread_key_t key;

static void open_region(void *events)
{
        lease = must_open(events, 0);
        region = must_open_region(lease, "request");
}

static void end_one_and_begin_the_next(void *unused)
{
        pmud_region_end(region);
        pmud_region_begin(region);
}

static void requests_that_change_threads_are_dropped_with_the_reason(void)
{
        const char *output;

        open_region("ticks");
        for (int i = 0; i < REQUESTS; i++) {
                pmud_region_begin(region);
                in_thread(end_one_and_begin_the_next, NULL);
                pmud_region_end(region);
        }
        check_spans(region, 0, 2L * REQUESTS);
        empty_span(region);
        pmud_region_end(region);

        check_text(output_of("\"$PMUCTL\" regions --json | "
                             "jq -c '.[] | [.count, .dropped, .dropped_other_thread, .dropped_unpaired]'"),
                   "[1,41,40,1]");
        check_equal(status_of(&output, "\"$PMUCTL\" regions"), 0);
        check_contains(output, "request: 40 dropped for a begin or end on another thread");
        check_contains(output, "request: 1 dropped for an end without a begin");
}

static void *make_strange_spans(void *unused)
{
        uint64_t value;

        for (int i = 0; i < STRANGE_SPANS; i++) {
                empty_span(region);
                check_equal(pmud_read(lease, &value), -EPERM);
                check_equal(pmud_read_one(lease, 0, &value), -EPERM);
        }
        return NULL;
}

static void no_call_is_lost_while_threads_race_with_the_owner(void)
{
        pthread_t threads[STRANGERS];

        open_region("ticks");
        for (int i = 0; i < STRANGERS; i++)
                check_equal(pthread_create(&threads[i], NULL, make_strange_spans, NULL), 0);
        for (int i = 0; i < STRANGE_SPANS; i++) {
                empty_span(region);
                check_equal(pmud_write(lease, 0, 0), 0);
        }
        for (int i = 0; i < STRANGERS; i++)
                check_equal(pthread_join(threads[i], NULL), 0);

        const struct pmud_summary *spans = spans_of(region, 0);
        check(spans->count + spans->dropped >= (STRANGERS + 1L) * STRANGE_SPANS);
        check_text(output_of("\"$PMUCTL\" regions --json | jq '.[].dropped_other_thread'"),
                   text("%d", 2 * STRANGERS * STRANGE_SPANS));
}

static void strange_span(void *unused)
{
        empty_span(region);
}

static void a_reset_forgets_earlier_calls_and_keeps_later_ones(void)
{
        open_region("ticks");
        in_thread(strange_span, NULL);
        pmud_region_reset(region);
        in_thread(strange_span, NULL);
        output_of("\"$PMUCTL\" regions --reset 2>&1");
        in_thread(strange_span, NULL);
        empty_span(region);
        check_spans(region, 1, 2);

        in_thread(open_region, "ticks");
        pmud_region_reset(region);
        empty_span(region);
        check_spans(region, 0, 2);
}

static const char *footprint(void)
{
        return text("%u fds, %u pages", count_fds(getpid(), NULL), count_pages(getpid()));
}

static void *use_all_while_cancelled(void *finished)
{
        pthread_cancel(pthread_self());
        open_region("page-faults");
        pmud_lease_close(lease);

        struct pmud_feed *feed;
        struct pmud_options options = patient_options(0);
        pmud_feed_open(&feed, TSC, &options, NULL); /* granted or refused, it uses fds */
        pmud_feed_close(feed);
        *(atomic_bool *)finished = true;
        pthread_testcancel();
        return NULL;
}

static void cancellation_waits_for_the_end_of_an_open_or_a_close(void)
{
        const char *before = footprint();
        atomic_bool finished = false;
        pthread_t thread;
        void *result;

        need_own_counts();
        check_equal(pthread_create(&thread, NULL, use_all_while_cancelled, &finished), 0);
        check_equal(pthread_join(thread, &result), 0);
        check_text(footprint(), before);
        check(finished && result == PTHREAD_CANCELED);
}

static void end_in_destructor(void *unused)
{
        pmud_region_end(region);
        must_read(lease, 0);
}

static void begin_and_set_key(void *unused)
{
        open_region("ticks");
        /* This key is younger than the library's, so its destructor runs later. */
        check_equal(pthread_key_create(&key, end_in_destructor), 0);
        check_equal(pthread_setspecific(key, &key), 0);
        pmud_region_begin(region);
}

/* A new thread gets the stack, and so the thread pointer, of the one that has just ended. */
static void is_refused(void *unused)
{
        uint64_t value;

        check_equal(pmud_read(lease, &value), -EPERM);
}

static void the_owner_keeps_its_lease_in_its_key_destructors(void)
{
        in_thread(begin_and_set_key, NULL);
        check_spans(region, 1, 0);
        in_thread(is_refused, NULL);
}

static void open_in_second_round(void *value)
{
        if (value == &key)
                check_equal(pthread_setspecific(key, &lease), 0);
        else
                open_region("ticks");
}

static void set_key(void *unused)
{
        check_equal(pthread_setspecific(key, &key), 0);
}

static void a_lease_from_a_late_destructor_passes_to_no_other_thread(void)
{
#ifdef PMUD_THREAD_SANITIZER
        skip("ThreadSanitizer ends a thread before the last round of destructors");
#endif
        pmud_lease_close(must_open("ticks", 0));
        check_equal(pthread_key_create(&key, open_in_second_round), 0);
        in_thread(set_key, NULL);
        in_thread(is_refused, NULL);
}

static void use_and_end(void *counter)
{
        open_region("ticks,page-faults");
        empty_span(region);
        *(struct pmud_counter *)counter = must_describe(lease, 1);
}

static void a_threads_end_releases_all_but_the_handle_and_its_regions(void)
{
        unsigned fds = count_fds(getpid(), NULL), pages = count_pages(getpid());
        struct pmud_counter counter;

        need_own_counts();
        in_thread(use_and_end, &counter);
        check_equal(count_fds(getpid(), NULL), fds);
        check_equal(count_pages(getpid()), pages + 1);
        check_text(counter.name, "page-faults");
        check_text(must_describe(lease, 0).name, "ticks");
        check(pmud_lease_id(lease) > 0);
        check_spans(region, 1, 0);
        check_soon(daemon_status()->leases == 0);
        pmud_lease_close(lease);
        check_equal(count_pages(getpid()), pages);
}

static void *hand_over(void *place)
{
        *(_Atomic(struct pmud_lease *) *)place = must_open("ticks,page-faults", 0);
        return NULL;
}

static void a_close_may_race_with_the_owners_end(void)
{
        const char *before = strdupa(footprint());

        need_own_counts();
        for (int i = 0; i < 50; i++) {
                _Atomic(struct pmud_lease *) handed = NULL;
                pthread_t thread;

                check_equal(pthread_create(&thread, NULL, hand_over, (void *)&handed), 0);
                while (!handed)
                        sched_yield();
                pmud_lease_close(handed);
                check_equal(pthread_join(thread, NULL), 0);
        }
        check_text(footprint(), before);
}

static void run_plugin(void *unused)
{
        void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);

        check(plugin);
        check_equal(((int (*)(void))dlsym(plugin, "plugin_run"))(), 0);
        check_equal(dlclose(plugin), 0);
}

static void a_thread_outlives_the_plugin_that_it_unloaded(void)
{
        in_thread(run_plugin, NULL);
        in_thread(run_plugin, NULL);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                DAEMON_CASE(requests_that_change_threads_are_dropped_with_the_reason),
                DAEMON_CASE(no_call_is_lost_while_threads_race_with_the_owner),
                DAEMON_CASE(a_reset_forgets_earlier_calls_and_keeps_later_ones),
                DAEMON_CASE(cancellation_waits_for_the_end_of_an_open_or_a_close),
                DAEMON_CASE(the_owner_keeps_its_lease_in_its_key_destructors),
                DAEMON_CASE(a_lease_from_a_late_destructor_passes_to_no_other_thread),
                DAEMON_CASE(a_threads_end_releases_all_but_the_handle_and_its_regions),
                DAEMON_CASE(a_close_may_race_with_the_owners_end),
                DAEMON_CASE(a_thread_outlives_the_plugin_that_it_unloaded),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
