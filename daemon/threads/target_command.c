#include <fcntl.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/array.h"
#include "daemon/store/save.h"
#include "daemon/threads/pending.h"
#include "daemon/threads/target_command.h"

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        char note[32];

        row->state = "running";
        if (!holding->target.pid)
                return;
        snprintf(note, sizeof(note), "it counts process %d", holding->target.pid);
        row->note = message_text(arena, note);
}

static void stop_counters(const struct command *command)
{
        for (size_t i = 0; i < command->n_counters; i++)
                ioctl(command->counters[i], PERF_EVENT_IOC_DISABLE, 0);
}

static int revoke_command(struct holding *holding, struct pmud_error *error)
{
        struct command *command = command_of(holding);

        if (!command->has_line)
                return pmud_fail(
                        error, -EOPNOTSUPP, "not-revocable",
                        "the client of command %" PRIu64 " would not hear of a revocation, "
                        "and would show a part of the count as the whole; end the command with `kill %d`",
                        holding->id, holding->pid);
        if (send(command->end_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno != EPIPE)
                return pmud_fail_system(error, -errno, "tell the command's client");
        stop_counters(command);
        return 0;
}

/* This leaves the counters running, since a daemon that exits clears its holdings too. */
static void clear_command(struct holding *holding)
{
        struct command *command = command_of(holding);

        sd_event_source_disable_unref(command->end);
        while (command->n_counters > 0)
                close(command->counters[--command->n_counters]);
        free(command->counters);
}

const struct holding_kind command_kind = { "command", sizeof(struct command), describe, revoke_command,
                                           clear_command };
const struct holding_kind process_kind = { "process", sizeof(struct command), describe, revoke_command,
                                           clear_command };

int command_keep_counter(struct command *command, int *fd)
{
        int *kept = APPEND(command->counters, command->n_counters);

        if (!kept)
                return -ENOMEM;
        *kept = take_fd(fd);
        return 0;
}

static int on_end(sd_event_source *source, int fd, uint32_t events, void *command)
{
        stop_counters(command);
        holding_end(command);
        return 0;
}

int command_watch(struct command *command, int *end_fd)
{
        /* A line always polls as readable, so only its hang-up is waited for. */
        int r = sd_event_add_io(command->holding.broker->loop, &command->end, *end_fd,
                                command->has_line ? 0 : EPOLLIN, on_end, command);

        if (r < 0)
                return r;
        sd_event_source_set_io_fd_own(command->end, true);
        /* Ahead of requests, so that a script's next command finds the quota free. */
        sd_event_source_set_priority(command->end, SD_EVENT_PRIORITY_NORMAL - 1);
        command->end_fd = take_fd(end_fd);
        return 0;
}

static int watch_process(struct command *command)
{
        CLEANUP(closep) int pidfd = (int)syscall(SYS_pidfd_open, command->holding.pid, 0);

        return pidfd < 0 ? -errno : command_watch(command, &pidfd);
}

/* Sets `theirs` to the client's end. */
static int open_line(struct command *command, int *theirs)
{
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;

        CLEANUP(closep) int ours = ends[0];
        *theirs = ends[1];
        command->has_line = true;
        /* The client may send nothing: closing an fd that it had left in the queue could block. */
        return shutdown(ours, SHUT_RD) < 0 ? -errno : command_watch(command, &ours);
}

static int copy_counters(struct command *command, const struct pending *pending)
{
        for (unsigned counter = 0; counter < PMUD_MAX_EVENTS; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++) {
                        if (pending->parts[counter][group] < 0)
                                continue;

                        CLEANUP(closep) int copy = fcntl(pending->parts[counter][group], F_DUPFD_CLOEXEC, 0);
                        int r = copy < 0 ? -errno : command_keep_counter(command, &copy);
                        if (r < 0)
                                return r;
                }
        return 0;
}

int command_grant(struct pending *pending, Pmud__Wire__Grant *grant, struct frame *reply,
                  struct pmud_error *error)
{
        struct command *command = command_of(pending->holding);
        struct holding *holding = &command->holding;
        CLEANUP(closep) int line = -1;
        int r = pending->wants_line ? copy_counters(command, pending) ?: open_line(command, &line)
                                    : watch_process(command);

        /* Only now, so that it also proves the pidfd to be of the process that asked. */
        if (!holding->target.pid &&
            leaders_thread_is_over(&pending->leaders, holding->pid, holding->target.tid))
                return pending_fail_thread_gone(error);
        if (r < 0)
                return pmud_fail_system(error, r, "keep track of the command");
        if (!(grant->has_counters = description_copy(pending->holding->description, &grant->counters, reply)))
                return pmud_fail_memory(error);
        save_command(command);
        holding_grant(holding, pending->events);

        PUT(grant, id, holding->id);
        PUT(grant, token, holding->token);
        if (command->has_line) {
                PUT(grant, line, true);
                reply->fds[reply->n_fds++] = take_fd(&line);
        }
        pending->holding = NULL;
        return 0;
}

static int grant_command(struct pending *pending, int *fd, struct ties *ties, Pmud__Wire__Grant *grant,
                         struct frame *reply, struct pmud_error *error)
{
        return command_grant(pending, grant, reply, error);
}

static void start_at_exec(struct perf_event_attr *attr)
{
        attr->disabled = attr->inherit = attr->enable_on_exec = 1;
}

const struct target_steps command_steps = {
        TARGET_COMMAND, &command_kind, PMUD_NO_INLINE, .adjust = start_at_exec, .grant = grant_command,
};
