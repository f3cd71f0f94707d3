#include <search.h>
#include <sys/param.h>

#include "base/array.h"
#include "client/report/regions.h"

/* With so many first spans waiting, the shorter half is judged. The slow ones thus wait for the most others.
 */
#define MAX_WAITING 1024
#define MAX_LISTS 5
#define MAX_UNUSED_BASELINES 256

/* The spans that have one list of counters. A span's cause is found by comparing it with these. */
struct counter_list {
        unsigned n_counters;
        struct named_counter *counters;
        struct pmud_summary *distributions;
        uint64_t counts[PMUD_MAX_EVENTS], typical[PMUD_MAX_EVENTS];
        struct roles roles;
};

struct waiting_span {
        struct slow_span span;
        uint32_t pid;
        const struct counter_list *list;
        struct place places[PMUD_SPAN_PLACES]; /* named while the process may still be there */
        struct span_stacks *stacks;            /* one reference; may be NULL */
};

struct baseline {
        unsigned references;
        /* The first list has only the first counter, but of all spans. It decides which are slow. */
        struct counter_list lists[MAX_LISTS];
        unsigned n_lists;
        struct waiting_span *waiting;
        size_t n_waiting;
        struct explanation *judged; /* since it was last taken; may be NULL */

        /* Within a struct baselines. */
        struct target target;
        struct named_counter counter;
        bool is_used; /* in this window */
        LIST_ENTRY(baseline) link;
};

static struct baseline *baseline_new(void)
{
        struct baseline *baseline = calloc(1, sizeof(*baseline));

        if (baseline)
                baseline->references = 1;
        return baseline;
}

static void forget_waiting(struct baseline *baseline, size_t n_left)
{
        while (baseline->n_waiting > n_left)
                span_stacks_unref(baseline->waiting[--baseline->n_waiting].stacks);
}

void baseline_free(struct baseline *baseline)
{
        if (!baseline || --baseline->references > 0)
                return;
        for (unsigned i = 0; i < baseline->n_lists; i++) {
                free(baseline->lists[i].counters);
                free(baseline->lists[i].distributions);
        }
        explanation_free(baseline->judged);
        forget_waiting(baseline, 0);
        free(baseline->waiting);
        free(baseline);
}

static struct roles roles_of(const struct named_counter *counters, unsigned n)
{
        static const enum meaning meanings[N_ROLES] = {
                [ROLE_ELAPSED] = MEANS_TIME,
                [ROLE_ON_CPU] = MEANS_TIME_ON_CPU,
                [ROLE_SWITCHES] = MEANS_SWITCHES,
                [ROLE_FAULTS] = MEANS_FAULTS,
                [ROLE_INTERRUPTS] = MEANS_INTERRUPTS,
                [ROLE_CYCLES] = MEANS_CYCLES,
                [ROLE_INSTRUCTIONS] = MEANS_INSTRUCTIONS,
        };
        struct roles roles = { 0 };

        for (unsigned i = 0; i < n; i++)
                for (enum role role = 0; role < N_ROLES; role++)
                        if (counter_meaning(&counters[i]) == meanings[role])
                                pmud_roles_set(&roles, role, i, counters[i].scale,
                                               !(counters[i].id.encoding.excludes & PMUD_EXCLUDES_KERNEL));
        return roles;
}

static bool list_has(const struct counter_list *list, const struct named_counter *counters, unsigned n)
{
        if (list->n_counters != n)
                return false;
        for (unsigned i = 0; i < n; i++)
                if (named_counter_compare(&list->counters[i], &counters[i]) != 0)
                        return false;
        return true;
}

/* The list of these counters, which is added if it is new. If there are too many, the first list. */
static struct counter_list *find_list(struct baseline *baseline, const struct named_counter *counters,
                                      unsigned n)
{
        struct counter_list *list = baseline->lists;

        for (; list < baseline->lists + baseline->n_lists; list++)
                if (list_has(list, counters, n))
                        return list;
        if (baseline->n_lists == MAX_LISTS)
                return baseline->lists;

        *list = (struct counter_list){ n, calloc(n, sizeof(*counters)),
                                       calloc(n, sizeof(*list->distributions)),
                                       .roles = roles_of(counters, n) };
        if (!list->counters || !list->distributions) {
                free(list->counters);
                free(list->distributions);
                return NULL;
        }
        memcpy(list->counters, counters, n * sizeof(*counters));
        baseline->n_lists++;
        return list;
}

static struct counter_list *list_of(struct baseline *baseline, const struct region *region)
{
        if (baseline->n_lists == 0 && !find_list(baseline, region->counters, 1))
                return NULL;
        return find_list(baseline, region->counters, region->n_counters);
}

