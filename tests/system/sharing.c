/* Files of scopes: short processes, refused ones, those that ran before the daemon, and ended workers. */
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "daemon/regions/regions.h"
#include "proto/connection.h"
#include "tests/system/listing.h"

#define BURST 2000
#define MORE_THAN_A_PAGE 200
#define LONER \
        61004 /* a user of no other test, since fds in a queue count against all processes of their user */

static void work(void *unused)
{
        run_spans(1);
}

static void run_workers(unsigned count, void (*function)(void *))
{
        while (count-- > 0)
                in_child(function, NULL);
}

/* Fds that wait in a socket's queue count against their sender's limit. */
static void allow_many_fds(void)
{
        struct rlimit limit;

        check_call(getrlimit(RLIMIT_NOFILE, &limit));
        limit.rlim_cur = limit.rlim_max;
        check_call(setrlimit(RLIMIT_NOFILE, &limit));
}

static void need_root(void)
{
        if (geteuid() != 0)
                skip("only root can play other users");
}

static void run_private(void)
{
        const char *pmud = getenv("PMUD") ?: "build/pmud";

        check_call(
                execl(pmud, pmud, "--no-switch", "--socket", wire_socket_path(), "--", "sleep", "600", NULL));
}

static void run_without_allow(void)
{
        const char *pmud = getenv("PMUD") ?: "build/pmud";

        check_call(execl(pmud, pmud, "--no-switch", "--socket", wire_socket_path(), "--config", "/dev/null",
                         NULL));
}

/* These admit neither ALICE nor nobody. */
static void start_strict(void (*run)(void))
{
        need_root();
        spawn_instance("", run);
        await_instance();
}

static void work_as_alice(void *unused)
{
        become(ALICE);
        run_spans(1);
}

static void work_as_loner(void *unused)
{
        become(LONER);
        run_spans(1);
}

static void a_burst_behind_a_stopped_daemon_is_not_lost(void)
{
        struct listed heard = { 0 };

        allow_many_fds();
        spawn_instance("[quota]\nconnections = 4\n", NULL);
        await_instance();

        int watcher = watch_regions(true);
        check_call(kill(daemon_pid, SIGSTOP));
        run_workers(BURST, geteuid() == 0 ? work_as_loner : work);
        check_call(kill(daemon_pid, SIGCONT));
        check_soon((take_news(&heard, watcher), heard.ends == BURST));
        check_equal(heard.files, BURST);
        check_equal(heard.spans, BURST);
        check(!heard.missed && heard.refused == 0);
        check_equal(list_regions(0).spans, BURST);
}

static void work_and_stay(void *done)
{
        run_spans(3);
        *(volatile bool *)done = true;
        pause();
}

static pid_t start_and_await(void (*function)(void *))
{
        volatile bool *done = shared_memory(sizeof(*done));
        pid_t child = start_child(function, (void *)done);

        check_soon(*done);
        return child;
}

static void end_child(pid_t child)
{
        check_call(kill(child, SIGKILL));
        check_call(waitpid(child, NULL, 0));
}

static void a_reset_empties_the_live_and_forgets_the_ended(void)
{
        Pmud__Wire__ResetRegions reset = PMUD__WIRE__RESET_REGIONS__INIT;
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        struct region_file_header *header;

        start_instance();
        run_workers(2, work);
        check_soon(list_regions(0).sums == 1);
        check_equal(share_by_wire(NULL, make_region_file(&header)), 0);
        header->unplaced[UNPLACED_BAD_NAME] = header->n_refusals = 5;

        int socket = wire_connect();
        wire_send(socket, &REQUEST(RESET_REGIONS, .reset_regions = &reset), -1);
        check(wire_receive(socket, &frame));
        check_equal(header->resets, 1);
        check_equal(header->unplaced[UNPLACED_BAD_NAME] + header->n_refusals, 0);
        check_equal(list_regions(0).files, 1);
}

/* Refusals */

static void stay_as_nobody(void *done)
{
        become(NOBODY);
        work_and_stay(done);
}

static void a_private_daemon_names_the_option_that_admits_a_worker(void)
{
        start_strict(run_private);
        pid_t worker = start_and_await(stay_as_nobody);
        struct listed listed = list_regions(getpid());

        check(listed.refused == 1 && listed.files == 0 && listed.pid == worker && listed.uid == NOBODY);
        check_text(listed.refusal.reason, "not-admitted");
        check_contains(listed.refusal.message, "--allow=nobody");
}

