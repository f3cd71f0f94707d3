/*
 * Places as a report holds them: by name, so that they add up across processes and outlive them. A page has
 * only numbers, which its process may have made up, so each is looked up with the viewer's own rights.
 */
#pragma once

#include "proto/place.h"

#define MAX_PLACES 64 /* of one explanation; what the others lost stays in their causes' totals */

/* What is not known is 0 or "". */
struct named_thread {
        uint32_t pid, tid;
        char name[16];
        bool is_foreign; /* of another user or PID namespace, so the viewer may learn nothing more */
};

/* Its texts may hold any bytes, and are "" where there is nothing to name. */
struct place {
        enum pmud_cause cause;
        uint32_t flags;
        uint64_t excess;
        uint64_t count, longest; /* of the spans that lost time there, and the most that one of them lost */
        char call[32];
        char object[256];           /* the lock, file or socket; or the cgroup that throttled */
        struct named_thread thread; /* the waker of the longest wait, or the rival */
};

struct places {
        struct place *list; /* the largest first */
        size_t count;
};

/* Adds a place, unless its excess is 0. 0 or -ENOMEM. */
int places_add(struct places *places, const struct place *more);

static inline bool named_thread_is_set(const struct named_thread *thread)
{
        return thread->tid || thread->name[0] || thread->is_foreign;
}

/* Asks the daemon which thread a token stands for, and leaves `ret` alone if it does not say. */
typedef void token_resolver(const char *socket, uint64_t token, struct named_thread *ret);

struct mapped_file;
struct place_names;
struct region_set;

/* Names a place of a file's region. One that is unused, or has a cause without places, gets the excess 0. */
void place_name(struct place *ret, struct mapped_file *file, const struct pmud_place_total *raw);
/* The same for those of a span. */
void place_name_of_span(struct place ret[PMUD_SPAN_PLACES], struct mapped_file *file,
                        const struct pmud_slow_span *span);
/*
 * Looks up the names of running processes now, for a report that is made when they have ended. New files are
 * looked at in any case, and the others if `all`.
 */
void place_names_prepare(struct region_set *set, bool all);
void place_names_free(struct place_names *names);
