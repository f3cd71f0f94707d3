#include <signal.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/child.h"
#include "client/pmuctl/interval.h"
#include "client/pmuctl/preload.h"
#include "client/pmuctl/region_monitor.h"
#include "client/pmuctl/report_file.h"
#include "client/pmuctl/verb.h"

#define CATCH_UP_ROUNDS 4096 /* a command's orphans may make news for ever */
/* A command is run to be measured, so its scopes should wait for a busy daemon rather than miss spans. */
#define COMMAND_TIMEOUT_MS "2000"

static void say_no_regions(const struct options *options)
{
        if (options->load)
                say("%s holds no regions; see that its program ran, and has a PMUD_SCOPE", options->load);
        else if (options->command)
                say("the command has opened no region; put PMUD_SCOPE(\"name\") into the code to watch, as in "
                    "libpmud(3). If it has one, pmuctl check --pid PID tells why it records nothing");
        else if (options->pid)
                say("no regions that you may see in process %u; pmuctl check --pid %u tells why",
                    options->pid, options->pid);
        else
                say("no regions that you may see; put PMUD_SCOPE(\"name\") into the code to watch, as in "
                    "libpmud(3). If it has one, pmuctl check --pid PID tells why it records nothing");
}

static int print(struct region_monitor *monitor, const struct report *report, bool is_merged,
                 struct pmud_error *error)
{
        struct options options = *monitor->options;

        options.merge = is_merged;

        int r = monitor->print(report, &options, monitor->context, error);
        if (report->n_rows == 0 && !options.json)
                say_no_regions(&options);
        return r >= 0 && losses_of_regions(&report->lost) ? EXIT_FAILURE : r;
}

/* Whether the report waits for the command's exit code, or for its other runs. */
static bool is_held_back(const struct options *options)
{
        return options->save || options->repeat;
}

/* Completes the report with all that the pages hold. Unless it is held back, prints it and leaves it empty.
 */
static int print_report(struct region_monitor *monitor, struct pmud_error *error)
{
        struct region_report *regions = &monitor->regions;
        int r = region_report_add_all(regions, &monitor->watcher.set);

        if (is_held_back(monitor->options))
                return r;
        r = r ?: print(monitor, &regions->report, regions->merge, error);
        region_report_clear(regions);
        return r;
}

/* Takes what the daemon still has of a command that has ended. */
static int take_last_news(struct region_report *regions, struct watcher *watcher)
{
        /* Regions are freed on the way, since a long backlog could use up the mappings of a process. */
        for (unsigned i = 0; i < CATCH_UP_ROUNDS && watcher_catch_up(watcher); i++)
                if (region_report_add_ended(regions, &watcher->set) < 0)
                        return -ENOMEM;
        /* The listing arrives after all news of the command, so no region is missed. */
        watcher_list(watcher, NULL);
        return 0;
}

/* Gathers ended regions until the deadline. Returns 1 if the command has ended first, else 0 or -ENOMEM. */
static int gather(struct region_report *regions, struct watcher *watcher, int pidfd, uint64_t deadline_ns)
{
        /* At least once, or a reader whose reports take longer than its interval would never take news. */
        do {
                if (watcher_wait(watcher, pidfd, deadline_ns))
                        return take_last_news(regions, watcher) ?: 1;
                if (region_report_add_ended(regions, &watcher->set) < 0)
                        return -ENOMEM;
        } while (clock_ns(CLOCK_MONOTONIC) < deadline_ns);
        return 0;
}

/*
 * Reports each interval, until the last or until the command, if there is one, has ended. Returns
 * EXIT_FAILURE if regions were missing from any report.
 */
static int follow(struct region_monitor *monitor, int pidfd, struct pmud_error *error)
{
        struct interval interval = interval_start(monitor->options);
        struct region_report *regions = &monitor->regions;
        struct watcher *watcher = &monitor->watcher;
        int status = 0;

        for (int ended = 0; !ended;) {
                bool due = regions->only_new && interval_next(&interval);

                if (!due && pidfd < 0)
                        break;
                ended = gather(regions, watcher, pidfd, due ? interval.next_ns : NO_DEADLINE);
                if (ended < 0)
                        return pmud_fail_memory(error);
                /* The last report has none after it that could take what is still in the daemon's backlog. */
                if (!ended && interval.count > 0 && interval.done == interval.count)
                        watcher_list(watcher, NULL);

                int r = due || !regions->only_new ? print_report(monitor, error) : 0;
                if (r < 0)
                        return r;
                status = status ?: r;
        }
        return status;
}

