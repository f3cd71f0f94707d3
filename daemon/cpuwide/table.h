/*
 * The cgroups by id, each with its path and what it has counted since the last reading. An id is the inode
 * of the cgroup's folder. Paths come from a walk of the tree, and from the kernel's record of each new
 * cgroup, so one that has gone before anybody looked still has its path. That record may lie in another CPU's
 * ring, so an entry may be without a path for a while.
 */
#pragma once

#include <pmud.h>

#include "base/cgroup.h"
#include "base/error.h"

#define CGROUPS_MAX 32768

/* Counts, in the order of the holder's events, and the CPU time that they cover. */
struct amounts {
        uint64_t ns;
        uint64_t counts[PMUD_MAX_EVENTS];
};

struct cgroup {
        unsigned long id; /* a 32-bit kernel has only the low half of an id in the inode */
        char *path;       /* or NULL */
        bool has_run;     /* since the last reading */
        struct amounts amounts;
};

/* It starts as zeros. */
struct cgroup_table {
        struct cgroup **all;
        size_t count;
        size_t count_after_sweep;
        unsigned sweeps_to_skip;
        void *by_id;
};

/* Fails unless the kernel's records tell this machine's cgroups apart, by the ids that the daemon sees. */
int cgroups_check_machine(struct pmud_error *error);

/* Adds the entry if there is none. NULL if the table is full, or without memory. */
struct cgroup *cgroup_table_get(struct cgroup_table *table, uint64_t id);
/* `path` ends with a NUL, or after `size` bytes. */
void cgroup_table_name(struct cgroup_table *table, uint64_t id, const char *path, size_t size);
/* Names the cgroups that exist now. */
void cgroup_table_walk(struct cgroup_table *table);
/* Each second: if the table has grown much, frees the entries without counts whose cgroups have gone. */
void cgroup_table_sweep(struct cgroup_table *table);
void cgroup_table_clear(struct cgroup_table *table);

static inline void amounts_add(struct amounts *sum, const struct amounts *more)
{
        sum->ns += more->ns;
        for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                sum->counts[i] += more->counts[i];
}
