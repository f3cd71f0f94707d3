/*
 * Metrics: named formulas over events, from the same files as the events.
 *
 *   definition   a metric as a file has it; there may be several of one name, and the first that fits holds
 *   group        a name for several metrics, such as topdown
 *   metric       a definition bound to this machine: a formula whose inputs are events
 *
 * A metric's inputs are raw counts, as in perf. `ticks` among them is the time that was measured, in ns.
 */
#pragma once

#include "base/events/event.h"
#include "base/events/formula.h"

#define METRIC_INPUTS_MAX 128
#define METRIC_LIST_MAX 1024

/* What is counted. It decides which events can be had, and so which branch a formula takes. */
enum metric_target {
        METRIC_OF_THREAD,
        METRIC_OF_COMMAND,
        METRIC_OF_SOCKETS,
        METRIC_OF_CPUS, /* some that the user chose */
};

struct metric_request {
        enum metric_target target;
        double tsc_hz;    /* NAN if it is not known */
        bool only_events; /* it will not be evaluated, and its events need no driver and may be of any kind */
};

/* Its texts but for `name` and `why` are the catalog's. */
struct metric {
        char *name; /* with the PMU and the modifier that it was asked for with */
        const char *unit, *description, *groups, *text, *source;
        struct formula formula;
        size_t result; /* the node that has the value */
        struct event *inputs;
        size_t n_inputs;
        bool is_uncore;         /* it has an input that belongs to no thread */
        bool of_whole_machine;  /* it counts sockets or cores, so it means nothing for one of them */
        struct pmud_error *why; /* if it is unavailable here; it then has no inputs */
};

/* It starts as zeros. */
struct metric_list {
        struct metric *metrics;
        size_t count;
};

/*
 * Adds the metrics of "ipc,topdown:uk,cpu_atom/NAME/". One that cannot be had here is added with its `why`.
 * Fails with -ENOENT "unknown-metric", -EINVAL "bad-syntax" or -E2BIG "too-long".
 */
int catalog_metrics(struct catalog *catalog, const char *text, const struct metric_request *request,
                    struct metric_list *list, struct pmud_error *error);
/* Adds every metric that is defined for this machine. */
int catalog_all_metrics(struct catalog *catalog, const struct metric_request *request,
                        struct metric_list *list, struct pmud_error *error);
/* The metrics after it move up. */
void metric_list_remove(struct metric_list *list, size_t index);
void metric_list_clear(struct metric_list *list);

/* `inputs` has a value for each of the metric's, or NAN. The result is in the metric's unit, or NAN. */
double metric_evaluate(const struct metric *metric, const double *inputs);