/* Runs in the child. */
static void set_environment(int channel, const void *context)
{
        const struct options *options = context;

        child_pass_socket(options->socket);
        if (options->events)
                setenv("PMUD_EVENTS", options->events, true);
        setenv("PMUD_TIMEOUT_MS", COMMAND_TIMEOUT_MS, false);
}

/* What the command's scopes will ask for. */
static const char *scope_events(const struct options *options)
{
        const char *inherited = getenv("PMUD_EVENTS");

        return options->events ?: inherited && *inherited ? inherited : "auto";
}

/* A scope never fails its program, so a bad list would only show as an empty report, after the whole run. */
static int check_events(const struct options *options, struct pmud_error *error)
{
        int r = ask_check(options, options->events, 0, error);

        if (r >= 0 || (exit_code(error) != EXIT_DENIED && exit_code(error) != EXIT_BUSY))
                return r;
        /* The command may become another user, and counters may come free. */
        say("%s", error->message);
        *error = (struct pmud_error){ 0 };
        return 0;
}

/* The metrics' events join those that the command would have had. If they do not fit, it is not run. */
static int add_metric_events(const struct region_monitor *monitor, char events[EVENT_LIST_MAX + 1],
                             struct pmud_error *error)
{
        const struct options *options = monitor->options;

        return metric_choice_require(&monitor->metrics, error)
                       ?: metric_choice_events(&monitor->metrics, scope_events(options), true, events, error)
                       ?: check_room(options, events, error);
}

/*
 * Without -e or -M nothing was checked before the run, since the command may have no scopes. Now that it has
 * ended, `pmuctl check --pid` can no longer tell why it opened no region.
 */
static void say_if_scopes_are_refused(const struct region_monitor *monitor)
{
        const struct options *options = monitor->options;
        struct pmud_error error = { 0 };

        if (monitor->watcher.greatest_id == 0 && !options->events && !options->metrics &&
            ask_check(options, scope_events(options), 0, &error) < 0)
                say("scopes with PMUD_EVENTS=%s are refused: %s", scope_events(options), error.message);
}

static int run_command(struct region_monitor *monitor, struct pmud_error *error)
{
        struct options options = *monitor->options;
        CLEANUP(child_clear) struct child child = CHILD_INIT;
        char events[EVENT_LIST_MAX + 1];
        int r = 0;

        if (options.metrics) {
                r = add_metric_events(monitor, events, error);
                options.events = events;
        }
        if (r >= 0 && options.events)
                r = check_events(&options, error);
        if (r >= 0 && options.loop)
                r = preload_into(options.command[0], true, error);
        if (r >= 0)
                r = child_fork(&child, options.command, set_environment, &options, error);
        if (r < 0)
                return r;
        /* The daemon tells us only of our descendants, which orphans would cease to be. */
        child_adopt_orphans(&child);
        if (child_exec(&child))
                r = follow(monitor, child.pidfd, error);

        /* A report that cannot be written is no reason to end the command. */
        int status = child_wait(&child);
        return r < 0 || status == 0 ? r : status;
}

/* Returns how many there are, or a negative errno. */
static int take_earlier_runs(const struct options *options, struct region_report *all,
                             struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report earlier = { 0 };
        int r = report_file_load_earlier(&earlier, SAVED_REGIONS, options, error);

        if (r < 0 || earlier.report.time_ns == 0)
                return r;

        size_t runs = saved_runs(&earlier);
        return region_report_add_report(all, &earlier.report, runs == 1 ? 1 : 0) ?: (int)runs;
}

/* A run that fails is the last. It did other work than those before it, so it is left out, as in stat. */
static int repeat_command(struct region_monitor *monitor, struct region_report *all, struct pmud_error *error)
{
        const struct options *options = monitor->options;
        struct region_report *regions = &monitor->regions;
        int earlier = take_earlier_runs(options, all, error), status = 0;

        if (earlier < 0)
                return earlier;
        for (unsigned run = earlier + 1, last = earlier + options->repeat; status == 0 && run <= last;
             run++) {
                status = run_command(monitor, error);
                if (status > 0 && last > 1 && (run > 1 || regions->report.time_ns))
                        say("%s ended with %d in run %u of %u, and is not run again%s", options->command[0],
                            status, run, last, run > 1 ? "; that run is left out" : "");
                if ((status == 0 || (status > 0 && run == 1)) &&
                    region_report_add_report(all, &regions->report, run) < 0)
                        return pmud_fail_memory(error);
                region_report_clear(regions);
                /* The daemon may not have seen their end yet, and an orphan may hold them for longer. */
                regions->after_id = monitor->watcher.greatest_id;
        }
        return status;
}

