/* Regions as Prometheus histograms, which add up from one scrape to the next. See struct series_set. */
#include <inttypes.h>
#include <search.h>

#include "base/array.h"
#include "client/pmuctl/output/internal.h"

/* Upper bounds of buckets, two for each power of two: 0, 1, 2, 3, 5, 7, 11, 15 ... 2^36 - 1; then +Inf. */
#define BOUNDS 72

/* Users choose the names, so the size of their series in a scrape is limited, in all and for each user. */
#define MAX_BYTES ((size_t)32 << 20)
#define MAX_BYTES_PER_USER ((size_t)8 << 20)

struct series_user {
        uint32_t uid;
        size_t bytes; /* that the user's series add to a scrape */
};

struct series {
        char *labels;
        uint32_t uid;
        unsigned regions; /* that still add to it */
        uint64_t used;    /* when the last of them left */
        size_t bytes;
        struct named_counter counter;
        uint64_t buckets[BOUNDS + 1]; /* not cumulative */
        uint64_t sum, dropped;
        bool has_causes; /* spans were judged on this counter */
        struct pmud_cause_total causes[PMUD_CAUSES];
};

/* Each bound is the last value of one of a page's buckets, so that unscaled counts fold exactly. */
static uint64_t bound(unsigned i)
{
        return i < 2 ? i : ((i % 2 ? UINT64_C(4) : UINT64_C(3)) << (i / 2 - 1)) - 1;
}

static void add_spans(struct series *series, const struct pmud_summary *spans)
{
        add_saturating(&series->sum, spans->sum);
        add_saturating(&series->dropped, spans->dropped);
        for (unsigned i = 0, place = 0; i < PMUD_BUCKETS; i++) {
                while (place < BOUNDS &&
                       (double)pmud_bucket_middle(i) * series->counter.scale > (double)bound(place))
                        place++;
                add_saturating(&series->buckets[place], spans->buckets[i]);
        }
}

static int compare_series(const void *a, const void *b)
{
        return strcmp(((const struct series *)a)->labels, ((const struct series *)b)->labels);
}

static void free_series(void *series)
{
        free(((struct series *)series)->labels);
        free(series);
}

/* The most that so many lines add to a scrape: each has the labels, a name, one more label and a number. */
static size_t bytes_of(const struct series *series, size_t lines)
{
        return lines * (strlen(series->labels) + 64);
}

/* What the user's series add to a scrape. NULL without memory. */
static size_t *bytes_of_user(struct series_set *set, uint32_t uid)
{
        struct series_user *user;

        for (size_t i = 0; i < set->n_users; i++)
                if (set->users[i].uid == uid)
                        return &set->users[i].bytes;
        if (!(user = APPEND(set->users, set->n_users)))
                return NULL;
        user->uid = uid;
        return &user->bytes;
}

/* Evicts series whose regions are all gone, the longest unused first, until `wanted` fits. */
static bool make_room(struct series_set *set, const struct series *wanted, const size_t *user_bytes)
{
        for (;;) {
                bool user_has_room = *user_bytes + wanted->bytes <= MAX_BYTES_PER_USER;
                size_t idle = SIZE_MAX;

                if (user_has_room && set->bytes + wanted->bytes <= MAX_BYTES)
                        return true;

                for (size_t i = 0; set->n_idle > 0 && i < set->n_series; i++) {
                        const struct series *series = set->series[i];

                        if (series->regions == 0 && (series->uid == wanted->uid || user_has_room) &&
                            (idle == SIZE_MAX || series->used < set->series[idle]->used))
                                idle = i;
                }
                if (idle == SIZE_MAX)
                        return false;

                struct series *series = set->series[idle];
                for (size_t i = 0; i < set->n_users; i++)
                        set->users[i].bytes -= set->users[i].uid == series->uid ? series->bytes : 0;
                set->bytes -= series->bytes;
                set->n_idle--;
                set->series[idle] = set->series[--set->n_series];
                tdelete(series, &set->index, compare_series);
                free_series(series);
        }
}

/*
 * Series are found by their labels as written, since two names may be escaped alike. The label `modes` is
 * there only where the event's name does not tell that the kernel is counted. To Prometheus an empty label
 * is none, so `service` and `container` are left out where there is none.
 */
