/* The slow spans in a saved report. The rules at the top of saved_format.c hold here too. */
#include "base/array.h"
#include "client/report/saved_format.h"

/*
 * A file must stay within the limits of saved.h, so a writer leaves out stack totals and timelines once they
 * and the frames come to so many. That time is then shown as having no stack.
 */
#define MAX_DETAILS 200000
#define DETAILS_PER_STEP 5

static bool has_room_for(const struct slot *slot, size_t n_details)
{
        struct saved_frames *frames = slot->codec->frames;

        frames->n_details += n_details;
        return frames->n_details + frames->n_frames + frames->n_texts < MAX_DETAILS;
}

static const char *name_cause(unsigned cause)
{
        return pmud_cause_name(cause);
}

/* An array with an item for each of an explanation's counters. */
static struct slot code_by_counter(struct slot slot, size_t n_counters)
{
        size_t n = n_counters;
        struct slot array = code_array(slot, &n, PMUD_MAX_EVENTS);

        if (n != n_counters)
                slot_fail(&array, "has %zu items for %zu counters", n, n_counters);
        return array;
}

static void code_means(struct slot slot, struct mean *means, size_t n_counters)
{
        struct slot array = code_by_counter(slot, n_counters);

        for (size_t i = 0; i < n_counters; i++) {
                struct slot pair = code_array(slot_item(&array, i), &(size_t){ 2 }, 2);

                code_double(slot_item(&pair, 0), &means[i].sum, 0, MAX_SUM);
                code_double(slot_item(&pair, 1), &means[i].weight, 0, MAX_SUM);
                if (means[i].weight > 0 && means[i].weight < 1)
                        slot_fail(&pair, "is a mean of less than one span");
        }
}

/* For a bit that a file may lack. */
static uint32_t code_optional_flag(struct slot slot, uint32_t flags, uint32_t bit)
{
        return code_optional(slot, flags & bit) ? code_flag(slot, flags, bit) : flags;
}

static void code_place(struct slot slot, struct place *place)
{
        struct slot object = code_object(slot), thread = slot_at(&object, "thread");

        place->cause = code_word(slot_at(&object, "cause"), place->cause, name_cause, PMUD_CAUSES);
        U64(object, "excess", place->excess);
        U64(object, "count", place->count);
        U64(object, "longest", place->longest);
        TEXT(object, "call", place->call);
        TEXT(object, "object", place->object);
        place->flags = code_optional_flag(slot_at(&object, "late"), place->flags, PMUD_PLACE_LATE);
        place->flags = code_optional_flag(slot_at(&object, "lock"), place->flags, PMUD_PLACE_LOCK);
        place->flags = code_optional_flag(slot_at(&object, "in_fault"), place->flags, PMUD_PLACE_IN_FAULT);
        place->flags =
                code_optional_flag(slot_at(&object, "other_wakers"), place->flags, PMUD_PLACE_OTHER_WAKERS);
        place->flags =
                code_optional_flag(slot_at(&object, "collection"), place->flags, PMUD_PLACE_COLLECTION);
        if (code_optional(slot_at(&object, "stack"), place->stack))
                code_stack(slot_at(&object, "stack"), &place->stack);
        if (!code_optional(thread, named_thread_is_set(&place->thread)))
                return;
        thread = code_object(thread);
        U32(thread, "pid", place->thread.pid);
        U32(thread, "tid", place->thread.tid);
        TEXT(thread, "name", place->thread.name);
        BOOL(thread, "foreign", place->thread.is_foreign);
}

static void code_places(struct slot slot, struct places *places)
{
        size_t n = places->count;
        struct slot array = code_array(slot, &n, MAX_PLACES);

        for (size_t i = 0; i < n; i++) {
                struct place place = { 0 };

                code_place(slot_item(&array, i), slot.codec->is_reading ? &place : &places->list[i]);
                if (slot_is_read(&slot) && places_add(places, &place) < 0)
                        slot_need(&slot, NULL);
        }
}

