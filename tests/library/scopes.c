/* Scopes and spans in programs whose threads, daemon and fds come and go. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/library/own-file.h"
#include "tests/system/faults.h"

#define AT_ONCE 4
/* $SCOPE_THREADS overrides it, for a longer run. */
#define SHORT_THREADS 400
#define MOST_BATCHES 10

/* Each region's name, spans and dropped spans, merged across threads. */
static const char *totals(void)
{
        return ask("regions --merge", "map(select(.event == \"ticks\") | [.region, .count, .dropped])");
}

static const char *own_state(void)
{
        return ask(text("check --pid %d", (int)getpid()), ".[] | \"\\(.ok) \\(.reason): \\(.message)\"");
}

static void request(void *unused)
{
        PMUD_SCOPE("request");
}

static void set_up(void)
{
        need_own_counts();
        if (!getenv("RINGS"))
                needs_every_return();
        check_call(setenv("PMUD_EVENTS", "ticks,page-faults", true));
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
}

static void set_up_with_daemon(void)
{
        set_up();
        start_chosen_instance();
}

#define SCOPE_CASE(function)                                                                          \
        {                                                                                             \
                .name = #function, .run = (function), .flags = AS_ROOT, .set_up = set_up_with_daemon, \
                .tear_down = stop_instance                                                            \
        }
#define CASE_WITH_OWN_DAEMON(function)                                                   \
        {                                                                                \
                .name = #function, .run = (function), .flags = AS_ROOT, .set_up = set_up \
        }

static void one_line_is_enough(void)
{
        check_call(unsetenv("PMUD_EVENTS"));
        check_contains(ask(text("check ticks --pid %d", (int)getpid()), ".[].scopes"), "none has run");
        check_call(setenv("PMUD_LABEL", "shop", true));
        errno = EDOM;
        request(NULL);
        check_equal(errno, EDOM);
        check_text(ask("regions", ".[0:2] | map([.label, .region, .event, .count])"),
                   "[[\"shop\",\"request\",\"ticks\",1],[\"shop\",\"request\",\"task-clock\",1]]");
        check_contains(own_state(), "true ok: its scopes are recording");
}

static inline __attribute__((always_inline)) void named(const char *name)
{
        PMUD_SCOPE(name);
}

static void a_site_may_have_many_names(void)
{
        char name[8];

        for (int i = 0; i < 6; i++) {
                snprintf(name, sizeof(name), "n%d", i % 2);
                named(name);
                named("one");
                named("two");
                PMUD_SCOPE(i < 4 ? "early" : "late");
        }
        check_text(totals(),
                   "[[\"early\",4,0],[\"late\",2,0],[\"n0\",3,0],[\"n1\",3,0],[\"one\",6,0],[\"two\",6,0]]");
}

static void spans_with_a_bad_name_are_counted_and_told(void)
{
        named(NULL);
        named(text("%0128d", 0));
        request(NULL);
        check_equal(recorded_by(getpid(), NULL).spans, 1);
        check_equal(recorded_by(getpid(), NULL).header.unplaced[UNPLACED_BAD_NAME], 2);
        check_contains(own_state(), "false bad-name: ");
}

static void spans_beyond_the_limit_of_names_are_counted_and_told(void)
{
        check_call(setenv("PMUD_EVENTS", "ticks", true));
        for (int i = 0; i <= PMUD_MAX_SCOPES; i++)
                named(text("%d", i));
        named("0");
        check_text(ask("regions", "map(select(.count > 0)) | [length, (map(.count) | add)]"), "[1024,1025]");
        check_equal(recorded_by(getpid(), NULL).header.unplaced[UNPLACED_TOO_MANY_NAMES], 1);
        check_text(recorded_by(getpid(), NULL).header.unplaced_name, "1024");
        check_contains(own_state(), "false too-many-names: ");
}

