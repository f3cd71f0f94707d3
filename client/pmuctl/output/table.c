/* A table's cells, each with a JSON value and a text, and printing it. layout.c lays out the text. */
#include <inttypes.h>
#include <json.h>
#include <math.h>
#include <stdarg.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define ESCAPED_SIZE(text) (4 * strlen(text) + 1)

struct table *table_new(enum table_shape shape, const struct column *columns, size_t n_columns)
{
        size_t size = n_columns * sizeof(*columns);
        struct table *table = n_columns <= TABLE_MAX_COLUMNS ? malloc(sizeof(*table) + size) : NULL;

        if (table) {
                *table = (struct table){ .shape = shape, .n_columns = n_columns };
                memcpy(table->columns, columns, size);
        }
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

void table_bold(struct table *table)
{
        if (!failed(table) && table->n_cells > 0)
                table->cells[table->n_cells - 1].is_bold = true;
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

/* Takes both. Returns the array, or frees both and returns NULL if either is NULL or memory is short. */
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
                json_object *value = table_cell(table, row, i)->value;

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

void table_unless_0(struct table *table, uint64_t value)
{
        table_uint_if(table, value != 0, value);
        if (value == 0)
                table_shown_as(table, "%s", "");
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

void table_metric(struct table *table, const struct metric_row *row)
{
        double value = metric_row_value(row);
        char note[sizeof(row->metric->why->message)];

        table_text(table, row->metric->name);
        table_double(table, value);
        table_shown_as(table, "%s", format_metric(row).text);
        table_text(table, metric_row_modes(row));
        if (!*metric_row_explain(row, note, sizeof(note)) && row->passes > 1)
                snprintf(note, sizeof(note), "from the counts of %u runs", row->passes);
        table_text(table, unless_empty(note));
        table_shown_as(table, "%s", note);
        table_text(table, row->metric->unit);
        table_text(table, isnan(value) ? "unavailable" : "whole");
        table_null(table);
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

/* Takes `value`. Escapes the control characters above ASCII, which json-c leaves as they are. */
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

int table_print(struct table *table, const struct output_options *output, struct pmud_error *error)
{
        bool is_json = output->format == OUTPUT_JSON, has_written = false;

        if (failed(table))
                return pmud_fail_memory(error);

        bool done = !is_json || print_as_json(table, output->out);
        for (; table; table = take_pointer(&table->next)) {
                if (!is_json && table_rows(table) > 0) {
                        fputs(has_written ? "\n" : "", output->out);
                        (output->format == OUTPUT_MARKDOWN ? table_write_markdown
                                                           : table_write_text)(table, output->out);
                        has_written = true;
                }
                clear_cells(table);
        }
        return output_flush(output->out, error) ?: done ? 0 : pmud_fail_memory(error);
}
