#include <string.h>

#include "base/machine/words.h"
#include "events/tables/file_members.h"

static uint64_t sieve_bit(const char *key)
{
        return UINT64_C(1) << (key[0] ? (unsigned)(key[0] + 7 * key[1]) + 3 * strlen(key) : 0) % 64;
}

static void add_member(struct members *members, struct member member)
{
        if (members->count == MEMBERS_MAX) {
                members->overflow = true;
                return;
        }
        members->items[members->count++] = member;
        members->sieve |= sieve_bit(member.key);
}

void members_add(struct members *members, json_object *object)
{
        if (!json_object_is_type(object, json_type_object))
                return;

        struct json_object_iterator at = json_object_iter_begin(object), end = json_object_iter_end(object);
        for (; !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
                json_object *value = json_object_iter_peek_value(&at);
                const char *text = json_object_get_string(value);

                if (json_object_is_type(value, json_type_boolean))
                        text = json_object_get_boolean(value) ? "1" : "0";
                if (text)
                        add_member(members, (struct member){ json_object_iter_peek_name(&at), text });
        }
}

static char *skip_blanks(char *at)
{
        while (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r')
                at++;
        return at;
}

/* Passes over a string and the blanks round it. Returns its closing quote, or NULL. */
static char *scan_string(char **at, const char **string)
{
        char *open = skip_blanks(*at);

        if (*open != '"')
                return NULL;

        char *close = open + 1 + strcspn(open + 1, "\"\\");
        if (*close != '"')
                return NULL;
        *string = open + 1;
        *at = skip_blanks(close + 1);
        return close;
}

char *members_scan(struct members *members, char *text)
{
        char *ends[MEMBERS_MAX][2], *at = text;
        struct member found[MEMBERS_MAX];
        size_t count = 0;

        if (*at != '{')
                return NULL;
        do {
                if (count == MEMBERS_MAX)
                        return NULL;

                struct member *member = &found[count];
                at++;
                if (!(ends[count][0] = scan_string(&at, &member->key)) || *at++ != ':' ||
                    !(ends[count][1] = scan_string(&at, &member->text)))
                        return NULL;
                if (name_after(member->key, "Metric") || name_after(member->key, "ArchStdEvent"))
                        return NULL;
                member->read = false;
                count++;
        } while (*at == ',');
        if (*at != '}')
                return NULL;

        members->count = members->sieve = 0;
        members->overflow = false;
        /* Of a key that is given twice, the later holds in JSON. */
        while (count-- > 0) {
                *ends[count][0] = *ends[count][1] = '\0';
                add_member(members, found[count]);
        }
        return at + 1;
}

const char *members_text(struct members *members, const char *key)
{
        const char *text = NULL;

        if (!(members->sieve & sieve_bit(key)))
                return NULL;
        for (struct member *member = members->items; member < members->items + members->count; member++)
                if (strcmp(member->key, key) == 0) {
                        member->read = true;
                        text = text ?: member->text;
                }
        return text && (*text > ' ' || text[strspn(text, BLANKS)]) ? text : NULL;
}
