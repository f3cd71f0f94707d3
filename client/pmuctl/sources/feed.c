#include <sys/param.h>

#include "client/libpmud/inspect.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/feed.h"
#include "client/pmuctl/sources/metrics.h"

/* Each sample is asked for when it is needed, so the daemon's own interval can be long. */
#define FEED_INTERVAL_MS 1000
#define READ_TRIES 100

static int read_sample(const struct pmud_feed *feed, struct feed_sample *sample)
{
        int r = -EAGAIN;

        for (int i = 0; r == -EAGAIN && i < READ_TRIES; i++)
                r = pmud_feed_read_each(feed, sample->values, &sample->time_ns, sample->statuses,
                                        sample->epochs);
        return r;
}

/* An idle CPU counts no cycles, so a feed's own counts raise no doubt. */
static void find_stalled(struct feed_delta *delta)
{
        struct judged_count judged[PMUD_MAX_EVENTS] = { 0 };

        for (unsigned i = 0; i < delta->n_counters; i++)
                judged[i].counter = &delta->counters[i];
        standstill_begin_reading(&delta->standstill);
        delta->stalled = standstill_find(&delta->standstill, judged, delta->n_counters);
        delta->n_stalls += delta->stalled != 0;
}

int feed_delta_advance(struct feed_delta *delta, struct pmud_error *error)
{
        struct feed_sample *sample = &delta->last, spare = delta->first;
        int refreshed = pmud_feed_refresh(delta->feed, error);

        delta->first = *sample;
        *sample = spare;

        int r = read_sample(delta->feed, sample);
        if (r < 0 || refreshed < 0) {
                sample->time_ns = clock_ns(CLOCK_MONOTONIC);
                for (unsigned domain = 0; domain < delta->n_domains; domain++)
                        sample->statuses[domain] = -EBUSY;
        }
        if (r >= 0 && refreshed >= 0)
                find_stalled(delta);
        if (r == -ECANCELED)
                return pmud_fail(error, r, "revoked", "the feed was revoked; ask the operator why");
        if (refreshed < 0 && refreshed != -EBUSY)
                return refreshed;
        if (r < 0)
                return pmud_fail(error, -ESTALE, "stale",
                                 "the daemon has stopped sampling; see pmuctl status");
        return 0;
}

uint64_t feed_delta_gaps(const struct feed_delta *delta)
{
        uint64_t gaps = 0;

        for (unsigned domain = 0; domain < delta->n_domains; domain++)
                gaps = MAX(gaps, delta->last.epochs[domain]);
        return gaps + delta->n_stalls;
}

static bool allocate_sample(const struct feed_delta *delta, struct feed_sample *sample)
{
        sample->values = calloc((size_t)delta->n_domains * delta->n_counters + 1, sizeof(*sample->values));
        sample->epochs = calloc(delta->n_domains + 1, sizeof(*sample->epochs));
        sample->statuses = calloc(delta->n_domains + 1, sizeof(*sample->statuses));
        return sample->values && sample->epochs && sample->statuses;
}

static void free_sample(struct feed_sample *sample)
{
        free(sample->values);
        free(sample->epochs);
        free(sample->statuses);
}

int feed_delta_open(struct feed_delta *delta, const char *socket, const char *events, const char *cpus,
                    struct pmud_error *error)
{
        const struct pmud_options wanted = {
                .size = sizeof(wanted), .socket = socket, .cpus = cpus, .interval_ms = FEED_INTERVAL_MS
        };
        int r = pmud_feed_open(&delta->feed, events, &wanted, error);

        if (r < 0)
                return r;
        if (pmud_feed_warning(delta->feed))
                say("%s", pmud_feed_warning(delta->feed));
        delta->n_counters = pmud_feed_counters(delta->feed);
        delta->standstill = standstill_start(socket);
        delta->n_domains = pmud_feed_domains(delta->feed);
        for (unsigned i = 0; i < delta->n_counters; i++)
                delta->counters[i] = named_counter_of(pmud_feed_counter(delta->feed, i));

        if (!allocate_sample(delta, &delta->first) || !allocate_sample(delta, &delta->last))
                return pmud_fail_memory(error);

        r = feed_delta_advance(delta, error);
        delta->opened_ns = delta->last.time_ns;
        return r;
}

void feed_delta_close(struct feed_delta *delta)
{
        pmud_feed_close(delta->feed);
        free_sample(&delta->first);
        free_sample(&delta->last);
        *delta = (struct feed_delta){ 0 };
}

static enum report_target_kind domain_kind(const struct feed_delta *delta)
{
        return strcmp(pmud_feed_domain_kind(delta->feed), "cpu") == 0 ? TARGET_CPU : TARGET_SOCKET;
}

