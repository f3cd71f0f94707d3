/* Gives each name of a scope its number, with no lock and no system call. */
#include "base/text.h"
#include "client/libpmud/scope.h"

#define HASH_PLACES (2 * PMUD_MAX_SCOPES)

/* The names outlast a fork, since the sites keep their numbers. */
static char names[N_NUMBERS][PMUD_MAX_NAME + 1];
static uint32_t places[HASH_PLACES]; /* a hash table of numbers that only grows; 0 where there is none */
static unsigned n_names, n_numbers;  /* the second counts spare ones too */
/* A number that this thread reserved for a name that another thread added first. */
static __thread unsigned spare_number __attribute__((tls_model("initial-exec")));

/* Writes the name under a number that no other thread knows yet. 0 if there is none left. */
static unsigned reserve_number(const char *name, size_t length)
{
        if (PMUD_LOAD(n_names) >= PMUD_MAX_SCOPES)
                return 0;

        unsigned number = __atomic_exchange_n(&spare_number, 0, __ATOMIC_RELAXED);
        if (!number && PMUD_LOAD(n_numbers) < N_NUMBERS)
                number = CALIBRATION_NUMBER + __atomic_add_fetch(&n_numbers, 1, __ATOMIC_RELAXED);
        if (number == 0 || number >= N_NUMBERS)
                return 0;
        memcpy(names[number], name, length + 1);
        return number;
}

unsigned pmud_scope_number(const char *name, enum unplaced *why)
{
        size_t length = name ? strnlen(name, PMUD_MAX_NAME + 1) : 0;

        *why = UNPLACED_BAD_NAME;
        if (length == 0 || length > PMUD_MAX_NAME)
                return 0;

        *why = UNPLACED_TOO_MANY_NAMES;
        for (uint64_t hash = text_hash(TEXT_HASH_START, name);; hash++) {
                uint32_t *place = &places[hash % HASH_PLACES],
                         found = __atomic_load_n(place, __ATOMIC_ACQUIRE);

                if (!found) {
                        unsigned number = reserve_number(name, length);

                        if (!number)
                                return 0;
                        if (__atomic_compare_exchange_n(place, &found, number, false, __ATOMIC_ACQ_REL,
                                                        __ATOMIC_ACQUIRE)) {
                                __atomic_fetch_add(&n_names, 1, __ATOMIC_RELAXED);
                                return number;
                        }
                        spare_number = number;
                }
                if (strcmp(names[found], name) == 0)
                        return found;
        }
}

const char *pmud_scope_name(unsigned number)
{
        return names[number];
}
