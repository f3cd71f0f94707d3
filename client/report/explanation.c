#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/file.h"
#include "client/report/regions.h"

/* The limits between the findings. */
#define TRIVIAL_SHARE 0.01
#define BARELY_SLOWER 1.25
#define CLEARLY_SLOWER 1.5
#define FAR_SLOWER 2
/* A counter has risen if it is this many times what is typical. */
#define RISEN 1.25

#define SOFTWARE(event) GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##event)

enum meaning counter_meaning(const struct named_counter *counter)
{
        bool in_user_mode = !(counter->id.encoding.excludes & PMUD_EXCLUDES_USER);

        switch (counter->generic) {
        case SOFTWARE(TASK_CLOCK):
        case SOFTWARE(CPU_CLOCK):
                return MEANS_TIME_ON_CPU;
        case SOFTWARE(CONTEXT_SWITCHES):
                return MEANS_SWITCHES;
        case SOFTWARE(PAGE_FAULTS):
        case SOFTWARE(PAGE_FAULTS_MIN):
                return MEANS_FAULTS;
        case GENERIC_INTERRUPTS:
                return MEANS_INTERRUPTS;
        case GENERIC_HARDWARE(CPU_CYCLES):
                return in_user_mode ? MEANS_CYCLES : MEANS_OTHER;
        case GENERIC_HARDWARE(INSTRUCTIONS):
                return in_user_mode ? MEANS_INSTRUCTIONS : MEANS_OTHER;
        default:
                return !counter->id.pmu[0] && strcmp(counter->unit, "ns") == 0 ? MEANS_TIME : MEANS_OTHER;
        }
}

int explanation_find(const struct explanation *explanation, enum meaning meaning)
{
        for (size_t i = 0; i < explanation->n_counters; i++)
                if (counter_meaning(&explanation->counters[i]) == meaning)
                        return (int)i;
        return -1;
}

/* Sets `numbers` to each counter's index in the explanation, adding new ones: -1 for a repeat or if full. */
static int match_counters(struct explanation *explanation, const struct named_counter *counters, size_t n,
                          int *numbers)
{
        uint32_t taken = 0;

        for (size_t i = 0; i < n; i++) {
                /* The lists are mostly the same, so look in the same place first. */
                bool is_there = i < explanation->n_counters &&
                                named_counter_compare(&explanation->counters[i], &counters[i]) == 0;
                size_t at = is_there ? i : 0;

                while (!is_there && at < explanation->n_counters &&
                       named_counter_compare(&explanation->counters[at], &counters[i]) != 0)
                        at++;
                if (at == explanation->n_counters && at < PMUD_MAX_EVENTS) {
                        if (!APPEND(explanation->counters, explanation->n_counters))
                                return -ENOMEM;
                        explanation->counters[at] = counters[i];
                }
                numbers[i] = at == PMUD_MAX_EVENTS || taken & 1U << at ? -1 : (int)at;
                taken |= 1U << at;
        }
        return 0;
}

static void add_to_mean(struct mean *mean, double sum, double weight)
{
        mean->sum += sum;
        mean->weight += weight;
}

static void add_shares(struct cause *cause, const struct pmud_cause_total *more)
{
        add_saturating(&cause->count, more->count);
        add_saturating(&cause->excess, more->excess);
        add_saturating(&cause->late, MIN(more->late, more->excess));
        add_saturating(&cause->with_wakeups, MIN(more->with_wakeups, more->excess));
}

static void add_totals(struct explanation *explanation, const struct slow_spans *slow, const int *numbers,
                       unsigned n_counters)
{
        for (unsigned c = PMUD_CAUSE_NONE + 1; c < PMUD_CAUSES; c++) {
                const struct cause_total *total = &slow->totals[c];
                struct cause *cause = &explanation->causes[c];
                double count = (double)total->head.count;

                if (total->head.count == 0 && total->head.excess == 0)
                        continue;
                add_shares(cause, &total->head);
                for (unsigned i = 0; count > 0 && i < n_counters; i++)
                        if (numbers[i] >= 0) {
                                add_to_mean(&cause->values[numbers[i]], (double)total->sums[i], count);
                                add_to_mean(&cause->typical[numbers[i]],
                                            (double)slow->head.typical[i] * count, count);
                        }
        }
}

