#include <elfutils/libdwelf.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <zlib.h>

#include "base/text.h"
#include "client/report/elf_files.h"

#define DEBUG_FOLDER "/usr/lib/debug"
#define MAX_BUILD_ID 64
/* Files up to this size are read and not mapped, since a mapped file that is cut short raises SIGBUS. */
#define MAX_READ_SIZE (128 << 20)

/* What a debug file must match: the build id or, if that has no bytes, the checksum. */
struct identity {
        const unsigned char *build_id;
        ssize_t size;
        GElf_Word crc;
};

Elf_Scn *elf_section(Elf *elf, const char *name, GElf_Shdr *ret)
{
        size_t names;

        if (elf_getshdrstrndx(elf, &names) < 0)
                return NULL;
        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
                if (gelf_getshdr(section, ret) &&
                    strcmp(elf_strptr(elf, names, ret->sh_name) ?: "", name) == 0)
                        return section;
        return NULL;
}

static void close_file(struct elf_file *file)
{
        if (!file->elf)
                return;
        elf_end(take_pointer(&file->elf));
        close(file->fd);
}

/* Takes over the fd, which may be negative. */
static bool adopt(struct elf_file *file, int fd)
{
        if (fd < 0)
                return false;
        file->fd = fd;
        if (fstat(fd, &file->status) == 0)
                file->elf = elf_begin(fd, file->status.st_size > MAX_READ_SIZE ? ELF_C_READ_MMAP : ELF_C_READ,
                                      NULL);
        if (!file->elf)
                close(fd);
        else if (elf_kind(file->elf) != ELF_K_ELF)
                close_file(file);
        return file->elf;
}

/*
 * The process's user controls the path, so it is opened for reading only once it is known to be a regular
 * file with content, and with that inode unless that is 0.
 */
