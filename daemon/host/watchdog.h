/* Where the kernel's NMI watchdog runs. Root can switch it, or move it off some CPUs, at any time. */
#pragma once

#include "base/cpus.h"

/* Its two files in /proc stay open, because every request looks at them. */
struct watchdog {
        int on, cpus;
};

void watchdog_open(struct watchdog *watchdog);
void watchdog_close(struct watchdog *watchdog);
/* Empty while it is off, and in a kernel without one. */
void watchdog_read(const struct watchdog *watchdog, struct cpus *ret);
