/* What the files of this folder share. */
#pragma once

#include "client/pmuctl/output/output.h"

static inline const char *unless_empty(const char *text)
{
        return text[0] ? text : NULL;
}

static inline const char *plural(uint64_t count)
{
        return count == 1 ? "" : "s";
}

static inline bool counter_is_time(const struct named_counter *counter)
{
        return strcmp(counter->unit, "ns") == 0;
}

static inline bool cause_is_waiting(enum pmud_cause cause)
{
        return cause >= PMUD_CAUSE_PREEMPTED && cause <= PMUD_CAUSE_OFF_CPU;
}

/* Whether the row has an explanation, and is of that region, unless that is NULL. */
static inline bool row_is_explained(const struct row *row, const char *region)
{
        return row->explanation && (!region || strcmp(row->target.region, region) == 0);
}

static inline bool is_plain_ascii(char c)
{
        return c >= ' ' && c <= '~';
}

/* format.c */

/* Digits without commas. */
struct formatted format_digits(uint64_t value);
/* As "%.*f" does, for at most 3 decimals. */
struct formatted format_fixed(double value, int decimals);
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

/* json.c */

/* Text that grows. It starts as zeros, and has no NUL at its end. */
struct bytes {
        char *data;
        size_t size, room;
        bool has_failed; /* for lack of memory, so that some of it is missing */
};

bool bytes_grow(struct bytes *bytes, size_t more);

/* Makes room for so many more. False without memory. */
static inline bool bytes_reserve(struct bytes *bytes, size_t more)
{
        return (more <= bytes->room - bytes->size || bytes_grow(bytes, more)) && bytes->data;
}

static inline void bytes_add(struct bytes *bytes, const char *data, size_t size)
{
        if (size == 0 || !bytes_reserve(bytes, size))
                return;
        memcpy(bytes->data + bytes->size, data, size);
        bytes->size += size;
}

static inline void bytes_add_text(struct bytes *bytes, const char *text)
{
        bytes_add(bytes, text, strlen(text));
}

/* `text` may hold any bytes. Control characters are escaped, also those above ASCII. */
void json_add_string(struct bytes *json, const char *text);
/* `value` is finite. */
void json_add_double(struct bytes *json, double value);
/* Writes JSON that has no white space with a line for each member. */
void json_write_indented(const char *json, size_t size, FILE *out);

/* table.c and layout.c */

#define TABLE_MAX_COLUMNS 48

/* In a table's `texts`, this precedes a cell's text, which has its control characters escaped, and a NUL. */
struct cell {
        uint8_t size, width; /* of the text; UINT8_MAX where that is too little */
        bool is_null : 1;    /* its text is then "-" */
        bool is_bold : 1;    /* in Markdown */
};

/* A table may have millions of cells, so it keeps them as the text that will be printed. */
struct table {
        enum table_shape shape;
        size_t n_rows; /* that are complete */
        size_t at;     /* the column of the next cell */
        bool skips_text, skips_json;

        struct bytes texts; /* a struct cell with its text, for each cell whose column has a title */
        size_t *row_starts; /* in `texts` */
        size_t n_row_starts;
        size_t last_start;  /* of the cell just added */
        bool last_is_shown; /* whether that one is in `texts` */
        struct bytes json;  /* an object for each row, with a newline after it */

        struct table *next; /* printed with this one */
        bool omits_titles, out_of_memory;
        size_t n_measured;                   /* rows that `longest` covers */
        unsigned longest[TABLE_MAX_COLUMNS]; /* the width of each column's widest text */
        bool is_filled[TABLE_MAX_COLUMNS];   /* whether any of its cells has a text that is not empty */
        unsigned widths[TABLE_MAX_COLUMNS];  /* as laid out; 0 for a column that is not shown */
        size_t n_columns;
        struct column columns[];
};

/* Saves time and memory in a long table: it is then filled for that format only. */
void table_keep_only(struct table *table, enum output_format format);
/* Cells that read as `text`. The value is null if it is NULL, or not finite. */
void table_text_as(struct table *table, const char *value, const char *text);
void table_double_as(struct table *table, double value, const char *text);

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

