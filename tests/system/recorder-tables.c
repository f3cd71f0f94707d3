/* How the recorder's tables are charged, added and stopped. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>

#include "tests/system/tables.h"

static uint64_t memory_charged(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        CLEANUP(closep) int socket = wire_connect();
        const Pmud__Wire__Status *status = wire_status(socket, &frame);

        return status->n_accounts > 0 ? status->accounts[0]->memory : 0;
}

static void leave_table_to_child(void *keeper)
{
        get_recorded();
        pid_t child = fork();
        if (child == 0)
                pause();
        *(pid_t *)keeper = child;
}

static void ask_and_exit(void *unused)
{
        send_table_request(wire_connect(), 0);
}

static void a_table_is_charged_until_nobody_has_it(void)
{
        pid_t *keeper = shared_memory(sizeof(pid_t));

        start_recorder();
        become(NOBODY);
        in_child(leave_table_to_child, keeper);
        for (unsigned i = 0; i < 100; i++)
                in_child(i % 2 ? ask_and_exit : count_rightly, NULL);
        check_soon(memory_charged() == TABLE_SIZE(0));
        sleep_ms(600);
        check_equal(memory_charged(), TABLE_SIZE(0));
        kill(*keeper, SIGKILL);
        check_soon(memory_charged() == 0);
}

static sem_t has_entry;

static void *get_entry_and_stay(void *tid)
{
        for (unsigned tries = 0; !entry_of(gettid()); tries++) {
                check_range(tries, 0, 20);
                add_table();
                sleep_ms(1);
        }
        *(pid_t *)tid = gettid();
        sem_post(&has_entry);
        for (;;)
                pause();
        return NULL;
}

/* Only one runs at a time, so that other tests are not held up. */
static void ten_thousand_threads_all_get_entries(void)
{
        static pid_t tids[10000];
        pthread_attr_t small;

        start_recorder();
        get_recorded();
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 256 << 10);
        sem_init(&has_entry, 0, 0);
        for (size_t i = 0; i < ARRAY_SIZE(tids); i++) {
                check_equal(pthread_create(&(pthread_t){ 0 }, &small, get_entry_and_stay, &tids[i]), 0);
                check_call(sem_wait(&has_entry));
        }
        for (size_t i = 0; i < ARRAY_SIZE(tids); i++)
                check(entry_of(tids[i]));
}

#define PHASE_MS 100

static sem_t may_go_on;

/* Takes the sleeper's leaving out of its entry, as if the kernel had run no hook then, and wakes it later. */
static void *hide_leaving(void *context)
{
        volatile struct recorder_entry *entry = context;

        for (unsigned waited = 0; waited < 1000 && (entry->pending.left_ns <= entry->back_ns ||
                                                    !(entry->pending.flags & RECORDER_WAIT_BLOCKED));
             waited++)
                sleep_ms(1);
        entry->pending =
                (struct recorder_wait){ .left_ns = entry->back_ns - 1, .woken_ns = entry->back_ns - 1 };
        sleep_ms(PHASE_MS);
        sem_post(&may_go_on);
        return NULL;
}

/* Computes and then sleeps. Returns whether the entry has that sleep, which takes hooks that may be skipped
 * too. */
static bool has_sleep_after_hidden_leaving(void)
{
        volatile struct recorder_entry *entry = own_entry();
        const uint64_t phase_ns = PHASE_MS * NS_PER_MS;
        uint64_t began_ns = clock_ns(CLOCK_MONOTONIC), preempted_ns = entry->preempted_ns;
        bool has_sleep = false;
        pthread_t hider;

        for (uint64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + phase_ns;
             clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
                ;

        uint64_t computed_ns = clock_ns(CLOCK_MONOTONIC);
        check_equal(pthread_create(&hider, NULL, hide_leaving, (void *)entry), 0);
        check_call(sem_wait(&may_go_on));
        for (unsigned i = 0; i < RECORDER_WAITS; i++) {
                struct recorder_wait wait = entry->waits[i];

                has_sleep |= wait.back_ns > computed_ns && wait.left_ns > began_ns + phase_ns / 2 &&
                             wait.woken_ns > wait.left_ns + phase_ns / 2;
        }
        preempted_ns = entry->preempted_ns - preempted_ns;
        check_equal(pthread_join(hider, NULL), 0);
        return has_sleep && preempted_ns < clock_ns(CLOCK_MONOTONIC) - began_ns - phase_ns;
}

static void a_leaving_that_the_recorder_missed_makes_no_wait_of_running_time(void)
{
        start_recorder();
        get_recorded();
        sem_init(&may_go_on, 0, 0);
        for (unsigned tries = 1; !has_sleep_after_hidden_leaving(); tries++)
                check_range(tries, 1, 20);
}

static void the_kernel_marks_the_stop_of_a_killed_daemon(void)
{
        start_recorder();

        volatile struct recorder_entry *entry = get_recorded();
        kill(daemon_pid, SIGKILL);
        check_soon(entry->tid == RECORDER_STOPPED);
}

static void counts_go_on_across_a_crash(void)
{
        start_policy_with_fd_store("recorder = yes\n");
        need_recorder();

        volatile struct recorder_entry *entry = get_recorded();
        for (unsigned n = 1; n <= 2; n++) {
                crash_daemon(n);
                check_equal(entry->tid, gettid());
                check_counts(entry);
                in_child(count_rightly, NULL);
                check_soon(memory_charged() == TABLE_SIZE(0));
        }
}

/* A request is told to try again only while there is no spare, or the hooks are not attached. */
static void the_service_attaches_only_when_asked(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        start_recorder();
        await_spares();

        int socket = wire_connect();
        send_table_request(socket, 0);
        check(wire_receive(socket, &frame)->has_retry_ms);
        count_rightly(NULL);
}

static void the_policy_turns_it_off(void)
{
        start_instance();
        check(!daemon_status()->recorder);
        check(!add_table());
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_table_is_charged_until_nobody_has_it),
                SYSTEM_CASE(ten_thousand_threads_all_get_entries),
                SYSTEM_CASE(a_leaving_that_the_recorder_missed_makes_no_wait_of_running_time),
                SYSTEM_CASE(the_kernel_marks_the_stop_of_a_killed_daemon),
                SYSTEM_CASE(counts_go_on_across_a_crash),
                SYSTEM_CASE(the_service_attaches_only_when_asked),
                SYSTEM_CASE(the_policy_turns_it_off),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
