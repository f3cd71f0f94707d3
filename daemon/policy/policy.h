/* Who may do what, and how much. It does no I/O: daemon/config.c fills it in from pmud.conf. */
#pragma once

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
        RIGHT_ADMINISTER = N_RIGHTS, /* root's and the daemon's own user's alone */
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
