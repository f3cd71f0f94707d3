/*
 * The lease suite: what holds for a lease of `cycles` on every board, and on a real PMU. It changes no
 * setting and never holds two counters at once on a thread, since the FU540 has only one for cycles.
 */
#include <fcntl.h>
#include <pmud/odph_perf.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/cpus.h"
#include "base/file.h"
#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define TURNS 20000
#define FAR (INT64_C(1) << 40) /* more than any case counts */

static void says_how_it_is_read(void)
{
        struct pmud_lease *lease = must_open("cycles", 0);

        check_equal(pmud_lease_is_inline(lease), board_is_inline);
        check_text(must_describe(lease, 0).method, board_is_inline ? INLINE_METHOD : "read");
        check_text(must_describe(lease, 0).name, "cycles");
        pmud_lease_close(lease);

        lease = must_open("cycles", PMUD_NO_INLINE);
        check(!pmud_lease_is_inline(lease));
        check_text(must_describe(lease, 0).method, "read");
        pmud_lease_close(lease);

        if (board_is_inline)
                must_open("cycles", PMUD_REQUIRE_INLINE);
        else
                must_refuse("cycles", PMUD_REQUIRE_INLINE, -EOPNOTSUPP);
}

static void agrees_with_the_kernel(void)
{
        check_against_kernel(must_open("cycles", 0));
}

static void agrees_with_the_kernel_by_read(void)
{
        check_against_kernel(must_open("cycles", PMUD_NO_INLINE));
}

static void counts_a_loop_exactly(void)
{
        static const char *const events[] = { "cycles", "instructions" };

        for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
                struct pmud_lease *lease = must_open(events[i], 0);

                check_counts_exactly(lease, 0);
                pmud_lease_close(lease);
        }
}

static __attribute__((noinline)) uint64_t least_split_count(struct pmud_lease *lease, unsigned long turns)
{
        uint64_t least = UINT64_MAX;

        for (int run = 0; run < 20; run++) {
                uint64_t start, span;

                move_to(0, nth_cpu(0));
                start = must_read(lease, 0);
                spin(turns);
                move_to(0, nth_cpu(1));
                spin(2 * turns);
                span = must_read(lease, 0) - start;
                if (span < least)
                        least = span;
        }
        return least;
}

static void counts_a_loop_split_across_cpus_exactly(void)
{
        struct pmud_lease *lease = must_open("cycles", 0);

        check_equal(least_split_count(lease, 5000) - least_split_count(lease, 1000), 3 * 4000 * SPIN_LENGTH);
}

static void write_stop_and_start(unsigned flags)
{
        struct pmud_lease *lease = must_open("cycles", flags);
        uint64_t epoch, held;

        spin(TURNS);
        check_range(must_read(lease, 0), 1, FAR);
        epoch = pmud_lease_epoch(lease);
        check_equal(pmud_write(lease, 0, 4 * FAR), 0);
        spin(TURNS);
        check_range(must_read(lease, 0), 4 * FAR + 1, 5 * FAR);
        check(pmud_lease_epoch(lease) > epoch);

        epoch = pmud_lease_epoch(lease);
        check_equal(pmud_stop(lease), 0);
        held = must_read(lease, 0);
        check(pmud_lease_epoch(lease) > epoch);
        spin(TURNS);
        sleep_ms(5);
        check_equal(must_read(lease, 0), held);
        check_equal(pmud_write(lease, 0, 7), 0);
        check_equal(must_read(lease, 0), 7);

        spin(100 * TURNS);
        check_equal(pmud_start(lease), 0);
        spin(TURNS);
        check_range(must_read(lease, 0), board_is_exact ? 7 + SPIN_LENGTH * TURNS : 8,
                    board_is_exact ? 50 * TURNS : FAR);
        check_equal(pmud_write(lease, 1, 0), -EINVAL);
}

static void writes_stops_and_starts(void)
{
        write_stop_and_start(0);
}

static void writes_stops_and_starts_by_read(void)
{
        write_stop_and_start(PMUD_NO_INLINE);
}

static long switches_so_far(void)
{
        struct rusage usage;

        check_call(getrusage(RUSAGE_THREAD, &usage));
        return usage.ru_nvcsw + usage.ru_nivcsw;
}

static void counts_context_switches(void)
{
        struct pmud_lease *lease = must_open("cycles,context-switches", 0);
        long outer = switches_so_far();
        uint64_t counted = must_read(lease, 1);
        long inner = switches_so_far();

        while (switches_so_far() < inner + 25)
                sleep_ms(1);
        inner = switches_so_far() - inner;
        counted = must_read(lease, 1) - counted;
        outer = switches_so_far() - outer;
        check_range(counted, inner, outer);
        check_equal(pmud_lease_is_inline(lease), board_is_inline);
}

static void preempt_the_reader(void *unused)
{
        move_to(0, nth_cpu(0));
        for (int i = 0; i < 200; i++)
                await_reader();
}

