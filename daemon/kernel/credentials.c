#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "daemon/kernel/process.h"

static int failure(void)
{
        return errno == ENOENT ? -ESRCH : -errno;
}

int credentials_open(pid_t pid, pid_t tid)
{
        char path[48];

        snprintf(path, sizeof(path), "/proc/%d/task/%d", pid, tid);

        int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return fd < 0 ? failure() : fd;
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
                return failure();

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
        return ferror(file) ? failure() : found == 4 ? 0 : -EIO;
}

/* A file that this kernel lacks, for want of namespaces or of a security module, reads as empty. */
static int read_start(int folder, const char *name, char *text, size_t size)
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
        ret->has_user_map = read_start(folder, "uid_map", ret->user_map, sizeof(ret->user_map)) == 0;
        /* Only privilege can give another namespace the daemon's map. */
        ret->in_our_namespace = ret->has_user_map &&
                                read_start(AT_FDCWD, "/proc/self/uid_map", our_map, sizeof(our_map)) == 0 &&
                                strcmp(our_map, ret->user_map) == 0;
        ret->has_label = read_start(folder, "attr/current", ret->label, sizeof(ret->label)) == 0;

        /* Last, since it fails for a thread that has ended, whose other files would read as empty. */
        return read_status(folder, ret);
}

void credentials_clear(struct credentials *credentials)
{
        free(credentials->groups);
}
