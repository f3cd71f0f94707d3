#include "client/pmuctl/inspect.h"
#include "client/pmuctl/verb.h"

static const struct column columns[] = {
        { "name", "PMU" },
        { "kind", "KIND" },
        { "type", "TYPE", COLUMN_RIGHT },
        { "source", "SOURCE" },
        { "cpus", "CPUS" },
        { "aliases", "ALIASES", COLUMN_RIGHT },
        { "counters", "COUNTERS", COLUMN_RIGHT | COLUMN_OPTIONAL },
        { "compatible", "COMPATIBLE", COLUMN_OPTIONAL },
        { "model", "MODEL", COLUMN_OPTIONAL },
        { "kernel_option", "NO DRIVER: NEEDS", COLUMN_OPTIONAL },
        { "driver" },
        { "family" },
        { "node" },
        { "domains" },
        { "formats" },
        { "routes" },
};

static void add_domains(struct table *parent, const struct machine *machine, const struct pmu *pmu)
{
        static const struct column keys[] = { { "cpu" }, { "socket" }, { "die" } };
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, keys);

        if (pmu->has_cpumask)
                CPUS_FOREACH(cpu, &pmu->cpus) {
                        table_uint(table, cpu);
                        table_uint(table, machine_socket(machine, cpu));
                        table_uint(table, machine_die(machine, cpu));
                }
        table_nest(parent, table);
}

static void add_formats(struct table *parent, const struct pmu *pmu)
{
        static const struct column keys[] = { { "name" }, { "word" }, { "mask" } };
        static const char *const words[] = { "config", "config1", "config2" };
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, keys);

        for (size_t i = 0; i < pmu->n_formats; i++) {
                const struct pmu_format *format = &pmu->formats[i];

                table_text(table, format->name);
                table_text(table, format->mask ? words[format->word] : NULL);
                table_hex(table, format->mask, format->mask);
        }
        table_nest(parent, table);
}

static void add_routes(struct table *parent, const struct pmu *pmu)
{
        static const struct column keys[] = { { "table" },    { "first" }, { "last" },
                                              { "selector" }, { "mask" },  { "counters" } };
        static const char *const tables[] = {
                [ROUTE_SELECTOR] = "event-to-mhpmevent",
                [ROUTE_EVENTS] = "event-to-mhpmcounters",
                [ROUTE_RAW] = "raw-event-to-mhpmcounters",
        };
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, keys);

        for (size_t i = 0; i < pmu->n_routes; i++) {
                const struct pmu_route *route = &pmu->routes[i];

                table_text(table, tables[route->kind]);
                table_hex(table, route->kind != ROUTE_RAW, route->first);
                table_hex(table, route->kind != ROUTE_RAW, route->last);
                table_hex(table, route->kind != ROUTE_EVENTS, route->selector);
                table_hex(table, route->kind == ROUTE_RAW, route->mask);
                table_hex(table, route->kind != ROUTE_SELECTOR, route->counters);
        }
        table_nest(parent, table);
}

static void add_pmu(struct table *table, const struct machine *machine, const struct pmu *pmu)
{
        static const char *const kinds[] = {
                [PMU_CORE] = "core", [PMU_UNCORE] = "uncore", [PMU_SOFTWARE] = "software"
        };
        static const char *const sources[] = {
                [PMU_IN_SYSFS] = "sysfs",
                [PMU_IN_TREE] = "device-tree",
                [PMU_IN_SYSFS | PMU_IN_TREE] = "both",
        };

        table_text(table, pmu->name);
        table_text(table, kinds[pmu->kind]);
        table_uint_if(table, pmu->has_type, pmu->type);
        table_text(table, sources[pmu->sources]);
        table_cpus(table, &pmu->cpus);
        table_uint(table, pmu->n_aliases);
        table_uint_if(table, pmu->counters, pmu->counters);
        table_text(table, pmu->compatible);
        table_text(table, pmu->model);
        table_text(table, pmu->kernel_option);
        table_bool(table, pmu->has_type);
        table_text(table, pmu->family);
        table_text(table, pmu->node);
        add_domains(table, machine, pmu);
        add_formats(table, pmu);
        add_routes(table, pmu);
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        int r = inspection_open(&inspection, options, error);

        if (r < 0)
                return r;
        for (size_t i = 0; i < inspection.machine->n_pmus; i++)
                add_pmu(table, inspection.machine, inspection.machine->pmus[i]);
        if (inspection.machine->n_pmus == 0 && !options->json)
                say("no PMU was found");
        return table_print(table, OUTPUT_OF(options), error);
}

const struct verb verb_pmus = {
        .name = "pmus",
        .summary = "which PMUs exist, also those without a driver",
        .help = "Lists the PMUs in sysfs and in the device tree. One that only the tree has is shown with "
                "the\n"
                "kernel option for its driver. COUNTERS is the number of programmable counters where the "
                "tree\n"
                "tells it; pmuctl cpus shows what the daemon has measured. Needs no daemon.\n",
        .options = OPTIONS_OF_INSPECTION,
        .run = run,
};