static struct series *find_series(struct series_set *set, const struct target *target,
                                  const struct named_counter *counter)
{
        const struct cgroup_names *runs_in = &target->runs_in;
        CLEANUP(freep)
        char *labels = prometheus_labels(
                "service", unless_empty(runs_in->service), "container", unless_empty(runs_in->container),
                "user", format_user(target->uid).text, "label", target->label, "region", target->region,
                "event", counter->name, named_counter_hides_kernel(counter) ? "modes" : NULL,
                named_counter_modes(counter), NULL);
        struct series key = { .labels = labels, .uid = target->uid, .counter = *counter };
        CLEANUP(freep) struct series *series = NULL;
        struct series **found;

        if (!labels)
                return NULL;
        found = tfind(&key, &set->index, compare_series);
        if (found)
                return *found;

        key.bytes = bytes_of(&key, BOUNDS + 4);

        size_t *user_bytes = bytes_of_user(set, key.uid);
        series = user_bytes && make_room(set, &key, user_bytes) ? malloc(sizeof(*series)) : NULL;
        if (!series || !APPEND(set->series, set->n_series))
                return NULL;
        *series = key;
        if (!tsearch(series, &set->index, compare_series)) {
                set->n_series--;
                return NULL;
        }
        labels = NULL;
        *user_bytes += key.bytes;
        set->bytes += key.bytes;
        set->n_idle++;
        return set->series[set->n_series - 1] = take_pointer(&series);
}

/* A series may add one event up over kinds of core, but not two events that a name= term has named alike. */
static bool count_the_same(const struct named_counter *a, const struct named_counter *b)
{
        return a->id.encoding.excludes == b->id.encoding.excludes &&
               ((a->generic && a->generic == b->generic) ||
                memcmp(a->id.encoding.config, b->id.encoding.config, sizeof(a->id.encoding.config)) == 0);
}

static bool adds_to(const struct region *region, const struct series *series)
{
        for (unsigned i = 0; i < region->n_counters; i++)
                if (region->series[i] == series)
                        return true;
        return false;
}

/* Makes room for the lines of causes, if it can. The series must have a region, or it might be evicted. */
static bool start_causes(struct series_set *set, struct series *series)
{
        /* Each cause has two lines. They count as three, since their names are longer than a bucket's. */
        struct series more = { .uid = series->uid, .bytes = bytes_of(series, 3 * (size_t)PMUD_CAUSES) };
        size_t *user_bytes = bytes_of_user(set, series->uid);

        if (!user_bytes || !make_room(set, &more, user_bytes))
                return false;
        *user_bytes += more.bytes;
        set->bytes += more.bytes;
        series->bytes += more.bytes;
        return series->has_causes = true;
}

/* Returns whether the region's new slow spans, if it has any, are in the series now. */
static bool add_slow_spans(struct series_set *set, struct series *series, struct region *region)
{
        struct slow_reading slow;

        if (set->is_only_scrape)
                region_read_all_slow(region, &slow);
        else if (region_read_new_slow(region, &slow) < 0)
                return false;
        /* Every cause starts at 0, or rate() would miss its first spans. */
        if (!series->has_causes && !start_causes(set, series))
                return false;
        for (unsigned i = 0; i < PMUD_CAUSES; i++) {
                add_saturating(&series->causes[i].count, slow.kept.totals[i].head.count);
                add_saturating(&series->causes[i].excess, slow.kept.totals[i].head.excess);
        }
        return true;
}

/* Skips the spans that an earlier connection has already added to the series. */
static void skip_seen(struct region *region, unsigned counter)
{
        struct slow_reading slow;
        struct pmud_summary spans;

        if (counter == 0)
                region_read_new_slow(region, &slow);
        region_read_new(region, counter, &spans);
}

/* Returns how many of the region's counters were left out. */
static unsigned add_region(struct series_set *set, struct region *region)
{
        struct span_sums read = { 0 };
        struct pmud_summary spans;
        unsigned left_out = 0;

        for (unsigned i = 0; i < region->n_counters; i++) {
                struct series *series = region->series[i];

                if (!series) {
                        series = find_series(set, &region->target, &region->counters[i]);
                        bool fits = series && count_the_same(&series->counter, &region->counters[i]);

                        left_out += !fits;
                        if (!fits || adds_to(region, series))
                                continue;
                        region->series[i] = series;
                        set->n_idle -= series->regions++ == 0;
                        if (region->seen_before)
                                skip_seen(region, i);
                }
                if (i == 0 && !add_slow_spans(set, series, region))
                        left_out++;
                if (region_read_new(region, i, &spans) == 0) {
                        add_spans(series, &spans);
                        span_sums_set(&read, i, &spans);
                } else
                        left_out++;
                if (region->ended) {
                        set->n_idle += --series->regions == 0;
                        series->used = ++set->clock;
                }
        }
        if (set->metrics && read.counts[0] > 0 && region_report_add_metrics(set->metrics, region, &read) < 0)
                left_out++;
        return left_out;
}

