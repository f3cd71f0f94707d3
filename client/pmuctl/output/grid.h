/*
 * A table that fits any width: names are cut first, then the least needed columns go. A number is never
 * cut. Cells are added from left to right, and what finds no memory is left out.
 */
#pragma once

#include <stdbool.h>

#include "base/util.h"

#define GRID_MAX_COLUMNS 24
#define GRID_MAX_WIDTH 400
#define GRID_LINE_SIZE (4 * GRID_MAX_WIDTH + 1)

struct grid_column {
        const char *title;
        bool name;     /* set to the left, and may be cut; else set to the right */
        unsigned rank; /* the column with the highest rank is dropped first */
        enum {
                CUT_END,
                CUT_MIDDLE, /* for names that often differ only at their ends */
                CUT_NEVER,
        } cut;
};

struct grid {
        const struct grid_column *columns;
        size_t n_columns;
        char **cells;
        size_t n_cells;
        bool out_of_memory;
        unsigned widths[GRID_MAX_COLUMNS]; /* 0: not shown */
};

#define GRID(column_array) ((struct grid){ .columns = (column_array), .n_columns = ARRAY_SIZE(column_array) })

/* Adds a cell, which may hold any bytes. A column whose cells are all empty is not shown. */
void grid_add(struct grid *grid, const char *format, ...) PRINTF(2, 3);
void grid_add_unless_0(struct grid *grid, uint64_t number);
void grid_clear(struct grid *grid);

/* Counts the rows and the titles, which are line 0. A grid without rows has no lines. */
size_t grid_lines(const struct grid *grid);
void grid_fit(struct grid *grid, unsigned width);
/* After grid_fit. Returns `buffer`. */
char *grid_line(const struct grid *grid, size_t line, char buffer[GRID_LINE_SIZE]);
