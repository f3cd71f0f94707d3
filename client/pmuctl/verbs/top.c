/* pmuctl top: the view on a full screen, or as plain text where there is none. */
#include "client/pmuctl/top/top.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verbs/verbs.h"

/* Returns EXIT_FAILURE if regions are missing from the view. */
static int print_text(struct view *view, struct pmud_error *error)
{
        const struct loop *loop = &view->overview.loop;
        FILE *out = loop->options->output.out;

        fprintf(out, "%s%s\n", loop->n_reports > 1 ? "\n" : "", view->headline);
        view_show_regions(view, 0, SIZE_MAX);
        for (size_t at = 0; at < N_TABLES; at++) {
                struct table *table = view->tables[at];

                table_fit(table, TABLE_MAX_WIDTH);
                fputs(table_lines(table) > 0 ? "\n" : "", out);
                if (!table_write_lines(table, out))
                        return pmud_fail_memory(error);
        }
        losses_say(&view->overview.region_report.lost);
        if (fflush(out) != 0)
                return pmud_fail_system(error, -errno, "write the report");
        return losses_are_failures(&view->overview.region_report.lost) ? EXIT_FAILURE : 0;
}

static int print_sample(struct loop *loop, struct pmud_error *error)
{
        view_update(loop->context);
        return print_text(loop->context, error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        static struct view kept_until_exit;
        CLEANUP(view_close) struct view *view = &kept_until_exit;
        struct loop *loop = &view->overview.loop;
        int r = view_open(view, options, error);

        if (r < 0 || terminal_show(view, &r, error))
                return r;
        if (!options->count && !options->interval_ms)
                loop->count = 1;
        loop->report = print_sample;
        loop->context = view;

        /* Services have nothing to show until some time has passed, so with them the first view is skipped.
         */
        if (view->overview.sources[OVERVIEW_CGROUPS].is_counting)
                loop->n_reports = 0;
        else if ((r = print_text(view, error)) < 0)
                return r;
        return loop_run_to_end(loop, error) ?: r;
}

const struct verb verb_top = {
        .name = "top",
        .summary = "free counters, bandwidth, regions, leases and feeds, full screen",
        .help = "Shows the counters free on each CPU, memory bandwidth (or the feed of -e), each region's\n"
                "spans since the last refresh with the leading cause of its slow ones, and who holds\n"
                "leases and feeds. -M adds metrics, of each region or else of each socket.\n"
                "--services adds services and containers by CPU time, with instructions per cycle and\n"
                "misses per thousand instructions; --cgroups does so for the cgroups that match.\n\n"
                "Keys: the arrows choose a region and scroll, Enter opens its worst spans, s sorts,\n"
                "/ filters, m merges threads, a shows all spans so far, e only first events,\n"
                "c shows services, q quits.\n"
                "Without a terminal it prints text: once, unless -i or -n says otherwise.\n",
        .options = OPTION_INTERVAL | OPTION_COUNT | OPTION_PID | OPTION_MERGE | OPTION_EVENTS | OPTION_CPUS |
                   OPTION_METRICS | OPTION_SERVICES | OPTION_CGROUPS,
        .run = run,
};
