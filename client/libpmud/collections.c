/*
 * A thread's garbage collections, from which a span learns at its end how long those within it took.
 *
 * Inline code keeps nothing for this at a span's begin, so the thread has a short list of "groups": one or
 * more collections in a row, with the time at which the first began. A span gets the groups that began within
 * it. When the list is full, one group joins the one before. A span that began between the two then misses
 * it, so no span ever gets more than it had.
 */
#include <math.h>
#include <string.h>

#include "client/libpmud/region.h"

/* Few, since a library that is loaded by dlopen(3) has little room for a thread's variables. */
#define MAX_GROUPS 8
/* How much worse it is to join two groups if a span is known to have begun between them. */
#define AFTER_BEGIN_FACTOR 1024

struct group {
        uint64_t begun, length;
};

static __thread struct {
        unsigned count;
        unsigned after_begin; /* a bit for each group, and for the next: a span began just before it */
        struct group groups[MAX_GROUPS]; /* the oldest first */
} kept __attribute__((tls_model("initial-exec")));

void pmud_collections_note_begin(void)
{
        kept.after_begin |= 1U << kept.count;
}

/* The group that is the least part of any span that could miss it. Such a span is older than the group. */
static unsigned find_least_missed(uint64_t now)
{
        double least = INFINITY;
        unsigned found = 1;

        for (unsigned i = 1; i < kept.count; i++) {
                double part = (double)kept.groups[i].length / (double)(now - kept.groups[i].begun + 1);

                if (kept.after_begin & 1U << i)
                        part *= AFTER_BEGIN_FACTOR;
                if (part < least) {
                        least = part;
                        found = i;
                }
        }
        return found;
}

void pmud_collections_add(uint64_t begun, uint64_t length)
{
        kept.groups[kept.count++] = (struct group){ begun, length };
        if (kept.count < MAX_GROUPS)
                return;

        unsigned at = find_least_missed(begun + length), older = (1U << at) - 1;
        kept.groups[at - 1].length += kept.groups[at].length;
        memmove(&kept.groups[at], &kept.groups[at + 1], (--kept.count - at) * sizeof(struct group));
        kept.after_begin = (kept.after_begin & older) | (kept.after_begin >> 1 & ~older);
}

uint64_t pmud_collections_since(const struct lease *lease, const uint64_t *start)
{
        uint64_t length = 0;

        for (unsigned i = kept.count; i > 0 && kept.groups[i - 1].begun >= start[0] - lease->counters[0].bias;
             i--)
                length += kept.groups[i - 1].length;
        return length;
}
