/* What regions promise in the process. It runs as the command of a private pmud. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pmud.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"
#include "proto/summary.h"
#include "tests/harness/harness.h"
#include "tests/system/faults.h"

void guarded_span(struct pmud_region *region, size_t faults, bool cancel);

static struct pmud_lease *lease;
static struct pmud_region *outer, *inner;
static struct pmud_summary *summary;

static int open_regions(const char *events, unsigned flags)
{
        const struct pmud_options options = { .size = sizeof(options), .flags = flags, .timeout_ms = 60000 };
        struct pmud_error error;

        if (pmud_lease_open(&lease, events, &options, &error) < 0 ||
            pmud_region_open(&outer, lease, "outer", &error) < 0 ||
            pmud_region_open(&inner, lease, "inner", &error) < 0) {
                note("%s", error.message);
                return -1;
        }
        return pmud_summary_new(&summary);
}

static void on_faults(void)
{
        check_equal(open_regions("page-faults", 0), 0);
}

/* Ticks need no privilege, but the kernel may refuse this user's daemon every event. */
static bool may_count(void)
{
        const struct pmud_options options = { .size = sizeof(options), .timeout_ms = 60000 };
        struct pmud_error error;
        struct pmud_lease *probe;

        pmud_lease_open(&probe, "page-faults", &options, &error);
        pmud_lease_close(probe);
        return strcmp(error.reason, "no-privilege") != 0;
}

static void on_ticks(void)
{
        check_equal(open_regions("ticks,ticks", PMUD_REQUIRE_INLINE), 0);
}

static void close_regions(void)
{
        pmud_summary_free(summary);
        pmud_lease_close(lease);
}

static const struct pmud_summary *summarise(const struct pmud_region *region)
{
        pmud_summary_clear(summary);
        check_equal(pmud_summary_add(summary, region, 0), 0);
        return summary;
}

#define check_spans(region, count, dropped)                                \
        do {                                                               \
                check_equal(pmud_summary_count(summarise(region)), count); \
                check_equal(pmud_summary_dropped(summary), dropped);       \
        } while (0)

static void span(struct pmud_region *region, size_t faults)
{
        pmud_region_begin(region);
        cause_faults(faults);
        pmud_region_end(region);
}

static void run_thread(void *(*function)(void *))
{
        pthread_t thread;

        check_equal(pthread_create(&thread, NULL, function, NULL), 0);
        check_equal(pthread_join(thread, NULL), 0);
}

/*
 * Runs the spans until they take just so many page faults. Each try has new regions, so that a fault on a
 * region's own memory comes every time.
 */
static void run_with_faults(void (*spans)(void), size_t faults)
{
        static unsigned number;
        size_t taken = SIZE_MAX;

        for (unsigned tries = 0; tries < TRIES_WITH_STRAY_FAULTS && taken != faults; tries++) {
                check_equal(pmud_region_open(&outer, lease, text("outer-%u", ++number), NULL), 0);
                check_equal(pmud_region_open(&inner, lease, text("inner-%u", number), NULL), 0);

                size_t before = faults_so_far();
                spans();
                taken = faults_so_far() - before;
        }
        check_equal(taken, faults);
}

static void nest(void)
{
        pmud_region_begin(outer);
        cause_faults(2);
        span(inner, 3);
        span(inner, 5);
        pmud_region_end(outer);
}

static void test_regions_nest(void)
{
        run_with_faults(nest, 10);
        check_spans(outer, 1, 0);
        check_equal(pmud_summary_max(summary), 10);
        check_spans(inner, 2, 0);
        check_equal(pmud_summary_min(summary), 3);
        check_equal(pmud_summary_max(summary), 5);
        check_equal(pmud_summary_add(summary, outer, 0), 0);
        check_equal(pmud_summary_sum(summary), 18);
        check_equal(pmud_summary_add(summary, outer, 1), -EINVAL);
}

static void cancel_inner(void)
{
        pmud_region_begin(outer);
        pmud_region_begin(inner);
        cause_faults(9);
        pmud_region_cancel(inner);
        pmud_region_end(inner);
        pmud_region_end(outer);
        check_spans(inner, 0, 0);
        check_spans(outer, 1, 0);
        span(inner, 1);
}

static void test_a_cancelled_span_is_neither_a_value_nor_dropped(void)
{
        run_with_faults(cancel_inner, 10);
        check_spans(inner, 1, 0);
        check_equal(pmud_summary_max(summary), 1);
}

