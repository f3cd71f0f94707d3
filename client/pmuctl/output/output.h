/*
 * Renders reports and tables. Nothing in this folder asks the daemon or waits.
 *
 *   format.c            numbers, times and users as text; messages on stderr
 *   table.c             the table and its cells; layout.c makes text or Markdown of it, and json.c JSON
 *   losses.c            what a report lacks, in each format
 *   the others          one kind of report each, in the order of the sections below
 */
#pragma once

#include "base/cpus.h"
#include "client/report/packed.h"

enum output_format {
        OUTPUT_TEXT,
        OUTPUT_JSON,
        OUTPUT_CSV, /* the columns of `perf stat -x`; only for counts */
        OUTPUT_MARKDOWN,
};

struct output_options {
        FILE *out;
        enum output_format format;
        const char *separator; /* between the fields of CSV */

        bool histogram; /* regions: show the buckets too */
        bool merged;    /* regions: show how many threads each row adds up */
        /* Counts: the columns that every line has, whether or not this report has such rows. */
        bool per_thread, per_cpu, per_cgroup, repeated;
};

/* Writes one line on stderr, after "pmuctl: ", with control characters escaped. */
void say(const char *format, ...) PRINTF(1, 2);

/* In columns; 0 if `out` is not a terminal. */
unsigned terminal_width(FILE *out);

/* Values as people read them. The text is returned by value, to be used within one statement. */

struct formatted {
        char text[64];
};

/* "1,234,567" */
struct formatted format_count(uint64_t value);
/* "12.3 GB", "4.56 ms", "1.20 M", "17": three digits, with a prefix that suits the unit, which may be "". */
struct formatted format_quantity(double value, const char *unit);
/* The user's name, or the number where there is none. */
struct formatted format_user(uid_t uid);
/* A thread's name, which may hold any bytes; "" if it has ended or is hidden. */
struct formatted format_thread(uint32_t pid, uint32_t tid);

/*
 * Tables. Cells are added from left to right, and a row ends with its last column. Adding never fails:
 * table_print() reports a lack of memory. Every function takes NULL, as a table that could not be allocated.
 */

enum table_shape {
        TABLE_LIST,   /* JSON: an array of objects */
        TABLE_RECORD, /* one row. JSON: an object. Text: a line per column that is not null */
        TABLE_STREAM, /* one of a series. JSON: an object per line */
        TABLE_FITTED, /* text for table_fit(), in which every column is optional */
};

enum {
        COLUMN_RIGHT = 1 << 0,
        COLUMN_WRAP = 1 << 1,       /* folded to fit a terminal */
        COLUMN_OPTIONAL = 1 << 2,   /* left out of the text when it is null or empty in every row */
        COLUMN_DETAIL = 1 << 3,     /* in text, only a record shows it */
        COLUMN_CUT_END = 1 << 4,    /* table_fit() may shorten it */
        COLUMN_CUT_MIDDLE = 1 << 5, /* the same, for names that often differ only at their ends */
        COLUMN_CODE = 1 << 6,       /* users' text, which Markdown shows as code */
};

struct column {
        const char *key;   /* NULL: only in text */
        const char *title; /* NULL: only in JSON */
        unsigned flags;
        unsigned width; /* the least width, which keeps a stream's columns in line */
        unsigned rank;  /* table_fit() drops the column with the highest rank first */
};

/* The usual columns of a fitted table. */
/* clang-format off */
#define NAME_COLUMN(title, order) { NULL, title, COLUMN_CUT_END, .rank = (order) }
#define NUMBER_COLUMN(title, order) { NULL, title, COLUMN_RIGHT, .rank = (order) }
/* clang-format on */

struct table;

/* Copies the columns, but not their keys and titles. */
struct table *table_new(enum table_shape shape, const struct column *columns, size_t n_columns);
#define TABLE(shape, columns) table_new(shape, columns, ARRAY_SIZE(columns))
void table_freep(struct table **table);

void table_null(struct table *table);
void table_text(struct table *table, const char *text); /* any bytes; NULL is null */
void table_format(struct table *table, const char *format, ...) PRINTF(2, 3);
void table_uint(struct table *table, uint64_t value);
void table_uint_if(struct table *table, bool known, uint64_t value);
void table_unless_0(struct table *table, uint64_t value); /* 0 is null, and blank in text */
void table_double(struct table *table, double value);     /* null unless it is finite */
void table_bool(struct table *table, bool value);
void table_uid(struct table *table, bool known, uid_t uid);    /* in text, the user's name */
void table_time(struct table *table, uint64_t realtime_ns);    /* in text, local time; 0 is null */
void table_count(struct table *table, uint64_t count);         /* in text, with commas */
void table_cpus(struct table *table, const struct cpus *cpus); /* "0-3,8"; null for none */
/* "0x304", as a string, since JSON's numbers do not hold 64 bits. */
void table_hex(struct table *table, bool known, uint64_t value);
/* An array of strings; in text, with commas between them. */
void table_texts(struct table *table, char *const *texts, size_t n_texts);
/* In JSON, the other table's array, or a record's object; nothing in text. */
void table_nest(struct table *table, const struct table *other);
/* Leaves the rest of the row blank. */
void table_end_row(struct table *table);
/* Changes how the cell just added reads in text. */
void table_shown_as(struct table *table, const char *format, ...) PRINTF(2, 3);

