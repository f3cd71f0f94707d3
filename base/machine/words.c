/* Matches names, and parses numbers and lists of terms. */
#include <fnmatch.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#include "base/machine/words.h"
#include "base/util.h"

const char *name_after(const char *name, const char *prefix)
{
        for (; *prefix; name++, prefix++)
                if (name_fold(*name) != name_fold(*prefix))
                        return NULL;
        return name;
}

bool name_fold_copy(char *buffer, size_t size, const char *text, size_t length)
{
        buffer[0] = '\0';
        if (length >= size)
                return false;
        for (size_t i = 0; i < length; i++)
                buffer[i] = (char)name_fold(text[i]);
        buffer[length] = '\0';
        return true;
}

/* The literal start decides most cases. fnmatch() alone would be too slow for a server's tables. */
static bool pattern_matches(const char *pattern, size_t length, const char *name)
{
        char folded_pattern[NAME_MAX + 1], folded[NAME_MAX + 1];

        for (; length && *pattern != '*' && *pattern != '?' && *pattern != '[' && *pattern != '\\'; length--)
                if (name_fold(*pattern++) != name_fold(*name++))
                        return false;
        if (length == 0)
                return !*name;
        return name_fold_copy(folded_pattern, sizeof(folded_pattern), pattern, length) &&
               name_fold_copy(folded, sizeof(folded), name, strlen(name)) &&
               fnmatch(folded_pattern, folded, 0) == 0;
}

bool name_matches(const char *patterns, const char *name)
{
        for (;;) {
                size_t length = strcspn(patterns, "|");

                if (pattern_matches(patterns, length, name))
                        return true;
                if (!patterns[length])
                        return false;
                patterns += length + 1;
        }
}

char *word_trim(char *text)
{
        char *end = text + strlen(text);

        while (end > text && strchr(BLANKS, end[-1]))
                *--end = '\0';
        return text + strspn(text, BLANKS);
}

static int read_digits(const char *text, const char *digits, unsigned base, uint64_t *value)
{
        uint64_t total = 0;

        if (!*text || text[strspn(text, digits)])
                return -EINVAL;
        for (; *text; text++) {
                unsigned digit = *text <= '9' ? *text - '0' : name_fold(*text) - 'a' + 10;

                if (__builtin_mul_overflow(total, base, &total) ||
                    __builtin_add_overflow(total, digit, &total))
                        return -ERANGE;
        }
        *value = total;
        return 0;
}

int word_to_hex(const char *text, uint64_t *value)
{
        return read_digits(name_after(text, "0x") ?: text, HEX_DIGITS, 16, value);
}

int word_to_number(const char *text, uint64_t *value)
{
        return name_after(text, "0x") ? word_to_hex(text, value) : read_digits(text, DIGITS, 10, value);
}

int word_to_double(const char *text, double *value, char **end)
{
        locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);

        if (!plain)
                return -ENOMEM;
        *value = strtod_l(text, end, plain);
        freelocale(plain);
        return 0;
}

int word_to_scale(const char *text, double *value, const char **rest)
{
        double scale;
        char *end;

        if (word_to_double(text, &scale, &end) < 0)
                return -ENOMEM;
        if (end == text || (*end && !rest) || !isfinite(scale) || scale <= 0)
                return -EINVAL;
        if (rest)
                *rest = end;
        *value = scale;
        return 0;
}

/* Ends the term at `*text` and moves on to the next one, or to NULL. */
static char *cut_term(char **text)
{
        char *start = *text, *at = start, quote = 0;

        for (; *at && (quote || *at != ','); at++)
                if (*at == quote)
                        quote = 0;
                else if (!quote && (*at == '\'' || *at == '"'))
                        quote = *at;
        *text = *at ? at + 1 : NULL;
        *at = '\0';
        return word_trim(start);
}

static char *unquote(char *value)
{
        size_t length = strlen(value);

        if (length < 2 || (*value != '\'' && *value != '"') || value[length - 1] != *value)
                return value;
        value[length - 1] = '\0';
        return value + 1;
}

int terms_split(char *text, struct terms *terms, const char **bad)
{
        terms->count = 0;
        while (text) {
                char *name = cut_term(&text), *value = strchr(name, '=');

                *bad = name;
                if (!*name && !text)
                        break;
                if (terms->count == TERMS_MAX)
                        return -E2BIG;
                if (value) {
                        *value = '\0';
                        value = unquote(word_trim(value + 1));
                }
                if (!*word_trim(name) || (value && !*value))
                        return -EINVAL;
                terms->items[terms->count++] = (struct term){ name, value };
        }
        return 0;
}