static void write_and_stop(void)
{
        pmud_region_begin(outer);
        pmud_region_begin(inner);
        check_equal(pmud_write(lease, 0, 1000000), 0);
        pmud_region_end(inner);
        span(inner, 1); /* it began afterwards */
        pmud_region_end(outer);
        check_spans(outer, 0, 1);
        check_spans(inner, 1, 1);

        pmud_region_begin(outer);
        check_equal(pmud_stop(lease), 0);
        span(inner, 4);
        pmud_region_begin(inner);
        check_equal(pmud_start(lease), 0);
        pmud_region_end(inner);
        pmud_region_end(outer);
}

static void test_a_write_or_a_stop_drops_every_open_span(void)
{
        run_with_faults(write_and_stop, 5);
        check_spans(outer, 0, 2);
        check_spans(inner, 1, 3);
        check_equal(pmud_summary_sum(summary), 1);
}

static void test_an_end_without_a_begin_is_no_value(void)
{
        pmud_region_end(outer);
        span(outer, 0);
        pmud_region_end(outer);
        check_equal(pmud_summary_count(summarise(outer)), 1);
}

static void *reset_outer(void *unused)
{
        pmud_region_reset(outer);
        return NULL;
}

static void test_a_page_counts_the_spans_that_resets_remove(void)
{
        const struct pmud_region_page *page = ((struct pmud_region_handle *)outer)->page;

        for (unsigned round = 0; round < 3; round++) {
                for (unsigned i = 0; i < 40; i++) {
                        pmud_region_begin(outer);
                        pmud_region_end(outer);
                }
                /* An end with no begin is dropped. */
                pmud_region_end(outer);
                check_equal(page->count + page->dropped, 41);
                check_equal(page->removed, 41 * round);
                pmud_region_reset(outer);
        }
}

static void test_a_reset_from_another_thread_empties_one_region(void)
{
        uint64_t overhead = pmud_region_overhead(outer, 0);

        span(outer, 0);
        span(outer, 0);
        span(inner, 0);
        run_thread(reset_outer);
        check_spans(outer, 0, 0);
        check_spans(inner, 1, 0);
        span(outer, 0);
        check_spans(outer, 1, 0);
        check_equal(pmud_summary_min(summary), pmud_summary_sum(summary));
        check_equal(pmud_region_overhead(outer, 0), overhead);
}

static void *intrude(void *unused)
{
        span(outer, 0);
        return NULL;
}

static void test_another_thread_adds_no_span(void)
{
        pmud_region_begin(outer);
        run_thread(intrude);
        check_spans(outer, 0, 2);
        pmud_region_end(outer);
        check_spans(outer, 0, 3);
}

static void test_a_forked_child_leaves_the_page_alone(void)
{
        int status = -1;
        pid_t child;

        span(outer, 0);
        child = fork();
        if (child == 0) {
                span(outer, 0);
                pmud_region_end(outer);
                pmud_region_reset(outer);
                _exit(0);
        }
        check_equal(waitpid(child, &status, 0), child);
        check_equal(status, 0);
        check_spans(outer, 1, 0);
}

static atomic_uint looks;

static void *look(void *unused)
{
        const struct pmud_region_page *page = ((struct pmud_region_handle *)outer)->page;

        for (uint64_t last = 0; looks < 2000; looks++) {
                uint32_t before = __atomic_load_n(&page->sequence, __ATOMIC_ACQUIRE);
                uint64_t count = pmud_summary_count(summarise(outer));
                uint32_t moved = __atomic_load_n(&page->sequence, __ATOMIC_ACQUIRE) - before;
                /* A span that is being added, and more only if the writer disturbed every attempt. */
                uint64_t off = 1 + moved / SUMMARY_ATTEMPTS / 2;

                check(count >= last);
                check_range(pmud_summary_sum(summary), 2 * count - 2, 2 * (count + off));
                check_equal(pmud_summary_quantile(summary, 0.99), count > 0 ? 2 : 0);
                last = count;
        }
        return NULL;
}

static void test_another_thread_summarises_while_the_owner_writes(void)
{
        struct pmud_region_handle *writer = (struct pmud_region_handle *)outer;
        uintptr_t done;
        uint64_t spans = 0;
        pthread_t thread;

        /* Straight into the page: real spans of a known cost would leave it at rest most of the time. */
        pmud_counter_admit(writer->page, 1, 0, 2);
        check_equal(pthread_create(&thread, NULL, look, NULL), 0);
        for (; looks < 2000; spans++) {
                pmud_region_record(writer, writer->page, 2, writer->page->sequence, &done);
                for (volatile int i = 0; i < 50; i++)
                        continue;
        }
        check_equal(pthread_join(thread, NULL), 0);
        check_spans(outer, spans, 0);
}

