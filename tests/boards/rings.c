/*
 * Events of the operating system, read inline. These cases need no PMU and change no setting, so they also
 * run natively. Those named traced_* need tracefs, and those named guest_* a board.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "base/cpus.h"
#include "base/file.h"
#include "tests/harness/agreement.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"
#include "tests/system/faults.h"

/* The cases know the first four by their places. */
#define WITH_CLOCK "page-faults,context-switches,cpu-migrations,task-clock"
#define COUNTS "page-faults,context-switches,cpu-migrations,minor-faults:uk,major-faults"
#define TRACED "page-faults,context-switches,cpu-migrations,interrupts,softirqs"
#define FAR (INT64_C(1) << 40)
#define LONER 61003 /* a user whose locked memory no other test shares */

enum {
        FAULTS,
        SWITCHES,
        MIGRATIONS,
        CLOCK,
};

static bool has_two_cpus;

/* Every board can read task-clock inline. Another machine may have a clocksource that rules it out. */
static bool clock_is_inline(void)
{
        struct pmud_options options = patient_options(PMUD_REQUIRE_INLINE);
        struct pmud_lease *lease;
        struct pmud_error error;

        if (pmud_lease_open(&lease, "task-clock", &options, &error) == 0) {
                pmud_lease_close(lease);
                return true;
        }
        if (getenv("LAB_BOARD") || !strstr(error.message, "clocksource"))
                fail("%s", error.message);
        return false;
}

static void sleep_until_switched(void)
{
        struct rusage before, after;

        check_call(getrusage(RUSAGE_THREAD, &before));
        for (unsigned us = 20; getrusage(RUSAGE_THREAD, &after) == 0 && after.ru_nvcsw == before.ru_nvcsw;
             us *= 2)
                usleep(us);
}

/* Each round has faults, a sleep and that many reads; every tenth has a migration. */
static void work_in_agreement(struct agreement *agreement, unsigned rounds, unsigned long reads)
{
        uint64_t first[PMUD_MAX_EVENTS];

        memcpy(first, agreement->values, sizeof(first));
        for (unsigned round = 0; round < rounds; round++) {
                if (has_two_cpus && round % 10 == 0)
                        move_to(0, nth_cpu(round / 10 % 2));
                sleep_until_switched();
                agreement_check(agreement);
                agreement_read(agreement, reads / 2);
                cause_faults(2);
                agreement_read(agreement, reads / 2);
                agreement_check(agreement);
        }
        check_range(agreement->values[FAULTS] - first[FAULTS], 2 * rounds, FAR);
        check_range(agreement->values[SWITCHES] - first[SWITCHES], rounds, FAR);
        check_range(agreement->values[MIGRATIONS] - first[MIGRATIONS], has_two_cpus ? rounds / 10 - 1 : 0,
                    FAR);
}

static void agree_briefly(const char *events)
{
        struct agreement agreement;

        agreement_open(&agreement, events);
        work_in_agreement(&agreement, 30, 100);
        agreement_close(&agreement);
}

static const char *listed_method(const struct pmud_lease *lease)
{
        return pmuctl("list", "map(select(.id == %" PRIu64 "))[0].method", pmud_lease_id(lease));
}

static void says_how_they_are_read(void)
{
        struct pmud_lease *lease = must_open(COUNTS, PMUD_REQUIRE_INLINE);

        for (unsigned i = 0; i < pmud_lease_counters(lease); i++)
                check_text(must_describe(lease, i).method, "ring");
        check_text(listed_method(lease), "inline");

        lease = must_open(WITH_CLOCK ",cpu-clock", 0);
        check_text(must_describe(lease, CLOCK).method, clock_is_inline() ? "ring" : "read");
        check_text(must_describe(lease, CLOCK).unit, "ns");
        check_equal(must_describe(lease, CLOCK).config, PERF_COUNT_SW_TASK_CLOCK);
        check_text(must_describe(lease, SWITCHES).method, "ring");
        check_text(must_describe(lease, CLOCK + 1).method, "read");
        check(!pmud_lease_is_inline(lease));
        check_text(listed_method(lease), "mixed");
        check_contains(must_refuse("cpu-clock", PMUD_REQUIRE_INLINE, -EOPNOTSUPP)->message, "cpu-clock");
}

