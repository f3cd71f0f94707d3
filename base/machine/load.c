/* Loads a machine: sysfs first, then the device tree, which adds to what sysfs gave. */
#include <fcntl.h>
#include <string.h>

#include "base/machine/internal.h"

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