int explanation_add_typical(struct explanation *explanation, const struct named_counter *counters,
                            unsigned n_counters, const uint64_t *medians, const uint64_t *counts)
{
        int numbers[PMUD_MAX_EVENTS];

        if (match_counters(explanation, counters, n_counters, numbers) < 0)
                return -ENOMEM;
        for (unsigned i = 0; i < n_counters; i++)
                if (numbers[i] >= 0)
                        add_to_mean(&explanation->typical[numbers[i]], (double)medians[i] * (double)counts[i],
                                    (double)counts[i]);
        return 0;
}

bool span_is_recent(const struct worst_span *span, uint64_t now_ns)
{
        return span->head.time_ns >= now_ns - MIN(RECENT_NS, now_ns) && span->head.time_ns != 0;
}

void span_name_thread(struct worst_span *span)
{
        char path[64];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/task/%" PRIu32 "/comm", span->pid, span->head.tid);
        if (!span->is_named && pmud_file_read(AT_FDCWD, path, span->thread, sizeof(span->thread)) < 0)
                span->thread[0] = '\0';
        span->is_named = true;
}

static int compare_by_value(const void *left, const void *right)
{
        const struct worst_span *a = left, *b = right;

        return COMPARE(span_weight(b), span_weight(a)) ?: COMPARE(b->head.time_ns, a->head.time_ns);
}

/* The worst of the recent spans first, and then the others from the newest on. */
static int compare_by_age(const void *left, const void *right, void *now_ns)
{
        const struct worst_span *a = left, *b = right;

        if (span_is_recent(a, *(uint64_t *)now_ns) && span_is_recent(b, *(uint64_t *)now_ns))
                return compare_by_value(a, b);
        return COMPARE(b->head.time_ns, a->head.time_ns);
}

/* Sorts the spans, and keeps the worst of all time and of each cause, and then the worst of the recent ones.
 */
static void keep_worst(struct explanation *explanation, uint64_t now_ns)
{
        struct worst_span *spans = explanation->worst;
        size_t n_sorted = 1, n_kept = 0;
        uint32_t causes = 0;

        /* Spans often come in order, and they are large. */
        while (n_sorted < explanation->n_worst &&
               compare_by_value(&spans[n_sorted - 1], &spans[n_sorted]) <= 0)
                n_sorted++;
        if (n_sorted < explanation->n_worst)
                qsort(spans, explanation->n_worst, sizeof(*spans), compare_by_value);
        if (explanation->n_worst <= PMUD_KEPT_SPANS)
                return;
        for (size_t i = 0; i < explanation->n_worst; i++) {
                struct worst_span span = spans[i];

                if (i >= PMUD_WORST_SPANS && causes & 1U << span.head.cause)
                        continue;
                causes |= 1U << span.head.cause;
                spans[i] = spans[n_kept];
                spans[n_kept++] = span;
        }
        qsort_r(spans + n_kept, explanation->n_worst - n_kept, sizeof(*spans), compare_by_age, &now_ns);
        while (explanation->n_worst > PMUD_KEPT_SPANS)
                timeline_unref(spans[--explanation->n_worst].timeline);
        qsort(spans, explanation->n_worst, sizeof(*spans), compare_by_value);
}

int explanation_add_slow(struct explanation **to, uint32_t pid, const struct named_counter *counters,
                         unsigned n_counters, const struct slow_spans *slow, const struct place *places)
{
        struct explanation *explanation = *to ?: calloc(1, sizeof(*explanation));
        int numbers[PMUD_MAX_EVENTS];

        *to = explanation;
        if (!explanation || match_counters(explanation, counters, n_counters, numbers) < 0)
                return -ENOMEM;
        add_totals(explanation, slow, numbers, n_counters);
        for (const struct slow_span *from = slow->spans; from < slow->spans + slow->n_spans; from++) {
                struct worst_span *span = APPEND(explanation->worst, explanation->n_worst);

                if (!span)
                        return -ENOMEM;
                span->head = from->head;
                span->pid = pid;
                memcpy(span->places, places + (from - slow->spans) * PMUD_SPAN_PLACES, sizeof(span->places));
                for (unsigned i = 0; i < n_counters; i++)
                        if (numbers[i] >= 0) {
                                span->values[numbers[i]] = from->values[i];
                                span->known |= 1U << numbers[i];
                        }
        }
        if (slow->n_spans > 0)
                keep_worst(explanation, clock_ns(CLOCK_REALTIME));
        return 0;
}

