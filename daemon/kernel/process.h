/* Other processes and their threads, by their numbers in the daemon's PID namespace. */
#pragma once

#include <systemd/sd-event.h>

#include "base/error.h"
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

/* A client's children, which it may count as far as the kernel would let it do so without pmud. */

/* The child that `parent` knows as `number`. `nested` is as for thread_find(). It checks no right. */
int child_find(pid_t *ret, pid_t parent, pid_t number, bool nested, struct pmud_error *error);

/* -EACCES unless it is a child that `parent`, which runs as `uid`, may count: see tracing.h. */
int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error);

/* What /proc tells a daemon without CAP_SYS_PTRACE of a thread's privileges. */

/*
 * Opens the thread's folder. The fd stays with that thread, and never passes to one that gets its number.
 * -ESRCH if there is no such thread in that process, or /proc hides it.
 */
int credentials_open(pid_t pid, pid_t tid);
/* -ESRCH once the thread has ended. The caller clears `ret` in any case. */
int credentials_read(int folder, struct credentials *ret);
void credentials_clear(struct credentials *credentials);

/* Raises the limits on fds and locked memory as far as they go, and gives up CAP_SYS_ADMIN if CAP_PERFMON
 * does. */
void privilege_settle(void);

/*
 * A client can pass a socket that lingers for as long as it likes, hidden in another socket's queue, and its
 * last close is then the daemon's. A signal ends that wait, so one keeps coming while the daemon serves.
 * Under load this costs no system call for each request, and an idle daemon is not woken.
 */

/* Takes SIGALRM. Without this call, the other two do nothing. They enclose the serving of one request. */
void interrupt_open(void);
void interrupt_begin(void);
void interrupt_end(void);

/* The life page, on which the kernel marks the daemon's end, however that comes. All clients share it. */

/* Its fd, which stays this file's. The thread that calls first must be the daemon's last to end. */
int life_page_fd(struct pmud_error *error);
