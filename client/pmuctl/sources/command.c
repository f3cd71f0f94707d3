/* A command as the target: its own counters, a feed for the sockets' events, and the time base. */
#include "client/pmuctl/sources/counters.h"
#include "client/pmuctl/verb.h"

struct command {
        struct command_counters counters;
        struct feed_delta sockets;
        bool detached; /* by the kernel, at the exec */
        bool revoked;
};

static int open_command(void *self, struct stat_run *run, struct pmud_error *error)
{
        struct command *command = self;

        command->detached = exec_detaches_counters(run->options->command[0]);

        int r = command_counters_open(&command->counters, &run->child, run->options, run->events, error);
        return r < 0 ? r : sockets_open(&command->sockets, &command->counters, run, error);
}

/* The exit code is the command's by now, so a failure costs only the numbers that it touches. */
static int read_command(void *self, const struct stat_run *run, struct report *report,
                        struct pmud_error *error)
{
        struct command *command = self;
        const char *name = run->options->command[0];
        struct count counts[PMUD_MAX_EVENTS] = { 0 };

        if (run->is_over)
                command_counters_stop(&command->counters);

        int r = command_counters_read(&command->counters, counts, run->is_over, error);
        if (r < 0)
                return r;
        if (!command->revoked && command_counters_were_revoked(&command->counters)) {
                command->revoked = true;
                say("the counters were revoked before %s ended; pmud's log says by whom", name);
        }
        sockets_advance(&command->sockets);
        if (command->detached && run->is_over)
                say("%s is not counted: the kernel detaches counters from a program that is setuid, setgid, "
                    "unreadable or has capabilities; run pmuctl as the user that it becomes",
                    name);
        return add_rows(report, &(struct target){ TARGET_COMMAND }, &command->counters,
                        command->detached || command->revoked ? NULL : counts, &command->sockets, run, error);
}

static void close_command(void *self)
{
        struct command *command = self;

        pmud_frame_clear(&command->counters.frame);
        feed_delta_close(&command->sockets);
}

const struct stat_target stat_command = {
        .software_events = "task-clock,page-faults",
        .forks_command = true,
        .size = sizeof(struct command),
        .open = open_command,
        .read = read_command,
        .close = close_command,
};
