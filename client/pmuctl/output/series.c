/* Regions as Prometheus histograms, which add up from one scrape to the next. See struct series_set. */
#include <inttypes.h>
#include <search.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/output/internal.h"

/* Upper bounds of buckets, two for each power of two: 0, 1, 2, 3, 5, 7, 11, 15 ... 2^36 - 1; then +Inf. */
#define BLOCKED_NOTE \
        "Without the recorder (see pmuctl status), blocked cannot be told from a wait for a CPU after the wake-up."
#define BOUNDS 72

/* Users choose the names, so the size of their series in a scrape is limited, in all and for each user. */
#define MAX_BYTES ((size_t)32 << 20)
#define MAX_BYTES_PER_USER ((size_t)8 << 20)

/* After so long without a region, a series may give way to another program's. */
#define STALE_NS (3600 * NS_PER_S)

/* The series of one user and label share this. */
struct program {
        uint32_t uid;
        char label[PMUD_MAX_NAME + 1];
        size_t bytes; /* that they add to a scrape */
};

struct series {
        char *labels;
        struct program *program;
        uint64_t kept_until; /* a number of scrapes, by which it has been served and has no live region */
        uint64_t used_ns;    /* when a report last had it */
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

static void add_spans(struct series *series, const struct histogram *spans)
{
        add_saturating(&series->sum, spans->sum);
        add_saturating(&series->dropped, spans->dropped);
        for (unsigned i = 0, place = 0; i < spans->n_buckets; i++) {
                while (place < BOUNDS &&
                       (double)pmud_bucket_middle(spans->buckets[i].number) * series->counter.scale >
                               (double)bound(place))
                        place++;
                add_saturating(&series->buckets[place], spans->buckets[i].count);
        }
}

static int compare_series(const void *a, const void *b)
{
        return strcmp(((const struct series *)a)->labels, ((const struct series *)b)->labels);
}

static void free_series(void *pointer)
{
        struct series *series = pointer;

        series->program->bytes -= series->bytes;
        if (series->program->bytes == 0)
                free(series->program);
        free(series->labels);
        free(series);
}

/* The most that so many lines add to a scrape: each has the labels, a name, one more label and a number. */
static size_t bytes_of(const struct series *series, size_t lines)
{
        return lines * (strlen(series->labels) + 64);
}

static bool is_program_of(const struct program *program, const struct target *target)
{
        return program->uid == target->uid && strcmp(program->label, target->label) == 0;
}

/*
 * A series is evicted only after a scrape has had its last spans. It gives way to its own program's. It gives
 * way to another's only if it is stale, or if its program has taken more than half of the user's room.
 */
static bool may_evict(const struct series_set *set, const struct series *series, const struct target *wanted,
                      uint64_t now_ns)
{
        return set->n_scrapes >= series->kept_until &&
               (is_program_of(series->program, wanted) || now_ns - series->used_ns > STALE_NS ||
                series->program->bytes > MAX_BYTES_PER_USER / 2);
}

/* Evicts series, the longest unused first, until so many more bytes of that target's fit. */
static bool make_room(struct series_set *set, const struct target *wanted, size_t bytes)
{
        for (uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);;) {
                size_t user_bytes = bytes, oldest = SIZE_MAX;

                for (size_t i = 0; i < set->n_series; i++)
                        user_bytes += set->series[i]->program->uid == wanted->uid ? set->series[i]->bytes : 0;

                bool user_has_room = user_bytes <= MAX_BYTES_PER_USER;
                if (user_has_room && set->bytes + bytes <= MAX_BYTES)
                        return true;

                for (size_t i = 0; i < set->n_series; i++) {
                        const struct series *series = set->series[i];

                        if ((series->program->uid == wanted->uid || user_has_room) &&
                            may_evict(set, series, wanted, now_ns) &&
                            (oldest == SIZE_MAX || series->used_ns < set->series[oldest]->used_ns))
                                oldest = i;
                }
                if (oldest == SIZE_MAX)
                        return false;

                struct series *series = set->series[oldest];
                set->bytes -= series->bytes;
                set->series[oldest] = set->series[--set->n_series];
                tdelete(series, &set->index, compare_series);
                free_series(series);
        }
}

/* A new one has no bytes yet. NULL without memory. */
static struct program *find_program(const struct series_set *set, const struct target *target)
{
        for (size_t i = 0; i < set->n_series; i++)
                if (is_program_of(set->series[i]->program, target))
                        return set->series[i]->program;

        struct program *program = calloc(1, sizeof(*program));
        if (program) {
                program->uid = target->uid;
                text_copy(program->label, sizeof(program->label), target->label);
        }
        return program;
}

static void charge(struct series_set *set, struct series *series, size_t bytes)
{
        series->bytes += bytes;
        series->program->bytes += bytes;
        set->bytes += bytes;
}

/*
 * Series are found by their labels as written, since two names may be escaped alike. The label `modes` is
 * there only where the event's name does not tell that the kernel is counted.
 */
