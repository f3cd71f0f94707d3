#include <fcntl.h>
#include <linux/magic.h>
#include <search.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/array.h"
#include "base/file.h"
#include "daemon/cpuwide/split.h"

#define SWEEP_SLACK 256
/*
 * A table that is more than half full cannot double, and each sweep looks up every path. So it skips this
 * many sweeps after each.
 */
#define SKIPS_WHEN_CROWDED 30

int cgroups_check_machine(struct pmud_error *error)
{
        struct statfs system;
        struct stat root;
        char text[4096];

        if (statfs(CGROUP_ROOT, &system) < 0 || system.f_type != CGROUP2_SUPER_MAGIC ||
            (pmud_file_read(AT_FDCWD, "/proc/self/cgroup", text, sizeof(text)) >= 0 &&
             strstr(text, "perf_event:/")))
                return pmud_fail(error, -EOPNOTSUPP, "no-cgroup2",
                                 CGROUP_ROOT
                                 " is not cgroup version 2, or perf_event is mounted as version 1; "
                                 "boot with systemd.unified_cgroup_hierarchy=1, or mount cgroup2 there");
        if (stat(CGROUP_ROOT, &root) < 0 || root.st_ino != CGROUP_ROOT_ID)
                return pmud_fail(error, -EOPNOTSUPP, "no-cgroup2",
                                 "pmud sees only a part of the machine's cgroups; run it on the host");
        /*
         * With no controller enabled, perf sees every task in the root cgroup, and all others would count 0.
         */
        if (pmud_file_read(AT_FDCWD, CGROUP_ROOT "/cgroup.subtree_control", text, sizeof(text)) < 0 ||
            text[strspn(text, " \n")] == '\0')
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-cgroup2",
                        "the root cgroup has enabled no controller, so perf cannot tell cgroups apart; "
                        "run `echo +pids >" CGROUP_ROOT "/cgroup.subtree_control` as root");
        return 0;
}

static int compare_ids(const void *a, const void *b)
{
        return COMPARE(*(const unsigned long *)a, *(const unsigned long *)b);
}

static void free_cgroup(void *cgroup)
{
        free(((struct cgroup *)cgroup)->path);
        free(cgroup);
}

struct cgroup *cgroup_table_get(struct cgroup_table *table, uint64_t id)
{
        struct cgroup **found = tfind(&(unsigned long){ id }, &table->by_id, compare_ids);

        if (found)
                return *found;

        CLEANUP(freep) struct cgroup *cgroup = table->count < CGROUPS_MAX ? calloc(1, sizeof(*cgroup)) : NULL;
        if (!cgroup || !APPEND(table->all, table->count))
                return NULL;
        cgroup->id = id;
        if (!tsearch(cgroup, &table->by_id, compare_ids)) {
                table->count--;
                return NULL;
        }
        return table->all[table->count - 1] = take_pointer(&cgroup);
}

void cgroup_table_name(struct cgroup_table *table, uint64_t id, const char *path, size_t size)
{
        struct cgroup *cgroup = cgroup_table_get(table, id);
        size_t length = strnlen(path, size);

        if (length >= CGROUP_PATH_SIZE)
                for (length = CGROUP_PATH_SIZE - 1; length > 0 && path[length] != '/'; length--)
                        continue;
        /* The kernel writes "//enomem" or "//toolong" where it has no path. */
        if (cgroup && !cgroup->path && length > 0 && path[0] == '/' && (length == 1 || path[1] != '/'))
                cgroup->path = strndup(path, length);
}

static bool still_exists(char full[static sizeof(CGROUP_ROOT) + CGROUP_PATH_SIZE],
                         const struct cgroup *cgroup, struct stat *folder)
{
        if (!cgroup->path)
                return false;
        snprintf(full, sizeof(CGROUP_ROOT) + CGROUP_PATH_SIZE, CGROUP_ROOT "%s", cgroup->path);
        return stat(full, folder) == 0 && (unsigned long)folder->st_ino == cgroup->id;
}

static void name_children(struct cgroup_table *table, const struct cgroup *parent)
{
        char full[sizeof(CGROUP_ROOT) + CGROUP_PATH_SIZE], path[CGROUP_PATH_SIZE + NAME_MAX + 2];
        struct stat folder;

        /* A folder with two links has no folders in it, and its many files need not be read. */
        CLEANUP(closedirp)
        DIR *dir = still_exists(full, parent, &folder) && folder.st_nlink > 2 ? opendir(full) : NULL;

        for (const struct dirent *entry; dir && (entry = readdir(dir));)
                if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
                    strcmp(entry->d_name, "..") != 0) {
                        snprintf(path, sizeof(path), "%s/%s", parent->path[1] ? parent->path : "",
                                 entry->d_name);
                        cgroup_table_name(table, entry->d_ino, path, sizeof(path));
                }
}

