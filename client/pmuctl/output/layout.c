/*
 * A table as text or as Markdown. Each column starts as wide as its longest cell. Where the whole is too
 * wide, table_print() folds the columns that allow it, and table_fit() cuts names and drops columns.
 */
#include <limits.h>
#include <sys/param.h>
#include <wchar.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define WRITE_SIZE 65536
#define GAP 2
#define LEAST_FOLDED 12 /* no column is folded to less */
#define LONG_NAME 24    /* a name of rank 0 stays this long while a column of a rank above 3 can go */
#define MEDIUM_NAME 12  /* otherwise a name is cut to this before a column is dropped */
#define SHORT_NAME 5    /* and to this before one of rank 1 is */

size_t table_lines(const struct table *table)
{
        return table_rows(table) > 0 ? 1 + table_rows(table) : 0;
}

/* One cell or title, as it is shown. */
struct shown {
        const char *text;
        size_t size;
        unsigned width;
        bool is_null, is_bold;
};

/* A column without a title gets a null cell. */
static void find_cells(const struct table *table, size_t line, struct shown cells[TABLE_MAX_COLUMNS])
{
        size_t at = line == 0 ? 0 : table->row_starts[line - 1];

        for (size_t i = 0; i < table->n_columns; i++) {
                const char *title = table->columns[i].title;

                if (!title || line == 0) {
                        cells[i] = title ? (struct shown){ title, strlen(title), text_width(title) }
                                         : (struct shown){ "", .is_null = true };
                        continue;
                }

                const struct cell *cell = (const struct cell *)(table->texts.data + at);
                const char *text = (const char *)(cell + 1);
                cells[i] = (struct shown){ text, cell->size < UINT8_MAX ? cell->size : strlen(text),
                                           cell->width < UINT8_MAX ? cell->width : text_width(text),
                                           cell->is_null, cell->is_bold };
                at += sizeof(*cell) + cells[i].size + 1;
        }
}

/* Takes the start of `text` that fits a width of `most`. Returns its width, and sets its length in bytes. */
static unsigned measure(const char *text, unsigned most, int *length)
{
        unsigned width = 0;
        uint32_t character;
        size_t size;

        for (*length = 0; text[*length] && (size = pmud_text_decode(text + *length, &character)) > 0;) {
                unsigned more = character < 0x80 ? 1 : (unsigned)abs(wcwidth((wchar_t)character));

                if (width + more > most)
                        break;
                width += more;
                *length += (int)size;
        }
        return width;
}

unsigned text_width(const char *text)
{
        return measure(text, UINT_MAX, &(int){ 0 });
}

/* The end of `text` that fits a width of `most`. */
static const char *find_end(const char *text, unsigned most)
{
        unsigned width = text_width(text);
        int length;

        if (width <= most)
                return text;
        /* A wide character may straddle the border. */
        if (measure(text, width - most, &length) < width - most)
                measure(text, width - most + 1, &length);
        return text + length;
}

static bool is_shown(const struct table *table, size_t column)
{
        unsigned flags = table->columns[column].flags;

        if (!table->columns[column].title || (flags & COLUMN_DETAIL && table->shape != TABLE_RECORD))
                return false;
        return table->is_filled[column] || (!(flags & COLUMN_OPTIONAL) && table->shape != TABLE_FITTED);
}

static void measure_new_rows(struct table *table)
{
        struct shown cells[TABLE_MAX_COLUMNS];

        while (table->n_measured < table->n_rows) {
                find_cells(table, ++table->n_measured, cells);
                for (size_t i = 0; i < table->n_columns; i++) {
                        table->longest[i] = MAX(table->longest[i], cells[i].width);
                        table->is_filled[i] |= !cells[i].is_null && cells[i].size > 0;
                }
        }
}

static void set_full_widths(struct table *table)
{
        measure_new_rows(table);
        for (size_t i = 0; i < table->n_columns; i++) {
                const struct column *column = &table->columns[i];

                table->widths[i] = 0;
                if (is_shown(table, i))
                        table->widths[i] =
                                MAX(MAX(column->width, table->longest[i]), text_width(column->title));
        }
}

