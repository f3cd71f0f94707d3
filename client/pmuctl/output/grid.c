#include <inttypes.h>
#include <stdarg.h>
#include <sys/param.h>
#include <wchar.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/output/grid.h"

#define CELL_SIZE 512
#define GAP 2
#define LONG_NAME 24  /* a name of rank 0 stays this long while a column of a rank above 3 can go */
#define ROOMY_NAME 12 /* otherwise a name is cut to this before a column goes */
#define TIGHT_NAME 5  /* and to this before one of rank 1 does */

void grid_add(struct grid *grid, const char *format, ...)
{
        char text[CELL_SIZE], harmless[CELL_SIZE];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);

        /* Without a UTF-8 locale, ncurses would spell each such byte out and overrun the line. */
        pmud_text_escape(text, harmless, sizeof(harmless));
        for (char *c = harmless; *c && MB_CUR_MAX == 1; c++)
                if ((unsigned char)*c >= 0x80)
                        *c = '?';

        grid->out_of_memory = grid->out_of_memory || !APPEND(grid->cells, grid->n_cells);
        if (!grid->out_of_memory)
                grid->cells[grid->n_cells - 1] = strdup(harmless);
}

void grid_add_unless_0(struct grid *grid, uint64_t number)
{
        /* With a precision of 0, a 0 prints as nothing. */
        grid_add(grid, "%.0" PRIu64, number);
}

void grid_clear(struct grid *grid)
{
        while (grid->n_cells > 0)
                free(grid->cells[--grid->n_cells]);
        free(grid->cells);
        *grid = (struct grid){ .columns = grid->columns, .n_columns = grid->n_columns };
}

size_t grid_lines(const struct grid *grid)
{
        return grid->n_cells < grid->n_columns ? 0 : 1 + grid->n_cells / grid->n_columns;
}

static const char *cell(const struct grid *grid, size_t line, size_t column)
{
        if (line == 0)
                return grid->columns[column].title;
        return grid->cells[(line - 1) * grid->n_columns + column] ?: "?";
}

/* How wide the start of `text` is that fits into `most` places, and its length in bytes. */
static unsigned measure(const char *text, unsigned most, int *length)
{
        unsigned width = 0;
        uint32_t character;
        size_t size;

        for (*length = 0; text[*length] && (size = pmud_text_decode(text + *length, &character)) > 0;) {
                int places = wcwidth((wchar_t)character);

                if (width + (unsigned)abs(places) > most)
                        break;
                width += (unsigned)abs(places);
                *length += (int)size;
        }
        return width;
}

/* The end of `text` that fits into `most` places. */
static const char *find_end(const char *text, unsigned most)
{
        int length;
        unsigned width = measure(text, CELL_SIZE, &length);

        if (width <= most)
                return text;
        /* A wide character may straddle the border. */
        if (measure(text, width - most, &length) < width - most)
                measure(text, width - most + 1, &length);
        return text + length;
}

static unsigned total_width(const struct grid *grid)
{
        unsigned total = 0;

        for (size_t i = 0; i < grid->n_columns; i++)
                if (grid->widths[i] > 0)
                        total += (total > 0 ? GAP : 0) + grid->widths[i];
        return total;
}

static unsigned least_width(const struct grid_column *column, unsigned next_to_go)
{
        if (column->cut == CUT_NEVER)
                return CELL_SIZE;
        if (column->rank == 0 && next_to_go > 3)
                return LONG_NAME;
        return next_to_go > 1 ? ROOMY_NAME : TIGHT_NAME;
}

/* Cuts the widest names, as far as sparing a column of that rank is worth. Returns whether the grid then
 * fits. */
static bool cut_names(struct grid *grid, unsigned width, unsigned next_to_go)
{
        while (total_width(grid) > width) {
                unsigned *widest = NULL;

                for (size_t i = 0; i < grid->n_columns; i++)
                        if (grid->columns[i].name &&
                            grid->widths[i] > least_width(&grid->columns[i], next_to_go) &&
                            (!widest || grid->widths[i] > *widest))
                                widest = &grid->widths[i];
                if (!widest)
                        return false;
                --*widest;
        }
        return true;
}

void grid_fit(struct grid *grid, unsigned width)
{
        unsigned wanted[GRID_MAX_COLUMNS] = { 0 };
        int length;

        for (size_t i = 0; i < grid->n_columns; i++)
                for (size_t line = grid_lines(grid); line-- > 0;)
                        if (line > 0 || wanted[i] > 0) {
                                unsigned places = measure(cell(grid, line, i), CELL_SIZE, &length);

                                wanted[i] = MAX(wanted[i], places);
                        }

        for (;;) {
                size_t spare = 0;

                for (size_t i = 0; i < grid->n_columns; i++)
                        if (wanted[i] > 0 &&
                            (!wanted[spare] || grid->columns[i].rank >= grid->columns[spare].rank))
                                spare = i;
                memcpy(grid->widths, wanted, sizeof(wanted));
                if (cut_names(grid, MIN(width, GRID_MAX_WIDTH), grid->columns[spare].rank))
                        return;
                wanted[spare] = 0;
        }
}

char *grid_line(const struct grid *grid, size_t line, char buffer[GRID_LINE_SIZE])
{
        size_t end = 0;
        int blanks = 0;

        buffer[0] = '\0';
        for (size_t i = 0; i < grid->n_columns && end < GRID_LINE_SIZE; i++) {
                const char *text = cell(grid, line, i), *tail = "";
                unsigned room = grid->widths[i], width;
                bool cut;
                int length;

                if (room == 0)
                        continue;
                width = measure(text, room, &length);
                cut = text[length] != '\0';
                if (cut) {
                        tail = grid->columns[i].cut == CUT_MIDDLE ? find_end(text, (room - 1) / 2) : "";
                        width = measure(tail, room, &length) + 1;
                        width += measure(text, room - width, &length);
                }

                if (!grid->columns[i].name)
                        blanks += (int)(room - width);
                if (*text) {
                        end += (size_t)snprintf(buffer + end, GRID_LINE_SIZE - end, "%*s%.*s%s%s", blanks, "",
                                                length, text, cut ? "~" : "", tail);
                        blanks = 0;
                }
                blanks += GAP + (grid->columns[i].name ? (int)(room - width) : 0);
        }
        return buffer;
}
