#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/addresses.h"
#include "client/report/objects.h"
#include "client/report/regions.h"

/* A minute of one thread's samples. A span's older ones count as lost. */
#define RING_SIZE 65536
/* A span's begin is worked out from its length, and may be so much too late, beside 1/16 of that length. */
#define BEGIN_ERROR_NS (10 * NS_PER_MS)
#define MAX_SPAN_NS 1e15 /* eleven days. A note with more is made up, and would overflow */
#define MAX_PIECES 1024  /* with captures, of one span */

/* A sample or a wait; or the note of a piece, which waits here for the end of its span. */
struct capture {
        struct stack_record head;
        uint64_t arrived_ns;
        const struct stack_frame *stack;
        int32_t call;
        union {
                struct recorder_wait wait;
                struct span_note piece;
        };
};

/* The captures of one thread from `first` on, without `end`. */
struct range {
        uint32_t tid, first, end;
};

/* A span's captures, while they are collected. */
struct collection {
        struct mapped_file *file;
        const struct span_note *note;
        double ns_per_tick;
        uint64_t begin_ns, earliest_ns; /* none of its captures has arrived before the second */
        const struct capture **found;   /* the latest first */
        size_t n_found;
        uint64_t n_expected;
};

static struct capture *push(struct captures *captures, const struct stack_record *head)
{
        captures->ring = captures->ring ?: calloc(RING_SIZE, sizeof(*captures->ring));
        if (!captures->ring)
                return NULL;

        struct capture *capture = &captures->ring[captures->count++ % RING_SIZE];
        *capture = (struct capture){ *head, clock_ns(CLOCK_MONOTONIC) };
        return capture;
}

static bool range_has(const struct range *range, const struct stack_record *head)
{
        return range->tid == head->tid && head->number - range->first < range->end - range->first;
}

/* Walks from the latest capture back. A piece's note comes before its captures on that way. */
static int collect(struct collection *span, const struct captures *captures, const struct stack_record *head)
{
        struct range ranges[MAX_PIECES] = { { head->tid, span->note->first, span->note->end } };
        size_t n_ranges = 1;

        span->n_expected = (uint64_t)span->note->n_earlier + (span->note->end - span->note->first);
        for (uint64_t back = 1; back <= MIN(captures->count, RING_SIZE); back++) {
                const struct capture *capture = &captures->ring[(captures->count - back) % RING_SIZE];

                if (span->n_found >= span->n_expected || capture->arrived_ns < span->earliest_ns)
                        break;
                if (capture->head.file != head->file)
                        continue;
                if (capture->head.kind == STACK_NOTE) {
                        if (capture->piece.span == span->note->span && n_ranges < MAX_PIECES)
                                ranges[n_ranges++] = (struct range){ capture->head.tid, capture->piece.first,
                                                                     capture->piece.end };
                        continue;
                }
                for (size_t i = n_ranges; i-- > 0;)
                        if (range_has(&ranges[i], &capture->head)) {
                                if (!APPEND(span->found, span->n_found))
                                        return -ENOMEM;
                                span->found[span->n_found - 1] = capture;
                                break;
                        }
        }
        return 0;
}

/* The steps of a span so far. With too many, the shortest gives way. */
struct steps {
        struct timeline_step list[MAX_TIMELINE_STEPS];
        size_t count;
        uint64_t begin_ns;
        bool ends_with_sample;
};

static void add_step(struct steps *steps, uint64_t from_ns, uint64_t length_ns, const struct place *place)
{
        struct timeline_step *shortest = steps->list, *end = steps->list + steps->count;

        if (steps->count == MAX_TIMELINE_STEPS) {
                for (struct timeline_step *step = steps->list; step < end; step++)
                        shortest = step->length_ns < shortest->length_ns ? step : shortest;
                memmove(shortest, shortest + 1, (end - shortest - 1) * sizeof(*shortest));
                steps->count--;
        }
        steps->list[steps->count++] =
                (struct timeline_step){ from_ns - MIN(from_ns, steps->begin_ns), length_ns, *place };
        steps->ends_with_sample = false;
}

