#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/regions.h"

/* A function is a place of its own if it has this part of a span's samples; otherwise its caller is. */
#define OWN_PLACE_ONE_IN 3
#define MAX_REGION_SPANS (2 * (PMUD_KEPT_SPANS + FIRST_SPANS))

struct span_stacks *span_stacks_ref(struct span_stacks *span)
{
        if (span)
                span->references++;
        return span;
}

void span_stacks_unref(struct span_stacks *span)
{
        if (!span || --span->references > 0)
                return;
        free(span->waits.list);
        free(span->samples.list);
        timeline_unref(span->timeline);
        free(span);
}

void slow_stacks_clear(struct slow_stacks *stacks)
{
        free(stacks->places.list);
        free(stacks->totals.list);
        *stacks = (struct slow_stacks){ 0 };
}

static uint64_t sum_of(const struct stack_total *totals, size_t n)
{
        uint64_t sum = 0;

        for (size_t i = 0; i < n; i++)
                add_saturating(&sum, totals[i].excess);
        return sum;
}

static uint64_t part_of(uint64_t amount, uint64_t part, uint64_t whole)
{
        return part >= whole ? amount : (uint64_t)((double)amount * (double)part / (double)whole);
}

static void swap(struct stack_total *a, struct stack_total *b)
{
        struct stack_total first = *a;

        *a = *b;
        *b = first;
}

/* Moves to the front those that are like the first down to that depth, and returns their number. */
static size_t gather(struct stack_total *totals, size_t n, unsigned depth)
{
        const struct stack_frame *frame = stack_frame_at(totals->stack, depth);
        size_t count = 1;

        for (size_t i = 1; i < n; i++)
                if (totals[i].cause == totals->cause && strcmp(totals[i].call, totals->call) == 0 &&
                    stack_is_same_code(stack_frame_at(totals[i].stack, depth), frame))
                        swap(&totals[count++], &totals[i]);
        return count;
}

/*
 * Makes places of samples that are in the same function at `depth`. `whole` is the time of which a function
 * needs its part. Outermost frames that differ, as those of cut stacks do, are each a whole of their own.
 */
static int place_samples(struct places *places, struct stack_total *totals, size_t n, unsigned depth,
                         uint64_t whole)
{
        const struct stack_frame *frame = stack_frame_at(totals->stack, depth);
        bool is_root = !frame || frame->is_cut;
        struct place place = { .count = 1 };
        uint64_t largest = 0;

        for (size_t at = 0, count; at < n; at += count) {
                struct stack_total *group = totals + at;

                count = gather(group, n - at, depth + 1);

                uint64_t time = sum_of(group, count);
                if (group->stack->depth > depth && (is_root || time >= whole / OWN_PLACE_ONE_IN)) {
                        if (place_samples(places, group, count, depth + 1, is_root ? time : whole) < 0)
                                return -ENOMEM;
                        continue;
                }
                place.longest = place.excess += time;
                for (size_t i = 0; i < count; i++)
                        if (group[i].excess > largest) {
                                largest = group[i].excess;
                                place.cause = group[i].cause;
                                place.stack = stack_frame_at(group[i].stack, depth);
                                memcpy(place.call, group[i].call, sizeof(place.call));
                        }
        }
        return is_root ? 0 : places_add(places, &place);
}

/* A sample counts for its period at most. What faults took beyond their share was time on the CPU too. */
static int divide_running(const struct span_stacks *span, const struct span_note *note,
                          struct slow_stacks *to)
{
        enum pmud_cause running =
                note->running_cause >= PMUD_CAUSE_MORE_INSTRUCTIONS && note->running_cause < PMUD_CAUSE_ON_CPU
                        ? note->running_cause
                        : PMUD_CAUSE_ON_CPU;
        uint64_t all = sum_of(span->samples.list, span->samples.count), in_faults = 0;
        int r = 0;

        for (size_t i = 0; i < span->samples.count; i++)
                if (span->samples.list[i].cause == PMUD_CAUSE_PAGE_FAULTS)
                        in_faults += span->samples.list[i].excess;

