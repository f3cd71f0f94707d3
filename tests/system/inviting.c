/* Which threads the daemon invites. The cases write the header of a file of scopes by themselves. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include "proto/page.h"
#include "tests/system/listing.h"

#define N_THREADS 300
#define N_HEADERS 500

static uint32_t own_filters(void)
{
        return prctl(PR_GET_SECCOMP) == 0 ? 0 : process_status(gettid(), "Seccomp_filters");
}

static struct invitations *share_asking(uint32_t tid, uint32_t filters)
{
        struct region_file_header *header;
        CLEANUP(closep) int fd = make_region_file(&header);

        header->invitations = (struct invitations){ filters, tid };
        check_equal(share_by_wire(NULL, fd), 0);
        check(header->invitations.offered);
        check_equal(header->invitations.ticks_hz, daemon_status()->ticks_hz);
        return &header->invitations;
}

static void await_invitation(struct invitations *invitations)
{
        check_soon(PMUD_LOAD(invitations->invited_until) != 0);
        check_equal(PMUD_LOAD(invitations->invited_tid), invitations->asking_tid);
}

static void an_asker_is_invited_for_a_moment_until_it_stops_asking(void)
{
        start_instance();
        struct invitations *invitations = share_asking(gettid(), own_filters());

        await_invitation(invitations);

        uint64_t until = PMUD_LOAD(invitations->invited_until);
        check(until <= pmud_ticks() + invitations->ticks_hz / 200);
        check_soon(PMUD_LOAD(invitations->invited_until) > until);
        PMUD_STORE(invitations->asking_tid, 0);
        check_soon(PMUD_LOAD(invitations->invited_until) == 0);
}

static void a_new_filter_ends_the_invitations(void)
{
        struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

        start_instance();
        struct invitations *invitations = share_asking(gettid(), own_filters());

        await_invitation(invitations);
        install_filter(&allow, 1);
        check_soon(PMUD_LOAD(invitations->invited_until) == 0);
        /* A filter that was there at the first scope is no obstacle. */
        await_invitation(share_asking(gettid(), own_filters()));
}

static void unknown_filters_and_foreign_threads_are_not_invited(void)
{
        start_instance();
        struct invitations *never[] = { share_asking(gettid(), FILTERS_UNKNOWN),
                                        share_asking(daemon_pid, own_filters()),
                                        share_asking(UINT32_MAX, own_filters()) };

        /* Files are looked at in order. */
        await_invitation(share_asking(gettid(), own_filters()));
        for (size_t i = 0; i < ARRAY_SIZE(never); i++)
                check_equal(never[i]->invited_until | never[i]->invited_tid, 0);
}

static void a_daemon_that_stops_withdraws_its_invitations(void)
{
        start_instance();
        struct invitations *invitations = share_asking(gettid(), own_filters());

        await_invitation(invitations);
        stop_instance();
        check_equal(invitations->invited_until, 0);
}

/* In clock ticks. */
static long cpu_time_of_daemon(void)
{
        return strtol(output_of("awk '{ print $14 + $15 }' /proc/%d/stat", daemon_pid), NULL, 10);
}

/* A busy machine can only lower the share. */
static void headers_that_always_ask_leave_the_daemon_most_of_its_time(void)
{
        struct invitations *headers[N_HEADERS];

        start_instance();
        for (size_t i = 0; i < N_HEADERS; i++)
                headers[i] = share_asking(gettid(), own_filters());

        uint64_t start = clock_ns(CLOCK_MONOTONIC);
        long before = cpu_time_of_daemon();
        for (unsigned round = 0; round < 20; round++, sleep_ms(100))
                for (size_t i = 0; i < N_HEADERS; i++)
                        PMUD_STORE(headers[i]->progress, round + 1);

        uint64_t spent_ns = (cpu_time_of_daemon() - before) * (NS_PER_S / sysconf(_SC_CLK_TCK));
        uint64_t percent = 100 * spent_ns / (clock_ns(CLOCK_MONOTONIC) - start);
        note("%ju%% of a CPU", (uintmax_t)percent);
        check_range(percent, 0, 25);
        for (size_t i = 0; i < N_HEADERS; i++)
                await_invitation(headers[i]);
}

static void share_one(void *unused)
{
        await_invitation(share_asking(gettid(), own_filters()));
}

static bool daemon_sleeps(void)
{
        uint64_t before = process_status(daemon_pid, "voluntary_ctxt_switches");

        sleep_ms(300);
        return process_status(daemon_pid, "voluntary_ctxt_switches") == before;
}

static void the_daemon_sleeps_again_after_the_last_file(void)
{
        start_instance();
        in_child(share_one, NULL);
        check_soon(daemon_sleeps());
}

static void *ask_after_main_thread(void *unused)
{
        check_soon(status_of(NULL, "grep -q '^State:.Z' /proc/%d/status", getpid()) == 0);
        share_one(NULL);
        check_equal(list_regions(getpid()).live_files, 1);
        _exit(0);
}

static void end_main_thread(void *unused)
{
        check_equal(pthread_create(&(pthread_t){ 0 }, NULL, ask_after_main_thread, NULL), 0);
        pthread_exit(NULL);
}

static void a_process_goes_on_without_its_main_thread(void)
{
        start_instance();
        in_child(end_main_thread, NULL);
        check_soon(list_regions(0).live_files == 0);
}

static uint64_t reads_of_daemon(void)
{
        return strtoull(output_of("sed -n 's/^syscr: //p' /proc/%d/io", daemon_pid), NULL, 10);
}

static pthread_barrier_t all_started;

static void *lease_with_all(void *unused)
{
        pthread_barrier_wait(&all_started);
        must_open("ticks", 0);
        pthread_barrier_wait(&all_started);
        return NULL;
}

static void run_container(void *unused)
{
        pthread_t threads[N_THREADS];

        pthread_barrier_init(&all_started, NULL, N_THREADS);
        for (size_t i = 0; i < N_THREADS; i++)
                check_equal(pthread_create(&threads[i], NULL, lease_with_all, NULL), 0);
        for (size_t i = 0; i < N_THREADS; i++)
                pthread_join(threads[i], NULL);
}

static void start_container(void *unused)
{
        check_call(unshare(CLONE_NEWPID));
        in_child(run_container, NULL);
}

static void a_containers_threads_are_found_with_few_reads_each(void)
{
        if (geteuid() != 0 || status_of(NULL, "unshare -pf true && test -r /proc/self/io") != 0)
                skip("this needs a PID namespace, and a kernel that counts reads");
        start_instance();

        uint64_t before = reads_of_daemon();
        in_child(start_container, NULL);

        uint64_t reads = reads_of_daemon() - before;
        note("%ju reads for %d threads", (uintmax_t)reads, N_THREADS);
        /* To try each thread for each would take 45,000 files. */
        check_range(reads, N_THREADS, 40 * N_THREADS);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(an_asker_is_invited_for_a_moment_until_it_stops_asking),
                SYSTEM_CASE(a_new_filter_ends_the_invitations),
                SYSTEM_CASE(unknown_filters_and_foreign_threads_are_not_invited),
                SYSTEM_CASE(a_daemon_that_stops_withdraws_its_invitations),
                SYSTEM_CASE(headers_that_always_ask_leave_the_daemon_most_of_its_time),
                SYSTEM_CASE(the_daemon_sleeps_again_after_the_last_file),
                SYSTEM_CASE(a_process_goes_on_without_its_main_thread),
                SYSTEM_CASE(a_containers_threads_are_found_with_few_reads_each),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
