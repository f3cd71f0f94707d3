/* The tree's CPU nodes, their numbers under Linux, and which of them a PMU serves. */
#include <string.h>

#include "base/machine/tree.h"

#define GIC_PPI 1

bool tree_node_enabled(const struct tree *tree, int node)
{
        const char *status = tree_string(tree, node, "status");

        return !status || strcmp(status, "okay") == 0 || strcmp(status, "ok") == 0;
}

static bool runs_linux(const struct tree *tree, int node)
{
        const char *type = tree_string(tree, node, "device_type"),
                   *status = tree_string(tree, node, "status");
        const char *name = fdt_get_name(tree->fdt, node, NULL) ?: "";

        if (!name_matches("cpu|cpu@*", name) && !(type && strcmp(type, "cpu") == 0))
                return false;
        /* A hart without an MMU is a monitor core. On Arm, "disabled" only means not started yet. */
        if (fdt_node_check_compatible(tree->fdt, node, "riscv") == 0)
                return tree_node_enabled(tree, node) &&
                       !name_is(tree_string(tree, node, "mmu-type") ?: "riscv,none", "riscv,none");
        return !status || !name_after(status, "fail");
}

/* The boot CPU is 0 wherever its node stands, so a running kernel's own links are better than the order. */
static void number_by_links(struct tree *tree)
{
        bool linked = false;

        CPUS_FOREACH(cpu, &tree->machine->online) {
                char path[64], node[NAME_MAX + 1];

                snprintf(path, sizeof(path), CPUS_PATH "/cpu%d", cpu);
                if (!machine_linked_node(tree->machine, path, node))
                        continue;
                for (size_t i = 0; i < tree->n_cpus; i++) {
                        if (strcmp(fdt_get_name(tree->fdt, tree->cpus[i].node, NULL) ?: "", node) == 0)
                                tree->cpus[i].number = cpu;
                        else if (!linked)
                                tree->cpus[i].number = -1;
                }
                linked = true;
        }
}

int tree_read_cpus(struct tree *tree)
{
        int parent = fdt_subnode_offset(tree->fdt, 0, "cpus");

        for (int node = parent < 0 ? parent : fdt_first_subnode(tree->fdt, parent);
             node >= 0 && tree->n_cpus < CPUS_MAX; node = fdt_next_subnode(tree->fdt, node)) {
                if (!runs_linux(tree, node))
                        continue;

                struct tree_cpu *cpu = APPEND(tree->cpus, tree->n_cpus);
                if (!cpu)
                        return -ENOMEM;
                *cpu = (struct tree_cpu){ node, fdt_get_phandle(tree->fdt, node), (int)tree->n_cpus - 1 };
        }
        number_by_links(tree);
        for (size_t i = 0; i < tree->n_cpus; i++)
                pmud_cpus_add(&tree->all, tree->cpus[i].number);
        /* Some trees of single-core boards leave the CPU out. */
        if (pmud_cpus_empty(&tree->all))
                pmud_cpus_add(&tree->all, 0);
        return 0;
}

struct cpus tree_cpus_listed(const struct tree *tree, int node, const char *property)
{
        struct cells phandles = tree_cells(tree, node, property);
        struct cpus set = { 0 };

        for (size_t i = 0; i < phandles.count && i < CPUS_MAX; i++)
                for (size_t j = 0; j < tree->n_cpus; j++)
                        if (tree->cpus[j].phandle && tree->cpus[j].phandle == cell(phandles, i))
                                pmud_cpus_add(&set, tree->cpus[j].number);
        return set;
}

/* A GICv3 interrupt is <type number flags partition>; the extended form has its controller in front. */
static struct cpus cpus_of_partition(const struct tree *tree, int node)
{
        struct cells extended = tree_cells(tree, node, "interrupts-extended");
        struct cells interrupt = extended.count ? (struct cells){ extended.at + 1, extended.count - 1 }
                                                : tree_cells(tree, node, "interrupts");
        int partition = -1;

        if (interrupt.count == 4 && cell(interrupt, 0) == GIC_PPI)
                partition = fdt_node_offset_by_phandle(tree->fdt, cell(interrupt, 3));
        return partition < 0 ? (struct cpus){ 0 } : tree_cpus_listed(tree, partition, "affinity");
}

/* "arm,cortex-a53-pmu" belongs to the CPUs that are "arm,cortex-a53". */
static struct cpus cpus_of_model(const struct tree *tree, const char *compatible)
{
        struct cpus set = { 0 };
        char model[NAME_MAX + 1];

        snprintf(model, sizeof(model), "%.*s", (int)(strlen(compatible) - strlen("-pmu")), compatible);
        for (size_t i = 0; i < tree->n_cpus; i++)
                if (fdt_node_check_compatible(tree->fdt, tree->cpus[i].node, model) == 0)
                        pmud_cpus_add(&set, tree->cpus[i].number);
        return set;
}

struct cpus tree_cpus_of_core(const struct tree *tree, int node, const char *compatible, bool alone)
{
        struct cpus set = tree_cpus_listed(tree, node, "interrupt-affinity");

        if (pmud_cpus_empty(&set))
                set = cpus_of_partition(tree, node);
        if (pmud_cpus_empty(&set) && !alone)
                set = cpus_of_model(tree, compatible);
        return pmud_cpus_empty(&set) ? tree->all : set;
}
