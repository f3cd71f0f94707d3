/* Looks up other processes in /proc: their credentials, their threads and their children. */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/array.h"
#include "base/file.h"
#include "daemon/kernel/process.h"

/* Fields of /proc/TID/stat. The second is the name, in brackets, and the third is a letter for the state. */
enum {
        FIELD_PARENT = 4,
        FIELD_FLAGS = 9,
        FIELD_START_TIME = 22,
        FIELD_STACK = 28,
};

#define PF_EXITING 0x04
#define PF_FORKNOEXEC 0x40
#define KNOWN_THREADS 65536

/* For a failed call on /proc, where a missing file means that the thread has ended. */
static int proc_error(void)
{
        return errno == ENOENT ? -ESRCH : -errno;
}

int credentials_open(pid_t pid, pid_t tid)
{
        char path[48];

        snprintf(path, sizeof(path), "/proc/%d/task/%d", pid, tid);

        int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return fd < 0 ? proc_error() : fd;
}

static bool parse_ids(const char *text, uint32_t ids[N_IDS])
{
        for (unsigned i = 0; i < N_IDS; i++) {
                char *end;

                ids[i] = strtoul(text, &end, 10);
                if (end == text)
                        return false;
                text = end;
        }
        return true;
}

static bool parse_groups(const char *text, struct credentials *ret)
{
        for (char *end;; text = end) {
                uint32_t group = strtoul(text, &end, 10);

                if (end == text)
                        return true;

                uint32_t *added = APPEND(ret->groups, ret->n_groups);
                if (!added)
                        return false;
                *added = group;
        }
}

/* What follows the key, or NULL. */
static const char *value_of(const char *line, const char *key)
{
        return strncmp(line, key, strlen(key)) == 0 ? line + strlen(key) : NULL;
}

/* The files in the folder belong to the thread's effective user if it is dumpable, and to root if not. */
static int read_status(int folder, struct credentials *ret)
{
        CLEANUP(closep) int fd = openat(folder, "status", O_RDONLY | O_CLOEXEC);
        CLEANUP(freep) char *line = NULL;
        unsigned found = 0;
        struct stat about;
        size_t size = 0;

        if (fd < 0 || fstat(fd, &about) < 0)
                return proc_error();

        CLEANUP(fclosep) FILE *file = fdopen(fd, "r");
        if (!file)
                return -errno;
        take_fd(&fd);

        while (getline(&line, &size, file) > 0) {
                const char *value;

                if ((value = value_of(line, "Uid:")))
                        found += parse_ids(value, ret->uids);
                else if ((value = value_of(line, "Gid:")))
                        found += parse_ids(value, ret->gids);
                else if ((value = value_of(line, "Groups:")))
                        found += parse_groups(value, ret);
                else if ((value = value_of(line, "CapPrm:"))) {
                        ret->capabilities = strtoull(value, NULL, 16);
                        found++;
                } else if ((value = value_of(line, "NSpid:\t")))
                        ret->nested = strchr(value, '\t');
                else if (value_of(line, "VmSize:"))
                        ret->has_memory = true;
        }
        ret->dumpable = about.st_uid == ret->uids[ID_EFFECTIVE] && about.st_uid != 0;
        return ferror(file) ? proc_error() : found == 4 ? 0 : -EIO;
}

/* A file that this kernel lacks, for want of namespaces or of a security module, reads as empty. */
static int read_optional(int folder, const char *name, char *text, size_t size)
{
        CLEANUP(closep) int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
        ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

        if (length < 0 && errno != ENOENT && errno != EINVAL)
                return -errno;
        text[length < 0 ? 0 : length] = '\0';
        return (size_t)length == size - 1 ? -ENAMETOOLONG : 0;
}

int credentials_read(int folder, struct credentials *ret)
{
        char our_map[sizeof(ret->user_map)];

        *ret = (struct credentials){ 0 };
        ret->has_user_map = read_optional(folder, "uid_map", ret->user_map, sizeof(ret->user_map)) == 0;
        /*
         * Giving another namespace the same map as the daemon's takes privilege, so an equal map is proof
         * enough.
         */
        ret->in_our_namespace =
                ret->has_user_map &&
                read_optional(AT_FDCWD, "/proc/self/uid_map", our_map, sizeof(our_map)) == 0 &&
                strcmp(our_map, ret->user_map) == 0;
        ret->has_label = read_optional(folder, "attr/current", ret->label, sizeof(ret->label)) == 0;

        /* Read this last: it fails for a thread that has ended, whose other files would read as empty. */
        return read_status(folder, ret);
}

void credentials_clear(struct credentials *credentials)
{
        free(credentials->groups);
}

/* Signal 0 tests without privilege whether a thread belongs to a process: EPERM means that it does. */
bool thread_belongs(pid_t pid, pid_t tid)
{
        return pid > 0 && tid > 0 && (tgkill(pid, tid, 0) == 0 || errno == EPERM || errno == EACCES);
}

