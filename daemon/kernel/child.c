#include <signal.h>

#include "daemon/kernel/process.h"

static int fail_stranger(struct pmud_error *error)
{
        return pmud_fail(error, -EACCES, "not-your-thread",
                         "that is neither a thread nor a child of the process that asks; "
                         "count a running process with `pmuctl stat -p`");
}

static bool is_child_of(pid_t parent, pid_t child)
{
        long its_parent = 0;

        return child > 0 && thread_status(child, "PPid", &its_parent) == 0 && its_parent == parent;
}

static bool read_credentials(pid_t pid, struct credentials *ret)
{
        CLEANUP(closep) int folder = credentials_open(pid, pid);

        return folder >= 0 && credentials_read(folder, ret) == 0;
}

int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error)
{
        CLEANUP(credentials_clear) struct credentials ours = { 0 };
        CLEANUP(credentials_clear) struct credentials theirs = { 0 };

        if (!is_child_of(parent, child) || !read_credentials(parent, &ours) ||
            !read_credentials(child, &theirs))
                return fail_stranger(error);
        if (uid != 0 && !tracing_allows_child(uid, &ours, &theirs))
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

        if (!nested && kill(child, 0) < 0 && errno == ESRCH)
                return pmud_fail(error, -ESRCH, "no-thread", "there is no thread %d; name a live one",
                                 number);
        if (!is_child_of(parent, child))
                return fail_stranger(error);
        *ret = child;
        return 0;
}
