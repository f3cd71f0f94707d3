/*
 * Finds the PMUs of a device tree and joins them with those of sysfs.
 *
 *   compatible   a string by which a node says what hardware it is; compatibles.c lists those of PMUs
 *   unit         an enabled node that has such a compatible
 *   join         to find the PMU of sysfs that drives a unit, and add what the tree knows to it
 *   hart         a RISC-V CPU
 *
 * Where the kernel has a driver, sysfs is believed and the tree only adds to it. A unit that no driver
 * claimed becomes a PMU without a type, which can be listed but not opened.
 */
#include <string.h>

#include "base/machine/tree.h"

#define ARM_EVENT_BITS UINT64_C(0xffff)
#define RISCV_EVENT_BITS (UINT64_MAX >> 16)

/* A node that is a PMU. */
struct unit {
        int node;
        const struct compatible *row;
        const char *compatible;
        char *path;
};

struct units {
        struct unit *items;
        size_t count, cores;
};

static void units_clear(struct units *units)
{
        for (size_t i = 0; i < units->count; i++)
                free(units->items[i].path);
        free(units->items);
}

/* The first of a node's compatibles that fits `patterns`, or NULL. */
static const char *find_compatible(const struct tree *tree, int node, const char *patterns)
{
        int length;
        const char *list = fdt_getprop(tree->fdt, node, "compatible", &length);

        if (!list || length == 0 || list[length - 1])
                return NULL;
        for (const char *at = list; at < list + length; at += strlen(at) + 1)
                if (name_matches(patterns, at))
                        return at;
        return NULL;
}

/* A node's compatibles go from the most exact to the most general, so the earliest known one wins. */
static bool identify(const struct tree *tree, struct unit *unit)
{
        if (!fdt_getprop(tree->fdt, unit->node, "compatible", NULL))
                return false;
        for (const struct compatible *row = compatibles; row->patterns; row++) {
                const char *found = find_compatible(tree, unit->node, row->patterns);

                if (found && (!unit->row || found < unit->compatible)) {
                        unit->row = row;
                        unit->compatible = found;
                }
        }
        return unit->row != NULL;
}

static int find_units(const struct tree *tree, struct units *units)
{
        char path[TREE_DEPTH_MAX * 64];
        size_t ends[TREE_DEPTH_MAX] = { 0 };
        int depth = 0, skip_below = TREE_DEPTH_MAX - 1;

        for (int node = fdt_next_node(tree->fdt, 0, &depth); node >= 0 && depth > 0;
             node = fdt_next_node(tree->fdt, node, &depth)) {
                struct unit unit = { node };

                if (depth > skip_below)
                        continue;
                skip_below = tree_node_enabled(tree, node) ? TREE_DEPTH_MAX - 1 : depth;
                ends[depth] = ends[depth - 1] + snprintf(path + ends[depth - 1], 64, "/%.62s",
                                                         fdt_get_name(tree->fdt, node, NULL) ?: "");
                if (!tree_node_enabled(tree, node) || !identify(tree, &unit))
                        continue;
                if (units->count == TREE_PMUS_MAX) {
                        machine_warn(tree->machine,
                                     "the device tree has more than %d PMUs; the rest are left out",
                                     TREE_PMUS_MAX);
                        break;
                }

                struct unit *slot = APPEND(units->items, units->count);
                if (!slot)
                        return -ENOMEM;
                *slot = unit;
                slot->path = strdup(path);
                if (!slot->path)
                        return -ENOMEM;
                units->cores += unit.row->role == NODE_CORE;
        }
        return 0;
}

/* The name of a unit's first instance, but for a box's number. */
static void name_unit(const struct tree *tree, const struct unit *unit, char *name, size_t size)
{
        const char *template = unit->row->name, *star = strchr(template, '*');

        if (unit->row->role == NODE_IMC) {
                tree_name_imc(tree, unit->node, name, size);
        } else if (!star) {
                snprintf(name, size, "%s", template);
        } else {
                const char *model = strchr(unit->compatible, ',') + 1;

                snprintf(name, size, "%.*s%.*s%s", (int)(star - template), template,
                         (int)(strlen(model) - strlen("-pmu")), model, star + 1);
                for (char *dash; (dash = strchr(name, '-'));)
                        *dash = '_';
        }
}

/* Whether an uncore PMU of sysfs is this unit: by the kernel's link to the node, or else by its name. */
static bool drives(const struct tree *tree, const struct pmu *pmu, const struct unit *unit, const char *name)
{
        const char *rest = name_after(pmu->name, name);
        char path[PATH_MAX], node[NAME_MAX + 1];

        if (pmu->sources != PMU_IN_SYSFS || !rest)
                return false;
        if (unit->row->role == NODE_IMC)
                return !*rest;
        if (*rest && !strchr("_" DIGITS, *rest) && name[strlen(name) - 1] != '_')
                return false;
        snprintf(path, sizeof(path), PMUS_PATH "/%s/device", pmu->name);
        if (!machine_linked_node(tree->machine, path, node))
                return true;

        /* The device may be the node's parent, as X-Gene's is. */
        char component[NAME_MAX + 5];
        snprintf(component, sizeof(component), "/%s/", node);
        return strcmp(strrchr(unit->path, '/') + 1, node) == 0 || strstr(unit->path, component);
}

