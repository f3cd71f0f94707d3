/* Takes a region file that a process shares, or lists the process as refused. */
#include <pwd.h>

#include "base/text.h"
#include "daemon/regions/internal.h"

/* A lookup may be slow, and refusals come in runs of one user's. */
static const char *user_name(uid_t uid)
{
        static char name[64];
        static uid_t last;

        if (!name[0] || uid != last) {
                const struct passwd *user = getpwuid(last = uid);

                if (user)
                        text_copy(name, sizeof(name), user->pw_name);
                else
                        snprintf(name, sizeof(name), "%u", uid);
        }
        return name;
}

static int require_admission(const struct broker *broker, const struct caller *caller,
                             struct pmud_error *error)
{
        if (caller->rights & RIGHT(LEASE))
                return 0;

        const char *user = user_name(caller->uid);
        if (broker->policy.is_private)
                return pmud_fail(error, -EACCES, "not-admitted",
                                 "this private pmud does not admit the user %s; start it with --allow=%s",
                                 user, user);
        return pmud_fail(
                error, -EACCES, "not-admitted",
                "the user %s may not record scopes; add it to the group pmu (`sudo usermod -aG pmu %s`) "
                "or to `lease` under [allow] in " POLICY_PATH ", and restart the program",
                user, user);
}

static struct file_origin origin_of(const struct regions *all, const struct caller *caller,
                                    const Pmud__Wire__Share *share)
{
        struct file_origin origin = { .processes = 1, .uid = caller->uid, .pid = caller->pid };

        text_copy(origin.label, sizeof(origin.label), share && share->label ? share->label : "");
        origin_look_up(&origin, all, share);
        return origin;
}

/* One of the process's own live files of scopes, or of its refusals. */
static struct shared_file *find_own(const struct watched_process *process, bool refused)
{
        struct shared_file *file;

        TAILQ_FOREACH(file, &process->files, process_link)
                if (!file->ended && !file->origin.lease && !!file->refusal == refused)
                        break;
        return file;
}

/* Tells the watchers of a file or a refusal that has just been listed, and saves it. */
static void publish(struct shared_file *file, int fd)
{
        file->all->on_change(file->all->context, file);
        if (!file->kept_for)
                file_outlive_process(file);
        /* It has none only if it has been forgotten. */
        if (file->kept_for)
                file_save(file, fd, NULL, 0);
}

/* A refusal that finds no room in the list is still news, and is then counted in a sum. */
static void count_in_sum(struct shared_file *file)
{
        const struct file_origin *origin = &file->origin;
        CLEANUP(watched_process_putp)
        struct watched_process *kept_for = origin_find_master(origin, file->all);

        file->all->on_change(file->all->context, file);
        shared_file_end(file);
        if (!kept_for)
                watched_process_get(&kept_for, file->all, origin->parent > 1 ? origin->parent : origin->pid,
                                    0);
        if (kept_for)
                sums_add_refusal(kept_for, origin, file->refusal);
}

/* `inode` is that of the refused file, or 0. */
static void list_refusal(struct regions *all, const struct caller *caller, const Pmud__Wire__Share *share,
                         uint64_t inode, const struct pmud_error *error)
{
        CLEANUP(watched_process_putp) struct watched_process *process = NULL;
        int r = watched_process_get(&process, all, caller->pid, 0);

        if (process && (find_own(process, true) || (!share && find_own(process, false))))
                return;

        struct file_origin origin = origin_of(all, caller, share);
        bool has_room = (r == 0 || r == -ESRCH) && !refusals_are_many(all, caller->uid);
        origin.inode = inode;

        CLEANUP(shared_file_unrefp) struct shared_file *file = file_new(all, &origin, error);
        if (!file || file_list(file, process, NULL) < 0)
                return;
        if (has_room)
                publish(file, -1);
        else
                count_in_sum(file);
}

void regions_refuse(struct broker *broker, const struct caller *caller, const Pmud__Wire__Share *share,
                    const struct pmud_error *error)
{
        list_refusal(broker->regions, caller, share, 0, error);
}