static struct series *find_series(struct series_set *set, const struct target *target,
                                  const struct named_counter *counter)
{
        CLEANUP(freep)
        char *labels = prometheus_labels(RUNS_IN_LABELS(target), "user", format_user(target->uid).text,
                                         "label", target->label, "region", target->region, "event",
                                         counter->name, named_counter_hides_modes(counter) ? "modes" : NULL,
                                         named_counter_modes(counter), NULL);
        struct series key = { .labels = labels, .counter = *counter };
        CLEANUP(freep) struct series *series = NULL;
        struct series **found;

        if (!labels)
                return NULL;
        found = tfind(&key, &set->index, compare_series);
        if (found)
                return *found;

        size_t bytes = bytes_of(&key, BOUNDS + 4);
        if (!make_room(set, target, bytes) || !(series = malloc(sizeof(*series))) ||
            !(key.program = find_program(set, target)))
                return NULL;
        *series = key;
        labels = NULL;
        charge(set, series, bytes);
        if (tsearch(series, &set->index, compare_series) && APPEND(set->series, set->n_series))
                return set->series[set->n_series - 1] = take_pointer(&series);

        tdelete(series, &set->index, compare_series);
        set->bytes -= bytes;
        free_series(take_pointer(&series));
        return NULL;
}

/* A series may add one event up over kinds of core, but not two events that a name= term has named alike. */
static bool count_the_same(const struct named_counter *a, const struct named_counter *b)
{
        return a->id.encoding.excludes == b->id.encoding.excludes &&
               ((a->generic && a->generic == b->generic) ||
                memcmp(a->id.encoding.config, b->id.encoding.config, sizeof(a->id.encoding.config)) == 0);
}

/* Returns whether there was room. Every cause starts at 0, or rate() would miss its first spans. */
static bool add_causes(struct series_set *set, struct series *series, const struct row *row)
{
        /* Each cause has two lines. They count as three, since their names are longer than a bucket's. */
        size_t bytes = series->has_causes ? 0 : bytes_of(series, 3 * (size_t)PMUD_CAUSES);

        if (bytes > 0 && !make_room(set, &row->target, bytes))
                return false;
        charge(set, series, bytes);
        series->has_causes = true;
        for (unsigned i = 0; i < PMUD_CAUSES; i++) {
                add_saturating(&series->causes[i].count, row->explanation->causes[i].count);
                add_saturating(&series->causes[i].excess, row->explanation->causes[i].excess);
        }
        return true;
}

/* Returns whether there was room for all of it. */
static bool add_row(struct series_set *set, const struct row *row, bool is_live, struct losses *lost)
{
        struct series *series = find_series(set, &row->target, &row->counter);
        const struct explanation *explanation = row->explanation;
        const struct histogram *spans = &row->spans->summary;

        if (!series || !count_the_same(&series->counter, &row->counter)) {
                losses_add(lost, LOSS_NO_SERIES, spans->count + spans->dropped, &row->target,
                           row->target.region);
                return false;
        }
        series->kept_until = set->n_scrapes + 1 + is_live;
        series->used_ns = clock_ns(CLOCK_MONOTONIC);
        add_spans(series, spans);
        return !explanation || (explanation->unread > 0 && explanation->judged == 0) ||
               add_causes(set, series, row);
}

void series_add_losses(struct series_set *set, const struct losses *lost)
{
        losses_merge(&set->lost, lost, ALL_LOSSES);
        losses_merge(&set->unsaid, lost, ALL_LOSSES);
}

void series_add(struct series_set *set, const struct report *report, bool is_live)
{
        struct losses lost = report->lost;

        for (size_t i = 0; i < report->n_rows; i++)
                if (!add_row(set, report->rows[i], is_live, &lost))
                        *(is_live ? &set->live_left_out : &set->left_out) += report->rows[i]->spans->threads;
        series_add_losses(set, &lost);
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

void series_write(struct series_set *set, FILE *out)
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

        prometheus_family(
                out, "pmud_region_slow_spans_total", "counter",
                "A region's slowest spans, about 1%, by the cause with the largest share. " BLOCKED_NOTE);
        write_causes(out, set, "pmud_region_slow_spans_total", false);
        prometheus_family(
                out, "pmud_region_slow_excess_total", "counter",
                "Each cause's share of what they took beyond a typical span, with their late starts, "
                "in the unit of pmud_region_span. " BLOCKED_NOTE);
        write_causes(out, set, "pmud_region_slow_excess_total", true);

        prometheus_figure(out, "pmud_regions_left_out", "gauge",
                          "Events of regions, past and present, that the histograms have no room for.",
                          set->left_out + set->live_left_out + set->lost.counts[LOSS_UNMAPPED_REGIONS]);
        losses_write_series(&set->lost, out);
        set->live_left_out = 0;
        set->n_scrapes++;
}

void series_clear(struct series_set *set)
{
        tdestroy(set->index, free_series);
        free(set->series);
        *set = (struct series_set){ 0 };
}
