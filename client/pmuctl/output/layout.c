/*
 * A table as text or as Markdown. Each column starts as wide as its longest cell. Where the whole is too
 * wide, table_print() folds the columns that allow it, and table_fit() cuts names and drops columns.
 */
#include <limits.h>
#include <sys/param.h>
#include <wchar.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define GAP 2
#define LEAST_FOLDED 12 /* no column is folded to less */
#define LONG_NAME 24    /* a name of rank 0 stays this long while a column of a rank above 3 can go */
#define MEDIUM_NAME 12  /* otherwise a name is cut to this before a column is dropped */
#define SHORT_NAME 5    /* and to this before one of rank 1 is */

size_t table_lines(const struct table *table)
{
        return table_rows(table) > 0 ? 1 + table_rows(table) : 0;
}

/* The text of each column in one line, or NULL. Each text of a row follows its flags. */
static void find_texts(const struct table *table, size_t line, const char *texts[TABLE_MAX_COLUMNS])
{
        size_t at = line == 0 ? 0 : table->row_starts[line - 1];

        for (size_t i = 0; i < table->n_columns; i++) {
                texts[i] = table->columns[i].title;
                if (line == 0 || !texts[i])
                        continue;

                const char *cell = table->texts.data + at;
                texts[i] = *cell & CELL_HAS_TEXT ? cell + 1 : NULL;
                at += strlen(cell + 1) + 2;
        }
}

/* Takes the start of `text` that fits a width of `most`. Returns its width, and sets its length in bytes. */
static unsigned measure(const char *text, unsigned most, int *length)
{
        unsigned width = 0;
        uint32_t character;
        size_t size;

        while (width < most && is_plain_ascii(text[width]))
                width++;
        for (*length = (int)width;
             text[*length] && (size = pmud_text_decode(text + *length, &character)) > 0;) {
                unsigned more = character < 0x80 ? 1 : (unsigned)abs(wcwidth((wchar_t)character));

                if (width + more > most)
                        break;
                width += more;
                *length += (int)size;
        }
        return width;
}

static unsigned width_of(const char *text)
{
        return measure(text, UINT_MAX, &(int){ 0 });
}

/* The end of `text` that fits a width of `most`. */
static const char *find_end(const char *text, unsigned most)
{
        unsigned width = width_of(text);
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
        const char *texts[TABLE_MAX_COLUMNS];

        while (table->n_measured < table->n_rows) {
                find_texts(table, ++table->n_measured, texts);
                for (size_t i = 0; i < table->n_columns; i++) {
                        unsigned width = texts[i] ? width_of(texts[i]) : strlen("-");

                        table->longest[i] = MAX(table->longest[i], width);
                        table->is_filled[i] |= texts[i] && texts[i][0];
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
                                MAX(MAX(column->width, table->longest[i]), width_of(column->title));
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

/* Without a UTF-8 locale, ncurses would spell out each byte above ASCII and overrun the line. */
static void keep_to_ascii(struct table *table)
{
        for (size_t i = table->n_measured < table->n_rows ? table->row_starts[table->n_measured] : SIZE_MAX;
             i < table->texts.size; i++)
                if ((unsigned char)table->texts.data[i] >= 0x80)
                        table->texts.data[i] = '?';
}

void table_fit(struct table *table, unsigned width)
{
        unsigned full[TABLE_MAX_COLUMNS];

        if (!table)
                return;
        if (MB_CUR_MAX == 1)
                keep_to_ascii(table);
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
 * Writes as much of `*text` as fits the column, and leaves in it what is folded onto the next line. `*blanks`
 * are the spaces still to be written, which wait for more text so that no line ends in spaces.
 */
static void write_cell(const struct column *column, unsigned room, const char **text, unsigned *blanks,
                       FILE *out)
{
        const char *start = *text, *tail = "";
        int length;
        unsigned width = measure(start, room, &length);
        bool is_cut = start[length] && !(column->flags & COLUMN_WRAP);

        *text = is_cut ? "" : start + length;
        if (is_cut) {
                tail = column->flags & COLUMN_CUT_MIDDLE ? find_end(start, (room - 1) / 2) : "";
                width = width_of(tail) + 1;
                width += measure(start, room - width, &length);
        }

        if (column->flags & COLUMN_RIGHT)
                *blanks += room - width;
        if (*start) {
                for (; *blanks > 0; --*blanks)
                        putc_unlocked(' ', out);
                for (int i = 0; i < length; i++)
                        putc_unlocked(start[i], out);
                if (is_cut)
                        fprintf(out, "~%s", tail);
        }
        *blanks += GAP + (column->flags & COLUMN_RIGHT ? 0 : room - width);
}

/* Writes no newline at its end, but may write some within a row that is folded. */
static void write_table_line(const struct table *table, size_t line, FILE *out)
{
        const char *texts[TABLE_MAX_COLUMNS];

        find_texts(table, line, texts);
        for (size_t i = 0; i < table->n_columns; i++)
                texts[i] = texts[i] ?: "-";
        for (;;) {
                unsigned blanks = 0;
                bool has_more = false;

                for (size_t i = 0; i < table->n_columns; i++)
                        if (table->widths[i] > 0) {
                                write_cell(&table->columns[i], table->widths[i], &texts[i], &blanks, out);
                                has_more |= texts[i][0] != '\0';
                        }
                if (!has_more)
                        return;
                fputc('\n', out);
        }
}

char *table_line(const struct table *table, size_t line, char buffer[TABLE_LINE_SIZE])
{
        FILE *out = fmemopen(buffer, TABLE_LINE_SIZE - 1, "w");

        buffer[0] = buffer[TABLE_LINE_SIZE - 1] = '\0';
        if (!out)
                return buffer;
        write_table_line(table, line, out);
        fclose(out);
        return buffer;
}

void table_write_lines(const struct table *table, FILE *out)
{
        for (size_t line = table && table->omits_titles; line < table_lines(table); line++) {
                write_table_line(table, line, out);
                putc_unlocked('\n', out);
        }
}

static void write_record(const struct table *table, FILE *out)
{
        const char *texts[TABLE_MAX_COLUMNS];
        int width = 0;

        find_texts(table, 1, texts);
        for (size_t i = 0; i < table->n_columns; i++)
                if (is_shown(table, i) && texts[i])
                        width = MAX(width, (int)strlen(table->columns[i].title));
        for (size_t i = 0; i < table->n_columns; i++)
                if (is_shown(table, i) && texts[i])
                        fprintf(out, "%*s: %s\n", width, table->columns[i].title, texts[i]);
}

void table_write_text(struct table *table, FILE *out)
{
        set_full_widths(table);
        if (table->shape == TABLE_RECORD) {
                write_record(table, out);
                return;
        }
        narrow(table, terminal_width(out) ?: UINT_MAX, 0);
        table_write_lines(table, out);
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
                const char *texts[TABLE_MAX_COLUMNS];

                find_texts(table, row + 1, texts);
                for (size_t i = 0; i < table->n_columns; i++) {
                        const char *bold = texts[i] && texts[i][-1] & CELL_IS_BOLD ? "**" : "";

                        if (table->widths[i] == 0)
                                continue;
                        fprintf(out, "| %s", bold);
                        write_markdown_cell(&table->columns[i], texts[i] ?: "-", out);
                        fprintf(out, "%s ", bold);
                }
                fputs("|\n", out);
        }
}
