#include <string.h>

#include "client/report/scope_state.h"
#include "proto/scope_note.h"

#define BEFORE "/memfd:" SCOPE_NOTE_PREFIX
#define AFTER " (deleted)\n"

int scope_state_read(pid_t pid, struct pmud_error *ret)
{
        CLEANUP(freep) char *line = NULL;
        char path[32];
        size_t room = 0;

        snprintf(path, sizeof(path), "/proc/%d/maps", (int)pid);
        CLEANUP(fclosep) FILE *maps = fopen(path, "re");
        if (!maps)
                return -errno;

        while (getline(&line, &room, maps) > 0) {
                char *message = strstr(line, BEFORE), *end = message ? strstr(message, AFTER) : NULL;

                if (!end || end < message + strlen(BEFORE))
                        continue;
                *end = '\0';

                long code = strtol(message + strlen(BEFORE), &message, 10);
                message += strspn(message, " ");

                const char *reason = strsep(&message, " ");
                pmud_fail(ret, code < 0 && code > -4096 ? (int)code : 0, reason, "%s", message ?: "");
                return 0;
        }
        return -ENODATA;
}