static void code_span_places(struct slot slot, struct place *places)
{
        size_t n = PMUD_SPAN_PLACES;

        while (n > 0 && places[n - 1].excess == 0)
                n--;
        if (!code_optional(slot, n > 0))
                return;

        struct slot array = code_array(slot, &n, PMUD_SPAN_PLACES);
        for (size_t i = 0; i < n; i++)
                code_place(slot_item(&array, i), &places[i]);
}

/* [cause, call, stack, excess] */
static void code_stack_total(struct slot slot, struct stack_total *total)
{
        struct slot array = code_tuple(slot, 4);

        total->cause = code_word(slot_item(&array, 0), total->cause, name_cause, PMUD_CAUSES);
        code_text(slot_item(&array, 1), total->call, sizeof(total->call));
        code_stack(slot_item(&array, 2), &total->stack);
        code_u64(slot_item(&array, 3), &total->excess);
}

static void code_stack_totals(struct slot slot, struct stack_totals *totals)
{
        size_t n = totals->count;
        struct slot array = code_array(slot, &n, MAX_STACK_TOTALS);

        for (size_t i = 0; i < n; i++) {
                struct stack_total total = { 0 };

                if (!slot.codec->is_reading && !has_room_for(&slot, 1))
                        return;
                code_stack_total(slot_item(&array, i), slot.codec->is_reading ? &total : &totals->list[i]);
                if (slot_is_read(&slot) && stack_totals_add(totals, &total) < 0)
                        slot_need(&slot, NULL);
        }
}

/* Each step is [start_ns, length_ns, place]. */
static void code_timeline(struct slot slot, struct timeline **timeline)
{
        size_t n = *timeline ? (*timeline)->n_steps : 0;

        if (!code_optional(slot, n > 0 && has_room_for(&slot, n * DETAILS_PER_STEP)))
                return;

        struct slot array = code_array(slot, &n, MAX_TIMELINE_STEPS);
        if (slot.codec->is_reading)
                *timeline = slot_need(&slot, timeline_new(n));
        for (size_t i = 0; *timeline && i < n; i++) {
                struct timeline_step *step = &(*timeline)->steps[i];
                struct slot fields = code_tuple(slot_item(&array, i), 3);

                code_u64(slot_item(&fields, 0), &step->start_ns);
                code_u64(slot_item(&fields, 1), &step->length_ns);
                code_place(slot_item(&fields, 2), &step->place);
        }
}

static void code_causes(struct slot slot, struct explanation *explanation)
{
        enum pmud_cause ranked[PMUD_CAUSES] = { 0 };
        size_t n = explanation_rank(explanation, ranked);
        struct slot array = code_array(slot, &n, PMUD_CAUSES);

        for (size_t i = 0; i < n; i++) {
                struct slot object = code_object(slot_item(&array, i));
                unsigned which = code_word(slot_at(&object, "cause"), ranked[i], name_cause, PMUD_CAUSES);
                struct cause *cause = &explanation->causes[which];

                if (which == PMUD_CAUSE_NONE ||
                    (slot_is_read(&slot) && (cause->count > 0 || cause->excess > 0)))
                        slot_fail(&object, "is of no cause, or repeats one");
                U64(object, "count", cause->count);
                U64(object, "excess", cause->excess);
                OPTIONAL(U64, object, "late", cause->late);
                OPTIONAL(U64, object, "with_wakeups", cause->with_wakeups);
                code_means(slot_at(&object, "values"), cause->values, explanation->n_counters);
                code_means(slot_at(&object, "typical"), cause->typical, explanation->n_counters);
        }
}

