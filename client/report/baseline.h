/*
 * A "baseline" is the merged distribution of the regions that are shown as one, such as a service's. Their
 * first spans, which no thread has judged (see proto/slow.h), are judged against it, each once.
 *
 * For each reading of a region, add the spans of every counter, and then the first spans.
 */
#pragma once

#include <sys/queue.h>

#include "client/report/histogram.h"
#include "proto/slow.h"

struct baseline;
struct region;
struct row;
struct slow_reading;

/* Gives up one reference. `baseline` may be NULL. */
void baseline_free(struct baseline *baseline);

/*
 * The baseline of a first counter's row. A row that has none gets `*kept`, which is made if it is NULL. With
 * NULL for `kept` it ends with the row. NULL without memory.
 */
struct baseline *baseline_of_row(struct row *row, struct baseline **kept);

/* Both return 0 or -ENOMEM. */
int baseline_add_spans(struct baseline *baseline, const struct region *region,
                       const struct slow_reading *slow, unsigned counter, const struct histogram *spans);
int baseline_add_first(struct baseline *baseline, const struct region *region,
                       const struct slow_reading *slow, bool lists_only_worst);

/* Judges a row's first spans, and sets its typical values. Call this last. 0 or -ENOMEM. */
int explanation_complete(struct row *row);

/* Baselines that last from one window to the next, by row. It starts as zeros. */
struct baselines {
        void *index;                     /* for tsearch(3) */
        LIST_HEAD(, kept_baseline) list; /* the last used first */
};

/* As baseline_of_row(). */
struct baseline *baselines_get(struct baselines *baselines, struct row *row);
/* For the end of a window. Of the baselines that it has not used, only the latest stay. */
void baselines_prune(struct baselines *baselines);
void baselines_clear(struct baselines *baselines);
