/*
 * Metrics on a report. A metric row keeps its inputs and not its value, so that the value of merged regions
 * comes from their sums, and is no mean of ratios. An input is found by its counter, however that was
 * spelled.
 */
#pragma once

#include "client/report/report.h"
#include "events/metrics/metrics.h"

/* Adds a row whose inputs are all 0. NULL without memory. */
struct metric_row *report_add_metric(struct report *report, const struct target *target,
                                     const struct metric_list *list, size_t place);

/* Adds what a region's `n` counters came to in some spans. Of several for one input, the first holds. */
void metric_row_add(struct metric_row *metric, const struct named_counter *counters, const double *sums,
                    size_t n);

/* Each adds a row for every metric, to a report that has all its counts. 0 or -ENOMEM. */
int report_add_command_metrics(struct report *report, const struct metric_list *list);
int report_add_feed_metrics(struct report *report, const struct metric_list *list);

/* NAN if it is unavailable. */
double metric_row_value(const struct metric_row *row);
/* Why it is unavailable, or "". Returns `buffer`. */
char *metric_row_explain(const struct metric_row *row, char *buffer, size_t size);
/* As named_counter_suffix(): ":uk" if it counts the kernel only because its PMU has to, else "". */
static inline const char *metric_row_suffix(const struct metric_row *row)
{
        return row->plain_modes & EVENT_KERNEL ? ":uk" : "";
}
/* As named_counter_modes(), for the inputs that have modes. */
const char *metric_row_modes(const struct metric_row *row);
