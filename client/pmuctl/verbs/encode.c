#include "client/pmuctl/inspect.h"
#include "client/pmuctl/verb.h"

static const struct column columns[] = {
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
        if (event->kernel_only || event->any_mode || event->modes == (EVENT_USER | EVENT_KERNEL))
                return "uk";
        return event->modes == EVENT_KERNEL ? "k" : "u";
}

/* `part` is NULL for ticks. */
static void add_row(struct table *table, const struct machine *machine, const struct event *event,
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
                        add_row(table, inspection->machine, event, NULL);
                for (size_t j = 0; j < event->n_parts; j++)
                        add_row(table, inspection->machine, event, &event->parts[j]);
        }
        return r;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        int r = inspection_open(&inspection, options, error);

        for (size_t i = 0; r >= 0 && i < options->n_arguments; i++)
                r = add_list(table, &inspection, options->arguments[i], error);
        return r < 0 ? r : table_print(table, OUTPUT_OF(options), error);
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
        .run = run,
};
