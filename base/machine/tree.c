/*
 * Finds the PMUs of a device tree and joins them with those of sysfs. Nodes are libfdt's offsets.
 *
 *   compatible   a string by which a node says what hardware it is; compatibles.c lists those of PMUs
 *   unit         an enabled node that has such a compatible
 *   join         to find the PMU of sysfs that drives a unit, and add what the tree knows to it
 *   hart         a RISC-V CPU
 *
 * Where the kernel has a driver, sysfs takes precedence and the tree only adds to it. A unit without a driver
 * becomes a PMU without a type, which can be listed but not opened.
 */
#include <inttypes.h>
#include <libfdt.h>

#include "base/machine/internal.h"

#define TREE_PMUS_MAX 1024
#define GIC_PPI 1
#define RISCV_FIXED_COUNTERS 0x7 /* cycle, time and instret */
#define IMC_CHIP_UNIT 0x10
#define IMC_EVENT_BITS (UINT64_MAX >> 2)
#define ARM_EVENT_BITS UINT64_C(0xffff)
#define RISCV_EVENT_BITS (UINT64_MAX >> 16)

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

static struct cells tree_cells(const struct tree *tree, int node, const char *name)
{
        int length;
        const fdt32_t *at = fdt_getprop(tree->fdt, node, name, &length);

        return (struct cells){ at, at ? length / sizeof(*at) : 0 };
}

/* One cell's value; 0 beyond the end. */
static uint32_t cell(struct cells cells, size_t index)
{
        return index < cells.count ? fdt32_ld(&cells.at[index]) : 0;
}

static const char *tree_string(const struct tree *tree, int node, const char *name)
{
        return fdt_stringlist_get(tree->fdt, node, name, 0, NULL);
}

static bool tree_node_enabled(const struct tree *tree, int node)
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

/* Numbers the CPUs by sysfs's links to their nodes. The nodes' order can differ: the boot CPU is always 0. */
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

static int tree_read_cpus(struct tree *tree)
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

/* The CPUs that a list of phandles names. */
static struct cpus tree_cpus_listed(const struct tree *tree, int node, const char *property)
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

/* The CPUs that a core PMU's node stands for. `alone`: the tree has no other kind of core PMU. */
static struct cpus tree_cpus_of_core(const struct tree *tree, int node, const char *compatible, bool alone)
{
        struct cpus set = tree_cpus_listed(tree, node, "interrupt-affinity");

        if (pmud_cpus_empty(&set))
                set = cpus_of_partition(tree, node);
        if (pmud_cpus_empty(&set) && !alone)
                set = cpus_of_model(tree, compatible);
        return pmud_cpus_empty(&set) ? tree->all : set;
}

static uint64_t two_cells(struct cells cells, size_t index)
{
        return (uint64_t)cell(cells, index) << 32 | cell(cells, index + 1);
}

static struct pmu_route read_route(int kind, struct cells row)
{
        if (kind == ROUTE_SELECTOR)
                return (struct pmu_route){ ROUTE_SELECTOR, cell(row, 0), cell(row, 0),
                                           .selector = two_cells(row, 1) };
        if (kind == ROUTE_EVENTS)
                return (struct pmu_route){ ROUTE_EVENTS, cell(row, 0), cell(row, 1), cell(row, 2) };
        return (struct pmu_route){ ROUTE_RAW, .selector = two_cells(row, 0), .mask = two_cells(row, 2),
                                   .counters = cell(row, 4) };
}

/* Reads RISC-V firmware's tables of which counters take which events. */
static int tree_read_routes(const struct tree *tree, int node, struct pmu *pmu)
{
        static const struct {
                const char *property;
                size_t width;
        } tables[] = {
                [ROUTE_SELECTOR] = { "riscv,event-to-mhpmevent", 3 },
                [ROUTE_EVENTS] = { "riscv,event-to-mhpmcounters", 3 },
                [ROUTE_RAW] = { "riscv,raw-event-to-mhpmcounters", 5 },
        };
        uint32_t counters = 0;

        for (int kind = 0; kind < (int)ARRAY_SIZE(tables); kind++) {
                struct cells cells = tree_cells(tree, node, tables[kind].property);
                size_t width = tables[kind].width;

                for (size_t at = 0; at + width <= cells.count; at += width) {
                        struct pmu_route row = read_route(kind, (struct cells){ cells.at + at, width });

                        /* QEMU pads its table with zeros. */
                        if (!row.first && !row.counters)
                                continue;

                        struct pmu_route *route = APPEND(pmu->routes, pmu->n_routes);
                        if (!route)
                                return -ENOMEM;
                        *route = row;
                        counters |= row.counters;
                }
        }
        if (counters)
                pmu->counters = __builtin_popcount(counters & ~RISCV_FIXED_COUNTERS);
        return 0;
}