static int scoped(size_t faults, bool early)
{
        PMUD_REGION_SCOPE(outer);
        PMUD_REGION_SCOPE(inner);

        cause_faults(faults);
        if (early)
                return 1;
        cause_faults(faults);
        return 0;
}

static void use_macro(void)
{
        scoped(3, true);
        scoped(3, false);
}

static void use_guard(void)
{
        guarded_span(inner, 4, false);
        guarded_span(inner, 100, true);
}

static void test_the_macro_and_the_guard_end_with_their_block(void)
{
        run_with_faults(use_macro, 9);
        check_spans(outer, 2, 0);
        check_equal(pmud_summary_sum(summary), 9);
        check_spans(inner, 2, 0);
        check_equal(pmud_summary_sum(summary), 9);

        run_with_faults(use_guard, 104);
        check_spans(inner, 1, 0);
        check_equal(pmud_summary_sum(summary), 4);
}

static void test_no_lease_gives_a_region_that_does_nothing(void)
{
        struct pmud_region *none = outer;

        check_equal(pmud_region_open(&none, NULL, "none", NULL), 0);
        check(!none);
        span(none, 1);
        pmud_region_cancel(none);
        pmud_region_reset(none);
        check_spans(none, 0, 0);
}

static void test_bad_names_are_refused(void)
{
        char name[PMUD_MAX_NAME + 2] = "";
        struct pmud_region *region;

        check_equal(pmud_region_open(&region, lease, name, NULL), -EINVAL);
        memset(name, 'x', PMUD_MAX_NAME + 1);
        check_equal(pmud_region_open(&region, lease, name, NULL), -E2BIG);
        check(!region);
        check_equal(pmud_region_open(&region, lease, name + 1, NULL), 0);
        check_text(pmud_region_name(region), name + 1);
}

/* Fast and slow paths: nested, cancelled, and the clear after a reset. */
static void exercise(void)
{
        for (unsigned i = 0; i < 1000; i++) {
                pmud_region_begin(outer);
                pmud_region_begin(inner);
                if (i % 10 == 0)
                        pmud_region_cancel(inner);
                if (i == 500)
                        pmud_region_reset(inner);
                pmud_region_end(inner);
                pmud_region_end(outer);
        }
}

static void test_spans_on_ticks_take_no_page_fault(void)
{
        run_with_faults(exercise, 0);
        check_spans(outer, 1000, 0);
}

static int status_without_system_calls(unsigned flags)
{
        struct sock_filter only_exit[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        };
        pid_t child = fork();
        int status = -1;

        if (child == 0) {
                if (open_regions(flags & PMUD_NO_INLINE ? "task-clock" : "ticks", flags) < 0 ||
                    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
                    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                          &(struct sock_fprog){ ARRAY_SIZE(only_exit), only_exit }) < 0)
                        _exit(2);
                exercise();
                pmud_summary_add(summary, outer, 0);
                syscall(SYS_exit_group, pmud_summary_count(summary) != 1000);
        }
        waitpid(child, &status, 0);
        return status;
}

static void test_spans_on_ticks_make_no_system_call(void)
{
        check_equal(status_without_system_calls(PMUD_REQUIRE_INLINE), 0);
        check_equal(status_without_system_calls(PMUD_NO_INLINE), SIGSYS); /* the filter works */
}

#define ON(set_up, test) UNIT_CASE_WITH(test, set_up, close_regions)

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                ON(on_faults, test_regions_nest),
                ON(on_faults, test_a_cancelled_span_is_neither_a_value_nor_dropped),
                ON(on_faults, test_a_write_or_a_stop_drops_every_open_span),
                ON(on_faults, test_another_thread_summarises_while_the_owner_writes),
                ON(on_faults, test_the_macro_and_the_guard_end_with_their_block),
                ON(on_ticks, test_an_end_without_a_begin_is_no_value),
                ON(on_ticks, test_a_page_counts_the_spans_that_resets_remove),
                ON(on_ticks, test_a_reset_from_another_thread_empties_one_region),
                ON(on_ticks, test_another_thread_adds_no_span),
                ON(on_ticks, test_a_forked_child_leaves_the_page_alone),
                ON(on_ticks, test_no_lease_gives_a_region_that_does_nothing),
                ON(on_ticks, test_bad_names_are_refused),
                ON(on_ticks, test_spans_on_ticks_take_no_page_fault),
                UNIT_CASE(test_spans_on_ticks_make_no_system_call),
        };

        if (!may_count()) {
                puts("1..0 # SKIP perf_event_paranoid lets this user count nothing");
                return 0;
        }
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
