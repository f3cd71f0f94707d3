/* What the files of this folder share. */
#pragma once

#include "client/pmuctl/output/output.h"

static inline const char *unless_empty(const char *text)
{
        return text[0] ? text : NULL;
}

/* format.c */

/* A raw value of a counter: a time or another quantity in three digits, a count in full. */
struct formatted format_value(const struct named_counter *counter, uint64_t value);
/* The same for a mean, and with a count in three digits too once it is long. */
struct formatted format_briefly(const struct named_counter *counter, double value);
/* A quantity per second: "12.3 GB/s" for the unit "B". */
struct formatted format_rate(double per_second, const char *unit);
/* Local time, with the date unless that is today's. */
struct formatted format_time(uint64_t realtime_ns);
/* "1.52", "37.6%", "2.40 GHz" or "unavailable" */
struct formatted format_metric(const struct metric_row *row);
/* "1.52" or "2.50%"; "" if it has no value. */
struct formatted format_ratio(const struct ratio *ratio);
/* "socket 0", "cpu 3" or "all" */
struct formatted format_domain(const struct target *target);

/* Fails if anything that was written to `out` did not arrive. */
int output_flush(FILE *out, struct pmud_error *error);

/* table.c and layout.c */

#define TABLE_MAX_COLUMNS 48

struct cell {
        struct json_object *value;
        char *text;   /* with control characters escaped; NULL for null */
        bool is_bold; /* in Markdown */
};

struct table {
        enum table_shape shape;
        struct cell *cells; /* row by row */
        size_t n_cells;
        struct table *next; /* printed with this one */
        bool omits_titles, out_of_memory;
        unsigned widths[TABLE_MAX_COLUMNS]; /* as laid out; 0 for a column that is not shown */
        size_t n_columns;
        struct column columns[];
};

static inline const struct cell *table_cell(const struct table *table, size_t row, size_t column)
{
        return &table->cells[row * table->n_columns + column];
}

/* A row's count in its unit: a whole number, exact to 64 bits, wherever the scale allows. */
void table_amount(struct table *table, bool known, const struct row *row);
/* One raw value of a counter, in its unit. */
void table_value(struct table *table, bool known, const struct named_counter *counter, uint64_t value);
void table_rate(struct table *table, double per_second, const char *unit); /* null for NAN */
/* Makes the cell just added bold. */
void table_bold(struct table *table);

/* The last columns of a table of metrics, which table_metric() fills. Those before say what was counted. */
/* clang-format off */
#define METRIC_COLUMNS                               \
        { "metric", "METRIC" },                      \
        { "value", "VALUE", COLUMN_RIGHT, 11 },      \
        { "modes", "MODES", COLUMN_OPTIONAL },       \
        { "note", "NOTE", COLUMN_OPTIONAL },         \
        { "unit" }, { "state" }, { "event" }
/* clang-format on */
void table_metric(struct table *table, const struct metric_row *row);

/* Has the next table_print() print the other table too: in JSON as more rows, and in text below. */
void table_chain(struct table *table, struct table *other);

/* Both need a table that has rows. */
void table_write_text(struct table *table, FILE *out);
void table_write_markdown(struct table *table, FILE *out);
/* Writes text that is escaped for a terminal already, so that none of it is markup. */
void markdown_write(const char *text, FILE *out);

/* losses.c */

/* For table_chain(). It has rows only in JSON, since text has losses_say(). */
struct table *losses_table(const struct report *report, bool periodic, const struct output_options *output);
/* Says on stderr why a region's spans were dropped, where the program is the cause. */
void losses_say_drops(const struct row *row);
/* As Prometheus counters. */
void losses_write_series(const struct losses *lost, FILE *out);

/* perf_columns.c */

void perf_columns_write(const struct report *report, uint64_t time_ns, const struct output_options *output);

/* distributions.c */

/* A table of the report's metrics, for table_chain(). With a `name`, only for regions of that name. */
struct table *region_metrics_table(const struct report *report, bool periodic, const char *name);
/* The shape from min to max in `width` characters, with logarithmic heights so that a thin tail shows. */
struct formatted histogram_sketch(const struct row *row, unsigned width);

/* places.c */

/* "on table_lock, which thread flusher (812) released: 257 times, up to 41 ms". It holds users' text. */
char *place_describe(const struct place *place, const struct row *row, char *buffer, size_t size);
/* A cell with the places of one cause, or with PMUD_CAUSE_NONE of all. */
void table_places(struct table *table, const struct place *places, size_t n_places, enum pmud_cause only,
                  const struct named_counter *counter);

/* advice.c. Both return `buffer`, which may hold users' text. */

/* What the counters measured in that cause's spans, such as "240 faults each (typical: 0)". */
char *advice_evidence(const struct explanation *explanation, enum pmud_cause cause, char *buffer,
                      size_t size);
/* A few sentences on what to try. */
char *advice_next_step(const struct explanation *explanation, enum pmud_cause cause, char *buffer,
                       size_t size);
