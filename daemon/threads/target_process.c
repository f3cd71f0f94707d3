/*
 * A thread of a process that is running already, for `pmuctl stat -p`. Once granted, its counters are held as
 * a command's are (target_command.h), and each thread is one holding.
 *
 * The counters run from their opening, so the thread must be one that the caller may count from then until
 * the grant. Its folder in /proc, kept open, shows that the number has not passed to another. A leader that
 * is opened first shows that there was no exec. Its credentials are checked after that leader, and again at
 * the answer.
 */
#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"
#include "daemon/threads/pending.h"
#include "daemon/threads/target_command.h"

static int fail_no_thread(const struct target *target, struct pmud_error *error)
{
        return pmud_fail(error, -ESRCH, "no-thread", "process %d has no thread %d; name a live one",
                         target->pid, target->tid);
}

static int check_credentials(const struct pending *pending, const struct caller *caller,
                             struct pmud_error *error)
{
        CLEANUP(credentials_clear) struct credentials ours = { 0 };
        CLEANUP(credentials_clear) struct credentials theirs = { 0 };
        const struct target *target = &pending->holding->target;

        if (caller->rights & RIGHT(OTHER_PROCESSES))
                return thread_belongs(target->pid, target->tid) ? 0 : fail_no_thread(target, error);
        if (pending->target_folder < 0 || pending->caller_folder < 0)
                return thread_belongs(target->pid, target->tid)
                               ? pmud_fail(
                                         error, -EOPNOTSUPP, "hidden-process",
                                         "pmud cannot see process %d in /proc, and so cannot tell whose it is; "
                                         "exempt pmud from hidepid= and ProtectProc=, or count it with sudo",
                                         target->pid)
                               : fail_no_thread(target, error);

        int r = credentials_read(pending->caller_folder, &ours)
                        ?: credentials_read(pending->target_folder, &theirs);
        if (r < 0)
                return r == -ESRCH ? fail_no_thread(target, error)
                                   : pmud_fail_system(error, r, "learn whose the process is");
        return tracing_check(caller->uid, &ours, &theirs, target->pid, error);
}

/* A folder that is not there is no failure yet: a caller with the right needs none. */
static int open_folder(int *ret, pid_t pid, pid_t tid, struct pmud_error *error)
{
        int fd = credentials_open(pid, tid);

        *ret = fd < 0 ? -1 : fd;
        return fd >= 0 || fd == -ESRCH || fd == -EPERM || fd == -EACCES
                       ? 0
                       : pmud_fail_system(error, fd, "look for the process");
}

static int find_thread(struct pending *pending, const struct caller *caller, const Pmud__Wire__Open *open,
                       struct pmud_error *error)
{
        struct target *target = &pending->holding->target;

        if (open->nested || caller->pid == 0)
                return tracing_fail_nested(error);
        if (!open->command || !open->line)
                return pmud_fail(
                        error, -EINVAL, "protocol",
                        "a running process is counted as a command is, with a line; ask through pmuctl");
        target->pid = (pid_t)open->running->pid;
        target->tid = (pid_t)open->running->tid;

        /* The first check keeps even the leader off a thread that the caller may not count. */
        int r = open_folder(&pending->target_folder, target->pid, target->tid, error)
                        ?: open_folder(&pending->caller_folder, caller->pid, caller->pid, error)
                        ?: check_credentials(pending, caller, error);
        if (r < 0)
                return r;
        if ((r = leaders_add(&pending->witness, target->tid, false)) < 0)
                return perf_fail(error, r, open->events, "the kernel");
        return leaders_map_first(&pending->witness, error) ?: check_credentials(pending, caller, error);
}

static int confirm_thread(struct pending *pending, const struct caller *caller, struct pmud_error *error)
{
        const struct target *target = &pending->holding->target;
        int r = check_credentials(pending, caller, error);

        /* Only now, so that it also proves the credentials to be those of the program that is counted. */
        if (r == 0 && leaders_thread_is_over(&pending->witness, target->pid, target->tid))
                return pmud_fail(error, -EAGAIN, "changed",
                                 "thread %d has ended or called exec since it was asked for; ask again",
                                 target->tid);
        return r;
}

static int grant_process(struct pending *pending, int *fd, struct ties *ties, Pmud__Wire__Grant *grant,
                         struct frame *reply, struct pmud_error *error)
{
        PUT(grant, running, true);
        return command_grant(pending, grant, reply, error);
}

static void count_alone(struct perf_event_attr *attr)
{
        attr->disabled = attr->inherit = 0;
}

static void count_with_offspring(struct perf_event_attr *attr)
{
        attr->disabled = 0;
        attr->inherit = 1;
}

#define STEPS(adjust_step)                                                                                  \
        {                                                                                                   \
                TARGET_PROCESS, &process_kind, PMUD_NO_INLINE, .adjust = (adjust_step),                     \
                                                               .grant = grant_process, .find = find_thread, \
                                                               .confirm = confirm_thread                    \
        }

const struct target_steps process_steps = STEPS(count_with_offspring), lone_thread_steps = STEPS(count_alone);
