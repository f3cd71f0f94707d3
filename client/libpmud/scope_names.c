/* The names of the process's scopes, in a hash table that only grows, so that it is read without a lock. */
#include <string.h>

#include "base/lock.h"
#include "base/text.h"
#include "client/libpmud/scope.h"

#define PLACES (2 * PMUD_MAX_SCOPES)
#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

static const char *names[PMUD_MAX_SCOPES + 1];
static uint16_t places[PLACES]; /* numbers; 0 where there is none */
static unsigned n_names;

/* Leaves the name's place in `*place`, or the free one that it would get. */
static unsigned find(const char *name, uint64_t hash, uint16_t **place)
{
        for (;; hash++) {
                *place = &places[hash % ARRAY_SIZE(places)];

                unsigned number = __atomic_load_n(*place, __ATOMIC_ACQUIRE);
                if (!number || strcmp(names[number], name) == 0)
                        return number;
        }
}

static unsigned add(const char *name, uint64_t hash)
{
        int saved_errno = errno;
        uint16_t *place;

        if (pmud_process_lock_is_mine())
                return 0;

        pmud_process_lock();
        unsigned number = find(name, hash, &place);
        /* The copy is made under the lock, or a scope in the program's malloc would come here without end. */
        if (!number && n_names < PMUD_MAX_SCOPES && (names[n_names + 1] = strdup(name))) {
                number = n_names + 1;
                PMUD_STORE(n_names, number);
                __atomic_store_n(place, number, __ATOMIC_RELEASE);
        }
        pmud_process_unlock();
        errno = saved_errno;
        return number;
}

unsigned pmud_scope_number(const char *name)
{
        size_t length = name ? strnlen(name, PMUD_MAX_NAME + 1) : 0;
        uint16_t *place;

        if (length == 0 || length > PMUD_MAX_NAME) {
                pmud_scope_note_bad_name("a scope's name is empty or has more than " TEXT(
                        PMUD_MAX_NAME) " bytes, so that scope records nothing; rename it");
                return 0;
        }

        uint64_t hash = text_hash(TEXT_HASH_START, name);
        unsigned number = find(name, hash, &place);
        if (number)
                return number;
        if (PMUD_LOAD(n_names) < PMUD_MAX_SCOPES)
                return add(name, hash);
        pmud_scope_note_bad_name("the process has used " TEXT(
                PMUD_MAX_SCOPES) " names for scopes, so new ones record nothing; "
                                 "use fewer names, and pass what varies to pmud_tag");
        return 0;
}

const char *pmud_scope_name(unsigned number)
{
        return names[number];
}