/* Spans that have only their time are mostly a thread's cold start, so the others come first. */
static void keep_slower(struct slowest_thread *slowest, const struct slowest_thread *other)
{
        if (other->count >= FEWEST_SPANS && other->tid != 0 &&
            (COMPARE(other->has_causes, slowest->has_causes) ?: COMPARE(other->typical, slowest->typical)) >
                    0)
                *slowest = *other;
}

int explanation_add(struct row *row, const struct region *region, const struct slow_reading *slow,
                    const struct histogram *spans)
{
        struct slowest_thread thread = { region->target.pid, region->target.tid, spans->count,
                                         histogram_quantile(spans, 0.5), region->n_counters > 1 };
        struct place places[PMUD_KEPT_SPANS * PMUD_SPAN_PLACES];

        for (size_t i = 0; i < slow->kept.n_spans; i++) {
                place_name_of_span(places + i * PMUD_SPAN_PLACES, region->file, &slow->kept.spans[i].head);
                places_join_of_span(places + i * PMUD_SPAN_PLACES);
        }
        if (explanation_add_slow(&row->explanation, region->target.pid, region->counters, region->n_counters,
                                 &slow->kept, places) < 0)
                return -ENOMEM;

        struct explanation *explanation = row->explanation;
        for (unsigned i = 0; i < PMUD_PLACES; i++) {
                struct place place;

                if (slow->kept.places[i].place.excess == 0)
                        continue;
                place_name(&place, region->file, &slow->kept.places[i]);
                /* A page has only the longest of all time, which may be from before these spans. */
                if (!(place.flags & PMUD_PLACE_LATE))
                        place.longest =
                                MIN(place.longest, MAX(spans->max, place.excess / MAX(place.count, 1)));
                if (places_add(&explanation->places, &place) < 0)
                        return -ENOMEM;
        }
        for (size_t i = 0; i < (size_t)slow->kept.n_spans * PMUD_SPAN_PLACES; i++)
                places_raise_longest(&explanation->places, &places[i]);
        keep_slower(&explanation->slowest_thread, &thread);
        if (slow->state == SLOW_UNREAD)
                add_saturating(&explanation->unread, spans->count);
        else {
                add_saturating(&explanation->judged, spans->count);
                add_saturating(&explanation->judged_sum, spans->sum);
        }
        return 0;
}

static void merge_means(struct mean *to, const struct mean *from, const int *numbers, size_t n)
{
        for (size_t i = 0; i < n; i++)
                if (numbers[i] >= 0)
                        add_to_mean(&to[numbers[i]], from[i].sum, from[i].weight);
}

int explanation_merge(struct row *row, const struct explanation *other, uint64_t now_ns)
{
        struct explanation *explanation = row->explanation ?: calloc(1, sizeof(*explanation));
        size_t n = other->n_counters;
        int numbers[PMUD_MAX_EVENTS];

        row->explanation = explanation;
        if (!explanation || match_counters(explanation, other->counters, n, numbers) < 0)
                return -ENOMEM;

        add_saturating(&explanation->judged, other->judged);
        add_saturating(&explanation->judged_sum, other->judged_sum);
        add_saturating(&explanation->unread, other->unread);
        keep_slower(&explanation->slowest_thread, &other->slowest_thread);
        merge_means(explanation->typical, other->typical, numbers, n);
        for (unsigned c = 0; c < PMUD_CAUSES; c++) {
                struct cause *cause = &explanation->causes[c];
                const struct cause *more = &other->causes[c];

                if (more->count == 0 && more->excess == 0)
                        continue;
                add_shares(cause, &(struct pmud_cause_total){ more->count, more->excess, more->late,
                                                              more->with_wakeups });
                merge_means(cause->values, more->values, numbers, n);
                merge_means(cause->typical, more->typical, numbers, n);
        }
        for (size_t i = 0; i < other->places.count; i++)
                if (places_add(&explanation->places, &other->places.list[i]) < 0)
                        return -ENOMEM;
        for (size_t i = 0; i < other->stacks.count; i++)
                if (stack_totals_add(&explanation->stacks, &other->stacks.list[i]) < 0)
                        return -ENOMEM;
        add_saturating(&explanation->lost_captures, other->lost_captures);
        explanation->was_watched |= other->was_watched;
        if (!explanation->why_no_stacks[0])
                memcpy(explanation->why_no_stacks, other->why_no_stacks, sizeof(other->why_no_stacks));
        for (size_t at = 0; at < other->n_worst; at++) {
                const struct worst_span *from = &other->worst[at];
                struct worst_span *span = APPEND(explanation->worst, explanation->n_worst);

                if (!span)
                        return -ENOMEM;
                *span = *from;
                timeline_ref(span->timeline);
                span->known = 0;
                memset(span->values, 0, sizeof(span->values));
                for (size_t i = 0; i < n; i++)
                        if (numbers[i] >= 0 && from->known & 1U << i) {
                                span->values[numbers[i]] = from->values[i];
                                span->known |= 1U << numbers[i];
                        }
        }
        if (other->n_worst > 0)
                keep_worst(explanation, now_ns);
        return 0;
}

