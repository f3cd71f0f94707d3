#include <search.h>
#include <sys/param.h>

#include "base/array.h"
#include "client/report/packed.h"

/* With so many first spans waiting, the shorter half is judged. The slow ones thus wait for the most others.
 */
#define MAX_WAITING 1024
#define MAX_LISTS 5
#define MAX_UNUSED_BASELINES 256

/* The spans that have one list of counters. A span's cause is found by comparing it with these. */
struct counter_list {
        unsigned n_counters;
        struct counter_set *set;        /* one reference; it starts with these counters */
        struct counter_set *last_found; /* one reference; the latest set that started with them */
        struct roles roles;
        uint64_t typical[PMUD_MAX_EVENTS];
        struct histogram distributions[];
};

struct waiting_span {
        uint32_t pid;
        const struct counter_list *list;
        /* PMUD_SPAN_PLACES of them, named while the process may still be there; NULL for none. */
        struct place *places;
        struct span_stacks *stacks; /* one reference; may be NULL */
        struct slow_span span;      /* only the values of the list's counters are set */
};

/* Sorting these moves little, and reads no span. */
struct waiting_entry {
        uint64_t weight;
        unsigned slot;
        bool owns_more; /* its span has places or stacks */
};

struct baseline {
        unsigned references;
        /* The first list has only the first counter, but of all spans. It decides which are slow. */
        struct counter_list *lists[MAX_LISTS];
        unsigned n_lists;
        /* Both arrays have `n_slots` items. The entries beyond `n_waiting` name the slots that are free. */
        struct waiting_span *slots;
        struct waiting_entry *waiting;
        unsigned n_slots, n_waiting;
        bool lists_only_worst;      /* as in struct region_report */
        struct explanation *judged; /* since it was last taken; may be NULL */
};

/* One of a struct baselines. */
struct kept_baseline {
        struct target target;
        struct named_counter counter;
        struct baseline *baseline;
        bool is_used; /* in this window */
        LIST_ENTRY(kept_baseline) link;
};

static void forget_waiting(struct baseline *baseline, size_t n_left)
{
        while (baseline->n_waiting > n_left) {
                const struct waiting_entry *entry = &baseline->waiting[--baseline->n_waiting];

                if (entry->owns_more) {
                        span_stacks_unref(baseline->slots[entry->slot].stacks);
                        free(baseline->slots[entry->slot].places);
                }
        }
        if (n_left > 0)
                return;
        free(take_pointer(&baseline->waiting));
        free(take_pointer(&baseline->slots));
        baseline->n_slots = 0;
}

static void empty_list(struct counter_list *list)
{
        for (unsigned i = 0; i < list->n_counters; i++)
                histogram_clear(&list->distributions[i]);
}

