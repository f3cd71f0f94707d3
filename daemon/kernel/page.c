#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "daemon/kernel/perf.h"
#include "proto/frame.h"

/* The daemon's pages lack F_SEAL_FUTURE_WRITE, or a restarted daemon could not map them for writing. */
#define OUR_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define CLIENT_SEALS (OUR_SEALS | F_SEAL_FUTURE_WRITE)

int page_map(struct page *page, int fd, size_t size, bool writable, struct pmud_error *error)
{
        void *data = mmap(NULL, size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd, 0);

        if (data == MAP_FAILED && errno == ENOMEM)
                return pmud_fail(
                        error, -ENOMEM, "no-memory",
                        "pmud cannot map another page; it is out of memory, or has reached vm.max_map_count");
        if (data == MAP_FAILED)
                return pmud_fail_system(error, -errno, "map a shared page");
        *page = (struct page){ data, size };
        return 0;
}

void page_unmap(struct page *page)
{
        if (page->data)
                munmap(take_pointer(&page->data), page->size);
}

int page_reopen_read_only(int fd)
{
        char path[32];

        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        /* Without O_NONBLOCK, a client could make this wait by F_SETLEASE. */
        return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static bool fill(int fd, const void *content, size_t size)
{
        if (!content)
                return ftruncate(fd, (off_t)size) == 0;
        errno = ENOSPC; /* for a short write */
        return pwrite(fd, content, size, 0) == (ssize_t)size;
}

int page_publish(const char *name, const void *content, size_t size, int *own, int *shared,
                 struct pmud_error *error)
{
        CLEANUP(closep) int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

        if (fd < 0 || !fill(fd, content, size) || fchmod(fd, 0600) < 0 ||
            fcntl(fd, F_ADD_SEALS, OUR_SEALS) < 0 || (*shared = page_reopen_read_only(fd)) < 0)
                return pmud_fail_system(error, -errno, "make a shared page");
        *own = take_fd(&fd);
        return 0;
}

int page_create(struct page *page, const char *name, size_t size, int *own, int *shared,
                struct pmud_error *error)
{
        CLEANUP(closep) int fd = -1, read_only = -1;
        int r = page_publish(name, NULL, size, &fd, &read_only, error);

        if (r == 0)
                r = page_map(page, fd, size, true, error);
        if (r < 0)
                return r;
        *(uint32_t *)page->data = PROTOCOL_VERSION;
        *own = take_fd(&fd);
        *shared = take_fd(&read_only);
        return 0;
}

/*
 * The size of a file with exactly those seals, or -1. The seals are checked first: only a memfd has them, and
 * a stat of any other file might block.
 */
static off_t sealed_size(int fd, int wanted)
{
        int seals = fcntl(fd, F_GET_SEALS);
        struct stat file;

        if (seals < 0 || (seals & CLIENT_SEALS) != wanted || fstat(fd, &file) < 0)
                return -1;
        return file.st_size;
}

/* Huge pages are refused, since touching one that the kernel cannot supply raises SIGBUS. */
static bool has_small_pages(int fd)
{
        struct statfs system;

        return fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

bool page_is_clients(int fd, size_t size)
{
        return sealed_size(fd, CLIENT_SEALS) == (off_t)size && has_small_pages(fd);
}

bool page_is_writable_memfd(int fd, size_t least, uint64_t *inode)
{
        struct stat file;

        if (!page_is_ours(fd, least) || !has_small_pages(fd) || (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR ||
            fstat(fd, &file) < 0)
                return false;
        *inode = file.st_ino;
        return true;
}

bool page_is_ours(int fd, size_t size)
{
        return sealed_size(fd, OUR_SEALS) >= (off_t)size;
}

size_t page_round(size_t size)
{
        size_t unit = getpagesize();

        return (size + unit - 1) / unit * unit;
}
