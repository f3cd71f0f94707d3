/* pmuctl top: the view on a full screen, or as plain text where there is none. */
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/top/terminal.h"
#include "client/pmuctl/verb.h"

/* Returns whether regions are missing from it. */
static bool print_text(struct view *view, FILE *out)
{
        char line[TABLE_LINE_SIZE];

        fprintf(out, "%s\n", view->headline);
        for (size_t at = 0; at < N_TABLES; at++) {
                struct table *table = view->tables[at];

                table_fit(table, TABLE_MAX_WIDTH);
                for (size_t i = 0; i < table_lines(table); i++)
                        fprintf(out, "%s%s\n", i == 0 ? "\n" : "", table_line(table, i, line));
        }
        losses_say(&view->shown.lost, NULL);
        return losses_of_regions(&view->shown.lost);
}

/* Returns the exit code. */
static int show_as_text(struct view *view, struct interval *interval, FILE *out)
{
        bool lost = print_text(view, out);

        while (fflush(out) == 0 && interval_next(interval)) {
                while (clock_ns(CLOCK_MONOTONIC) < interval->next_ns)
                        view_wait(view, -1, interval->next_ns);
                view_refresh(view);
                fputc('\n', out);
                lost |= print_text(view, out);
        }
        return lost ? EXIT_FAILURE : 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(view_clear) struct view view = { 0 };
        struct interval interval = interval_start(options);
        int r = view_start(&view, options, error);

        if (r < 0)
                return r;
        interval.done = 1; /* the first report needs no wait */
        if (terminal_show(&view, &interval))
                return 0;
        if (!options->count && !options->interval_ms)
                interval.count = 1;
        /* Services have nothing to show until some time has passed. */
        if (view.cgroups.counts.connection) {
                struct interval first = interval_start(options);

                interval_wait(&first);
                view_refresh(&view);
                interval.next_ns = first.next_ns;
        }
        return show_as_text(&view, &interval, options->out);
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
