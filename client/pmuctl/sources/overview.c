#include "client/pmuctl/sources/overview.h"

_Static_assert(N_OVERVIEW_SOURCES <= LOOP_MAX_SOURCES, "the loop must have room for the sources' fds");

/* Divides the metrics between the regions and the feed, and adds the events that the feed then needs. */
static int choose_metrics(struct overview *overview, const struct options *options, struct pmud_error *error)
{
        struct metric_choice *feed = &overview->feed_metrics;
        struct metric_list *regions = &overview->region_metrics;
        int r = metric_choice_open(feed, options, options->cpus ? METRIC_OF_CPUS : METRIC_OF_SOCKETS, error);
        const struct metric_request of_thread = { METRIC_OF_THREAD, feed->request.tsc_hz };
        bool needs_feed = false;

        r = r ?: catalog_metrics(feed->inspection.catalog, options->metrics, &of_thread, regions, error);
        if (r < 0)
                return r;

        /* The two lists have the same metrics, in the same order. */
        for (size_t i = feed->list.count; i-- > 0;)
                if (regions->metrics[i].why)
                        metric_list_remove(regions, i);
                else if (!options->cpus)
                        metric_list_remove(&feed->list, i);
        for (size_t i = 0; i < feed->list.count; i++)
                needs_feed |= !feed->list.metrics[i].why;

        if (!needs_feed)
                return regions->count > 0 ? 0 : metric_choice_require(feed, error);
        overview->sources[OVERVIEW_FEED].events = overview->feed_events;
        return metric_choice_events(feed, options->events, false, overview->feed_events, error);
}

int overview_init(struct overview *overview, const struct options *options, struct pmud_error *error)
{
        *overview = (struct overview){
                .loop = LOOP_INIT(options, overview->sources, N_OVERVIEW_SOURCES),
                .sources = {
                        { &source_regions, &overview->regions, NULL, &overview->region_report },
                        { &source_feed, &overview->feed, options->events, &overview->feed_report, .reopens = true },
                        { &source_cgroups, &overview->cgroups, options->cgroup_events, .reopens = true,
                          .is_off = !options->cgroups && !options->services },
                },
                .regions.regions.metrics = &overview->region_metrics,
                .feed.metrics = &overview->feed_metrics.list,
        };
        return options->metrics ? choose_metrics(overview, options, error) : 0;
}

void overview_clear(struct overview *overview)
{
        loop_close(&overview->loop);
        report_clear(&overview->region_report);
        report_clear(&overview->feed_report);
        metric_list_clear(&overview->region_metrics);
        metric_choice_close(&overview->feed_metrics);
}
