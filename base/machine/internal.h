/* What the readers of sysfs and of the device tree share. */
#pragma once

#include "base/array.h"
#include "base/machine/machine.h"
#include "base/machine/words.h"

#define MACHINE_PMUS_MAX 4096
#define PMU_FORMATS_MAX 256
#define PMU_ALIASES_MAX 65536
#define TREE_DEPTH_MAX 32

/* The machine owns the new PMU, whose family, kind and `traces` follow from its name. */
struct pmu *machine_add_pmu(struct machine *machine, const char *name, bool core);
int pmu_add_format(struct pmu *pmu, const char *name, unsigned word, uint64_t mask);
/* Copies the alias. pmu_sort_aliases() must follow before any lookup. */
int pmu_add_alias(struct pmu *pmu, const struct pmu_alias *alias);
void pmu_sort_aliases(struct pmu *pmu);
void pmu_free(struct pmu *pmu);

/* The name of the device-tree node that a device's folder links to. */
bool machine_linked_node(const struct machine *machine, const char *device, char node[NAME_MAX + 1]);
int sysfs_read_cpus(struct machine *machine);
int sysfs_read_pmus(struct machine *machine);
/* A hash of all that machine_changed() looks at. */
uint64_t sysfs_fingerprint(const struct machine *machine);

/* Adds the tree in `path`, or the root's own if that is NULL, to what sysfs gave. */
int tree_read(struct machine *machine, const char *path, struct pmud_error *error);
/* Loads and checks the tree in `path`, or else the root's own. `*ret` is NULL if the root has none. */
int tree_blob_load(const struct machine *machine, const char *path, void **ret, struct pmud_error *error);

/* The device-tree nodes that are counter units. "pmu" often means power management, so only these count. */
enum node_role {
        NODE_CORE,   /* a kind of Arm core; its CPUs come from its interrupts */
        NODE_RISCV,  /* firmware's tables for the harts' counters */
        NODE_SINGLE, /* an uncore unit whose first instance has no number */
        NODE_BOX,    /* an uncore unit whose name ends in a number */
        NODE_IMC,    /* a unit of POWER's catalogue, named after its node */
};

struct compatible {
        const char *patterns; /* shell patterns, separated by '|' */
        enum node_role role;
        const char *name; /* as the driver has it; '*' is the compatible without vendor and "-pmu" */
        const char *kernel_option;
};

/* A chip whose harts have counters but no node for them. */
struct hart_model {
        const char *patterns; /* for the root's or a hart's compatibles */
        const char *model;
        unsigned counters;
};

/* In both tables, the first row that matches wins, and the last has no patterns. */
extern const struct compatible compatibles[];
extern const struct hart_model hart_models[];

extern const struct compatible *const riscv_compatible;
