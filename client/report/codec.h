/*
 * Moves values between structs and a JSON tree, in either direction, so that one description of a format
 * serves its writer and its reader and the two cannot drift apart.
 *
 *   slot   a place in the tree: a key of an object, or an index of an array
 *
 * A writer only reads through the pointers that it is given. After the first fault every call does nothing
 * and every array is empty, so a description need not check as it goes.
 */
#pragma once

#include <stdbool.h>

#include "base/util.h"

struct codec {
        bool is_reading, has_failed;
        bool lacks_memory;
        char fault[512];             /* "rows[3].spans.sum is missing" */
        struct saved_frames *frames; /* the description's own; see saved_format.h */
};

struct slot {
        struct codec *codec;
        const struct slot *parent; /* NULL for the root */
        const char *key;           /* a constant; NULL in an array */
        size_t index;
        struct json_object *json; /* of an object or an array */
};

static inline struct slot slot_at(const struct slot *object, const char *key)
{
        return (struct slot){ object->codec, object, key };
}

static inline struct slot slot_item(const struct slot *array, size_t index)
{
        return (struct slot){ array->codec, array, NULL, index };
}

static inline bool slot_is_read(const struct slot *slot)
{
        return slot->codec->is_reading && !slot->codec->has_failed;
}

/* The text follows the slot's path. */
void slot_fail(const struct slot *slot, const char *format, ...) PRINTF(2, 3);
/* Returns `pointer`, and fails if that is NULL. */
void *slot_need(const struct slot *slot, void *pointer);

/* Whether the slot is other than null. A writer says so in `is_there`, and then codes the value. */
bool code_if(struct slot slot, bool is_there);
/* Whether to code a key that a file may lack. A writer leaves it out unless it `is_there`. */
bool code_optional(struct slot slot, bool is_there);
struct slot code_object(struct slot slot);
struct slot code_array(struct slot slot, size_t *count, size_t most);
/* An array of exactly so many items. */
struct slot code_tuple(struct slot slot, size_t count);

void code_bool(struct slot slot, bool *value);
/* From 2^53 on it is written as a string of digits, since jq and JavaScript would round it. */
void code_u64(struct slot slot, uint64_t *value);
void code_u32(struct slot slot, uint32_t *value);
void code_double(struct slot slot, double *value, double least, double most);
/* Any bytes but NUL: a string if they are printable UTF-8, or else {"hex": "..."}. */
void code_text(struct slot slot, char *text, size_t size);
/* One of `count` values, stored as its name. Returns the value. */
unsigned code_word(struct slot slot, unsigned value, const char *(*name_of)(unsigned), unsigned count);
