/* The words of sysfs and of event names: compared, and read as numbers, the same way in every locale. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define TERMS_MAX 32

/* Case does not matter in a name, and vendors write a unit mask after either '.' or ':'. */
static inline unsigned char name_fold(unsigned char c)
{
        if (c >= 'A' && c <= 'Z')
                return c - 'A' + 'a';
        return c == ':' ? '.' : c;
}

static inline int name_compare(const char *a, const char *b)
{
        while (*a && (*a == *b || name_fold(*a) == name_fold(*b)))
                a++, b++;
        return name_fold(*a) - name_fold(*b);
}

static inline bool name_is(const char *a, const char *b)
{
        return name_compare(a, b) == 0;
}

/* Copies a name in its folded form. False, and "", if it does not fit. */
bool name_fold_copy(char *buffer, size_t size, const char *text, size_t length);
/* What follows `prefix` in `name`, or NULL. */
const char *name_after(const char *name, const char *prefix);
/* Whether `name` fits one of the shell patterns in `patterns`, which are separated by '|'. */
bool name_matches(const char *patterns, const char *name);

/* Cuts white space from both ends, in place. */
char *word_trim(char *text);
/* -EINVAL if the text is not a number, -ERANGE if it needs more than 64 bits. */
int word_to_hex(const char *text, uint64_t *value);    /* with or without 0x */
int word_to_number(const char *text, uint64_t *value); /* decimal, or hex after 0x */
/* strtod(3) in the C locale. Returns 0 or -ENOMEM. */
int word_to_double(const char *text, double *value, char **end);
/* Parses a positive, finite factor. With `rest`, other text may follow it. */
int word_to_scale(const char *text, double *value, const char **rest);

struct term {
        const char *name;
        const char *value; /* NULL if it has none */
};

struct terms {
        struct term items[TERMS_MAX];
        size_t count;
};

/* Splits "event=0x3c, inv, name='a,b'" in place. -EINVAL or -E2BIG, with the offending place in `bad`. */
int terms_split(char *text, struct terms *terms, const char **bad);
