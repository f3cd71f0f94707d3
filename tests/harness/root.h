/* What a case asks of the root process beside it. Checks work in there too. */
#pragma once

#include "tests/harness/harness.h"
#include "tests/harness/manual.h"

/* Runs `task` there on a copy of the argument, and copies that back. */
void as_root(void (*task)(void *), void *argument, size_t size);

/*
 * The same, while the case goes on:
 *
 *      root_start(force_migrations, &n, sizeof(n));
 *      while (root_is_busy())
 *              read...
 */
void root_start(void (*task)(void *), const void *argument, size_t size);
bool root_is_busy(void); /* no system call */

/* For a task: waits until the case has been through the body of that loop once more. */
void await_reader(void);
pid_t reader_tid(void);

/* A task: moves the thread that started it between two CPUs, as often as its `unsigned` says. */
void force_migrations(void *count);

/* These work in a case and in a task. */

/* Writes a file in /proc or /sys. Its old value is back after the case. */
void root_set(const char *path, const char *value);
void set_cpu_online(int cpu, bool online);
const char *root_output_of(const char *command);

/* An outsider pins CPU-wide counters, as another privileged tool would. A `cpu` of -1 is every CPU. */
void outsider_take(int cpu, unsigned count, uint32_t type, uint64_t config);
void outsider_leave(void);