static int run_held_back(struct region_monitor *monitor, struct pmud_error *error)
{
        const struct options *options = monitor->options;
        CLEANUP(region_report_clear) struct region_report all = monitor->regions;
        const struct report *report = options->repeat ? &all.report : &monitor->regions.report;
        int status = options->repeat    ? repeat_command(monitor, &all, error)
                     : options->command ? run_command(monitor, error)
                                        : print_report(monitor, error);

        /* A command that could not be started leaves no report, and an earlier file as it was. */
        if (status < 0 || report->time_ns == 0)
                return status;

        int saved = report_file_save(report, SAVED_REGIONS, all.merge, status, options, error);
        int r = print(monitor, report, all.merge, error);
        return r < 0 ? r : saved ?: status ?: r;
}

static int show_saved(struct region_monitor *monitor, struct pmud_error *error)
{
        const struct options *options = monitor->options;
        CLEANUP(saved_clear) struct saved_report saved = { 0 };
        struct region_report *regions = &monitor->regions;
        int r = report_file_load(&saved, SAVED_REGIONS, options, error)
                        ?: metric_choice_open(&monitor->metrics, options, METRIC_OF_THREAD, error);

        if (r < 0)
                return r;
        if (region_report_add_report(regions, &saved.report, 0) < 0)
                return pmud_fail_memory(error);

        /* The metrics that were saved are results, which cannot be merged any further. */
        struct report shown = regions->report;
        if (!options->metrics) {
                shown.metrics = saved.report.metrics;
                shown.n_metrics = saved.report.n_metrics;
        }
        return print(monitor, &shown, regions->merge || saved.is_merged, error);
}

int region_monitor_check_usage(const struct options *options, struct pmud_error *error)
{
        if (options->repeat && (!options->command || region_monitor_is_periodic(options)))
                return fail_usage(error, "--repeat makes one report of several runs of a command; %s",
                                  options->command ? "leave out the intervals" : "add -- COMMAND");
        if (options->command && (options->pid || options->reset))
                return fail_usage(error, "a command's regions are its own and start empty; leave out --%s",
                                  options->pid ? "pid" : "reset");
        if (options->loop && !options->command)
                return fail_usage(error, "--loop is for a command; add -- COMMAND, or start the program with "
                                         "LD_PRELOAD=" PRELOAD_NAME " and PMUD_LOOP=1");
        if (options->events && !options->command)
                return fail_usage(error, "--events is for a command, and a running program has its own; "
                                         "add -- COMMAND, or start the program with PMUD_EVENTS set");
        return 0;
}

int region_monitor_check_pid(const struct options *options, struct pmud_error *error)
{
        if (options->pid && kill((pid_t)options->pid, 0) < 0 && errno == ESRCH)
                return pmud_fail(error, -ESRCH, "no-such-process",
                                 "there is no process %u; pmuctl list shows those that hold leases",
                                 options->pid);
        return 0;
}

int region_monitor_run(struct region_monitor *monitor, struct pmud_error *error)
{
        const struct options *options = monitor->options;
        struct region_report *regions = &monitor->regions;
        struct watcher *watcher = &monitor->watcher;
        bool periodic = region_monitor_is_periodic(options);

        regions->only_new = periodic;
        regions->merge |= options->repeat > 0;
        regions->explain |= options->save != NULL;
        *watcher = (struct watcher){
                .socket = options->socket,
                .pid = options->pid,
                .descendants = options->command != NULL,
                .follow = periodic || options->command,
                .ended = regions->merge && !periodic && !options->command,
        };

        regions->metrics = &monitor->metrics.list;
        if (options->load)
                return show_saved(monitor, error);

        int r = metric_choice_open(&monitor->metrics, options, METRIC_OF_THREAD, error)
                        ?: watcher_list(watcher, error);
        /* From inside a container, a process that the daemon knows may be out of sight. */
        if (r >= 0 && watcher->set.n_regions == 0)
                r = region_monitor_check_pid(options, error);
        if (r < 0)
                return r;
        if (options->command) {
                r = is_held_back(options) ? run_held_back(monitor, error) : run_command(monitor, error);
                if (r >= 0)
                        say_if_scopes_are_refused(monitor);
                return r;
        }
        if (is_held_back(options))
                return run_held_back(monitor, error);
        if (!periodic)
                return print_report(monitor, error);

        /* What came before the first interval is not part of it. */
        if (region_report_add_all(regions, &watcher->set) < 0)
                return pmud_fail_memory(error);
        watcher->set.lost = regions->report.lost;
        region_report_clear(regions);
        return follow(monitor, -1, error);
}

void region_monitor_clear(struct region_monitor *monitor)
{
        watcher_clear(&monitor->watcher);
        region_report_clear(&monitor->regions);
        metric_choice_close(&monitor->metrics);
}
