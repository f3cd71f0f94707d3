/* The guard: a counter is switched off under its reader. */
#include <setjmp.h>
#include <signal.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"

static sigjmp_buf after_fault;
static volatile sig_atomic_t own_faults;
static volatile sig_atomic_t own_fault_code;

static void fault(void *unused)
{
        TRAP();
}

static void on_own_fault(int signal, siginfo_t *info, void *context)
{
        own_faults++;
        own_fault_code = info->si_code;
        siglongjmp(after_fault, 1);
}

static void switch_access_off_and_on(void *unused)
{
        for (int i = 0; i < 50; i++) {
                await_reader();
                root_set(access_switch(), "0");
                await_reader();
                root_set(access_switch(), "1");
                await_reader();
                move_to(reader_tid(), nth_cpu(i % 2)); /* access is back at the next schedule-in */
        }
}

/* Afterwards it counts as the kernel does, and has not run ahead of it. */
static struct tally read_through(struct pmud_lease *lease, void (*task)(void *))
{
        struct tally tally;
        uint64_t value;
        int fds[2];

        root_start(task, NULL, 0);
        tally = read_while_root_is_busy(lease);
        sleep_ms(1);
        check_range(read_when_back(lease, &value), 0, PMUD_GAP);
        check(value <= kernel_count(fds, find_perf_fds(fds, ARRAY_SIZE(fds))));
        check_against_kernel(lease);
        note("%lu reads, %lu gaps, %lu busy", tally.reads, tally.gaps, tally.busy);
        return tally;
}

static void survives_access_going_off_and_on(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_GUARD | PMUD_REQUIRE_INLINE);

        read_through(lease, switch_access_off_and_on);
        sleep_ms(200);
        must_read(lease, 0);
        forbid_system_calls();
        must_read(lease, 0);
}

static void read_with_access_off(void *flags)
{
        struct pmud_lease *lease = must_open("cycles", *(unsigned *)flags);
        uint64_t value;

        must_read(lease, 0);
        /* Nothing may schedule the reader in again, for on RISC-V that opens its counter once more. */
        move_to(0, nth_cpu(1));
        root_start(switch_access_off_and_on, NULL, 0);
        while (root_is_busy())
                check(pmud_read(lease, &value) != -EPERM);
}

static void dies_without_the_guard(void)
{
        unsigned flags = PMUD_NO_GUARD;

        check_equal(signal_of(read_with_access_off, &flags), TRAP_SIGNAL);
}

static void passes_on_the_programs_own_faults(void)
{
        struct sigaction own = { .sa_sigaction = on_own_fault, .sa_flags = SA_SIGINFO };
        struct pmud_lease *lease;

        check_call(sigaction(TRAP_SIGNAL, &own, NULL));
        lease = must_open("cycles", PMUD_GUARD | PMUD_REQUIRE_INLINE);
        if (sigsetjmp(after_fault, 1) == 0)
                fault(NULL);
        check(own_faults == 1 && own_fault_code > 0);
        if (sigsetjmp(after_fault, 1) == 0)
                raise(TRAP_SIGNAL);
        check(own_faults == 2 && own_fault_code == SI_TKILL);

        if (sigsetjmp(after_fault, 1) == 0)
                read_through(lease, switch_access_off_and_on);
        check_equal(own_faults, 2);
}

static void a_fault_with_no_handler_still_kills(void)
{
        must_open("cycles", PMUD_GUARD);
        check_equal(signal_of(fault, NULL), TRAP_SIGNAL);
}

/*
 * The eight general counters stay taken, and the last one comes and goes. They hold another event, because
 * QEMU counts each event on one general counter only. From another CPU, so that no rseq is aborted.
 */
static void evict_500_times(void *unused)
{
        struct perf_event_attr cycles = { .config = PERF_COUNT_HW_CPU_CYCLES, .pinned = 1 };

        move_to(0, nth_cpu(0));
        outsider_take(nth_cpu(1), 8, PERF_TYPE_HW_CACHE,
                      PERF_COUNT_HW_CACHE_DTLB | PERF_COUNT_HW_CACHE_RESULT_MISS << 16);
        for (int i = 0; i < 500; i++) {
                int fd;

                await_reader();
                check_call(fd = open_perf_event(&cycles, -1, nth_cpu(1), -1));
                await_reader();
                close(fd);
                await_reader();
        }
        outsider_leave();
}

/* The reader recovers at once, so that each of the 500 finds it counting. */
static void read_through_evictions(unsigned flags)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE | flags);
        uint64_t last = 0, value;
        unsigned gaps = 0;

        move_to(0, nth_cpu(1));
        root_start(evict_500_times, NULL, 0);
        while (root_is_busy()) {
                int r = pmud_read_one(lease, 0, &value);

                if (r == -EBUSY) {
                        pmud_lease_recover(lease);
                        continue;
                }
                check_range(r, 0, PMUD_GAP);
                check_range(value, last + (r == 0), last + (INT64_C(1) << 40));
                gaps += r == PMUD_GAP;
                last = value;
        }
        note("%u gaps", gaps);
        check(gaps >= 500);
        check_against_kernel(lease);
        pmud_lease_close(lease);
}

static void survives_500_evictions_by_default(void)
{
        read_through_evictions(0);
}

static void on_trap(int signal)
{
        pass();
}

static void evictions_trap_without_the_guard(void)
{
        signal(TRAP_SIGNAL, on_trap);
        for (int round = 0; round < 20; round++)
                read_through_evictions(PMUD_NO_GUARD);
        fail("it never trapped");
}

static const struct test_case cases[] = {
        CASE(survives_access_going_off_and_on, TWO_CPUS),
        CASE(dies_without_the_guard, TWO_CPUS),
        CASE(passes_on_the_programs_own_faults, TWO_CPUS),
        CASE(a_fault_with_no_handler_still_kills, 0),
        CASE(survives_500_evictions_by_default, TWO_CPUS | BY_NAME),
        CASE(evictions_trap_without_the_guard, TWO_CPUS | BY_NAME),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
