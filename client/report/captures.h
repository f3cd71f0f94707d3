/*
 * From the recorder's stream to the stacks of an explanation. proto/stacks.h defines the terms.
 *
 *   captures.c      keeps the latest captures, and at a note collects those of its span
 *   span_stacks.c   divides a slow span's shares among its stacks, and gives those to an explanation
 *
 * The totals always come from the region's page. Stacks only divide them further, so a stack never gets more
 * than was lost at its place.
 */
#pragma once

#include "client/report/places.h"
#include "proto/stacks.h"

struct explanation;
struct region;

/* The latest captures of all processes, unwound. It starts as zeros. */
struct captures {
        struct capture *ring;
        uint64_t count; /* that were ever added */
};

/* Takes one record of the stream, which is about that file's process. 0 or -ENOMEM. */
int captures_add(struct captures *captures, struct mapped_file *file, const struct stack_record *record);
void captures_clear(struct captures *captures);

/* What was captured of one span. Its times are in ticks, and are whole, not yet shares. */
struct span_stacks {
        unsigned references;
        uint64_t time_ns, length;    /* as in the span that its region may keep */
        struct places waits;         /* in which it blocked */
        struct stack_totals samples; /* with the cause `page-faults` or `on-cpu` */
        uint64_t lost;
        struct timeline *timeline;
        struct place largest[PMUD_SPAN_PLACES]; /* once its shares are divided */
};

/* Both take NULL. */
struct span_stacks *span_stacks_ref(struct span_stacks *span);
void span_stacks_unref(struct span_stacks *span);

/* The stacks of some slow spans, with their shares. It starts as zeros. */
struct slow_stacks {
        struct places places;
        struct stack_totals totals;
        uint64_t lost;
};

/* Divides the shares in a span's note among its stacks. `ret` starts as zeros. 0 or -ENOMEM. */
int span_stacks_divide(struct span_stacks *span, const struct span_note *note, struct slow_stacks *ret);
/* Moves time from the explanation's places, or from those of none, to the places with stacks. 0 or -ENOMEM.
 */
int slow_stacks_give(const struct slow_stacks *stacks, struct explanation *explanation);
/* Does the same for the span among the explanation's worst that it belongs to, if there is one. */
void span_stacks_give(const struct span_stacks *span, uint32_t pid, struct explanation *explanation);
void slow_stacks_clear(struct slow_stacks *stacks);

/* What has been noted of one region. */
struct region_stacks {
        struct slow_stacks all, recent; /* since the watch began, and since the last reading of new spans */
        struct span_stacks **spans;     /* those that its page may keep */
        size_t n_spans;
};

/* Takes over the reference to `span`. 0 or -ENOMEM. */
int region_stacks_add(struct region *region, struct span_stacks *span, const struct span_note *note);
/* The stacks of a span of the region's, or NULL. */
struct span_stacks *region_stacks_find(const struct region *region, const struct pmud_slow_span *span);
/* For an explanation that the region's slow spans have just been added to. 0 or -ENOMEM. */
int region_stacks_give(struct region *region, bool only_new, struct explanation *explanation);
void region_stacks_free(struct region_stacks *stacks);
