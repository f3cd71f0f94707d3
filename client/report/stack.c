#include <search.h>
#include <string.h>

#include "base/util.h"
#include "client/report/stack.h"

#define MAX_BYTES (64 << 20)
#define BYTES_PER_ITEM 48 /* that malloc and the tree add */

static struct {
        void *texts, *frames; /* for tsearch(3) */
        size_t bytes;
} all;

/* Returns the tree's copy of an item, which it makes if need be. */
static const void *find_or_add(void **tree, const void *item, size_t size,
                               int (*compare)(const void *, const void *))
{
        const void *const *found = tfind(item, tree, compare);

        if (found)
                return *found;

        CLEANUP(freep) void *copy = all.bytes + size < MAX_BYTES ? malloc(size) : NULL;
        if (!copy || !tsearch(memcpy(copy, item, size), tree, compare))
                return NULL;
        all.bytes += size + BYTES_PER_ITEM;
        return take_pointer(&copy);
}

static int compare_texts(const void *a, const void *b)
{
        return strcmp(a, b);
}

static const char *get_text(const char *text)
{
        return find_or_add(&all.texts, text ?: "", strlen(text ?: "") + 1, compare_texts);
}

#define COMPARE_POINTERS(a, b) COMPARE((uintptr_t)(a), (uintptr_t)(b))

static int compare_frames(const void *left, const void *right)
{
        const struct stack_frame *a = left, *b = right;

        return COMPARE_POINTERS(a->caller, b->caller)       ?: COMPARE_POINTERS(a->function, b->function)
               ?: COMPARE(a->line, b->line)                 ?: COMPARE(a->offset, b->offset)
               ?: COMPARE_POINTERS(a->file, b->file)        ?: COMPARE_POINTERS(a->module, b->module)
               ?: COMPARE(a->is_inlined, b->is_inlined)     ?: COMPARE(a->is_cut, b->is_cut);
}

const struct stack_frame *stack_frame_get(const struct stack_frame *like)
{
        struct stack_frame frame = *like;

        frame.function = get_text(like->function);
        frame.file = get_text(like->file);
        frame.module = get_text(like->module);
        frame.depth = like->caller ? like->caller->depth + 1 : 1;
        if (!frame.function || !frame.file || !frame.module || frame.depth > MAX_STACK_DEPTH)
                return NULL;
        return find_or_add(&all.frames, &frame, sizeof(frame), compare_frames);
}

bool stack_frame_is_same_function(const struct stack_frame *a, const struct stack_frame *b)
{
        return a->function == b->function && a->module == b->module && a->is_cut == b->is_cut;
}

bool stack_is_same_code(const struct stack_frame *a, const struct stack_frame *b)
{
        return a == b || (a && b && a->caller == b->caller && stack_frame_is_same_function(a, b));
}

const struct stack_frame *stack_frame_at(const struct stack_frame *stack, unsigned depth)
{
        while (stack && stack->depth > depth)
                stack = stack->caller;
        return stack && stack->depth == depth ? stack : NULL;
}

const struct stack_frame *stack_shared(const struct stack_frame *a, const struct stack_frame *b)
{
        while (a && b && a != b)
                if (a->depth >= b->depth)
                        a = a->caller;
                else
                        b = b->caller;
        return a == b ? a : NULL;
}

const struct stack_frame *stack_shared_code(const struct stack_frame *a, const struct stack_frame *b)
{
        const struct stack_frame *shared = stack_shared(a, b);
        unsigned depth = shared ? shared->depth + 1 : 1;

        a = stack_frame_at(a, depth);
        return a && stack_is_same_code(a, stack_frame_at(b, depth)) ? a : shared;
}
