/* A command as a source: its own counters, a feed for uncore events, and the time base. */
#include <linux/perf_event.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "client/pmuctl/options.h"
#include "client/pmuctl/sources/counters.h"
#include "client/report/report.h"
#include "events/names/names.h"

#define MISSED_SLACK_NS (50 * NS_PER_MS)

static size_t first_fd(const struct command_counters *counters, size_t event)
{
        size_t at = 1; /* after the control socket */

        for (size_t i = 0; i < event; i++)
                at += counters->events[i].parts;
        return at;
}

int command_counters_take_grant(struct command_counters *counters, struct pmud_error *error)
{
        if (counters->frame.fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the counters");

        const Pmud__Wire__Reply *reply = frame_reply(&counters->frame);
        if (reply->error)
                return pmud_reply_error(reply, error);
        if (!reply->grant ||
            !(counters->events = pmud_counters_of(reply->grant->counters, &counters->n_events)))
                return pmud_fail_protocol(error);

        return first_fd(counters, counters->n_events) == counters->frame.n_fds ? 0
                                                                               : pmud_fail_protocol(error);
}

int command_counters_give_back(const struct command_counters *counters, struct connection *connection,
                               struct pmud_error *error)
{
        const Pmud__Wire__Grant *grant = frame_reply(&counters->frame)->grant;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Ref ref = PMUD__WIRE__REF__INIT;

        ref.id = grant->id;
        ref.has_token = true;
        ref.token = grant->token;
        return pmud_connection_call(connection, &REQUEST(CLOSE, .close = &ref), -1, 0, &reply, error);
}

static int read_part(int fd, struct perf_reading *part)
{
        ssize_t size = read(fd, part, sizeof(*part));

        return size == sizeof(*part) ? 0 : size < 0 ? -errno : -EIO;
}

uint64_t command_counters_ran_ns(const struct command_counters *counters)
{
        struct perf_reading part;
        uint64_t most = 0;

        for (size_t i = first_fd(counters, 0); i < counters->frame.n_fds; i++) {
                if (read_part(counters->frame.fds[i], &part) < 0)
                        return UINT64_MAX;
                most = MAX(most, part.enabled);
        }
        return most;
}

void command_counters_stop(const struct command_counters *counters)
{
        for (size_t i = first_fd(counters, 0); i < counters->frame.n_fds; i++)
                ioctl(counters->frame.fds[i], PERF_EVENT_IOC_DISABLE, 0);
}

bool command_counters_were_revoked(const struct command_counters *counters)
{
        /* A control socket that is closed but empty means that the daemon has gone, which stops no counter.
         */
        return recv(counters->frame.fds[0], &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) > 0;
}

/*
 * The parts are stopped and read one by one, while the task may run. So the time that they have in common
 * ends with the first part's, and starts again with that part's time after all have been read: `resumed`.
 */
static int read_event(const int *fds, size_t n_parts, bool is_last, struct count *sum, uint64_t *resumed)
{
        struct perf_reading part = { 0 };
        int r = 0;

        for (size_t i = 0; i < n_parts && (r = read_part(fds[i], &part)) == 0; i++) {
                sum->value += part.value;
                sum->running += part.running;
                sum->enabled = i == 0 ? part.enabled : sum->enabled;
        }
        if (r == 0 && n_parts > 1 && !is_last)
                r = read_part(fds[0], &part);
        *resumed = part.enabled;
        return r;
}

int command_counters_read(struct command_counters *counters, struct count counts[PMUD_MAX_EVENTS],
                          bool is_last, struct pmud_error *error)
{
        for (size_t i = 0; i < counters->n_events; i++) {
                struct count now = { 0 }, *before = &counters->totals[i];
                uint64_t resumed;
                int r = read_event(counters->frame.fds + first_fd(counters, i), counters->events[i].parts,
                                   is_last, &now, &resumed);

                if (r < 0)
                        return pmud_fail_system(error, r, "read the counters");

                uint64_t enabled = now.enabled - MIN(before->enabled, now.enabled);
                counts[i].value += now.value - before->value;
                counts[i].enabled += enabled;
                counts[i].running += MIN(now.running - before->running, enabled);
                counts[i].has_run |= now.enabled > 0;
                *before = (struct count){ now.value, resumed, now.running };
        }
        return 0;
}

double count_share(const struct count *count)
{
        return count->enabled == 0 ? count->has_run : (double)count->running / (double)count->enabled;
}

/* Subscribes to the events as they were typed, since a name= term hides their text from the grant. */
int uncore_feed_open(struct feed_delta *uncore, const struct pmud_page_counter *events, size_t n_events,
                     const struct source *source, struct pmud_error *error)
{
        char picked[EVENT_PICKED_MAX];
        unsigned wanted = 0;

        for (size_t i = 0; i < n_events; i++)
                if (events[i].flags & PMUD_COUNTS_UNCORE)
                        wanted |= 1U << events[i].item % PMUD_MAX_EVENTS;
        if (!wanted)
                return 0;
        return event_list_pick(source->events, wanted, picked, error)
                       ?: feed_delta_open(uncore, source->options->socket, picked, NULL, error);
}

/* `rows` and `counts` have a place for each event, and a row may be NULL. */
static void mark_stalled(struct row *const *rows, const struct count *counts, struct standstill *standstill)
{
        struct judged_count judged[PMUD_MAX_EVENTS] = { 0 };

        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++)
                if (rows[i] && rows[i]->running_ns > 0)
                        judged[i] = (struct judged_count){ &rows[i]->counter, rows[i]->count,
                                                           rows[i]->running_ns, counts[i].user_ns };

        uint32_t lost = standstill_find(standstill, judged, PMUD_MAX_EVENTS);
        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++)
                if (rows[i] && (lost & 1U << i))
                        row_mark_stalled(rows[i]);
}