static void a_million_reads_agree_with_the_kernel(void)
{
        struct agreement agreement;

        agreement_open(&agreement, WITH_CLOCK);
        check_equal(pmud_lease_is_inline(agreement.lease), clock_is_inline());
        work_in_agreement(&agreement, 500, 2000);
        agreement_close(&agreement);
}

/* Without a clock, context-switches has a ring of its own. */
static void counts_alone_agree_with_the_kernel(void)
{
        agree_briefly(COUNTS);
}

/* The last is the kernel's dummy event. */
static void agree_beside_an_event_that_goes_by_read(void)
{
        agree_briefly(WITH_CLOCK ",task-clock,software/config=9/");
}

static void interrupt_the_reader(void *count)
{
        if (has_two_cpus)
                force_migrations(count);
        for (unsigned i = 0; !has_two_cpus && i <= *(unsigned *)count; i++)
                await_reader();
}

static void read_without_a_system_call(const char *events, unsigned long reads)
{
        size_t page = getpagesize(), n_pages = 100, touched = 0;
        volatile char *fresh =
                mmap(NULL, n_pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct agreement agreement;
        unsigned interruptions = 100;

        check(fresh != MAP_FAILED);
        madvise((void *)fresh, n_pages * page, MADV_NOHUGEPAGE);
        agreement_open(&agreement, events);
        root_start(interrupt_the_reader, &interruptions, sizeof(interruptions));

        forbid_system_calls();
        for (unsigned long done = 0; root_is_busy() || done < reads; done += 20) {
                agreement_read(&agreement, 20);
                if (touched < n_pages && done % 1000 == 0)
                        fresh[touched++ * page] = 1;
        }
        agreement_read(&agreement, 1);
        check_range(agreement.values[FAULTS], n_pages, FAR);
        check_range(agreement.values[SWITCHES], interruptions, FAR);
        check_range(agreement.values[MIGRATIONS], has_two_cpus ? interruptions : 0, FAR);
}

static void a_million_reads_make_no_system_call(void)
{
        read_without_a_system_call(clock_is_inline() ? WITH_CLOCK : COUNTS, 1000000);
}

static void stay_right_after_more_events_than_a_ring_holds(void)
{
        unsigned faults = getpagesize() / sizeof(struct pmud_count_record) * 9 / 8;
        unsigned switches = getpagesize() / sizeof(struct pmud_switch) * 9 / 8;
        struct agreement agreement;

        agreement_open(&agreement, WITH_CLOCK);
        for (unsigned i = 0; i < faults; i += 64)
                cause_faults(64);
        for (unsigned i = 0; i < switches; i++)
                sleep_until_switched();
        agreement_check(&agreement);
        check_range(agreement.values[FAULTS], faults, FAR);
        check_range(agreement.values[SWITCHES], switches, FAR);
        work_in_agreement(&agreement, 10, 10);
        agreement_close(&agreement);
}

static void work_a_little(void)
{
        cause_faults(50);
        sleep_until_switched();
        spin(100000);
}

static void are_stopped_written_and_started(void)
{
        struct pmud_lease *kernel = must_open(WITH_CLOCK, PMUD_NO_INLINE), *lease = must_open(WITH_CLOCK, 0);
        uint64_t held[4], values[4], before[4], after[4];

        work_a_little();
        check_equal(pmud_stop(lease), 0);
        check_equal(pmud_read(lease, held), 0);
        for (int i = 0; i < 20; i++)
                work_a_little();
        check_equal(pmud_read(lease, values), 0);
        check_bytes(values, held, sizeof(held));

        for (unsigned i = 0; i < 4; i++) {
                check_equal(pmud_write(lease, i, (i + 1) * FAR), 0);
                check_equal(must_read(lease, i), (i + 1) * FAR);
        }
        check_equal(pmud_read(kernel, before), 0);
        sleep_until_switched(); /* so that all that the clock may lag by lies between the kernel's readings */
        check_equal(pmud_start(lease), 0);
        work_a_little();
        check_equal(pmud_read(lease, values), 0);
        check_equal(pmud_read(kernel, after), 0);
        for (unsigned i = 0; i < 4; i++)
                check_range(values[i] - (i + 1) * FAR, i == FAULTS ? 50 : i != MIGRATIONS,
                            after[i] - before[i]);

        /* A running clock can be set back too. */
        check_equal(pmud_write(lease, CLOCK, 0), 0);
        work_a_little();
        check_range(must_read(lease, CLOCK), 1, FAR);
}

static void end_at_a_revocation(void)
{
        static const char *const lists[] = { WITH_CLOCK, COUNTS, "task-clock", "auto" };

        for (size_t list = 0; list < ARRAY_SIZE(lists); list++) {
                struct pmud_lease *lease = must_open(lists[list], 0);
                uint64_t values[PMUD_MAX_EVENTS];

                check_equal(pmud_read(lease, values), 0);
                output_of("pmuctl revoke %" PRIu64, pmud_lease_id(lease));
                /* The first read is the one that inline code must catch, so each list starts differently. */
                if (list % 2)
                        check_equal(pmud_read(lease, values), -ECANCELED);
                for (unsigned i = 0; i < pmud_lease_counters(lease); i++)
                        check_equal(pmud_read_one(lease, i, values), -ECANCELED);
                check_equal(pmud_read(lease, values), -ECANCELED);
                pmud_lease_close(lease);
        }
}

/* Its leader goes with it, and the rest of the group count on. */
static void stay_right_when_the_daemon_dies(void)
{
        pid_t daemon = start_daemon(ADMIT_ALL);
        struct agreement agreement;

        agreement_open(&agreement, WITH_CLOCK);
        check_call(kill(daemon, SIGKILL));
        work_in_agreement(&agreement, 20, 100);
        check_call(waitpid(daemon, NULL, 0));
        work_in_agreement(&agreement, 20, 100);
        agreement_close(&agreement);
}

static void count_for_itself(void *parents_lease)
{
        uint64_t values[4];

        check_equal(pmud_read(parents_lease, values), -EPERM);
        for (unsigned i = 0; i < 4; i++)
                check_equal(pmud_read_one(parents_lease, i, values), -EPERM);
        pmud_lease_close(parents_lease);
        agree_briefly(WITH_CLOCK);
}

static void stay_with_the_parent_at_a_fork(void)
{
        struct agreement agreement;

        agreement_open(&agreement, WITH_CLOCK);
        in_child(count_for_itself, agreement.lease);
        work_in_agreement(&agreement, 10, 100);
        agreement_close(&agreement);
}

static void agree_inline(void *is_inline)
{
        check_equal(clock_is_inline(), *(bool *)is_inline);
        agree_briefly(WITH_CLOCK);
}

/* The kernel's records know no time namespace. The process that makes one stays outside it. */
static void agree_in_and_beside_a_time_namespace(void)
{
        bool is_inline = clock_is_inline();

        if (unshare(CLONE_NEWTIME) < 0 && errno == EINVAL)
                skip("this architecture has no time namespaces");
        if (pmud_file_write(AT_FDCWD, "/proc/self/timens_offsets", "monotonic 86400 500000000") < 0)
                skip("it needs the privilege to make a time namespace");
        in_child(agree_inline, &is_inline);
        agree_briefly(WITH_CLOCK);
}

static int open_software(struct perf_event_attr attr, pid_t tid, int cpu)
{
        attr.type = PERF_TYPE_SOFTWARE;

        int fd = open_perf_event(&attr, tid, cpu, -1);
        check_call(fd);
        return fd;
}

/* As `perf record -g --kernel-callchains -e page-faults,cs` does. */
static void start_profiler(pid_t tid, int cpu)
{
        static const uint64_t configs[] = { PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_CONTEXT_SWITCHES };

        for (size_t i = 0; i < ARRAY_SIZE(configs); i++)
                open_software(
                        (struct perf_event_attr){ .config = configs[i],
                                                  .sample_period = 1,
                                                  .exclude_callchain_user = 1,
                                                  .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN },
                        tid, cpu);
}

/* On Linux 6.12, a profiler's call chains lengthen the records of the events that come after its own. */
static void guest_agree_under_a_profiler(void)
{
        struct agreement agreement;

        agreement_open(&agreement, WITH_CLOCK);
        start_profiler(0, -1);
        start_profiler(-1, nth_cpu(0));
        work_in_agreement(&agreement, 30, 100);
        agreement_close(&agreement);
}

/* Linux lends pages up to 6.12, and RISC-V cannot take a premap. */
static bool daemon_lends(void)
{
        struct utsname name;

        check_call(uname(&name));
        return strverscmp(name.release, "6.13") < 0 && strcmp(INLINE_METHOD, "csrr") != 0;
}

static void agree_when_locked_memory_is_spent(void)
{
        int fds[48];
        size_t used = 0;

        start_daemon(ADMIT_ALL);

        /* A user has an allowance for perf's rings, and then the limit on locked memory. */
        for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
                fds[i] = open_software((struct perf_event_attr){ .config = PERF_COUNT_SW_DUMMY }, 0, -1);
        check_call(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0 }));
        become(LONER);
        for (size_t pages = 1 << 16;;)
                if (mmap(NULL, (pages + 1) * getpagesize(), PROT_READ, MAP_SHARED, fds[used], 0) ==
                    MAP_FAILED) {
                        if (pages == 0)
                                break;
                        pages /= 2;
                } else if (++used == ARRAY_SIZE(fds))
                        skip("this kernel does not limit locked memory");

        struct agreement agreement;
        agreement_open(&agreement, WITH_CLOCK);
        check_text(must_describe(agreement.lease, FAULTS).method, daemon_lends() ? "ring" : "read");
        work_in_agreement(&agreement, 10, 10);
        agreement_close(&agreement);
        if (!daemon_lends())
                check_contains(must_refuse("page-faults", PMUD_REQUIRE_INLINE, -ENOMEM)->message,
                               "ulimit -l");
}

