/*
 * A process's scopes say how they fare in the name of a memfd that it keeps mapped: "pmud-scopes CODE
 * REASON MESSAGE", the parts of a struct pmud_error. So /proc/PID/maps tells it, with no daemon, no fd and no
 * output of the library's.
 */
#pragma once

#define SCOPE_NOTE_PREFIX "pmud-scopes "
#define SCOPE_NOTE_MAX 249 /* the kernel's limit on the name */
