/* Sets of CPUs, as values, in the layout that sched_getaffinity(2) uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define CPUS_MAX 4096
#define CPUS_TEXT_MAX 13312 /* holds any set */
#define CPUS_WORD_BITS (8 * sizeof(unsigned long))

struct cpus {
        unsigned long words[CPUS_MAX / CPUS_WORD_BITS];
};

#define CPUS_FOREACH(cpu, set) \
        for (int cpu = pmud_cpus_next((set), 0); (cpu) >= 0; (cpu) = pmud_cpus_next((set), (cpu) + 1))

static inline bool pmud_cpus_has(const struct cpus *set, int cpu)
{
        return cpu >= 0 && cpu < CPUS_MAX && (set->words[cpu / CPUS_WORD_BITS] >> (cpu % CPUS_WORD_BITS) & 1);
}

static inline void pmud_cpus_add(struct cpus *set, int cpu)
{
        if (cpu >= 0 && cpu < CPUS_MAX)
                set->words[cpu / CPUS_WORD_BITS] |= 1UL << (cpu % CPUS_WORD_BITS);
}

/* The first CPU at or after `from`, or -1. */
int pmud_cpus_next(const struct cpus *set, int from);
unsigned pmud_cpus_count(const struct cpus *set);
bool pmud_cpus_empty(const struct cpus *set);
bool pmud_cpus_equal(const struct cpus *a, const struct cpus *b);
bool pmud_cpus_overlap(const struct cpus *a, const struct cpus *b);
bool pmud_cpus_within(const struct cpus *part, const struct cpus *whole);
void pmud_cpus_and(struct cpus *set, const struct cpus *other);
void pmud_cpus_or(struct cpus *set, const struct cpus *other);
void pmud_cpus_remove(struct cpus *set, const struct cpus *other);

/* Reads "0-3,8", spaces allowed; empty text is the empty set. -EINVAL, or -ERANGE from CPUS_MAX up. */
int pmud_cpus_parse(struct cpus *set, const char *text);
/* Writes "0-3,8" and returns `buffer`. What does not fit becomes "...". */
char *pmud_cpus_format(const struct cpus *set, char *buffer, size_t size);

/* Get and set a thread's affinity; thread 0 is the caller. */
int pmud_cpus_get_affinity(struct cpus *set, pid_t tid);
int pmud_cpus_set_affinity(const struct cpus *set, pid_t tid);
/* Lets the thread run on that CPU only. */
int pmud_cpus_pin(int cpu, pid_t tid);
