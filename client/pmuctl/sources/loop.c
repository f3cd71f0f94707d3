#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/source.h"

/* Retries are rare, since each refusal goes into the daemon's log. */
#define RETRY_AFTER_REFUSAL_NS (60 * NS_PER_S)

static bool is_daemon_away(int code)
{
        return code == -ECONNREFUSED || code == -ETIMEDOUT;
}

/* Opens a source that reopens, unless this daemon has lately refused or revoked it. */
static int try_to_open(struct source *source)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        struct pmud_error error;
        int r = ask_status(source->options, &reply, &error);

        if (r >= 0 && frame_reply(&reply)->status->started_ns != source->daemon_started_ns) {
                source->daemon_started_ns = frame_reply(&reply)->status->started_ns;
                source->retry_ns = 0;
        }
        if (clock_ns(CLOCK_MONOTONIC) < source->retry_ns)
                return 0;
        /* A daemon that hangs would make the open wait just as long again. */
        if (r == -ETIMEDOUT)
                source->error = error;
        else
                r = source->kind->open(source, &source->error);
        source->is_counting = r >= 0;
        if (r < 0 && !is_daemon_away(r))
                source->retry_ns = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER_REFUSAL_NS;
        return r;
}

int source_open(struct source *source, struct pmud_error *error)
{
        source->needs_close = true;
        source->retry_ns = 0;
        if (!source->reopens)
                return source->kind->open(source, error);

        int r = try_to_open(source);
        if (r >= 0 || !source->kind->is_fatal(source, r))
                return 0;
        *error = source->error;
        return r;
}

int source_sample(struct source *source, struct pmud_error *error)
{
        if (source->report && !source->appends)
                report_clear(source->report);
        if (!source->reopens)
                return source->kind->sample(source, error);

        int r = source->is_counting ? source->kind->sample(source, &source->error) : 0;
        if (r < 0)
                source->is_counting = false;
        if (r == -ECANCELED)
                source->retry_ns = clock_ns(CLOCK_MONOTONIC) + RETRY_AFTER_REFUSAL_NS;
        if (!source->is_counting)
                try_to_open(source);
        return 0;
}

void source_close(struct source *source)
{
        if (source->needs_close)
                source->kind->close(source);
        source->needs_close = source->is_counting = false;
}

bool loop_waits(const struct loop *loop)
{
        return loop->is_periodic || loop->ends_at_signal || loop->options->command;
}

/* The signals stay blocked, so that a second Ctrl-C does not cut the report short. */
static int catch_signals(struct loop *loop, struct pmud_error *error)
{
        struct sigaction hangup;
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, SIGINT);
        sigaddset(&set, SIGTERM);
        /* A blocked signal arrives even if it is ignored, as SIGHUP is under nohup(1). */
        if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
                sigaddset(&set, SIGHUP);
        sigprocmask(SIG_BLOCK, &set, NULL);
        loop->signals = signalfd(-1, &set, SFD_CLOEXEC);
        return loop->signals < 0 ? pmud_fail_system(error, -errno, "wait for Ctrl-C") : 0;
}

int loop_open(struct loop *loop, struct pmud_error *error)
{
        const struct options *options = loop->options;
        int r = 0;

        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++) {
                source->loop = loop;
                source->options = options;
        }
        if (options->command)
                r = child_fork(&loop->child, options->command, loop->sources->kind->prepare_child,
                               loop->sources, error);
        else if (loop->ends_at_signal)
                r = catch_signals(loop, error);
        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++)
                if (r >= 0 && !source->is_off)
                        r = source_open(source, error);

        loop->standstill = standstill_start(options->socket);
        loop->count = loop_waits(loop) ? options->count : 1;
        loop->start_ns = loop->sample_ns = clock_ns(CLOCK_MONOTONIC);
        return r;
}

int loop_sample(struct loop *loop, struct pmud_error *error)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        int r = 0;

        loop->elapsed_ns = now - loop->sample_ns;
        loop->sample_ns = now;
        standstill_begin_reading(&loop->standstill);
        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++)
                if (r >= 0 && !source->is_off)
                        r = source_sample(source, error);
        return r;
}

