/* Whether the scopes of one process record, and if not, why. */
#pragma once

#include "proto/region_file.h"

struct scope_state {
        struct pmud_error verdict; /* a code of 0 with a reason other than "ok" is a drawback */
        char events[512];          /* what its threads have recorded, as far as the daemon shows it */

        /* The rest is set only if the daemon shows the process's file. */
        bool has_file, events_are_named;
        bool by_recorder, by_rings; /* how any thread has had the events of the operating system */
        struct machine_costs costs;
        struct thread_verdict threads[REGION_FILE_VERDICTS]; /* with the viewer's thread ids, or 0 */
        size_t n_threads;
};

/*
 * Asks the daemon for the process's file or its refusal, and otherwise reads the file's header through /proc.
 * -ENODATA if no scope has run, and -EACCES if the caller may not look.
 */
int scope_state_read(struct scope_state *ret, const char *socket, uint32_t pid);
