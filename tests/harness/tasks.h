/*
 * A case has no privileges, so it hands what needs them to the root process that waits beside it. A task is a
 * function that runs in that process. Checks work in a task too.
 */
#pragma once

#include "tests/harness/harness.h"

/* Runs `task` on a copy of the argument, waits for its end, and copies the argument back. */
void as_root(void (*task)(void *), void *argument, size_t size);

/*
 * Starts a task, while the case goes on. The thread that runs this loop is called the reader:
 *
 *      root_start(force_migrations, &n, sizeof(n));
 *      while (root_is_busy())
 *              read...
 */
void root_start(void (*task)(void *), const void *argument, size_t size);
bool root_is_busy(void); /* makes no system call */

/* For a task: waits until the reader has been through the body of its loop once more. */
void await_reader(void);
pid_t reader_tid(void);

/* The calls below work in a case and in a task. */

/* Writes a file in /proc or /sys. Its old value is back after the case. */
void root_set(const char *path, const char *value);
/* Runs a shell command as root, like output_of(). */
const char *root_output_of(const char *command);
