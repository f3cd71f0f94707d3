/*
 * Asks the kernel, without pmud, whether this user can count cycles. Exits with 0 if so. If the hardware is
 * absent or the kernel gives this user nothing, it prints why and exits with 77. Any other error is a
 * failure.
 */
#include <err.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXIT_SKIP 77

static bool opens(bool user_mode_only)
{
        struct perf_event_attr attr = {
                .size = sizeof(attr),
                .type = PERF_TYPE_HARDWARE,
                .config = PERF_COUNT_HW_CPU_CYCLES,
                .exclude_kernel = user_mode_only,
        };

        return syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) >= 0;
}

int main(void)
{
        /* A PMU with no mode filter refuses the first try. */
        if (opens(true) || ((errno == EINVAL || errno == EOPNOTSUPP) && opens(false)))
                return 0;
        if (errno == ENOENT || errno == ENODEV || errno == EOPNOTSUPP || errno == ENOSYS)
                puts("the kernel has no PMU that counts cycles");
        else if (errno == EACCES || errno == EPERM)
                puts("the kernel does not let this user count cycles");
        else
                err(1, "perf_event_open");
        return EXIT_SKIP;
}