int add_event_rows(const struct target *target, const struct pmud_page_counter *events, size_t n_events,
                   const struct count *counts, const struct feed_delta *uncore, const struct source *source,
                   struct pmud_error *error)
{
        struct row *own[PMUD_MAX_EVENTS] = { 0 };

        for (unsigned i = 0, in_feed = 0; i < n_events; i++) {
                const struct pmud_page_counter *event = &events[i];
                struct row row = { *target, named_counter_of(event), i,
                                   .elapsed_ns = source->loop->elapsed_ns };

                if (event->parts == 0 && !uncore)
                        continue;
                if (event->flags & PMUD_COUNTS_UNCORE) {
                        if (!uncore || in_feed == uncore->n_counters)
                                return pmud_fail_protocol(error);
                        if (feed_delta_report_sum(uncore, in_feed++, source->report) < 0)
                                return pmud_fail_memory(error);
                        continue;
                }
                if (event->parts == 0) {
                        row.target = (struct target){ TARGET_CLOCK };
                        row.count = loop_elapsed_ticks(source->loop, row.counter.scale);
                        row.share = 1;
                } else if (counts) {
                        row.count = counts[i].value;
                        row.running_ns = counts[i].running;
                        row.share = count_share(&counts[i]);
                }
                own[i] = report_add(source->report, &row);
                if (!own[i])
                        return pmud_fail_memory(error);
        }
        if (counts)
                mark_stalled(own, counts, &source->loop->standstill);
        rows_add_ratios(own, PMUD_MAX_EVENTS);
        return 0;
}

/*
 * The counters miss the end of each process, and the kernel samples a thread's mode at its ticks. So only
 * time in user mode that is far above the counters' own shows that they have missed a whole process.
 */
void coverage_check(struct coverage *coverage, struct count counts[PMUD_MAX_EVENTS], uint64_t user_ns)
{
        uint64_t enabled = 0;

        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++)
                enabled = MAX(enabled, counts[i].enabled);
        coverage->counted_ns += enabled;
        /* A list such as `ticks` has no counter on the tasks. */
        if (coverage->counted_ns == 0 ||
            user_ns <= 2 * coverage->counted_ns + coverage->missed_ns + MISSED_SLACK_NS)
                return;
        if (coverage->missed_ns == 0)
                say("most of the CPU time was not counted: the kernel detaches counters from a program that is "
                    "setuid, setgid, unreadable or has capabilities; run pmuctl as the user that it becomes, or "
                    "count its cgroup");
        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++)
                counts[i].enabled += user_ns - coverage->counted_ns - coverage->missed_ns;
        coverage->missed_ns = user_ns - coverage->counted_ns;
}