int thread_status(pid_t tid, const char *key, long *value)
{
        CLEANUP(freep) char *line = NULL;
        size_t size = 0, length = strlen(key);
        char path[40];

        snprintf(path, sizeof(path), "/proc/%d/status", tid);
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        if (!file)
                return -errno;

        while (getline(&line, &size, file) > 0)
                if (strncmp(line, key, length) == 0 && line[length] == ':' && line[length + 1] == '\t') {
                        *value = strtol(strrchr(line, '\t'), NULL, 10);
                        return 0;
                }
        return -ENOENT;
}

int thread_count_filters(pid_t pid, pid_t tid)
{
        CLEANUP(freep) char *line = NULL;
        long mode = -1, filters = -1;
        size_t size = 0;
        char path[48];

        snprintf(path, sizeof(path), "/proc/%d/task/%d/status", pid, tid);
        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        while (file && getline(&line, &size, file) > 0) {
                const char *value;

                /* A kernel without seccomp has neither of its lines, which follow this one. */
                if (value_of(line, "CapPrm:"))
                        mode = SECCOMP_MODE_DISABLED;
                else if ((value = value_of(line, "Seccomp:")))
                        mode = strtol(value, NULL, 10);
                else if ((value = value_of(line, "Seccomp_filters:")))
                        filters = strtol(value, NULL, 10);
        }
        if (!file || !feof(file))
                return -1;
        return mode == SECCOMP_MODE_DISABLED ? 0 : mode == SECCOMP_MODE_FILTER ? (int)filters : -1;
}

int process_read_stat(pid_t pid, struct process_stat *ret)
{
        uint64_t fields[FIELD_STACK + 1] = { 0 };
        char path[48], text[1024];

        /* The process's own file would add up the times of all its threads. */
        snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, pid);
        if (pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0)
                return -ESRCH;

        const char *name = strchr(text, '('), *end = strrchr(text, ')'), *at = end;
        if (!name || !end)
                return -EIO;
        for (unsigned field = 3; field <= FIELD_STACK && (at = strchr(at + 1, ' ')); field++)
                fields[field] = strtoull(at, NULL, 10);
        *ret = (struct process_stat){
                .parent = (pid_t)fields[FIELD_PARENT],
                .is_fork = fields[FIELD_FLAGS] & PF_FORKNOEXEC,
                .has_ended = (fields[FIELD_FLAGS] & PF_EXITING) || end[2] == 'Z',
                .started_ns = fields[FIELD_START_TIME] * (NS_PER_S / sysconf(_SC_CLK_TCK)),
                .stack = fields[FIELD_STACK],
        };
        snprintf(ret->name, sizeof(ret->name), "%.*s", (int)(end - name - 1), name + 1);
        return 0;
}

static DIR *open_threads(pid_t pid)
{
        char path[40];

        snprintf(path, sizeof(path), "/proc/%d/task", pid);
        return opendir(path);
}

static bool thread_is_live(pid_t tid)
{
        struct process_stat status;

        return tid > 0 && process_read_stat(tid, &status) == 0 && !status.has_ended;
}

pid_t process_find_live_thread(pid_t pid)
{
        if (thread_is_live(pid))
                return pid;

        CLEANUP(closedirp) DIR *threads = open_threads(pid);
        for (const struct dirent *entry; threads && (entry = readdir(threads));) {
                pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);

                if (tid != pid && thread_is_live(tid))
                        return tid;
        }
        return 0;
}

void process_get_affinities(pid_t pid, struct cpus *ret)
{
        CLEANUP(closedirp) DIR *threads = open_threads(pid);

        *ret = (struct cpus){ 0 };
        for (const struct dirent *entry; threads && (entry = readdir(threads));) {
                pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
                struct cpus own;

                if (tid > 0 && pmud_cpus_get_affinity(&own, tid) == 0)
                        pmud_cpus_or(ret, &own);
        }
}

bool thread_started_after(pid_t tid, uint64_t boot_ns)
{
        struct process_stat status;

        return process_read_stat(tid, &status) == 0 && status.started_ns > boot_ns;
}

/* A main thread that has ended keeps the credentials that it had then, so another stands in for it. */
static int open_live_thread(pid_t tid)
{
        return credentials_open(tid, process_find_live_thread(tid) ?: tid);
}

static int read_thread_status(pid_t tid, struct credentials *ret)
{
        CLEANUP(closep) int folder = open_live_thread(tid);

        return folder < 0 ? folder : read_status(folder, ret);
}

int thread_uids(pid_t tid, uid_t *real, uid_t *effective)
{
        CLEANUP(credentials_clear) struct credentials found = { 0 };
        int r = read_thread_status(tid, &found);

        if (r == 0) {
                *real = found.uids[ID_REAL];
                *effective = found.uids[ID_EFFECTIVE];
        }
        return r;
}

