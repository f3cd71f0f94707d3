#include <fcntl.h>

#include "base/util.h"
#include "daemon/kernel/hardware.h"

void watchdog_open(struct watchdog *watchdog)
{
        watchdog->on = open("/proc/sys/kernel/nmi_watchdog", O_RDONLY | O_CLOEXEC);
        watchdog->cpus = open("/proc/sys/kernel/watchdog_cpumask", O_RDONLY | O_CLOEXEC);
}

void watchdog_close(struct watchdog *watchdog)
{
        closep(&watchdog->on);
        closep(&watchdog->cpus);
}

void watchdog_read(const struct watchdog *watchdog, struct cpus *ret)
{
        char text[CPUS_TEXT_MAX];

        *ret = (struct cpus){ 0 };
        if (watchdog->on < 0 || pread(watchdog->on, text, 2, 0) <= 0 || text[0] == '0')
                return;

        ssize_t length = pread(watchdog->cpus, text, sizeof(text) - 1, 0);
        if (length > 0)
                text[length - 1] = '\0';
        /* In doubt it is everywhere: a counter too few is better than a lease that is pushed out. */
        if (length <= 0 || pmud_cpus_parse(ret, text) < 0)
                for (int cpu = 0; cpu < CPUS_MAX; cpu++)
                        pmud_cpus_add(ret, cpu);
}