struct command {
        struct command_counters counters;
        struct feed_delta uncore;
        bool detached; /* by the kernel, at the exec */
        bool revoked;
        struct coverage coverage;
};

/* Runs in the child, since only a thread itself may ask for its counters. Passes the answer on to pmuctl. */
static void ask_for_counters(int channel, const void *context)
{
        const struct source *source = context;
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        struct pmud_error error = { 0 };

        open.events = (char *)source->events;
        open.label = (char *)"pmuctl stat";
        open.has_command = open.command = true;

        int r = pmud_connection_get(&connection, source->options->socket, &error);
        if (r >= 0)
                r = pmud_connection_open(connection, &open, channel, 0, &grant, &error);
        if (r >= 0) {
                r = pmud_frame_send(channel, grant.message, grant.fds, grant.n_fds);
                if (r >= 0)
                        return;
                pmud_fail_system(&error, r, "pass the counters on");
        }

        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Error refusal = PMUD__WIRE__ERROR__INIT;
        refusal.code = r;
        refusal.reason = error.reason;
        refusal.message = error.message;
        reply.error = &refusal;
        pmud_frame_send(channel, &reply.base, NULL, 0);
        _exit(EXIT_FAILURE);
}

static int open_command(struct source *source, struct pmud_error *error)
{
        struct command *command = source->state;
        int channel = source->loop->child.channel;

        command->detached = exec_detaches_counters(source->options->command[0]);
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = channel, .events = POLLIN }, 1, -1));

        int r = pmud_frame_receive(channel, &pmud__wire__reply__descriptor, FRAME_MAX,
                                   &command->counters.frame);
        if (r < 0)
                return pmud_fail_system(error, r, "receive the command's counters");
        return command_counters_take_grant(&command->counters, error)
                       ?: uncore_feed_open(&command->uncore, command->counters.events,
                                           command->counters.n_events, source, error);
}

/* The exit code is the command's by now, so a failure costs only the numbers that it touches. */
static int sample_command(struct source *source, struct pmud_error *error)
{
        struct command *command = source->state;
        const char *name = source->options->command[0];
        struct count counts[PMUD_MAX_EVENTS] = { 0 };
        uint64_t user_ns = process_user_ns(source->loop->child.pid, true);

        if (source->loop->is_last)
                command_counters_stop(&command->counters);

        int r = command_counters_read(&command->counters, counts, source->loop->is_last, error);
        if (r < 0)
                return r;
        /* A child's time comes all at once, when it is waited for, so it says nothing of one interval. */
        for (size_t i = 0; i < PMUD_MAX_EVENTS; i++)
                counts[i].user_ns = source->loop->is_periodic ? 0 : user_ns;
        if (!command->revoked && command_counters_were_revoked(&command->counters)) {
                command->revoked = true;
                say("the counters were revoked before %s ended; pmud's log says by whom", name);
        }
        if (!command->revoked && !command->detached)
                coverage_check(&command->coverage, counts, user_ns);
        feed_delta_advance_or_say(&command->uncore);
        if (command->detached && source->loop->is_last)
                say("%s is not counted: the kernel detaches counters from a program that is setuid, setgid, "
                    "unreadable or has capabilities; run pmuctl as the user that it becomes",
                    name);
        return add_event_rows(
                &(struct target){ TARGET_COMMAND }, command->counters.events, command->counters.n_events,
                command->detached || command->revoked ? NULL : counts, &command->uncore, source, error);
}

static void close_command(struct source *source)
{
        struct command *command = source->state;

        pmud_frame_clear(&command->counters.frame);
        feed_delta_close(&command->uncore);
}

const struct source_kind source_command = {
        .size = sizeof(struct command),
        .prepare_child = ask_for_counters,
        .open = open_command,
        .sample = sample_command,
        .close = close_command,
};
