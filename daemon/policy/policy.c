#include <assert.h>
#include <inttypes.h>
#include <string.h>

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
                        [RESOURCE_MEMORY] = UINT64_C(3) << 30,
                        [RESOURCE_REGION_FILES] = 32768,
                },
                .owner = owner,
                .min_interval_ms = 1,
                .recorder = true,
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

static struct account *account_find(const struct accounts *accounts, uid_t uid)
{
        struct account *account;

        LIST_FOREACH(account, accounts, link)
                if (account->uid == uid)
                        break;
        return account;
}

int charge_add(struct charge *charge, struct accounts *accounts, const struct policy *policy, uid_t uid,
               enum resource resource, uint64_t amount, struct pmud_error *error)
{
        struct account *account = account_find(accounts, uid);
        uint64_t used = account ? account->used[resource] - account->spare[resource] : 0;

        if (policy && used + amount > policy->quota[resource])
                return pmud_fail(error, -EDQUOT, "quota",
                                 "user %u holds %" PRIu64 " of the %" PRIu64
                                 " %s that the quota allows, and needs %" PRIu64
                                 " more; close some, or have root raise `%s` under [quota] in " POLICY_PATH,
                                 uid, used, policy->quota[resource],
                                 resource == RESOURCE_MEMORY ? "bytes of shared memory"
                                                             : resource_names[resource],
                                 amount, resource_names[resource]);

        while (policy && account && account->used[resource] + amount > policy->quota[resource]) {
                struct charge *oldest = TAILQ_FIRST(&account->spare_charges);

                oldest->give_up(oldest);
                account = account_find(accounts, uid); /* that may have been its last charge */
        }

        if (!account) {
                if (!(account = calloc(1, sizeof(*account))))
                        return pmud_fail_memory(error);
                account->uid = uid;
                TAILQ_INIT(&account->spare_charges);
                LIST_INSERT_HEAD(accounts, account, link);
        }
        account->n_charges += !charge->account;
        account->used[resource] += amount;
        charge->account = account;
        charge->amounts[resource] += amount;
        return 0;
}

void charge_make_spare(struct charge *charge, void (*give_up)(struct charge *charge))
{
        if (charge->give_up)
                return;
        charge->give_up = give_up;
        TAILQ_INSERT_TAIL(&charge->account->spare_charges, charge, link);
        for (unsigned resource = 0; resource < N_RESOURCES; resource++)
                charge->account->spare[resource] += charge->amounts[resource];
}

void charge_refund(struct charge *charge)
{
        struct account *account = charge->account;

        if (!account)
                return;

        account->n_charges--;
        if (charge->give_up)
                TAILQ_REMOVE(&account->spare_charges, charge, link);
        for (unsigned resource = 0; resource < N_RESOURCES; resource++) {
                account->used[resource] -= charge->amounts[resource];
                account->spare[resource] -= charge->give_up ? charge->amounts[resource] : 0;
                assert(account->n_charges > 0 || account->used[resource] == 0);
        }
        if (account->n_charges == 0) {
                LIST_REMOVE(account, link);
                free(account);
        }
        *charge = (struct charge){ 0 };
}

static bool all_are(const uint32_t ids[N_IDS], uint32_t id)
{
        for (unsigned i = 0; i < N_IDS; i++)
                if (ids[i] != id)
                        return false;
        return true;
}

static bool has_all_groups(const struct credentials *caller, const struct credentials *target)
{
        for (size_t i = 0, at = 0; i < target->n_groups; i++) {
                while (at < caller->n_groups && caller->groups[at] < target->groups[i])
                        at++;
                if (target->groups[i] != caller->gids[ID_REAL] &&
                    (at == caller->n_groups || caller->groups[at] != target->groups[i]))
                        return false;
        }
        return true;
}

static int refuse_process(struct pmud_error *error, const char *reason, pid_t pid, const char *why)
{
        return pmud_fail(error, -EACCES, reason,
                         "process %d %s; count it with sudo, or have root add the user to `%s` under [allow] "
                         "in " POLICY_PATH " and run `systemctl reload pmud`",
                         pid, why, right_names[RIGHT_OTHER_PROCESSES]);
}

/* Capabilities are relative to a user namespace, so they can be compared only with `same_namespace`. */
static int compare_credentials(uid_t uid, const struct credentials *caller, const struct credentials *target,
                               bool same_namespace, pid_t pid, struct pmud_error *error)
{
        if (caller->uids[ID_REAL] != uid || target->uids[ID_REAL] != uid)
                return refuse_process(error, "not-your-process", pid, "is another user's");
        if (!all_are(target->uids, uid))
                return refuse_process(error, "privileged-process", pid, "is setuid");
        if (!all_are(target->gids, caller->gids[ID_REAL]) || !has_all_groups(caller, target))
                return refuse_process(error, "privileged-process", pid,
                                      "is setgid, or in a group that you are not in");
        if (!same_namespace)
                return refuse_process(
                        error, "privileged-process", pid,
                        "is in a user namespace, or you are, and there pmud cannot compare privileges");
        if (target->capabilities & ~caller->capabilities)
                return refuse_process(error, "privileged-process", pid, "has capabilities that you lack");
        if (!target->has_memory)
                return pmud_fail(error, -ESRCH, "no-thread", "the thread has ended; name a live one");
        if (!target->dumpable)
                return refuse_process(error, "privileged-process", pid, "is not dumpable");
        if (!caller->has_label || !target->has_label || strcmp(caller->label, target->label) != 0)
                return refuse_process(error, "privileged-process", pid,
                                      "has another security label than yours");
        return 0;
}

int tracing_fail_nested(struct pmud_error *error)
{
        return pmud_fail(error, -EOPNOTSUPP, "outside-namespace",
                         "this PID namespace numbers processes otherwise than pmud's; "
                         "count the process from the host, or start it under pmuctl stat");
}

int tracing_check(uid_t uid, const struct credentials *caller, const struct credentials *target, pid_t pid,
                  struct pmud_error *error)
{
        /* The kernel would not let such a caller name a process outside its namespace. */
        if (caller->nested)
                return tracing_fail_nested(error);
        return compare_credentials(uid, caller, target, caller->in_our_namespace && target->in_our_namespace,
                                   pid, error);
}

bool tracing_allows_child(uid_t uid, const struct credentials *caller, const struct credentials *child)
{
        bool same_map =
                caller->has_user_map && child->has_user_map && strcmp(caller->user_map, child->user_map) == 0;

        return compare_credentials(uid, caller, child, same_map, 0, NULL) == 0;
}
