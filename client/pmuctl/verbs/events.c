#include <string.h>

#include "base/machine/words.h"
#include "base/text.h"
#include "client/pmuctl/metric_choice.h"
#include "client/pmuctl/verb.h"

static const struct column columns[] = {
        { "name", "EVENT" },
        { "pmu", "PMU" },
        { "source", "SOURCE" },
        { "description", "DESCRIPTION", COLUMN_WRAP },
};

static const struct column metric_columns[] = {
        { "name", "METRIC" },
        { "groups", "GROUPS", COLUMN_OPTIONAL },
        { "unit", "UNIT", COLUMN_OPTIONAL },
        { "formula", "FORMULA", COLUMN_WRAP },
        { "description", "DESCRIPTION", COLUMN_WRAP },
        { "note", "NOTE", COLUMN_WRAP | COLUMN_OPTIONAL },
        { "source" },
        { "events" },
        { "available" },
};

struct search {
        const struct options *options;
        struct table *table;
        size_t found;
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

/* Whether the entry matches and is to get a row. With --names this prints it instead. */
static bool wants_row(struct search *search, const struct catalog_entry *entry)
{
        char printable[1024];

        for (size_t i = 0; i < search->options->n_arguments; i++)
                if (!entry_matches(entry, search->options->arguments[i]))
                        return false;
        search->found++;
        if (search->options->names && !search->options->json) {
                fprintf(search->options->out, "%s\n",
                        pmud_text_escape(entry->name, printable, sizeof(printable)));
                return false;
        }
        return true;
}

static void add_entry(void *context, const struct catalog_entry *entry)
{
        struct search *search = context;

        if (!wants_row(search, entry))
                return;
        table_text(search->table, entry->name);
        table_text(search->table, entry->pmu);
        table_text(search->table, entry->source);
        table_text(search->table, entry->description);
}

static void add_groups(struct table *table, const char *groups)
{
        CLEANUP(freep) char *copy = strdup(groups ?: "");
        char *names[32], *rest = copy;
        size_t count = 0;

        for (char *name; count < ARRAY_SIZE(names) && (name = strsep(&rest, ";"));)
                if (*name)
                        names[count++] = name;
        table_texts(table, names, count);
}

static void add_metric(struct search *search, const struct metric *metric)
{
        const struct catalog_entry entry = { metric->name, metric->name, metric->groups, NULL,
                                             metric->description };
        char *events[METRIC_INPUTS_MAX];

        if (!wants_row(search, &entry))
                return;
        for (size_t i = 0; i < metric->n_inputs; i++)
                events[i] = metric->inputs[i].name;
        table_text(search->table, metric->name);
        add_groups(search->table, metric->groups);
        table_text(search->table, metric->unit);
        table_text(search->table, metric->text);
        table_text(search->table, metric->description);
        if (metric->why)
                table_format(search->table, "unavailable: %s", metric->why->message);
        else
                table_text(search->table, NULL);
        table_text(search->table, metric->source);
        table_texts(search->table, events, metric->n_inputs);
        table_bool(search->table, !metric->why);
}

/* A metric is shown as stat would count it; or where only a feed can, as watch would. */
static int list_metrics(struct search *search, struct catalog *catalog, struct pmud_error *error)
{
        CLEANUP(metric_list_clear) struct metric_list of_command = { 0 }, of_sockets = { 0 };
        int r = catalog_all_metrics(catalog, &(struct metric_request){ METRIC_OF_COMMAND, 1 }, &of_command,
                                    error)
                        ?: catalog_all_metrics(catalog, &(struct metric_request){ METRIC_OF_SOCKETS, 1 },
                                               &of_sockets, error);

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

        if (r == 0 && options->list_metrics)
                r = list_metrics(&search, inspection.catalog, error);
        else if (r == 0)
                catalog_list(inspection.catalog, add_entry, &search);
        if (r < 0)
                return r;
        if (search.found == 0 && !options->json && !options->names)
                say("no %s matches; try a shorter word, or none", options->list_metrics ? "metric" : "event");
        return table_print(table, options, error);
}

const struct verb verb_events = {
        .name = "events",
        .synopsis = "[PATTERN...]",
        .summary = "which events can be asked for",
        .help = "Lists the names of events, in the order in which they are looked up. An event is shown if "
                "every\n"
                "PATTERN is in its name, PMU or description, in any letter case; a PATTERN with * ? or [ "
                "must match\n"
                "the whole name. A chip may lack some generic events: pmuctl check tells. Needs no daemon.\n"
                "--metrics lists this machine's metrics with their formulas; a PATTERN may be in a group's name.\n",
        .options = OPTIONS_OF_INSPECTION | OPTION_NAMES | OPTION_LIST_METRICS,
        .max_arguments = 16,
        .run = run,
};