static void tree_name_imc(const struct tree *tree, int node, char *name, size_t size)
{
        const char *unit = fdt_get_name(tree->fdt, node, NULL) ?: "";
        bool nest = cell(tree_cells(tree, node, "type"), 0) == IMC_CHIP_UNIT;

        snprintf(name, size, "%s%.*s_imc", nest ? "nest_" : "", (int)strcspn(unit, "@"), unit);
}

static const char *inherited(const struct tree *tree, int event, int unit, const char *property)
{
        return tree_string(tree, event, property) ?: tree_string(tree, unit, property);
}

static int read_imc_event(const struct tree *tree, int unit, int event, struct pmu *pmu)
{
        const char *word = tree_string(tree, event, "event-name"),
                   *scale = inherited(tree, event, unit, "scale");
        struct cells offset = tree_cells(tree, event, "reg");
        char name[NAME_MAX + 1], terms[32];
        struct pmu_alias alias = {
                .name = name,
                .terms = terms,
                .unit = (char *)inherited(tree, event, unit, "unit"),
                .description = (char *)tree_string(tree, event, "desc"),
                .scale = 1,
        };

        if (!word || !offset.count || (scale && word_to_scale(scale, &alias.scale, NULL) < 0) ||
            (alias.unit && strlen(alias.unit) > NAME_MAX)) {
                machine_warn(tree->machine,
                             "%s: event %s has a bad event-name, reg, scale or unit; it is left out",
                             pmu->node, fdt_get_name(tree->fdt, event, NULL) ?: "");
                return 0;
        }
        if (alias.description && strnlen(alias.description, ALIAS_TEXT_MAX) == ALIAS_TEXT_MAX)
                alias.description = NULL;
        snprintf(name, sizeof(name), "%s%s", tree_string(tree, unit, "events-prefix") ?: "", word);
        snprintf(terms, sizeof(terms), "event=0x%" PRIx32,
                 cell(tree_cells(tree, unit, "reg"), 0) + cell(offset, 0));
        if (!(pmu->sources & PMU_IN_SYSFS))
                return pmu_add_alias(pmu, &alias);

        /* The driver has made the aliases already, but without their descriptions. */
        struct pmu_alias *known = (struct pmu_alias *)pmu_find_alias(pmu, name);
        if (known && !known->description && alias.description)
                known->description = strdup(alias.description);
        return 0;
}

/* Reads a unit's events from POWER's catalogue of in-memory counters. */
static int tree_read_imc(struct tree *tree, int node, struct pmu *pmu)
{
        int events = fdt_node_offset_by_phandle(tree->fdt, cell(tree_cells(tree, node, "events"), 0));
        int r = pmu->sources & PMU_IN_SYSFS ? 0 : pmu_add_format(pmu, "event", 0, IMC_EVENT_BITS);

        for (int event = events < 0 ? events : fdt_first_subnode(tree->fdt, events);
             r >= 0 && event >= 0 && tree->n_aliases < PMU_ALIASES_MAX;
             event = fdt_next_subnode(tree->fdt, event), tree->n_aliases++)
                r = read_imc_event(tree, node, event, pmu);
        pmu_sort_aliases(pmu);
        return r;
}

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

/* The name that the driver gives to a unit's first instance, without a box's number. */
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
        pmu->kernel_option = unit->row->kernel_option;
        if (pmu->kind == PMU_CORE &&
            pmu_add_format(pmu, "event", 0, role == NODE_RISCV ? RISCV_EVENT_BITS : ARM_EVENT_BITS) < 0)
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