static void code_worst_span(struct slot slot, struct worst_span *span, size_t n_counters)
{
        struct slot object = code_object(slot);
        struct pmud_slow_span *head = &span->head;

        if (!slot.codec->is_reading)
                span_name_thread(span);
        span->is_named = true;
        U64(object, "time_ns", head->time_ns);
        U32(object, "pid", span->pid);
        U32(object, "tid", head->tid);
        TEXT(object, "thread", span->thread);
        head->flags |= PMUD_SPAN_USED;
        head->flags = code_flag(slot_at(&object, "tagged"), head->flags, PMUD_SPAN_TAGGED);
        U64(object, "tag", head->tag);
        head->cause = code_word(slot_at(&object, "cause"), head->cause, name_cause, PMUD_CAUSES);
        head->second_cause =
                code_word(slot_at(&object, "second_cause"), head->second_cause, name_cause, PMUD_CAUSES);
        head->flags = code_flag(slot_at(&object, "all_switches"), head->flags, PMUD_SPAN_ALL_SWITCHES);
        U64(object, "preempted_ns", head->preempted_ns);
        U64(object, "blocked_ns", head->blocked_ns);
        head->flags =
                code_optional_flag(slot_at(&object, "sees_wakeups"), head->flags, PMUD_SPAN_SEES_WAKEUPS);
        head->flags = code_optional_flag(slot_at(&object, "late_counts"), head->flags, PMUD_SPAN_LATE);
        OPTIONAL(U64, object, "throttled_ns", head->throttled_ns);
        OPTIONAL(U64, object, "paused_ns", head->paused_ns);
        OPTIONAL(U64, object, "late", head->late);
        code_span_places(slot_at(&object, "places"), span->places);
        code_timeline(slot_at(&object, "timeline"), &span->timeline);

        struct slot values = code_by_counter(slot_at(&object, "values"), n_counters);
        for (size_t i = 0; i < n_counters; i++)
                if (code_if(slot_item(&values, i), span->known & 1U << i)) {
                        span->known |= 1U << i;
                        code_u64(slot_item(&values, i), &span->values[i]);
                }
}

static void code_slowest_thread(struct slot slot, struct slowest_thread *thread)
{
        struct slot object = code_object(slot);

        U32(object, "pid", thread->pid);
        U32(object, "tid", thread->tid);
        U64(object, "count", thread->count);
        U64(object, "typical", thread->typical);
        BOOL(object, "has_causes", thread->has_causes);
}

void code_explanation(struct slot slot, struct explanation *explanation)
{
        struct slot object = code_object(slot);
        size_t n = explanation->n_counters;
        struct slot counters = code_array(slot_at(&object, "counters"), &n, PMUD_MAX_EVENTS);
        bool is_reading = slot.codec->is_reading;
        uint64_t not_kept = 0; /* written as 0; spans under this key are loaded as unread */

        if (n == 0)
                slot_fail(&counters, "is empty");
        for (size_t i = 0; i < n; i++) {
                if (is_reading && !slot_need(&slot, APPEND(explanation->counters, explanation->n_counters)))
                        return;
                code_counter(slot_item(&counters, i), &explanation->counters[i]);
        }
        U64(object, "judged", explanation->judged);
        U64(object, "judged_sum", explanation->judged_sum);
        U64(object, "not_kept", not_kept);
        U64(object, "unread", explanation->unread);
        if (not_kept > 0)
                add_saturating(&explanation->unread, not_kept);
        U64(object, "pending", (uint64_t){ 0 });
        if (code_optional(slot_at(&object, "slowest_thread"), explanation->slowest_thread.count > 0))
                code_slowest_thread(slot_at(&object, "slowest_thread"), &explanation->slowest_thread);
        code_means(slot_at(&object, "typical"), explanation->typical, n);
        code_causes(slot_at(&object, "causes"), explanation);
        if (code_optional(slot_at(&object, "places"), explanation->places.count > 0))
                code_places(slot_at(&object, "places"), &explanation->places);
        if (code_optional(slot_at(&object, "stacks"), explanation->stacks.count > 0))
                code_stack_totals(slot_at(&object, "stacks"), &explanation->stacks);
        OPTIONAL(U64, object, "lost_captures", explanation->lost_captures);
        OPTIONAL(BOOL, object, "watched", explanation->was_watched);
        if (code_optional(slot_at(&object, "why_no_stacks"), explanation->why_no_stacks[0]))
                TEXT(object, "why_no_stacks", explanation->why_no_stacks);

        n = explanation->n_worst;
        struct slot worst = code_array(slot_at(&object, "worst"), &n, PMUD_KEPT_SPANS);
        for (size_t i = 0; i < n; i++) {
                if (is_reading && !slot_need(&slot, APPEND(explanation->worst, explanation->n_worst)))
                        return;
                code_worst_span(slot_item(&worst, i), &explanation->worst[i], explanation->n_counters);
        }
}
