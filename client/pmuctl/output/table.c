#include <inttypes.h>
#include <json.h>
#include <libsmartcols.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/output/format.h"
#include "client/pmuctl/output/table.h"

#define ESCAPED_SIZE(text) (4 * strlen(text) + 1)

struct cell {
        json_object *value;
        char *text; /* escaped, so that it cannot steer a terminal; NULL for null */
};

struct table {
        enum table_shape shape;
        const struct column *columns;
        size_t n_columns;
        struct cell *cells;
        size_t n_cells;
        struct table *next; /* printed with this one */
        bool titled, out_of_memory;
};

struct table *table_new(enum table_shape shape, const struct column *columns, size_t n_columns)
{
        struct table *table = malloc(sizeof(*table));

        if (table)
                *table = (struct table){ .shape = shape, .columns = columns, .n_columns = n_columns };
        return table;
}

static void clear_cells(struct table *table)
{
        for (size_t i = 0; i < table->n_cells; i++) {
                json_object_put(table->cells[i].value);
                free(table->cells[i].text);
        }
        table->n_cells = 0;
}

void table_freep(struct table **table)
{
        if (!*table)
                return;
        clear_cells(*table);
        free((*table)->cells);
        free(take_pointer(table));
}

size_t table_rows(const struct table *table)
{
        return table ? table->n_cells / table->n_columns : 0;
}

static const struct cell *cell_at(const struct table *table, size_t row, size_t column)
{
        return &table->cells[row * table->n_columns + column];
}

static bool failed(const struct table *table)
{
        return !table || table->out_of_memory;
}

void table_null(struct table *table)
{
        if (!failed(table))
                table->out_of_memory = !APPEND(table->cells, table->n_cells);
}

/* Takes `value`, which is NULL if it could not be made. */
static void add_value(struct table *table, json_object *value)
{
        table_null(table);
        if (failed(table))
                json_object_put(value);
        else if (value)
                table->cells[table->n_cells - 1].value = value;
        else
                table->out_of_memory = true;
}

void table_shown_as(struct table *table, const char *format, ...)
{
        CLEANUP(freep) char *text = NULL;
        va_list arguments;

        if (failed(table) || table->n_cells == 0)
                return;
        va_start(arguments, format);
        if (vasprintf(&text, format, arguments) < 0)
                text = NULL;
        va_end(arguments);

        struct cell *cell = &table->cells[table->n_cells - 1];
        free(cell->text);
        cell->text = text ? malloc(ESCAPED_SIZE(text)) : NULL;
        if (cell->text)
                pmud_text_escape(text, cell->text, ESCAPED_SIZE(text));
        else
                table->out_of_memory = true;
}

/* JSON is UTF-8, so other bytes are spelled out as they are in text. */
static json_object *new_string(const char *text)
{
        CLEANUP(freep) char *valid = malloc(ESCAPED_SIZE(text));
        char *end = valid;

        if (!valid)
                return NULL;
        while (*text) {
                uint32_t character;
                size_t length = pmud_text_decode(text, &character);

                if (length > 0)
                        end = mempcpy(end, text, length);
                else
                        end += snprintf(end, 5, "\\x%02x", (unsigned char)*text);
                text += length ?: 1;
        }
        return json_object_new_string_len(valid, (int)(end - valid));
}

/* Takes both, and gives the array back unless something is missing. */
static json_object *append(json_object *array, json_object *item)
{
        if (array && item && json_object_array_add(array, item) == 0)
                return array;
        json_object_put(item);
        json_object_put(array);
        return NULL;
}

static json_object *new_row(const struct table *table, size_t row)
{
        json_object *object = json_object_new_object();

        for (size_t i = 0; object && i < table->n_columns; i++) {
                json_object *value = cell_at(table, row, i)->value;

                if (!table->columns[i].key)
                        continue;
                if (json_object_object_add(object, table->columns[i].key, json_object_get(value)) < 0) {
                        json_object_put(value);
                        json_object_put(take_pointer(&object));
                }
        }
        return object;
}

static json_object *new_rows(const struct table *table)
{
        json_object *array = json_object_new_array();

        for (; table; table = table->next)
                for (size_t row = 0; row < table_rows(table); row++)
                        array = append(array, new_row(table, row));
        return array;
}

void table_text(struct table *table, const char *text)
{
        if (!text) {
                table_null(table);
                return;
        }
        add_value(table, new_string(text));
        table_shown_as(table, "%s", text);
}

void table_end_row(struct table *table)
{
        while (!failed(table) && table->n_cells % table->n_columns != 0) {
                table_null(table);
                table_shown_as(table, "%s", "");
        }
}