int thread_identity(pid_t tid, struct identity *ret)
{
        CLEANUP(credentials_clear) struct credentials found = { 0 };
        long pid = 0;
        int r = thread_status(tid, "Tgid", &pid) ?: read_thread_status(tid, &found);

        *ret = (struct identity){ 0 };
        if (r == 0)
                *ret = (struct identity){ { (pid_t)pid, found.uids[ID_EFFECTIVE], found.gids[ID_EFFECTIVE] },
                                          take_pointer(&found.groups),
                                          found.n_groups };
        return r;
}

/* Whether `tid` is a thread of that process, and has the number `own_tid` in its own PID namespace. */
static bool has_inner_tid(pid_t pid, long tid, uint32_t own_tid)
{
        long inner = 0;

        return tid <= INT32_MAX && thread_belongs(pid, (pid_t)tid) &&
               thread_status((pid_t)tid, "NSpid", &inner) == 0 && inner == (long)own_tid;
}

/* Where the daemon remembers a thread's id by its inner one. Threads may share a place, so it is only a
 * guess. */
static pid_t *known_thread(pid_t pid, uint32_t own_tid)
{
        static pid_t tids[KNOWN_THREADS];

        return &tids[((uint32_t)pid * 40503 + own_tid) % KNOWN_THREADS];
}

/*
 * Each thread that is tried costs a read of /proc. So all that is read is remembered, and the search starts
 * with the newest threads, which are the ones that are not known yet.
 */
static int find_nested_thread(pid_t pid, uint32_t own_tid)
{
        pid_t *known = known_thread(pid, own_tid);
        long n_threads = 0, inner = 0;

        if (has_inner_tid(pid, *known, own_tid))
                return *known;

        int r = thread_status(pid, "Threads", &n_threads);
        CLEANUP(closedirp) DIR *threads = r < 0 ? NULL : open_threads(pid);
        if (!threads)
                return r ?: -errno;

        for (long newest = 1;; newest *= 4) {
                /* The folder lists "." and "..", and then the threads, oldest first. */
                seekdir(threads, newest < n_threads ? 2 + n_threads - newest : 0);
                for (const struct dirent *entry; (entry = readdir(threads));) {
                        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);

                        if (tid > 0 && thread_status(tid, "NSpid", &inner) == 0)
                                *known_thread(pid, inner) = tid;
                        if (tid > 0 && *known == tid && inner == (long)own_tid)
                                r = tid;
                }
                if (r > 0 || newest >= n_threads)
                        return r;
        }
}

int fail_outside_namespace(struct pmud_error *error)
{
        return pmud_fail(error, -EOPNOTSUPP, "outside-namespace",
                         "pmud cannot see this process from its own PID namespace; run pmud on the host");
}

int thread_find(pid_t *ret, pid_t pid, uint32_t own_tid, bool nested, struct pmud_error *error)
{
        if (pid == 0)
                return fail_outside_namespace(error);

        int tid = own_tid > INT32_MAX / 2 ? 0 : (int)own_tid;
        if (nested && tid > 0)
                tid = find_nested_thread(pid, own_tid);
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

static int fail_not_a_child(struct pmud_error *error)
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
        CLEANUP(closep) int folder = open_live_thread(pid);

        return folder >= 0 && credentials_read(folder, ret) == 0;
}

int child_check(pid_t parent, uid_t uid, pid_t child, struct pmud_error *error)
{
        CLEANUP(credentials_clear) struct credentials ours = { 0 };
        CLEANUP(credentials_clear) struct credentials theirs = { 0 };

        if (!is_child_of(parent, child) || !read_credentials(parent, &ours) ||
            !read_credentials(child, &theirs))
                return fail_not_a_child(error);
        if (uid != 0 && !tracing_allows_child(uid, &ours, &theirs))
                return pmud_fail(error, -EACCES, "not-your-thread",
                                 "that child is another user's, has more privilege, or is not dumpable; "
                                 "count it as root");
        return 0;
}

/* Returns the pid of the thread's child that has `number` in its own PID namespace, or 0. */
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

static pid_t find_nested_child(pid_t parent, pid_t number)
{
        const struct dirent *entry;
        pid_t child = 0;
        CLEANUP(closedirp) DIR *tasks = open_threads(parent);

        while (!child && tasks && (entry = readdir(tasks)))
                child = find_among_children(parent, entry->d_name, number);
        return child;
}

int child_find(pid_t *ret, pid_t parent, pid_t number, bool nested, struct pmud_error *error)
{
        pid_t child = nested ? find_nested_child(parent, number) : number;

        if (!nested && kill(child, 0) < 0 && errno == ESRCH)
                return pmud_fail(error, -ESRCH, "no-thread", "there is no thread %d; name a live one",
                                 number);
        if (!is_child_of(parent, child))
                return fail_not_a_child(error);
        *ret = child;
        return 0;
}