static void more_counters_than_inline_code_copies_are_right(void)
{
        struct rusage before, after;

        check_call(
                setenv("PMUD_EVENTS", "ticks,ticks,ticks,ticks,ticks,ticks,ticks,ticks,page-faults", true));
        check_call(getrusage(RUSAGE_THREAD, &before));
        for (int i = 0; i < 20; i++) {
                PMUD_SCOPE("wide");
                cause_faults(100);
        }
        check_call(getrusage(RUSAGE_THREAD, &after));

        /* ThreadSanitizer's mmap takes faults of its own, so the kernel's total is the upper bound. */
        long taken = after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt;
        check_text(ask("regions",
                       text(".[] | select(.event == \"page-faults\") | [.count, .min >= 100, .sum <= %ld]",
                            taken)),
                   "[20,true,true]");
#ifndef PMUD_THREAD_SANITIZER
        check_text(ask("regions", ".[] | select(.event == \"page-faults\") | .p50 < 110"), "true");
#endif
}

static void *make_three_spans(void *unused)
{
        struct pmud_span span;

        request(NULL);
        request(NULL);
        pmud_span_begin(&span, "task");
        pmud_span_end(&span);
        return NULL;
}

static pthread_barrier_t all_attached;

static void *make_them_together(void *unused)
{
        make_three_spans(NULL);
        pthread_barrier_wait(&all_attached);
        return NULL;
}

static void run_wave(void *(*function)(void *))
{
        pthread_t threads[AT_ONCE];

        for (int i = 0; i < AT_ONCE; i++)
                check_equal(pthread_create(&threads[i], NULL, function, NULL), 0);
        for (int i = 0; i < AT_ONCE; i++)
                check_equal(pthread_join(threads[i], NULL), 0);
}

/* What the daemon and this process hold, once the daemon has seen all other threads end. */
static const char *footprint(void)
{
        check_soon(daemon_status()->leases == 0 && daemon_status()->connections == 1);
        return text("%s; %u fds, %u pages", daemon_balance().text, count_fds(getpid(), NULL),
                    count_pages(getpid()));
}

static void short_threads_leave_nothing_behind_but_their_spans(void)
{
        long batch = strtol(getenv("SCOPE_THREADS") ?: "0", NULL, 10) ?: SHORT_THREADS, threads = AT_ONCE;
        int64_t own, daemon;
        char before[512];

        check_call(unsetenv("PMUD_EVENTS"));
        check_equal(pthread_barrier_init(&all_attached, NULL, AT_ONCE), 0);
        run_wave(make_them_together);

        /* A return that the recorder misses adds regions, once for each writer. A leak shows in each batch.
         */
        for (unsigned batches = 1;; batches++) {
                snprintf(before, sizeof(before), "%s", footprint());
                own = (int64_t)process_status(getpid(), "VmRSS");
                daemon = (int64_t)process_status(daemon_pid, "VmRSS");
                for (long end = threads + batch; threads < end; threads += AT_ONCE)
                        run_wave(make_three_spans);
                if (strcmp(footprint(), before) == 0 || batches == MOST_BATCHES)
                        break;
        }
        check_text(footprint(), before);
        check_text(totals(), text("[[\"request\",%ld,0],[\"task\",%ld,0]]", 2 * threads, threads));
        check_text(ask("regions", "map(select(.event == \"ticks\")) | length"), text("%d", 2 * AT_ONCE));

        own = (int64_t)process_status(getpid(), "VmRSS") - own;
        daemon = (int64_t)process_status(daemon_pid, "VmRSS") - daemon;
        note("after %ld threads, the process has %jd KiB more, and the daemon %jd", batch, (intmax_t)own,
             (intmax_t)daemon);
#if !defined(WITH_ASAN) && !defined(PMUD_THREAD_SANITIZER)
        check(own < 1024 && daemon < 1024);
#endif
}

static void a_reset_reaches_the_regions_of_ended_threads(void)
{
        in_thread(request, NULL);
        in_thread(request, NULL);
        check_soon(daemon_status()->leases == 0);
        check_text(totals(), "[[\"request\",2,0]]");
        output_of("\"$PMUCTL\" regions --reset");
        check_text(totals(), "[[\"request\",0,0]]");
        request(NULL);
        check_text(totals(), "[[\"request\",1,0]]");
        output_of("\"$PMUCTL\" regions --reset");
        request(NULL);
        check_text(ask("regions", "map([.tid, .count]) | unique"), text("[[%d,1]]", (int)gettid()));
}

