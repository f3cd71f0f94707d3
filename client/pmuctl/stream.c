#include "client/pmuctl/stream.h"
#include "client/pmuctl/interval.h"
#include "client/pmuctl/output/output.h"

int stream_feed(const struct options *options, const char *events, enum feed_layout layout,
                const struct metric_list *metrics, struct pmud_error *error)
{
        struct feed_interval shown = { layout, .is_first = true };
        CLEANUP(feed_delta_close) struct feed_delta delta = { 0 };
        int r = feed_delta_open(&delta, options->socket, events, options->cpus, error);

        for (struct interval interval = interval_start(options); r >= 0 && interval_wait(&interval);) {
                CLEANUP(report_clear) struct report report = { 0 };

                r = feed_delta_advance(&delta, error) ?: feed_delta_report(&delta, &report);
                if (r == 0 && metrics)
                        r = report_add_feed_metrics(&report, metrics);
                if (r < 0)
                        break;
                shown.opened_ns = delta.opened_ns;
                shown.time_ns = delta.last.time_ns;
                r = feed_print(&report, &shown, OUTPUT_OF(options), error);
                shown.is_first = false;
        }
        return r;
}
