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

void metrics_add_cells(struct table *table, const struct metric_row *row);
/* "1.52", "37.6%", "2.40 GHz" or "unavailable" */
struct formatted format_metric(const struct metric_row *row);

/* Each makes a table of the report's metrics, for table_chain(). */
struct table *metrics_table_of_command(const struct report *report);
/* With a `name`, only those of regions of that name. */
struct table *metrics_table_of_regions(const struct report *report, bool periodic, const char *name);