static void reads_a_million_times_without_a_system_call(void)
{
        struct pmud_lease *lease = must_open("cycles", 0);
        uint64_t last = 0, value = 0;

        move_to(0, nth_cpu(0));
        root_start(preempt_the_reader, NULL, 0);
        forbid_system_calls();
        for (long i = 0; root_is_busy() || i < 1000000; i++) {
                check_equal(i % 2 ? pmud_read(lease, &value) : pmud_read_one(lease, 0, &value), 0);
                check_range(value, last, last + FAR);
                last = value;
        }
        check_equal(pmud_read_ordered(lease, &value), 0);
        check(value >= last && last > 0);
}

static void survives_5000_migrations(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_NO_GUARD);
        /* read(2) has no instruction that a migration could make trap. */
        unsigned migrations = board_is_inline ? 5000 : 500;
        struct tally tally;

        root_start(force_migrations, &migrations, sizeof(migrations));
        if (board_is_inline)
                forbid_system_calls();
        tally = read_while_root_is_busy(lease);
        check_equal(tally.gaps, 0);
        check_equal(tally.busy, 0);
        note("%lu reads", tally.reads);
}

static void pins_its_thread(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_PIN);
        struct cpus allowed;

        check_equal(pmud_cpus_get_affinity(&allowed, 0), 0);
        check_equal(pmud_cpus_count(&allowed), 1);
        check_against_kernel(lease);
}

static void is_turned_away(void *lease)
{
        uint64_t value;

        check_equal(pmud_read_one(lease, 0, &value), -EPERM);
        check_equal(pmud_read(lease, &value), -EPERM);
        check_equal(pmud_write(lease, 0, 0), -EPERM);
        check_equal(pmud_stop(lease), -EPERM);
        check_equal(pmud_start(lease), -EPERM);
}

static void is_turned_away_and_closes(void *lease)
{
        is_turned_away(lease);
        pmud_lease_close(lease);
}

static void belongs_to_its_thread(void)
{
        struct pmud_lease *lease = must_open("cycles", 0);
        uint64_t before = must_read(lease, 0);

        in_thread(is_turned_away, lease);
        in_child(is_turned_away_and_closes, lease);
        check(must_read(lease, 0) > before);
        check_against_kernel(lease);
        check_equal(leases_held(), 1);
}

static void open_and_get_killed(void *unused)
{
        must_open("cycles", 0);
        check_equal(leases_held(), 1);
        raise(SIGKILL);
}

static void ends_with_a_killed_process(void)
{
        check_equal(signal_of(open_and_get_killed, NULL), SIGKILL);
        check_soon(leases_held() == 0);
}

static void open_and_return(void *lease)
{
        *(struct pmud_lease **)lease = must_open("cycles", 0);
        check_equal(leases_held(), 1);
}

static void ends_with_its_thread(void)
{
        struct pmud_lease *lease;

        in_thread(open_and_return, &lease);
        check_soon(leases_held() == 0);
        /* The next thread gets the same stack and thread pointer, and is still not the owner. */
        in_thread(is_turned_away, lease);
        pmud_lease_close(lease);
}

static void ask_for_the_parent(void *unused)
{
        struct frame frame = { 0 };
        int socket = wire_connect();

        check(wire_open(socket, "cycles", getppid(), &frame)->error);
        check_equal(frame.n_fds, 0);
        check_equal(leases_held(), 0);
        check(wire_open(socket, "cycles", gettid(), &frame)->grant);
}

static void is_refused_for_another_process(void)
{
        in_child(ask_for_the_parent, NULL);
}

static void has_no_counter_yet(void *unused)
{
        check_equal(odph_perf_counter_read(), -1);
        check_equal(odph_perf_counter_write(0), -1);
        check_equal(odph_perf_counter_close(), -1);
}

static void serves_opendataplane(void)
{
        uint64_t before;

        has_no_counter_yet(NULL);
        check_soon(odph_perf_counter_open() == 0); /* it has no timeout to lengthen */
        before = odph_perf_counter_read();
        spin(TURNS);
        check_range(odph_perf_counter_read() - before, board_is_exact ? SPIN_LENGTH * TURNS : 1, FAR);
        check_equal(odph_perf_counter_write(4 * FAR), 0);
        check_range(odph_perf_counter_read(), 4 * FAR, 5 * FAR);
        in_thread(has_no_counter_yet, NULL);
        check_equal(odph_perf_counter_close(), 0);
        has_no_counter_yet(NULL);
        check_soon(leases_held() == 0);
}

static void ticks_follow_the_clock(void)
{
        double ns_per_tick = (double)NS_PER_S / (double)pmud_ticks_hz();
        struct pmud_lease *lease = must_open("ticks", 0);
        uint64_t outer = clock_ns(CLOCK_MONOTONIC_RAW), ticks = pmud_ticks(), leased = must_read(lease, 0);
        uint64_t inner = clock_ns(CLOCK_MONOTONIC_RAW);

        sleep_ms(100);
        inner = clock_ns(CLOCK_MONOTONIC_RAW) - inner;
        leased = must_read(lease, 0) - leased;
        ticks = pmud_ticks() - ticks;
        outer = clock_ns(CLOCK_MONOTONIC_RAW) - outer;
        check_range((int64_t)((double)ticks * ns_per_tick), inner - inner / 100, outer + outer / 100);
        check_range((int64_t)((double)leased * ns_per_tick), inner - inner / 100, outer + outer / 100);
}

