/* Counts a command in three ways: its own counters, a feed for the sockets' events, and the time base. */
#include <math.h>

#include "base/events/event.h"
#include "client/pmuctl/command_counters.h"
#include "client/pmuctl/output/counts.h"
#include "client/pmuctl/passes.h"
#include "client/pmuctl/verb.h"
#include "client/report/feed.h"
#include "client/report/ratio.h"

#define SOFTWARE_EVENTS "task-clock,page-faults"
#define HARDWARE_EVENTS "cycles,instructions"

struct session {
        struct child child;
        struct command_counters counters;
        struct feed_delta delta;
        uint64_t ticks, elapsed_ns;
        bool detached; /* by the kernel, at the exec */
        bool revoked;
};

static void session_clear(struct session *session)
{
        child_clear(&session->child);
        pmud_frame_clear(&session->counters.frame);
        feed_delta_close(&session->delta);
}

static int choose_events(const struct options *options, const char **events, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(options, &reply, error);

        if (r >= 0)
                *events = frame_reply(&reply)->status->n_cores > 0 ? SOFTWARE_EVENTS "," HARDWARE_EVENTS
                                                                   : SOFTWARE_EVENTS;
        return r;
}

/* Subscribes to the uncore events as they were typed, since a name= term hides their text from the grant. */
static int open_feed(struct session *session, const struct options *options, const char *events,
                     struct pmud_error *error)
{
        char uncore[EVENT_PICKED_MAX];
        unsigned wanted = 0;

        for (size_t i = 0; i < session->counters.n_events; i++) {
                const Pmud__Wire__Event *event = session->counters.events[i];

                wanted |= (unsigned)!!event->uncore << (event->has_item ? event->item % PMUD_MAX_EVENTS : i);
        }
        if (!wanted)
                return 0;
        return event_list_pick(events, wanted, uncore, error)
                       ?: feed_delta_open(&session->delta, options->socket, uncore, NULL, error);
}

static int add_rows(const struct session *session, struct report *report, struct pmud_error *error)
{
        struct row *own[PMUD_MAX_EVENTS] = { 0 };
        double values[PMUD_MAX_EVENTS] = { 0 };
        int r = 0;

        for (unsigned i = 0, in_feed = 0; r >= 0 && i < session->counters.n_events; i++) {
                const Pmud__Wire__Event *event = session->counters.events[i];
                struct row row = { .counter = named_counter_of(event),
                                   .place = i,
                                   .elapsed_ns = session->elapsed_ns };

                if (event->uncore) {
                        if (in_feed == session->delta.n_counters)
                                return pmud_fail_protocol(error);
                        r = feed_delta_report_sum(&session->delta, in_feed++, report);
                        continue;
                }
                if (event->parts == 0) {
                        row.target.kind = TARGET_CLOCK;
                        row.count = session->ticks;
                        row.share = 1;
                } else if (!session->detached && !session->revoked)
                        r = command_counters_read(&session->counters, i, &row, error);
                own[i] = report_add(report, &row);
                if (!own[i])
                        return pmud_fail_memory(error);
                values[i] = row_is_whole(&row) ? (double)row.count : NAN;
        }
        ratios_add(own, values, PMUD_MAX_EVENTS);
        report->elapsed_ns += session->elapsed_ns;
        return r;
}

/* Runs the command once, and returns its exit code. One that could not be started adds no rows. */
static int count_command(const struct options *options, const char *events, struct report *report,
                         struct pmud_error *error)
{
        CLEANUP(session_clear) struct session session = { .child = CHILD_INIT };

        session.detached = exec_detaches_counters(options->command[0]);