void table_format(struct table *table, const char *format, ...)
{
        CLEANUP(freep) char *text = NULL;
        va_list arguments;

        va_start(arguments, format);
        if (vasprintf(&text, format, arguments) < 0)
                text = NULL;
        va_end(arguments);
        if (text)
                table_text(table, text);
        else
                add_value(table, NULL);
}

void table_uint(struct table *table, uint64_t value)
{
        add_value(table, json_object_new_uint64(value));
        table_shown_as(table, "%" PRIu64, value);
}

void table_uint_if(struct table *table, bool known, uint64_t value)
{
        if (known)
                table_uint(table, value);
        else
                table_null(table);
}

void table_double(struct table *table, double value)
{
        char text[32];

        if (!isfinite(value)) {
                table_null(table);
                return;
        }
        /* The fewest digits that read back as the same number. */
        for (int digits = 15; digits <= 17; digits++) {
                snprintf(text, sizeof(text), "%.*g", digits, value);
                if (strtod(text, NULL) == value)
                        break;
        }
        add_value(table, json_object_new_double_s(value, text));
        table_shown_as(table, "%g", value);
}

void table_bool(struct table *table, bool value)
{
        add_value(table, json_object_new_boolean(value));
        table_shown_as(table, "%s", value ? "yes" : "no");
}

void table_uid(struct table *table, bool known, uid_t uid)
{
        table_uint_if(table, known, uid);
        if (known)
                table_shown_as(table, "%s", format_user(uid).text);
}

void table_time(struct table *table, uint64_t realtime_ns)
{
        table_uint_if(table, realtime_ns != 0, realtime_ns);
        if (realtime_ns != 0)
                table_shown_as(table, "%s", format_time(realtime_ns).text);
}

void table_cpus(struct table *table, const struct cpus *cpus)
{
        char text[CPUS_TEXT_MAX];

        table_text(table, pmud_cpus_empty(cpus) ? NULL : pmud_cpus_format(cpus, text, sizeof(text)));
}

void table_hex(struct table *table, bool known, uint64_t value)
{
        if (known)
                table_format(table, "0x%" PRIx64, value);
        else
                table_null(table);
}

void table_count(struct table *table, uint64_t count)
{
        table_uint(table, count);
        table_shown_as(table, "%s", format_count(count).text);
}

void table_amount(struct table *table, bool known, const struct row *row)
{
        double scale = row->counter.scale, value = (double)row->count * scale;
        uint64_t exact = 0;
        bool integer = scale >= 1 && scale <= UINT32_MAX && scale == floor(scale) &&
                       !__builtin_mul_overflow(row->count, (uint64_t)scale, &exact);

        if (known && integer)
                table_count(table, exact);
        else
                table_double(table, known ? value : NAN);
        if (known && (!integer || row->counter.unit[0]))
                table_shown_as(table, "%s", format_quantity(value, row->counter.unit).text);
}

void table_value(struct table *table, bool known, const struct named_counter *counter, uint64_t value)
{
        if (!known || counter->scale == 1)
                table_uint_if(table, known, value);
        else
                table_double(table, (double)value * counter->scale);
        if (known)
                table_shown_as(table, "%s", format_value(counter, value).text);
}

void table_rate(struct table *table, double per_second, const char *unit)
{
        table_double(table, per_second);
        if (isfinite(per_second))
                table_shown_as(table, "%s", format_rate(per_second, unit).text);
}

void table_texts(struct table *table, char *const *texts, size_t n_texts)
{
        json_object *array = json_object_new_array();

        for (size_t i = 0; i < n_texts; i++)
                array = append(array, new_string(texts[i]));
        add_value(table, array);
        for (size_t i = 0; i < n_texts && !failed(table); i++) {
                const char *so_far = table->cells[table->n_cells - 1].text;

                table_shown_as(table, "%s%s%s", so_far ?: "", so_far ? "," : "", texts[i]);
        }
}

void table_nest(struct table *table, const struct table *other)
{
        if (failed(other))
                add_value(table, NULL);
        else
                add_value(table, other->shape == TABLE_RECORD ? new_row(other, 0) : new_rows(other));
}

void table_chain(struct table *table, struct table *other)
{
        if (table)
                table->next = other;
        if (table && failed(other))
                table->out_of_memory = true;
}

/* Takes `value`. json-c leaves characters above ASCII as they are, also those that steer a terminal. */
static bool print_json(json_object *value, int flags, FILE *out)
{
        const char *text = NULL;

        if (value)
                text = json_object_to_json_string_ext(value, flags | JSON_C_TO_STRING_NOSLASHESCAPE);

        bool made = text != NULL;
        while (made && *text) {
                uint32_t character = 0;
                size_t length = pmud_text_decode(text, &character) ?: 1;
                char one[5] = "", shown[5];

                memcpy(one, text, length);
                if (character >= 0x7f && pmud_text_escape(one, shown, sizeof(shown))[0] == '\\')
                        fprintf(out, "\\u%04" PRIx32, character);
                else
                        fputs(one, out);
                text += length;
        }
        fputc('\n', out);
        json_object_put(value);
        return made;
}

