#include <sys/param.h>

#include "client/libpmud/inspect.h"
#include "client/report/feed.h"

/* A delta asks for each sample when it is due, so the daemon's own sampling may be slow. */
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
        return gaps;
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
        delta->n_counters = pmud_feed_counters(delta->feed);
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

static enum target_kind domain_kind(const struct feed_delta *delta)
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
        if (row_is_whole(&row))
                row.count = row.feed_total - (row.counter.is_level ? 0 : delta->first.values[at]);
        return report_add(report, &row) ? 0 : -ENOMEM;
}

int feed_delta_report(const struct feed_delta *delta, struct report *report)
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
        return r;
}