/* A sample stands for the time since the last. Samples in a row are one step, at the code they share. */
static void add_sample_step(struct steps *steps, const struct capture *sample, const struct place *place)
{
        uint64_t end_ns = sample->wait.back_ns - MIN(sample->wait.back_ns, steps->begin_ns);
        struct timeline_step *last = steps->count > 0 ? &steps->list[steps->count - 1] : NULL;
        uint64_t free_ns = last ? last->start_ns + last->length_ns : 0;

        if (end_ns <= free_ns)
                return;
        if (last && steps->ends_with_sample && end_ns - free_ns < 4 * (uint64_t)STACK_SAMPLE_NS) {
                last->length_ns = end_ns - last->start_ns;
                last->place.stack = stack_shared_code(last->place.stack, place->stack);
                if (last->place.cause != place->cause || strcmp(last->place.call, place->call) != 0)
                        last->place = (struct place){ PMUD_CAUSE_ON_CPU, .stack = last->place.stack };
                return;
        }

        uint64_t length_ns = MIN(end_ns - free_ns, STACK_SAMPLE_NS);
        add_step(steps, steps->begin_ns + end_ns - length_ns, length_ns, place);
        steps->ends_with_sample = true;
}

static int add_sample(struct span_stacks *span, struct steps *steps, const struct collection *from,
                      const struct capture *sample)
{
        struct place place = { sample->head.flags & STACK_IN_FAULT ? PMUD_CAUSE_PAGE_FAULTS
                                                                   : PMUD_CAUSE_ON_CPU,
                               .stack = sample->stack };
        struct stack_total total = { place.cause, "", sample->stack,
                                     (uint64_t)(STACK_SAMPLE_NS / from->ns_per_tick) };

        if (sample->call >= 0)
                text_copy(place.call, sizeof(place.call), call_name((unsigned)sample->call) ?: "");
        memcpy(total.call, place.call, sizeof(total.call));
        span->lost += !sample->stack;
        add_sample_step(steps, sample, &place);
        return stack_totals_add(&span->samples, &total);
}

static int add_wait(struct span_stacks *span, struct steps *steps, const struct collection *from,
                    const struct capture *capture)
{
        static const enum pmud_cause in_order[] = { PMUD_CAUSE_BLOCKED, PMUD_CAUSE_THROTTLED,
                                                    PMUD_CAUSE_PREEMPTED };
        const struct recorder_wait *wait = &capture->wait;
        struct pmud_place raw[MAX_SPAN_PLACES];
        uint64_t at_ns = wait->left_ns;

        /* The process can write these, and a wait lies within its span. */
        if (wait->back_ns - wait->left_ns > (uint64_t)(2 * (double)span->length * from->ns_per_tick) ||
            wait->woken_ns - wait->left_ns > wait->back_ns - wait->left_ns) {
                span->lost++;
                return 0;
        }

        unsigned n =
                pmud_places_find(raw, &(struct off_cpu){ .n_waits = 1, .waits = wait }, from->ns_per_tick);
        for (size_t part = 0; part < ARRAY_SIZE(in_order); part++)
                for (unsigned i = 0; i < n; i++) {
                        uint64_t length_ns = (uint64_t)((double)raw[i].excess * from->ns_per_tick);
                        struct place place;

                        if (raw[i].cause != in_order[part])
                                continue;
                        place_name(&place, from->file,
                                   &(struct pmud_place_total){ raw[i], 1, raw[i].excess, span->time_ns });
                        if (place.cause == PMUD_CAUSE_BLOCKED) {
                                place.stack = capture->stack;
                                span->lost += !place.stack;
                        }
                        if (place.stack && places_add(&span->waits, &place) < 0)
                                return -ENOMEM;
                        if (length_ns >= RECORDER_SHORT_NS)
                                add_step(steps, at_ns, length_ns, &place);
                        at_ns += length_ns;
                }
        return 0;
}

