/* Gets a flattened tree that libfdt can safely walk: from a file, or packed from the kernel's folders. */
#include <fcntl.h>
#include <libfdt.h>
#include <sys/stat.h>

#include "base/machine/internal.h"

#define TREE_SIZE_MAX (4 << 20)
#define OLDEST_TREE_VERSION 17

/* fdt_check_full() of libfdt 1.6 loops for ever on a property whose length wraps round. */
static int check_lengths(const void *fdt, size_t size)
{
        for (int offset = 0, next;; offset = next) {
                uint32_t tag = fdt_next_tag(fdt, offset, &next);

                if (tag == FDT_END)
                        return next < 0 ? next : 0;
                if (tag != FDT_PROP)
                        continue;

                const fdt32_t *length = fdt_offset_ptr(fdt, offset + (int)FDT_TAGSIZE, sizeof(*length));
                if (!length || fdt32_ld(length) > size)
                        return -FDT_ERR_BADSTRUCTURE;
        }
}

static int check_blob(const void *fdt, size_t size)
{
        if (size < sizeof(struct fdt_header))
                return -FDT_ERR_TRUNCATED;
        if (fdt_magic(fdt) != FDT_MAGIC)
                return -FDT_ERR_BADMAGIC;
        if (fdt_version(fdt) < OLDEST_TREE_VERSION)
                return -FDT_ERR_BADVERSION;
        if (fdt_totalsize(fdt) > size)
                return -FDT_ERR_TRUNCATED;
        return fdt_check_header(fdt) ?: check_lengths(fdt, size) ?: fdt_check_full(fdt, size);
}

static int pack_property(void *fdt, int dir, const char *name)
{
        CLEANUP(closep) int fd = openat(dir, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        CLEANUP(freep) char *value = NULL;
        size_t size;

        /* A few properties are readable only by root, and none of them is about counters. */
        if (fd < 0 || file_read_all(fd, TREE_SIZE_MAX, &value, &size) < 0)
                return 0;
        return fdt_property(fdt, name, value, (int)size) < 0 ? -EFBIG : 0;
}

static int pack_node(void *fdt, int dir, const char *name, int depth) /* NOLINT(misc-no-recursion) */
{
        CLEANUP(dir_listing_clear) struct dir_listing listing = { 0 };
        int r = dir_listing_read(&listing, dir, ".");

        if (r >= 0 && (depth >= TREE_DEPTH_MAX || fdt_begin_node(fdt, name) < 0))
                r = -EFBIG;
        /* Properties must come before children. */
        for (int children = 0; children <= 1; children++)
                for (int i = 0; r >= 0 && i < listing.count; i++) {
                        const char *entry = listing.entries[i]->d_name;
                        CLEANUP(closep)
                        int child = openat(dir, entry, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

                        if (child >= 0 && children)
                                r = pack_node(fdt, child, entry, depth + 1);
                        else if (child < 0 && !children)
                                r = pack_property(fdt, dir, entry);
                }
        return r >= 0 && fdt_end_node(fdt) < 0 ? -EFBIG : r;
}

static int pack_folder(int dir, char **ret, size_t *size)
{
        char *fdt = *ret = malloc(TREE_SIZE_MAX);

        if (!fdt)
                return -ENOMEM;
        if (fdt_create(fdt, TREE_SIZE_MAX) < 0 || fdt_finish_reservemap(fdt) < 0)
                return -EFBIG;

        int r = pack_node(fdt, dir, "", 0);
        *size = TREE_SIZE_MAX;
        return r >= 0 && fdt_finish(fdt) < 0 ? -EFBIG : r;
}

static int read_tree(int fd, const char *path, void **ret, struct pmud_error *error)
{
        CLEANUP(freep) char *fdt = NULL;
        struct stat status;
        size_t size = 0;
        int r = fd;

        if (fd >= 0 && fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
                r = pack_folder(fd, &fdt, &size);
        else if (fd >= 0)
                r = file_read_all(fd, TREE_SIZE_MAX, &fdt, &size);
        if (r == -EFBIG)
                return pmud_fail(
                        error, -E2BIG, "bad-dtb",
                        "%s is beyond the limits of a device tree (%d MiB, %d levels); check the path", path,
                        TREE_SIZE_MAX >> 20, TREE_DEPTH_MAX);
        if (r < 0)
                return pmud_fail(error, -EINVAL, "bad-dtb",
                                 "cannot read the device tree %s: %s; check the path", path, strerror(-r));

        r = check_blob(fdt, size);
        if (r < 0)
                return pmud_fail(
                        error, -EINVAL, "bad-dtb",
                        "%s is not a whole device tree blob (%s); compile a source with `dtc -O dtb`", path,
                        fdt_strerror(r));
        *ret = take_pointer(&fdt);
        return 0;
}

int tree_blob_load(const struct machine *machine, const char *path, void **ret, struct pmud_error *error)
{
        /* The blob comes first since it takes one read, but only root may open it. */
        static const char *const places[] = { "sys/firmware/fdt", "sys/firmware/devicetree/base",
                                              "proc/device-tree" };

        *ret = NULL;
        if (path) {
                CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

                return read_tree(fd < 0 ? -errno : fd, path, ret, error);
        }

        /* Warn only if all fail. A POWER partition's blob has version 16, but its folders can be read. */
        struct pmud_error problem = { 0 };
        for (size_t i = 0; i < ARRAY_SIZE(places) && !*ret; i++) {
                CLEANUP(closep) int fd = machine_open(machine, places[i], 0);

                if (fd >= 0)
                        read_tree(fd, places[i], ret, &problem);
        }
        if (!*ret && problem.code)
                machine_warn(machine, "%s", problem.message);
        return 0;
}
