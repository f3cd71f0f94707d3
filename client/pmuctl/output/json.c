/* The text of JSON: strings, numbers and indentation. */
#include <inttypes.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"
#include "client/report/pool.h"

#define FIRST_ROOM 256

bool bytes_grow(struct bytes *bytes, size_t more)
{
        size_t room = MAX(2 * bytes->room, bytes->size + more + FIRST_ROOM);
        char *data = bytes->has_failed ? NULL : realloc(bytes->data, room);

        bytes->has_failed = !data;
        if (!data)
                return false;
        prefer_huge_pages(data, room);
        *bytes = (struct bytes){ data, bytes->size, room };
        return true;
}

/* Adds the first character of `text`, and returns its length. */
static size_t add_character(struct bytes *json, const char *text)
{
        static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
        const char *found = strchr(special, *text);
        uint32_t character = 0;
        size_t length = pmud_text_decode(text, &character);
        char one[5] = "", shown[16];

        memcpy(one, text, length);
        if (found)
                snprintf(shown, sizeof(shown), "\\%c", letters[found - special]);
        else if (length == 0) /* JSON is UTF-8, so other bytes are spelled out as they are in text */
                snprintf(shown, sizeof(shown), "\\\\x%02x", (unsigned char)*text);
        else if (pmud_text_escape(one, shown, sizeof(shown))[0] == '\\')
                snprintf(shown, sizeof(shown), "\\u%04" PRIx32, character);
        bytes_add_text(json, shown);
        return length ?: 1;
}

void json_add_string(struct bytes *json, const char *text)
{
        bytes_add_text(json, "\"");
        while (*text) {
                size_t plain = 0;

                while (is_plain_ascii(text[plain]) && text[plain] != '"' && text[plain] != '\\')
                        plain++;
                bytes_add(json, text, plain);
                text += plain ?: add_character(json, text);
        }
        bytes_add_text(json, "\"");
}

void json_add_double(struct bytes *json, double value)
{
        char text[32];

        /* The fewest digits that read back as the same number. */
        for (int digits = 15; digits <= 17; digits++) {
                snprintf(text, sizeof(text), "%.*g", digits, value);
                if (strtod(text, NULL) == value)
                        break;
        }
        bytes_add_text(json, text);
}

void json_write_indented(const char *json, size_t size, FILE *out)
{
        bool in_string = false;
        int depth = 0;

        for (const char *at = json; at < json + size; at++) {
                if (!in_string && strchr("]}", *at))
                        fprintf(out, "\n%*s", 2 * --depth, "");
                fputc(*at, out);
                if (*at == '\\')
                        fputc(*++at, out);
                else if (*at == '"')
                        in_string = !in_string;
                else if (!in_string && *at == ':')
                        fputc(' ', out);
                else if (!in_string && strchr("[{,", *at)) {
                        depth += *at != ',';
                        if (!strchr("]}", at[1]))
                                fprintf(out, "\n%*s", 2 * depth, "");
                }
        }
}