void series_add_ended(struct series_set *set, struct region_set *regions)
{
        if (!regions->any_ended)
                return;
        for (size_t i = 0; i < regions->n_regions; i++)
                if (regions->regions[i]->ended)
                        set->missed += add_region(set, regions->regions[i]);
        region_set_prune(regions);
}

static void write_histogram(FILE *out, const struct series *series)
{
        uint64_t count = 0;

        for (unsigned i = 0; i < BOUNDS; i++) {
                add_saturating(&count, series->buckets[i]);
                fprintf(out, "pmud_region_span_bucket{%s,le=\"%" PRIu64 "\"} %" PRIu64 "\n", series->labels,
                        bound(i), count);
        }
        add_saturating(&count, series->buckets[BOUNDS]);
        fprintf(out, "pmud_region_span_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", series->labels, count);
        fprintf(out, "pmud_region_span_sum{%s} %.17g\n", series->labels,
                (double)series->sum * series->counter.scale);
        fprintf(out, "pmud_region_span_count{%s} %" PRIu64 "\n", series->labels, count);
}

static void write_causes(FILE *out, const struct series_set *set, const char *name, bool excess)
{
        for (size_t i = 0; i < set->n_series; i++) {
                const struct series *series = set->series[i];

                for (unsigned cause = PMUD_CAUSE_NONE + 1; series->has_causes && cause < PMUD_CAUSES;
                     cause++) {
                        const struct pmud_cause_total *total = &series->causes[cause];

                        fprintf(out, "%s{%s,cause=\"%s\"} ", name, series->labels, pmud_cause_name(cause));
                        if (excess)
                                fprintf(out, "%.17g\n", (double)total->excess * series->counter.scale);
                        else
                                fprintf(out, "%" PRIu64 "\n", total->count);
                }
        }
}

static void write_all(const struct series_set *set, uint64_t left_out, FILE *out)
{
        prometheus_family(out, "pmud_region_span", "histogram",
                          "What each span of a region counted: events, or nanoseconds for ticks and clocks.");
        for (size_t i = 0; i < set->n_series; i++)
                write_histogram(out, set->series[i]);

        prometheus_family(out, "pmud_region_dropped_total", "counter",
                          "Spans that could not be measured, such as those with a gap in them.");
        for (size_t i = 0; i < set->n_series; i++)
                fprintf(out, "pmud_region_dropped_total{%s} %" PRIu64 "\n", set->series[i]->labels,
                        set->series[i]->dropped);

        prometheus_family(out, "pmud_region_slow_spans_total", "counter",
                          "A region's slowest spans, about 1%, by their inferred cause.");
        write_causes(out, set, "pmud_region_slow_spans_total", false);
        prometheus_family(out, "pmud_region_slow_excess_total", "counter",
                          "By how much they exceeded a typical span, in the unit of pmud_region_span.");
        write_causes(out, set, "pmud_region_slow_excess_total", true);

        prometheus_figure(out, "pmud_regions_left_out", "gauge",
                          "Events of regions, past and present, that the histograms have no room for.",
                          left_out + set->missed);
}

/* Returns whether there was room for all of it. */
static bool add_row(struct series_set *set, const struct row *row)
{
        struct series *series = find_series(set, &row->target, &row->counter);
        const struct explanation *explanation = row->explanation;

        if (!series || !count_the_same(&series->counter, &row->counter))
                return false;
        set->n_idle -= series->regions++ == 0;
        add_spans(series, &row->spans->summary);
        if (!explanation || (explanation->unread > 0 && explanation->judged == 0))
                return true;
        if (!series->has_causes && !start_causes(set, series))
                return false;
        for (unsigned i = 0; i < PMUD_CAUSES; i++) {
                add_saturating(&series->causes[i].count, explanation->causes[i].count);
                add_saturating(&series->causes[i].excess, explanation->causes[i].excess);
        }
        return true;
}

void series_write_report(struct series_set *set, const struct report *report, FILE *out)
{
        uint64_t left_out = report->lost.counts[LOSS_UNMAPPED_REGIONS];

        for (size_t i = 0; i < report->n_rows; i++)
                left_out += !add_row(set, report->rows[i]);
        write_all(set, left_out, out);
}

void series_write(struct series_set *set, struct region_set *regions, FILE *out)
{
        uint64_t left_out = regions->lost.counts[LOSS_UNMAPPED_REGIONS];

        series_add_ended(set, regions);
        for (size_t i = 0; i < regions->n_regions; i++)
                left_out += add_region(set, regions->regions[i]);
        write_all(set, left_out, out);
        if (!set->is_only_scrape)
                losses_write_series(&regions->lost, out);
}

void series_clear(struct series_set *set)
{
        tdestroy(set->index, free_series);
        free(set->series);
        free(set->users);
        *set = (struct series_set){ 0 };
}