static int take_scopes(struct regions *all, const struct caller *caller, const Pmud__Wire__Share *share,
                       int fd, uint64_t inode, struct pmud_error *error)
{
        CLEANUP(watched_process_putp) struct watched_process *process = NULL;
        int r = require_admission(all->broker, caller, error) ?: description_check_name(share->label, error);

        if (r < 0)
                return r;
        if (caller->pid == 0)
                return fail_outside_namespace(error);
        if ((r = watched_process_get(&process, all, caller->pid, 0)) < 0 && r != -ESRCH)
                return pmud_fail_system(error, r, "watch the process");

        struct file_origin origin = origin_of(all, caller, share);
        origin.inode = inode;

        CLEANUP(shared_file_unrefp) struct shared_file *file = file_new(all, &origin, NULL);
        if (!file)
                return pmud_fail_memory(error);
        if ((r = file_open(file, fd, error) ?: file_list(file, process, error)) < 0)
                return r;

        /* If this file was refused before, or could not be sent, its spans are no longer missing. */
        struct shared_file *earlier = process ? find_own(process, true) : NULL;
        if (earlier && (earlier->origin.inode == inode || (share->has_pid && !earlier->origin.inode)))
                shared_file_end(earlier);
        if (process)
                invitations_offer(file);
        else if (share->nested && share->forked && !origin.parent) {
                pmud_fail(
                        error, -ESRCH, "no-master",
                        "a worker in a container ended before pmud could tell whose it was, so only watchers "
                        "have its spans; give each container's program its own PMUD_LABEL");
                refusals_add(&all->broker->refusals, caller, "scopes", origin.label, NULL, error);
                pmud_error_clear(error);
        }
        publish(file, fd);
        return 0;
}

/* With an fd of -1, `error` says why there is none. */
static int take_or_refuse(struct broker *broker, const struct caller *caller, const Pmud__Wire__Share *share,
                          int fd, struct pmud_error *error)
{
        uint64_t inode = 0;
        int r = fd < 0 ? error->code : file_check(fd, &inode, error);

        if (r == 0 && !file_find_inode(broker->regions, inode))
                r = take_scopes(broker->regions, caller, share, fd, inode, error);
        if (r >= 0)
                return 0;
        if (r == -EDQUOT && broker->policy.is_private)
                pmud_error_append(error, " (for this private pmud, in a file that --config names)");
        refusals_add(&broker->refusals, caller, "scopes", share->label, NULL, error);
        list_refusal(broker->regions, caller, share, inode, error);
        return r;
}

int share_found_file(struct broker *broker, pid_t pid, int fd, const char *label, struct pmud_error *error)
{
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;
        struct identity who;
        long inner = 0;

        if (thread_identity(pid, &who) < 0 || thread_status(pid, "NSpid", &inner) < 0)
                inner = pid;
        if (who.credentials.pid != pid || !pid) {
                free(who.groups);
                return pmud_fail(error, -ESRCH, "no-thread", "there is no process %d; name a live one", pid);
        }

        struct caller caller = { who.credentials.uid, pid, policy_rights(&broker->policy, &who) };
        free(who.groups);
        share.label = (char *)label;
        share.nested = inner != pid;
        PUT(&share, pid, pid);
        return take_or_refuse(broker, &caller, &share, fd, error);
}

/* The request's one fd, which stays the frame's; or a negative errno. */
static int received_fd(struct exchange *exchange)
{
        if (exchange->frame->fds_cut)
                return pmud_fail_system(&exchange->error, -EMFILE, "receive the region file");
        if (exchange->frame->n_fds != 1)
                return file_check(-1, &(uint64_t){ 0 }, &exchange->error);
        return exchange->frame->fds[0];
}

int regions_share_scopes(struct exchange *exchange, const Pmud__Wire__Share *share)
{
        const Pmud__Wire__Error *problem = share->problem;
        struct pmud_error *error = &exchange->error;

        if (share->has_pid && policy_require(exchange->caller.rights, RIGHT_ADMINISTER, NULL, error) < 0)
                return -EACCES;

        /* The reason is the daemon's own word, since reasons are tallied and a client could invent many. */
        int fd = problem ? pmud_fail(error, -ENOMEM, "no-file", "%s", problem->message)
                         : received_fd(exchange);
        return share->has_pid ? share_found_file(exchange->broker, (pid_t)share->pid, fd, share->label, error)
                              : take_or_refuse(exchange->broker, &exchange->caller, share, fd, error);
}

int regions_share_lease(struct exchange *exchange, const struct holding *lease, struct shared_file **in_lease)
{
        struct file_origin origin = { .lease = lease->id, .uid = lease->uid, lease->pid, lease->target.tid };
        CLEANUP(watched_process_putp) struct watched_process *process = NULL;
        struct regions *all = exchange->broker->regions;
        struct pmud_error *error = &exchange->error;
        int fd = received_fd(exchange), r = fd < 0 ? fd : file_check(fd, &origin.inode, error);

        /* A client asks again if the last daemon died before it answered. */
        if (r < 0 || file_find_inode(all, origin.inode))
                return r;
        if ((r = watched_process_get(&process, all, lease->pid, 0)) < 0)
                return pmud_fail_system(error, r, "watch the process");
        origin_look_up(&origin, all, NULL);
        memcpy(origin.label, lease->description->label, sizeof(origin.label));

        CLEANUP(shared_file_unrefp) struct shared_file *file = file_new(all, &origin, NULL);
        if (!file)
                return pmud_fail_memory(error);
        if ((r = file_open(file, fd, error) ?: file_list(file, process, error)) < 0)
                return r;
        file_give_to_lease(file, in_lease);
        publish(file, fd);
        return 0;
}
