/* The rows of metrics, in the tables of every verb. In JSON they follow the rows of the events. */
#pragma once

#include "client/pmuctl/output/format.h"
#include "client/pmuctl/output/table.h"
#include "client/report/metric.h"

/* The last columns of a table of metrics; those before them say what was counted. */
/* clang-format off */
#define METRIC_COLUMNS                               \
        { "metric", "METRIC" },                      \
        { "value", "VALUE", COLUMN_RIGHT, 11 },      \
        { "modes", "MODES", COLUMN_OPTIONAL },       \
        { "note", "NOTE", COLUMN_OPTIONAL },         \
        { "unit" }, { "state" }, { "event" }
/* clang-format on */

/* The first columns of stat's tables, which say when and where. */
/* clang-format off */
#define PLACE_COLUMNS                                        \
        { "time_ns", "TIME", COLUMN_RIGHT | COLUMN_OPTIONAL }, \
        { "cpu", "CPU", COLUMN_RIGHT | COLUMN_OPTIONAL },      \
        { "pid" },                                             \
        { "tid", "TID", COLUMN_RIGHT | COLUMN_OPTIONAL },      \
        { "thread", "THREAD", COLUMN_OPTIONAL },               \
        { "cgroup", "CGROUP", COLUMN_OPTIONAL }
#define RUN_COLUMNS { "spread", "SPREAD", COLUMN_RIGHT | COLUMN_OPTIONAL }, { "stddev" }, { "runs" }
/* clang-format on */

/* `time_ns` is where an interval of -I ends, or 0. */
void place_add_cells(struct table *table, const struct target *target, uint64_t time_ns);
/* `scale` turns the runs' values into the row's unit. */
void runs_add_cells(struct table *table, const struct run_values *runs, double scale);
void metrics_add_cells(struct table *table, const struct metric_row *row);
/* "1.52", "37.6%", "2.40 GHz" or "unavailable" */
struct formatted format_metric(const struct metric_row *row);

/* Each makes a table of the report's metrics, for table_chain(). */
struct table *metrics_table_of_command(const struct report *report, uint64_t time_ns);
/* With a `name`, only those of regions of that name. */
struct table *metrics_table_of_regions(const struct report *report, bool periodic, const char *name);