static uint64_t stop_and_read(int fd)
{
        check_call(ioctl(fd, PERF_EVENT_IOC_DISABLE, 0));
        return kernel_count(&fd, 1);
}

/* A clock of one mode runs around one of both, and would count less if the kernel heeded the mode. */
static void the_clocks_claim_both_modes_since_the_kernel_counts_both(void)
{
        for (unsigned i = 0; i < 4; i++) {
                uint64_t config = i / 2 ? PERF_COUNT_SW_TASK_CLOCK : PERF_COUNT_SW_CPU_CLOCK;
                struct perf_event_attr attr = { .config = config,
                                                .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                               PERF_FORMAT_TOTAL_TIME_RUNNING };
                struct perf_event_attr one_mode = attr;

                one_mode.exclude_user = i % 2;
                one_mode.exclude_kernel = !(i % 2);

                CLEANUP(closep) int outer = open_software(one_mode, 0, -1);
                CLEANUP(closep) int inner = open_software(attr, 0, -1);
                cause_faults(200);
                spin(1000000);
                uint64_t both = stop_and_read(inner);
                check_range(stop_and_read(outer), both - both / 10, FAR);
        }

        start_daemon(ADMIT_ALL);
        become(NOBODY);
        must_refuse("page-faults:k", 0, -EACCES);

        struct pmud_lease *lease =
                must_open("task-clock,task-clock:u,task-clock:k,cpu-clock:u,cpu-clock:k", 0);
        for (unsigned i = 0; i < pmud_lease_counters(lease); i++)
                check(must_describe(lease, i).user && must_describe(lease, i).kernel);
}

