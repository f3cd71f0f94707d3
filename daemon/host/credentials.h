/* What /proc tells a daemon without CAP_SYS_PTRACE of a thread's privileges. */
#pragma once

#include "daemon/policy/tracing.h"

/*
 * Opens the thread's folder. The fd stays with that thread, and never passes to one that gets its number.
 * -ESRCH if there is no such thread in that process, or /proc hides it.
 */
int credentials_open(pid_t pid, pid_t tid);
/* -ESRCH once the thread has ended. The caller clears `ret` in any case. */
int credentials_read(int folder, struct credentials *ret);
void credentials_clear(struct credentials *credentials);
