/* The members of one object of an event file, each as text. */
#pragma once

#include <json.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MEMBERS_MAX 64

/* The strings are borrowed. Of two members with one key, the earlier holds. */
struct members {
        struct member {
                const char *key, *text;
                bool read;
        } items[MEMBERS_MAX];
        size_t count;
        uint64_t sieve; /* a bit for each key's hash; most keys that are asked for are absent */
        bool overflow;
};

/* Adds those of a parsed object, which may be anything or NULL. A boolean becomes "0" or "1". */
void members_add(struct members *members, json_object *object);

/*
 * Reads the object that starts at `text` without json-c, if it is a plain event: only strings, no escapes,
 * and nothing of a metric or a reference. Ends its strings in place, and returns what follows it. For any
 * other text it returns NULL and changes nothing. json-c takes over 20 ms for a server's tables, which a
 * request would wait for.
 */
char *members_scan(struct members *members, char *text);

/* A member's text, or NULL if it is absent or blank. Marks it as read. */
const char *members_text(struct members *members, const char *key);
