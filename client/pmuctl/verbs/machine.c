/* The verbs about a machine's PMUs and events, which need no daemon: pmus, events and encode. */
#include <string.h>

#include "base/machine/words.h"
#include "base/text.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/metrics.h"
#include "client/pmuctl/verbs/verbs.h"

#define OPTIONS_OF_INSPECTION (OPTION_SYSROOT | OPTION_DTB | OPTION_JSON)

static const struct column pmu_columns[] = {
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

static int run_pmus(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, pmu_columns);
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        int r = inspection_open(&inspection, options, error);

        if (r < 0)
                return r;
        for (size_t i = 0; i < inspection.machine->n_pmus; i++)
                add_pmu(table, inspection.machine, inspection.machine->pmus[i]);
        if (inspection.machine->n_pmus == 0 && !options->json)
                say("no PMU was found");
        return table_print(table, &options->output, error);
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
        .run = run_pmus,
};

static const struct column event_columns[] = {
        { "name", "EVENT" },
        { "pmu", "PMU" },
        { "source", "SOURCE" },
        { "available", "AVAILABLE" },
        { "reason" },
        { "because" },
        { "description", "DESCRIPTION", COLUMN_WRAP },
};

static const struct column metric_columns[] = {
        { "name", "METRIC" },
        { "groups", "GROUPS", COLUMN_OPTIONAL },
        { "unit", "UNIT", COLUMN_OPTIONAL },
        { "available", "AVAILABLE" },
        { "reason" },
        { "because" },
        { "formula", "FORMULA", COLUMN_WRAP },
        { "description", "DESCRIPTION", COLUMN_WRAP },
        { "source" },
        { "events" },
};

struct search {
        const struct options *options;
        struct table *table;
        struct catalog *catalog;
        size_t found, unavailable;
};

static bool contains(const char *text, const char *word)
{
        for (; text && *text; text++)
                if (name_after(text, word))
                        return true;
        return false;
}

static bool entry_matches(const struct catalog_entry *entry, const char *pattern)
{
        if (strpbrk(pattern, "*?["))
                return name_matches(pattern, entry->name) || name_matches(pattern, entry->word);
        return contains(entry->name, pattern) || contains(entry->pmu, pattern) ||
               contains(entry->description, pattern);
}

static void add_availability(struct table *table, enum availability availability,
                             const struct pmud_error *why)
{
        bool refused = availability == EVENT_UNAVAILABLE;

        if (availability == EVENT_UNTRIED)
                table_null(table);
        else
                table_bool(table, !refused);
        if (refused)
                table_shown_as(table, "no: %s", why->reason);
        else
                table_shown_as(table, availability == EVENT_UNTRIED ? "maybe" : "yes");
        table_text(table, refused ? why->reason : NULL);
        table_text(table, refused ? why->message : NULL);
}

static bool is_wanted(const struct search *search, const struct catalog_entry *entry)
{
        for (size_t i = 0; i < search->options->n_arguments; i++)
                if (!entry_matches(entry, search->options->arguments[i]))
                        return false;
        return true;
}

/* Returns whether it needs a row. With --names, its name is printed instead. */
static bool count_found(struct search *search, const char *name, bool unavailable)
{
        char printable[1024];

        search->found++;
        search->unavailable += unavailable;
        if (!search->options->names || search->options->json)
                return true;
        fprintf(search->options->output.out, "%s\n", pmud_text_escape(name, printable, sizeof(printable)));
        return false;
}

static void add_entry(void *context, const struct catalog_entry *entry)
{
        struct search *search = context;
        struct pmud_error why = { 0 };

        if (!is_wanted(search, entry))
                return;

        enum availability availability = catalog_availability(search->catalog, entry, &why);
        if (!count_found(search, entry->name, availability == EVENT_UNAVAILABLE))
                return;
        table_text(search->table, entry->name);
        table_text(search->table, entry->pmu);
        table_text(search->table, entry->source);
        add_availability(search->table, availability, &why);
        table_text(search->table, entry->description);
}

static void add_groups(struct table *table, const char *groups)
{
        CLEANUP(freep) char *copy = strdup(groups ?: "");
        char *names[32], *rest = copy;
        size_t count = 0;

        for (char *name; count < ARRAY_SIZE(names) && (name = strsep(&rest, ";"));)
                if (*(name = word_trim(name)))
                        names[count++] = name;
        table_texts(table, names, count);
}

static void add_metric(struct search *search, const struct metric *metric)
{
        const struct catalog_entry entry = { metric->name, metric->name, metric->groups, NULL,
                                             metric->description };
        char *events[METRIC_INPUTS_MAX];

        if (!is_wanted(search, &entry) || !count_found(search, metric->name, metric->why))
                return;
        for (size_t i = 0; i < metric->n_inputs; i++)
                events[i] = metric->inputs[i].name;
        table_text(search->table, metric->name);
        add_groups(search->table, metric->groups);
        table_text(search->table, metric->unit);
        add_availability(search->table, metric->why ? EVENT_UNAVAILABLE : EVENT_AVAILABLE, metric->why);
        table_text(search->table, metric->text);
        table_text(search->table, metric->description);
        table_text(search->table, metric->source);
        table_texts(search->table, events, metric->n_inputs);
}

