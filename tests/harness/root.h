/* What the root process (tasks.h) does to the machine for a case: it moves threads, and takes CPUs and
 * counters. */
#pragma once

#include "tests/harness/manual.h"
#include "tests/harness/tasks.h"

/* A task: moves the thread that started it between two CPUs, as often as its `unsigned` says. */
void force_migrations(void *count);

/* The CPU is in its old state again after the case. */
void set_cpu_online(int cpu, bool online);

/* An outsider pins CPU-wide counters, as another privileged tool would. A `cpu` of -1 is every CPU. */
void outsider_take(int cpu, unsigned count, uint32_t type, uint64_t config);
void outsider_leave(void);
