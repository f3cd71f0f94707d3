#include <stdarg.h>

#include "base/text.h"

size_t pmud_text_decode(const char *text, uint32_t *character)
{
        static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
        const unsigned char *bytes = (const unsigned char *)text;

        if (bytes[0] < 0x80) {
                *character = bytes[0];
                return bytes[0] ? 1 : 0;
        }
        if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
                return 0;

        size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
        uint32_t value = bytes[0] & (0x7f >> length);
        for (size_t i = 1; i < length; i++) {
                if ((bytes[i] & 0xc0) != 0x80)
                        return 0;
                value = value << 6 | (bytes[i] & 0x3f);
        }
        if (value < least[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
                return 0;
        *character = value;
        return length;
}

static bool printable(uint32_t c)
{
        return c >= 0x20 && !(c >= 0x7f && c <= 0x9f) && !(c >= 0x2028 && c <= 0x202e) &&
               !(c >= 0x2066 && c <= 0x2069);
}

char *pmud_text_escape(const char *text, char *buffer, size_t size)
{
        size_t used = 0;

        while (*text) {
                uint32_t character = 0;
                size_t length = pmud_text_decode(text, &character);
                bool plain = length > 0 && printable(character);

                if (used + (plain ? length : 4) >= size)
                        break;
                if (plain) {
                        memcpy(buffer + used, text, length);
                        used += length;
                        text += length;
                } else
                        used += snprintf(buffer + used, 5, "\\x%02x", (unsigned char)*text++);
        }
        buffer[used] = '\0';
        return buffer;
}

void pmud_text_join(char *buffer, size_t size, const char *separator, const char *format, ...)
{
        size_t used = strlen(buffer);
        va_list arguments;

        text_copy(buffer + used, size - used, used ? separator : "");
        used += strlen(buffer + used);
        va_start(arguments, format);
        vsnprintf(buffer + used, size - used, format, arguments);
        va_end(arguments);
}
