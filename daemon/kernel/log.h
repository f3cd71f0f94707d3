/* The daemon's log: the journal, with fields, when stderr is connected to it; else stderr. */
#pragma once

#include <sys/socket.h>
#include <syslog.h>

#include "base/util.h"

void log_open(int most_verbose);
void log_message(int priority, const char *format, ...) PRINTF(2, 3);

enum log_action {
        LOG_GRANT,
        LOG_REFUSAL,
        LOG_REVOCATION,
        N_LOG_ACTIONS,
};

/* Any of its text may come from a client, and is escaped. What is NULL or 0 is left out. */
struct log_entry {
        enum log_action action;
        uid_t uid;
        pid_t pid;
        uint64_t id;
        const char *kind, *label, *events, *reason, *message;
};

/* Rate-limited for each action and user, so that one user's flood does not hide another's entries. */
void log_action(const struct log_entry *entry);