void explanation_cap_typical(struct explanation *explanation)
{
        int time = explanation_find(explanation, MEANS_TIME);
        int on_cpu = explanation_find(explanation, MEANS_TIME_ON_CPU);

        if (time < 0 || on_cpu < 0 || explanation->typical[time].weight == 0)
                return;

        struct mean *typical = &explanation->typical[on_cpu];
        double most = mean_of(explanation->typical[time]) * explanation->counters[time].scale /
                      explanation->counters[on_cpu].scale;
        typical->sum = MIN(typical->sum, most * typical->weight);
}

void explanation_free(struct explanation *explanation)
{
        if (!explanation)
                return;
        baseline_free(explanation->baseline);
        free(explanation->counters);
        free(explanation->places.list);
        free(explanation->stacks.list);
        for (size_t i = 0; i < explanation->n_worst; i++)
                timeline_unref(explanation->worst[i].timeline);
        free(explanation->worst);
        free(explanation);
}

uint64_t explanation_slow(const struct explanation *explanation)
{
        uint64_t slow = 0;

        for (unsigned i = 0; i < PMUD_CAUSES; i++)
                add_saturating(&slow, explanation->causes[i].count);
        return slow;
}

double explanation_excess(const struct explanation *explanation)
{
        double excess = 0;

        for (unsigned i = 0; i < PMUD_CAUSES; i++)
                excess += (double)explanation->causes[i].excess;
        return excess;
}

double explanation_part(const struct explanation *explanation, enum pmud_cause cause)
{
        double all = explanation_excess(explanation);

        return all > 0 ? (double)explanation->causes[cause].excess / all : 0;
}

static double late_excess(const struct explanation *explanation)
{
        double late = 0;

        for (unsigned i = 0; i < PMUD_CAUSES; i++)
                late += (double)explanation->causes[i].late;
        return late;
}

bool explanation_misses_wakeups(const struct explanation *explanation)
{
        const struct cause *blocked = &explanation->causes[PMUD_CAUSE_BLOCKED];

        for (size_t i = 0; i < explanation->n_worst; i++) {
                const struct pmud_slow_span *span = &explanation->worst[i].head;

                if (!(span->flags & PMUD_SPAN_SEES_WAKEUPS) &&
                    (span->blocked_ns > 0 || span->cause == PMUD_CAUSE_BLOCKED))
                        return true;
        }
        return blocked->with_wakeups < blocked->excess;
}

uint64_t explanation_elsewhere(const struct explanation *explanation, enum pmud_cause cause)
{
        uint64_t left = explanation->causes[cause].excess;

        for (size_t i = 0; i < explanation->places.count; i++)
                if (explanation->places.list[i].cause == cause)
                        left -= MIN(explanation->places.list[i].excess, left);
        return left;
}

double explanation_share(const struct explanation *explanation)
{
        double excess = explanation_excess(explanation);

        return excess > 0 ? excess / MAX((double)explanation->judged_sum + late_excess(explanation), excess)
                          : 0;
}

bool explanation_is_trivial(const struct explanation *explanation)
{
        return explanation_share(explanation) < TRIVIAL_SHARE;
}

