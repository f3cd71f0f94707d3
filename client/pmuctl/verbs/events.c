#include <string.h>

#include "base/machine/words.h"
#include "base/text.h"
#include "client/pmuctl/inspect.h"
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

static void add_entry(void *context, const struct catalog_entry *entry)
{
        struct search *search = context;
        char printable[1024];

        for (size_t i = 0; i < search->options->n_arguments; i++)
                if (!entry_matches(entry, search->options->arguments[i]))
                        return;

        struct pmud_error why = { 0 };
        enum availability availability = catalog_availability(search->catalog, entry, &why);
        search->found++;
        search->unavailable += availability == EVENT_UNAVAILABLE;
        if (search->options->names && !search->options->json) {
                fprintf(search->options->out, "%s\n",
                        pmud_text_escape(entry->name, printable, sizeof(printable)));
                return;
        }
        table_text(search->table, entry->name);
        table_text(search->table, entry->pmu);
        table_text(search->table, entry->source);
        add_availability(search->table, availability, &why);
        table_text(search->table, entry->description);
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        struct search search = { options, table };
        int r = inspection_open(&inspection, options, error);

        if (r < 0)
                return r;
        search.catalog = inspection.catalog;
        catalog_list(inspection.catalog, add_entry, &search);
        if (search.unavailable && options->names && !options->json)
                say("this machine cannot count %zu of these %zu; leave out --names to see which",
                    search.unavailable, search.found);
        if (search.found == 0 && !options->json && !options->names)
                say("no event matches; try a shorter word, or none");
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
                "the whole name. AVAILABLE says whether this machine can count the event, and if not, why. Where\n"
                "it says maybe, only the kernel knows: pmuctl check tells. Needs no daemon.\n",
        .options = OPTIONS_OF_INSPECTION | OPTION_NAMES,
        .max_arguments = 16,
        .run = run,
};
