/*
 * The frames in a saved report. Each frame and each of their texts is stored once, in the root's arrays
 * "frames" and "texts", and is referred to by its number there, from 1. The number 0 is no frame, or the
 * empty text. A frame is [caller, function, file, line, module, offset, flags], and comes after its caller.
 */
#include <search.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/saved.h"
#include "client/report/saved_format.h"

#define MAX_TEXT 4096
#define FRAME_FIELDS 7
#define FRAME_INLINED 1U
#define FRAME_CUT 2U

/* A frame or a text that has been written. */
struct numbered {
        const void *item;
        uint32_t number;
};

static int compare_items(const void *left, const void *right)
{
        const struct numbered *a = left, *b = right;

        return COMPARE((uintptr_t)a->item, (uintptr_t)b->item);
}

static uint32_t find_number(const struct saved_frames *frames, const void *item)
{
        struct numbered **found = tfind(&(struct numbered){ item }, &frames->written, compare_items);

        return found ? (*found)->number : 0;
}

/* Gives the item the next number of its array, and returns the slot for it. */
static struct slot add_number(struct saved_frames *frames, const void *item, const struct slot *array,
                              size_t *count)
{
        struct numbered *numbered = slot_need(array, malloc(sizeof(*numbered)));

        if (numbered)
                *numbered = (struct numbered){ item, (uint32_t)*count + 1 };
        if (numbered && !slot_need(array, tsearch(numbered, &frames->written, compare_items)))
                free(numbered);
        return slot_item(array, (*count)++);
}

static uint32_t write_text(struct saved_frames *frames, const char *text)
{
        char cut[MAX_TEXT];

        if (text[0] && !find_number(frames, text)) {
                text_copy(cut, sizeof(cut), text);
                code_text(add_number(frames, text, &frames->text_array, &frames->n_texts), cut, sizeof(cut));
        }
        return find_number(frames, text);
}

static void code_fields(struct slot slot, uint64_t fields[FRAME_FIELDS])
{
        struct slot array = code_tuple(slot, FRAME_FIELDS);

        for (size_t i = 0; i < FRAME_FIELDS; i++)
                code_u64(slot_item(&array, i), &fields[i]);
}

/* NOLINTNEXTLINE(misc-no-recursion): it is MAX_STACK_DEPTH deep at most */
static uint32_t write_frame(struct saved_frames *frames, const struct stack_frame *frame)
{
        if (!frame || find_number(frames, frame))
                return find_number(frames, frame);

        uint64_t fields[FRAME_FIELDS] = { write_frame(frames, frame->caller) };
        fields[1] = write_text(frames, frame->function);
        fields[2] = write_text(frames, frame->file);
        fields[3] = frame->line;
        fields[4] = write_text(frames, frame->module);
        fields[5] = frame->offset;
        fields[6] = (frame->is_inlined ? FRAME_INLINED : 0) | (frame->is_cut ? FRAME_CUT : 0);
        code_fields(add_number(frames, frame, &frames->frame_array, &frames->n_frames), fields);
        return find_number(frames, frame);
}

static const char *text_at(const struct slot *slot, const struct saved_frames *frames, uint64_t number)
{
        if (number > frames->n_texts)
                slot_fail(slot, "refers to a text that the file lacks");
        return number == 0 || number > frames->n_texts ? NULL : frames->texts[number - 1];
}

static const struct stack_frame *frame_at(const struct slot *slot, const struct saved_frames *frames,
                                          uint64_t number)
{
        if (number > frames->n_frames)
                slot_fail(slot, "refers to a frame that does not come before it");
        return number == 0 || number > frames->n_frames ? NULL : frames->frames[number - 1];
}

static void read_text(struct slot slot, struct saved_frames *frames)
{
        char text[MAX_TEXT] = "", **added = slot_need(&slot, APPEND(frames->texts, frames->n_texts));

        code_text(slot, text, sizeof(text));
        if (added)
                *added = slot_need(&slot, strdup(text));
}

static void read_frame(struct slot slot, struct saved_frames *frames)
{
        uint64_t fields[FRAME_FIELDS] = { 0 };

        code_fields(slot, fields);
        if (fields[3] > UINT32_MAX)
                slot_fail(&slot, "has a line beyond 32 bits");

        const struct stack_frame like = {
                .caller = frame_at(&slot, frames, fields[0]),
                .function = text_at(&slot, frames, fields[1]),
                .file = text_at(&slot, frames, fields[2]),
                .line = (uint32_t)fields[3],
                .module = text_at(&slot, frames, fields[4]),
                .offset = fields[5],
                .is_inlined = fields[6] & FRAME_INLINED,
                .is_cut = fields[6] & FRAME_CUT,
        };
        const struct stack_frame **added = slot_need(&slot, APPEND(frames->frames, frames->n_frames));
        if (added && !slot.codec->has_failed && !(*added = stack_frame_get(&like)))
                slot_fail(&slot, "has %d callers or more, or there is no room for it", MAX_STACK_DEPTH);
}

void code_frames(const struct slot *root, struct saved_frames *frames, const struct report *report)
{
        size_t n_texts = 0, n_frames = 0;
        bool any_explained = false;

        root->codec->frames = frames;
        for (size_t i = 0; i < report->n_rows; i++)
                any_explained |= report->rows[i]->explanation != NULL;
        if (!code_optional(slot_at(root, "frames"), any_explained))
                return;
        frames->text_array = code_array(slot_at(root, "texts"), &n_texts, SAVED_MAX_VALUES);
        frames->frame_array = code_array(slot_at(root, "frames"), &n_frames, SAVED_MAX_VALUES);
        for (size_t i = 0; i < n_texts && slot_is_read(root); i++)
                read_text(slot_item(&frames->text_array, i), frames);
        for (size_t i = 0; i < n_frames && slot_is_read(root); i++)
                read_frame(slot_item(&frames->frame_array, i), frames);
}

void code_stack(struct slot slot, const struct stack_frame **stack)
{
        uint64_t number = slot.codec->is_reading ? 0 : write_frame(slot.codec->frames, *stack);

        code_u64(slot, &number);
        if (slot_is_read(&slot))
                *stack = frame_at(&slot, slot.codec->frames, number);
}

void saved_frames_clear(struct saved_frames *frames)
{
        for (size_t i = 0; frames->texts && i < frames->n_texts; i++)
                free(frames->texts[i]);
        free(frames->texts);
        free(frames->frames);
        tdestroy(frames->written, free);
}