void cgroup_table_walk(struct cgroup_table *table)
{
        cgroup_table_name(table, CGROUP_ROOT_ID, "/", 1);
        /* New entries go to the end, so the table is its own queue. */
        for (size_t i = 0; i < table->count; i++)
                name_children(table, table->all[i]);
}

void cgroup_table_sweep(struct cgroup_table *table)
{
        char full[sizeof(CGROUP_ROOT) + CGROUP_PATH_SIZE];
        struct stat folder;
        size_t kept = 0;

        if (table->sweeps_to_skip > 0) {
                table->sweeps_to_skip--;
                return;
        }
        if (table->count < MIN(2 * table->count_after_sweep + SWEEP_SLACK, CGROUPS_MAX))
                return;
        for (size_t i = 0; i < table->count; i++) {
                struct cgroup *cgroup = table->all[i];

                if (cgroup->has_run || still_exists(full, cgroup, &folder))
                        table->all[kept++] = cgroup;
                else {
                        tdelete(cgroup, &table->by_id, compare_ids);
                        free_cgroup(cgroup);
                }
        }
        table->count = table->count_after_sweep = kept;
        table->sweeps_to_skip = kept > CGROUPS_MAX / 2 ? SKIPS_WHEN_CROWDED : 0;
}

void cgroup_table_clear(struct cgroup_table *table)
{
        tdestroy(table->by_id, free_cgroup);
        free(table->all);
        *table = (struct cgroup_table){ 0 };
}

/* `words` is the number of values, the values, and the cgroup. */
static void take_sample(struct split *split, const uint64_t *words, size_t n_words,
                        struct split_totals *totals)
{
        unsigned n = split->n_counters;

        /* The kernel takes a group apart when its CPU goes offline. */
        if (n_words != n + 4 || words[0] != n + 2)
                return;

        const uint64_t *values = words + 1;
        uint64_t id = values[n + 2], switches = values[n] - split->values[n];
        struct amounts delta = { values[n + 1] - split->values[n + 1] };

        for (unsigned i = 0; i < n; i++)
                delta.counts[split->numbers[i]] += values[i] - split->values[i];

        /* After a tick the same cgroup runs on, and after a switch another one runs. */
        bool fits = split->n_samples == 0 || split->was_tick == (id == split->cgroup);
        struct cgroup *cgroup =
                fits && switches <= 1 && !split->missed_records ? cgroup_table_get(&totals->table, id) : NULL;

        amounts_add(cgroup ? &cgroup->amounts : &totals->unattributed, &delta);
        if (cgroup)
                cgroup->has_run = true;

        /*
         * A paused timer is no gap on a CPU that was idle, where nothing is missed. A stopped group always
         * is: it has not seen the switches either, so any cgroup may have run.
         */
        totals->gaps += split->group_stopped ||
                        (split->timer_paused && (id != CGROUP_ROOT_ID || split->cgroup != CGROUP_ROOT_ID));

        memcpy(split->values, values, (n + 2) * sizeof(*values));
        split->cgroup = id;
        split->was_tick = switches == 0;
        split->missed_records = split->timer_paused = split->group_stopped = false;
        split->n_samples++;
}

/*
 * The sample that causes the throttling follows the first record, and lacks nothing. So a stop is noted at
 * its end, for the sample after that.
 */
static void take_throttling(struct split *split, bool begins, uint64_t event_id)
{
        split->throttled = begins;
        split->timer_paused |= begins && event_id != split->leader_id;
        split->group_stopped |= !begins && event_id == split->leader_id;
}

void split_take(struct split *split, const struct perf_event_header *record, struct split_totals *totals)
{
        const uint64_t *words = (const uint64_t *)(record + 1);
        size_t n_words = (record->size - sizeof(*record)) / sizeof(*words);

        if (record->type == PERF_RECORD_SAMPLE)
                take_sample(split, words, n_words, totals);
        else if (record->type == PERF_RECORD_CGROUP && n_words >= 2)
                cgroup_table_name(&totals->table, words[0], (const char *)(words + 1),
                                  (n_words - 1) * sizeof(*words));
        else if (record->type == PERF_RECORD_LOST && n_words >= 2) {
                totals->lost_records += words[1];
                split->missed_records = true;
        } else if ((record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) &&
                   n_words >= 2)
                take_throttling(split, record->type == PERF_RECORD_THROTTLE, words[1]);
}
