/*
 * Places as a report holds them: by name, so that they add up across processes and outlive them. A page has
 * only numbers, which its process may have made up, so each is looked up with the viewer's own rights.
 */
#pragma once

#include <string.h>

#include "client/report/stack.h"
#include "proto/place.h"

#define MAX_PLACES 64         /* of one explanation; what the others lost stays in their causes' totals */
#define MAX_STACK_TOTALS 4096 /* the same */
#define MAX_TIMELINE_STEPS 32

/* The `object` of two places that a language's runtime causes. */
#define COLLECTION "garbage collection"
#define INTERPRETER_LOCK "the interpreter's lock"

/* What is not known is 0 or "". */
struct named_thread {
        uint32_t pid, tid;
        char name[16];
        bool is_foreign; /* of another user or PID namespace, so the viewer may learn nothing more */
};

/*
 * Its texts may hold any bytes, and are "" where there is nothing to name. A cause of running, such as
 * `on-cpu`, has places only with a stack, and that of collections.
 */
struct place {
        enum pmud_cause cause;
        uint32_t flags;
        uint64_t excess;
        uint64_t count, longest; /* of the spans that lost time there, and the most that one of them lost */
        char call[32];
        char object[256];                /* the lock, file or socket; or the cgroup that throttled */
        struct named_thread thread;      /* the waker of the longest wait, or the rival */
        const struct stack_frame *stack; /* may be NULL. Its innermost line is that of the longest loss */
};

struct places {
        struct place *list; /* the largest first */
        size_t count;
};

/*
 * Adds a place, unless its excess is 0. Places whose stacks differ only within their innermost function are
 * one. 0 or -ENOMEM.
 */
int places_add(struct places *places, const struct place *more);
/* Takes a place's time off the same place without a stack, if the list has that. */
void places_take_stackless(struct places *places, const struct place *like);

/* What slow spans lost at exactly one stack. A place may cover many of these, from a frame that they share.
 */
struct stack_total {
        enum pmud_cause cause;
        char call[32];
        const struct stack_frame *stack;
        uint64_t excess;
};

struct stack_totals {
        struct stack_total *list; /* in an order that only serves to find one */
        size_t count;
};

/* Adds a total, unless it has no stack or no excess. A full list drops its smaller half. 0 or -ENOMEM. */
int stack_totals_add(struct stack_totals *totals, const struct stack_total *more);

/* A wait, or a stretch of samples, within one span. */
struct timeline_step {
        uint64_t start_ns; /* from the span's begin */
        uint64_t length_ns;
        struct place place; /* its excess, count and longest are not used */
};

/* What one span did, and when. It does not change once it is shared. */
struct timeline {
        unsigned references;
        size_t n_steps;
        struct timeline_step steps[]; /* the earliest first */
};

/* Has one reference, and so many zeroed steps, MAX_TIMELINE_STEPS at most. NULL without memory. */
struct timeline *timeline_new(size_t n_steps);
/* Both take NULL. */
struct timeline *timeline_ref(struct timeline *timeline);
void timeline_unref(struct timeline *timeline);

static inline bool place_is_interpreter_lock(const struct place *place)
{
        return (place->flags & PMUD_PLACE_LOCK) && strcmp(place->object, INTERPRETER_LOCK) == 0;
}

static inline bool named_thread_is_set(const struct named_thread *thread)
{
        return thread->tid || thread->name[0] || thread->is_foreign;
}

/* Asks the daemon which thread a token stands for, and leaves `ret` alone if it does not say. */
typedef void token_resolver(const char *socket, uint64_t token, struct named_thread *ret);

struct address_space;
struct mapped_file;
struct place_names;
struct region_set;

/* Names a place of a file's region. One that is unused, or has a cause without places, gets the excess 0. */
void place_name(struct place *ret, struct mapped_file *file, const struct pmud_place_total *raw);
/* The same for those of a span. */
void place_name_of_span(struct place ret[PMUD_SPAN_PLACES], struct mapped_file *file,
                        const struct pmud_slow_span *span);
/* Makes one of a span's named places that are futexes of the interpreter's lock. */
void places_join_of_span(struct place places[PMUD_SPAN_PLACES]);
/* A page has that lock's `longest` only for each futex. This raises it to what a span lost on the whole. */
void places_raise_longest(struct places *places, const struct place *of_span);
/*
 * Looks up the names of running processes now, for a report that is made when they have ended. New files are
 * looked at in any case, and the others if `all`.
 */
void place_names_prepare(struct region_set *set, bool all);
/* The mappings of the file's process. NULL without memory. */
struct address_space *place_names_space(struct mapped_file *file);
void place_names_free(struct place_names *names);
