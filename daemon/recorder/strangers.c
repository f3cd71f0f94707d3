/* Tells a viewer which thread a token stands for, if /proc would show it that thread. */
#include <mntent.h>
#include <string.h>

#include "daemon/kernel/process.h"
#include "daemon/recorder/internal.h"

#define TOKENS_MAX 256

/* Whether the process's /proc leaves out other users' processes. True if that is unknown. */
static bool has_hidepid(pid_t pid)
{
        bool hides = true;
        char path[32];

        snprintf(path, sizeof(path), "/proc/%d/mounts", pid);
        FILE *mounts = setmntent(path, "re");
        if (!mounts)
                return true;
        for (const struct mntent *mount; (mount = getmntent(mounts));)
                if (strcmp(mount->mnt_dir, "/proc") == 0)
                        hides = strcmp(mount->mnt_type, "proc") != 0 || hasmntopt(mount, "hidepid");
        endmntent(mounts);
        return hides;
}

/* Whether it is in a PID namespace below the daemon's. True if that is unknown. */
static bool is_nested(pid_t pid)
{
        CLEANUP(credentials_clear) struct credentials credentials = { 0 };
        CLEANUP(closep) int folder = credentials_open(pid, pid);

        return folder < 0 || credentials_read(folder, &credentials) < 0 || credentials.nested;
}

/* The program may rewrite the slot meanwhile. It changes the token first. */
static bool find_stranger(const struct recorder_state *state, uint64_t token, struct stranger *ret)
{
        for (const struct stranger *slot = state->strangers; slot < state->strangers + STRANGER_SLOTS; slot++)
                if (token && __atomic_load_n(&slot->token, __ATOMIC_ACQUIRE) == token) {
                        *ret = *slot;
                        ret->name[sizeof(ret->name) - 1] = '\0';
                        __atomic_thread_fence(__ATOMIC_ACQUIRE);
                        return __atomic_load_n(&slot->token, __ATOMIC_RELAXED) == token;
                }
        return false;
}

int recorder_resolve(struct exchange *exchange, const Pmud__Wire__Resolve *resolve)
{
        const struct recorder *recorder = exchange->broker->recorder;
        const struct caller *caller = &exchange->caller;
        Pmud__Wire__Reply *reply = &exchange->reply;

        if (resolve->n_tokens > TOKENS_MAX)
                return pmud_fail(&exchange->error, -E2BIG, "protocol",
                                 "that is too many tokens; ask for %d at a time", TOKENS_MAX);
        if (!recorder || !recorder->state || resolve->n_tokens == 0 || is_nested(caller->pid))
                return 0;
        if (!(reply->strangers =
                      message_array(&exchange->arena, &pmud__wire__stranger__descriptor, resolve->n_tokens)))
                return pmud_fail_memory(&exchange->error);

        /* The daemon's /proc counts too, since a user can mount another in namespaces of its own. */
        bool sees_all = caller->uid == 0 || !(has_hidepid(caller->pid) || has_hidepid(getpid()));
        for (size_t i = 0; i < resolve->n_tokens; i++) {
                struct stranger found;

                if (!find_stranger(recorder->state, resolve->tokens[i], &found) ||
                    (!sees_all && found.uid != caller->uid))
                        continue;

                Pmud__Wire__Stranger *row = reply->strangers[reply->n_strangers++];
                *row = (Pmud__Wire__Stranger){ row->base, found.token, found.tgid, found.tid,
                                               message_text(&exchange->arena, found.name) };
                if (!row->name)
                        return pmud_fail_memory(&exchange->error);
        }
        return 0;
}