/* Adds a row unless the counter does not count in the domain with that index. */
static int add_row(const struct feed_delta *delta, unsigned domain, unsigned counter, struct report *report)
{
        bool counting = delta->last.statuses[domain] == 0;
        bool whole = counting && delta->first.time_ns && delta->first.statuses[domain] == 0 &&
                     delta->first.epochs[domain] == delta->last.epochs[domain];
        size_t at = (size_t)domain * delta->n_counters + counter;
        struct row row = {
                .target = { domain_kind(delta), pmud_feed_domain_id(delta->feed, domain) },
                .counter = delta->counters[counter],
                .place = counter,
                .elapsed_ns = delta->last.time_ns - delta->first.time_ns,
                .share = delta->counters[counter].is_level ? counting : whole,
                .feed_total = delta->last.values[at],
        };

        if (!pmud_feed_domain_counts(delta->feed, domain, counter))
                return 0;
        if (!whole)
                row.lost = counting ? "gap" : "lost";
        if (!counting || !report->lost.feed)
                report->lost.feed = row.lost;
        if (whole && (delta->stalled & 1U << counter)) {
                row_mark_stalled(&row);
                report->lost.feed = report->lost.feed ?: "gap";
        }
        if (row_is_whole(&row))
                row.count = row.feed_total - (row.counter.is_level ? 0 : delta->first.values[at]);
        return report_add(report, &row) ? 0 : -ENOMEM;
}

static int feed_delta_report(const struct feed_delta *delta, struct report *report)
{
        report->elapsed_ns = delta->last.time_ns - delta->first.time_ns;
        for (unsigned domain = 0; domain < delta->n_domains; domain++)
                for (unsigned counter = 0; counter < delta->n_counters; counter++)
                        if (add_row(delta, domain, counter, report) < 0)
                                return -ENOMEM;
        return 0;
}

int feed_delta_report_sum(const struct feed_delta *delta, unsigned counter, struct report *report)
{
        struct row *sum = report_add(
                report, &(struct row){ { domain_kind(delta), ALL_DOMAINS }, delta->counters[counter] });
        size_t first = report->n_rows;
        int r = sum ? 0 : -ENOMEM;

        for (unsigned domain = 0; r == 0 && domain < delta->n_domains; domain++)
                r = add_row(delta, domain, counter, report);
        for (size_t i = first; r == 0 && i < report->n_rows; i++) {
                sum->count += report->rows[i]->count;
                sum->share = i == first ? report->rows[i]->share : MIN(sum->share, report->rows[i]->share);
                sum->elapsed_ns = report->rows[i]->elapsed_ns;
        }
        if (sum && !row_is_whole(sum))
                sum->count = 0;
        if (sum && (delta->stalled & 1U << counter))
                row_mark_stalled(sum);
        return r;
}

void feed_delta_advance_or_say(struct feed_delta *delta)
{
        struct pmud_error error;

        if (delta->feed && feed_delta_advance(delta, &error) < 0)
                say("%s", error.message);
}

static int add_feed_rows(struct source *source, struct pmud_error *error)
{
        const struct feed_source *self = source->state;

        if (feed_delta_report(&self->delta, source->report) < 0 ||
            (self->metrics && report_add_feed_metrics(source->report, self->metrics) < 0))
                return pmud_fail_memory(error);
        return 0;
}

static void close_feed(struct source *source)
{
        feed_delta_close(&((struct feed_source *)source->state)->delta);
}

static int open_feed(struct source *source, struct pmud_error *error)
{
        const struct options *options = source->options;
        struct feed_source *self = source->state;
        /* The user did not ask for bandwidth, so its absence must not be logged as a refusal. A check never
         * is. */
        int r = source->events ? 0 : ask_check(options, BANDWIDTH_EVENTS, 0, error);

        close_feed(source);
        if (r >= 0)
                r = feed_delta_open(&self->delta, options->socket, source->events ?: BANDWIDTH_EVENTS,
                                    options->cpus, error);
        if (r < 0)
                close_feed(source);
        return r < 0 ? r : add_feed_rows(source, error);
}

static int sample_feed(struct source *source, struct pmud_error *error)
{
        int r = feed_delta_advance(&((struct feed_source *)source->state)->delta, error);

        if (r < 0)
                close_feed(source);
        return r < 0 ? r : add_feed_rows(source, error);
}

static bool is_fatal_to_feed(const struct source *source, int code)
{
        return source->events &&
               (code == -ENOENT || code == -EINVAL || code == -E2BIG || code == -EOPNOTSUPP);
}

const struct source_kind source_feed = {
        .size = sizeof(struct feed_source),
        .open = open_feed,
        .sample = sample_feed,
        .close = close_feed,
        .is_fatal = is_fatal_to_feed,
};

/*
 * All CPUs (-a) or some (-C) are counted through feeds. The uncore events have a feed of their own, since one
 * of them would make a feed count by socket.
 */