/* NULL without memory. */
static struct span_stacks *describe(const struct collection *from)
{
        struct span_stacks *span = calloc(1, sizeof(*span));
        struct steps steps;
        int r = 0;

        if (!span)
                return NULL;
        *span = (struct span_stacks){ 1, from->note->time_ns, from->note->length };
        /* A number that the process has made up must not look like millions of lost samples. */
        span->lost = MIN(from->n_expected - MIN(from->n_found, from->n_expected),
                         (uint64_t)((double)span->length * from->ns_per_tick) / RECORDER_SHORT_NS + 1);
        steps.count = 0;
        steps.begin_ns = from->begin_ns;
        steps.ends_with_sample = false;
        for (size_t i = from->n_found; r == 0 && i-- > 0;)
                r = (from->found[i]->head.kind == STACK_SAMPLE ? add_sample : add_wait)(span, &steps, from,
                                                                                        from->found[i]);
        if (r < 0 || !(span->timeline = timeline_new(steps.count))) {
                span_stacks_unref(span);
                return NULL;
        }
        memcpy(span->timeline->steps, steps.list, steps.count * sizeof(*steps.list));
        return span;
}

static struct region *find_region(struct mapped_file *file, uint64_t page_at)
{
        for (size_t i = file->n_regions; i-- > 0;)
                if (file->regions[i]->page_at == page_at)
                        return file->regions[i];
        return NULL;
}

static int add_note(struct captures *captures, struct mapped_file *file, const struct stack_note *record)
{
        const struct span_note *note = &record->note;
        struct region *region = find_region(file, note->region);

        if (!region && mapped_file_refresh(file, file->set) == 0)
                region = find_region(file, note->region);
        if (!region || counter_meaning(&region->counters[0]) != MEANS_TIME)
                return 0;

        struct collection collection = { file, note, region->counters[0].scale };
        double length_ns = (double)note->length * collection.ns_per_tick;
        /* A span that was paused when it ended has only the time of day. */
        uint64_t end_ns =
                note->end_ns ?: clock_ns(CLOCK_MONOTONIC) - (clock_ns(CLOCK_REALTIME) - note->time_ns);

        if (!(length_ns < MIN((double)end_ns, MAX_SPAN_NS) && collection.ns_per_tick > 0.001))
                return 0;
        collection.begin_ns = end_ns - (uint64_t)length_ns;
        collection.earliest_ns =
                collection.begin_ns - MIN(collection.begin_ns, (uint64_t)length_ns / 16 + BEGIN_ERROR_NS);

        struct span_stacks *span =
                collect(&collection, captures, &record->head) == 0 ? describe(&collection) : NULL;
        free(collection.found);
        return span ? region_stacks_add(region, span, note) : -ENOMEM;
}

int captures_add(struct captures *captures, struct mapped_file *file, const struct stack_record *record)
{
        const struct stack_capture *taken = (const struct stack_capture *)record;
        const struct stack_note *noted = (const struct stack_note *)record;

        if (record->kind == STACK_LOST) {
                add_saturating(&file->watch.lost_notes, record->number);
                return 0;
        }
        if (record->kind == STACK_NOTE && noted->note.kind != SPAN_NOTE_PIECE)
                return add_note(captures, file, noted);

        struct capture *capture = push(captures, record);
        struct address_space *space = place_names_space(file);
        if (!capture || !space)
                return -ENOMEM;
        if (record->kind == STACK_NOTE) {
                capture->piece = noted->note;
                return 0;
        }
        capture->call = taken->call;
        capture->wait = taken->wait;
        if (record->kind == STACK_SAMPLE || (taken->wait.flags & RECORDER_WAIT_BLOCKED))
                capture->stack = address_space_unwind(space, taken);
        return 0;
}

void captures_clear(struct captures *captures)
{
        free(captures->ring);
        *captures = (struct captures){ 0 };
}