size_t table_rows(const struct table *table);

/* Prints and flushes, and leaves the table empty. An empty list prints no titles. */
int table_print(struct table *table, const struct output_options *output, struct pmud_error *error);

#define TABLE_MAX_WIDTH 400
#define TABLE_LINE_SIZE (4 * TABLE_MAX_WIDTH + 1)

/* Lays a table out for that width: names are cut first, then columns are dropped. A number is never cut. */
void table_fit(struct table *table, unsigned width);
/* Counts the rows and the titles, which are line 0. A table without rows has no lines. */
size_t table_lines(const struct table *table);
/* One line of a table after table_fit(), without a newline. Returns `buffer`. */
char *table_line(const struct table *table, size_t line, char buffer[TABLE_LINE_SIZE]);
/* All its lines after table_fit(). False without memory. */
bool table_write_lines(const struct table *table, FILE *out);

#define LOSS_TEXT_SIZE 1024

/* "label (user name): what was lost; remedy". Returns `buffer`, which may hold users' text. */
char *loss_describe(const struct loss_note *loss, char buffer[LOSS_TEXT_SIZE]);
/* A stable word for a kind of unread regions or unplaced spans, such as "bad-name"; NULL for others. */
const char *loss_reason(enum loss kind);
/* Says on stderr what was lost, a line for each kind and program. */
void losses_say(const struct losses *lost);

/* Counts. One that misses a part of the time never reads as a total. */

/* As stat prints them. `time_ns` is how far into the run an interval of -I ends, or 0 for a whole run. */
int counts_print(const struct report *report, uint64_t time_ns, const struct output_options *output,
                 struct pmud_error *error);

struct feed_interval {
        enum feed_layout {
                FEED_BY_EVENT,  /* a row for each domain and event */
                FEED_BANDWIDTH, /* a row for each domain, with two events as reads and writes; only as text */
                FEED_METRICS,   /* only the rows of metrics */
        } layout;
        uint64_t opened_ns, time_ns; /* when the feed was opened, and when the interval ended */
        bool is_first;               /* only the first has titles */
};

/* As watch and bandwidth print them. */
int feed_print(const struct report *report, const struct feed_interval *interval,
               const struct output_options *output, struct pmud_error *error);

/* Regions. Both functions that print a report also say on stderr what it lacks. */

/* As pmuctl regions prints them. A `periodic` report is one of many, and its rows carry the time. */
int distributions_print(const struct report *report, bool periodic, const struct output_options *output,
                        struct pmud_error *error);

struct explanation_style {
        unsigned width;     /* of the terminal; 0 for none */
        bool is_window;     /* the report is one of many, each for one interval */
        bool in_full;       /* show more of the worst spans */
        const char *region; /* show only the regions of this name; NULL for all */
        uint64_t now_ns;
        bool lacks_pmu, has_one_cpu; /* of the machine, so that it gets no advice that it cannot follow */

        /* What has been said, and is not repeated. */
        uint32_t advised; /* a bit for each cause */
        bool said_no_stacks, said_no_symbols;
};

/* As pmuctl explain does. Returns EXIT_FAILURE if no region has the name, unless a later window may. */
int explanations_print(const struct report *report, struct explanation_style *style,
                       const struct output_options *output, struct pmud_error *error);
/* One row in words. `before` is the row written last, or NULL: rows of one program share a heading. */
void explanation_write(const struct row *row, const struct row *before, struct explanation_style *style,
                       FILE *out);

/* For both, `region` is the only name to write, or NULL for all. Both say on stderr what they leave out. */

/* The lines of --folded. Those of several reports add up. */
void folded_write(const struct report *report, const char *region, FILE *out);

/* The file of --trace, which takes any number of reports. */
struct trace {
        FILE *out;
        uint64_t origin_ns, now_ns, n_events;
        int error;
};

void trace_begin(struct trace *trace, FILE *out);
void trace_add(struct trace *trace, const struct report *report, const char *region);
/* Returns a negative errno if any event could not be written. */
int trace_end(struct trace *trace);

struct comparison;
struct saved_report;

