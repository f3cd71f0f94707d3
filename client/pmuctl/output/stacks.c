/*
 * Stacks in words and in JSON. JSON has every frame. The words are for finding the program's own code within
 * a line or two, so they leave out what says nothing about it.
 */
#include <inttypes.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define MAX_SHOWN_NAME 120 /* a C++ template's can fill a screen */
#define FEW_LINES 4        /* later frames get only their names, unless many frames are asked for */
#define FEWEST_FRAMES 2    /* of the program's own that have lines; twice as many without */

static bool starts_with(const char *text, const char *start)
{
        return strncmp(text, start, strlen(start)) == 0;
}

/* The length of the first of these beginnings that the text has, or 0. The list ends with NULL. */
static size_t find_start(const char *text, const char *const *starts)
{
        for (; *starts; starts++)
                if (starts_with(text, *starts))
                        return strlen(*starts);
        return 0;
}

/* Whether it is of the C library, or of the standard library of C++ or Rust. */
static bool is_standard(const struct stack_frame *frame)
{
        static const char *const modules[] = { "libc.so",  "libc-2.", "libpthread", "libstdc++.", "libc++.",
                                               "ld-linux", "ld-musl", "linux-vdso", "[vdso",      NULL };

        return find_start(basename(frame->module), modules) || starts_with(frame->file, "/rustc/") ||
               strstr(frame->file, "/include/c++/") ||
               (starts_with(frame->file, "/usr/") && strstr(frame->file, "/bits/"));
}

const struct stack_frame *stack_next_shown(const struct stack_frame *frame)
{
        do
                frame = frame->caller;
        while (frame && starts_with(basename(frame->module), "libpmud"));
        return frame;
}

/* The C library's debug file has its inner names, such as __GI___libc_read for read. */
static const char *public_name(const struct stack_frame *frame)
{
        static const char *const starts[] = { "_", "GI_", "libc_", NULL };
        const char *name = frame->function;

        for (size_t length; starts_with(basename(frame->module), "libc.so") &&
                            (length = find_start(name, starts)) && name[length];)
                name += length;
        return name;
}

char *frame_name(const struct stack_frame *frame, char *buffer, size_t size)
{
        if (frame->is_cut)
                text_copy(buffer, size, "[cut]");
        else if (!frame->function[0])
                snprintf(buffer, size, "%s%s0x%" PRIx64, basename(frame->module), frame->module[0] ? "+" : "",
                         frame->offset);
        else if (snprintf(buffer, size, "%s", frame->function) >= (int)size)
                memcpy(buffer + size - sizeof("..."), "...", sizeof("..."));
        return buffer;
}

const struct stack_frame *stacks_shared_by_all(const struct explanation *explanation)
{
        const struct stack_frame *shared = NULL;
        bool is_first = true;

        for (size_t i = 0; i < explanation->places.count; i++) {
                const struct stack_frame *stack = explanation->places.list[i].stack, *outermost = stack;

                while (outermost && outermost->caller)
                        outermost = outermost->caller;
                /* What a cut stack shares with the others is not known. */
                if (!stack || outermost->is_cut)
                        continue;
                shared = is_first ? stack : stack_shared(shared, stack);
                is_first = false;
        }
        return shared;
}

/* Whether only the code that starts a program or a thread is left. */
static bool is_start_up(const struct stack_frame *frame)
{
        while (frame &&
               (is_standard(frame) || (!frame->caller && frame->depth == 1 && !frame->is_cut &&
                                       (!frame->function[0] || strcmp(frame->function, "_start") == 0))))
                frame = frame->caller;
        return !frame;
}

/* Of a run of frames in the standard libraries, the one that the program called. */
static const struct stack_frame *skip_standard(const struct stack_frame *frame)
{
        for (const struct stack_frame *next; is_standard(frame) && (next = stack_next_shown(frame)) &&
                                             is_standard(next) && !is_start_up(next);)
                frame = next;
        return frame;
}

/* The first frame after a run of unnamed ones in this one's module, if that frame has a name. Otherwise the
 * next. */
