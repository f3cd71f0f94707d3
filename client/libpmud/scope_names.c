/* Gives each name of a scope its number, with no lock and no system call. */
#include "base/text.h"
#include "client/libpmud/scope.h"

#define N_CHAINS 512

/*
 * A hash table that only grows. A link is a number, or 0 at the end of a chain. The names outlast a fork,
 * since the sites keep their numbers. The first ones lie close to the start, so that a forked child that adds
 * one copies a single page.
 */
static struct {
        unsigned n_names, n_numbers; /* the second counts spare ones too */
        uint32_t chains[N_CHAINS];
        struct {
                uint32_t next;
                char text[PMUD_MAX_NAME + 1];
        } of_number[N_NUMBERS];
} names;
/* A number that this thread reserved for a name that another thread added first. */
static __thread unsigned spare_number __attribute__((tls_model("initial-exec")));

/* Writes the name under a number that no other thread knows yet. 0 if there is none left. */
static unsigned reserve_number(const char *name, size_t length)
{
        if (PMUD_LOAD(names.n_names) >= PMUD_MAX_SCOPES)
                return 0;

        unsigned number = __atomic_exchange_n(&spare_number, 0, __ATOMIC_RELAXED);
        if (!number && PMUD_LOAD(names.n_numbers) < N_NUMBERS)
                number = CALIBRATION_NUMBER + __atomic_add_fetch(&names.n_numbers, 1, __ATOMIC_RELAXED);
        if (number == 0 || number >= N_NUMBERS)
                return 0;
        memcpy(names.of_number[number].text, name, length + 1);
        return number;
}

unsigned pmud_scope_number(const char *name, enum unplaced *why)
{
        size_t length = name ? strnlen(name, PMUD_MAX_NAME + 1) : 0;

        *why = UNPLACED_BAD_NAME;
        if (length == 0 || length > PMUD_MAX_NAME)
                return 0;

        *why = UNPLACED_TOO_MANY_NAMES;
        for (uint32_t *link = &names.chains[text_hash(TEXT_HASH_START, name) % N_CHAINS];;) {
                uint32_t found = __atomic_load_n(link, __ATOMIC_ACQUIRE);

                if (!found) {
                        unsigned number = reserve_number(name, length);

                        if (!number)
                                return 0;
                        if (__atomic_compare_exchange_n(link, &found, number, false, __ATOMIC_ACQ_REL,
                                                        __ATOMIC_ACQUIRE)) {
                                __atomic_fetch_add(&names.n_names, 1, __ATOMIC_RELAXED);
                                return number;
                        }
                        spare_number = number;
                }
                if (strcmp(pmud_scope_name(found), name) == 0)
                        return found;
                link = &names.of_number[found].next;
        }
}

const char *pmud_scope_name(unsigned number)
{
        return names.of_number[number].text;
}
