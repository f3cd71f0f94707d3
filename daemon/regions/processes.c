/* The processes that region files are kept for, and which of them is whose worker. */
#include <poll.h>
#include <search.h>

#include "daemon/regions/internal.h"

#define GENERATIONS_MAX 64

static int compare_pids(const void *a, const void *b)
{
        return COMPARE(((const struct watched_process *)a)->pid, ((const struct watched_process *)b)->pid);
}

/* Makes way for another process with the same pid. */
static void unindex(struct watched_process *process)
{
        if (process->is_indexed)
                tdelete(process, &process->all->processes, compare_pids);
        process->is_indexed = false;
}

void watched_process_put(struct watched_process *process)
{
        if (!process || --process->references > 0)
                return;
        unindex(process);
        sd_event_source_disable_unref(process->end);
        free(process);
}

static int on_end(sd_event_source *source, int fd, uint32_t events, void *context)
{
        struct watched_process *process = context;

        unindex(process);
        process->references++;
        while (!TAILQ_EMPTY(&process->files))
                file_outlive_process(TAILQ_FIRST(&process->files));
        watched_process_put(process);
        return 0;
}

static bool has_ended(const struct watched_process *process)
{
        return poll(&(struct pollfd){ sd_event_source_get_io_fd(process->end), POLLIN }, 1, 0) > 0;
}

static int watch(struct watched_process **ret, struct regions *all, pid_t pid)
{
        CLEANUP(watched_process_putp) struct watched_process *process = malloc(sizeof(*process));

        if (!process)
                return -ENOMEM;
        *process = (struct watched_process){ pid, all, .alive_ns = UINT64_MAX, .references = 1 };
        TAILQ_INIT(&process->files);

        /* EINVAL or ENOENT: the pid is 0, or has become the id of a thread. */
        int r = process_watch(all->broker->loop, &process->end, pid, on_end, process);
        if (r < 0)
                return r == -EINVAL || r == -ENOENT ? -ESRCH : r;
        if (has_ended(process))
                return -ESRCH;
        if (!(process->is_indexed = tsearch(process, &all->processes, compare_pids)))
                return -ENOMEM;
        /* Ahead of requests, so that a listing that follows a process's end shows it. */
        sd_event_source_set_priority(process->end, SD_EVENT_PRIORITY_NORMAL - 1);
        *ret = take_pointer(&process);
        return 0;
}

int watched_process_get(struct watched_process **ret, struct regions *all, pid_t pid, uint64_t alive_ns)
{
        struct watched_process **found =
                tfind(&(struct watched_process){ .pid = pid }, &all->processes, compare_pids);
        CLEANUP(watched_process_putp) struct watched_process *process = NULL;
        int r;

        if (found && has_ended(*found))
                unindex(*found);
        else if (found)
                (process = *found)->references++;
        if (!process && (r = watch(&process, all, pid)) < 0)
                return r;

        if (alive_ns && alive_ns < process->alive_ns) {
                if (thread_started_after(pid, alive_ns))
                        return -ESRCH;
                process->alive_ns = alive_ns;
        }
        *ret = take_pointer(&process);
        return 0;
}

/*
 * A fork whose parent has ended is adopted by init or by a subreaper, which runs another program and so is
 * not its master. Where /proc hides the stacks' addresses, only the name tells a user's systemd.
 */
static bool is_fork_of(const struct process_stat *child, const struct process_stat *parent)
{
        return child->is_fork && child->parent > 1 && strcmp(parent->name, "systemd") != 0 &&
               (!child->stack || !parent->stack || child->stack == parent->stack);
}

/* Beyond FORKS_MAX generations, the last place goes to the topmost. */
static void find_forks(struct file_origin *origin, struct process_stat child)
{
        struct process_stat parent;

        for (unsigned i = 0; i < GENERATIONS_MAX && child.is_fork; i++, child = parent) {
                if (process_read_stat(child.parent, &parent) < 0 || !is_fork_of(&child, &parent))
                        return;
                origin->forked_from[i < FORKS_MAX ? i : FORKS_MAX - 1] = child.parent;
        }
}

/*
 * A process in a container knows its parent only by the container's number for it. So look for a sibling:
 * a file of the same user and label whose parent has that number. Returns 0 if there is none, or if several
 * containers have one.
 */
static pid_t find_nested_parent(const struct file_origin *origin, const struct regions *all)
{
        const struct shared_file *file;
        pid_t parent = 0;

        TAILQ_FOREACH(file, &all->list, link) {
                const struct file_origin *other = &file->origin;

                if (other->inner_parent != origin->inner_parent || other->uid != origin->uid ||
                    !other->parent || strcmp(other->label, origin->label) != 0)
                        continue;
                if (parent && parent != other->parent)
                        return 0;
                parent = other->parent;
        }
        return parent;
}

void origin_look_up(struct file_origin *origin, const struct regions *all, const Pmud__Wire__Share *share)
{
        struct process_stat own = { 0 };
        bool is_there = process_read_stat(origin->pid, &own) == 0 && own.parent;

        origin->nested |= share && share->nested;
        origin->inner_parent = share && share->nested ? (pid_t)share->parent : 0;
        if (!is_there && share)
                own = (struct process_stat){
                        .parent =
                                origin->inner_parent ? find_nested_parent(origin, all) : (pid_t)share->parent,
                        .is_fork = share->forked,
                };
        if (!share && !origin->label[0])
                memcpy(origin->label, own.name, sizeof(own.name));
        origin->parent = own.parent;
        find_forks(origin, own);

        /* A process that has ended has left its cgroup, which most likely was its parent's. */
        pid_t thread = is_there ? process_find_live_thread(origin->pid) : 0;
        if (thread)
                pmud_cgroup_names_of(&origin->runs_in, thread);
        if (!thread || !thread_belongs(origin->pid, thread))
                pmud_cgroup_names_of(&origin->runs_in, process_find_live_thread(origin->parent));
}

struct watched_process *origin_find_master(const struct file_origin *origin, struct regions *all)
{
        struct watched_process *master = NULL;

        for (unsigned i = FORKS_MAX; !master && i-- > 0;)
                if (origin->forked_from[i])
                        watched_process_get(&master, all, origin->forked_from[i], origin->id);
        return master;
}