static void guest_without_tracefs_says_so(void)
{
        const struct pmud_error *error = must_refuse("interrupts", 0, -EOPNOTSUPP);

        check_text(error->reason, "no-tracefs");
        check_contains(error->message, "mount -t tracefs");
}

static void traced_agree_with_the_kernel(void)
{
        struct agreement agreement;

        agreement_open(&agreement, TRACED);
        check(pmud_lease_is_inline(agreement.lease));
        work_in_agreement(&agreement, 50, 1000);
        while (agreement.values[3] < 20 || agreement.values[4] < 2) {
                agreement_read(&agreement, 1000);
                agreement_check(&agreement);
        }
        agreement_close(&agreement);
}

static void traced_make_no_system_call(void)
{
        read_without_a_system_call(TRACED, 100000);
}

static void traced_serve_commands_and_feeds(void)
{
        check_soon(
                strcmp(output_of(
                               "pmuctl stat -e interrupts,softirqs --json -- ls -R /sys/devices/system | tail -n 1 | "
                               "jq 'all(.state == \"whole\" and .value > 0)'"),
                       "true") == 0);
        check_text(
                output_of(
                        "pmuctl watch -C all -i 200 -n 1 --json interrupts | jq -s 'flatten | map(.value) | add > 0'"),
                "true");
}

