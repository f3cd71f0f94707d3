/*
 * From a request to a grant, for a target that a thread names.
 *
 * The daemon's capability skips the kernel's own check of who may count whom. So the counters are opened
 * first and stay "pending", and are handed over only when the same process, still running the same program,
 * answers a fresh challenge with an fd attached. A setuid program can be made to write, but not to send an
 * fd.
 *
 * This file has the steps that all such targets share. Each kind adds its own, in a target_*.c.
 */
#pragma once

#include "daemon/kernel/perf.h"
#include "daemon/policy/plan.h"
#include "daemon/store/holding.h"

#define CHALLENGE_SIZE 16

struct pending {
        const struct target_steps *steps;
        struct holding *holding; /* NULL once it has been granted */
        struct leaders leaders;
        bool dry_run; /* the events are opened on the daemon's own thread, so as to disturb nobody */
        bool wants_premap, wants_line; /* as in the request */
        uint8_t challenge[CHALLENGE_SIZE];
        char *events; /* as they were asked for */

        /* For a running process: its thread's and the caller's folders in /proc, and a leader that sees an
         * exec. */
        int target_folder, caller_folder;
        struct leaders witness;

        int own_page, shared_page;            /* a lease page, writable and read-only */
        int parts[PMUD_MAX_EVENTS][N_GROUPS]; /* by group; but those of a sum of tracepoints from 0 on */
};

struct target_steps {
        enum target_kind kind;
        const struct holding_kind *holding_kind;
        unsigned flags; /* of pmud_options; if there are any, they replace the caller's */

        /* Whether there is room for the plan. NULL if the kernel is left to share the counters out. */
        int (*admit)(struct pending *pending, const struct caller *caller, const struct plan *plan,
                     struct pmud_error *error);
        /* Each group of counters gets a pinned leader. If not, they stand alone, and `adjust` says when they
         * run. */
        bool grouped;
        void (*adjust)(struct perf_event_attr *attr);
        /* Once the events are open and the holding is listed. May be NULL. */
        int (*prepare)(struct pending *pending, const struct plan *plan, struct pmud_error *error);
        /* After a right answer, which came with `*fd`. It adds to `reply` the fds that go before the
         * counters'. */
        int (*grant)(struct pending *pending, int *fd, struct ties *ties, Pmud__Wire__Grant *grant,
                     struct frame *reply, struct pmud_error *error);

        /*
         * For a thread that is not the caller's own; otherwise NULL. The first names it in the target before
         * any counter is opened, and the second comes before the answer is accepted.
         */
        int (*find)(struct pending *pending, const struct caller *caller, const Pmud__Wire__Open *open,
                    struct pmud_error *error);
        int (*confirm)(struct pending *pending, const struct caller *caller, struct pmud_error *error);
};

extern const struct target_steps thread_steps, command_steps;
extern const struct target_steps process_steps, lone_thread_steps;

/*
 * Where the kernel would sleep and `*helper` is NULL, this only makes a helper and returns -EINPROGRESS,
 * which is no refusal. Run the helper, and call again with it: all is then decided afresh.
 */
int pending_make(struct pending **ret, const struct target_steps *steps, struct broker *broker,
                 const struct caller *caller, const Pmud__Wire__Open *open, struct helper **helper,
                 struct pmud_error *error);
/* An empty one, for a kind whose request names no events. NULL without memory. */
struct pending *pending_new(const struct target_steps *steps, struct broker *broker,
                            const struct caller *caller);
/* Frees what has not been granted. */
void pending_free(struct pending *pending);

/*
 * Checks the answer that `request` holds. The grant's fds go to `reply`, which is its arena too. A lease that
 * cannot notice its thread's exec is added to `ties`, and so ends with the connection.
 */
int pending_accept(struct pending *pending, struct frame *request, const ProtobufCBinaryData *answer,
                   struct ties *ties, Pmud__Wire__Grant *grant, struct frame *reply,
                   struct pmud_error *error);

/* For a `grant` step, which must check that the thread is still the one that asked. */
static inline int pending_fail_thread_gone(struct pmud_error *error)
{
        return pmud_fail(error, -EACCES, "bad-answer",
                         "the thread has ended or called exec since it asked; ask again");
}

/*
 * What a lease for that thread (0: one that may run anywhere) would get. The method and a note go to `reply`.
 */
int pending_dry_run(const struct target_steps *steps, struct broker *broker, const struct caller *caller,
                    pid_t tid, const char *events, Pmud__Wire__Reply *reply, struct frame *arena,
                    struct pmud_error *error);
