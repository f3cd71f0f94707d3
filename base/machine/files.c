/* Files, folders and links under a machine's root. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/machine/internal.h"

typedef char file_block[4096];

int machine_open(const struct machine *machine, const char *path, int flags)
{
        char full[PATH_MAX];

        if (!machine->root)
                return -ENOENT;
        if (snprintf(full, sizeof(full), "%s/%s", machine->root, path) >= (int)sizeof(full))
                return -ENAMETOOLONG;

        int fd = open(full, flags | O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        return fd < 0 ? -errno : fd;
}

static int is_visible(const struct dirent *entry)
{
        return entry->d_name[0] != '.';
}

int listing_read(struct listing *listing, int dir, const char *path)
{
        int count = scandirat(dir, path, &listing->entries, is_visible, versionsort);

        if (count < 0)
                return errno == ENOENT ? 0 : -errno;
        listing->count = count;
        return 0;
}

void listing_clear(struct listing *listing)
{
        for (int i = 0; i < listing->count; i++)
                free(listing->entries[i]);
        free(listing->entries);
        *listing = (struct listing){ 0 };
}

bool machine_linked_node(const struct machine *machine, const char *device, char node[NAME_MAX + 1])
{
        CLEANUP(closep) int dir = machine_open(machine, device, O_DIRECTORY);
        char target[PATH_MAX];
        ssize_t length = dir < 0 ? -1 : readlinkat(dir, "of_node", target, sizeof(target) - 1);

        if (length <= 0)
                return false;
        target[length] = '\0';
        snprintf(node, NAME_MAX + 1, "%s", basename(target));
        return true;
}

int file_slurp(int fd, size_t most, char **ret, size_t *size)
{
        /* New blocks are zeroed, and the last read leaves room in one, so a NUL follows the data. */
        CLEANUP(freep) file_block *blocks = NULL;
        struct stat status;
        size_t n_blocks = 0;

        if (fstat(fd, &status) == 0 && (uint64_t)status.st_size > most)
                return -EFBIG;
        for (*size = 0; *size <= most;) {
                if (*size == n_blocks * sizeof(*blocks) && !APPEND(blocks, n_blocks))
                        return -ENOMEM;

                ssize_t got = read(fd, (char *)blocks + *size, n_blocks * sizeof(*blocks) - *size);
                if (got < 0)
                        return -errno;
                if (got == 0) {
                        *ret = take_pointer(&blocks);
                        return 0;
                }
                *size += got;
        }
        return -EFBIG;
}
