/*
 * Counters whose fds go to `pmuctl stat`. They are not pinned and not in the ledger, so they yield to leases
 * and feeds, and the kernel multiplexes them. In quotas and totals each holding counts as one lease.
 *
 *   command   pmuctl forks, and the child asks just before it execs the command. The counters start at that
 *             exec, and follow every child
 *   process   one thread of a process that is running already. The counters run from their opening
 *
 * Nothing in a stopped counter shows that it was stopped early. So the client also gets a control socket, on
 * which the daemon sends a byte before a revocation stops them. The holding ends when the client closes that.
 */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/array.h"
#include "daemon/kernel/process.h"
#include "daemon/threads/internal.h"

struct command {
        struct holding holding;
        struct pending *pending;  /* until the grant */
        sd_event_source *control; /* it owns the daemon's end of the control socket */
        int *counters;            /* the daemon's copies of their fds */
        size_t n_counters;
};

static struct command *command_of(struct holding *holding)
{
        return (struct command *)holding;
}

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

/* A missing folder is no failure yet, since a caller with the right `other-processes` needs none. */
static int open_folder(int *ret, pid_t pid, pid_t tid, struct pmud_error *error)
{
        int fd = credentials_open(pid, tid);

        *ret = fd < 0 ? -1 : fd;
        return fd >= 0 || fd == -ESRCH || fd == -EPERM || fd == -EACCES
                       ? 0
                       : pmud_fail_system(error, fd, "look for the process");
}

/*
 * The thread must be one that the caller may count, from now until the grant. Its folder in /proc, kept open,
 * shows that its number has not been reused. A leader that is opened first shows that there was no exec. Its
 * credentials are checked after that leader, and again at the grant.
 */
static int find_running_thread(struct pending *pending, const struct caller *caller,
                               const Pmud__Wire__Open *open, struct pmud_error *error)
{
        struct target *target = &pending->holding->target;

        if (open->nested || caller->pid == 0)
                return tracing_fail_nested(error);
        if (!open->command)
                return pmud_fail(error, -EINVAL, "protocol",
                                 "a running process is counted as a command is; ask through pmuctl");
        target->pid = (pid_t)open->running->pid;
        target->tid = (pid_t)open->running->tid;

        /* The first check keeps even the leader off a thread that the caller may not count. */
        int r = open_folder(&pending->target_folder, target->pid, target->tid, error)
                        ?: open_folder(&pending->caller_folder, caller->pid, caller->pid, error)
                        ?: check_credentials(pending, caller, error);
        if (r < 0)
                return r;
        if ((r = leaders_add(&pending->leaders, target->tid, false)) < 0)
                return perf_fail(error, r, open->events, "the kernel");
        return leaders_map_first(&pending->leaders, error) ?: check_credentials(pending, caller, error);
}

static int open_command(struct holding *holding, struct exchange *exchange)
{
        struct pending *pending = command_of(holding)->pending = pending_new(holding);
        const Pmud__Wire__Open *open = exchange->request->open;
        struct pmud_error *error = &exchange->error;
        int r = pending ? policy_require(exchange->caller.rights, RIGHT_LEASE, NULL, error)
                        : pmud_fail_memory(error);

        if (r < 0)
                return r;
        pending->inherit = !open->running || open->running->inherit;
        r = open->running ? find_running_thread(pending, &exchange->caller, open, error)
                          : thread_find(&holding->target.tid, holding->pid, open->tid, open->nested, error);
        return r < 0 ? r : pending_open(pending, exchange, NULL);
}

/* Checks that the thread is still one that the caller may count. */
static int confirm_thread(const struct pending *pending, const struct caller *caller,
                          struct pmud_error *error)
{
        const struct holding *holding = pending->holding;
        const struct target *target = &holding->target;
        int r = holding->kind == &process_kind ? check_credentials(pending, caller, error) : 0;

        /* This comes second, so that it also proves the credentials to be those of the program that is
         * counted. */
        if (r < 0 || !leaders_thread_is_over(&pending->leaders, target->pid ?: holding->pid, target->tid))
                return r;
        if (holding->kind == &command_kind)
                return fail_thread_gone(error);
        return pmud_fail(error, -EAGAIN, "changed",
                         "thread %d has ended or called exec since it was asked for; ask again", target->tid);
}

/* Takes the fd if it succeeds. */
static int keep_counter(struct command *command, int *fd)
{
        int *kept = APPEND(command->counters, command->n_counters);

        if (!kept)
                return -ENOMEM;
        *kept = take_fd(fd);
        return 0;
}

