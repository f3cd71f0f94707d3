/* The variables that configure scopes. One that has been removed from the environment keeps its last value.
 */
#include <limits.h>
#include <sys/param.h>

#include "base/program.h"
#include "base/text.h"
#include "client/libpmud/scope.h"

#define DEFAULT_TIMEOUT_FOR_NAMED_MS 85

struct settings pmud_scope_settings = { .events = "auto", .socket = PMUD_DEFAULT_SOCKET };

/* Returns whether the value has changed. A forked child that writes nothing shares its parent's page. */
static bool take_setting(char *value, size_t size, const char *variable)
{
        const char *found = secure_getenv(variable);

        if (!found || !found[0] || strncmp(value, found, size - 1) == 0)
                return false;
        text_copy(value, size, found);
        return true;
}

/* It also runs when the library is loaded, since servers such as nginx clear their environment later. */
__attribute__((constructor)) void pmud_scope_read_settings(void)
{
        struct settings *settings = &pmud_scope_settings;
        static char timeout[24];

        if (!settings->label[0])
                text_copy(settings->label, sizeof(settings->label), pmud_program_name());
        take_setting(settings->label, sizeof(settings->label), "PMUD_LABEL");
        take_setting(settings->socket, sizeof(settings->socket), "PMUD_SOCKET");

        bool has_new_events = take_setting(settings->events, sizeof(settings->events), "PMUD_EVENTS");
        if (!take_setting(timeout, sizeof(timeout), "PMUD_TIMEOUT_MS") && !has_new_events)
                return;
        settings->events_are_named = strcmp(settings->events, "auto") != 0;
        settings->timeout_ms = MIN(strtoul(timeout, NULL, 10), (unsigned)INT_MAX)
                                       ?: settings->events_are_named * DEFAULT_TIMEOUT_FOR_NAMED_MS;
}