        int r = command_counters_open(&session.counters, &session.child, options, events, error);
        if (r >= 0)
                r = open_feed(&session, options, events, error);
        if (r < 0)
                return r;

        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC), start_ticks = pmud_ticks();
        bool started = child_exec(&session.child);
        int status = child_wait(&session.child);
        session.ticks = pmud_ticks() - start_ticks;
        session.elapsed_ns = clock_ns(CLOCK_MONOTONIC) - start_ns;
        if (!started)
                return status;

        /*
         * From here on the exit code is the command's, and a failure costs only the numbers that it
         * touches.
         */
        command_counters_stop(&session.counters);
        session.revoked = command_counters_were_revoked(&session.counters);
        if (session.revoked)
                say("the counters were revoked before %s ended; pmud's log says by whom",
                    options->command[0]);
        if (session.delta.feed && feed_delta_advance(&session.delta, error) < 0)
                say("%s", error->message);
        if (session.detached)
                say("%s is not counted: the kernel detaches counters from a program that is setuid, setgid, "
                    "unreadable or has capabilities; run pmuctl as the user that it becomes",
                    options->command[0]);
        r = add_rows(&session, report, error);
        return r < 0 ? r : status;
}

/* A command that fails is not run again, and the metrics that needed the later passes are unavailable. */
static int count_metrics(const struct options *options, const struct metric_choice *choice,
                         struct report *report, struct pmud_error *error)
{
        CLEANUP(passes_clear) struct passes passes = { 0 };
        int status = passes_plan(&passes, choice, options, error);
        unsigned done = 0;

        while (status == 0 && done < passes.count) {
                char events[EVENT_LIST_MAX + 1];
                size_t first = report->n_rows;

                passes_events(&passes, done++, options, events);
                status = count_command(options, events, report, error);
                for (size_t i = first; passes.count > 1 && i < report->n_rows; i++)
                        report->passes = report->rows[i]->pass = done;
        }
        if (status > 0 && done < passes.count && report->n_rows > 0)
                say("%s ended with %d in pass %u of %zu, and is not run again", options->command[0], status,
                    done, passes.count);
        return status >= 0 && report_add_command_metrics(report, &choice->list) < 0 ? pmud_fail_memory(error)
                                                                                    : status;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(metric_choice_close) struct metric_choice choice = { 0 };
        CLEANUP(report_clear) struct report report = { 0 };
        const char *events = options->events;
        int status;

        if (!options->command)
                return fail_usage(error, "no command is given; run pmuctl stat -e EVENTS -- COMMAND");
        if (options->passes && !options->metrics)
                return fail_usage(error, "--passes shares out the events of metrics; name some with -M");

        if (options->metrics) {
                status = metric_choice_open(&choice, options, METRIC_OF_COMMAND, error);
                if (status == 0 && !events)
                        status = metric_choice_require(&choice, error);
                status = status ?: count_metrics(options, &choice, &report, error);
        } else {
                status = events ? 0 : choose_events(options, &events, error);
                status = status < 0 ? status : count_command(options, events, &report, error);
        }
        return status < 0 || report.n_rows == 0 ? status : counts_print(&report, options, error) ?: status;
}

const struct verb verb_stat = {
        .name = "stat",
        .synopsis = "-- COMMAND...",
        .summary = "count a command and its children",
        .help = "Runs COMMAND and counts EVENTS for it and its children. By default they are\n"
                "task-clock,page-faults and, where there is a PMU, cycles,instructions.\n"
                "An event counts in user mode only, as MODES shows; add :uk to count the kernel too.\n"
                "Uncore events are counted once for each socket, whoever causes them. A count that was\n"
                "multiplexed or pushed out is \"unavailable\", with what was seen of it in a note.\n"
                "-M counts the events of METRICS, which pmuctl events --metrics lists, and shows their values.\n"
                "If those do not fit the counters, --passes runs COMMAND once for each set that does.\n"
                "The table goes to stderr and JSON to stdout. The exit code is the command's.\n",
        .options =
                OPTION_JSON | OPTION_EVENTS | OPTION_METRICS | OPTION_PASSES | OPTION_OUTPUT | OPTION_COMMAND,
        .run = run,
};