/* Sleeps once, until `due_ns` at most, and lets the sources and the verb handle what has happened. */
static int wait_once(struct loop *loop, uint64_t due_ns, struct pmud_error *error)
{
        bool has_command = loop->options->command;
        struct pollfd fds[2 + SOURCE_MAX_FDS * LOOP_MAX_SOURCES] = {
                { has_command ? loop->child.pidfd : loop->signals, POLLIN },
                { loop->fd, POLLIN },
        };
        uint64_t wake_ns = MIN(due_ns, loop->wake_ns);
        size_t n_fds = 2;

        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++) {
                struct source_wait wait = { { -1, -1 }, NO_DEADLINE };

                if (!source->kind->set_wait || source->is_off || source->has_ended)
                        continue;
                source->kind->set_wait(source, &wait);
                for (size_t i = 0; i < SOURCE_MAX_FDS; i++)
                        fds[n_fds++] = (struct pollfd){ wait.fds[i], POLLIN };
                wake_ns = MIN(wake_ns, wait.wake_ns);
        }

        uint64_t now = clock_ns(CLOCK_MONOTONIC), left = wake_ns > now ? wake_ns - now : 0;
        struct timespec timeout = { (time_t)(left / NS_PER_S), (long)(left % NS_PER_S) };
        if (ppoll(fds, n_fds, wake_ns == NO_DEADLINE ? NULL : &timeout, NULL) < 0 && errno != EINTR)
                return pmud_fail_system(error, -errno, "wait for the next report");
        loop->has_ended = fds[0].revents;

        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++) {
                if (!source->kind->update || source->is_off || source->has_ended || loop->has_ended)
                        continue;

                int r = source->kind->update(source, error);
                if (r < 0)
                        return r;
                loop->has_ended = source->has_ended && !has_command;
        }
        if (loop->serve && !loop->serve(loop, fds[1].revents)) {
                loop->has_ended = true;
                loop->report = NULL;
        }
        return 0;
}

/* Reports are due at whole intervals from the start, so they do not drift. Those that are past are skipped.
 */
static uint64_t next_report_ns(const struct loop *loop)
{
        uint64_t length_ns = loop->options->interval_ms ? loop->options->interval_ms * NS_PER_MS : NS_PER_S;

        if (!loop->is_periodic)
                return NO_DEADLINE;
        return loop->start_ns + ((clock_ns(CLOCK_MONOTONIC) - loop->start_ns) / length_ns + 1) * length_ns;
}

static bool has_reached_count(const struct loop *loop)
{
        return loop->count > 0 && loop->n_reports >= loop->count;
}

static int make_report(struct loop *loop, struct pmud_error *error)
{
        uint64_t due_ns = next_report_ns(loop);

        /* It waits at least once, so sources are updated even if reports take longer than the interval. */
        for (bool is_due = !loop_waits(loop); !is_due;) {
                int r = wait_once(loop, due_ns, error);

                if (r < 0)
                        return r;
                is_due = loop->has_ended || clock_ns(CLOCK_MONOTONIC) >= due_ns;
        }
        loop->n_reports++;
        loop->is_last = loop->has_ended || has_reached_count(loop);
        return loop->report ? loop_sample(loop, error) ?: loop->report(loop, error) : 0;
}

/* Waits for the command. A failure of pmuctl's own, which is `result`, is no reason to end it. */
static int finish_command(struct loop *loop, int result)
{
        bool ends_it = loop->ends_command && result >= 0 && !loop->has_ended;

        /* The command may run for long yet, and nothing more is counted. */
        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++)
                source_close(source);
        if (ends_it)
                kill(loop->child.pid, SIGTERM);

        int status = child_wait(&loop->child);
        return result < 0 || status == 0 || (ends_it && status == 128 + SIGTERM) ? result : status;
}

int loop_run_to_end(struct loop *loop, struct pmud_error *error)
{
        int result = 0;

        if (loop->options->command && !child_exec(&loop->child))
                return child_wait(&loop->child);
        while (result >= 0 && !loop->has_ended && !has_reached_count(loop)) {
                int r = make_report(loop, error);

                result = r < 0 ? r : result ?: r;
        }
        return loop->options->command ? finish_command(loop, result) : result;
}

void loop_close(struct loop *loop)
{
        child_clear(&loop->child);
        for (struct source *source = loop->sources; source < loop->sources + loop->n_sources; source++)
                source_close(source);
        closep(&loop->signals);
}
