/* The check of the TSC, against a kernel's clock that the cases bend. */
#include <stdarg.h>
#include <sys/syscall.h>

#include "daemon/kernel/time_base.h"
#include "tests/harness/harness.h"

#define SYSTEM_CALL_NS 100000

static double clock_speed = 1; /* of CLOCK_MONOTONIC_RAW, against the real one */
static double clock_shift_ns;
static uint64_t suspended_ns;
static bool has_vdso = true;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_clock_gettime(clockid_t clock, struct timespec *ret);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);
long __real_syscall(long number, ...);
long __wrap_syscall(long number, ...);

static uint64_t real_ns(clockid_t clock)
{
        struct timespec now;

        __real_clock_gettime(clock, &now);
        return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void enter_kernel(void)
{
        for (uint64_t start = real_ns(CLOCK_MONOTONIC); real_ns(CLOCK_MONOTONIC) - start < SYSTEM_CALL_NS;)
                ;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
        if (!has_vdso)
                enter_kernel();

        uint64_t now = real_ns(clock);
        if (clock == CLOCK_MONOTONIC_RAW)
                now = (uint64_t)((double)now * clock_speed + clock_shift_ns);
        if (clock == CLOCK_BOOTTIME)
                now += suspended_ns;
        *ret = (struct timespec){ (time_t)(now / NS_PER_S), (long)(now % NS_PER_S) };
        return 0;
}

/* The harness makes other calls, none with more than three arguments. */
long __wrap_syscall(long number, ...)
{
        long arguments[3];
        va_list list;

        if (number == SYS_clock_gettime) {
                enter_kernel();
                return 0;
        }
        va_start(list, number);
        for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
                arguments[i] = va_arg(list, long);
        va_end(list);
        return __real_syscall(number, arguments[0], arguments[1], arguments[2]);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static struct time_base base;

static enum ticks_fault check_later(const char *clocksource)
{
        sleep_ms(20);
        return time_base_check(&base, clocksource);
}

static void start_in_a_guest(void)
{
        if (!pmud_arch.ticks_may_vary)
                skip("this architecture has no TSC");
        check_equal(check_later("kvm-clock"), TICKS_SOUND);
        check_equal(check_later("kvm-clock"), TICKS_SOUND);
}

static void test_a_hypervisors_clock_that_takes_a_system_call_is_unstable(void)
{
        has_vdso = false;
        check_equal(check_later("kvm-clock"), TICKS_UNSTABLE);
        check_equal(check_later("hpet"), TICKS_UNSTABLE);
        has_vdso = true;
        check_equal(check_later("kvm-clock"), TICKS_SOUND);
        check_equal(check_later("tsc"), TICKS_SOUND);
}

static void test_a_new_rate_is_told_once_and_measured(void)
{
        double before_hz = (double)pmud_ticks_hz();

        /* From here on the TSC is 25% faster by the kernel's clock, which does not jump. */
        clock_speed = 0.8;
        clock_shift_ns = 0.2 * (double)real_ns(CLOCK_MONOTONIC_RAW);
        check_equal(check_later("kvm-clock"), TICKS_CHANGED);
        check_range((int64_t)(100 * (double)pmud_ticks_hz() / before_hz), 124, 125);
        check(time_base_rates_differ(pmud_ticks_hz(), (uint64_t)before_hz));
        check_equal(check_later("kvm-clock"), TICKS_SOUND);
}

static void test_a_jump_is_told_unless_the_machine_was_suspended(void)
{
        clock_shift_ns = 60e9;
        check_equal(check_later("kvm-clock"), TICKS_CHANGED);
        check_equal(check_later("kvm-clock"), TICKS_SOUND);
        clock_shift_ns = 120e9;
        suspended_ns = 60 * NS_PER_S;
        check_equal(check_later("kvm-clock"), TICKS_SOUND);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE_WITH(test_a_hypervisors_clock_that_takes_a_system_call_is_unstable,
                               start_in_a_guest, NULL),
                UNIT_CASE_WITH(test_a_new_rate_is_told_once_and_measured, start_in_a_guest, NULL),
                UNIT_CASE_WITH(test_a_jump_is_told_unless_the_machine_was_suspended, start_in_a_guest, NULL),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
