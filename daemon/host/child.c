#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/host/child.h"
#include "daemon/host/thread.h"

#define N_IDS 3 /* real, effective and saved */

struct credentials {
        unsigned long long parent, uids[N_IDS], gids[N_IDS], permitted;
        uid_t file_owner; /* root for a process that is not dumpable */
};

static bool read_numbers(const char *line, const char *key, int base, unsigned long long *numbers,
                         size_t count)
{
        if (strncmp(line, key, strlen(key)) != 0)
                return false;

        char *rest = (char *)line + strlen(key);
        for (size_t i = 0; i < count; i++)
                numbers[i] = strtoull(rest, &rest, base);
        return true;
}

/* The kernel writes the whole file at the first read, so these are all of one moment. */
static bool read_credentials(pid_t pid, struct credentials *ret)
{
        CLEANUP(freep) char *line = NULL;
        unsigned found = 0;
        struct stat owner;
        size_t size = 0;
        char path[40];

        snprintf(path, sizeof(path), "/proc/%d/status", pid);
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        while (file && getline(&line, &size, file) > 0)
                found += read_numbers(line, "PPid:", 10, &ret->parent, 1) ||
                         read_numbers(line, "Uid:", 10, ret->uids, N_IDS) ||
                         read_numbers(line, "Gid:", 10, ret->gids, N_IDS) ||
                         read_numbers(line, "CapPrm:", 16, &ret->permitted, 1);
        if (found != 4 || stat(path, &owner) < 0)
                return false;
        ret->file_owner = owner.st_uid;
        return true;
}

static int fail_stranger(struct pmud_error *error)
{
        return pmud_fail(error, -EACCES, "not-your-thread",
                         "that is neither a thread nor a child of the process that asks; "
                         "count a running process with `pmuctl stat -p`");
}

int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error)
{
        struct credentials theirs = { 0 }, ours = { 0 };

        if (!read_credentials(child, &theirs) || theirs.parent != (unsigned)parent ||
            !read_credentials(parent, &ours))
                return fail_stranger(error);

        bool same = theirs.file_owner == uid && !(theirs.permitted & ~ours.permitted);
        for (size_t i = 0; i < N_IDS; i++)
                same = same && theirs.uids[i] == uid && ours.uids[i] == uid && theirs.gids[i] == ours.gids[0];
        if (!same && uid != 0)
                return pmud_fail(error, -EACCES, "not-your-thread",
                                 "that child is another user's, has more privilege, or is not dumpable; "
                                 "count it as root");
        return 0;
}

/* Returns the pid of the thread's child that calls itself `number`, or 0. */
static pid_t find_among_children(pid_t parent, const char *thread, pid_t number)
{
        CLEANUP(freep) char *word = NULL;
        size_t size = 0;
        char path[80];

        snprintf(path, sizeof(path), "/proc/%d/task/%.16s/children", parent, thread);
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        while (file && getdelim(&word, &size, ' ', file) > 0) {
                pid_t child = (pid_t)strtol(word, NULL, 10);
                long inner = 0;

                if (thread_status(child, "NSpid", &inner) == 0 && inner == number)
                        return child;
        }
        return 0;
}

static pid_t find_nested(pid_t parent, pid_t number)
{
        const struct dirent *entry;
        pid_t child = 0;
        char path[40];

        snprintf(path, sizeof(path), "/proc/%d/task", parent);
        CLEANUP(closedirp) DIR *tasks = opendir(path);
        while (!child && tasks && (entry = readdir(tasks)))
                child = find_among_children(parent, entry->d_name, number);
        return child;
}

int child_find(pid_t *ret, pid_t parent, pid_t number, bool nested, struct pmud_error *error)
{
        pid_t child = nested ? find_nested(parent, number) : number;
        long its_parent = 0;

        if (!nested && kill(child, 0) < 0 && errno == ESRCH)
                return pmud_fail(error, -ESRCH, "no-thread", "there is no thread %d; name a live one",
                                 number);
        if (child <= 0 || thread_status(child, "PPid", &its_parent) < 0 || its_parent != parent)
                return fail_stranger(error);
        *ret = child;
        return 0;
}