static void list_add(struct counter_list *list, unsigned counter, const struct pmud_summary *spans)
{
        pmud_summary_merge(&list->distributions[counter], spans);
        add_saturating(&list->counts[counter], spans->count);
}

static int add_stacks(struct explanation *judged, const struct waiting_span *waiting,
                      const struct shares *shares, bool is_slow)
{
        CLEANUP(slow_stacks_clear) struct slow_stacks divided = { 0 };
        struct span_note note;
        uint64_t collected = 0;

        for (unsigned i = 0; i < PMUD_SPAN_PLACES; i++)
                if (waiting->span.head.places[i].flags & PMUD_PLACE_COLLECTION)
                        collected = waiting->span.head.places[i].excess;
        pmud_note_set_shares(&note, shares, collected);
        if (span_stacks_divide(waiting->stacks, &note, &divided) < 0)
                return -ENOMEM;
        span_stacks_give(waiting->stacks, waiting->pid, judged);
        return is_slow ? slow_stacks_give(&divided, judged) : 0;
}

static int add_judged(struct baseline *baseline, const struct waiting_span *waiting,
                      const struct pmud_slow_page *limits)
{
        const struct counter_list *list = waiting->list;
        struct slow_spans slow = { .spans[0] = waiting->span, .n_spans = 1 };
        struct pmud_slow_span *span = &slow.spans[0].head;
        bool is_slow = pmud_slow_weight(span) > limits->slow_above;
        struct place places[PMUD_SPAN_PLACES];
        struct shares shares;

        pmud_slow_judge(span, &list->roles, list->typical, limits->typical[0], &shares);
        /* If the few other spans with its counters are just as long, they tell no cause. */
        if (span->cause == PMUD_CAUSE_NONE && is_slow && list->counts[0] < FEWEST_SPANS)
                span->cause = PMUD_CAUSE_UNKNOWN;
        if (span->cause == PMUD_CAUSE_NONE)
                return 0;

        memcpy(slow.head.typical, list->typical, sizeof(list->typical));
        slow.head.typical[0] = limits->typical[0];
        pmud_places_limit(span->places, PMUD_SPAN_PLACES, &shares);
        for (unsigned i = 0; i < PMUD_SPAN_PLACES; i++) {
                places[i] = waiting->places[i];
                if (places[i].flags & PMUD_PLACE_COLLECTION)
                        places[i].cause = span->places[i].cause;
                places[i].excess = places[i].longest = MIN(places[i].excess, span->places[i].excess);
        }
        places_join_of_span(places);
        for (unsigned cause = PMUD_CAUSE_NONE + 1; is_slow && cause < PMUD_CAUSES; cause++)
                pmud_cause_count(&slow.totals[cause].head, cause, PMUD_MAX_EVENTS, span, &shares);

        int r = explanation_add_slow(&baseline->judged, waiting->pid, list->counters, list->n_counters, &slow,
                                     places);
        for (unsigned i = 0; r == 0 && is_slow && i < PMUD_SPAN_PLACES; i++)
                r = places_add(&baseline->judged->places, &places[i]);
        return r == 0 && waiting->stacks ? add_stacks(baseline->judged, waiting, &shares, is_slow) : r;
}

static int compare_longest_first(const void *left, const void *right)
{
        const struct waiting_span *a = left, *b = right;

        return COMPARE(pmud_slow_weight(&b->span.head), pmud_slow_weight(&a->span.head));
}

/* Renews the medians, and judges the waiting spans but for the `n_left` longest. 0 or -ENOMEM. */
static int judge(struct baseline *baseline, size_t n_left)
{
        struct counter_list *all = baseline->lists;
        struct pmud_slow_page limits = { 0 };
        int r = 0;

        for (struct counter_list *list = all; list < all + baseline->n_lists; list++)
                for (unsigned i = 0; i < list->n_counters; i++)
                        list->typical[i] = pmud_summary_median(&list->distributions[i]);
        /* While there are too few to compare, they wait for a later window or scrape, if there is room. */
        if (baseline->n_waiting == 0 || (all->counts[0] < FEWEST_SPANS && baseline->n_waiting < MAX_WAITING))
                return 0;

        limits.typical[0] = all->typical[0];
        limits.slow_above = pmud_slow_limit(all->distributions, all->typical[0]);
        qsort(baseline->waiting, baseline->n_waiting, sizeof(*baseline->waiting), compare_longest_first);
        /* The very worst are listed even if they are not slow, as they are on a page. */
        for (size_t i = n_left; i < baseline->n_waiting; i++)
                if (i < PMUD_WORST_SPANS ||
                    pmud_slow_weight(&baseline->waiting[i].span.head) > limits.slow_above)
                        r = add_judged(baseline, &baseline->waiting[i], &limits) ?: r;
        forget_waiting(baseline, n_left);
        return r;
}

