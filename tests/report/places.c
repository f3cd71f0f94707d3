/* Shares, late starts and places: from made-up waits, through the library's writer, to every output. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "client/report/saved.h"
#include "tests/harness/harness.h"
#include "tests/report/pages.h"
#include "tests/report/writer.h"

#define US UINT64_C(1000)
#define MS NS_PER_MS
#define WRITER_COUNTERS (PAGE_TICKS | PAGE_TASK_CLOCK | PAGE_SWITCHES | PAGE_FAULTS)

static struct region_set set = { .with_places = true };
static struct region_report regions = { .merge = true, .by_service = true, .explain = true };
static char *output;

static struct {
        char big[1 << 20]; /* so that the last member lies beyond the file's own mappings */
        int far_lock;
} table;
static int table_lock;

/* Records a span that ran for `running_ns`, and was off the CPU as `off` says. */
static void add_span(const struct page *page, uint64_t running_ns, uint64_t faults, const struct off_cpu *off)
{
        uint64_t off_ns = off->blocked_ns + off->preempted_ns + off->throttled_ns + off->paused_ns;
        uint64_t values[] = { (running_ns + off_ns) / 2, running_ns, off_ns > 0, faults };

        page_record(page, 1, values);
        writer_add(values, off);
}

/* A thread of this process that has had 1,000 spans of 10 us. */
static struct page add_thread(void)
{
        struct page page = page_add(&set, "request", NULL, WRITER_COUNTERS);

        page.file->target.pid = getpid();
        writer_start(page.head);
        for (unsigned i = 0; i < 1000; i++)
                add_span(&page, 10 * US, 0, &(struct off_cpu){ .sees_wakeups = true });
        return page;
}

static struct recorder_wait blocked(uint64_t ns, int call, uint64_t argument)
{
        return (struct recorder_wait){ .woken_ns = ns,
                                       .back_ns = ns,
                                       .argument = argument,
                                       .call = call,
                                       .flags = RECORDER_WAIT_BLOCKED };
}

static struct recorder_wait on_lock(uint64_t ns, const int *lock, uint32_t waker)
{
        struct recorder_wait wait = blocked(ns, SYS_futex, (uintptr_t)lock);

        wait.waker = (struct recorder_thread){ getpid(), waker, { "flusher" } };
        return wait;
}

/* A span of 10 us of work and these waits. */
static void add_waits(const struct page *page, const struct recorder_wait *waits, unsigned n)
{
        struct off_cpu off = { .sees_wakeups = true, .n_waits = n, .waits = waits };

        for (unsigned i = 0; i < n; i++) {
                off.blocked_ns += waits[i].woken_ns;
                off.throttled_ns += waits[i].throttled_ns;
                off.preempted_ns += waits[i].back_ns - waits[i].woken_ns - waits[i].throttled_ns;
        }
        add_span(page, 10 * US, 0, &off);
}

static void add_wait(const struct page *page, struct recorder_wait wait)
{
        add_waits(page, &wait, 1);
}

/* Gives a page a place at which a span blocked on an fd, as it is now. */
static void add_fd(const struct page *page, int call, int fd)
{
        struct pmud_place_total *total = pmud_place_total_at(page->head, page->n_counters, 0);
        struct stat status;

        check_call(fstat(fd, &status));
        add_wait(page, blocked(5 * MS, call, fd));
        for (unsigned i = 1; total->place.call != call; i++)
                total = pmud_place_total_at(page->head, page->n_counters, i);
        total->place.inode = status.st_ino;
}

static FILE *open_output(void)
{
        static size_t size;

        free(take_pointer(&output));
        return open_memstream(&output, &size);
}

/* Text comes with single blanks in place of all white space. */
static const char *show(const struct report *report, bool json)
{
        struct output_options options = { .format = json ? OUTPUT_JSON : OUTPUT_TEXT, .out = open_output() };

        check_equal(explanations_print(report, &(struct explanation_style){ 0 }, &options, NULL), 0);
        fclose(options.out);

        char *to = output;
        for (const char *from = output; *from; from++)
                if (!strchr(" \n", *from))
                        *to++ = *from;
                else if (to > output && to[-1] != ' ')
                        *to++ = ' ';
        *to = '\0';
        return output;
}

