/*
 * Finds the files of scopes that never reached a daemon. A process's own file is the one that it has mapped
 * for writing: a viewer maps others' files too, and a forked child may still have its parent's fd.
 *
 * Root runs this on every user's processes, so it opens nothing before it knows it to be that memfd.
 */
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "daemon/regions/internal.h"
#include "proto/connection.h"

struct file_id {
        dev_t device;
        uint64_t inode;
};

struct search {
        struct file_id socket;
        dev_t memfd_device;
        void (*take)(void *context, pid_t pid, int fd, const char *label);
        void *context;
};

/* Zeros on a failure. It does not ask the file system, which may be a user's own and never answer. */
static struct file_id identify(int folder, const char *path)
{
        struct statx status;

        if (statx(folder, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status) < 0)
                return (struct file_id){ 0 };
        return (struct file_id){ makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino };
}

static bool is_file(int fd, struct file_id wanted)
{
        struct file_id found = fd < 0 ? (struct file_id){ 0 } : identify(fd, "");

        return found.device == wanted.device && found.inode == wanted.inode;
}

/* Opens what a link in /proc points to for writing, if that is the wanted file. Returns the fd, or -1. */
static int open_link(int folder, const char *name, struct file_id wanted)
{
        CLEANUP(closep) int link = openat(folder, name, O_PATH | O_CLOEXEC);
        char path[32];

        if (!is_file(link, wanted))
                return -1;
        snprintf(path, sizeof(path), "/proc/self/fd/%d", link);

        /* The file's mode lets only root write. Its owner may change that for a moment. */
        int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
        if (fd < 0 && errno == EACCES && chmod(path, 0644) == 0) {
                fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
                chmod(path, 0444);
        }
        return fd;
}

/* Only root may follow the links in map_files, so others depend on the fd that the library keeps. */
static int open_mapped(int thread, const char *range, struct file_id wanted)
{
        const struct dirent *entry;
        int fd = open_link(thread, range, wanted);
        CLEANUP(closep) int folder = fd < 0 ? openat(thread, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
        CLEANUP(closedirp) DIR *fds = folder < 0 ? NULL : fdopendir(folder);

        if (fds)
                take_fd(&folder);
        while (fd < 0 && fds && (entry = readdir(fds)))
                fd = open_link(dirfd(fds), entry->d_name, wanted);
        return fd;
}

/* Whether the path, as that thread would follow it, leads to the socket. */
static bool names_socket(const struct search *search, int thread, const char *path)
{
        bool is_absolute = path[0] == '/';
        CLEANUP(closep) int start = openat(thread, is_absolute ? "root" : "cwd", O_PATH | O_CLOEXEC);
        struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = is_absolute ? RESOLVE_IN_ROOT : 0 };
        CLEANUP(closep) int socket = (int)syscall(SYS_openat2, start, path, &how, sizeof(how));

        /* A sandbox may forbid that call. Without it, an absolute link on the way leads out of the root. */
        if (socket < 0 && errno == ENOSYS)
                socket = openat(start, path + strspn(path, "/"), O_PATH | O_CLOEXEC);
        return is_file(socket, search->socket);
}

/* A line reads "START-END rw-s OFFSET MAJOR:MINOR INODE NAME". The header is at offset 0. */
static void try_mapping(const struct search *search, pid_t pid, int thread, const char *line)
{
        static const char middle[] = " rw-s 00000000 ";
        const char *device = strstr(line, middle),
                   *inode = device ? strchr(device + strlen(middle), ' ') : NULL;
        struct region_file_header header;
        char range[64], *end;

        if (!inode || !strstr(inode, " /memfd:" REGION_FILE_OF_SCOPES " (deleted)\n") ||
            device != strchr(line, ' '))
                return;

        /* The names in map_files have no leading zeros. */
        unsigned long long start = strtoull(line, &end, 16);
        unsigned long long stop = strtoull(end + 1, NULL, 16);
        snprintf(range, sizeof(range), "map_files/%llx-%llx", start, stop);

        /* A daemon maps the headers of others' files, and no more of them. */
        if (stop - start <= page_round(REGION_FILE_HEADER_SIZE))
                return;

        CLEANUP(closep)
        int fd = open_mapped(thread, range,
                             (struct file_id){ search->memfd_device, strtoull(inode, NULL, 10) });
        if (fd < 0 || pread(fd, &header, sizeof(header), 0) != sizeof(header))
                return;
        header.label[sizeof(header.label) - 1] = header.socket[sizeof(header.socket) - 1] = '\0';
        if (names_socket(search, thread, header.socket))
                search->take(search->context, pid, fd, header.label);
}

static void search_process(const struct search *search, pid_t pid)
{
        CLEANUP(freep) char *line = NULL;
        size_t size = 0;
        char path[32];

        /* A thread has map_files only under this path, and not under task/. */
        snprintf(path, sizeof(path), "/proc/%d", process_find_live_thread(pid));
        CLEANUP(closep) int thread = open(path, O_PATH | O_CLOEXEC);
        CLEANUP(closep) int fd = thread < 0 ? -1 : openat(thread, "maps", O_RDONLY | O_CLOEXEC);
        CLEANUP(fclosep) FILE *maps = fd < 0 ? NULL : fdopen(fd, "r");

        if (maps)
                take_fd(&fd);
        while (maps && getline(&line, &size, maps) > 0)
                try_mapping(search, pid, thread, line);
}

static void search_all(const char *socket, void (*take)(void *context, pid_t pid, int fd, const char *label),
                       void *context)
{
        CLEANUP(closep) int memfd = memfd_create("pmud-search", MFD_CLOEXEC);
        struct search search = { identify(AT_FDCWD, socket), identify(memfd, "").device, take, context };
        CLEANUP(closedirp) DIR *processes = search.socket.inode && memfd >= 0 ? opendir("/proc") : NULL;

        for (const struct dirent *entry; processes && (entry = readdir(processes));) {
                pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

                if (pid > 0)
                        search_process(&search, pid);
        }
}

static void take_found(void *broker, pid_t pid, int fd, const char *label)
{
        share_found_file(broker, pid, fd, label, &(struct pmud_error){ 0 });
}

void regions_search(struct broker *broker, const char *path)
{
        search_all(path, take_found, broker);
}

struct sender {
        const char *path;
        int socket, result;
        struct pmud_error *error;
};

/* The daemon does not read yet, so each connection takes only what fits into its buffer. */
static void send_found(void *context, pid_t pid, int fd, const char *label)
{
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;
        struct sender *sender = context;

        share.label = (char *)label;
        PUT(&share, pid, pid);
        request.serial = 1;
        request.body_case = PMUD__WIRE__REQUEST__BODY_SHARE;
        request.share = &share;
        PUT(&request, version, PROTOCOL_VERSION);
        if (sender->socket >= 0 && pmud_frame_send(sender->socket, &request.base, &fd, 1) == 0)
                return;

        closep(&sender->socket);
        int r = sender->socket = pmud_connect_by(sender->path, 0, 0, sender->error);
        if (r >= 0 && (r = pmud_frame_send(sender->socket, &request.base, &fd, 1)) < 0)
                pmud_fail_system(sender->error, r, "hand a process's scopes to pmud");
        sender->result = r < 0 ? r : sender->result;
}

int regions_search_and_send(const char *path, struct pmud_error *error)
{
        struct sender sender = { path, -1, 0, error };

        search_all(path, send_found, &sender);
        closep(&sender.socket);
        return sender.result;
}
