/* Reading a flattened device tree. Nodes are libfdt's offsets. */
#pragma once

#include <libfdt.h>

#include "base/machine/compatibles.h"
#include "base/machine/internal.h"

#define TREE_SIZE_MAX (4 << 20)
#define TREE_DEPTH_MAX 32
#define TREE_PMUS_MAX 1024

struct tree_cpu {
        int node;
        uint32_t phandle;
        int number; /* Linux's number for the CPU, or -1 */
};

struct tree {
        struct machine *machine;
        const void *fdt;
        struct tree_cpu *cpus;
        size_t n_cpus;
        struct cpus all;
        size_t n_aliases;
};

/* A property as cells; none if it is absent. */
struct cells {
        const fdt32_t *at;
        size_t count;
};

static inline struct cells tree_cells(const struct tree *tree, int node, const char *name)
{
        int length;
        const fdt32_t *at = fdt_getprop(tree->fdt, node, name, &length);

        return (struct cells){ at, at ? length / sizeof(*at) : 0 };
}

/* One cell's value; 0 beyond the end. */
static inline uint32_t cell(struct cells cells, size_t index)
{
        return index < cells.count ? fdt32_ld(&cells.at[index]) : 0;
}

static inline const char *tree_string(const struct tree *tree, int node, const char *name)
{
        return fdt_stringlist_get(tree->fdt, node, name, 0, NULL);
}

/* tree_blob.c: a checked tree from `path`, or else from the machine's root, where it may have none (NULL). */
int tree_blob_load(const struct machine *machine, const char *path, void **ret, struct pmud_error *error);

/* tree_cpus.c */
bool tree_node_enabled(const struct tree *tree, int node);
int tree_read_cpus(struct tree *tree);
/* The CPUs that a list of phandles names. */
struct cpus tree_cpus_listed(const struct tree *tree, int node, const char *property);
/* The CPUs that a core PMU's node stands for. `alone`: the tree has no other kind of core PMU. */
struct cpus tree_cpus_of_core(const struct tree *tree, int node, const char *compatible, bool alone);

/* tree_tables.c */
int tree_read_routes(const struct tree *tree, int node, struct pmu *pmu);
void tree_name_imc(const struct tree *tree, int node, char *name, size_t size);
int tree_read_imc(struct tree *tree, int node, struct pmu *pmu);