static void each_refused_worker_is_counted_once_in_few_rows(void)
{
        const unsigned count = 700;
        struct listed heard = { 0 };

        start_strict(run_without_allow);
        int watcher = watch_regions(true);
        run_workers(count, work_as_alice);
        check_soon((take_news(&heard, watcher), heard.ends == count));
        check_equal(heard.refused, count);
        check_contains(heard.refusal.message, "usermod -aG pmu");
        check_equal(list_regions(0).refused, count);
        check_soon(list_regions(0).refusal_rows == 1);
        check_equal(list_regions(0).refused, count);
}

static void a_process_beyond_a_quota_is_named(void)
{
        spawn_instance("[quota]\nregion-files = 1\n", NULL);
        await_instance();
        start_and_await(work_and_stay);

        struct listed listed = list_regions(start_and_await(work_and_stay));
        check(listed.refused == 1 && listed.files == 0);
        check_contains(listed.refusal.message, "`region-files` under [quota]");
}

static void work_without_a_file(void *done)
{
        check_call(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 0 }));
        work_and_stay(done);
}

static void speak_another_protocol(void *done)
{
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;
        Pmud__Wire__Request request = REQUEST(SHARE, .share = &share);

        request.serial = request.has_version = 1;
        request.version = PROTOCOL_VERSION + 1;
        for (unsigned tries = 0; tries < 3; tries++)
                check_equal(pmud_frame_send(wire_connect(), &request.base, NULL, 0), 0);
        *(volatile bool *)done = true;
        pause();
}

static void a_problem_and_another_protocol_are_named(void)
{
        start_instance();

        struct listed listed = list_regions(start_and_await(work_without_a_file));
        check_equal(listed.refused, 1);
        check_contains(listed.refusal.message, "ulimit -f");

        listed = list_regions(start_and_await(speak_another_protocol));
        check_equal(listed.refused, 1);
        check_text(listed.refusal.reason, "version-mismatch");
}

/* A late start */

static void exit_at_once(void)
{
        _exit(0);
}

/* Sets PMUD_SOCKET to where the case's daemon is going to listen. */
static void choose_socket(void)
{
        spawn_instance("", exit_at_once);
        await_child(daemon_pid);
}

static void *work_after_main_thread(void *done)
{
        check_soon(status_of(NULL, "grep -q '^State:.Z' /proc/%d/status", getpid()) == 0);
        work_and_stay(done);
        return NULL;
}

static void stay_without_main_thread(void *done)
{
        check_equal(pthread_create(&(pthread_t){ 0 }, NULL, work_after_main_thread, done), 0);
        pthread_exit(NULL);
}

static void stay_for_another_daemon(void *done)
{
        check_call(setenv("PMUD_SOCKET", text("%s.other", wire_socket_path()), true));
        work_and_stay(done);
}

static void a_late_daemon_finds_its_own_processes_only(void)
{
        choose_socket();

        pid_t early[] = { start_and_await(work_and_stay), start_and_await(stay_without_main_thread) };
        start_and_await(stay_for_another_daemon);
        start_instance();
        for (size_t i = 0; i < ARRAY_SIZE(early); i++)
                check_equal(list_regions(early[i]).spans, 3);
        check_equal(list_regions(0).files, 2);
}

static void become_alice(void)
{
        become(ALICE);
}

static void stay_as_alice(void *done)
{
        become(ALICE);
        check_call(prctl(PR_SET_DUMPABLE, 1));
        work_and_stay(done);
}

static void root_hands_over_what_a_daemon_may_not_find(void)
{
        need_root();
        choose_socket();

        pid_t own = start_and_await(stay_as_alice), other = start_and_await(stay_as_nobody);
        spawn_instance("", become_alice);
        await_instance();
        check_equal(list_regions(own).spans, 3);
        check_equal(list_regions(other).files, 0);

        check_equal(regions_search_and_send(wire_socket_path(), NULL), 0);
        check_soon(list_regions(other).spans == 3);
        check_equal(list_regions(other).uid, NOBODY);
        check_equal(list_regions(0).files, 2);
}

/* Ended workers */

static void work_with_a_bad_name(void *unused)
{
        struct pmud_span span;

        run_spans(1);
        pmud_span_begin(&span, "");
        pmud_span_end(&span);
}

/* What this program does as a master, which is no fork of the case. */
static _Noreturn void be_master(unsigned count)
{
        run_workers(count, work_with_a_bad_name);
        for (;;)
                pause();
}

