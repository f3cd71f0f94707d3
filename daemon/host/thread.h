/* Other processes and their threads, by their numbers in the daemon's PID namespace. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/policy/policy.h"

bool thread_belongs(pid_t pid, pid_t tid);

/* The thread of `pid` that calls itself `own_tid`. `nested` says that its PID namespace is below ours. */
int thread_find(pid_t *ret, pid_t pid, uint32_t own_tid, bool nested, struct pmud_error *error);

/* The last number on a line of /proc/TID/status, such as "PPid". */
int thread_status(pid_t tid, const char *key, long *value);

/* Whether the thread surely started after that time on CLOCK_BOOTTIME. */
bool thread_started_after(pid_t tid, uint64_t boot_ns);

int thread_uids(pid_t tid, uid_t *real, uid_t *effective);

/* Finds a thread's process, and its credentials as for a connection. The caller frees the groups. */
int thread_identity(pid_t tid, struct identity *ret);

/* Calls `handler` once the process has ended. */
int process_watch(sd_event *loop, sd_event_source **ret, pid_t pid, sd_event_io_handler_t handler,
                  void *context);
