#include <string.h>

#include "daemon/cpuwide/split.h"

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
        struct amounts stretch = { values[n + 1] - split->values[n + 1] };

        for (unsigned i = 0; i < n; i++)
                stretch.counts[split->numbers[i]] += values[i] - split->values[i];

        /* After a tick the same cgroup runs on, and after a switch another one runs. */
        bool fits = split->n_samples == 0 || split->was_tick == (id == split->cgroup);
        struct cgroup *cgroup =
                fits && switches <= 1 && !split->spoiled ? cgroup_table_get(&totals->table, id) : NULL;

        amounts_add(cgroup ? &cgroup->amounts : &totals->unattributed, &stretch);
        if (cgroup)
                cgroup->has_run = true;

        /* The kernel throttles the timer of a CPU that has long been idle too, where nobody misses anything.
         */
        totals->gaps += split->throttled && (id != CGROUP_ROOT_ID || split->cgroup != CGROUP_ROOT_ID);

        memcpy(split->values, values, (n + 2) * sizeof(*values));
        split->cgroup = id;
        split->was_tick = switches == 0;
        split->spoiled = split->throttled = false;
        split->n_samples++;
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
                split->spoiled = true;
        } else if (record->type == PERF_RECORD_THROTTLE)
                split->throttled = true;
}