static const char *explain(bool json)
{
        region_report_clear(&regions);
        check_equal(region_report_add_all(&regions, &set), 0);
        return show(&regions.report, json);
}

static const struct explanation *explanation(void)
{
        return regions.report.rows[0]->explanation;
}

static void check_lacks(const char *part)
{
        check_text(strstr(output, part) ?: "", "");
}

static void faults_beside_computing_get_their_measured_cost(void)
{
        struct page page = add_thread();

        add_span(&page, 65600 * US, 5600 * US / WRITER_FAULT_NS, &(struct off_cpu){ 0 });
        check_contains(explain(false), " 91% on-cpu 1 span, running for 65.6 ms");
        check_contains(output, " 9% page-faults in spans that lost more to another cause");
        check_contains(explain(true), "\"slow\":1,\"excess\":65590000,");
        check_contains(output, "{\"cause\":\"page-faults\",\"count\":0,\"excess\":5600000,");
}

static void a_span_is_divided_among_its_waits(void)
{
        struct page page = add_thread();
        struct recorder_wait waits[] = { on_lock(3 * MS, &table_lock, 7),
                                         blocked(1 * MS, SYS_clock_nanosleep, 1),
                                         on_lock(3 * MS, &table_lock, 7) };

        waits[1].back_ns += 3 * MS;
        waits[1].throttled_ns = 1 * MS;
        waits[1].rival = (struct recorder_thread){ 1, 2, { "gz\033[31m" } };
        add_waits(&page, waits, 3);
        add_waits(&page, waits, 3);
        check_contains(
                explain(false),
                " 70% blocked on table_lock, which thread flusher (7) released: 2 times, up to 6.00 ms, 12.0 ms in all"
                " in clock_nanosleep: 2 times, up to 1.00 ms, 2.00 ms in all"
                " 20% preempted by gz\\x1b[31m (pid 1): 2 times, up to 2.00 ms"
                " 10% throttled by the limit of a cgroup: 2 times, up to 1.00 ms In all");
        check_contains(output, "split the lock");
        check_lacks("recorder");
        check_lacks("LATE");
        check_contains(explain(true), text("\"call\":\"futex\",\"object\":\"table_lock\",\"in_fault\":false,"
                                           "\"waker\":{\"pid\":%d,\"tid\":7,\"name\":\"flusher\"},",
                                           getpid()));
        check_contains(output, "\"blocked_may_be_preempted\":false");
}

static void a_late_start_makes_a_short_span_slow(void)
{
        struct page page = add_thread();
        struct recorder_wait late = { .back_ns = LATE_START_NS - 1000 };
        struct off_cpu off = { .sees_wakeups = true, .late = &late };

        add_span(&page, 10 * US, 0, &off);
        check_contains(explain(true), "\"slow\":0,");

        late = (struct recorder_wait){
                .woken_ns = 500 * MS, .back_ns = 580 * MS, .throttled_ns = 80 * MS, .cgroup = UINT32_MAX
        };
        add_span(&page, 10 * US, 0, &off);
        check_contains(explain(true), "\"max\":10000,\"slow\":1,\"excess\":80000000,\"finding\":\"uneven\","
                                      "\"leading_cause\":\"throttled\"");
        check_contains(output, "\"late_ns\":80000000,");
        check_contains(
                explain(false),
                "throttled by the limit of cgroup 4294967295, before the span began: once, for 80.0 ms");
        check_contains(output, "CAUSE LATE BY TIME");
        check_contains(output, "cpu.max");
        check_lacks("Pin ");
}

static void a_paused_task_is_not_told_of_system_calls(void)
{
        struct page page = add_thread();

        add_span(&page, 10 * US, 0, &(struct off_cpu){ .paused_ns = 30 * MS });
        check_contains(explain(false), "100% paused 1 span");
        check_contains(output, "event loop");
        check_lacks("strace");
        check_lacks("blocked");
}

