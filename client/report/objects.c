#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/text.h"
#include "client/report/objects.h"

#define MAX_FIELDS 10 /* that are needed of a line of /proc/net */

const char *call_name(unsigned number)
{
        static const struct {
                unsigned number;
                const char *name;
        } calls[] = {
#include "client/report/calls.inc"
        };

        for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
                if (calls[i].number == number)
                        return calls[i].name;
        return NULL;
}

/* The kernel writes an address as words of 8 hexadecimal digits, in the machine's byte order, and a port. */
static void add_address(char *buffer, size_t size, const char *separator, const char *field)
{
        size_t n_words = strcspn(field, ":") / 8;
        char text[INET6_ADDRSTRLEN] = "", digits[9] = "";
        uint32_t words[4] = { 0 };

        if ((n_words != 1 && n_words != 4) || field[8 * n_words] != ':')
                return;
        for (size_t i = 0; i < n_words; i++)
                words[i] = strtoul(memcpy(digits, field + 8 * i, 8), NULL, 16);
        inet_ntop(n_words == 1 ? AF_INET : AF_INET6, words, text, sizeof(text));

        unsigned long port = strtoul(field + 8 * n_words + 1, NULL, 16);
        if (port != 0)
                pmud_text_join(buffer, size, separator, n_words == 1 ? "%s:%lu" : "[%s]:%lu", text, port);
}

/* Looks for a socket in one table of /proc/PID/net, and leaves the buffer alone if it is not there. */
static bool find_socket(uint32_t pid, const char *table, uint64_t inode, char *buffer, size_t size)
{
        bool is_unix = strcmp(table, "unix") == 0;
        CLEANUP(freep) char *line = NULL;
        size_t room = 0;
        char path[64];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/net/%s", pid, table);

        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        while (file && getline(&line, &room, file) > 0) {
                char *fields[MAX_FIELDS], *rest = NULL;

                for (size_t i = 0; i < MAX_FIELDS; i++)
                        fields[i] =
                                strtok_r(i == 0 ? line : NULL, is_unix && i >= 7 ? "\n" : " \n", &rest) ?: "";
                if (strtoull(fields[is_unix ? 6 : 9], NULL, 10) != inode)
                        continue;
                if (is_unix)
                        snprintf(buffer, size, "unix %s", fields[7][0] ? fields[7] : "socket");
                else {
                        snprintf(buffer, size, "%.3s", table);
                        add_address(buffer, size, " ", fields[1]);
                        add_address(buffer, size, " to ", fields[2]);
                }
                return true;
        }
        return false;
}

int fd_name(uint32_t pid, uint32_t fd, uint32_t inode, uint64_t used_ns, char *buffer, size_t size)
{
        static const char *const tables[] = { "unix", "tcp", "tcp6", "udp", "udp6" };
        char path[64], target[PATH_MAX] = "";
        struct statx status;

        /* With an fd of our own, the inode and the path are of one file, whatever the process does meanwhile.
         */
        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/fd/%" PRIu32, pid, fd);

        CLEANUP(closep) int own = open(path, O_PATH | O_CLOEXEC);
        if (own < 0 ||
            statx(own, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_BTIME,
                  &status) < 0 ||
            (uint32_t)status.stx_ino != inode)
                return -ENOENT;
        if (status.stx_mask & STATX_BTIME &&
            (uint64_t)status.stx_btime.tv_sec * NS_PER_S + status.stx_btime.tv_nsec > used_ns)
                return -ESTALE;

        /* An eventfd, a timerfd and their like all share one inode, so it does not tell them apart. */
        snprintf(path, sizeof(path), "/proc/self/fd/%d", own);
        if (readlink(path, target, sizeof(target) - 1) <= 0 || strncmp(target, "anon_inode:", 11) == 0)
                return -ENOENT;
        text_copy(buffer, size, target);
        for (size_t i = 0; S_ISSOCK(status.stx_mode) && i < ARRAY_SIZE(tables); i++)
                if (find_socket(pid, tables[i], status.stx_ino, buffer, size))
                        break;
        return 0;
}

/* Finds the process's cgroup in the text of /proc/PID/cgroup. A tree of version 1 goes before the unified
 * one. */
static char *find_cpu_cgroup(char *text, const char **root)
{
        char *unified = NULL;

        for (char *line; (line = strsep(&text, "\n"));) {
                strsep(&line, ":");

                char *controllers = strsep(&line, ":");
                if (line && !controllers[0])
                        unified = line;
                while (line && controllers)
                        if (strcmp(strsep(&controllers, ","), "cpu") == 0) {
                                *root = CGROUP_ROOT "/cpu";
                                return line;
                        }
        }
        *root = CGROUP_ROOT;
        return unified;
}

bool cgroup_name(uint32_t pid, uint64_t id, char *buffer, size_t size)
{
        char path[PATH_MAX], text[4 * PATH_MAX];
        struct stat status;
        const char *root;

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/cgroup", pid);
        if (pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0)
                return false;
        for (char *cgroup = find_cpu_cgroup(text, &root); cgroup;) {
                snprintf(path, sizeof(path), "%s%s", root, cgroup);
                if (stat(path, &status) == 0 && status.st_ino == id) {
                        text_copy(buffer, size, cgroup[0] ? cgroup : "/");
                        return true;
                }

                char *slash = strrchr(cgroup, '/');
                if (!slash)
                        break;
                *slash = '\0';
        }
        return false;
}
