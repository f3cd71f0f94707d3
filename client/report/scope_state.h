/* How a process's scopes fare, from the note that proto/scope_note.h describes. */
#pragma once

#include "base/error.h"

/*
 * Fills `ret` with the outcome of the process's last try to attach. Its code is 0 if that worked, and then
 * its message is the daemon's socket. -ENODATA if no scope has run; else an errno from /proc.
 */
int scope_state_read(pid_t pid, struct pmud_error *ret);