static unsigned total_width(const struct table *table)
{
        unsigned total = 0;

        for (size_t i = 0; i < table->n_columns; i++)
                if (table->widths[i] > 0)
                        total += (total > 0 ? GAP : 0) + table->widths[i];
        return total;
}

/* How narrow a column may become, to save dropping one of the rank `next_to_drop`. */
static unsigned least_width(const struct column *column, unsigned next_to_drop)
{
        if (column->flags & COLUMN_WRAP)
                return LEAST_FOLDED;
        if (!(column->flags & (COLUMN_CUT_END | COLUMN_CUT_MIDDLE)))
                return UINT_MAX;
        if (column->rank == 0 && next_to_drop > 3)
                return LONG_NAME;
        return next_to_drop > 1 ? MEDIUM_NAME : SHORT_NAME;
}

/* Narrows the columns that allow it, the widest first. Returns whether the table then fits. */
static bool narrow(struct table *table, unsigned width, unsigned next_to_drop)
{
        for (unsigned total = total_width(table); total > width; total--) {
                unsigned *widest = NULL;

                for (size_t i = 0; i < table->n_columns; i++)
                        if (table->widths[i] > least_width(&table->columns[i], next_to_drop) &&
                            (!widest || table->widths[i] > *widest))
                                widest = &table->widths[i];
                if (!widest)
                        return false;
                --*widest;
        }
        return true;
}

void table_fit(struct table *table, unsigned width)
{
        unsigned full[TABLE_MAX_COLUMNS];

        if (!table)
                return;
        set_full_widths(table);
        memcpy(full, table->widths, sizeof(full));
        for (;;) {
                size_t next = 0;

                for (size_t i = 0; i < table->n_columns; i++)
                        if (full[i] > 0 &&
                            (!full[next] || table->columns[i].rank >= table->columns[next].rank))
                                next = i;
                if (narrow(table, MIN(width, TABLE_MAX_WIDTH), table->columns[next].rank))
                        return;
                full[next] = 0;
                memcpy(table->widths, full, sizeof(full));
        }
}

/*
 * Adds as much of the cell as fits the column, and leaves in it what is folded onto the next line. `*blanks`
 * are the spaces still to be added, which wait for more text so that no line ends in spaces.
 */
static void add_cell(const struct column *column, unsigned room, struct shown *cell, unsigned *blanks,
                     struct bytes *out)
{
        const char *start = cell->text, *tail = "";
        int length = (int)cell->size;
        unsigned width = cell->width <= room ? cell->width : measure(start, room, &length);
        bool is_cut = start[length] && !(column->flags & COLUMN_WRAP);

        *cell = is_cut ? (struct shown){ "" }
                       : (struct shown){ start + length, cell->size - length, cell->width - width };
        if (is_cut) {
                tail = column->flags & COLUMN_CUT_MIDDLE ? find_end(start, (room - 1) / 2) : "";
                width = text_width(tail) + 1;
                width += measure(start, room - width, &length);
        }

        if (column->flags & COLUMN_RIGHT)
                *blanks += room - width;
        if (*start && bytes_reserve(out, *blanks + length)) {
                char *end = out->data + out->size;

                memcpy((char *)memset(end, ' ', *blanks) + *blanks, start, length);
                out->size += *blanks + length;
                *blanks = 0;
        }
        if (is_cut) {
                bytes_add_text(out, "~");
                bytes_add_text(out, tail);
        }
        *blanks += GAP + (column->flags & COLUMN_RIGHT ? 0 : room - width);
}

/* Adds no newline at its end, but may add some within a row that is folded. */
static void add_line(const struct table *table, size_t line, struct bytes *out)
{
        struct shown cells[TABLE_MAX_COLUMNS];

        find_cells(table, line, cells);
        for (;;) {
                unsigned blanks = 0;
                bool has_more = false;

                for (size_t i = 0; i < table->n_columns; i++)
                        if (table->widths[i] > 0) {
                                add_cell(&table->columns[i], table->widths[i], &cells[i], &blanks, out);
                                has_more |= cells[i].size > 0;
                        }
                if (!has_more)
                        return;
                bytes_add_text(out, "\n");
        }
}

