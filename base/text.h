/* Users' text (labels, region names, event strings) on its way to a terminal, a log or a metric. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/util.h"

/* The length of the well-formed UTF-8 character at `text`, or 0 if there is none. */
size_t pmud_text_decode(const char *text, uint32_t *character);

/*
 * Copies `text` with control characters, direction overrides and bad UTF-8 written as \xNN, and returns
 * `buffer`. The result is one printable line, cut at a whole character if it does not fit.
 */
char *pmud_text_escape(const char *text, char *buffer, size_t size);

/* Adds to the text in `buffer` as much as fits, after `separator` unless the text is empty. */
void pmud_text_join(char *buffer, size_t size, const char *separator, const char *format, ...) PRINTF(4, 5);

/* Copies as much as fits, and ends it with a NUL. */
static inline void text_copy(char *to, size_t size, const char *from)
{
        size_t length = strnlen(from, size - 1);

        memcpy(to, from, length);
        to[length] = '\0';
}

#define TEXT_HASH_START UINT64_C(0xcbf29ce484222325)

/* Adds a text to a hash (FNV-1a). */
static inline uint64_t text_hash(uint64_t hash, const char *text)
{
        for (; *text; text++)
                hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
        return hash;
}
