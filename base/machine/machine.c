/* Loads a machine, from sysfs and then from the device tree, and reads the files under its root. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/machine/internal.h"
#include "base/text.h"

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

bool machine_read(const struct machine *machine, const char *path, char *text, size_t size)
{
        CLEANUP(closep) int root = machine_open(machine, ".", O_PATH);

        return root >= 0 && pmud_file_read(root, path, text, size) > 0;
}

static int is_visible(const struct dirent *entry)
{
        return entry->d_name[0] != '.';
}

int dir_listing_read(struct dir_listing *listing, int dir, const char *path)
{
        int count = scandirat(dir, path, &listing->entries, is_visible, versionsort);

        if (count < 0)
                return errno == ENOENT ? 0 : -errno;
        listing->count = count;
        return 0;
}

void dir_listing_clear(struct dir_listing *listing)
{
        for (int i = 0; i < listing->count; i++)
                free(listing->entries[i]);
        free(listing->entries);
        *listing = (struct dir_listing){ 0 };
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

int file_read_all(int fd, size_t most, char **ret, size_t *size)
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

static int read_root(struct machine *machine, const char *root, struct pmud_error *error)
{
        machine->root = realpath(root, NULL);

        CLEANUP(closep) int sys = machine->root ? machine_open(machine, "sys", O_DIRECTORY) : -errno;
        if (sys == -ENOENT || sys == -ENOTDIR || sys == -EACCES)
                return pmud_fail(error, -EINVAL, "bad-sysroot",
                                 "cannot open %s/sys: %s; a sysroot is the folder that holds sys/ and proc/",
                                 root, strerror(-sys));
        if (!machine->root || sys < 0)
                return pmud_fail_system(error, sys, "open sysfs");

        machine->live = strcmp(machine->root, "/") == 0;
        /* Taken first, so that a change during the reading shows as a change afterwards. */
        machine->fingerprint = sysfs_fingerprint(machine);

        int r = sysfs_read_cpus(machine);
        if (r >= 0)
                r = sysfs_read_pmus(machine);
        return r < 0 ? pmud_fail_system(error, r, "read the PMUs in sysfs") : 0;
}

static int compare_pmus(const void *a, const void *b)
{
        const struct pmu *left = *(struct pmu *const *)a, *right = *(struct pmu *const *)b;

        if (left->kind != right->kind)
                return (int)left->kind - (int)right->kind;
        return strverscmp(left->family, right->family) ?: strverscmp(left->name, right->name);
}

int machine_load(struct machine **ret, const struct machine_source *source, struct pmud_error *error)
{
        struct machine *machine = calloc(1, sizeof(*machine));
        int r = 0;

        *ret = NULL;
        if (!machine)
                return pmud_fail_memory(error);
        machine->warn = source->warn;
        machine->context = source->context;

        if (source->sysroot || !source->dtb)
                r = read_root(machine, source->sysroot ?: "/", error);
        if (r >= 0)
                r = tree_read(machine, source->dtb, error);
        if (r < 0) {
                machine_free(machine);
                return r;
        }
        if (machine->n_pmus)
                qsort(machine->pmus, machine->n_pmus, sizeof(struct pmu *), compare_pmus);
        *ret = machine;
        return 0;
}

bool machine_changed(const struct machine *machine)
{
        return machine->root && sysfs_fingerprint(machine) != machine->fingerprint;
}

void machine_warn(const struct machine *machine, const char *format, ...)
{
        char message[1024], printable[2048];
        va_list arguments;

        if (!machine->warn)
                return;
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);
        machine->warn(machine->context, pmud_text_escape(message, printable, sizeof(printable)));
}

void machine_free(struct machine *machine)
{
        if (!machine)
                return;
        for (size_t i = 0; i < machine->n_pmus; i++)
                pmu_free(machine->pmus[i]);
        free(machine->pmus);
        free(machine->topology);
        free(machine->root);
        free(machine);
}

const struct pmu *machine_find_pmu(const struct machine *machine, const char *name)
{
        for (size_t i = 0; i < machine->n_pmus; i++)
                if (name_is(machine->pmus[i]->name, name))
                        return machine->pmus[i];
        return NULL;
}

int machine_socket(const struct machine *machine, int cpu)
{
        return cpu >= 0 && (size_t)cpu < machine->n_places ? machine->topology[cpu].socket : 0;
}

int machine_die(const struct machine *machine, int cpu)
{
        return cpu >= 0 && (size_t)cpu < machine->n_places ? machine->topology[cpu].die : 0;
}