/* Waits for a reply that is no refusal. Meanwhile the daemon's main thread must not sleep in perf_event_open.
 */
static void watch_until_served(int socket, const char *syscall_path)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        char call[256];

        /* The file says "running", or starts with the number of the system call that the thread sleeps in. */
        while (poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, 1) == 0) {
                if (pmud_file_read(AT_FDCWD, syscall_path, call, sizeof(call)) < 0)
                        skip("this user may not see what the daemon waits for");
                check(strtol(call, NULL, 10) != SYS_perf_event_open);
        }

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check(reply && !reply->error);
}

/* That thread serves all users and samples the feeds. Linux 6.1 sleeps as a hardware event joins a leader. */
static void is_opened_without_holding_up_the_daemon(void)
{
        CLEANUP(pmud_frame_clear) struct frame status = { 0 };
        Pmud__Wire__Request dry_run = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Check events = PMUD__WIRE__CHECK__INIT;
        int socket = wire_connect();
        char path[64];

        events.events = "cycles";
        dry_run.body_case = PMUD__WIRE__REQUEST__BODY_CHECK;
        dry_run.check = &events;
        snprintf(path, sizeof(path), "/proc/%u/syscall", wire_status(socket, &status)->pid);
        /* Any kernel sleeps for the machine's first event on a thread, and the daemon may probe at the first.
         */
        must_open("task-clock", 0);
        pmud_lease_close(must_open("cycles", 0));

        for (int i = 0; i < 10; i++) {
                wire_send(socket, &dry_run, -1);
                watch_until_served(socket, path);
        }
        for (int i = 0; i < 10; i++) {
                wire_send_open(socket, "cycles", gettid());
                watch_until_served(socket, path);
        }
}

/* For Linux 6.1. The kernel also sleeps for the machine's first event on a thread, if it has had none for 1
 * s. */
static void first_open_and_probes_do_not_hold_up_a_new_daemon(void)
{
        Pmud__Wire__Request survey = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        char path[64];

        snprintf(path, sizeof(path), "/proc/%d/syscall", start_daemon(ADMIT_ALL));
        sleep_ms(1500);

        int socket = wire_connect();
        wire_send_open(socket, "cycles,instructions", gettid());
        watch_until_served(socket, path);

        query.topic = PMUD__WIRE__QUERY__TOPIC__CPUS;
        query.has_survey = query.survey = true;
        survey.body_case = PMUD__WIRE__REQUEST__BODY_QUERY;
        survey.query = &query;
        for (int i = 0; i < 5; i++) {
                wire_send(socket, &survey, -1);
                watch_until_served(socket, path);
        }
}

/* On Linux 6.1 the daemon sets such an open aside for a while. */
static void is_answered_in_order_or_given_up(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        int socket = wire_connect();
        unsigned connections = wire_status(socket, &frame)->connections;

        for (int i = 0; i < 10; i++) {
                CLEANUP(closep) int hasty = wire_connect();

                wire_send_open(hasty, "cycles", gettid());
                sleep_ms(i);
        }
        check_soon(wire_status(socket, &frame)->connections <= connections);

        wire_send_open(socket, "cycles", gettid());
        wire_send(socket, wire_status_request(), -1);
        check(wire_receive(socket, &frame)->has_challenge);
        check(wire_receive(socket, &frame)->status);
}

static const struct test_case cases[] = {
        CASE(says_how_it_is_read, 0),
        CASE(agrees_with_the_kernel, 0),
        CASE(agrees_with_the_kernel_by_read, INLINE),
        CASE(counts_a_loop_exactly, EXACT),
        CASE(counts_a_loop_split_across_cpus_exactly, EXACT | TWO_CPUS),
        CASE(writes_stops_and_starts, 0),
        CASE(writes_stops_and_starts_by_read, INLINE),
        CASE(counts_context_switches, 0),
        CASE(reads_a_million_times_without_a_system_call, INLINE),
        CASE(survives_5000_migrations, TWO_CPUS),
        CASE(pins_its_thread, TWO_CPUS),
        CASE(belongs_to_its_thread, 0),
        CASE(ends_with_a_killed_process, 0),
        CASE(ends_with_its_thread, 0),
        CASE(is_refused_for_another_process, 0),
        CASE(is_opened_without_holding_up_the_daemon, AS_ROOT),
        CASE(first_open_and_probes_do_not_hold_up_a_new_daemon, AS_ROOT | BY_NAME),
        CASE(is_answered_in_order_or_given_up, 0),
        CASE(serves_opendataplane, 0),
        CASE(ticks_follow_the_clock, 0),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
