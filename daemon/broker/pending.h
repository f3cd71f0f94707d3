/*
 * From a request to a grant. The daemon's capability skips the kernel's own check of who may count whom, so
 * the counters are opened first and handed over only when the same process, still running the same program,
 * answers a fresh challenge with an fd attached. A setuid program can be made to write, but not to send an
 * fd.
 */
#pragma once

#include "daemon/broker/lease.h"

#define CHALLENGE_SIZE 16

struct pending {
        struct lease *lease; /* a command has one too, until the answer */
        bool command;
        bool dry_run; /* its events are tried on the daemon's own thread, so as to disturb nobody */
        uint8_t challenge[CHALLENGE_SIZE];
        char *events, *label; /* as they were asked for */

        int own_page, shared_page;
        int parts[PMUD_MAX_EVENTS][N_GROUPS];
};

int pending_make(struct pending **ret, struct broker *broker, const struct caller *caller,
                 const Pmud__Wire__Open *open, struct pmud_error *error);
/* Frees what has not been granted. */
void pending_free(struct pending *pending);

/*
 * Checks the answer that `request` holds. The grant's fds go to `reply`, which is its arena too. A lease that
 * cannot tell its thread's exec is tied to `ties`.
 */
int pending_accept(struct pending *pending, struct frame *request, const ProtobufCBinaryData *answer,
                   struct ties *ties, Pmud__Wire__Grant *grant, struct frame *reply,
                   struct pmud_error *error);

/*
 * What an open for that thread (0: one that may run anywhere) would get. The method and a note go to
 * `reply`.
 */
int pending_dry_run(struct broker *broker, const struct caller *caller, pid_t tid, const char *events,
                    Pmud__Wire__Reply *reply, struct frame *arena, struct pmud_error *error);
