#include "daemon/policy/policy.h"

const char *const right_names[N_RIGHTS] = {
        [RIGHT_LEASE] = "lease",           [RIGHT_KERNEL] = "kernel",
        [RIGHT_FEEDS] = "feeds",           [RIGHT_CPU_FEEDS] = "cpu-feeds",
        [RIGHT_ENERGY] = "energy",         [RIGHT_OBSERVE] = "observe",
        [RIGHT_INTERRUPTS] = "interrupts", [RIGHT_OTHER_PROCESSES] = "other-processes",
        [RIGHT_CGROUPS] = "cgroups",
};

const char *const resource_names[N_RESOURCES] = {
        [RESOURCE_CONNECTIONS] = "connections",
        [RESOURCE_LEASES] = "leases",
        [RESOURCE_FEEDS] = "feeds",
        [RESOURCE_MEMORY] = "memory",
        [RESOURCE_REGION_FILES] = "region-files",
};

void policy_init(struct policy *policy, uid_t owner)
{
        *policy = (struct policy){
                .quota = {
                        [RESOURCE_CONNECTIONS] = 1024,
                        [RESOURCE_LEASES] = 16384,
                        [RESOURCE_FEEDS] = 256,
                        [RESOURCE_MEMORY] = UINT64_C(2) << 30,
                        [RESOURCE_REGION_FILES] = 32768,
                },
                .owner = owner,
                .min_interval_ms = 1,
                .implicit_kernel = true,
        };
}

static bool in_group(const struct identity *who, gid_t group)
{
        for (size_t i = 0; i < who->n_groups; i++)
                if (who->groups[i] == group)
                        return true;
        return who->credentials.gid == group;
}

static bool is_member(const struct members *members, const struct identity *who)
{
        for (size_t i = 0; i < members->count; i++)
                if (members->items[i].group ? in_group(who, members->items[i].id)
                                            : who->credentials.uid == members->items[i].id)
                        return true;
        return members->everyone;
}

unsigned policy_rights(const struct policy *policy, const struct identity *who)
{
        unsigned rights = 0;

        if (who->credentials.uid == 0 || who->credentials.uid == policy->owner)
                return ~0U;
        for (unsigned right = 0; right < N_RIGHTS; right++)
                if (is_member(&policy->allowed[right], who))
                        rights |= 1U << right;
        return rights;
}

int policy_require(unsigned rights, enum right right, const char *event, struct pmud_error *error)
{
        static const struct {
                const char *reason, *doing;
        } words[N_RIGHTS] = {
                [RIGHT_LEASE] = { "not-admitted", "lease counters" },
                [RIGHT_KERNEL] = { "no-kernel-mode", "count kernel mode" },
                [RIGHT_FEEDS] = { "not-admitted", "read feeds" },
                [RIGHT_CPU_FEEDS] = { "no-cpu-feeds", "count whole CPUs" },
                [RIGHT_ENERGY] = { "no-energy", "read energy counters" },
                [RIGHT_OBSERVE] = { "not-admitted", "see what others hold" },
                [RIGHT_INTERRUPTS] = { "no-interrupts", "count interrupts" },
                [RIGHT_OTHER_PROCESSES] = { "not-your-process", "count others' processes" },
                [RIGHT_CGROUPS] = { "no-cgroups", "count services and containers" },
        };

        if (rights & 1U << right)
                return 0;
        if (right == RIGHT_ADMINISTER)
                return pmud_fail(error, -EACCES, "not-root", "only root may do that; run it with sudo");

        pmud_fail(error, -EACCES, words[right].reason, "this user may not %s", words[right].doing);
        if (event)
                pmud_error_append(error, ", as \"%s\" does", event);
        pmud_error_append(error, "; ");
        if (right == RIGHT_LEASE || right == RIGHT_FEEDS || right == RIGHT_INTERRUPTS)
                pmud_error_append(
                        error, "join the group pmu (`sudo usermod -aG pmu $USER`, then log in again), or ");
        pmud_error_append(error,
                          "have root add the user to `%s` under [allow] in " POLICY_PATH
                          " and run `systemctl reload pmud`",
                          right_names[right]);
        return -EACCES;
}