static void the_rings_say_what_they_cannot_tell(void)
{
        static struct series_set series;
        struct page page = add_thread();
        CLEANUP(region_list_clear) struct region_list list = { 0 };
        char line[TABLE_LINE_SIZE];

        add_span(&page, 10 * US, 0, &(struct off_cpu){ .blocked_ns = 30 * MS });
        check_contains(explain(false), "blocked cannot be told from a wait for a CPU after the wake-up");
        check_contains(explain(true), "\"blocked_may_be_preempted\":true");
        check_contains(output, "\"throttled_ns\":null,\"paused_ns\":0,\"late_ns\":null");

        region_list_fill(&list, &regions.report, &(struct region_choices){ 0 });

        CLEANUP(table_freep) struct table *top = top_regions(&list, 0, SIZE_MAX, 0);
        table_fit(top, TABLE_MAX_WIDTH);
        check_contains(table_line(top, 1, line), "blocked or preempted");

        FILE *out = open_output();
        scrape_write(&series, &set, out);
        fclose(out);
        check_contains(output, "blocked cannot be told from a wait for a CPU");
        check_contains(output, "cause=\"throttled\"} 0\n");
}

static void a_lock_is_named_after_its_process_has_gone(void)
{
        struct page page = add_thread();
        int *nameless = malloc(sizeof(*nameless));
        pid_t child = fork();

        check_call(child);
        if (child == 0)
                _exit(pause());
        page.file->target.pid = child;
        place_names_prepare(&set, false);
        check_call(kill(child, SIGKILL));
        check_call(waitpid(child, NULL, 0));
        add_wait(&page, on_lock(5 * MS, &table.far_lock, 7));
        add_wait(&page, on_lock(6 * MS, &table.far_lock, 8));
        add_wait(&page, on_lock(5 * MS, nameless, 7));
        check_contains(explain(false), text("on table+%#zx, which flusher (pid %d) or another released",
                                            (size_t)((char *)&table.far_lock - (char *)&table), getpid()));
        check_equal(explanation()->places.list[0].thread.tid, 8);
        check_contains(output, text("on the lock at %p,", (void *)nameless));
        free(nameless);
}

static void *wait_for_good(void *unused)
{
        _exit(pause());
}

static void a_lock_is_named_after_the_main_thread_has_ended(void)
{
        struct page page = add_thread();
        pid_t child = fork();

        check_call(child);
        if (child == 0 && pthread_create(&(pthread_t){ 0 }, NULL, wait_for_good, NULL) == 0)
                syscall(SYS_exit, 0);
        check_soon(access(text("/proc/%d/root/", child), F_OK) < 0);
        page.file->target.pid = child;
        add_wait(&page, on_lock(5 * MS, &table_lock, 7));
        explain(false);
        check_call(kill(child, SIGKILL));
        check_contains(output, "on table_lock,");
}

/* As PostgreSQL's check for deadlocks does to a wait for a lock. */
static void a_timer_in_a_wait_does_not_hide_its_waker(void)
{
        struct page page = add_thread();
        struct recorder_wait waits[] = { blocked(9 * MS, SYS_futex, (uintptr_t)&table_lock),
                                         on_lock(5 * MS, &table_lock, 7) };

        add_waits(&page, waits, 2);
        add_wait(&page, blocked(20 * MS, SYS_futex, (uintptr_t)&table_lock));
        check_contains(explain(false), "which thread flusher (7) or another released");
}

static void another_program_lends_no_symbols(void)
{
        struct page page = add_thread();

        page.file->inode = 0;
        add_wait(&page, on_lock(5 * MS, &table_lock, 7));
        check_contains(explain(false), text("on the lock at %p,", (void *)&table_lock));
}

