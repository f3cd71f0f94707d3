/* The command of a private instance. It starts as it would have without pmud, but for PMUD_SOCKET. */
#pragma once

#include <signal.h>
#include <sys/resource.h>

#include "base/error.h"

/* What the daemon changes for itself. */
struct inheritance {
        sigset_t blocked;
        struct sigaction broken_pipe, child;
        struct rlimit files, locked_memory;
};

void command_note_inheritance(struct inheritance *inheritance);
/* Returns its pid. A command that cannot be run says so, and exits as in a shell. */
pid_t command_start(char **command, const char *socket, const struct inheritance *inheritance,
                    struct pmud_error *error);
/* As a shell gives it, or -1 while it runs. */
int command_status(pid_t pid);
