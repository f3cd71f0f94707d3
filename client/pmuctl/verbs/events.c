#include <string.h>

#include "base/machine/words.h"
#include "base/text.h"
#include "client/pmuctl/inspect.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verb.h"

static const struct column columns[] = {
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
        fprintf(search->options->out, "%s\n", pmud_text_escape(name, printable, sizeof(printable)));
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

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep)
        struct table *table =
                options->list_metrics ? TABLE(TABLE_LIST, metric_columns) : TABLE(TABLE_LIST, columns);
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
        return table_print(table, OUTPUT_OF(options), error);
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
        .run = run,
};