static void traced_need_their_right(void)
{
        start_daemon(ADMIT_ALL "cpu-feeds = all\n");
        become(NOBODY);
        check_text(must_refuse("softirqs", 0, -EACCES)->reason, "no-interrupts");
        check_text(must_refuse_feed("interrupts", -EACCES)->reason, "no-interrupts");
}

/* The first CPU's column of /proc/interrupts or /proc/softirqs, without what is no interrupt or is listed
 * twice. */
static uint64_t proc_total(const char *path)
{
        static const char *const left_out[] = { "NMI", "PMI", "TLB", "MCP", "WDG", "BCT" };
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        char line[512];
        uint64_t total = 0;

        check(file);
        while (fgets(line, sizeof(line), file)) {
                char *colon = strchr(line, ':');

                for (size_t i = 0; colon && i < ARRAY_SIZE(left_out); i++)
                        if (colon - line >= 3 && strncmp(colon - 3, left_out[i], 3) == 0)
                                colon = NULL;
                total += colon ? strtoull(colon + 1, NULL, 10) : 0;
        }
        return total;
}

/* From the other CPU: a membarrier has the first call a function. */
static void *send_interrupts(void *unused)
{
        move_to(0, nth_cpu(1));
        check_call(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0));
        for (;; usleep(1000))
                check_call(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0));
        return NULL;
}

/* While a thread keeps its CPU, all that the kernel lists for that CPU is on its time. */
static void guest_traced_miss_nothing_and_count_nothing_twice(void)
{
        static const char *const paths[] = { "/proc/interrupts", "/proc/softirqs" };
        struct pmud_lease *lease = must_open("interrupts,softirqs,context-switches", 0);
        pthread_t sender;

        move_to(0, nth_cpu(0));
        if (has_two_cpus)
                check_equal(pthread_create(&sender, NULL, send_interrupts, NULL), 0);
        sleep_ms(50);
        check_call(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 2 }));

        for (unsigned i = 0; i < ARRAY_SIZE(paths);) {
                uint64_t switches = must_read(lease, 2), outer = proc_total(paths[i]);
                uint64_t counted = must_read(lease, i), inner = proc_total(paths[i]);

                for (uint64_t end = clock_ns(CLOCK_MONOTONIC) + 200 * NS_PER_MS;
                     clock_ns(CLOCK_MONOTONIC) < end;)
                        spin(1000);
                inner = proc_total(paths[i]) - inner;
                counted = must_read(lease, i) - counted;
                outer = proc_total(paths[i]) - outer;
                if (must_read(lease, 2) != switches || inner == 0)
                        continue;
                check_range(counted, inner, outer);
                note("%s: %" PRIu64 " counted, %" PRIu64 " to %" PRIu64 " listed", paths[i++], counted, inner,
                     outer);
        }
}

static const struct test_case cases[] = {
        CASE(says_how_they_are_read, 0),
        CASE(a_million_reads_agree_with_the_kernel, 0),
        CASE(a_million_reads_make_no_system_call, 0),
        CASE(counts_alone_agree_with_the_kernel, 0),
        CASE(agree_beside_an_event_that_goes_by_read, 0),
        CASE(stay_right_after_more_events_than_a_ring_holds, 0),
        CASE(are_stopped_written_and_started, 0),
        CASE(end_at_a_revocation, AS_ROOT),
        CASE(stay_right_when_the_daemon_dies, AS_ROOT),
        CASE(stay_with_the_parent_at_a_fork, 0),
        CASE(agree_in_and_beside_a_time_namespace, AS_ROOT),
        CASE(agree_when_locked_memory_is_spent, AS_ROOT),
        CASE(the_clocks_claim_both_modes_since_the_kernel_counts_both, AS_ROOT),
        CASE(traced_agree_with_the_kernel, BY_NAME),
        CASE(traced_make_no_system_call, BY_NAME),
        CASE(traced_serve_commands_and_feeds, BY_NAME),
        CASE(traced_need_their_right, AS_ROOT | BY_NAME),
        CASE(guest_traced_miss_nothing_and_count_nothing_twice, AS_ROOT | BY_NAME),
        CASE(guest_agree_under_a_profiler, AS_ROOT | BY_NAME),
        CASE(guest_without_tracefs_says_so, BY_NAME),
};

int main(int argc, char **argv)
{
        struct cpus cpus;

        has_two_cpus = pmud_cpus_get_affinity(&cpus, 0) == 0 && pmud_cpus_count(&cpus) > 1;
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
