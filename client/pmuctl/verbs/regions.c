/* pmuctl regions: distributions so far, per interval, or at the end of a command. */
#include <sys/prctl.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/child.h"
#include "client/pmuctl/interval.h"
#include "client/pmuctl/output/distributions.h"
#include "client/pmuctl/verb.h"
#include "client/report/regions.h"

/* Completes the report with all that the pages hold, prints it, and leaves it empty. */
static int print_report(struct region_report *regions, struct watcher *watcher, const struct options *options,
                        struct pmud_error *error)
{
        int r = region_report_add_all(regions, watcher)
                        ?: distributions_print(&regions->report, regions->only_new, options, error);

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

/* Reports each interval, until the last or until the command, if there is one, has ended. */
static int follow(struct region_report *regions, struct watcher *watcher, int pidfd,
                  const struct options *options, struct pmud_error *error)
{
        struct interval interval = interval_start(options);
        int r = 0;

        while (r >= 0) {
                bool due = regions->only_new && interval_next(&interval);
                uint64_t deadline_ns = due ? interval.next_ns : NO_DEADLINE;

                if (!due && pidfd < 0)
                        break;
                while (clock_ns(CLOCK_MONOTONIC) < deadline_ns) {
                        if (watcher_wait(watcher, pidfd, deadline_ns)) {
                                /*
                                 * The listing arrives after all news of the command, so no region is missed.
                                 */
                                watcher->lost.connections += watcher_list(watcher, NULL) < 0;
                                return due || !regions->only_new
                                               ? print_report(regions, watcher, options, error)
                                               : 0;
                        }
                        if (region_report_add_ended(regions, watcher) < 0)
                                return pmud_fail_memory(error);
                }
                r = print_report(regions, watcher, options, error);
        }
        return r;
}

static int run_command(struct region_report *regions, struct watcher *watcher, const struct options *options,
                       struct pmud_error *error)
{
        CLEANUP(child_clear) struct child child = CHILD_INIT;
        int r;

        /* So that the command's orphans remain our descendants. */
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
        r = child_fork(&child, options->command, NULL, NULL, error);
        if (r < 0)
                return r;
        if (child_exec(&child))
                r = follow(regions, watcher, child.pidfd, options, error);

        /* A report that cannot be written is no reason to end the command. */
        int status = child_wait(&child);
        return r < 0 ? r : status;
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
