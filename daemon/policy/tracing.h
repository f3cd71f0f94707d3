/*
 * Who may count a thread of another process without the right `other-processes`. The daemon's capability
 * skips the kernel's ptrace check, so this stands in for it, and refuses wherever it cannot tell what that
 * would say.
 */
#pragma once

#include "daemon/policy/policy.h"

enum {
        ID_REAL,
        ID_EFFECTIVE,
        ID_SAVED,
        ID_FILESYSTEM,
        N_IDS
};

struct credentials {
        uint32_t uids[N_IDS], gids[N_IDS];
        uint32_t *groups; /* in rising order, as the kernel keeps them */
        size_t n_groups;
        uint64_t capabilities; /* the permitted ones */
        bool dumpable;
        bool has_memory;       /* not a thread that is ending, or one of the kernel's */
        bool in_our_namespace; /* the daemon's user namespace */
        bool nested;           /* in a PID namespace below the daemon's */
        bool has_label, has_user_map;
        char label[256];    /* a security module's, or "" */
        char user_map[512]; /* all that tells the daemon one user namespace from another */
};

/* 0, -ESRCH, -EACCES, or -EOPNOTSUPP. `uid` is the user whom the caller's connection stands for. */
int tracing_check(uid_t uid, const struct credentials *caller, const struct credentials *target, pid_t pid,
                  struct pmud_error *error);
/* The same for a caller's own child, with which it may be in a container. */
bool tracing_allows_child(uid_t uid, const struct credentials *caller, const struct credentials *child);
int tracing_fail_nested(struct pmud_error *error);
