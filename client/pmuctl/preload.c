#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "client/pmuctl/preload.h"

#define DEFAULT_PATH "/bin:/usr/bin" /* execvp's */

/* One that lies with pmuctl, in a build's folder or beside a copy, comes before the installed one. */
static int find_library(char path[PATH_MAX], struct pmud_error *error)
{
        static const char *const places[] = { ".", "../preload" };
        CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
        char tried[PATH_MAX];

        for (size_t i = 0; self && i < ARRAY_SIZE(places); i++) {
                snprintf(tried, sizeof(tried), "%.*s/%s/" PRELOAD_NAME, (int)(strrchr(self, '/') - self),
                         self, places[i]);
                if (realpath(tried, path))
                        return 0;
        }
        snprintf(path, PATH_MAX, "%s", PMUD_LIBDIR "/" PRELOAD_NAME);
        if (access(path, R_OK) < 0)
                return pmud_fail(error, -EOPNOTSUPP, "no-library", "cannot read %s; install libpmud1", path);
        return 0;
}

/* As execvp() does. If there is none, the exec will say so. */
static bool find_program(const char *name, char path[PATH_MAX])
{
        struct stat file;

        if (strchr(name, '/'))
                return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX;
        for (const char *folder = getenv("PATH") ?: DEFAULT_PATH;; folder++) {
                int length = (int)strcspn(folder, ":");

                snprintf(path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", name);
                if (access(path, X_OK) == 0 && stat(path, &file) == 0 && S_ISREG(file.st_mode))
                        return true;
                if (!*(folder += length))
                        return false;
        }
}

/* Why the program would not load the library, or NULL. Of a script or an unreadable file, nothing is known.
 */
static const char *find_obstacle(const char *path)
{
        CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        ElfW(Ehdr) header;
        ElfW(Phdr) segment;
        struct stat file;

        if (fd < 0 || fstat(fd, &file) < 0 || pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
            memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
                return NULL;
        if (((file.st_mode & S_ISUID) && file.st_uid != getuid()) ||
            ((file.st_mode & S_ISGID) && file.st_gid != getgid()) ||
            (getuid() != 0 && fgetxattr(fd, "security.capability", NULL, 0) > 0))
                return "gains privilege when it starts";
        if (header.e_ident[EI_CLASS] != (sizeof(long) == 8 ? ELFCLASS64 : ELFCLASS32))
                return "is built for another architecture";

        for (size_t i = 0; i < header.e_phnum; i++)
                if (pread(fd, &segment, sizeof(segment), (off_t)(header.e_phoff + i * header.e_phentsize)) !=
                            sizeof(segment) ||
                    segment.p_type == PT_INTERP)
                        return NULL;
        return "is linked statically";
}

int preload_into(const char *program, bool loop, struct pmud_error *error)
{
        char path[PATH_MAX];
        const char *obstacle = find_program(program, path) ? find_obstacle(path) : NULL;
        const char *others = getenv("LD_PRELOAD") ?: "";
        char *list;

        if (obstacle)
                return pmud_fail(error, -EOPNOTSUPP, "no-preload",
                                 "%.200s %s, so no library can be preloaded into it and this cannot work; "
                                 "use another build of it, or count it whole with `pmuctl stat`",
                                 path, obstacle);

        int r = find_library(path, error);
        if (r < 0)
                return r;
        if (strpbrk(path, " :"))
                return pmud_fail(error, -EOPNOTSUPP, "no-library",
                                 "LD_PRELOAD cannot name %.200s, for the blank or colon in it; move pmud",
                                 path);

        /* The others stay first, as a sanitizer's library must. */
        if (asprintf(&list, "%s%s%s", others, *others ? ":" : "", path) < 0)
                return pmud_fail_memory(error);
        r = setenv("LD_PRELOAD", list, true) < 0 || (loop && setenv("PMUD_LOOP", "1", true) < 0)
                    ? pmud_fail_memory(error)
                    : 0;
        free(list);
        return r;
}