        uint64_t to_faults = MIN(in_faults, note->faults);
        for (size_t i = 0; r == 0 && i < span->samples.count; i++) {
                struct stack_total total = span->samples.list[i];
                uint64_t rest = total.excess;

                if (total.cause == PMUD_CAUSE_PAGE_FAULTS) {
                        total.excess = part_of(rest, to_faults, in_faults);
                        rest -= total.excess;
                        r = stack_totals_add(&to->totals, &total);
                }
                total.cause = running;
                total.excess = part_of(rest, note->running, all - to_faults);
                r = r ?: stack_totals_add(&to->totals, &total);
        }
        if (r < 0 || to->totals.count == 0)
                return r;

        /* A copy, since this reorders them. */
        CLEANUP(freep) struct stack_total *copy = calloc(to->totals.count, sizeof(*copy));
        return copy ? place_samples(&to->places,
                                    memcpy(copy, to->totals.list, to->totals.count * sizeof(*copy)),
                                    to->totals.count, 0, 0)
                    : -ENOMEM;
}

/* The longest wait takes from the share first, as on the page. */
static int divide_blocked(const struct span_stacks *span, uint64_t share, struct slow_stacks *to)
{
        for (size_t i = 0; i < span->waits.count; i++) {
                struct place place = span->waits.list[i];
                struct stack_total total = { place.cause, "", place.stack, MIN(place.excess, share) };

                memcpy(total.call, place.call, sizeof(total.call));
                place.count = 1;
                place.excess = place.longest = total.excess;
                share -= total.excess;
                if (places_add(&to->places, &place) < 0 || stack_totals_add(&to->totals, &total) < 0)
                        return -ENOMEM;
        }
        return 0;
}

int span_stacks_divide(struct span_stacks *span, const struct span_note *note, struct slow_stacks *ret)
{
        if (divide_running(span, note, ret) < 0 || divide_blocked(span, note->blocked, ret) < 0)
                return -ENOMEM;
        ret->lost = span->lost;
        for (size_t i = 0; i < ret->places.count; i++) {
                ret->places.list[i].count = 1;
                ret->places.list[i].longest = ret->places.list[i].excess;
                if (i < PMUD_SPAN_PLACES)
                        span->largest[i] = ret->places.list[i];
        }
        return 0;
}

int slow_stacks_give(const struct slow_stacks *stacks, struct explanation *explanation)
{
        uint64_t offered[PMUD_CAUSES] = { 0 }, room[PMUD_CAUSES];
        int r = 0;

        add_saturating(&explanation->lost_captures, stacks->lost);
        for (size_t i = 0; r == 0 && i < stacks->places.count; i++) {
                struct place place = stacks->places.list[i];

                places_take_stackless(&explanation->places, &place);
                place.excess = MIN(place.excess, explanation_elsewhere(explanation, place.cause));
                place.longest = MIN(place.longest, place.excess);
                r = places_add(&explanation->places, &place);
        }

        for (size_t cause = 0; cause < PMUD_CAUSES; cause++)
                room[cause] = explanation->causes[cause].excess;
        for (size_t i = 0; i < explanation->stacks.count; i++) {
                const struct stack_total *total = &explanation->stacks.list[i];

                room[total->cause] -= MIN(room[total->cause], total->excess);
        }
        for (size_t i = 0; i < stacks->totals.count; i++)
                add_saturating(&offered[stacks->totals.list[i].cause], stacks->totals.list[i].excess);
        for (size_t i = 0; r == 0 && i < stacks->totals.count; i++) {
                struct stack_total total = stacks->totals.list[i];

                total.excess = part_of(total.excess, room[total.cause], offered[total.cause]);
                r = stack_totals_add(&explanation->stacks, &total);
        }
        return r;
}

static void give_to_worst(const struct span_stacks *span, struct worst_span *worst)
{
        struct places places = { 0 };
        int r = 0;

        for (size_t i = 0; r == 0 && i < PMUD_SPAN_PLACES; i++)
                r = places_add(&places, &worst->places[i]);
        for (size_t i = 0; r == 0 && i < PMUD_SPAN_PLACES; i++) {
                places_take_stackless(&places, &span->largest[i]);
                r = places_add(&places, &span->largest[i]);
        }
        for (size_t i = 0; r == 0 && i < PMUD_SPAN_PLACES; i++)
                worst->places[i] = i < places.count ? places.list[i] : (struct place){ 0 };
        worst->timeline = timeline_ref(span->timeline);
        free(places.list);
}