static int copy_counters(struct command *command, const struct pending *pending)
{
        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++) {
                        if (pending->parts[counter][group] < 0)
                                continue;

                        CLEANUP(closep) int copy = fcntl(pending->parts[counter][group], F_DUPFD_CLOEXEC, 0);
                        int r = copy < 0 ? -errno : keep_counter(command, &copy);
                        if (r < 0)
                                return r;
                }
        return 0;
}

static void stop_counters(const struct command *command)
{
        for (size_t i = 0; i < command->n_counters; i++)
                ioctl(command->counters[i], PERF_EVENT_IOC_DISABLE, 0);
}

static int on_end(sd_event_source *source, int fd, uint32_t events, void *command)
{
        stop_counters(command);
        holding_end(command);
        return 0;
}

/* Takes the fd if it succeeds. From then on the holding ends by itself. */
static int watch_control_socket(struct command *command, int *fd)
{
        /*
         * The socket is shut down for reading and so always polls as readable. Only its hang-up is waited
         * for. Edge-triggered, or each turn of the loop would poll again all sockets that have hung up
         * together.
         */
        int r = sd_event_add_io(command->holding.broker->loop, &command->control, *fd, EPOLLET, on_end,
                                command);

        if (r < 0)
                return r;
        take_fd(fd);
        sd_event_source_set_io_fd_own(command->control, true);
        /* Ahead of requests, so that a script's next command finds the quota free. */
        sd_event_source_set_priority(command->control, SD_EVENT_PRIORITY_NORMAL - 1);
        return 0;
}

/* Sets `theirs` to the client's end. */
static int open_control_socket(struct command *command, int *theirs)
{
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;

        CLEANUP(closep) int ours = ends[0];
        *theirs = ends[1];
        /* The client may send nothing: closing an fd that it had left in the queue could block. */
        return shutdown(ours, SHUT_RD) < 0 ? -errno : watch_control_socket(command, &ours);
}

static int grant_command(struct holding *holding, struct exchange *exchange)
{
        struct command *command = command_of(holding);
        Pmud__Wire__Grant *grant = &exchange->grant;
        CLEANUP(closep) int theirs = -1;
        int r = confirm_thread(command->pending, &exchange->caller, &exchange->error);

        if (r < 0)
                return r;
        if ((r = copy_counters(command, command->pending) ?: open_control_socket(command, &theirs)) < 0)
                return pmud_fail_system(&exchange->error, r, "keep track of the command");
        if (!(grant->has_counters =
                      description_copy(holding->description, &grant->counters, &exchange->arena)))
                return pmud_fail_memory(&exchange->error);

        /* Counters beyond a record's fds go on counting after a restart, but cannot be stopped then. */
        int fds[STORE_FDS_MAX] = { sd_event_source_get_io_fd(command->control) };
        size_t n_fds = 1;
        for (size_t i = 0; i < command->n_counters && n_fds < STORE_FDS_MAX; i++)
                fds[n_fds++] = command->counters[i];
        holding_save(holding, fds, n_fds);

        exchange_add_fd(exchange, take_fd(&theirs));
        pending_hand_over(take_pointer(&command->pending), exchange);
        return 0;
}

static int revoke_command(struct holding *holding, struct pmud_error *error)
{
        struct command *command = command_of(holding);

        if (send(sd_event_source_get_io_fd(command->control), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
            errno != EPIPE)
                return pmud_fail_system(error, -errno, "tell the command's client");
        stop_counters(command);
        return 0;
}

/* This leaves the counters running, since a daemon that exits clears its holdings too. */
static void clear_command(struct holding *holding)
{
        struct command *command = command_of(holding);

        pending_free(command->pending);
        sd_event_source_disable_unref(command->control);
        while (command->n_counters > 0)
                close(command->counters[--command->n_counters]);
        free(command->counters);
}

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        char note[32];

        row->state = "running";
        if (!holding->target.pid)
                return;
        snprintf(note, sizeof(note), "it counts process %d", holding->target.pid);
        row->note = message_text(arena, note);
}

static bool restore(struct holding *holding, const Pmud__State__Record *record, struct saved_entry *entry)
{
        struct command *command = command_of(holding);

        for (size_t i = 1; i < entry->n_fds; i++)
                keep_counter(command, &entry->fds[i]);
        return entry->n_fds > 0 && watch_control_socket(command, &entry->fds[0]) == 0;
}

#define KIND(kind_name, kind_target)                                                          \
        {                                                                                     \
                .name = (kind_name), .size = sizeof(struct command), .target = (kind_target), \
                .resource = RESOURCE_LEASES, .needs_challenge = true, .open = open_command,   \
                .grant = grant_command, .revoke = revoke_command, .clear = clear_command,     \
                .describe = describe, .restore = restore,                                     \
        }

const struct holding_kind command_kind = KIND("command", TARGET_COMMAND);
const struct holding_kind process_kind = KIND("process", TARGET_PROCESS);
