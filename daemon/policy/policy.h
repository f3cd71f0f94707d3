/*
 * Who may do what, and how much: rights, quotas, and which processes a user may count. It does no I/O;
 * daemon/config.c reads pmud.conf.
 */
#pragma once

#include <sys/queue.h>
#include <sys/socket.h>

#include "base/cpus.h"
#include "base/error.h"

#define POLICY_PATH PMUD_SYSCONFDIR "/pmud.conf"

enum right {
        RIGHT_LEASE,
        RIGHT_KERNEL,
        RIGHT_FEEDS,
        RIGHT_CPU_FEEDS,
        RIGHT_ENERGY,
        RIGHT_OBSERVE, /* others' leases, feeds and regions */
        RIGHT_INTERRUPTS,
        RIGHT_OTHER_PROCESSES,
        RIGHT_CGROUPS,
        N_RIGHTS,
        RIGHT_ADMINISTER = N_RIGHTS, /* only root and the daemon's own user have it */
};

#define RIGHT(name) (1U << RIGHT_##name)

enum resource {
        RESOURCE_CONNECTIONS,
        RESOURCE_LEASES,
        RESOURCE_FEEDS,
        RESOURCE_MEMORY,
        RESOURCE_REGION_FILES, /* each is an fd of the daemon's */
        N_RESOURCES,
};

#define MEMBERS_MAX 64

struct members {
        bool everyone;
        size_t count;
        struct {
                bool group;
                uint32_t id;
        } items[MEMBERS_MAX];
};

struct policy {
        struct members allowed[N_RIGHTS];
        uint64_t quota[N_RESOURCES];
        uid_t owner;           /* whom the daemon runs as */
        struct cpus no_access; /* where no register is read inline */
        uint64_t reserve;      /* general counters of each CPU that are left to other tools */
        uint64_t min_interval_ms;
        bool is_private;      /* it is that of `pmud -- COMMAND`, whose refusals name other remedies */
        bool recorder;        /* scopes get the recorder, where the kernel allows it */
        bool implicit_kernel; /* a PMU that cannot leave the kernel out serves plain events to everyone */
};

struct identity {
        struct ucred credentials;
        gid_t *groups;
        size_t n_groups;
};

/* The keys in the configuration file. */
extern const char *const right_names[N_RIGHTS];
extern const char *const resource_names[N_RESOURCES];

/* The defaults, but for who is allowed: those have names, which config.c looks up. */
void policy_init(struct policy *policy, uid_t owner);
/* A bit for each right. */
unsigned policy_rights(const struct policy *policy, const struct identity *who);
/* 0, or -EACCES with the way to be admitted. `event` names what needs the right, or is NULL. */
int policy_require(unsigned rights, enum right right, const char *event, struct pmud_error *error);

/*
 * An account is what one user holds, against the quotas. Whatever a client makes the daemon keep has a charge
 * embedded in it, and freeing the object refunds the charge. An account ends with its last charge.
 *
 * A "spare" charge is for an object that nobody holds any more, and that is kept only while the quota has
 * room.
 */

struct account {
        LIST_ENTRY(account) link;
        uid_t uid;
        size_t n_charges;
        uint64_t used[N_RESOURCES];
        uint64_t spare[N_RESOURCES];        /* how much of `used` is spare */
        TAILQ_HEAD(, charge) spare_charges; /* oldest first */
};

LIST_HEAD(accounts, account);

struct charge {
        struct account *account; /* NULL while nothing is charged */
        uint64_t amounts[N_RESOURCES];
        void (*give_up)(struct charge *charge); /* only a spare one has this */
        TAILQ_ENTRY(charge) link;
};

/*
 * Adds to a charge that is not spare. -EDQUOT beyond the quota; with no policy there is none. The user's
 * spare charges are given up, oldest first, if that makes room.
 */
int charge_add(struct charge *charge, struct accounts *accounts, const struct policy *policy, uid_t uid,
               enum resource resource, uint64_t amount, struct pmud_error *error);
/* `give_up` must free the object, and so refund the charge. */
void charge_make_spare(struct charge *charge, void (*give_up)(struct charge *charge));
void charge_refund(struct charge *charge);

enum {
        ID_REAL,
        ID_EFFECTIVE,
        ID_SAVED,
        ID_FILESYSTEM,
        N_IDS
};

/* A thread's privileges, as /proc shows them. */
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

/*
 * Whether a caller without the right `other-processes` may count a thread of another process. The daemon's
 * capability skips the kernel's ptrace check, so this replaces it, and refuses wherever it cannot tell what
 * the kernel would say. Returns 0, -ESRCH, -EACCES or -EOPNOTSUPP. `uid` is the user of the caller's
 * connection.
 */
int tracing_check(uid_t uid, const struct credentials *caller, const struct credentials *target, pid_t pid,
                  struct pmud_error *error);
/* The same for a caller's own child, with which it may be in a container. */
bool tracing_allows_child(uid_t uid, const struct credentials *caller, const struct credentials *child);
/* The refusal for a caller in another PID namespace. */
int tracing_fail_nested(struct pmud_error *error);