void span_stacks_give(const struct span_stacks *span, uint32_t pid, struct explanation *explanation)
{
        for (size_t i = 0; i < explanation->n_worst; i++) {
                struct worst_span *worst = &explanation->worst[i];

                if (!worst->timeline && worst->pid == pid && worst->head.time_ns == span->time_ns &&
                    worst->values[0] == span->length)
                        give_to_worst(span, worst);
        }
}

static bool is_of(const struct span_stacks *stacks, const struct pmud_slow_span *span)
{
        return stacks->time_ns == span->time_ns && stacks->length == pmud_span_values(span)[0];
}

/* Forgets the spans that the page has not kept. */
static void prune(struct region *region)
{
        struct region_stacks *stacks = region->stacks;
        struct slow_reading slow;
        size_t n_kept = 0;

        region_read_all_slow(region, &slow);
        for (size_t at = 0; at < stacks->n_spans; at++) {
                bool is_kept = slow.state == SLOW_UNREAD;

                for (size_t i = 0; i < slow.kept.n_spans; i++)
                        is_kept |= is_of(stacks->spans[at], &slow.kept.spans[i].head);
                for (size_t i = 0; i < FIRST_SPANS; i++)
                        is_kept |= is_of(stacks->spans[at], &slow.kept.first[i].head);
                if (is_kept && n_kept + 1 < MAX_REGION_SPANS)
                        stacks->spans[n_kept++] = stacks->spans[at];
                else
                        span_stacks_unref(stacks->spans[at]);
        }
        stacks->n_spans = n_kept;
}

static int slow_stacks_add(struct slow_stacks *to, const struct slow_stacks *more)
{
        int r = 0;

        add_saturating(&to->lost, more->lost);
        for (size_t i = 0; r == 0 && i < more->places.count; i++)
                r = places_add(&to->places, &more->places.list[i]);
        for (size_t i = 0; r == 0 && i < more->totals.count; i++)
                r = stack_totals_add(&to->totals, &more->totals.list[i]);
        return r;
}

int region_stacks_add(struct region *region, struct span_stacks *span, const struct span_note *note)
{
        struct region_stacks *stacks = region->stacks = region->stacks ?: calloc(1, sizeof(*stacks));
        CLEANUP(slow_stacks_clear) struct slow_stacks divided = { 0 };

        if (stacks && stacks->n_spans == MAX_REGION_SPANS)
                prune(region);
        if (!stacks || !APPEND(stacks->spans, stacks->n_spans)) {
                span_stacks_unref(span);
                return -ENOMEM;
        }
        stacks->spans[stacks->n_spans - 1] = span;
        if (note->kind != SPAN_NOTE_SLOW)
                return 0;
        return span_stacks_divide(span, note, &divided) ?: slow_stacks_add(&stacks->all, &divided) ?: slow_stacks_add(&stacks->recent, &divided);
}

struct span_stacks *region_stacks_find(const struct region *region, const struct pmud_slow_span *span)
{
        for (size_t i = 0; region->stacks && i < region->stacks->n_spans; i++)
                if (is_of(region->stacks->spans[i], span))
                        return region->stacks->spans[i];
        return NULL;
}

int region_stacks_give(struct region *region, bool only_new, struct explanation *explanation)
{
        struct region_stacks *stacks = region->stacks;
        struct file_watch *watch = &region->file->watch;

        explanation->was_watched |= watch->is_on;
        if (watch->why_not && !explanation->why_no_stacks[0])
                text_copy(explanation->why_no_stacks, sizeof(explanation->why_no_stacks), watch->why_not);
        /* A lost note would have named its region. */
        if (watch->lost_notes > 0 && explanation_slow(explanation) > 0) {
                add_saturating(&explanation->lost_captures, watch->lost_notes);
                watch->lost_notes = 0;
        }
        if (!stacks)
                return 0;

        int r = slow_stacks_give(only_new ? &stacks->recent : &stacks->all, explanation);
        if (only_new)
                slow_stacks_clear(&stacks->recent);
        for (size_t i = 0; i < stacks->n_spans; i++)
                span_stacks_give(stacks->spans[i], region->target.pid, explanation);
        return r;
}

void region_stacks_free(struct region_stacks *stacks)
{
        if (!stacks)
                return;
        slow_stacks_clear(&stacks->all);
        slow_stacks_clear(&stacks->recent);
        while (stacks->n_spans > 0)
                span_stacks_unref(stacks->spans[--stacks->n_spans]);
        free(stacks->spans);
        free(stacks);
}