static void exec_master(void *count)
{
        check_call(execl("/proc/self/exe", "master", "--workers", text("%u", *(unsigned *)count), NULL));
}

static void ended_workers_are_one_sum_while_their_master_lives(void)
{
        unsigned count = strtoul(getenv("WORKERS") ?: "500", NULL, 10);
        uint64_t before = 0;

        start_instance();
        struct balance empty = daemon_balance();
        pid_t master = start_child(exec_master, &count);

        /* However files turn into sums meanwhile, no listing has a span twice or loses one. */
        for (uint64_t start = clock_ns(CLOCK_MONOTONIC); before < count; sleep_ms(20)) {
                uint64_t spans = list_regions(master).spans;

                check_range(spans, before, count);
                check(clock_ns(CLOCK_MONOTONIC) - start < PATIENCE_MS * NS_PER_MS);
                before = spans;
        }
        check_soon(list_regions(master).summed == count);

        struct listed listed = list_regions(master);
        check(listed.files == 1 && listed.pid == master && listed.refused == 0);
        check_equal(listed.spans, count);
        check_equal(listed.unplaced, count);
        note("the daemon's memory was %ju KiB at most", (uintmax_t)process_status(daemon_pid, "VmHWM"));
        end_child(master);
        check_balance(empty);
        stop_instance();
}

static void no_sum_is_made_during_a_listing(void)
{
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        struct listed listed = { 0 };
        pid_t workers[MORE_THAN_A_PAGE];
        bool done;

        start_instance();
        for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
                workers[i] = start_child(work_and_stay, &done);
        check_soon(list_regions(0).spans == 3 * ARRAY_SIZE(workers));

        int socket = wire_connect();
        list_page(&listed, socket, query);
        check(listed.next);
        for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
                end_child(workers[i]);
        sleep_ms(1500);
        while (listed.next)
                list_page(&listed, socket, query);
        check_equal(listed.spans, 3 * ARRAY_SIZE(workers));
        check_soon(list_regions(0).files == 1);
        check_equal(list_regions(0).spans, 3 * ARRAY_SIZE(workers));
}

static void leave_a_damaged_file(void *unused)
{
        struct region_file_header *header;

        check_equal(share_by_wire(NULL, make_region_file(&header)), 0);
        header->newest = 1;
}

static void a_worker_that_cannot_be_added_up_is_counted(void)
{
        start_instance();
        run_workers(2, leave_a_damaged_file);
        check_soon(list_regions(0).refused == 2);
        check_text(list_regions(0).refusal.reason, "bad-page");
}

static void files_sums_and_refusals_outlive_crashes(void)
{
        start_with_fd_store();
        run_workers(5, work);
        check_soon(list_regions(0).summed == 5);

        pid_t live = start_and_await(work_and_stay), refused = start_and_await(work_without_a_file);
        check_equal(list_regions(0).refused, 1);
        crash_daemon(1);

        struct listed listed = list_regions(0);
        check(listed.live_files == 1 && listed.sums == 1 && listed.refused == 1);
        check_equal(listed.spans, 8);

        /* These end while no daemon notices. */
        check_call(kill(nth_daemon(2), SIGSTOP));
        end_child(live);
        end_child(refused);
        crash_daemon(2);
        check_soon(list_regions(0).summed == 6);
        crash_daemon(3);
        listed = list_regions(0);
        check(listed.files == 1 && listed.refused == 1);
        check_equal(listed.spans, 8);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_burst_behind_a_stopped_daemon_is_not_lost),
                SYSTEM_CASE(a_reset_empties_the_live_and_forgets_the_ended),
                SYSTEM_CASE(a_private_daemon_names_the_option_that_admits_a_worker),
                SYSTEM_CASE(each_refused_worker_is_counted_once_in_few_rows),
                SYSTEM_CASE(a_process_beyond_a_quota_is_named),
                SYSTEM_CASE(a_problem_and_another_protocol_are_named),
                SYSTEM_CASE(a_late_daemon_finds_its_own_processes_only),
                SYSTEM_CASE(root_hands_over_what_a_daemon_may_not_find),
                SYSTEM_CASE(ended_workers_are_one_sum_while_their_master_lives),
                SYSTEM_CASE(no_sum_is_made_during_a_listing),
                SYSTEM_CASE(a_worker_that_cannot_be_added_up_is_counted),
                SYSTEM_CASE(files_sums_and_refusals_outlive_crashes),
        };

        if (argc == 3 && strcmp(argv[1], "--workers") == 0)
                be_master(strtoul(argv[2], NULL, 10));
        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
