/* A table's cells, each with a JSON value and a text, and printing it. layout.c lays out the text. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/output/internal.h"

struct table *table_new(enum table_shape shape, const struct column *columns, size_t n_columns)
{
        size_t size = n_columns * sizeof(*columns);
        struct table *table = n_columns <= TABLE_MAX_COLUMNS ? malloc(sizeof(*table) + size) : NULL;

        if (table) {
                *table = (struct table){ .shape = shape,
                                         .skips_json = shape == TABLE_FITTED,
                                         .n_columns = n_columns };
                memcpy(table->columns, columns, size);
        }
        return table;
}

void table_keep_only(struct table *table, enum output_format format)
{
        if (!table)
                return;
        table->skips_text = format == OUTPUT_JSON;
        table->skips_json = format != OUTPUT_JSON;
}

static void clear_cells(struct table *table)
{
        table->n_rows = table->at = table->n_row_starts = table->n_measured = 0;
        table->texts.size = table->json.size = 0;
        table->last_is_shown = false;
        memset(table->longest, 0, sizeof(table->longest));
        memset(table->is_filled, 0, sizeof(table->is_filled));
}

void table_freep(struct table **table)
{
        if (!*table)
                return;
        free((*table)->texts.data);
        free((*table)->row_starts);
        free((*table)->json.data);
        free(take_pointer(table));
}

static bool failed(const struct table *table)
{
        return !table || table->out_of_memory || table->texts.has_failed || table->json.has_failed;
}

size_t table_rows(const struct table *table)
{
        return table ? table->n_rows : 0;
}

/* Whether the next cell has a text, and a JSON value. */
static bool wants_text(const struct table *table)
{
        return !failed(table) && !table->skips_text && table->columns[table->at].title;
}

static bool wants_json(const struct table *table)
{
        return !failed(table) && !table->skips_json && table->columns[table->at].key;
}

/* Starts the JSON of the next cell, and returns where its value goes. NULL if it has none. */
static struct bytes *begin_value(struct table *table)
{
        if (!wants_json(table))
                return NULL;

        struct bytes *json = &table->json;
        bytes_add(json, json->size == 0 || json->data[json->size - 1] == '\n' ? "{" : ",", 1);
        json_add_string(json, table->columns[table->at].key);
        bytes_add_text(json, ":");
        return json;
}

static void add_value(struct table *table, const char *value)
{
        if (begin_value(table))
                bytes_add_text(&table->json, value);
}

static struct cell *last_cell(const struct table *table)
{
        return (struct cell *)(table->texts.data + table->last_start);
}

/* Escapes the rest of a cell's text into `end`, which has `room` bytes. Returns the new end. */
static char *put_escaped(const struct table *table, const char *text, char *end, size_t room)
{
        /* Without a UTF-8 locale, ncurses would spell out each byte above ASCII and overrun the line. */
        bool only_ascii = table->shape == TABLE_FITTED && MB_CUR_MAX == 1;

        for (pmud_text_escape(text, end, room); *end; end++)
                if (only_ascii && (unsigned char)*end >= 0x80)
                        *end = '?';
        return end;
}

/* Adds a text, which may be NULL, in place of all that follows `last_start`. */
static void put_text(struct table *table, const char *text, bool is_bold)
{
        struct bytes *texts = &table->texts;
        const char *rest = text ?: "-";
        size_t most = sizeof(struct cell) + 4 * strlen(rest) + 1;

        if (most > texts->room - table->last_start && !bytes_grow(texts, most))
                return;

        char *start = (char *)(last_cell(table) + 1), *end = start;
        while (is_plain_ascii(*rest))
                *end++ = *rest++;
        *end = '\0';
        if (*rest)
                end = put_escaped(table, rest, end, 4 * strlen(rest) + 1);

        size_t width = *rest ? text_width(start) : (size_t)(end - start);
        *last_cell(table) =
                (struct cell){ MIN(end - start, UINT8_MAX), MIN(width, UINT8_MAX), !text, is_bold };
        texts->size = (size_t)(end + 1 - texts->data);
}