static int run_and_check_file(void)
{
        in_thread(request, NULL);
        check_soon(strcmp(ask("status", "[.leases, .regions]"), "[0,1]") == 0);
        return 0;
}

static void regions_outlast_their_thread_and_end_with_their_process(void)
{
        /* A new program, since the spans of a forked child are kept for as long as its parent lives. */
        output_of("/proc/%d/exe one-thread", (int)getpid());
        check_soon(daemon_status()->regions == 0 && daemon_status()->n_accounts == 1);
        check_equal(count_fds(daemon_pid, REGION_FILE_OF_SCOPES) + count_fds(daemon_pid, "pidfd"), 0);
}

static void scope_in_destructor(void *unused)
{
        PMUD_SCOPE("destructor");
}

static void set_key(void *key)
{
        request(NULL);
        check_equal(pthread_setspecific(*(pthread_key_t *)key, key), 0);
}

static void a_key_destructor_still_has_its_threads_lease(void)
{
        pthread_key_t key;

        check_equal(pthread_key_create(&key, scope_in_destructor), 0);
        in_thread(set_key, &key);
        in_thread(set_key, &key);
        check_equal(recorded_by(getpid(), "destructor").with_lease, 2);
        check_equal(recorded_by(getpid(), NULL).header.n_regions, 2);
}

static struct pmud_scope open_scope;
static struct pmud_span open_span;

static void end_both_then_request(void *unused)
{
        pmud_scope_end(&open_scope);
        pmud_span_end(&open_span);
        for (int i = 0; i < 3; i++)
                request(NULL);
        check_text(ask(text("regions --pid %d", (int)getpid()), "map([.region, .count, .dropped]) | unique"),
                   "[[\"request\",3,0]]");
}

static void a_forked_child_has_scopes_of_its_own(void)
{
        request(NULL);
        pmud_scope_begin(&open_scope, "request");
        pmud_span_begin(&open_span, "task");
        in_child(end_both_then_request, NULL);
        pmud_scope_end(&open_scope);
        pmud_span_end(&open_span);
        check_text(ask(text("regions --pid %d", (int)getpid()), "map([.region, .count, .dropped]) | unique"),
                   "[[\"request\",2,0],[\"task\",1,0]]");
}

static void scope_in_handler(void)
{
        PMUD_SCOPE("handler");
}

/* Each fork runs two of the handlers in the parent, and one in the child. */
static void a_fork_handler_may_have_a_scope(void)
{
        check_equal(pthread_atfork(scope_in_handler, scope_in_handler, scope_in_handler), 0);
        request(NULL);
        in_child(request, NULL);
        scope_in_handler();
        in_child(request, NULL);
        check_text(ask(text("regions --pid %d", (int)getpid()), "map([.region, .count, .dropped]) | unique"),
                   "[[\"handler\",5,0],[\"request\",1,0]]");
}

/* The sanitizers bring their own malloc. */
#if !defined(WITH_ASAN) && !defined(PMUD_THREAD_SANITIZER)
static volatile bool malloc_has_scope;

void *libc_malloc(size_t size) __asm__("__libc_malloc");

__attribute__((visibility("default"))) void *malloc(size_t size)
{
        if (!malloc_has_scope)
                return libc_malloc(size);

        PMUD_SCOPE("malloc");
        return libc_malloc(size);
}

static void malloc_may_have_a_scope(void)
{
        malloc_has_scope = true;
        request(NULL);

        void *volatile block = malloc(1);
        malloc_has_scope = false;
        free(block);
        check_contains(totals(), "[\"malloc\",1,0]");
        check_contains(totals(), "[\"request\",1,0]");
}
#endif

static void begin_both(void *unused)
{
        pmud_scope_begin(&open_scope, "request");
        pmud_span_begin(&open_span, "task");
}

/* The first thread has ended by then, and the second has inherited the very regions. */
static void a_change_of_threads_without_a_pause_is_dropped(void)
{
        in_thread(begin_both, NULL);
        request(NULL);
        pmud_scope_end(&open_scope);
        pmud_span_end(&open_span);
        pmud_span_end(&open_span);
        check_text(ask("regions", "map([.region, .count, .dropped_other_thread]) | unique"),
                   "[[\"request\",1,1],[\"task\",0,1]]");
}

