/* Whether the scopes of one process record, and if not, why. */
#pragma once

#include <pmud.h>

struct scope_state {
        struct pmud_error verdict; /* a code of 0 with a reason other than "ok" is a drawback */
        char events[512];          /* what its threads have recorded, as far as the daemon shows it */
};

/*
 * Asks the daemon for the process's file or its refusal, and otherwise reads the file's header through /proc.
 * -ENODATA if no scope has run, and -EACCES if the caller may not look.
 */
int scope_state_read(struct scope_state *ret, const char *socket, uint32_t pid);
