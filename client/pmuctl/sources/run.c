#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "client/pmuctl/interval.h"
#include "client/pmuctl/sources/run.h"

struct session {
        const struct stat_target *target;
        void *self;
        struct stat_run run;
        int signals; /* without a command: a signalfd for Ctrl-C and its kin */
        uint64_t start_ns, read_ns, read_ticks;
};

static void session_clear(struct session *session)
{
        child_clear(&session->run.child);
        if (session->self)
                session->target->close(session->self);
        free(session->self);
        closep(&session->signals);
}

/* They stay blocked, so that a second Ctrl-C does not cut the report short. */
static int catch_signals(struct session *session, struct pmud_error *error)
{
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGHUP);
        sigaddset(&set, SIGINT);
        sigaddset(&set, SIGTERM);
        sigprocmask(SIG_BLOCK, &set, NULL);
        session->signals = signalfd(-1, &set, SFD_CLOEXEC);
        return session->signals < 0 ? pmud_fail_system(error, -errno, "wait for Ctrl-C") : 0;
}

static int session_open(struct session *session, struct pmud_error *error)
{
        const struct stat_target *target = session->target;
        char **command = session->run.options->command;
        int r = 0;

        if (command && !target->forks_command)
                r = child_fork(&session->run.child, command, NULL, NULL, error);
        if (r < 0)
                return r;
        session->self = calloc(1, target->size);
        if (!session->self)
                return pmud_fail_memory(error);
        r = target->open(session->self, &session->run, error);
        if (r >= 0 && !command)
                r = catch_signals(session, error);
        return r < 0 || !target->start ? r : target->start(session->self, error);
}

/* Returns true at the end of the run, and false at `due_ns`, unless that is 0. */
static bool wait_for_end(struct session *session, uint64_t due_ns)
{
        bool has_command = session->run.options->command, watches = session->target->watch;

        for (;;) {
                struct pollfd fds[] = { { has_command ? session->run.child.pidfd : session->signals, POLLIN },
                                        { watches ? session->target->watch(session->self) : -1, POLLIN } };
                uint64_t now = clock_ns(CLOCK_MONOTONIC), left = due_ns > now ? due_ns - now : 0;
                struct timespec timeout = { (time_t)(left / NS_PER_S), (long)(left % NS_PER_S) };

                if (watches && fds[1].fd < 0 && !has_command)
                        return true;

                int r = ppoll(fds, ARRAY_SIZE(fds), due_ns ? &timeout : NULL, NULL);
                if (fds[0].revents || (r < 0 && errno != EINTR))
                        return true;
                if (r == 0 || (due_ns && left == 0))
                        return false;
        }
}

static int session_read(struct session *session, struct report *report, struct pmud_error *error)
{
        uint64_t ticks = pmud_ticks(), now = clock_ns(CLOCK_MONOTONIC);

        session->run.ticks = ticks - session->read_ticks;
        session->run.elapsed_ns = now - session->read_ns;
        session->read_ticks = ticks;
        session->read_ns = now;
        report->elapsed_ns += session->run.elapsed_ns;
        return session->target->read(session->self, &session->run, report, error);
}

int stat_run(const struct stat_target *target, const struct options *options, const char *events,
             struct report *report, interval_handler *handle, void *context, struct pmud_error *error)
{
        CLEANUP(session_clear)
        struct session session = { target, .run = { options, events, CHILD_INIT }, .signals = -1 };
        struct child *child = &session.run.child;
        int r = session_open(&session, error);

        if (r < 0)
                return r;

        struct interval interval = interval_start(options);
        session.start_ns = session.read_ns = clock_ns(CLOCK_MONOTONIC);
        session.read_ticks = pmud_ticks();
        if (options->command && !child_exec(child))
                return child_wait(child);

        bool ended = false;
        while (r >= 0 && !session.run.is_over) {
                bool periodic = options->interval_ms && interval_next(&interval);

                ended = wait_for_end(&session, periodic ? interval.next_ns : 0);
                session.run.is_over = ended || (interval.count && interval.done == interval.count);
                r = session_read(&session, report, error);
                if (r >= 0 && periodic)
                        r = handle(report, session.read_ns - session.start_ns, context, error);
        }
        if (!options->command)
                return r;

        /* As with perf, the last of --interval-count ends the command. A failure of ours does not. */
        bool ends_it = r >= 0 && !ended;
        if (ends_it)
                kill(child->pid, SIGTERM);

        int status = child_wait(child);
        return r < 0 ? r : ends_it && status == 128 + SIGTERM ? 0 : status;
}