/* Completes the next cell, whose JSON has been added. */
static void end_cell(struct table *table, const char *text)
{
        if (failed(table))
                return;
        table->last_is_shown = wants_text(table);
        table->last_start = table->texts.size;
        if (table->at == 0 && !table->skips_text) {
                if (APPEND(table->row_starts, table->n_row_starts))
                        table->row_starts[table->n_rows] = table->last_start;
                else
                        table->out_of_memory = true;
        }
        if (table->last_is_shown)
                put_text(table, text, false);
        if (++table->at < table->n_columns || failed(table))
                return;
        table->at = 0;
        table->n_rows++;
        if (!table->skips_json)
                bytes_add_text(&table->json,
                               table->json.size == 0 || table->json.data[table->json.size - 1] == '\n'
                                       ? "{}\n"
                                       : "}\n");
}

void table_null(struct table *table)
{
        add_value(table, "null");
        end_cell(table, NULL);
}

void table_shown_as(struct table *table, const char *format, ...)
{
        CLEANUP(freep) char *text = NULL;
        va_list arguments;

        if (failed(table) || !table->last_is_shown)
                return;
        va_start(arguments, format);
        if (vasprintf(&text, format, arguments) < 0)
                text = NULL;
        va_end(arguments);
        if (text)
                put_text(table, text, last_cell(table)->is_bold);
        else
                table->out_of_memory = true;
}

void table_bold(struct table *table)
{
        if (!failed(table) && table->last_is_shown)
                last_cell(table)->is_bold = true;
}

void table_text_as(struct table *table, const char *value, const char *text)
{
        if (!value)
                add_value(table, "null");
        else if (begin_value(table))
                json_add_string(&table->json, value);
        end_cell(table, text);
}

void table_text(struct table *table, const char *text)
{
        table_text_as(table, text, text);
}

void table_end_row(struct table *table)
{
        while (!failed(table) && table->at != 0)
                table_text_as(table, NULL, "");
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
        else if (table)
                table->out_of_memory = true;
}

static void add_uint(struct table *table, uint64_t value, const char *text)
{
        if (wants_json(table))
                add_value(table, format_digits(value).text);
        end_cell(table, text);
}

void table_uint(struct table *table, uint64_t value)
{
        add_uint(table, value, wants_text(table) ? format_digits(value).text : NULL);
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
        if (value != 0)
                table_uint(table, value);
        else
                table_text_as(table, NULL, "");
}

void table_double_as(struct table *table, double value, const char *text)
{
        if (!isfinite(value))
                add_value(table, "null");
        else if (begin_value(table))
                json_add_double(&table->json, value);
        end_cell(table, text);
}

void table_double(struct table *table, double value)
{
        table_double_as(table, value, NULL);
        if (isfinite(value))
                table_shown_as(table, "%g", value);
}

void table_bool(struct table *table, bool value)
{
        add_value(table, value ? "true" : "false");
        end_cell(table, value ? "yes" : "no");
}

void table_uid(struct table *table, bool known, uid_t uid)
{
        if (known)
                add_uint(table, uid, wants_text(table) ? format_user(uid).text : NULL);
        else
                table_null(table);
}

void table_time(struct table *table, uint64_t realtime_ns)
{
        if (realtime_ns != 0)
                add_uint(table, realtime_ns, wants_text(table) ? format_time(realtime_ns).text : NULL);
        else
                table_null(table);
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
        add_uint(table, count, wants_text(table) ? format_count(count).text : NULL);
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
        if (!known)
                table_null(table);
        else if (counter->scale == 1)
                add_uint(table, value, wants_text(table) ? format_value(counter, value).text : NULL);
        else
                table_double_as(table, (double)value * counter->scale,
                                wants_text(table) ? format_value(counter, value).text : NULL);
}

void table_rate(struct table *table, double per_second, const char *unit)
{
        table_double_as(table, per_second, isfinite(per_second) ? format_rate(per_second, unit).text : NULL);
}

