/* What saved_format.c, saved_slow.c and saved_frames.c share. */
#pragma once

#include "client/report/codec.h"
#include "client/report/regions.h"

/* Above any sum of counts, and small enough that its square is finite. */
#define MAX_SUM 1e60

#define U64(object, key, field) code_u64(slot_at(&(object), key), &(field))
#define U32(object, key, field) code_u32(slot_at(&(object), key), &(field))
#define BOOL(object, key, field) code_bool(slot_at(&(object), key), &(field))
#define TEXT(object, key, field) code_text(slot_at(&(object), key), field, sizeof(field))
#define OPTIONAL(type, object, key, field) \
        (code_optional(slot_at(&(object), key), (field) != 0) ? type(object, key, field) : (void)0)
#define SUM(object, key, field) code_double(slot_at(&(object), key), &(field), 0, MAX_SUM)

/* Returns `flags`, with the bit as it is stored. */
static inline uint32_t code_flag(struct slot slot, uint32_t flags, uint32_t bit)
{
        bool is_set = flags & bit;

        code_bool(slot, &is_set);
        return is_set ? flags | bit : flags;
}

void code_counter(struct slot slot, struct named_counter *counter);
void code_explanation(struct slot slot, struct explanation *explanation);

/* The frames of one file, while it is read or written. It starts as zeros. */
struct saved_frames {
        struct slot text_array, frame_array;
        size_t n_texts, n_frames;
        char **texts; /* a reader's, like `frames` */
        const struct stack_frame **frames;
        void *written;    /* a writer's numbers, for tsearch(3) */
        size_t n_details; /* what its stack totals and timelines have taken; see saved_slow.c */
};

/* Call it before any code_stack(). A reader takes all frames now; a writer adds each when it is first used.
 */
void code_frames(const struct slot *root, struct saved_frames *frames, const struct report *report);
void code_stack(struct slot slot, const struct stack_frame **stack);
void saved_frames_clear(struct saved_frames *frames);
