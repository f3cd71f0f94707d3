#include <inttypes.h>
#include <json.h>
#include <stdarg.h>

#include "base/text.h"
#include "client/report/codec.h"

#define EXACT_IN_DOUBLE (UINT64_C(1) << 53)

/* NOLINTNEXTLINE(misc-no-recursion): it is as deep as the format, whatever the file holds */
static void write_path(const struct slot *slot, char *path, size_t size)
{
        if (!slot->parent)
                return;
        write_path(slot->parent, path, size);
        if (slot->key)
                pmud_text_join(path, size, ".", "%s", slot->key);
        else
                pmud_text_join(path, size, "", "[%zu]", slot->index);
}

void slot_fail(const struct slot *slot, const char *format, ...)
{
        struct codec *codec = slot->codec;
        char text[256];
        va_list arguments;

        if (codec->has_failed)
                return;
        codec->has_failed = true;
        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        write_path(slot, codec->fault, sizeof(codec->fault));
        pmud_text_join(codec->fault, sizeof(codec->fault), " ", "%s", text);
}

void *slot_need(const struct slot *slot, void *pointer)
{
        if (!pointer && !slot->codec->has_failed)
                slot->codec->has_failed = slot->codec->lacks_memory = true;
        return pointer;
}

static bool is_written(const struct slot *slot)
{
        return !slot->codec->is_reading && !slot->codec->has_failed;
}

/* Takes `value`, for which NULL is null. */
static json_object *put(const struct slot *slot, json_object *value)
{
        json_object *parent = slot->parent->json;

        if (is_written(slot) &&
            (slot->key ? json_object_object_add_ex(parent, slot->key, value, JSON_C_OBJECT_KEY_IS_CONSTANT)
                       : json_object_array_add(parent, value)) == 0)
                return value;
        json_object_put(value);
        return slot_need(slot, NULL);
}

static json_object *put_new(const struct slot *slot, json_object *value)
{
        return put(slot, slot_need(slot, value));
}

static json_object *get(const struct slot *slot)
{
        json_object *value = NULL;

        if (!slot_is_read(slot))
                return NULL;
        if (!slot->key)
                return json_object_array_get_idx(slot->parent->json, slot->index);
        if (!json_object_object_get_ex(slot->parent->json, slot->key, &value))
                slot_fail(slot, "is missing");
        return value;
}

static json_object *get_as(const struct slot *slot, json_type type, const char *what)
{
        json_object *value = get(slot);

        if (json_object_is_type(value, type))
                return value;
        slot_fail(slot, "is not %s", what);
        return NULL;
}

bool code_if(struct slot slot, bool is_there)
{
        if (!is_written(&slot))
                return get(&slot) != NULL;
        if (!is_there)
                put(&slot, NULL);
        return is_there;
}

bool code_optional(struct slot slot, bool is_there)
{
        return slot_is_read(&slot) ? json_object_object_get_ex(slot.parent->json, slot.key, NULL) : is_there;
}

struct slot code_object(struct slot slot)
{
        slot.json = is_written(&slot) ? put_new(&slot, json_object_new_object())
                                      : get_as(&slot, json_type_object, "an object");
        return slot;
}

struct slot code_array(struct slot slot, size_t *count, size_t most)
{
        slot.json = is_written(&slot) ? put_new(&slot, json_object_new_array())
                                      : get_as(&slot, json_type_array, "an array");
        if (slot_is_read(&slot))
                *count = json_object_array_length(slot.json);
        if (*count > most)
                slot_fail(&slot, "has %zu items, and may have at most %zu", *count, most);
        if (slot.codec->has_failed)
                *count = 0;
        return slot;
}

struct slot code_tuple(struct slot slot, size_t count)
{
        size_t n = count;
        struct slot array = code_array(slot, &n, count);

        if (n != count)
                slot_fail(&array, "has %zu items, and needs %zu", n, count);
        return array;
}

void code_bool(struct slot slot, bool *value)
{
        if (is_written(&slot))
                put_new(&slot, json_object_new_boolean(*value));
        else if (get_as(&slot, json_type_boolean, "true or false"))
                *value = json_object_get_boolean(get(&slot));
}

