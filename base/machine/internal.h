/* What the readers of sysfs and of the device tree share. */
#pragma once

#include "base/array.h"
#include "base/machine/machine.h"
#include "base/machine/words.h"

#define PMUS_PATH "sys/bus/event_source/devices"
#define CPUS_PATH "sys/devices/system/cpu"

#define MACHINE_PMUS_MAX 4096
#define PMU_FORMATS_MAX 256
#define PMU_ALIASES_MAX 65536
#define ALIAS_TEXT_MAX 512

/* The machine owns the new PMU, whose family, kind and `traces` follow from its name. */
struct pmu *machine_add_pmu(struct machine *machine, const char *name, bool core);
int pmu_add_format(struct pmu *pmu, const char *name, unsigned word, uint64_t mask);
/* Copies the alias. pmu_sort_aliases() must follow before any lookup. */
int pmu_add_alias(struct pmu *pmu, const struct pmu_alias *alias);
void pmu_sort_aliases(struct pmu *pmu);
int pmu_alias_copy(struct pmu_alias *copy, const struct pmu_alias *alias);
void pmu_alias_clear(struct pmu_alias *alias);
void pmu_free(struct pmu *pmu);

/* Opens a file or folder under the machine's root. Returns the fd or a negative errno. */
int machine_open(const struct machine *machine, const char *path, int flags);
/* The name of the device-tree node that a device's folder links to. */
bool machine_linked_node(const struct machine *machine, const char *device, char node[NAME_MAX + 1]);
/* Reads to the end, and adds a NUL that `size` does not count. -EFBIG beyond `most` bytes. */
int file_slurp(int fd, size_t most, char **ret, size_t *size);

/* A folder's entries in version order, without hidden ones. An absent folder has none. */
struct listing {
        struct dirent **entries;
        int count;
};

int listing_read(struct listing *listing, int dir, const char *path);
void listing_clear(struct listing *listing);

int sysfs_read_cpus(struct machine *machine);
int sysfs_read_pmus(struct machine *machine);
/* A hash of all that machine_changed() looks at. */
uint64_t sysfs_fingerprint(const struct machine *machine);

/* Adds the tree in `path`, or the root's own if that is NULL, to what sysfs gave. */
int tree_read(struct machine *machine, const char *path, struct pmud_error *error);