static void files_and_sockets_are_named_unless_their_fd_is_reused(void)
{
        struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
        int file = open("/dev/null", O_RDONLY | O_CLOEXEC),
            server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), ends[2];
        struct page page = add_thread();

        check_call(bind(server, (struct sockaddr *)&address, sizeof(address)));
        check_call(listen(server, 1));
        check_call(getsockname(server, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
        check_call(pipe(ends));
        add_fd(&page, SYS_fsync, file);
        add_fd(&page, SYS_accept4, server);
        add_fd(&page, SYS_read, ends[0]);
        check_call(dup2(file, ends[0]));

        check_contains(explain(false), "in fsync on /dev/null: once");
        check_contains(output, text("in accept4 on tcp 127.0.0.1:%u: once", ntohs(address.sin_port)));
        check_contains(output, text("in read on fd %d: once", ends[0]));

        close(file);
        check_contains(explain(false), "in fsync on /dev/null: once");
}

static void a_file_that_is_younger_than_the_wait_is_another(void)
{
        char path[] = "/tmp/places-XXXXXX";
        CLEANUP(closep) int file = mkostemp(path, O_CLOEXEC);
        struct page page = add_thread();
        struct statx status;

        check_call(unlink(path));
        check_call(statx(file, "", AT_EMPTY_PATH, STATX_BTIME, &status));
        if (!(status.stx_mask & STATX_BTIME))
                skip("the file system of /tmp does not say when a file was made");
        add_fd(&page, SYS_fsync, file);
        check_contains(explain(false), text("in fsync on %s", path));
        pmud_place_total_at(page.head, page.n_counters, 0)->since_ns -= 3600 * NS_PER_S;
        check_contains(explain(false), text("in fsync on fd %d:", file));
}

static void a_cgroup_is_found_above_the_process(void)
{
        struct page page = add_thread();
        struct stat root;

        if (stat(CGROUP_ROOT "/cpu", &root) < 0)
                check_call(stat(CGROUP_ROOT, &root));
        add_wait(&page, (struct recorder_wait){ .back_ns = MS, .throttled_ns = MS, .cgroup = root.st_ino });
        check_contains(explain(true), "\"rival\":null,\"cgroup\":\"/\",");
}

static void resolve_one(const char *socket, uint64_t token, struct named_thread *ret)
{
        if (token == 1)
                *ret = (struct named_thread){ 40, 41, "backup" };
}

static void a_foreign_rival_is_named_only_by_the_daemon(void)
{
        struct page page = add_thread();

        set.resolve = resolve_one;
        for (uint64_t token = 1; token <= 2; token++)
                add_wait(&page, (struct recorder_wait){ .back_ns = 5 * MS, .rival.token = token });
        check_contains(explain(false), "by backup (pid 40): once");
        check_contains(output, "by a process that you may not see: once");
        check_contains(explain(true), "\"rival\":{\"pid\":null,\"tid\":null,\"name\":null}");
}

static void a_full_table_takes_a_late_place_and_keeps_the_remainder(void)
{
        struct page page = add_thread();

        for (unsigned i = 0; i < 3 * PMUD_PLACES; i++)
                add_wait(&page, blocked(5 * MS, SYS_read, 1000 + i));
        for (unsigned i = 0; i < 20; i++)
                add_wait(&page, on_lock(6 * MS, &table_lock, 7));
        check_contains(explain(false), "blocked on table_lock, which thread flusher (7) released: 20 times");
        check_contains(output, "elsewhere: 230 ms");
        check_contains(explain(true), "\"elsewhere\":165000000}");
}

static void a_window_has_only_its_own_part_of_a_place(void)
{
        struct page page = add_thread();

        regions.only_new = true;
        add_wait(&page, on_lock(9 * MS, &table_lock, 7));
        check_contains(explain(false), "released: once, for 9.00 ms");
        add_wait(&page, on_lock(5 * MS, &table_lock, 7));
        check_contains(explain(false), "released: once, for 5.00 ms");
        for (unsigned i = 0; i < 3; i++)
                add_wait(&page, on_lock(4 * MS, &table_lock, 7));
        explain(false);
        /* A window's longest span is known to within its bucket. A tick is 2 ns. */
        check_range(2 * explanation()->places.list[0].longest, 4 * MS - 4 * MS / 30, 4 * MS + 4 * MS / 30);
        explain(false);
        check_equal(explanation()->places.count, 0);
}

static void places_add_up_over_first_spans_and_sums(void)
{
        struct page sum = page_add(&set, "request", NULL, WRITER_COUNTERS);

        sum.file->target.pid = getpid();
        for (unsigned i = 0; i <= 20; i++) {
                struct page worker = i == 0 ? add_thread() : page_add(&set, "request", NULL, WRITER_COUNTERS);

                if (i > 0)
                        writer_start(worker.head);
                add_wait(&worker, on_lock(5 * MS, &table_lock, 7));
                check(pmud_region_merge(sum.head, worker.head, worker.n_counters, &writer_roles));
                worker.file->ended = true;
                region_set_prune(&set);
        }
        check_contains(
                explain(false),
                "100% blocked on table_lock, which thread flusher (7) released: 21 times, up to 5.00 ms In all");
}

static void a_saved_report_shows_the_same(void)
{
        struct page page = add_thread();
        struct recorder_wait late = {
                .back_ns = 9 * MS, .throttled_ns = 4 * MS, .cgroup = UINT32_MAX, .rival.token = 2
        };
        struct recorder_wait wait = on_lock(7 * MS, &table_lock, 7);
        CLEANUP(saved_clear) struct saved_report loaded = { 0 };

        wait.waker.name[0] = '\xff';
        add_span(&page, 10 * US, 0,
                 &(struct off_cpu){ .blocked_ns = 7 * MS,
                                    .paused_ns = MS,
                                    .sees_wakeups = true,
                                    .n_waits = 1,
                                    .waits = &wait,
                                    .late = &late });

        CLEANUP(freep) char *json = strdup(explain(true));
        CLEANUP(freep) char *words = strdup(explain(false));
        CLEANUP(freep) char *file = NULL;
        check_equal(saved_print(&(struct saved_report){ SAVED_REGIONS, .report = regions.report }, &file,
                                "file", NULL),
                    0);
        check_equal(saved_parse(&loaded, file, strlen(file), "file", NULL), 0);
        check_text(show(&loaded.report, false), words);
        check_contains(show(&loaded.report, true), strstr(json, "\"slow\":"));
}

static void a_collection_is_a_place_within_the_share_of_running(void)
{
        struct page page = add_thread();

        add_span(&page, 30 * MS, 0, &(struct off_cpu){ .collected = 20 * MS / 2 });
        check_contains(explain(false),
                       "100% on-cpu in garbage collection: once, for 20.0 ms elsewhere: 9.99 ms");
        check_contains(output, "gc.freeze()");

        add_span(&page, 5010 * US, 0, &(struct off_cpu){ .collected = 50 * MS / 2 });
        check_contains(explain(true),
                       "{\"cause\":\"on-cpu\",\"excess\":25000000,\"count\":2,\"longest\":20000000,"
                       "\"late\":false,\"call\":null,\"object\":\"garbage collection\",");
}

/* As in CPython. Its futexes here are the two of one condition. */
int python_runtime[256] __asm__("_PyRuntime");

static void the_futexes_of_the_interpreters_lock_are_one_place(void)
{
        struct page page = add_thread();
        struct recorder_wait waits[] = { on_lock(5 * MS, &python_runtime[100], 7),
                                         on_lock(4 * MS, &python_runtime[101], 7),
                                         on_lock(1 * MS, &table_lock, 7) };

        add_waits(&page, waits, 3);
        add_waits(&page, waits, 3);
        check_contains(
                explain(false),
                "on the interpreter's lock, which thread flusher (7) held: 2 times, up to 9.00 ms, 18.0 ms in all"
                " on table_lock, which thread flusher (7) released: 2 times, up to 1.00 ms");
        check_contains(output, "ProcessPoolExecutor");
        check_equal(explanation()->worst[0].places[0].excess, 9 * MS / 2);
        check_equal(explanation()->worst[0].places[1].excess, 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(faults_beside_computing_get_their_measured_cost),
                UNIT_CASE(a_span_is_divided_among_its_waits),
                UNIT_CASE(a_late_start_makes_a_short_span_slow),
                UNIT_CASE(a_paused_task_is_not_told_of_system_calls),
                UNIT_CASE(the_rings_say_what_they_cannot_tell),
                UNIT_CASE(a_lock_is_named_after_its_process_has_gone),
                UNIT_CASE(a_lock_is_named_after_the_main_thread_has_ended),
                UNIT_CASE(a_timer_in_a_wait_does_not_hide_its_waker),
                UNIT_CASE(another_program_lends_no_symbols),
                UNIT_CASE(files_and_sockets_are_named_unless_their_fd_is_reused),
                UNIT_CASE(a_file_that_is_younger_than_the_wait_is_another),
                UNIT_CASE(a_cgroup_is_found_above_the_process),
                UNIT_CASE(a_foreign_rival_is_named_only_by_the_daemon),
                UNIT_CASE(a_full_table_takes_a_late_place_and_keeps_the_remainder),
                UNIT_CASE(a_window_has_only_its_own_part_of_a_place),
                UNIT_CASE(places_add_up_over_first_spans_and_sums),
                UNIT_CASE(a_saved_report_shows_the_same),
                UNIT_CASE(a_collection_is_a_place_within_the_share_of_running),
                UNIT_CASE(the_futexes_of_the_interpreters_lock_are_one_place),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
