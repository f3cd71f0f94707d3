/*
 * One table, printed as text or as JSON. Cells are added from left to right, and a row ends with its last
 * column. Adding never fails: table_print reports a lack of memory, also for a table that is NULL.
 */
#pragma once

#include "base/cpus.h"
#include "client/pmuctl/options.h"
#include "client/report/report.h"

enum table_shape {
        TABLE_LIST,   /* JSON: an array of objects */
        TABLE_RECORD, /* one row. JSON: an object. Text: a line per column that is not null */
        TABLE_STREAM, /* printed many times. JSON: an object per line. Text: the titles only once */
};

enum {
        COLUMN_RIGHT = 1 << 0,
        COLUMN_WRAP = 1 << 1,     /* folded to fit a terminal */
        COLUMN_OPTIONAL = 1 << 2, /* left out of the text when it is null or empty in every row */
        COLUMN_DETAIL = 1 << 3,   /* in text, only a record shows it */
};

struct column {
        const char *key;   /* NULL: only in text */
        const char *title; /* NULL: only in JSON */
        unsigned flags;
        unsigned width; /* the least width, which keeps a stream's columns in line */
};

struct table;

struct table *table_new(enum table_shape shape, const struct column *columns, size_t n_columns);
#define TABLE(shape, columns) table_new(shape, columns, ARRAY_SIZE(columns))
void table_freep(struct table **table);

void table_null(struct table *table);
void table_text(struct table *table, const char *text); /* any bytes; NULL is null */
void table_format(struct table *table, const char *format, ...) PRINTF(2, 3);
void table_uint(struct table *table, uint64_t value);
void table_uint_if(struct table *table, bool known, uint64_t value);
void table_double(struct table *table, double value); /* null unless it is finite */
void table_bool(struct table *table, bool value);
void table_uid(struct table *table, bool known, uid_t uid);    /* in text, the user's name */
void table_time(struct table *table, uint64_t realtime_ns);    /* in text, local time; 0 is null */
void table_count(struct table *table, uint64_t count);         /* in text, with commas */
void table_cpus(struct table *table, const struct cpus *cpus); /* "0-3,8"; null for none */
/* "0x304", as a string, since JSON's numbers do not hold 64 bits. */
void table_hex(struct table *table, bool known, uint64_t value);
/* A row's count in its unit: a whole number, exact to 64 bits, wherever the scale allows. */
void table_amount(struct table *table, bool known, const struct row *row);
/* One raw value of a counter, in its unit. */
void table_value(struct table *table, bool known, const struct named_counter *counter, uint64_t value);
void table_rate(struct table *table, double per_second, const char *unit); /* null for NAN */
/* An array of strings; in text, with commas between them. */
void table_texts(struct table *table, char *const *texts, size_t n_texts);
/* In JSON, the other table's array, or a record's object; nothing in text. */
void table_nest(struct table *table, const struct table *other);

/* Has table_print print the other table too: in JSON as more rows of this one, and in text below it. */
void table_chain(struct table *table, struct table *other);

/* Leaves the rest of the row blank. */
void table_end_row(struct table *table);

/* Changes how the cell just added reads in text. */
void table_shown_as(struct table *table, const char *format, ...) PRINTF(2, 3);

size_t table_rows(const struct table *table);

/* Prints and flushes to options->out, and leaves the table empty. An empty list prints no titles. */
int table_print(struct table *table, const struct options *options, struct pmud_error *error);