/* A core PMU of sysfs that has this name and some of these CPUs, or failing that just some of these CPUs. */
static struct pmu *find_core_driver(const struct machine *machine, const char *name, const struct cpus *cpus)
{
        struct pmu *found = NULL;

        for (size_t i = 0; i < machine->n_pmus; i++) {
                struct pmu *pmu = machine->pmus[i];

                if (pmu->kind == PMU_CORE && (pmu->sources & PMU_IN_SYSFS) &&
                    (pmud_cpus_overlap(&pmu->cpus, cpus) || pmud_cpus_empty(&pmu->cpus)) &&
                    (!found || name_is(pmu->family, name)))
                        found = pmu;
        }
        return found;
}

static struct pmu *add_driverless(struct machine *machine, const struct unit *unit, const char *stem,
                                  const struct cpus *cpus)
{
        enum node_role role = unit->row->role;
        char name[NAME_MAX + 16];
        unsigned number = 0;

        do {
                if (role == NODE_BOX)
                        snprintf(name, sizeof(name), "%s%u", stem, number);
                else if (number)
                        snprintf(name, sizeof(name), "%s_%u", stem, number);
                else
                        snprintf(name, sizeof(name), "%s", stem);
                number++;
        } while (machine_find_pmu(machine, name));

        struct pmu *pmu = machine_add_pmu(machine, name, role == NODE_CORE || role == NODE_RISCV);
        if (!pmu)
                return NULL;
        pmu->cpus = *cpus;
        pmu->kernel_option = strdup(unit->row->kernel_option);
        if (!pmu->kernel_option ||
            (pmu->kind == PMU_CORE &&
             pmu_add_format(pmu, "event", 0, role == NODE_RISCV ? RISCV_EVENT_BITS : ARM_EVENT_BITS) < 0))
                return NULL;
        return pmu;
}

/* Sets `ret` to NULL for a node whose CPUs belong to a PMU that another node has claimed. */
static int join_unit(struct tree *tree, const struct unit *unit, bool alone, struct pmu **ret)
{
        struct machine *machine = tree->machine;
        enum node_role role = unit->row->role;
        struct pmu *pmu = NULL;
        char name[NAME_MAX + 1];
        struct cpus cpus;

        name_unit(tree, unit, name, sizeof(name));
        if (role == NODE_CORE || role == NODE_RISCV) {
                cpus = role == NODE_CORE ? tree_cpus_of_core(tree, unit->node, unit->compatible, alone)
                                         : tree->all;
                pmu = find_core_driver(machine, name, &cpus);
        } else {
                cpus = tree_cpus_listed(tree, unit->node, "cpus");
                for (size_t i = 0; i < machine->n_pmus && !pmu; i++)
                        if (drives(tree, machine->pmus[i], unit, name))
                                pmu = machine->pmus[i];
        }
        *ret = NULL;
        if (pmu && (pmu->sources & PMU_IN_TREE))
                return 0;
        pmu = pmu ?: add_driverless(machine, unit, name, &cpus);
        if (!pmu)
                return -ENOMEM;
        pmu->sources |= PMU_IN_TREE;
        pmu->compatible = strdup(unit->compatible);
        pmu->node = strdup(unit->path);
        *ret = pmu;
        return pmu->compatible && pmu->node ? 0 : -ENOMEM;
}

/* Recognises harts whose counters have no node; `harts` is their PMU if the tree had one after all. */
static int join_hart_model(struct tree *tree, struct pmu *harts)
{
        for (const struct hart_model *row = hart_models; row->patterns; row++) {
                struct unit unit = { 0, riscv_compatible, find_compatible(tree, 0, row->patterns), "/" };

                if (!unit.compatible && tree->n_cpus) {
                        unit.compatible = find_compatible(tree, tree->cpus[0].node, row->patterns);
                        unit.path = "/cpus";
                }
                if (!unit.compatible)
                        continue;

                int r = harts ? 0 : join_unit(tree, &unit, true, &harts);
                if (harts) {
                        harts->model = row->model;
                        harts->counters = harts->counters ?: row->counters;
                }
                return r;
        }
        return 0;
}

static int join_units(struct tree *tree)
{
        CLEANUP(units_clear) struct units units = { 0 };
        struct pmu *harts = NULL;
        int r = find_units(tree, &units);

        for (size_t i = 0; r >= 0 && i < units.count; i++) {
                const struct unit *unit = &units.items[i];
                struct pmu *pmu;

                r = join_unit(tree, unit, units.cores == 1, &pmu);
                if (r < 0 || !pmu)
                        continue;
                if (unit->row->role == NODE_IMC)
                        r = tree_read_imc(tree, unit->node, pmu);
                if (unit->row->role == NODE_RISCV) {
                        harts = pmu;
                        r = tree_read_routes(tree, unit->node, pmu);
                }
        }
        return r < 0 ? r : join_hart_model(tree, harts);
}

int tree_read(struct machine *machine, const char *path, struct pmud_error *error)
{
        CLEANUP(freep) void *fdt = NULL;
        int r = tree_blob_load(machine, path, &fdt, error);

        if (r < 0 || !fdt)
                return r;

        struct tree tree = { machine, fdt };
        r = tree_read_cpus(&tree);
        if (pmud_cpus_empty(&machine->online))
                machine->online = tree.all;
        if (r >= 0)
                r = join_units(&tree);
        free(tree.cpus);
        return r < 0 ? pmud_fail_memory(error) : 0;
}
