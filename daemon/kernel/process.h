/* Processes: the clients, by their numbers in the daemon's PID namespace, and the daemon's own. */
#pragma once

#include <systemd/sd-event.h>

#include "base/cpus.h"
#include "base/error.h"
#include "daemon/policy/policy.h"

bool thread_belongs(pid_t pid, pid_t tid);

/*
 * Finds the thread of `pid` that has the number `own_tid` in its own PID namespace. `nested` says that this
 * namespace is below the daemon's.
 */
int thread_find(pid_t *ret, pid_t pid, uint32_t own_tid, bool nested, struct pmud_error *error);

/* The refusal of a process that has no pid in the daemon's PID namespace. */
int fail_outside_namespace(struct pmud_error *error);

/* From /proc/PID/stat. */
struct process_stat {
        char name[16];
        pid_t parent;
        bool is_fork;               /* it has not called exec since it was forked */
        bool has_ended;             /* its main thread, that is */
        uint64_t started_ns, stack; /* by CLOCK_BOOTTIME; and the stack's address, or 0 if that is hidden */
};

int process_read_stat(pid_t pid, struct process_stat *ret);
/* Its main thread, or another if that has ended and so shows little in /proc. 0 if there is none. */
pid_t process_find_live_thread(pid_t pid);
/* The CPUs on which any of its threads may run. */
void process_get_affinities(pid_t pid, struct cpus *ret);
/* How many seccomp filters the thread has. Negative if that is unknown, or if it is in strict mode. */
int thread_count_filters(pid_t pid, pid_t tid);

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

/* The child that `parent` knows as `number`. `nested` is as for thread_find(). It checks no right. */
int child_find(pid_t *ret, pid_t parent, pid_t number, bool nested, struct pmud_error *error);

/*
 * -EACCES unless `parent`, which runs as `uid`, could count that child without pmud: see
 * tracing_allows_child().
 */
int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error);

/*
 * Opens the thread's folder in /proc. The fd keeps referring to that thread, even if its number is used
 * again. -ESRCH if there is no such thread in that process, or /proc hides it.
 */
int credentials_open(pid_t pid, pid_t tid);
/*
 * Reads its privileges, without CAP_SYS_PTRACE. -ESRCH once it has ended. The caller clears `ret` in any
 * case.
 */
int credentials_read(int folder, struct credentials *ret);
void credentials_clear(struct credentials *credentials);

/* Raises the daemon's limits on fds and locked memory, and drops CAP_SYS_ADMIN if CAP_PERFMON is enough. */
void privilege_set_up(void);

/*
 * A client can pass a socket with a long SO_LINGER, hidden in another socket's queue, and the daemon would
 * then block in its last close. A signal ends that wait. So between interrupt_begin() and interrupt_end(),
 * which enclose the serving of a request, SIGALRM comes periodically. Under load this costs no system call
 * for each request, and an idle daemon is not woken. Until interrupt_open() has installed the handler, the
 * other two do nothing.
 */
void interrupt_open(void);
void interrupt_begin(void);
void interrupt_end(void);

/* A timer that fires once each time that it is started. It is not started yet. */
int timer_add(sd_event *loop, sd_event_source **ret, sd_event_time_handler_t handler, void *context);
/* A timer that has been started already keeps its time. */
void timer_start(sd_event_source *timer, uint64_t delay_ns);