enum {
        OF_CPUS,
        OF_UNCORE,
        N_FEEDS,
        OF_CLOCK = N_FEEDS
};

struct cpu_feeds {
        struct feed_delta feeds[N_FEEDS];
        bool has_ticks;
};

/* Divides the list among the two feeds and the clock. Each gets a mask with a bit for each of its items. */
static int sort_events(const struct source *source, unsigned items[OF_CLOCK + 1], struct pmud_error *error)
{
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        int r = inspection_open(&inspection, source->options, error)
                        ?: catalog_parse(inspection.catalog, source->events, &list, error);

        for (const struct event *event = list.events; r == 0 && event < list.events + list.n_events;
             event++) {
                if (event->from_auto || event->from_metric)
                        return fail_usage(error,
                                          "whole CPUs are counted by named events; name them one by one, "
                                          "and give metrics to -M");
                items[event->kind == EVENT_TICKS    ? OF_CLOCK
                      : event->kind == EVENT_UNCORE ? OF_UNCORE
                                                    : OF_CPUS] |= 1U << event->item;
        }
        return r;
}

static int open_cpus(struct source *source, struct pmud_error *error)
{
        struct cpu_feeds *cpus = source->state;
        unsigned items[OF_CLOCK + 1] = { 0 };
        int r = sort_events(source, items, error);

        cpus->has_ticks = items[OF_CLOCK];
        for (unsigned i = 0; r == 0 && i < N_FEEDS; i++) {
                char events[EVENT_PICKED_MAX];

                if (items[i])
                        r = event_list_pick(source->events, items[i], events, error)
                                    ?: feed_delta_open(&cpus->feeds[i], source->options->socket, events,
                                                       source->options->cpus ?: "all", error);
        }
        return r;
}

/* Gives each CPU's rows, and those of their sum, their ratios. */
static void add_ratios(struct row *const *rows, size_t n_rows)
{
        for (size_t i = 0; i < n_rows; i++) {
                struct row *own[PMUD_MAX_EVENTS] = { 0 };

                if (rows[i]->place != rows[0]->place)
                        break;
                for (size_t j = 0, n = 0; j < n_rows && n < PMUD_MAX_EVENTS; j++)
                        if (targets_are_same(&rows[i]->target, &rows[j]->target))
                                own[n++] = rows[j];
                rows_add_ratios(own, PMUD_MAX_EVENTS);
        }
}

static int add_feed(const struct feed_delta *feed, const struct options *options, unsigned *place,
                    struct report *report)
{
        size_t first = report->n_rows;

        for (unsigned i = 0; i < feed->n_counters; i++, ++*place) {
                CLEANUP(report_clear) struct report counted = { 0 };

                if (feed_delta_report_sum(feed, i, &counted) < 0)
                        return -ENOMEM;
                for (size_t j = 0; j < counted.n_rows; j++) {
                        struct row *row = counted.rows[j];

                        row->place = *place;
                        row->running_ns = row->elapsed_ns * (j == 0 ? counted.n_rows - 1 : 1);
                        if (j == 0 && options->output.per_cpu && row->target.kind == TARGET_CPU)
                                continue;
                        if (!report_add(report, row))
                                return -ENOMEM;
                }
        }
        add_ratios(report->rows + first, report->n_rows - first);
        return 0;
}

static int sample_cpus(struct source *source, struct pmud_error *error)
{
        struct cpu_feeds *cpus = source->state;
        unsigned place = 0;

        for (unsigned i = 0; i < N_FEEDS; i++)
                feed_delta_advance_or_say(&cpus->feeds[i]);
        for (unsigned i = 0; i < N_FEEDS; i++)
                if (add_feed(&cpus->feeds[i], source->options, &place, source->report) < 0)
                        return pmud_fail_memory(error);
        if (!cpus->has_ticks)
                return 0;

        struct pmud_page_counter ticks = { .name = "ticks",
                                           .unit = "ns",
                                           .scale = (double)NS_PER_S / (double)pmud_ticks_hz() };
        struct row row = { { TARGET_CLOCK },
                           named_counter_of(&ticks),
                           place,
                           .count = loop_elapsed_ticks(source->loop, ticks.scale),
                           .elapsed_ns = source->loop->elapsed_ns,
                           .share = 1 };
        return report_add(source->report, &row) ? 0 : pmud_fail_memory(error);
}

static void close_cpus(struct source *source)
{
        struct cpu_feeds *cpus = source->state;

        for (unsigned i = 0; i < N_FEEDS; i++)
                feed_delta_close(&cpus->feeds[i]);
}

const struct source_kind source_cpus = {
        .size = sizeof(struct cpu_feeds),
        .open = open_cpus,
        .sample = sample_cpus,
        .close = close_cpus,
};
