/* What the readers of sysfs and of the device tree share. */
#pragma once

#include "base/array.h"
#include "base/machine/files.h"
#include "base/machine/machine.h"
#include "base/machine/words.h"

#define PMUS_PATH "sys/bus/event_source/devices"
#define CPUS_PATH "sys/devices/system/cpu"

#define MACHINE_PMUS_MAX 4096
#define PMU_FORMATS_MAX 256
#define PMU_ALIASES_MAX 65536

/* The machine owns the new PMU, whose family, kind and `traces` follow from its name. */
struct pmu *machine_add_pmu(struct machine *machine, const char *name, bool core);
int pmu_add_format(struct pmu *pmu, const char *name, unsigned word, uint64_t mask);
/* Copies the alias. pmu_sort_aliases() must follow before any lookup. */
int pmu_add_alias(struct pmu *pmu, const struct pmu_alias *alias);
void pmu_sort_aliases(struct pmu *pmu);
void pmu_free(struct pmu *pmu);

/* Opens a file or folder under the machine's root. Returns the fd or a negative errno. */
int machine_open(const struct machine *machine, const char *path, int flags);
/* The name of the device-tree node that a device's folder links to. */
bool machine_linked_node(const struct machine *machine, const char *device, char node[NAME_MAX + 1]);
int sysfs_read_cpus(struct machine *machine);
int sysfs_read_pmus(struct machine *machine);
/* A hash of all that machine_changed() looks at. */
uint64_t sysfs_fingerprint(const struct machine *machine);

/* Adds the tree in `path`, or the root's own if that is NULL, to what sysfs gave. */
int tree_read(struct machine *machine, const char *path, struct pmud_error *error);
