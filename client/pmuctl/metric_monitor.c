#include "client/pmuctl/metric_monitor.h"

int metric_monitor_open(struct metric_monitor *monitor, const struct options *options,
                        struct pmud_error *error)
{
        struct metric_choice *feed = &monitor->of_feed;
        int r = metric_choice_open(feed, options, options->cpus ? METRIC_OF_CPUS : METRIC_OF_SOCKETS, error);
        const struct metric_request of_thread = { METRIC_OF_THREAD, feed->request.tsc_hz };
        bool needs_feed = false;

        monitor->options = *options;
        if (r < 0 || !options->metrics ||
            (r = catalog_metrics(feed->inspection.catalog, options->metrics, &of_thread, &monitor->of_regions,
                                 error)) < 0)
                return r;

        /* The two lists have the same metrics, in the same order. */
        for (size_t i = feed->list.count; i-- > 0;)
                if (monitor->of_regions.metrics[i].why)
                        metric_list_remove(&monitor->of_regions, i);
                else if (!options->cpus)
                        metric_list_remove(&feed->list, i);
        for (size_t i = 0; i < feed->list.count; i++)
                needs_feed |= !feed->list.metrics[i].why;

        if (!needs_feed)
                return monitor->of_regions.count > 0 ? 0 : metric_choice_require(feed, error);
        monitor->options.events = monitor->events;
        return metric_choice_events(feed, options->events, false, monitor->events, error);
}

void metric_monitor_close(struct metric_monitor *monitor)
{
        metric_list_clear(&monitor->of_regions);
        metric_choice_close(&monitor->of_feed);
}
