/*
 * Stacks, by name. A stack is a pointer to its innermost frame, and each frame points to its caller's. A
 * frame exists once and is never freed, so stacks that are equal have the same pointer, and so have the outer
 * frames that two stacks share. NULL is no stack.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_STACK_DEPTH 256

/* Its texts may hold any bytes, and are "" where nothing is known. */
struct stack_frame {
        const struct stack_frame *caller;
        const char *function, *file;
        const char *module; /* the path of the program or library */
        uint64_t offset;    /* in the module; 0 if the function has a name. Without a module, the address */
        uint32_t line;
        bool is_inlined; /* into its caller */
        bool is_cut;     /* it stands for outer frames that are not known, and has nothing else */
        uint16_t depth;  /* 1 for the outermost frame; set by stack_frame_get() */
};

/*
 * Returns the frame that equals `like`, whose texts may be NULL for "", and need not outlive the call. NULL
 * beyond MAX_STACK_DEPTH, without memory, or once all frames together take 64 MiB.
 */
const struct stack_frame *stack_frame_get(const struct stack_frame *like);

/* Whether two frames are in one function, whatever their lines and callers. Unnamed ones go by module. */
bool stack_frame_is_same_function(const struct stack_frame *a, const struct stack_frame *b);
/* Whether two stacks differ at most within their innermost function. */
bool stack_is_same_code(const struct stack_frame *a, const struct stack_frame *b);
/* The frame at that depth, or NULL. */
const struct stack_frame *stack_frame_at(const struct stack_frame *stack, unsigned depth);
/* The outer frames that both stacks have, or NULL. */
const struct stack_frame *stack_shared(const struct stack_frame *a, const struct stack_frame *b);
/* The same, but with a's next frame if b's is in that function too. */
const struct stack_frame *stack_shared_code(const struct stack_frame *a, const struct stack_frame *b);