void baseline_free(struct baseline *baseline)
{
        if (!baseline || --baseline->references > 0)
                return;
        for (unsigned i = 0; i < baseline->n_lists; i++) {
                empty_list(baseline->lists[i]);
                counter_set_free(baseline->lists[i]->set);
                counter_set_free(baseline->lists[i]->last_found);
                free(baseline->lists[i]);
        }
        explanation_free(baseline->judged);
        forget_waiting(baseline, 0);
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

static bool list_has(struct counter_list *list, struct counter_set *set, unsigned n)
{
        if (list->n_counters != n || list->last_found == set)
                return list->n_counters == n;
        for (unsigned i = 0; i < n; i++)
                if (named_counter_compare(&list->set->counters[i], &set->counters[i]) != 0)
                        return false;
        counter_set_free(list->last_found);
        list->last_found = set;
        set->references++;
        return true;
}

/* Finds or adds the list of a set's first `n` counters. With too many lists, it returns the first. */
static struct counter_list *find_list(struct baseline *baseline, struct counter_set *set, unsigned n)
{
        for (unsigned i = 0; i < baseline->n_lists; i++)
                if (list_has(baseline->lists[i], set, n))
                        return baseline->lists[i];
        if (baseline->n_lists == MAX_LISTS)
                return baseline->lists[0];

        struct counter_list *list = calloc(1, sizeof(*list) + n * sizeof(list->distributions[0]));
        if (!list)
                return NULL;
        *list = (struct counter_list){ n, set, set, roles_of(set->counters, n) };
        set->references += 2;
        return baseline->lists[baseline->n_lists++] = list;
}

static struct counter_list *list_of(struct baseline *baseline, const struct region *region)
{
        if (baseline->n_lists == 0 && !find_list(baseline, region->counter_set, 1))
                return NULL;
        return find_list(baseline, region->counter_set, region->n_counters);
}

static int list_add(struct counter_list *list, unsigned counter, const struct histogram *spans)
{
        return spans->count > 0 ? histogram_merge(&list->distributions[counter], spans) : 0;
}

static uint64_t median_of(const struct histogram *spans)
{
        struct pmud_summary summary;

        if (spans->min == spans->max)
                return spans->min;
        histogram_to_summary(spans, &summary);
        return pmud_summary_median(&summary);
}

static void set_limits(struct pmud_slow_page *limits, const struct counter_list *all)
{
        struct pmud_summary summary;

        histogram_to_summary(&all->distributions[0], &summary);
        limits->typical[0] = all->typical[0];
        limits->slow_above = pmud_slow_limit(&summary, all->typical[0]);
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

static int add_judged(struct explanation **judged, const struct waiting_span *waiting,
                      const struct pmud_slow_page *limits, bool is_listed)
{
        const struct counter_list *list = waiting->list;
        struct slow_spans slow; /* it is large, so only what explanation_add_slow() reads is set */
        struct pmud_slow_span *span = &slow.spans[0].head;
        struct place places[PMUD_SPAN_PLACES];
        struct shares shares;

        memcpy(&slow.spans[0], &waiting->span, pmud_slow_span_size(list->n_counters));
        slow.n_spans = is_listed;

        bool is_slow = pmud_slow_weight(span) > limits->slow_above;
        pmud_slow_judge(span, &list->roles, list->typical, limits->typical[0], &shares);
        /* If the few other spans with its counters are just as long, they tell no cause. */
        if (span->cause == PMUD_CAUSE_NONE && is_slow && list->distributions[0].count < FEWEST_SPANS)
                span->cause = PMUD_CAUSE_UNKNOWN;
        if (span->cause == PMUD_CAUSE_NONE)
                return 0;

        for (unsigned cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                slow.totals[cause].head = (struct pmud_cause_total){ 0 };
        memset(slow.totals[span->cause].sums, 0, sizeof(slow.totals[0].sums));
        memcpy(slow.head.typical, list->typical, sizeof(list->typical));
        slow.head.typical[0] = limits->typical[0];
        pmud_places_limit(span->places, PMUD_SPAN_PLACES, &shares);
        for (unsigned i = 0; i < PMUD_SPAN_PLACES; i++) {
                places[i] = waiting->places ? waiting->places[i] : (struct place){ 0 };
                if (places[i].flags & PMUD_PLACE_COLLECTION)
                        places[i].cause = span->places[i].cause;
                places[i].excess = places[i].longest = MIN(places[i].excess, span->places[i].excess);
        }
        places_join_of_span(places);
        for (unsigned cause = PMUD_CAUSE_NONE + 1; is_slow && cause < PMUD_CAUSES; cause++)
                pmud_cause_count(&slow.totals[cause].head, cause, list->n_counters, span, &shares);

        int r = explanation_add_slow(judged, waiting->pid, list->set->counters, list->n_counters, &slow,
                                     places);
        for (unsigned i = 0; r == 0 && is_slow && i < PMUD_SPAN_PLACES; i++)
                r = places_add(&(*judged)->places, &places[i]);
        return r == 0 && waiting->stacks ? add_stacks(*judged, waiting, &shares, is_slow) : r;
}

static int compare_longest_first(const void *left, const void *right)
{
        const struct waiting_entry *a = left, *b = right;

        return COMPARE(b->weight, a->weight);
}

/* Renews the medians, and judges all but the `n_left` longest waiting spans. 0 or -ENOMEM. */
static int judge(struct baseline *baseline, size_t n_left, struct explanation **judged)
{
        struct pmud_slow_page limits = { 0 };
        int r = 0;

        for (struct counter_list **list = baseline->lists; list < baseline->lists + baseline->n_lists; list++)
                for (unsigned i = 0; i < (*list)->n_counters; i++)
                        (*list)->typical[i] = median_of(&(*list)->distributions[i]);
        if (baseline->n_waiting == 0)
                return 0;

        /* While there are too few to compare, they wait for a later window or scrape, if there is room. */
        const struct counter_list *all = baseline->lists[0];
        if (all->distributions[0].count < FEWEST_SPANS && baseline->n_waiting < MAX_WAITING)
                return 0;

        set_limits(&limits, all);
        qsort(baseline->waiting, baseline->n_waiting, sizeof(*baseline->waiting), compare_longest_first);
        /* The very worst are listed even if they are not slow, as they are on a page. */
        for (size_t i = n_left; i < baseline->n_waiting; i++)
                if (i < (baseline->lists_only_worst ? 1 : PMUD_WORST_SPANS) ||
                    baseline->waiting[i].weight > limits.slow_above)
                        r = add_judged(judged, &baseline->slots[baseline->waiting[i].slot], &limits,
                                       i == n_left || !baseline->lists_only_worst)
                                    ?: r;
        forget_waiting(baseline, n_left);
        return r;
}

/* After a reset, what was typical before it no longer is. */
static int start_afresh(struct baseline *baseline)
{
        int r = judge(baseline, 0, &baseline->judged);

        forget_waiting(baseline, 0);
        for (unsigned i = 0; i < baseline->n_lists; i++)
                empty_list(baseline->lists[i]);
        return r;
}

int baseline_add_spans(struct baseline *baseline, const struct region *region,
                       const struct slow_reading *slow, unsigned counter, const struct histogram *spans)
{
        struct counter_list *list = list_of(baseline, region), *all = baseline->lists[0];

        if (!list || (counter == 0 && slow->was_cleared && start_afresh(baseline) < 0))
                return -ENOMEM;
        if (counter == 0 && list_add(all, 0, spans) < 0)
                return -ENOMEM;
        return list != all ? list_add(list, counter, spans) : 0;
}

static int add_slots(struct baseline *baseline)
{
        unsigned n = MAX(2 * baseline->n_slots, FIRST_SPANS);
        struct waiting_span *slots = reallocarray(baseline->slots, n, sizeof(*slots));
        struct waiting_entry *entries = slots ? reallocarray(baseline->waiting, n, sizeof(*entries)) : NULL;

        baseline->slots = slots ?: baseline->slots;
        if (!entries)
                return -ENOMEM;
        baseline->waiting = entries;
        for (; baseline->n_slots < n; baseline->n_slots++)
                entries[baseline->n_slots].slot = baseline->n_slots;
        return 0;
}

static int add_waiting(struct baseline *baseline, const struct counter_list *list,
                       const struct region *region, const struct slow_span *span)
{
        if (baseline->n_waiting == baseline->n_slots && add_slots(baseline) < 0)
                return -ENOMEM;

        struct waiting_entry *entry = &baseline->waiting[baseline->n_waiting++];
        struct waiting_span *waiting = &baseline->slots[entry->slot];
        bool has_places = false;

        for (unsigned i = 0; i < PMUD_SPAN_PLACES; i++)
                has_places |= span->head.places[i].excess > 0 && region->file->set->with_places;
        waiting->pid = region->target.pid;
        waiting->list = list;
        waiting->places = has_places ? calloc(PMUD_SPAN_PLACES, sizeof(*waiting->places)) : NULL;
        waiting->stacks = span_stacks_ref(region_stacks_find(region, &span->head));
        memcpy(&waiting->span, span, pmud_slow_span_size(list->n_counters));
        entry->weight = pmud_slow_weight(&span->head);
        entry->owns_more = waiting->places || waiting->stacks;
        if (waiting->places)
                place_name_of_span(waiting->places, region->file, &span->head);
        return has_places && !waiting->places ? -ENOMEM : 0;
}

int baseline_add_first(struct baseline *baseline, const struct region *region,
                       const struct slow_reading *slow, bool lists_only_worst)
{
        const struct counter_list *list = list_of(baseline, region);
        int r = list ? 0 : -ENOMEM;

        baseline->lists_only_worst = lists_only_worst;
        for (unsigned i = 0; r == 0 && i < FIRST_SPANS; i++) {
                if (!(slow->kept.first_used & 1U << i))
                        continue;
                if (baseline->n_waiting == MAX_WAITING)
                        r = judge(baseline, MAX_WAITING / 2, &baseline->judged);
                r = r ?: add_waiting(baseline, list, region, &slow->kept.first[i]);
        }
        /* A merge's slots are many and in no order, so fetch those that its next region will need. */
        for (unsigned i = baseline->n_waiting;
             baseline->n_slots > FIRST_SPANS &&
             i < MIN(baseline->n_waiting + __builtin_popcount(slow->kept.first_used), baseline->n_slots);
             i++)
                prefetch_bytes(&baseline->slots[baseline->waiting[i].slot],
                               offsetof(struct waiting_span, span) + pmud_slow_span_size(region->n_counters));
        return r;
}

static int give_to_row(struct baseline *baseline, struct row *row)
{
        /* With nothing to merge them with, the spans go straight to the row. */
        bool is_direct = !baseline->judged && row->explanation->n_worst == 0;
        int r = judge(baseline, 0, is_direct ? &row->explanation : &baseline->judged);

        if (r == 0 && baseline->judged)
                r = explanation_merge(row, baseline->judged, clock_ns(CLOCK_REALTIME));
        explanation_free(take_pointer(&baseline->judged));

        for (unsigned i = 0; r == 0 && i < baseline->n_lists; i++) {
                const struct counter_list *list = baseline->lists[i];
                uint64_t counts[PMUD_MAX_EVENTS] = { 0 };

                /* The first list has every span's first counter already. */
                for (unsigned j = i > 0; j < list->n_counters; j++)
                        counts[j] = list->distributions[j].count;
                r = explanation_add_typical(row->explanation, list->set->counters, list->n_counters,
                                            list->typical, counts);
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
        const struct kept_baseline *a = left, *b = right;

        return region_targets_compare(&a->target, &b->target)
                       ?: named_counter_compare(&a->counter, &b->counter);
}

struct baseline *baseline_of_row(struct row *row, struct baseline **kept)
{
        struct explanation *explanation = row->explanation ?: calloc(1, sizeof(*explanation));

        row->explanation = explanation;
        if (!explanation || explanation->baseline)
                return explanation ? explanation->baseline : NULL;

        struct baseline *baseline = kept && *kept ? *kept : calloc(1, sizeof(*baseline));
        if (!baseline)
                return NULL;
        if (kept && !*kept) {
                *kept = baseline;
                baseline->references++;
        }
        baseline->references++;
        return explanation->baseline = baseline;
}

struct baseline *baselines_get(struct baselines *baselines, struct row *row)
{
        if (row->explanation && row->explanation->baseline)
                return row->explanation->baseline;

        struct kept_baseline *made = malloc(sizeof(*made));
        if (!made)
                return NULL;
        *made = (struct kept_baseline){ row->target, row->counter };

        struct kept_baseline **found = tsearch(made, &baselines->index, compare_rows);
        if (!found || *found != made)
                free(made);
        if (!found)
                return NULL;

        struct kept_baseline *kept = *found;
        if (kept->link.le_prev)
                LIST_REMOVE(kept, link);
        LIST_INSERT_HEAD(&baselines->list, kept, link);
        kept->is_used = true;
        return baseline_of_row(row, &kept->baseline);
}

static void free_kept(void *kept)
{
        baseline_free(((struct kept_baseline *)kept)->baseline);
        free(kept);
}

void baselines_prune(struct baselines *baselines)
{
        size_t n_unused = 0;

        for (struct kept_baseline *kept = LIST_FIRST(&baselines->list), *next; kept; kept = next) {
                next = LIST_NEXT(kept, link);
                if (kept->is_used || ++n_unused <= MAX_UNUSED_BASELINES) {
                        kept->is_used = false;
                        continue;
                }
                LIST_REMOVE(kept, link);
                tdelete(kept, &baselines->index, compare_rows);
                free_kept(kept);
        }
}

void baselines_clear(struct baselines *baselines)
{
        tdestroy(baselines->index, free_kept);
        *baselines = (struct baselines){ 0 };
}
