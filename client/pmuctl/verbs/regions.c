/* pmuctl regions: distributions so far, per interval, or at the end of a command. */
#include "client/report/regions.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/child.h"
#include "client/pmuctl/interval.h"
#include "client/pmuctl/output/distributions.h"
#include "client/pmuctl/verb.h"

#define CATCH_UP_ROUNDS 4096 /* a command's orphans may make news for ever */

/*
 * Completes the report with all that the pages hold, prints it, and leaves it empty. Returns EXIT_FAILURE if
 * regions are missing from it.
 */
static int print_report(struct region_report *regions, struct watcher *watcher, const struct options *options,
                        struct pmud_error *error)
{
        int r = region_report_add_all(regions, watcher)
                        ?: distributions_print(&regions->report, regions->only_new, options, error);

        if (r >= 0 && losses_of_regions(&regions->report.lost))
                r = EXIT_FAILURE;
        region_report_clear(regions);
        return r;
}

static int reset(const struct options *options, struct pmud_error *error)
{
        Pmud__Wire__ResetRegions which = PMUD__WIRE__RESET_REGIONS__INIT;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };

        which.has_pid = options->pid != 0;
        which.pid = options->pid;
        return ask(options, &REQUEST(RESET_REGIONS, .reset_regions = &which), &reply, error);
}

/* Takes what the daemon still has of a command that has ended. */
static int take_last_news(struct region_report *regions, struct watcher *watcher)
{
        /* Regions are freed on the way, since a long backlog could use up the mappings of a process. */
        for (unsigned i = 0; i < CATCH_UP_ROUNDS && watcher_catch_up(watcher); i++)
                if (region_report_add_ended(regions, watcher) < 0)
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
                if (region_report_add_ended(regions, watcher) < 0)
                        return -ENOMEM;
        } while (clock_ns(CLOCK_MONOTONIC) < deadline_ns);
        return 0;
}

/*
 * Reports each interval, until the last or until the command, if there is one, has ended. Returns
 * EXIT_FAILURE if regions were missing from any report.
 */
static int follow(struct region_report *regions, struct watcher *watcher, int pidfd,
                  const struct options *options, struct pmud_error *error)
{
        struct interval interval = interval_start(options);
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

                int r = due || !regions->only_new ? print_report(regions, watcher, options, error) : 0;
                if (r < 0)
                        return r;
                status = status ?: r;
        }
        return status;
}

static int run_command(struct region_report *regions, struct watcher *watcher, const struct options *options,
                       struct pmud_error *error)
{
        CLEANUP(child_clear) struct child child = CHILD_INIT;
        int r = child_fork(&child, options->command, NULL, NULL, error);

        if (r < 0)
                return r;
        /* The daemon tells us only of our descendants, which orphans would cease to be. */
        child_adopt_orphans(&child);
        if (child_exec(&child))
                r = follow(regions, watcher, child.pidfd, options, error);

        /* A report that cannot be written is no reason to end the command. */
        int status = child_wait(&child);
        return r < 0 || status == 0 ? r : status;
}

static int run(const struct options *options, struct pmud_error *error)
{
        bool periodic = options->interval_ms != 0 || options->count != 0;
        CLEANUP(region_report_clear)
        struct region_report regions = { .merge = options->merge, .only_new = periodic };
        CLEANUP(watcher_clear)
        struct watcher watcher = {
                .socket = options->socket,
                .pid = options->pid,
                .descendants = options->command != NULL,
                .follow = periodic || options->command,
                .ended = options->merge && !periodic && !options->command,
        };
        int r;

        if (options->command && (options->pid || options->reset))
                return fail_usage(error, "a command's regions are its own and start empty; leave out --%s",
                                  options->pid ? "pid" : "reset");
        if (options->reset) {
                r = reset(options, error);
                if (r < 0 || (!periodic && !options->json))
                        return r;
        }
        r = watcher_list(&watcher, error);
        if (r < 0)
                return r;
        if (options->command)
                return run_command(&regions, &watcher, options, error);
        if (!periodic)
                return print_report(&regions, &watcher, options, error);

        /* What came before the first interval is not part of it. */
        if (region_report_add_all(&regions, &watcher) < 0)
                return pmud_fail_memory(error);
        watcher.lost = regions.report.lost;
        region_report_clear(&regions);
        return follow(&regions, &watcher, -1, options, error);
}

const struct verb verb_regions = {
        .name = "regions",
        .synopsis = "[-- COMMAND...]",
        .summary = "distributions of regions: p50, p99, max",
        .help = "Shows each region's spans so far, a row per event, without disturbing its thread.\n"
                "With -i or -n: the spans of each interval. With a command: those of the command and its\n"
                "children, when it has ended or crashed. --merge adds up the regions of one user, label\n"
                "and name, those of ended threads too.\n\n"
                "Quantiles are within 3.2%. EMPTY is what an empty span measures, and is part of every\n"
                "value. DROPPED spans had a gap, a write or a stop in them, and are part of none.\n",
        .options = OPTION_JSON | OPTION_PID | OPTION_MERGE | OPTION_RESET | OPTION_HISTOGRAM |
                   OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT | OPTION_COMMAND,
        .run = run,
};
