/* Counts a command in three ways: its own counters, a feed for the sockets' events, and the time base. */
#include "base/events/event.h"
#include "client/pmuctl/statement.h"
#include "client/pmuctl/tally.h"
#include "client/pmuctl/verb.h"

#define SOFTWARE_EVENTS "task-clock,page-faults"
#define HARDWARE_EVENTS "cycles,instructions"

struct session {
        struct child child;
        struct tally tally;
        struct window window;
        uint64_t ticks, elapsed_ns;
        bool escapes;
};

static void session_clear(struct session *session)
{
        child_clear(&session->child);
        tally_close(&session->tally);
        window_close(&session->window);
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

/* The uncore events as they were typed, since a name= term hides an event's text from the grant. */
static int open_window(struct session *session, const struct options *options, const char *events,
                       struct pmud_error *error)
{
        char uncore[EVENT_PICKED_MAX];
        unsigned wanted = 0;

        for (size_t i = 0; i < session->tally.n_events; i++)
                wanted |= (unsigned)!!session->tally.events[i]->uncore << i;
        if (!wanted)
                return 0;
        return event_list_pick(events, wanted, uncore, error)
                       ?: window_open(&session->window, options, uncore, error);
}

static int find_own_count(const struct session *session, size_t event, struct finding *finding,
                          struct pmud_error *error)
{
        struct tally_count count;
        int r = tally_read(&session->tally, event, &count, error);

        if (r < 0 || session->escapes || count.enabled_ns == 0)
                return r;
        finding->count = count.value;
        finding->share = tally_is_whole(&count) ? 1 : (double)count.running_ns / (double)count.enabled_ns;
        return 0;
}

static int report(const struct session *session, const struct options *options, struct pmud_error *error)
{
        struct statement statement = { .elapsed_ns = session->elapsed_ns, .window = &session->window };
        unsigned in_feed = 0;

        for (size_t i = 0; i < session->tally.n_events; i++) {
                const Pmud__Wire__Event *event = session->tally.events[i];
                struct finding *finding = &statement.findings[statement.n_findings++];

                finding->event = event;
                finding->measure = base_measure(event->has_scale ? event->scale : 1, event->unit);
                if (event->uncore) {
                        if (in_feed == session->window.n_counters)
                                return pmud_fail_protocol(error);
                        finding->scope = SCOPE_SOCKET;
                        finding->counter = in_feed++;
                        finding->measure = window_measure(&session->window, finding->counter);
                        finding->share = window_count(&session->window, ALL_DOMAINS, finding->counter,
                                                      &finding->count);
                } else if (event->parts == 0) {
                        finding->scope = SCOPE_CLOCK;
                        finding->count = session->ticks;
                        finding->share = 1;
                } else if (find_own_count(session, i, finding, error) < 0)
                        return error->code;
        }
        return statement_print(&statement, options, error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(session_clear) struct session session = { .child = CHILD_INIT };
        const char *events = options->events;

        if (!options->command)
                return fail_usage(error, "no command is given; run pmuctl stat -e EVENTS -- COMMAND");
        session.escapes = tally_escapes(options->command[0]);

        int r = events ? 0 : choose_events(options, &events, error);
        if (r >= 0)
                r = tally_open(&session.tally, &session.child, options, events, error);
        if (r >= 0)
                r = open_window(&session, options, events, error);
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
        tally_stop(&session.tally);
        if (session.window.feed && window_advance(&session.window, error) < 0)
                say("%s", error->message);
        if (session.escapes)
                say("%s is not counted: the kernel detaches counters from a program that is setuid, setgid, "
                    "unreadable or has capabilities; run pmuctl as the user that it becomes",
                    options->command[0]);
        r = report(&session, options, error);
        return r < 0 ? r : status;
}

const struct verb verb_stat = {
        .name = "stat",
        .synopsis = "-- COMMAND...",
        .summary = "count a command and its children",
        .help = "Runs COMMAND and counts EVENTS for it and its children. By default they "
                "are\n" SOFTWARE_EVENTS " and, where there is a PMU, " HARDWARE_EVENTS ".\n"
                "Uncore events are counted once for each socket, whoever causes them. A count that was\n"
                "multiplexed or pushed out is \"unavailable\", with what was seen of it in a note.\n"
                "The table goes to stderr and JSON to stdout. The exit code is the command's.\n",
        .options = OPTION_JSON | OPTION_EVENTS | OPTION_OUTPUT | OPTION_COMMAND,
        .run = run,
};