static pthread_barrier_t names_used;

static void *use_many_names(void *unused)
{
        for (unsigned i = 0; i < 1000; i++) {
                char name[16];

                snprintf(name, sizeof(name), "name-%u", i);
                named(name);
        }
        pthread_barrier_wait(&names_used);
        /* It lives on, so the next thread cannot take its regions over. */
        pause();
        return NULL;
}

static void each_new_thread_has_room_for_the_names_of_the_others(void)
{
        if (sizeof(void *) < 8)
                skip("a 32-bit program maps less ahead");
        check_equal(pthread_barrier_init(&names_used, NULL, 2), 0);
        check_call(setenv("PMUD_EVENTS", "ticks,ticks,ticks,ticks,ticks", true));
        for (unsigned i = 0; i < 3; i++) {
                pthread_t thread;

                check_equal(pthread_create(&thread, NULL, use_many_names, NULL), 0);
                pthread_barrier_wait(&names_used);
        }
        check_equal(recorded_by(getpid(), NULL).unplaced, 0);
        check_equal(recorded_by(getpid(), NULL).spans, 3000);
}

static void a_drop_shows_after_a_reset_although_no_span_ends_well(void)
{
        request(NULL);
        output_of("\"$PMUCTL\" regions --reset");
        in_thread(begin_both, NULL);
        pmud_scope_end(&open_scope);
        check_contains(totals(), "[\"request\",0,1]");
}

static void run_piece(void *faults)
{
        pmud_span_resume(&open_span);
        cause_faults((uintptr_t)faults);
        pmud_span_pause(&open_span);
        cause_faults(1000);
}

static void a_task_adds_up_its_pieces_on_many_threads(void)
{
        pmud_span_begin(&open_span, "task");
        pmud_span_pause(&open_span);
        in_thread(run_piece, (void *)1000);
        sleep_ms(50);
        in_thread(run_piece, (void *)2000);
        pmud_span_end(&open_span);
        pmud_span_begin(&open_span, "task");
        pmud_span_cancel(&open_span);
        pmud_span_end(&open_span);

        check_text(totals(), "[[\"task\",1,0]]");
        check_range(strtoll(ask("regions --merge", ".[1].sum"), NULL, 10), 3000, 3900);
        check_range(strtoll(ask("regions --merge", ".[0].sum | floor"), NULL, 10), 50 * NS_PER_MS,
                    600 * NS_PER_S);
}

static void a_program_may_close_all_its_fds(void)
{
        /* This one goes by read(2), and so needs its fd. */
        check_call(setenv("PMUD_EVENTS", "ticks,cpu-clock", true));
        request(NULL);
        for (int fd = 3; fd < 1024; fd++)
                close(fd);
        for (int i = 0; i < 3; i++)
                request(NULL);
        check_text(totals(), "[[\"request\",4,0]]");
        check_contains(own_state(), "false lost: a thread has lost its counters");
}

/* The daemon keeps a lease only if it has a kernel event, and the recorder does not count the last of these.
 */
static void name_a_kernel_event(void)
{
        check_call(setenv("PMUD_EVENTS", "ticks,page-faults,minor-faults", true));
}

static void a_revoked_thread_keeps_its_spans_and_says_so(void)
{
        name_a_kernel_event();
        request(NULL);
        output_of("\"$PMUCTL\" revoke %s", ask("list", ".[0].id"));
        for (int i = 0; i < 3; i++)
                request(NULL);
        check_text(totals(), "[[\"request\",4,0]]");
        check_contains(own_state(), "false revoked: a thread's lease was revoked");
        check_equal(daemon_status()->leases, 0);
}

static void refused_threads_record_ticks_and_say_why(void)
{
        check_call(setenv("PMUD_EVENTS", "no-such-event", true));
        for (int i = 0; i < 20; i++)
                in_thread(request, NULL);
        check_text(totals(), "[[\"request\",20,0]]");
        check_contains(own_state(), "false unknown-event: unknown event \"no-such-event\"");
}

