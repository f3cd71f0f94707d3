/* The nodes that carry tables: RISC-V firmware's routing of events, and POWER's catalogue of nest events. */
#include <inttypes.h>
#include <string.h>

#include "base/machine/tree.h"

#define RISCV_FIXED_COUNTERS 0x7 /* cycle, time and instret */
#define IMC_CHIP_UNIT 0x10
#define IMC_EVENT_BITS (UINT64_MAX >> 2)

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

int tree_read_routes(const struct tree *tree, int node, struct pmu *pmu)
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

void tree_name_imc(const struct tree *tree, int node, char *name, size_t size)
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

int tree_read_imc(struct tree *tree, int node, struct pmu *pmu)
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