/* In a terminal's columns. */
unsigned text_width(const char *text);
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

/* stacks.c. The texts are users' own. */

#define MAX_BARE_MODULES 4

/* For the stacks of one explanation. It may be all zeros. */
struct stack_style {
        const struct stack_frame *shared; /* the outer frames to leave out */
        /* Gets the first modules whose frames were shown without a name or a line. */
        const char *bare_modules[MAX_BARE_MODULES];
};

/* The outer frames that all of its places with a whole stack have. */
const struct stack_frame *stacks_shared_by_all(const struct explanation *explanation);
/* A frame's caller, beyond any in pmud's own libraries. */
const struct stack_frame *stack_next_shown(const struct stack_frame *frame);
/* Its function, or "libz.so.1+0x5a10". */
char *frame_name(const struct stack_frame *frame, char *buffer, size_t size);
/* "recv < look_up (session.c:88) < handle (server.c:140)", with `most` of the program's frames. "" for NULL.
 */
char *stack_describe(const struct stack_frame *stack, unsigned most, struct stack_style *style, char *buffer,
                     size_t size);
void table_stack(struct table *table, const struct stack_frame *stack);

/* places.c */

/* "on table_lock, which thread flusher (812) released"; "" if it has only a stack. It holds users' text. */
char *place_describe(const struct place *place, const struct row *row, char *buffer, size_t size);
/* A cell with the places of one cause, or with PMUD_CAUSE_NONE of all. */
void table_places(struct table *table, const struct place *places, size_t n_places, enum pmud_cause only,
                  const struct named_counter *counter);

/* The last columns of a place, which table_place_details() fills. */
/* clang-format off */
#define PLACE_DETAIL_COLUMNS                                                        \
        { "late" }, { "call" }, { "object" }, { "in_fault" }, { "waker" }, \
        { "other_wakers" }, { "rival" }, { "cgroup" }, { "stack" }
/* clang-format on */
void table_place_details(struct table *table, const struct place *place);

/* explanations.c */

/* A new TABLE_RECORD with one of the worst spans, as --json has it. */
struct table *span_record(const struct explanation *explanation, const struct worst_span *span,
                          uint64_t now_ns);

/* explanation_text.c and causes.c */

#define TEXT_SIZE 4096
#define PROSE_WIDTH 100
#define NOTABLE_NS NS_PER_MS /* a smaller loss in all gets no advice */

/* One row while it is put into words. */
struct writer {
        const struct row *row;
        const struct explanation *explanation;
        struct explanation_style *style;
        FILE *out;
        enum pmud_cause causes[PMUD_CAUSES]; /* the leading one first */
        size_t n_causes;
        struct stack_style stacks;
};

/* Writes escaped text, folded at spaces unless `width` is 0. Lines after the first are indented. */
void write_folded(FILE *out, unsigned width, unsigned indent, const char *format, ...) PRINTF(4, 5);

/* A line that is folded only for a terminal, and a paragraph that always is. */
#define write_line(writer, indent, ...) \
        write_folded((writer)->out, (writer)->style->width, indent, __VA_ARGS__)
#define write_prose(writer, indent, ...)                                                             \
        write_folded((writer)->out, MIN((writer)->style->width ?: PROSE_WIDTH, PROSE_WIDTH), indent, \
                     __VA_ARGS__)

void causes_write(struct writer *writer);

/* advice.c. Each returns `buffer`, which may hold users' text. */

/* What the counters measured in some of that cause's spans, such as "240 faults each (typical: 0)". */
char *advice_evidence(const struct explanation *explanation, enum pmud_cause cause, const struct cause *total,
                      char *buffer, size_t size);
/* A few sentences on what to try. `example` is the cause's worst span, or NULL. */
char *advice_next_step(const struct writer *writer, enum pmud_cause cause, const struct worst_span *example,
                       char *buffer, size_t size);
/* How to get the stacks of a row that nobody asked them for. */
char *advice_on_stacks(const struct row *row, char *buffer, size_t size);
