#include <string.h>

#include "daemon/policy/policy.h"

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

static int refuse(struct pmud_error *error, const char *reason, pid_t pid, const char *why)
{
        return pmud_fail(error, -EACCES, reason,
                         "process %d %s; count it with sudo, or have root add the user to `%s` under [allow] "
                         "in " POLICY_PATH " and run `systemctl reload pmud`",
                         pid, why, right_names[RIGHT_OTHER_PROCESSES]);
}

/* Capabilities hold in one user namespace, so they can be compared only with `same_namespace`. */
static int compare(uid_t uid, const struct credentials *caller, const struct credentials *target,
                   bool same_namespace, pid_t pid, struct pmud_error *error)
{
        if (caller->uids[ID_REAL] != uid || target->uids[ID_REAL] != uid)
                return refuse(error, "not-your-process", pid, "is another user's");
        if (!all_are(target->uids, uid))
                return refuse(error, "privileged-process", pid, "is setuid");
        if (!all_are(target->gids, caller->gids[ID_REAL]) || !has_all_groups(caller, target))
                return refuse(error, "privileged-process", pid,
                              "is setgid, or in a group that you are not in");
        if (!same_namespace)
                return refuse(error, "privileged-process", pid,
                              "is in a user namespace, or you are, and there pmud cannot compare privileges");
        if (target->capabilities & ~caller->capabilities)
                return refuse(error, "privileged-process", pid, "has capabilities that you lack");
        if (!target->has_memory)
                return pmud_fail(error, -ESRCH, "no-thread", "the thread has ended; name a live one");
        if (!target->dumpable)
                return refuse(error, "privileged-process", pid, "is not dumpable");
        if (!caller->has_label || !target->has_label || strcmp(caller->label, target->label) != 0)
                return refuse(error, "privileged-process", pid, "has another security label than yours");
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
        return compare(uid, caller, target, caller->in_our_namespace && target->in_our_namespace, pid, error);
}

bool tracing_allows_child(uid_t uid, const struct credentials *caller, const struct credentials *child)
{
        bool same_map =
                caller->has_user_map && child->has_user_map && strcmp(caller->user_map, child->user_map) == 0;

        return compare(uid, caller, child, same_map, 0, NULL) == 0;
}
