/* pmuctl metrics: one scrape, for a textfile collector or a look. */
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/prometheus.h"
#include "client/pmuctl/report_file.h"
#include "client/pmuctl/verb.h"
#include "client/report/watcher.h"

static int show_saved(const struct options *options, struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report saved = { 0 };
        CLEANUP(series_clear) struct series_set series = { 0 };
        int r = report_file_load(&saved, SAVED_REGIONS, options, error);

        if (r < 0)
                return r;
        series_write_report(&series, &saved.report, options->out);
        losses_say(&saved.report.lost, NULL);
        return losses_of_regions(&saved.report.lost) ? EXIT_FAILURE : 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        if (options->load)
                return show_saved(options, error);

        CLEANUP(watcher_clear)
        struct watcher watcher = { .socket = options->socket, .ended = true };
        CLEANUP(series_clear) struct series_set series = { .is_only_scrape = true };
        int r = watcher_list(&watcher, error);

        if (r >= 0)
                r = prometheus_write_daemon(options->out, options, error);
        if (r < 0)
                return r;
        series_write(&series, &watcher.set, options->out);
        losses_say(&watcher.set.lost, NULL);
        return losses_of_regions(&watcher.set.lost) ? EXIT_FAILURE : 0;
}

const struct verb verb_metrics = {
        .name = "metrics",
        .summary = "Prometheus text, once",
        .help = "Prints leases, feeds, refusals, free counters, and the regions' histograms and slow\n"
                "spans in Prometheus's text format. A histogram holds the spans of ended threads for as\n"
                "long as their process lives; pmuctl export keeps them for longer.\n"
                "With --load: only the regions of a saved report.\n",
        .options = OPTION_OUTPUT | OPTION_LOAD,
        .run = run,
};
