#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/text.h"
#include "client/report/addresses.h"

/* A line of /proc/PID/maps. */
struct mapped_range {
        uint64_t start, offset, inode;
        char path[PATH_MAX];
};

/* Parses the line at `*text`, and moves on to the next. False at the end. */
static bool next_range(const char **text, struct mapped_range *ret)
{
        const char *end = strchrnul(*text, '\n');
        char line[PATH_MAX], *rest = line;

        if (end == *text)
                return false;
        snprintf(line, sizeof(line), "%.*s", (int)(end - *text), *text);
        *text = end + (*end != '\0');

        ret->start = strtoull(strsep(&rest, " "), NULL, 16);
        strsep(&rest, " "); /* the permissions */
        ret->offset = strtoull(strsep(&rest, " ") ?: "", NULL, 16);
        strsep(&rest, " "); /* the device */
        ret->inode = strtoull(strsep(&rest, " ") ?: "", NULL, 10);
        text_copy(ret->path, sizeof(ret->path), rest ? rest + strspn(rest, " ") : "");
        return true;
}

void address_space_refresh(struct address_space *space)
{
        CLEANUP(freep) char *maps = NULL;
        struct mapped_range range;
        size_t room = 0;
        char path[32];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/maps", space->pid);

        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        if (!file || getdelim(&maps, &room, '\0', file) <= 0)
                return;
        for (const char *text = maps; next_range(&text, &range);)
                if (range.inode == space->region_file && strncmp(range.path, "/memfd:", 7) == 0) {
                        free(space->maps);
                        space->maps = take_pointer(&maps);
                        return;
                }
}

/* The process's user controls the path, so it is opened for reading only once it is known to be that file. */
static int open_if_same(const char *root, const struct mapped_range *range)
{
        char path[PATH_MAX + 32];
        struct stat status;

        snprintf(path, sizeof(path), "%s%s", root, range->path);

        CLEANUP(closep) int fd = open(path, O_PATH | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_ino != range->inode)
                return -1;
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* Opens the last file that starts at or below the address, since its .bss lies beyond the file's mappings. */
static int open_module(const struct address_space *space, uint64_t address, struct mapped_range *ret)
{
        struct mapped_range range;
        char root[32];

        ret->inode = 0;
        for (const char *text = space->maps ?: ""; next_range(&text, &range) && range.start <= address;)
                /* A small file's first page is mapped once more, for its data. */
                if (range.inode != 0 && range.offset == 0 && range.inode != ret->inode)
                        *ret = range;
        if (ret->inode == 0)
                return -1;
        snprintf(root, sizeof(root), "/proc/%" PRIu32 "/root", space->pid);

        int fd = open_if_same(root, ret);
        return fd >= 0 ? fd : open_if_same("", ret);
}

static void dwfl_endp(Dwfl **dwfl)
{
        dwfl_end(*dwfl);
}

bool address_space_name(const struct address_space *space, uint64_t address, char *buffer, size_t size)
{
        /* This finds a stripped file's symbols in /usr/lib/debug, and asks no server. */
        static const Dwfl_Callbacks callbacks = { .find_debuginfo = dwfl_build_id_find_debuginfo };
        struct mapped_range range;
        CLEANUP(closep) int fd = open_module(space, address, &range);
        CLEANUP(dwfl_endp) Dwfl *dwfl = fd < 0 ? NULL : dwfl_begin(&callbacks);
        Dwfl_Module *module =
                dwfl ? dwfl_report_elf(dwfl, range.path, range.path, fd, range.start, false) : NULL;
        GElf_Off offset;
        GElf_Sym symbol;

        if (!module)
                return false;
        take_fd(&fd);
        dwfl_report_end(dwfl, NULL, NULL);

        const char *name = dwfl_module_addrinfo(module, address, &offset, &symbol, NULL, NULL, NULL);
        if (!name || offset >= symbol.st_size)
                return false;
        text_copy(buffer, size, name);
        if (offset > 0)
                pmud_text_join(buffer, size, "+", "%#" PRIx64, (uint64_t)offset);
        return true;
}

void address_space_clear(struct address_space *space)
{
        free(take_pointer(&space->maps));
}