static void read_whole_number(const struct slot *slot, uint64_t *value, uint64_t most)
{
        json_object *json = get(slot);
        bool is_good = false;
        uint64_t number = 0;

        if (json_object_is_type(json, json_type_int)) {
                /* json-c gives the greatest value for any that is beyond it. */
                number = json_object_get_uint64(json);
                is_good = json_object_get_int64(json) >= 0 && number < UINT64_MAX;
        } else if (json_object_is_type(json, json_type_string)) {
                const char *text = json_object_get_string(json);

                errno = 0;
                number = strtoull(text, NULL, 10);
                is_good = !errno && *text &&
                          strspn(text, "0123456789") == (size_t)json_object_get_string_len(json);
        } else if (json_object_is_type(json, json_type_double)) {
                /* Some tools write 1000000 as 1e+06. */
                double real = json_object_get_double(json);

                number = real >= 0 && real < (double)EXACT_IN_DOUBLE ? (uint64_t)real : 0;
                is_good = (double)number == real;
        }
        if (is_good && number <= most)
                *value = number;
        else
                slot_fail(slot, "is not a whole number from 0 to %" PRIu64, most);
}

void code_u64(struct slot slot, uint64_t *value)
{
        char digits[24];

        if (!is_written(&slot))
                read_whole_number(&slot, value, UINT64_MAX);
        else if (*value < EXACT_IN_DOUBLE)
                put_new(&slot, json_object_new_uint64(*value));
        else {
                snprintf(digits, sizeof(digits), "%" PRIu64, *value);
                put_new(&slot, json_object_new_string(digits));
        }
}

void code_u32(struct slot slot, uint32_t *value)
{
        uint64_t wide = *value;

        if (is_written(&slot))
                code_u64(slot, &wide);
        else
                read_whole_number(&slot, &wide, UINT32_MAX);
        if (slot_is_read(&slot))
                *value = (uint32_t)wide;
}

void code_double(struct slot slot, double *value, double least, double most)
{
        if (is_written(&slot)) {
                put_new(&slot, json_object_new_double(*value));
                return;
        }

        json_object *json = get(&slot);
        double number = json_object_get_double(json);
        /* json-c cuts an integer to 64 bits, and says nothing. */
        bool is_integer = json_object_is_type(json, json_type_int) && number > -0x1p63 && number < 0x1p64;

        if ((is_integer || json_object_is_type(json, json_type_double)) && number >= least && number <= most)
                *value = number;
        else
                slot_fail(&slot, "is not a number from %g to %g", least, most);
}

static void write_text(struct slot slot, const char *text)
{
        size_t length = strlen(text);
        CLEANUP(freep) char *other = slot_need(&slot, malloc(4 * length + 1));

        if (!other)
                return;
        if (strcmp(pmud_text_escape(text, other, 4 * length + 1), text) == 0) {
                put_new(&slot, json_object_new_string(text));
                return;
        }
        for (size_t i = 0; i < length; i++)
                snprintf(other + 2 * i, 3, "%02x", (unsigned char)text[i]);

        struct slot object = code_object(slot), hex = slot_at(&object, "hex");
        put_new(&hex, json_object_new_string(other));
}

static void read_text(struct slot slot, char *text, size_t size)
{
        bool is_hex = json_object_is_type(slot.json = get(&slot), json_type_object);
        struct slot string = is_hex ? slot_at(&slot, "hex") : slot;
        json_object *json = get_as(&string, json_type_string, "a string");

        if (!json)
                return;

        const char *from = json_object_get_string(json);
        size_t stored = (size_t)json_object_get_string_len(json), length = is_hex ? stored / 2 : stored;
        if (length >= size)
                slot_fail(&slot, "is longer than %zu bytes", size - 1);
        if (is_hex && strspn(from, "0123456789abcdefABCDEF") != 2 * length + 2 * (stored % 2))
                slot_fail(&string, "is not pairs of hexadecimal digits");
        if (slot.codec->has_failed)
                return;

        for (size_t i = 0; i < length; i++)
                text[i] = (char)(is_hex ? strtol((char[]){ from[2 * i], from[2 * i + 1], '\0' }, NULL, 16)
                                        : from[i]);
        text[length] = '\0';
        if (strlen(text) != length)
                slot_fail(&slot, "holds a NUL");
}

void code_text(struct slot slot, char *text, size_t size)
{
        if (is_written(&slot))
                write_text(slot, text);
        else
                read_text(slot, text, size);
}

unsigned code_word(struct slot slot, unsigned value, const char *(*name_of)(unsigned), unsigned count)
{
        char word[64] = "", known[192] = "";

        if (is_written(&slot)) {
                put_new(&slot, json_object_new_string(name_of(value)));
                return value;
        }
        read_text(slot, word, sizeof(word));
        for (unsigned i = 0; i < count; i++)
                if (strcmp(word, name_of(i)) == 0)
                        return i;
        for (unsigned i = 0; i < count; i++)
                pmud_text_join(known, sizeof(known), ", ", "%s", name_of(i));
        slot_fail(&slot, "is \"%s\", and this version knows only %s", word, known);
        return 0;
}
