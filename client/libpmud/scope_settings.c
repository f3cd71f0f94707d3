/* The variables that configure scopes. One that has been removed from the environment keeps its last value.
 */
#include <limits.h>
#include <sys/param.h>

#include "base/program.h"
#include "base/text.h"
#include "client/libpmud/scope.h"

#define DEFAULT_TIMEOUT_FOR_NAMED_MS 85

struct settings pmud_scope_settings = { .events = "auto", .socket = PMUD_DEFAULT_SOCKET };

static void take_setting(char *value, size_t size, const char *variable)
{
        const char *found = secure_getenv(variable);

        if (found && found[0])
                text_copy(value, size, found);
}

/* A hash of our variables. It calls no function, since each one would cost a forked child a page fault. */
static uint64_t hash_variables(void)
{
        uint64_t hash = TEXT_HASH_START;

        for (char **each = environ; each && *each; each++)
                if ((*each)[0] == 'P' && (*each)[1] == 'M' && (*each)[2] == 'U' && (*each)[3] == 'D')
                        hash = text_hash(hash, *each);
        return hash;
}

/* Only the daemon can parse a list. A miss here gives the rings, and a false match a table that is not read.
 */
static bool may_be_recorded(const char *events)
{
        static const char words[][17] = { "auto", "task-clock", "context-switches",
                                          "cs",   "faults",     "interrupts" };

        for (unsigned i = 0; i < ARRAY_SIZE(words); i++)
                if (strcasestr(events, words[i]))
                        return true;
        return false;
}

/* It also runs when the library is loaded, since servers such as nginx clear their environment later. */
__attribute__((constructor)) void pmud_scope_read_settings(void)
{
        struct settings *settings = &pmud_scope_settings;
        static char timeout[24];
        static uint64_t last_hash;
        uint64_t hash = hash_variables();

        if (hash == last_hash)
                return;
        last_hash = hash;
        if (!settings->label[0])
                text_copy(settings->label, sizeof(settings->label), pmud_program_name());
        take_setting(settings->label, sizeof(settings->label), "PMUD_LABEL");
        take_setting(settings->socket, sizeof(settings->socket), "PMUD_SOCKET");
        take_setting(settings->events, sizeof(settings->events), "PMUD_EVENTS");
        take_setting(timeout, sizeof(timeout), "PMUD_TIMEOUT_MS");

        settings->events_are_named = strcmp(settings->events, "auto") != 0;
        settings->wants_entries = may_be_recorded(settings->events);
        settings->timeout_ms = MIN(strtoul(timeout, NULL, 10), (unsigned)INT_MAX)
                                       ?: settings->events_are_named * DEFAULT_TIMEOUT_FOR_NAMED_MS;
}