/* After a reset, what was typical before it no longer is. */
static int start_afresh(struct baseline *baseline)
{
        int r = judge(baseline, 0);

        forget_waiting(baseline, 0);
        for (struct counter_list *list = baseline->lists; list < baseline->lists + baseline->n_lists;
             list++) {
                memset(list->distributions, 0, list->n_counters * sizeof(*list->distributions));
                memset(list->counts, 0, sizeof(list->counts));
        }
        return r;
}

int baseline_add_spans(struct baseline *baseline, const struct region *region,
                       const struct slow_reading *slow, unsigned counter, const struct pmud_summary *spans)
{
        struct counter_list *all = baseline->lists, *list = list_of(baseline, region);

        if (!list || (counter == 0 && slow->was_cleared && start_afresh(baseline) < 0))
                return -ENOMEM;
        if (counter == 0)
                list_add(all, 0, spans);
        if (list != all)
                list_add(list, counter, spans);
        return 0;
}

int baseline_add_first(struct baseline *baseline, const struct region *region,
                       const struct slow_reading *slow)
{
        const struct counter_list *list = list_of(baseline, region);

        for (unsigned i = 0; list && i < FIRST_SPANS; i++) {
                struct waiting_span *waiting;

                if (!(slow->kept.first_used & 1U << i))
                        continue;
                if (baseline->n_waiting == MAX_WAITING && judge(baseline, MAX_WAITING / 2) < 0)
                        return -ENOMEM;
                if (!(waiting = APPEND(baseline->waiting, baseline->n_waiting)))
                        return -ENOMEM;
                *waiting = (struct waiting_span){ slow->kept.first[i], region->target.pid, list };
                place_name_of_span(waiting->places, region->file, &waiting->span.head);
                waiting->stacks = span_stacks_ref(region_stacks_find(region, &waiting->span.head));
        }
        return list ? 0 : -ENOMEM;
}

static int give_to_row(struct baseline *baseline, struct row *row)
{
        int r = judge(baseline, 0);

        if (r == 0 && baseline->judged)
                r = explanation_merge(row, baseline->judged, clock_ns(CLOCK_REALTIME));
        explanation_free(take_pointer(&baseline->judged));

        for (unsigned i = 0; r == 0 && i < baseline->n_lists; i++) {
                const struct counter_list *list = &baseline->lists[i];
                uint64_t counts[PMUD_MAX_EVENTS];

                /* The first list has every span's first counter already. */
                memcpy(counts, list->counts, sizeof(counts));
                counts[0] = i == 0 ? counts[0] : 0;
                r = explanation_add_typical(row->explanation, list->counters, list->n_counters, list->typical,
                                            counts);
        }
        return r;
}

int explanation_complete(struct row *row)
{
        struct baseline *baseline = take_pointer(&row->explanation->baseline);
        int r = baseline ? give_to_row(baseline, row) : 0;

        baseline_free(baseline);
        explanation_cap_typical(row->explanation);
        return r;
}

static int compare_rows(const void *left, const void *right)
{
        const struct baseline *a = left, *b = right;

        return region_targets_compare(&a->target, &b->target)
                       ?: named_counter_compare(&a->counter, &b->counter);
}

struct baseline *baselines_get(struct baselines *baselines, struct row *row)
{
        struct explanation *explanation = row->explanation ?: calloc(1, sizeof(*explanation));

        row->explanation = explanation;
        if (!explanation || explanation->baseline)
                return explanation ? explanation->baseline : NULL;

        struct baseline *made = baseline_new();
        if (!made || !baselines)
                return explanation->baseline = made;
        made->target = row->target;
        made->counter = row->counter;

        struct baseline **found = tsearch(made, &baselines->index, compare_rows);
        if (!found || *found != made)
                baseline_free(made);
        if (!found)
                return NULL;

        struct baseline *baseline = *found;
        if (baseline->link.le_prev)
                LIST_REMOVE(baseline, link);
        LIST_INSERT_HEAD(&baselines->list, baseline, link);
        baseline->is_used = true;
        baseline->references++;
        return explanation->baseline = baseline;
}

void baselines_prune(struct baselines *baselines)
{
        size_t n_unused = 0;

        for (struct baseline *baseline = LIST_FIRST(&baselines->list), *next; baseline; baseline = next) {
                next = LIST_NEXT(baseline, link);
                if (baseline->is_used || ++n_unused <= MAX_UNUSED_BASELINES) {
                        baseline->is_used = false;
                        continue;
                }
                LIST_REMOVE(baseline, link);
                tdelete(baseline, &baselines->index, compare_rows);
                baseline_free(baseline);
        }
}

static void free_indexed(void *baseline)
{
        baseline_free(baseline);
}

void baselines_clear(struct baselines *baselines)
{
        tdestroy(baselines->index, free_indexed);
        *baselines = (struct baselines){ 0 };
}