static void a_daemon_that_starts_later_sees_all_spans(void)
{
        choose_socket();
        request(NULL);
        check_contains(own_state(), "false no-daemon: pmud is not running");
        start_busy_instance();
        check_soon(strcmp(totals(), "[[\"request\",1,0]]") == 0);
}

static void so_does_one_that_restarts_by_itself(void)
{
        start_chosen_instance();
        pmud_scope_begin(&open_scope, "before");
        in_thread(request, NULL);
        end_process(daemon_pid, SIGKILL);
        request(NULL);
        start_busy_instance();
        pmud_scope_end(&open_scope);
        in_thread(request, NULL);
        check_soon(strcmp(totals(), "[[\"before\",1,0],[\"request\",3,0]]") == 0);

        end_process(daemon_pid, SIGTERM);
        request(NULL);
        start_busy_instance();
        check_soon(strcmp(totals(), "[[\"before\",1,0],[\"request\",4,0]]") == 0);
}

static void a_restart_with_an_fd_store_loses_no_span(void)
{
        start_with_fd_store();
        request(NULL);
        in_thread(request, NULL);
        for (unsigned round = 1; round <= 3; round++) {
                crash_daemon(round);
                request(NULL);
                in_thread(request, NULL);
                check_text(ask("regions", "map(select(.event == \"ticks\") | .count)"),
                           text("[%u,%u]", round + 1, round + 1));
        }
}

static void inherit_and_wait(void *unused)
{
        request(NULL);
        crash_daemon(1);
        request(NULL);
        check_text(ask("list", "length"), "1");
}

static void a_lease_of_scopes_outlasts_a_restart(void)
{
        name_a_kernel_event();
        start_with_fd_store();
        in_thread(request, NULL);
        in_thread(inherit_and_wait, NULL);
        request(NULL);
        check_text(ask("regions", "map(select(.event == \"ticks\") | .count)"), "[4]");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SCOPE_CASE(one_line_is_enough),
                SCOPE_CASE(a_site_may_have_many_names),
                SCOPE_CASE(spans_with_a_bad_name_are_counted_and_told),
                SCOPE_CASE(spans_beyond_the_limit_of_names_are_counted_and_told),
                SCOPE_CASE(more_counters_than_inline_code_copies_are_right),
                SCOPE_CASE(short_threads_leave_nothing_behind_but_their_spans),
                SCOPE_CASE(a_reset_reaches_the_regions_of_ended_threads),
                SCOPE_CASE(regions_outlast_their_thread_and_end_with_their_process),
                SCOPE_CASE(a_key_destructor_still_has_its_threads_lease),
                SCOPE_CASE(a_forked_child_has_scopes_of_its_own),
                SCOPE_CASE(a_fork_handler_may_have_a_scope),
#if !defined(WITH_ASAN) && !defined(PMUD_THREAD_SANITIZER)
                SCOPE_CASE(malloc_may_have_a_scope),
#endif
                SCOPE_CASE(a_change_of_threads_without_a_pause_is_dropped),
                SCOPE_CASE(each_new_thread_has_room_for_the_names_of_the_others),
                SCOPE_CASE(a_task_adds_up_its_pieces_on_many_threads),
                SCOPE_CASE(a_drop_shows_after_a_reset_although_no_span_ends_well),
                SCOPE_CASE(a_program_may_close_all_its_fds),
                SCOPE_CASE(a_revoked_thread_keeps_its_spans_and_says_so),
                SCOPE_CASE(refused_threads_record_ticks_and_say_why),
                CASE_WITH_OWN_DAEMON(a_daemon_that_starts_later_sees_all_spans),
                CASE_WITH_OWN_DAEMON(so_does_one_that_restarts_by_itself),
                CASE_WITH_OWN_DAEMON(a_restart_with_an_fd_store_loses_no_span),
                CASE_WITH_OWN_DAEMON(a_lease_of_scopes_outlasts_a_restart),
        };

        if (argc == 2 && strcmp(argv[1], "one-thread") == 0)
                return run_and_check_file();
        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