static bool print_as_json(const struct table *table, FILE *out)
{
        int whole = isatty(fileno(out)) ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : 0;

        if (table->shape == TABLE_LIST)
                return print_json(new_rows(table), whole, out);
        for (; table; table = table->next)
                for (size_t row = 0; row < table_rows(table); row++)
                        if (!print_json(new_row(table, row), table->shape == TABLE_RECORD ? whole : 0, out))
                                return false;
        return true;
}

static bool column_shown(const struct table *table, size_t column)
{
        if (!table->columns[column].title)
                return false;
        if ((table->columns[column].flags & COLUMN_DETAIL) && table->shape != TABLE_RECORD)
                return false;
        if (!(table->columns[column].flags & COLUMN_OPTIONAL))
                return true;
        for (size_t row = 0; row < table_rows(table); row++)
                if (cell_at(table, row, column)->text && cell_at(table, row, column)->text[0])
                        return true;
        return false;
}

static bool lay_out_record(const struct table *table, struct libscols_table *text)
{
        scols_table_enable_noheadings(text, true);
        scols_table_set_column_separator(text, " ");
        if (!scols_table_new_column(text, "", 0, SCOLS_FL_RIGHT) || !scols_table_new_column(text, "", 0, 0))
                return false;

        for (size_t i = 0; i < table->n_columns; i++) {
                char title[64];

                if (!column_shown(table, i) || !table->cells[i].text)
                        continue;
                snprintf(title, sizeof(title), "%s:", table->columns[i].title);
                struct libscols_line *line = scols_table_new_line(text, NULL);
                if (!line || scols_line_set_data(line, 0, title) < 0 ||
                    scols_line_set_data(line, 1, table->cells[i].text) < 0)
                        return false;
        }
        return true;
}

static bool lay_out_rows(const struct table *table, struct libscols_table *text, bool terminal)
{
        CLEANUP(freep) size_t *shown = calloc(table->n_columns, sizeof(*shown));
        size_t n_shown = 0;

        if (!shown)
                return false;
        scols_table_enable_noheadings(text, table->titled);
        scols_table_set_column_separator(text, "  ");

        for (size_t i = 0; i < table->n_columns; i++) {
                const struct column *column = &table->columns[i];
                bool wrap = terminal && (column->flags & COLUMN_WRAP);
                int flags = (column->flags & COLUMN_RIGHT ? SCOLS_FL_RIGHT : 0) | (wrap ? SCOLS_FL_WRAP : 0);

                if (!column_shown(table, i))
                        continue;
                if (wrap)
                        scols_table_set_termforce(text, SCOLS_TERMFORCE_AUTO);
                if (!scols_table_new_column(text, column->title, column->width, flags))
                        return false;
                shown[n_shown++] = i;
        }

        /* Each line is filled as it is made, since libsmartcols finds a line by walking from the first. */
        for (size_t row = 0; row < table_rows(table); row++) {
                struct libscols_line *line = scols_table_new_line(text, NULL);

                for (size_t i = 0; i < n_shown; i++)
                        if (!line ||
                            scols_line_set_data(line, i, cell_at(table, row, shown[i])->text ?: "-") < 0)
                                return false;
        }
        return true;
}

static bool print_as_text(struct table *table, FILE *out)
{
        if (table_rows(table) == 0)
                return true;

        struct libscols_table *text = scols_new_table();
        if (!text)
                return false;
        scols_table_set_stream(text, out);
        scols_table_enable_noencoding(text, true);
        scols_table_set_termforce(text, SCOLS_TERMFORCE_NEVER); /* a number is never cut to fit */

        bool done = table->shape == TABLE_RECORD ? lay_out_record(table, text)
                                                 : lay_out_rows(table, text, isatty(fileno(out)));
        done = done && scols_print_table(text) == 0;
        scols_unref_table(text);
        table->titled = table->shape == TABLE_STREAM;
        return done;
}

int table_print(struct table *table, const struct options *options, struct pmud_error *error)
{
        if (failed(table))
                return pmud_fail_memory(error);

        bool done = options->json ? print_as_json(table, options->out) : print_as_text(table, options->out);
        if (table->next && !options->json) {
                if (table_rows(table) > 0 && table_rows(table->next) > 0)
                        fputc('\n', options->out);
                done = done && print_as_text(table->next, options->out);
        }
        for (; table; table = take_pointer(&table->next))
                clear_cells(table);
        if (fflush(options->out) != 0 || ferror(options->out))
                return pmud_fail(error, -EIO, "system", "cannot write the report: %m");
        return done ? 0 : pmud_fail_memory(error);
}