/* A comparison of two reports, as a table, as JSON, or as Markdown for a pull request. */
int changes_print(const struct comparison *comparison, const struct saved_report *before,
                  const struct saved_report *after, const struct output_options *output,
                  struct pmud_error *error);

/* The tables of top. Each top_*() returns a new TABLE_FITTED. */

enum region_order {
        ORDER_BY_NAME,
        ORDER_BY_EXCESS,
        ORDER_BY_P999,
        ORDER_BY_MAX,
        ORDER_BY_COUNT,
        N_REGION_ORDERS,
};

struct region_choices {
        enum region_order order;
        bool first_event_only;
        char filter[64]; /* a part of a label, region, thread, service, event or cause, in either case */
};

/* One region, or one merge of regions: consecutive rows of the report. */
struct region_entry {
        size_t first, n_rows; /* the first is the row of its first counter */
        double weight;        /* what the chosen order sorts by */
        size_t line;          /* its first in a table of the whole list */
        bool matches;         /* the filter, which otherwise chooses among its events */
};

/* The regions that top shows, in its order. It starts as zeros. */
struct region_list {
        const struct report *report;
        struct region_entry *entries;
        size_t n_entries;
        size_t n_lines;    /* of a table of them all, with its titles */
        bool repeats_name; /* two of its regions have one name */
        struct region_choices choices;
};

static inline struct target region_list_target(const struct region_list *list, size_t entry)
{
        return report_row_target(list->report, list->entries[entry].first);
}

const char *region_order_name(enum region_order order);
/* Makes the list anew. It then points into the report. */
void region_list_fill(struct region_list *list, const struct report *report,
                      const struct region_choices *choices);
void region_list_clear(struct region_list *list);

/*
 * The titles, and of the list's other lines those from `first` up to `end`. `seconds` is the length of the
 * report's interval, or 0 for the spans so far.
 */
struct table *top_regions(const struct region_list *list, size_t first, size_t end, double seconds);
/* The largest places of the regions in the list. */
struct table *top_places(const struct region_list *list);
/* Cgroups whose first counter is the CPU time, the busiest first, named by their service or their path. */
struct table *top_services(const struct report *report, bool by_service);
/* A feed's rates. Until it has two samples, `has_delta` is false and a missing count is not a gap. */
struct table *top_rates(const struct report *report, bool has_delta);
struct table *top_metrics(const struct report *feed, const struct report *regions);
struct table *top_losses(const struct losses *lost);
/* A table of one cell, to stand in for one that cannot be filled. */
struct table *top_message(const char *title, const char *text);

/* Prometheus's text format. */

/* Starts a metric. `type` is "counter", "gauge" or "histogram". */
void prometheus_family(FILE *out, const char *name, const char *type, const char *help);
/* A whole metric that has one sample and no labels. */
void prometheus_figure(FILE *out, const char *name, const char *type, const char *help, uint64_t value);
/*
 * Makes `a="x",b="y"` from names and values in turn, up to a NULL name. Values may hold any bytes, and a
 * NULL value leaves its label out. The caller frees the result, which is NULL without memory.
 */
char *prometheus_labels(const char *name, ...) __attribute__((sentinel));
/* Arguments for that. To Prometheus an empty label is none, so each is left out where it does not apply. */
#define RUNS_IN_LABELS(target)                                           \
        "service", unless_empty((target)->runs_in.service), "container", \
                unless_empty((target)->runs_in.container), "pod_uid",    \
                unless_empty((target)->runs_in.pod_uid)

/* The totals and metrics of a feed, which has had `gaps` so far. */
void prometheus_write_feed(const struct report *report, uint64_t gaps, FILE *out);
/* The totals of cgroups: one series for each cgroup and event. */
void prometheus_write_cgroups(const struct report *report, FILE *out);
void prometheus_write_region_metrics(const struct report *report, FILE *out);

/*
 * Regions as histograms: one series per service, container, user, label, region, event and modes. That of a
 * first counter also has the slow spans, by cause. A series adds up the rows of reports, so it only rises,
 * and outlasts threads and resets. A set starts as zeros.
 */
struct series_set {
        struct series **series;
        size_t n_series;
        void *index;  /* of the series, for tsearch(3) */
        size_t bytes; /* that all series add to a scrape */
        uint64_t n_scrapes;
        uint64_t left_out, live_left_out; /* events that found no room: of ended regions, and of live ones */
        struct losses lost;               /* of all reports so far */
        struct losses unsaid;             /* the same, until the caller says and clears them */
};

/* Adds a report's spans and losses. It `is_live` if its regions will be in the next scrape's report too. */
void series_add(struct series_set *set, const struct report *report, bool is_live);
void series_add_losses(struct series_set *set, const struct losses *lost);
/* Writes a scrape: every series, and what was lost. */
void series_write(struct series_set *set, FILE *out);
void series_clear(struct series_set *set);