/* A metric is shown as stat would count it; or where only a feed can, as watch would. */
static int list_metrics(struct search *search, struct pmud_error *error)
{
        CLEANUP(metric_list_clear) struct metric_list of_command = { 0 };
        CLEANUP(metric_list_clear) struct metric_list of_sockets = { 0 };
        struct metric_request request = { METRIC_OF_COMMAND, .tsc_hz = 1 };
        int r = catalog_all_metrics(search->catalog, &request, &of_command, error);

        request.target = METRIC_OF_SOCKETS;
        r = r ?: catalog_all_metrics(search->catalog, &request, &of_sockets, error);
        for (size_t i = 0; r == 0 && i < of_command.count; i++) {
                const struct metric *metric = &of_command.metrics[i];

                add_metric(search,
                           metric->why && !of_sockets.metrics[i].why ? &of_sockets.metrics[i] : metric);
        }
        return r;
}

static int run_events(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep)
        struct table *table =
                options->list_metrics ? TABLE(TABLE_LIST, metric_columns) : TABLE(TABLE_LIST, event_columns);
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        struct search search = { options, table };
        int r = inspection_open(&inspection, options, error);

        if (r < 0)
                return r;
        search.catalog = inspection.catalog;
        if (!options->list_metrics)
                catalog_list(inspection.catalog, add_entry, &search);
        else if ((r = list_metrics(&search, error)) < 0)
                return r;
        if (search.unavailable && options->names && !options->json)
                say("this machine cannot count %zu of these %zu; leave out --names to see which",
                    search.unavailable, search.found);
        if (search.found == 0 && !options->json && !options->names)
                say("no %s matches; try a shorter word, or none", options->list_metrics ? "metric" : "event");
        return table_print(table, &options->output, error);
}

const struct verb verb_events = {
        .name = "events",
        .synopsis = "[PATTERN...]",
        .summary = "which events can be asked for",
        .help = "Lists the names of events, in the order in which they are looked up. An event is shown if "
                "every\n"
                "PATTERN is in its name, PMU or description, in any letter case; a PATTERN with * ? or [ "
                "must match\n"
                "the whole name. AVAILABLE says whether this machine can count the event, and if not, why. Where\n"
                "it says maybe, only the kernel knows: pmuctl check tells. Needs no daemon.\n"
                "--metrics lists metrics with their formulas, and a PATTERN may then be in a group's name.\n",
        .options = OPTIONS_OF_INSPECTION | OPTION_NAMES | OPTION_LIST_METRICS,
        .max_arguments = 16,
        .run = run_events,
};

static const struct column encoding_columns[] = {
        { "event", "EVENT" },
        { "pmu", "PMU" },
        { "type", "TYPE", COLUMN_RIGHT },
        { "config", "CONFIG" },
        { "config1", "CONFIG1" },
        { "config2", "CONFIG2" },
        { "modes", "MODES", COLUMN_OPTIONAL },
        { "cpus", "CPUS" },
        { "scale", "SCALE" },
        { "unit", "UNIT", COLUMN_OPTIONAL },
        { "snapshot" },
        { "per_package" },
};

static const char *modes_of(const struct event *event)
{
        if (event->kind == EVENT_TICKS || event->kind == EVENT_UNCORE)
                return NULL;
        if (event_modes(event) == (EVENT_USER | EVENT_KERNEL))
                return "uk";
        return event->modes == EVENT_KERNEL ? "k" : "u";
}

/* `part` is NULL for ticks. */
static void add_encoding(struct table *table, const struct machine *machine, const struct event *event,
                         const struct event_part *part)
{
        const struct pmu *pmu = part ? part->pmu : NULL;

        table_text(table, event->name);
        if (pmu)
                table_text(table, pmu->sources ? pmu->name : NULL);
        else
                table_text(table, part ? "software" : NULL);
        /* A driver gets its type when it is loaded; only the core's is fixed. */
        table_uint_if(table, part && (!pmu || pmu->has_type || pmu->kind == PMU_CORE), part ? part->type : 0);
        for (size_t i = 0; i < 3; i++)
                table_hex(table, part, part ? part->config[i] : 0);
        table_text(table, modes_of(event));
        table_cpus(table, pmu ? &pmu->cpus : &machine->online);
        table_double(table, event->scale);
        table_shown_as(table, "%.9g", event->scale);
        table_text(table, *event->unit ? event->unit : NULL);
        table_bool(table, event->snapshot);
        table_bool(table, event->per_package);
}

static int add_list(struct table *table, const struct inspection *inspection, const char *text,
                    struct pmud_error *error)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        int r = catalog_encode(inspection->catalog, text, &list, error);

        for (size_t i = 0; i < list.n_events; i++) {
                const struct event *event = &list.events[i];

                if (event->n_parts == 0)
                        add_encoding(table, inspection->machine, event, NULL);
                for (size_t j = 0; j < event->n_parts; j++)
                        add_encoding(table, inspection->machine, event, &event->parts[j]);
        }
        return r;
}

static int run_encode(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, encoding_columns);
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        int r = inspection_open(&inspection, options, error);

        for (size_t i = 0; r >= 0 && i < options->n_arguments; i++)
                r = add_list(table, &inspection, options->arguments[i], error);
        return r < 0 ? r : table_print(table, &options->output, error);
}

const struct verb verb_encode = {
        .name = "encode",
        .synopsis = "EVENTS...",
        .summary = "what a name means: its PMU, type and config",
        .help = "Shows what each event is opened as, with a row for each PMU that takes part. A count times SCALE\n"
                "is in UNIT. An event is also encoded where the machine cannot count it; pmuctl check tells\n"
                "whether it can. Needs no daemon.\n",
        .options = OPTIONS_OF_INSPECTION,
        .min_arguments = 1,
        .max_arguments = SIZE_MAX,
        .run = run_encode,
};