char *table_line(const struct table *table, size_t line, char buffer[TABLE_LINE_SIZE])
{
        struct bytes text = { 0 };

        add_line(table, line, &text);
        snprintf(buffer, TABLE_LINE_SIZE, "%.*s", (int)text.size, text.data ?: "");
        free(text.data);
        return buffer;
}

bool table_write_lines(const struct table *table, FILE *out)
{
        struct bytes text = { 0 };

        for (size_t line = table && table->omits_titles; line < table_lines(table); line++) {
                add_line(table, line, &text);
                bytes_add_text(&text, "\n");
                if (text.has_failed)
                        break;
                if (text.size >= WRITE_SIZE || line + 1 == table_lines(table)) {
                        fwrite(text.data, 1, text.size, out);
                        text.size = 0;
                }
        }
        free(text.data);
        return !text.has_failed;
}

static void write_record(const struct table *table, FILE *out)
{
        struct shown cells[TABLE_MAX_COLUMNS];
        int width = 0;

        find_cells(table, 1, cells);
        for (size_t i = 0; i < table->n_columns; i++)
                if (is_shown(table, i) && !cells[i].is_null)
                        width = MAX(width, (int)strlen(table->columns[i].title));
        for (size_t i = 0; i < table->n_columns; i++)
                if (is_shown(table, i) && !cells[i].is_null)
                        fprintf(out, "%*s: %s\n", width, table->columns[i].title, cells[i].text);
}

void table_write_text(struct table *table, FILE *out)
{
        set_full_widths(table);
        if (table->shape == TABLE_RECORD) {
                write_record(table, out);
                return;
        }
        narrow(table, terminal_width(out) ?: UINT_MAX, 0);
        table->out_of_memory |= !table_write_lines(table, out);
}

void markdown_write(const char *text, FILE *out)
{
        for (; *text; text++)
                if (strchr("\\`*_~[]<>&|$", *text))
                        fprintf(out, "&#%d;", *text);
                else
                        fputc(*text, out);
}

/* Users' text is shown as code, so that GitHub and its like make no link or mention of it. */
static void write_markdown_cell(const struct column *column, const char *text, FILE *out)
{
        if (!(column->flags & COLUMN_CODE) && strcmp(text, "~") == 0)
                fputs(text, out); /* one tilde is not markup */
        else if (!(column->flags & COLUMN_CODE))
                markdown_write(text, out);
        else if (strpbrk(text, "\\`|")) {
                fputs("<code>", out);
                markdown_write(text, out);
                fputs("</code>", out);
        } else if (*text)
                fprintf(out, "`%s`", text);
}

void table_write_markdown(struct table *table, FILE *out)
{
        set_full_widths(table);
        for (size_t i = 0; i < table->n_columns; i++)
                if (table->widths[i] > 0)
                        fprintf(out, "| %s ", table->columns[i].title);
        fputs("|\n", out);
        for (size_t i = 0; i < table->n_columns; i++)
                if (table->widths[i] > 0)
                        fputs(table->columns[i].flags & COLUMN_RIGHT ? "|--:" : "|---", out);
        fputs("|\n", out);

        for (size_t row = 0; row < table_rows(table); row++) {
                struct shown cells[TABLE_MAX_COLUMNS];

                find_cells(table, row + 1, cells);
                for (size_t i = 0; i < table->n_columns; i++) {
                        const char *bold = cells[i].is_bold ? "**" : "";

                        if (table->widths[i] == 0)
                                continue;
                        fprintf(out, "| %s", bold);
                        write_markdown_cell(&table->columns[i], cells[i].text, out);
                        fprintf(out, "%s ", bold);
                }
                fputs("|\n", out);
        }
}