void table_metric(struct table *table, const struct metric_row *row)
{
        double value = metric_row_value(row);
        char note[sizeof(row->metric->why->message)];

        table_text(table, row->metric->name);
        table_double_as(table, value, format_metric(row).text);
        table_text(table, metric_row_modes(row));
        if (!*metric_row_explain(row, note, sizeof(note)) && row->passes > 1)
                snprintf(note, sizeof(note), "from the counts of %u runs", row->passes);
        table_text_as(table, unless_empty(note), note);
        table_text(table, row->metric->unit);
        table_text(table, isnan(value) ? "unavailable" : "whole");
        table_null(table);
}

void table_texts(struct table *table, char *const *texts, size_t n_texts)
{
        struct bytes *json = begin_value(table), joined = { 0 };

        for (size_t i = 0; i < n_texts; i++) {
                bytes_add_text(&joined, texts[i]);
                bytes_add(&joined, i + 1 < n_texts ? "," : "", 1);
                if (json) {
                        bytes_add(json, i == 0 ? "[" : ",", 1);
                        json_add_string(json, texts[i]);
                }
        }
        if (json)
                bytes_add_text(json, n_texts == 0 ? "[]" : "]");
        if (joined.has_failed && table)
                table->out_of_memory = true;
        end_cell(table, joined.data);
        free(joined.data);
}

/* Adds the rows of a table, and of those that are chained to it, to an open array. */
static void add_rows(struct bytes *json, const struct table *table)
{
        for (; table; table = table->next) {
                const char *row = table->json.data, *end;

                for (size_t i = 0; i < table->n_rows; i++, row = end + 1) {
                        end = rawmemchr(row, '\n');
                        bytes_add_text(json, json->size > 0 && json->data[json->size - 1] == '[' ? "" : ",");
                        bytes_add(json, row, (size_t)(end - row));
                }
        }
}

/* Adds a record's object, or the array of any other table. */
static void add_whole(struct bytes *json, const struct table *table)
{
        if (table->shape != TABLE_RECORD) {
                bytes_add_text(json, "[");
                add_rows(json, table);
                bytes_add_text(json, "]");
        } else if (table->n_rows == 0)
                bytes_add_text(json, "{}");
        else
                bytes_add(json, table->json.data,
                          (size_t)((char *)rawmemchr(table->json.data, '\n') - table->json.data));
}

void table_nest(struct table *table, const struct table *other)
{
        if (table && failed(other))
                table->out_of_memory = true;
        else if (begin_value(table))
                add_whole(&table->json, other);
        end_cell(table, NULL);
}

void table_chain(struct table *table, struct table *other)
{
        if (table)
                table->next = other;
        if (table && failed(other))
                table->out_of_memory = true;
}

/* Writes the rows without a copy of them, which could be large. `*separator` comes before each. */
static void write_rows(const struct table *table, const char **separator, FILE *out)
{
        const char *row = table->json.data, *end;

        for (size_t i = 0; i < table->n_rows; i++, row = end + 1) {
                end = rawmemchr(row, '\n');
                fputs(*separator, out);
                fwrite(row, 1, (size_t)(end - row), out);
                *separator = ",";
        }
}

static bool print_as_json(const struct table *table, FILE *out)
{
        const char *separator = "";
        struct bytes whole = { 0 };

        if (table->shape == TABLE_LIST && !isatty(fileno(out))) {
                fputc('[', out);
                for (; table; table = table->next)
                        write_rows(table, &separator, out);
                fputs("]\n", out);
        } else if (table->shape == TABLE_LIST) {
                add_whole(&whole, table);
                bytes_add_text(&whole, "\n");
                if (!whole.has_failed)
                        json_write_indented(whole.data, whole.size, out);
                free(whole.data);
        } else
                for (; table; table = table->next) {
                        if (table->shape == TABLE_RECORD && isatty(fileno(out)))
                                json_write_indented(table->json.data, table->json.size, out);
                        else if (table->n_rows > 0)
                                fwrite(table->json.data, 1, table->json.size, out);
                }
        return !whole.has_failed;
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
                        done &= !failed(table);
                }
                clear_cells(table);
        }
        return output_flush(output->out, error) ?: done ? 0 : pmud_fail_memory(error);
}