static PRINTF(3, 4) bool open_file(struct elf_file *file, uint64_t inode, const char *format, ...)
{
        char path[PATH_MAX + 32];
        struct stat status;
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(path, sizeof(path), format, arguments);
        va_end(arguments);

        CLEANUP(closep) int fd = open(path, O_PATH | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
            (inode && status.st_ino != inode))
                return false;
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        return adopt(file, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

/* The kernel gives all processes of one ABI the same vDSO, so this is a copy of our own. */
static int copy_vdso(void)
{
        const ElfW(Ehdr) *header =
                (const void *)getauxval(AT_SYSINFO_EHDR); /* NOLINT(performance-no-int-to-ptr) */
        CLEANUP(closep) int fd = header ? memfd_create("vdso", MFD_CLOEXEC) : -1;

        if (fd < 0 || write(fd, header, header->e_shoff + (size_t)header->e_shnum * header->e_shentsize) < 0)
                return -1;
        return take_fd(&fd);
}

static bool open_mapped(struct elf_file *file, const char *root, const struct mapped_range *range)
{
        if (strcmp(range->path, VDSO_PATH) == 0)
                return adopt(file, copy_vdso());
        /* The last two reach a deleted file: any user the program, and a privileged one a library too. */
        return open_file(file, range->inode, "%s%s", root, range->path) ||
               open_file(file, range->inode, "%s", range->path) ||
               open_file(file, range->inode, "/proc/%" PRIu32 "/exe", range->pid) ||
               open_file(file, range->inode, "/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, range->pid,
                         range->start, range->end);
}

static GElf_Word checksum(int fd)
{
        unsigned char block[1 << 14];
        uLong crc = 0;
        off_t at = 0;

        for (ssize_t n; (n = pread(fd, block, sizeof(block), at)) > 0; at += n)
                crc = crc32(crc, block, (uInt)n);
        return (GElf_Word)crc;
}

/* Opens the file ROOT FOLDER/NAME, and keeps it if it belongs to the same build. */
static bool open_matching(struct elf_file *file, const struct identity *wanted, const char *root,
                          const char *folder, const char *name)
{
        const void *id;

        if (!open_file(file, 0, "%s%s/%s", root, folder, name))
                return false;
        if (wanted->size > 0 ? dwelf_elf_gnu_build_id(file->elf, &id) != wanted->size ||
                                       memcmp(id, wanted->build_id, (size_t)wanted->size) != 0
                             : checksum(file->fd) != wanted->crc)
                close_file(file);
        return file->elf;
}

/* Looks where gdb does: by build id, and then by a name, which may be NULL, from the module's folder. */
static bool open_debug_under(struct elf_file *file, const struct identity *wanted, const char *root,
                             const char *module, const char *name)
{
        static const char *const around[][2] = { { "", "" }, { "", "/.debug" }, { DEBUG_FOLDER, "" } };
        const char *slash = strrchr(module, '/') ?: module;
        char text[PATH_MAX] = "";

        if (wanted->size > 0 && wanted->size <= MAX_BUILD_ID) {
                for (ssize_t i = 0; i < wanted->size; i++)
                        pmud_text_join(text, sizeof(text), i == 1 ? "/" : "", "%02x", wanted->build_id[i]);
                pmud_text_join(text, sizeof(text), ".", "debug");
                if (open_matching(file, wanted, root, DEBUG_FOLDER "/.build-id", text))
                        return true;
        }
        if (name && name[0] == '/')
                return open_matching(file, wanted, root, "", name + 1);
        for (size_t i = 0; name && i < ARRAY_SIZE(around); i++) {
                snprintf(text, sizeof(text), "%s%.*s%s", around[i][0], (int)(slash - module), module,
                         around[i][1]);
                if (open_matching(file, wanted, root, text, name))
                        return true;
        }
        return false;
}

/* Looks under the process's root, and then under the viewer's. */
static bool open_debug(struct elf_file *file, const struct identity *wanted, const char *root,
                       const char *module, const char *name)
{
        return open_debug_under(file, wanted, root, module, name) ||
               open_debug_under(file, wanted, "", module, name);
}

/* The link to a file of dwz is its name, a NUL, and its build id. A relative name starts at the linking file.
 */
static bool open_common(struct elf_files *files, Elf_Data *link, const char *root, const char *module)
{
        const char *name = link ? link->d_buf : NULL, *end = name ? memchr(name, '\0', link->d_size) : NULL;
        char self[32], linking[PATH_MAX] = "";

        if (!end)
                return false;

        struct identity wanted = { (const unsigned char *)end + 1, name + link->d_size - (end + 1) };
        snprintf(self, sizeof(self), "/proc/self/fd/%d",
                 files->debug.elf ? files->debug.fd : files->mapped.fd);
        return open_debug(&files->common, &wanted, root,
                          readlink(self, linking, sizeof(linking) - 1) > 0 ? linking : module, name);
}

void elf_files_open(struct elf_files *files, const struct mapped_range *range)
{
        struct identity wanted = { 0 };
        GElf_Shdr header;
        char root[32];

        elf_version(EV_CURRENT);
        snprintf(root, sizeof(root), "/proc/%" PRIu32 "/root", range->pid);
        if (!open_mapped(&files->mapped, root, range))
                return;
        if (!elf_section(files->mapped.elf, ".debug_info", &header)) {
                const void *id = NULL;

                wanted.size = dwelf_elf_gnu_build_id(files->mapped.elf, &id);
                wanted.build_id = id;
                open_debug(&files->debug, &wanted, root, range->path,
                           dwelf_elf_gnu_debuglink(files->mapped.elf, &wanted.crc));
        }

        Elf_Scn *link = elf_section(elf_files_dwarf(files), ".gnu_debugaltlink", &header);
        files->lacks_common = link && !open_common(files, elf_getdata(link, NULL), root, range->path);
}

static bool has_changed(const struct elf_file *file)
{
        struct stat now;

        return file->elf && (fstat(file->fd, &now) < 0 || now.st_size != file->status.st_size ||
                             now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
                             now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec);
}

bool elf_files_have_changed(const struct elf_files *files)
{
        return has_changed(&files->mapped) || has_changed(&files->debug) || has_changed(&files->common);
}

void elf_files_close(struct elf_files *files)
{
        close_file(&files->mapped);
        close_file(&files->debug);
        close_file(&files->common);
}