static const struct stack_frame *skip_unnamed(const struct stack_frame *frame)
{
        const struct stack_frame *after = frame;

        while (after && !after->function[0] && after->module == frame->module)
                after = stack_next_shown(after);
        return after && after != frame && !is_start_up(after) && !after->is_cut ? after
                                                                                : stack_next_shown(frame);
}

/* `before` is the frame that was added last, or NULL. A run of frames in one module names it once. */
static void add_frame(char *buffer, size_t size, const struct stack_frame *frame,
                      const struct stack_frame *before, bool with_line)
{
        struct stack_frame shown = *frame;
        char name[MAX_SHOWN_NAME];

        shown.function = public_name(frame);
        pmud_text_join(buffer, size, " < ", "%s", frame_name(&shown, name, sizeof(name)));
        if (is_standard(frame))
                return;
        if (frame->file[0] && with_line)
                pmud_text_join(buffer, size, " ", frame->line ? "(%s:%" PRIu32 ")" : "(%s)",
                               basename(frame->file), frame->line);
        else if (!frame->file[0] && frame->function[0] && frame->module[0] &&
                 (!before || before->module != frame->module))
                pmud_text_join(buffer, size, " ", "(%s)", basename(frame->module));
}

static void note_if_bare(struct stack_style *style, const struct stack_frame *frame)
{
        size_t at = 0;

        if (frame->file[0] || frame->module[0] != '/' || (frame->function[0] && is_standard(frame)))
                return;
        while (at < MAX_BARE_MODULES && style->bare_modules[at] && style->bare_modules[at] != frame->module)
                at++;
        if (at < MAX_BARE_MODULES)
                style->bare_modules[at] = frame->module;
}

static bool is_cut(const struct stack_frame *stack)
{
        while (stack && !stack->is_cut)
                stack = stack->caller;
        return stack;
}

char *stack_describe(const struct stack_frame *stack, unsigned most, struct stack_style *style, char *buffer,
                     size_t size)
{
        const struct stack_frame *frame = stack, *before = NULL, *shared = stack_shared(stack, style->shared);
        /* If all stacks are nearly alike, what they share is the culprit, so the inner third always stays. */
        unsigned left_out = shared ? MIN(shared->depth, 2U * stack->depth / 3) : 0;
        unsigned n_own = 0, n_lines = 0;

        buffer[0] = '\0';
        while (frame && !frame->is_cut && n_own < most) {
                bool has_enough = n_lines >= FEWEST_FRAMES || n_own >= 2 * FEWEST_FRAMES;

                if ((frame != stack && is_start_up(frame)) || (frame->depth <= left_out && has_enough))
                        break;
                if (before && frame != stack_next_shown(before))
                        pmud_text_join(buffer, size, " < ", "...");
                frame = skip_standard(frame);
                /* The words for a lock say this already. */
                if (before || !frame->caller || strcmp(public_name(frame), "pthread_mutex_lock") != 0)
                        add_frame(buffer, size, frame, before, n_lines < MAX(FEW_LINES, most / 2));
                note_if_bare(style, frame);
                n_own += !is_standard(frame);
                n_lines += !is_standard(frame) && frame->line > 0;
                before = frame;
                frame = skip_unnamed(frame);
        }
        if (frame && is_cut(frame))
                pmud_text_join(buffer, size, " < ", frame->is_cut ? "[cut]" : "... < [cut]");
        return buffer;
}

void table_stack(struct table *table, const struct stack_frame *stack)
{
        static const struct column columns[] = { { "function" }, { "file" },    { "line" }, { "module" },
                                                 { "offset" },   { "inlined" }, { "cut" } };

        if (!stack) {
                table_null(table);
                return;
        }

        CLEANUP(table_freep) struct table *list = TABLE(TABLE_LIST, columns);
        for (const struct stack_frame *frame = stack; frame; frame = frame->caller) {
                table_text(list, unless_empty(frame->function));
                table_text(list, unless_empty(frame->file));
                table_unless_0(list, frame->line);
                table_text(list, unless_empty(frame->module));
                table_hex(list, !frame->function[0] && !frame->is_cut, frame->offset);
                table_bool(list, frame->is_inlined);
                table_bool(list, frame->is_cut);
        }
        table_nest(table, list);
}