size_t explanation_rank(const struct explanation *explanation, enum pmud_cause causes[PMUD_CAUSES])
{
        size_t n = 0;

        for (enum pmud_cause cause = 0; cause < PMUD_CAUSES; cause++) {
                size_t at = n;

                if (explanation->causes[cause].count == 0 && explanation->causes[cause].excess == 0)
                        continue;
                for (n++;
                     at > 0 && explanation->causes[causes[at - 1]].excess < explanation->causes[cause].excess;
                     at--)
                        causes[at] = causes[at - 1];
                causes[at] = cause;
        }
        return n;
}

int explanation_most_risen(const struct explanation *explanation, enum pmud_cause cause)
{
        const struct cause *total = &explanation->causes[cause];
        double most = RISEN;
        int found = -1;

        for (size_t i = 0; i < explanation->n_counters; i++) {
                /* One is added, so that a count that is typically 0 does not win with any rise at all. */
                double factor = (mean_of(total->values[i]) + 1) / (mean_of(total->typical[i]) + 1);

                if (counter_meaning(&explanation->counters[i]) == MEANS_OTHER && factor > most) {
                        most = factor;
                        found = (int)i;
                }
        }
        return found;
}

uint64_t explanation_only_timed(const struct explanation *explanation)
{
        const struct cause *unknown = &explanation->causes[PMUD_CAUSE_UNKNOWN];
        double with_more = 0;

        if (explanation_find(explanation, MEANS_TIME) != 0)
                return 0;
        for (size_t i = 1; i < explanation->n_counters; i++)
                with_more = MAX(with_more, unknown->values[i].weight);
        return with_more < (double)unknown->count ? unknown->count - (uint64_t)with_more : 0;
}

const struct slowest_thread *row_slow_thread(const struct row *row)
{
        const struct slowest_thread *thread = &row->explanation->slowest_thread;
        /* Not the typical value, which in a window is that of all time. */
        double median = (double)histogram_quantile(&row->spans->summary, 0.5);

        return thread->count > 0 && (double)thread->typical > median * FAR_SLOWER ? thread : NULL;
}

enum finding row_finding(const struct row *row)
{
        const struct explanation *explanation = row->explanation;
        double slow = (double)explanation_slow(explanation), typical = mean_of(explanation->typical[0]);
        double worst = (double)row->spans->summary.max;
        bool is_trivial = explanation_is_trivial(explanation);

        if (slow == 0 && explanation->judged == 0)
                return row->spans->summary.count == 0 ? FINDING_NO_SPANS : FINDING_UNREAD;
        if (explanation->typical[0].weight < FEWEST_SPANS)
                return FINDING_TOO_FEW;
        if (explanation->n_worst > 0)
                worst = MAX(worst, (double)span_weight(&explanation->worst[0]));
        if (slow == 0 && worst > typical * FAR_SLOWER)
                return FINDING_NONE_SLOW;
        if (slow == 0 || worst < typical * (is_trivial ? FAR_SLOWER : BARELY_SLOWER))
                return FINDING_EVEN;

        /* The slowest 1% may be mostly noise, so only the spans of the first cause with any need be clearly
         * slower. */
        enum pmud_cause causes[PMUD_CAUSES] = { 0 };
        size_t n_causes = explanation_rank(explanation, causes), first = 0;
        while (first + 1 < n_causes && explanation->causes[causes[first]].count == 0)
                first++;

        const struct cause *leading = &explanation->causes[causes[first]];
        double length = mean_of(leading->values[0]) + (double)leading->late / (double)MAX(leading->count, 1);
        if (is_trivial || length < mean_of(leading->typical[0]) * CLEARLY_SLOWER)
                return FINDING_NEARLY_EVEN;
        return FINDING_UNEVEN;
}

const char *finding_name(enum finding finding)
{
        static const char *const names[] = {
                [FINDING_NO_SPANS] = "no-spans", [FINDING_UNREAD] = "unread",
                [FINDING_TOO_FEW] = "too-few",   [FINDING_NONE_SLOW] = "none-slow",
                [FINDING_EVEN] = "even",         [FINDING_NEARLY_EVEN] = "nearly-even",
                [FINDING_UNEVEN] = "uneven",
        };

        return names[finding];
}
