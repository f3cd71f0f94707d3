#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "daemon/kernel/process.h"

#define START_TIME_FIELD 22 /* of /proc/TID/stat; the second is the name, in brackets */

/* Signal 0 tests without privilege whether a thread belongs to a process: EPERM means that it does. */
bool thread_belongs(pid_t pid, pid_t tid)
{
        return pid > 0 && tid > 0 && (tgkill(pid, tid, 0) == 0 || errno == EPERM || errno == EACCES);
}

/* What follows "KEY:" in /proc/TID/status. */
static int status_line(pid_t tid, const char *key, char **ret)
{
        CLEANUP(freep) char *line = NULL;
        size_t size = 0, length = strlen(key);
        char path[40];

        snprintf(path, sizeof(path), "/proc/%d/status", tid);
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        if (!file)
                return -errno;

        while (getline(&line, &size, file) > 0)
                if (strncmp(line, key, length) == 0 && line[length] == ':' && line[length + 1] == '\t')
                        return (*ret = strdup(line + length + 1)) ? 0 : -ENOMEM;
        return -ENOENT;
}

int thread_status(pid_t tid, const char *key, long *value)
{
        CLEANUP(freep) char *line = NULL;
        int r = status_line(tid, key, &line);

        if (line)
                *value = strtol(strrchr(line, '\t'), NULL, 10);
        return r;
}

bool thread_started_after(pid_t tid, uint64_t boot_ns)
{
        char path[48], text[1024];

        snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", tid, tid);

        const char *at = pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0 ? NULL : strrchr(text, ')');
        for (unsigned field = 2; at && field < START_TIME_FIELD; field++)
                at = strchr(at + 1, ' ');
        return at && strtoull(at, NULL, 10) * (NS_PER_S / sysconf(_SC_CLK_TCK)) > boot_ns;
}

/* Reads the second number of a line such as "Uid:", which is the effective id. */
static int effective_id(pid_t tid, const char *key, uint32_t *id)
{
        CLEANUP(freep) char *line = NULL;
        int r = status_line(tid, key, &line);

        if (line)
                *id = strtoul(strchrnul(line + 1, '\t'), NULL, 10);
        return r;
}

int thread_uids(pid_t tid, uid_t *real, uid_t *effective)
{
        CLEANUP(freep) char *line = NULL;
        int r = status_line(tid, "Uid", &line);
        char *rest;

        if (line) {
                *real = strtoul(line, &rest, 10);
                *effective = strtoul(rest, NULL, 10);
        }
        return r;
}

int thread_identity(pid_t tid, struct identity *ret)
{
        CLEANUP(freep) char *line = NULL;
        long pid = 0;
        int r;

        *ret = (struct identity){ 0 };
        if ((r = thread_status(tid, "Tgid", &pid)) < 0 ||
            (r = effective_id(tid, "Uid", &ret->credentials.uid)) < 0 ||
            (r = effective_id(tid, "Gid", &ret->credentials.gid)) < 0 ||
            (r = status_line(tid, "Groups", &line)) < 0)
                return r;
        if (!line || !(ret->groups = calloc(strlen(line), sizeof(gid_t))))
                return -ENOMEM;

        ret->credentials.pid = (pid_t)pid;
        for (char *at = line, *end;; at = end) {
                gid_t group = strtoul(at, &end, 10);

                if (end == at)
                        return 0;
                ret->groups[ret->n_groups++] = group;
        }
}

static bool calls_itself(pid_t pid, long tid, uint32_t own_tid)
{
        long inner = 0;

        return tid <= INT32_MAX && thread_belongs(pid, (pid_t)tid) &&
               thread_status((pid_t)tid, "NSpid", &inner) == 0 && inner == (long)own_tid;
}

static int find_nested(pid_t pid, uint32_t own_tid)
{
        const struct dirent *entry;
        long own_pid = 0;
        char path[40];
        int r = thread_status(pid, "NSpid", &own_pid);

        if (r < 0)
                return r;
        /* Thread ids often rise in step in both namespaces, so a first guess can save the search. */
        if (calls_itself(pid, pid + ((long)own_tid - own_pid), own_tid))
                return (int)(pid + ((long)own_tid - own_pid));

        snprintf(path, sizeof(path), "/proc/%d/task", pid);
        CLEANUP(closedirp) DIR *tasks = opendir(path);
        if (!tasks)
                return -errno;
        while ((entry = readdir(tasks))) {
                long tid = strtol(entry->d_name, NULL, 10);

                if (calls_itself(pid, tid, own_tid))
                        return (int)tid;
        }
        return 0;
}

int thread_find(pid_t *ret, pid_t pid, uint32_t own_tid, bool nested, struct pmud_error *error)
{
        if (pid == 0)
                return pmud_fail(
                        error, -EOPNOTSUPP, "outside-namespace",
                        "pmud cannot see this process from its own PID namespace; run pmud on the host");

        int tid = own_tid > INT32_MAX / 2 ? 0 : (int)own_tid;
        if (nested && tid > 0)
                tid = find_nested(pid, own_tid);
        if (tid == -ENOENT || tid == -EACCES || tid == -EPERM)
                return pmud_fail(
                        error, -EOPNOTSUPP, "hidden-process",
                        "pmud cannot see process %d in /proc, which it needs for a client in a container; "
                        "exempt it from hidepid= and ProtectProc=",
                        pid);
        if (tid < 0)
                return pmud_fail_system(error, tid, "look for the client's thread");
        if (!thread_belongs(pid, tid))
                return pmud_fail(error, -EACCES, "not-your-thread",
                                 "thread %u is not a thread of the process that asks; "
                                 "a process can lease counters only for its own threads",
                                 own_tid);
        *ret = tid;
        return 0;
}

int process_watch(sd_event *loop, sd_event_source **ret, pid_t pid, sd_event_io_handler_t handler,
                  void *context)
{
        CLEANUP(closep) int fd = (int)syscall(SYS_pidfd_open, pid, 0);
        int r = fd < 0 ? -errno : sd_event_add_io(loop, ret, fd, EPOLLIN, handler, context);

        if (r < 0)
                return r;
        sd_event_source_set_io_fd_own(*ret, true);
        take_fd(&fd);
        return 0;
}
